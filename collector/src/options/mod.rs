//! The options of the live subcommands, and the [`Settings`] that follow from them. Each field
//! declares a flag and its key in the config file.

mod branch_memory;
mod build_ids;
mod output;
mod rules;
mod stat;
mod values;

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use log::LevelFilter;

use self::branch_memory::BranchMemoryArgs;
pub use self::build_ids::BuildIdArgs;
use self::output::OutputArgs;
pub use self::rules::RuleArgs;
pub use self::stat::StatOptions;
use self::values::{SampleFrequency, SamplePeriod};
use crate::capture::build_ids::BuildIdMode;
use crate::config::options;
use crate::control::{ControlOptions, SighupAction};
use crate::host::pmu::PerfSysctls;
use crate::host::{HostRoots, cgroup};
use crate::kernel::child::find_program;
use crate::plan::event::EventDefaults;
use crate::plan::ring_size::RingSize;
use crate::plan::scope::Scope;
use crate::runner::{Destination, Settings};
use crate::spec::rule::{RuleRequest, RuleText};
use crate::spec::{AttachMode, CallGraph};
use crate::text::UsageError;
use crate::unwind_tables;

options! {
    /// The options of `record` and `serve`.
    #[derive(Default)]
    pub struct RecordOptions {
        #[command(flatten)]
        pub common: CommonOptions => flatten,
        #[command(flatten)]
        pub output: OutputArgs => flatten,
        /// Also record the time that tasks spend off the CPU, with stacks: the event span:offcpu
        #[arg(long)]
        off_cpu: bool => key("record.off-cpu"),
        /// Write records within 10 ms, not 100 ms
        #[arg(long)]
        no_buffering: bool => key("record.no-buffering"),
        /// Open nothing, and show the groups and which rule admits or excludes each event
        #[arg(long)]
        pub dry_run: bool,
        /// Print --dry-run's answer as JSON
        #[arg(long, requires = "dry_run")]
        pub json: bool,
        #[command(flatten)]
        pub build_ids: BuildIdArgs => flatten,
        /// Do not name BPF programs and cgroups, whose records older readers such as AutoFDO 0.19 refuse
        #[arg(long)]
        no_bpf_event: bool,
        /// Give each sample its cgroup, container and pod [default, unless the targets are a command, -p or -t]
        #[arg(long)]
        all_cgroups: bool => key("record.all-cgroups"),
        /// Leave those out, which saves 8 bytes a sample
        #[arg(long)]
        no_cgroups: bool => key("record.no-cgroups"),
        /// Accepted as in perf: tracepoints always have their raw records
        #[arg(short = 'R', long, hide = true)]
        raw_samples: bool,
        /// Accepted as in perf: the clock is always the monotonic one
        #[arg(short = 'k', long, hide = true, ignore_case = true, value_parser = ["mono", "monotonic", "CLOCK_MONOTONIC", "1"])]
        clockid: Option<String>,
        #[command(flatten)]
        branch_memory: BranchMemoryArgs => flatten,
    }
}

options! {
    /// The options that `trace` shares with `record`.
    #[derive(Default)]
    pub struct CommonOptions {
        /// Keep one hit, or take one sample, in every N
        #[arg(short = 'c', long, value_name = "N")]
        count: Option<SamplePeriod> => key("record.count"),
        /// Take this many samples a second, or the kernel's max. It does not apply to tracepoints
        #[arg(short = 'F', long, value_name = "HZ")]
        freq: Option<SampleFrequency> => key("record.freq"),
        /// Record stacks, by frame pointers
        #[arg(short = 'g')]
        stacks: bool,
        /// Record stacks by auto, which needs no frame pointers and shows Python, or by fp, dwarf[,BYTES] or lbr
        #[arg(long, value_name = "METHOD")]
        call_graph: Option<CallGraph> => key("record.call-graph"),
        /// How to reach tracepoints: auto, raw, classic, or task for perf's own events on the targets [default: auto]
        #[arg(long, value_name = "MODE")]
        attach: Option<AttachMode> => key("record.attach"),
        #[command(flatten)]
        pub scope: Scope => flatten,
        #[command(flatten)]
        control: ControlOptions => flatten,
        #[command(flatten)]
        roots: HostRoots => flatten,
        #[command(flatten)]
        pub run: RunOptions => flatten,
    }
}

options! {
    #[derive(Default)]
    #[command(next_help_heading = "Run")]
    pub struct RunOptions {
        /// Each CPU's ring, in pages or as a size such as 8M [default: to fit the memory, up to 32M]
        #[arg(short, long, value_name = "SIZE")]
        mmap_pages: Option<RingSize> => key("record.mmap-pages"),
        /// The most memory for the unwind tables of --call-graph auto [default: 64M]
        #[arg(long, value_name = "SIZE")]
        unwind_memory: Option<values::Size> => key("record.unwind-memory"),
        /// Write the ledger to this file, as JSON
        #[arg(long, value_name = "FILE")]
        pub summary: Option<PathBuf> => key("output.summary"),
        /// Exit with 1 if an event was lost
        #[arg(long)]
        pub fail_on_loss: bool => key("record.fail-on-loss"),
        /// Wait for the kernel to detach, instead of leaving that to a helper process
        #[arg(long)]
        wait_teardown: bool => key("record.wait-teardown"),
        /// Print only warnings and errors
        #[arg(short, long, conflicts_with = "verbose")]
        quiet: bool,
        /// Also print diagnostics, those of the kernel programs among them
        #[arg(short, long)]
        verbose: bool,
    }
}

impl CommonOptions {
    fn frequency(&self) -> Result<Option<u64>> {
        let hertz = |frequency| match frequency {
            SampleFrequency::Hertz(hertz) => Ok(hertz.get()),
            SampleFrequency::Max => PerfSysctls::load(&self.roots.procfs)
                .max_sample_rate
                .context(
                    "cannot read kernel.perf_event_max_sample_rate; give the frequency as a number",
                ),
        };
        self.freq.map(hertz).transpose()
    }

    pub fn settings(&self, rules: Vec<RuleRequest>, destination: Destination) -> Result<Settings> {
        self.scope.check().map_err(UsageError::from)?;
        Ok(Settings {
            rules,
            triggers: Vec::new(),
            fallback: None,
            defaults: EventDefaults {
                period: self.count.map(|period| period.0.get()),
                frequency: self.frequency()?,
                call_graph: self
                    .call_graph
                    .or(self.stacks.then_some(CallGraph::FramePointer)),
                attach: self.attach.unwrap_or_default(),
                cgroups: self.scope.is_per_cpu() && cgroup::check_sampling(&self.roots).is_ok(),
                ..EventDefaults::default()
            },
            scope: self.scope.clone(),
            roots: self.roots.clone(),
            destination,
            build_ids: BuildIdMode::Off,
            bpf_names: true,
            control: self.control.clone(),
            hangup: SighupAction::Stop,
            ring_size: self.run.mmap_pages,
            unwind_budget: (self.run.unwind_memory)
                .map_or(unwind_tables::DEFAULT_BUDGET, |size| size.0),
            stack_names: Default::default(),
            unbuffered: false,
            status_line: !self.run.quiet,
            wait_teardown: self.run.wait_teardown,
        })
    }

    /// The flag takes no value in `perf trace --summary CMD`. Here that would leave no command, and
    /// so trace the whole host, or run the command's first argument.
    pub fn refuse_command_as_summary(&self) -> Result<()> {
        let runs = |name: &OsStr| find_program(name).is_ok();
        if let Some(file) = &self.run.summary
            && file.file_name() == Some(file.as_os_str())
            && runs(file.as_os_str())
            && !self.scope.command.first().is_some_and(|name| runs(name))
        {
            let file = file.display();
            bail!(UsageError(format!(
                "unlike perf's, --summary takes a file, but {file} is a command and no other \
                 follows; write `--summary FILE -- {file}` to run it, or `--summary ./{file}` to \
                 write that file"
            )));
        }
        Ok(())
    }

    pub fn set_log_level(&self) {
        match (self.run.quiet, self.run.verbose) {
            (true, _) => log::set_max_level(LevelFilter::Warn),
            (_, true) => log::set_max_level(LevelFilter::Debug),
            _ => {}
        }
    }
}

impl RecordOptions {
    /// The rule that `--off-cpu` adds. Its terms keep `-c`, and stacks that a span cannot have, for the other events.
    pub fn off_cpu_rule(&self) -> Result<Option<RuleRequest>> {
        let method = match self.common.call_graph {
            Some(CallGraph::Auto) => "auto",
            _ => "fp",
        };
        let rule = || RuleText::of(format!("span:offcpu/call-graph={method},period=1/")).parse();
        self.off_cpu.then(rule).transpose()
    }

    fn samples_cgroups(&self, by_default: bool) -> Result<bool> {
        match (self.all_cgroups, self.no_cgroups) {
            (true, true) => bail!(UsageError(
                "--all-cgroups and --no-cgroups contradict each other; drop one".into()
            )),
            (true, false) => (cgroup::check_sampling(&self.common.roots).map(|()| true))
                .context("--all-cgroups cannot name cgroups"),
            (false, _) => Ok(by_default && !self.no_cgroups && !self.no_bpf_event),
        }
    }

    pub fn settings(&self, rules: Vec<RuleRequest>) -> Result<Settings> {
        let output = self.output.options()?;
        let absolute = |path: &PathBuf| std::path::absolute(path).ok();
        let summary = self.common.run.summary.as_ref();
        if !output.is_stream()
            && summary.is_some_and(|path| absolute(path) == absolute(&output.path))
        {
            bail!(UsageError(
                "--summary would replace the recording; name another file".into()
            ));
        }
        let common = self.common.settings(rules, Destination::Output(output))?;
        Ok(Settings {
            defaults: EventDefaults {
                details: self.branch_memory.details()?,
                cgroups: self.samples_cgroups(common.defaults.cgroups)?,
                ..common.defaults
            },
            triggers: self.output.triggers()?,
            unbuffered: self.no_buffering,
            bpf_names: !self.no_bpf_event,
            build_ids: self.build_ids.mode(),
            ..common
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::config::{Config, Options};

    fn from_flags(flags: &str) -> RecordOptions {
        let command = RecordOptions::augment_args(clap::Command::default().no_binary_name(true));
        let matches = command.try_get_matches_from(flags.split_whitespace());
        RecordOptions::from_arg_matches(&matches.unwrap()).unwrap()
    }

    fn from_toml(text: &str) -> Result<RecordOptions> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text)?;
        Config::load::<RecordOptions>(file.path())?.options(None)
    }

    #[test]
    fn keys_and_flags_fill_the_same_options() {
        for (toml, flags) in [
            ("", ""),
            ("target.pod = false\ntarget.cpu = []", ""),
            (
                "target.pid = [1, '2,3']\ntarget.cpu = [0, '2-3']",
                "-p 1,2,3 -C 0,2-3",
            ),
            (
                "target.comm = ['a*', 'b']\ntarget.pod = true",
                "--comm a* --comm b --pod",
            ),
            ("record.count = 0x10\nhost.sysfs = 's'", "-c 16 --sysfs s"),
            (
                "control.delay = -1\nmetrics.listen = 80",
                "-D -1 --metrics 80",
            ),
            (
                "output.switch-output = ['1M', '1h']",
                "--switch-output 1M,1h",
            ),
        ] {
            let (ours, theirs) = (from_toml(toml).unwrap(), from_flags(flags));
            assert_eq!(format!("{ours:?}"), format!("{theirs:?}"));
        }
    }

    #[test]
    fn a_file_can_reach_every_key() {
        for key in RecordOptions::default().keys() {
            let error = from_toml(&format!("{} = 1.5", key.name)).unwrap_err();
            assert!(
                error
                    .to_string()
                    .contains(&format!(":1: {}: expected", key.name)),
                "{error}"
            );
        }
    }
}
