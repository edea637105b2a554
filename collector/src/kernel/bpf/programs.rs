//! Loads the programs that handle hits, each when it is first needed, and attaches them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, bail};
use aya::programs::{Program as Loadable, ProgramError};
use aya::util::KernelVersion;
use collector_ebpf::raw::RawTracepoint;

use super::{LoadedBpf, syscall};
use crate::kernel::event::PerfEvent;
use crate::kernel::memory::release_free_heap;

/// A program that handles hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum BpfProgram {
    /// For a tracepoint whose record has at least this one of the `DIRECT_LENGTHS`. Its cookie is
    /// a `TracepointCookie`, as are those of the next two.
    #[strum(to_string = "tracepoint_{0}")]
    Tracepoint(usize),
    /// For a tracepoint that is about other tasks too.
    #[strum(to_string = "several_tasks")]
    Scheduler,
    /// For `sched_switch` in its usual layout.
    ContextSwitch,
    /// For `raw_syscalls:sys_enter`.
    SyscallEnter,
    /// For `raw_syscalls:sys_exit`.
    SyscallExit,
    /// For a raw tracepoint. It is attached by [`LoadedBpf::attach_raw`].
    Raw(RawTracepoint),
    /// For the tracepoints that begin and end a span. Their cookies also have a `SpanRole`.
    SpanBegin,
    SpanEnd,
    /// For `span:sys_*`, on the perf events of `raw_syscalls`.
    SpanSyscallEnter,
    SpanSyscallExit,
    /// For the probes that begin and end spans. Their cookies also have a `SpanRole`.
    SpanUserProbe,
    SpanKernelProbe,
    /// For uprobes. Its cookie is a `ProbeCookie`.
    UserProbe,
    /// For the sites of a `uretprobe:`. Its cookie also has the flags of a `SpanRole`.
    UserReturn,
    /// For kprobes and kretprobes. Its cookie is a `ProbeCookie`.
    KernelProbe,
    /// For the sampling event that [`LoadedBpf::assign_sampler`] gave this number.
    #[strum(to_string = "sample_{0}")]
    Sampler(usize),
}

impl BpfProgram {
    pub(super) fn name(self) -> String {
        match self {
            Self::Raw(RawTracepoint::SyscallEnter) => "raw_syscall_enter".into(),
            Self::Raw(RawTracepoint::SyscallExit) => "raw_syscall_exit".into(),
            Self::Raw(raw) if raw >= RawTracepoint::SpanSysEnter => {
                format!("span_{}", raw.tracepoint().1)
            }
            Self::Raw(raw) => format!("raw_{}", raw.tracepoint().1),
            _ => self.to_string(),
        }
    }
}

/// An attached program. One on a perf event, which it keeps open, or on uprobes can take tens of
/// milliseconds to close.
pub type BpfLink = OwnedFd;

impl LoadedBpf {
    /// The program, loaded.
    pub fn program(&mut self, program: BpfProgram) -> Result<BorrowedFd<'_>> {
        let name = program.name();
        if !self.loaded.contains(&program) {
            let target = match program {
                BpfProgram::Raw(raw) => raw.tracepoint().1,
                _ => "",
            };
            self.load_program_for(&name, target)?;
            self.loaded.push(program);
        }
        self.descriptor(&name)
    }

    /// Attaches `program` to `event`. The outer error is ours, and the inner one is the kernel's
    /// refusal of this event.
    pub fn attach(
        &mut self,
        program: BpfProgram,
        event: PerfEvent,
        cookie: u64,
    ) -> Result<io::Result<BpfLink>> {
        let program = self.program(program)?;
        Ok(syscall::link_perf_event(program, event.as_fd(), cookie))
    }

    /// Attaches a raw tracepoint's program. The inner error is the kernel's refusal.
    pub fn attach_raw(&mut self, raw: RawTracepoint) -> Result<io::Result<BpfLink>> {
        let program = self.program(BpfProgram::Raw(raw))?;
        Ok(syscall::link_raw_tracepoint(program))
    }

    /// Whether a program has been loaded for a tracepoint's perf event.
    pub fn has_classic_tracepoints(&self) -> bool {
        use BpfProgram::{KernelProbe, Raw, Sampler, UserProbe};
        let is_other = |program: &BpfProgram| {
            matches!(
                program,
                Raw(_)
                    | UserProbe
                    | BpfProgram::UserReturn
                    | KernelProbe
                    | Sampler(_)
                    | BpfProgram::SpanUserProbe
                    | BpfProgram::SpanKernelProbe
            )
        };
        !self.loaded.iter().all(is_other)
    }

    /// The hits, of any task, that the kernel did not show to our programs because a BPF program
    /// was running. Kernels before 6.7 count them only for raw tracepoints.
    pub fn missed(&self) -> Option<u64> {
        let misses = |program: &BpfProgram| {
            syscall::recursion_misses(self.descriptor(&program.name()).ok()?).ok()
        };
        let missed = self.loaded.iter().map(misses).sum::<Option<u64>>()?;
        let counts = KernelVersion::current().is_ok_and(|v| v >= KernelVersion::new(6, 7, 0));
        let all_raw = (self.loaded.iter()).all(|program| matches!(program, BpfProgram::Raw(_)));
        (counts || all_raw || missed > 0).then_some(missed)
    }

    fn descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        let program = self.ebpf.program(name).with_context(|| missing(name))?;
        Ok(program.fd()?.as_fd())
    }

    pub(super) fn load_program(&mut self, name: &str) -> Result<&mut Loadable> {
        self.load_program_for(name, "task")
    }

    /// Frees the kernel's BTF, which loading may have parsed. It takes several MiB.
    pub fn release_btf(&mut self) {
        if self.kernel_btf.take().is_some() {
            release_free_heap();
        }
    }

    /// `target` is what an iterator runs over, or the name of a raw tracepoint.
    fn load_program_for(&mut self, name: &str, target: &str) -> Result<&mut Loadable> {
        let kernel_btf = &mut self.kernel_btf;
        let program = self.ebpf.program_mut(name).with_context(|| missing(name))?;
        let loaded = match program {
            _ if program.fd().is_ok() => Ok(()),
            Loadable::TracePoint(program) => program.load(),
            Loadable::RawTracePoint(program) => program.load(),
            Loadable::UProbe(program) => program.load(),
            Loadable::KProbe(program) => program.load(),
            Loadable::PerfEvent(program) => program.load(),
            Loadable::Iter(program) => program.load(target, parsed(kernel_btf)?),
            Loadable::BtfTracePoint(program) => program.load(target, parsed(kernel_btf)?),
            _ => bail!(missing(name)),
        };
        match loaded {
            Ok(()) => Ok(program),
            Err(ProgramError::LoadError {
                io_error,
                verifier_log,
            }) => {
                let log = verifier_log.to_string();
                log::debug!("the verifier's log for {name}:\n{log}");
                let lines: Vec<&str> = log.lines().collect();
                bail!(
                    "the kernel refused the BPF program {name}: {io_error}. perfsieve needs Linux \
                     6.1 or later; `perfsieve doctor` checks this host. The verifier's last words:\n{}",
                    lines[lines.len().saturating_sub(12)..].join("\n")
                )
            }
            Err(error) => Err(error).with_context(|| format!("cannot load the BPF program {name}")),
        }
    }
}

fn parsed(kernel_btf: &mut Option<aya::Btf>) -> Result<&aya::Btf> {
    let btf = kernel_btf.take().map_or_else(aya::Btf::from_sys_fs, Ok)?;
    Ok(kernel_btf.insert(btf))
}

fn missing(name: &str) -> String {
    format!("the BPF object has no program {name}")
}
