//! Whether this kernel's raw tracepoints are what our programs expect, and whether it can skip them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use collector_ebpf::raw::RawTracepoint;

use super::btf;
use crate::tracefmt::Format;

/// From this version, a program on the system call tracepoints runs with preemption on.
const PREEMPTIBLE_SYSCALLS: (u32, u32) = (7, 2);

#[derive(Clone, Debug, Default)]
pub struct RawSupport {
    /// The tracepoints whose programs do not fit this kernel, and why.
    pub misfits: BTreeMap<(&'static str, &'static str), String>,
    /// Why the kernel may preempt a raw program on the system call tracepoints, if it may. While
    /// one is preempted, the kernel skips that CPU's other hits.
    pub preemption: Option<String>,
    /// The programs of spans whose tracepoints have the arguments that they read.
    pub span_programs: Vec<RawTracepoint>,
}

impl RawSupport {
    /// `format` reads a tracepoint's format file.
    pub fn examine(
        sysfs: &Path,
        procfs: &Path,
        mut format: impl FnMut(&str) -> Result<Arc<Format>>,
    ) -> Self {
        let kernel = btf::File::read(sysfs);
        let kernel = kernel.as_ref().ok().and_then(|file| file.parse().ok());
        let kernel = kernel.filter(btf::Btf::has_task_cpu);
        let has_arguments = |raw: &RawTracepoint| {
            let arguments = kernel
                .as_ref()
                .and_then(|btf| btf.tracepoint_arguments(raw.tracepoint().1));
            arguments == Some(raw.arguments())
        };
        let span_programs = RawTracepoint::SPANS
            .into_iter()
            .filter(has_arguments)
            .collect();
        let misfit = |raw: RawTracepoint| {
            let (system, name) = raw.tracepoint();
            let format = format(&format!("{system}:{name}"));
            let why = if !format.is_ok_and(|format| has_layout(&format, raw)) {
                "its format is not the one that the raw program builds"
            } else if !has_arguments(&raw) {
                "the kernel's BTF does not give it the arguments that the raw program reads"
            } else {
                return None;
            };
            Some(((system, name), why.to_owned()))
        };
        let read = |path| fs::read_to_string(procfs.join(path)).unwrap_or_default();
        let kernel = PreemptionFacts {
            release: read("sys/kernel/osrelease"),
            version: read("sys/kernel/version"),
            command_line: read("cmdline"),
            sched_preempt: fs::read_to_string(sysfs.join("kernel/debug/sched/preempt")).ok(),
        };
        Self {
            misfits: RawTracepoint::EVENTS
                .into_iter()
                .filter_map(misfit)
                .collect(),
            span_programs,
            preemption: kernel.preempts_syscall_programs(),
        }
    }
}

fn has_layout(format: &Format, raw: RawTracepoint) -> bool {
    let fields = format.own_fields();
    let found = fields.map(|field| (field.name.as_str(), field.offset, field.size));
    found.eq(raw.fields().iter().copied())
}

/// What tells the preemption model.
struct PreemptionFacts {
    release: String,
    /// `uname -v`
    version: String,
    command_line: String,
    /// The models in debugfs, with the one in force in parentheses.
    sched_preempt: Option<String>,
}

impl PreemptionFacts {
    fn preempts_syscall_programs(&self) -> Option<String> {
        let version = super::kernel_version(&self.release);
        let built = (self.version.split_whitespace()).find(|word| word.starts_with("PREEMPT"));
        if version.is_some_and(|version| version < PREEMPTIBLE_SYSCALLS) {
            return None;
        }
        let chosen = match built {
            None if version.is_some() => return None,
            Some("PREEMPT_DYNAMIC") => self.dynamic_model(),
            _ => Some("full"),
        };
        match chosen {
            Some("none" | "voluntary") => None,
            Some(model) => Some(format!("this kernel runs with {model} preemption")),
            None => Some("this kernel may run with preemption".into()),
        }
    }

    fn dynamic_model(&self) -> Option<&str> {
        if let Some(models) = &self.sched_preempt {
            return models.split(['(', ')']).nth(1);
        }
        // What follows `--` is for init.
        let words = self
            .command_line
            .split_whitespace()
            .take_while(|&word| word != "--");
        words
            .filter_map(|word| word.strip_prefix("preempt="))
            .last()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_recent_kernel_that_may_preempt_can_skip_system_calls() {
        let dynamic = "#1 SMP PREEMPT_DYNAMIC Debian";
        for (release, version, command_line, sched_preempt, exact) in [
            ("6.1.0-9-amd64", "#1 SMP PREEMPT_RT", "", None, true),
            ("7.1.3", dynamic, "preempt=full", None, true),
            ("7.2.0", "#1 SMP Tue", "", None, true),
            ("7.2.0", dynamic, "quiet preempt=none", None, true),
            ("8.0", dynamic, "", Some("none (voluntary) full\n"), true),
            ("7.2.0", dynamic, "", None, false),
            ("7.2.0", dynamic, "-- preempt=none", None, false),
            ("7.2.0", dynamic, "preempt=none preempt=lazy", None, false),
            (
                "7.10.1",
                dynamic,
                "preempt=none",
                Some("none (full)"),
                false,
            ),
            ("7.2.0", "#1 SMP PREEMPT Tue", "preempt=none", None, false),
            ("", "", "", None, false),
        ] {
            let kernel = PreemptionFacts {
                release: release.into(),
                version: version.into(),
                command_line: command_line.into(),
                sched_preempt: sched_preempt.map(String::from),
            };
            let preemption = kernel.preempts_syscall_programs();
            assert_eq!(
                preemption.is_none(),
                exact,
                "{release} {version} {command_line}"
            );
        }
    }
}
