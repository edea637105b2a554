//! `perfsieve record`, and the flags that `trace` shares with it.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use log::LevelFilter;

use super::build_ids::BuildIdArgs;
use super::control::ControlArgs;
use super::output::OutputArgs;
use super::select::{RuleArgs, ScopeArgs, parse_rule};
use super::{RootArgs, Usage};
use crate::attach::samplers::default_event;
use crate::capture::build_ids::BuildIdMode;
use crate::control::{ControlEndpoint, SighupAction};
use crate::host::pmu::PerfSysctls;
use crate::plan::event::EventDefaults;
use crate::plan::ring_size::RingSize;
use crate::runner::dry_run::DryRun;
use crate::runner::outcome::FinalReport;
use crate::runner::{self, Destination, Settings};
use crate::spec::CallGraph;
use crate::spec::rule::{RuleRequest, RuleText};

#[derive(Args, Debug)]
pub struct RecordArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    output: OutputArgs,
    /// Take a snapshot when one of these events is hit, as in 'signal:signal_deliver if sig == 11' (may repeat)
    #[arg(long, value_name = "EVENTS [if FILTER]", requires = "overwrite")]
    snapshot_on: Vec<String>,
    /// Write records within 10 ms, not 100 ms
    #[arg(long)]
    no_buffering: bool,
    /// Open nothing, and show the groups and which rule admits or excludes each event
    #[arg(long)]
    dry_run: bool,
    /// Print --dry-run's answer as JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    #[command(flatten)]
    build_ids: BuildIdArgs,
    /// Do not name BPF programs, whose records older readers such as AutoFDO 0.19 refuse
    #[arg(long)]
    no_bpf_event: bool,
    /// Accepted as in perf: tracepoints always have their raw records
    #[arg(short = 'R', long, hide = true)]
    raw_samples: bool,
    /// Accepted as in perf: the clock is always the monotonic one
    #[arg(short = 'k', long, hide = true, ignore_case = true, value_parser = ["mono", "monotonic", "CLOCK_MONOTONIC", "1"])]
    clockid: Option<String>,
}

#[derive(Args, Debug)]
pub struct CommonArgs {
    #[command(flatten)]
    rules: RuleArgs,
    /// Keep one hit, or take one sample, in every N
    #[arg(short = 'c', long, value_name = "N", value_parser = parse_count)]
    count: Option<NonZeroU64>,
    /// Take this many samples a second, or the kernel's max. It does not apply to tracepoints
    #[arg(short = 'F', long, value_name = "HZ", value_parser = parse_frequency)]
    freq: Option<Frequency>,
    /// Record stacks, by frame pointers
    #[arg(short = 'g')]
    stacks: bool,
    /// Record stacks by fp, or by dwarf[,BYTES] for code without frame pointers
    #[arg(long, value_name = "METHOD")]
    call_graph: Option<CallGraph>,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    control: ControlArgs,
    #[command(flatten)]
    roots: RootArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Run")]
struct RunArgs {
    /// Each CPU's ring, in pages or as a size such as 8M [default: to fit the memory, up to 32M]
    #[arg(short, long, value_name = "SIZE")]
    mmap_pages: Option<RingSize>,
    /// Write the ledger to this file, as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Exit with 1 if an event was lost
    #[arg(long)]
    fail_on_loss: bool,
    /// Wait for the kernel to detach, instead of leaving that to a helper process
    #[arg(long)]
    wait_teardown: bool,
    /// Print only warnings and errors
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
    /// Also print diagnostics, those of the kernel programs among them
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Clone, Copy, Debug)]
enum Frequency {
    Hertz(NonZeroU64),
    Max,
}

fn parse_count(text: &str) -> Result<NonZeroU64, &'static str> {
    text.parse()
        .or(Err("a period is a whole number, 1 or more"))
}

fn parse_frequency(text: &str) -> Result<Frequency, &'static str> {
    match text {
        "max" => Ok(Frequency::Max),
        _ => text
            .parse()
            .map(Frequency::Hertz)
            .or(Err("a frequency is a whole number, 1 or more, or max")),
    }
}

impl CommonArgs {
    fn frequency(&self) -> Result<Option<u64>> {
        let hertz = |frequency| match frequency {
            Frequency::Hertz(hertz) => Ok(hertz.get()),
            Frequency::Max => PerfSysctls::load(&self.roots.procfs)
                .max_sample_rate
                .context(
                    "cannot read kernel.perf_event_max_sample_rate; give the frequency as a number",
                ),
        };
        self.freq.map(hertz).transpose()
    }

    /// `may_open` allows a trial of the default event.
    pub fn settings(&self, destination: Destination, may_open: bool) -> Result<Settings> {
        let mut settings = self.settings_with(self.rules.requests()?, destination)?;
        // A socket's client adds rules. perf's own clients, on FIFOs, expect its default event.
        let is_socket = |endpoint| matches!(endpoint, &ControlEndpoint::Socket(_));
        let waits = self.freq.is_none() && settings.control.endpoints.iter().any(is_socket);
        if settings.rules.is_empty() && !waits {
            let (rule, why) = default_event(&settings.roots, may_open)?;
            (settings.rules, settings.fallback) = (vec![rule], why);
        }
        Ok(settings)
    }

    fn settings_with(&self, rules: Vec<RuleRequest>, destination: Destination) -> Result<Settings> {
        Ok(Settings {
            rules,
            triggers: Vec::new(),
            fallback: None,
            defaults: EventDefaults {
                period: self.count.map(NonZeroU64::get),
                frequency: self.frequency()?,
                call_graph: self
                    .call_graph
                    .or(self.stacks.then_some(CallGraph::FramePointer)),
            },
            scope: self.scope.scope()?,
            roots: self.roots.roots(),
            destination,
            build_ids: BuildIdMode::Off,
            bpf_names: true,
            control: self.control.options(),
            hangup: SighupAction::Stop,
            ring_size: self.run.mmap_pages,
            prompt: false,
            status_line: !self.run.quiet,
            wait_teardown: self.run.wait_teardown,
        })
    }

    pub fn set_log_level(&self) {
        match (self.run.quiet, self.run.verbose) {
            (true, _) => log::set_max_level(LevelFilter::Warn),
            (_, true) => log::set_max_level(LevelFilter::Debug),
            _ => {}
        }
    }

    pub fn closing(&self) -> Result<FinalReport> {
        FinalReport::new(self.run.summary.as_deref(), self.run.fail_on_loss)
    }
}

impl RecordArgs {
    /// `rules` stand in for `-e` and the default event.
    pub fn settings(&self, rules: Option<Vec<RuleRequest>>) -> Result<Settings> {
        let trigger = |text: &String| {
            let (events, filter) = text
                .split_once(" if ")
                .map_or((&**text, None), |(events, filter)| {
                    (events, Some(filter.to_owned()))
                });
            parse_rule(&RuleText {
                filter,
                ..RuleText::of(events.trim())
            })
        };
        let output = self.output.options()?;
        let absolute = |path: &PathBuf| std::path::absolute(path).ok();
        let summary = self.common.run.summary.as_ref();
        if !output.is_stream()
            && summary.is_some_and(|path| absolute(path) == absolute(&output.path))
        {
            bail!(Usage(
                "--summary would replace the recording; name another file".into()
            ));
        }
        let destination = Destination::Output(output);
        Ok(Settings {
            triggers: self
                .snapshot_on
                .iter()
                .map(trigger)
                .collect::<Result<_>>()?,
            prompt: self.no_buffering,
            bpf_names: !self.no_bpf_event,
            build_ids: self.build_ids.wish(),
            ..match rules {
                Some(rules) => self.common.settings_with(rules, destination)?,
                None => self.common.settings(destination, !self.dry_run)?,
            }
        })
    }
}

/// Puts `--` before a command that follows a flag whose value is optional, as in `record -z make`.
/// `words` are the whole command line.
pub fn mark_command(mut words: Vec<OsString>) -> Vec<OsString> {
    let starts_command = |&at: &usize| {
        let (flag, next) = (words[at - 1].to_string_lossy(), words[at].to_string_lossy());
        let is_optional = ["--compression-level", "--switch-output"].contains(&&*flag)
            || flag.starts_with('-') && flag.ends_with('z');
        let is_ours = next.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            || next.split(',').next() == Some("signal");
        is_optional
            && !is_ours
            && super::perf_compat::accept(RecordArgs::augment_args(clap::Command::new("record")))
                .try_get_matches_from(&words[1..at])
                .is_ok_and(|flags| !flags.contains_id("command"))
    };
    if words.get(1).is_some_and(|word| word == "record")
        && let Some(at) = (3..words.len()).find(starts_command)
    {
        words.insert(at, "--".into());
    }
    words
}

pub fn run(args: RecordArgs) -> Result<ExitCode> {
    args.common.set_log_level();
    let settings = args.settings(None)?;
    if args.dry_run {
        let plan = DryRun::new(&settings)?;
        super::print_line(if args.json {
            plan.json().to_string()
        } else {
            plan.text()
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let closing = args.common.closing()?;
    closing.report(runner::run(settings, |_| Ok(()))?)
}
