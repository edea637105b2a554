//! What `stat` is asked for.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{NonEmptyStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, Args, value_parser};

use super::RuleArgs;
use crate::attach::count_places::CountSplit;
use crate::control::ControlOptions;
use crate::host::HostRoots;
use crate::plan::scope::Scope;
use crate::spec::rule::{RuleRequest, RuleText};
use crate::text::UsageError;
use crate::views::stat::StatLayout;

#[derive(Args, Debug)]
#[command(mut_args = hide_unusable)]
pub struct StatOptions {
    /// Add the events of the data caches; twice, of the instruction cache and TLBs; thrice, of prefetches
    #[arg(short, long, action = ArgAction::Count)]
    pub detailed: u8,
    /// Show what the pipeline's slots were spent on, in place of the default events
    #[arg(long)]
    pub topdown: bool,
    /// The level of --topdown: 1 or 2 [default: the deepest that the CPU has]
    #[arg(long, value_name = "N", requires = "topdown", value_parser = value_parser!(u8).range(..=2))]
    td_level: Option<u8>,
    /// Count nothing but the time
    #[arg(short, long, conflicts_with_all = ["event", "detailed", "topdown"])]
    null: bool,
    /// Also print diagnostics
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,
    /// Give each CPU rows of its own
    #[arg(short = 'A', long = "no-aggr", group = "split")]
    by_cpu: bool,
    /// Give each core rows of its own
    #[arg(long, group = "split")]
    per_core: bool,
    /// Give each socket rows of its own
    #[arg(long, group = "split")]
    per_socket: bool,
    /// Give each thread of -p or -t rows of its own
    #[arg(long, group = "split")]
    per_thread: bool,
    /// Print what was counted in each MS milliseconds
    #[arg(short = 'I', long = "interval-print", value_name = "MS", value_parser = milliseconds())]
    pub interval: Option<Duration>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval")]
    pub interval_count: Option<NonZeroUsize>,
    /// Stop after MS milliseconds
    #[arg(long, value_name = "MS", value_parser = milliseconds())]
    pub timeout: Option<Duration>,
    /// Run the command N times, or with 0 until stopped, and print the means and their errors
    #[arg(short, long, value_name = "N", requires = "command", conflicts_with_all = ["interval", "timeout", "pids", "tids"])]
    #[arg(default_value_t = 1, hide_default_value = true)]
    pub repeat: usize,
    /// Print rows with this between their fields
    #[arg(short = 'x', long, value_name = "SEP", conflicts_with = "json", value_parser = NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// Print a JSON object a row, or --dry-run's answer as JSON
    #[arg(short, long, alias = "json-output")]
    pub json: bool,
    /// Write the counts to this file [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add to the file's end
    #[arg(long, requires = "output")]
    pub append: bool,
    /// Open nothing, and show the groups
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub control: ControlOptions,
    #[command(flatten)]
    pub roots: HostRoots,
}

/// These come with the flags that `record` shares, and are refused with a reason.
fn hide_unusable(flag: Arg) -> Arg {
    let unusable = [
        "loglevel",
        "loglevel-only",
        "channel",
        "by",
        "sum",
        "hist",
        "name",
        "max-keys",
        "until",
        "match",
        "comms",
        "pod",
    ];
    let is_unusable = unusable.contains(&flag.get_id().as_str());
    flag.hide(is_unusable)
}

fn milliseconds() -> impl TypedValueParser<Value = Duration> {
    value_parser!(u32)
        .range(1..)
        .map(|count| Duration::from_millis(count.into()))
}

impl StatOptions {
    /// Refuses options that contradict each other.
    pub fn check(&self) -> Result<()> {
        self.scope.check().map_err(UsageError::from)?;
        ensure!(
            self.repeat == 1 || self.control.delay == Default::default(),
            UsageError(
                "-D counts from the start of the first run, so it cannot go with -r; drop one"
                    .into()
            )
        );
        ensure!(
            !self.per_thread || self.scope.pids.len() + self.scope.tids.len() > 0 && !self.scope.is_per_cpu(),
            UsageError(
                "--per-thread counts threads that exist already; name them with -p or -t, or use `perfsieve aggregate --by tid`"
                    .into()
            )
        );
        Ok(())
    }

    pub fn split(&self) -> CountSplit {
        match self {
            Self { by_cpu: true, .. } => CountSplit::PerCpu,
            Self { per_core: true, .. } => CountSplit::PerCore,
            Self {
                per_socket: true, ..
            } => CountSplit::PerSocket,
            Self {
                per_thread: true, ..
            } => CountSplit::PerThread,
            _ => CountSplit::None,
        }
    }

    /// `None` is the deepest, which perf also writes as 0.
    pub fn topdown_level(&self) -> Option<u8> {
        self.td_level.filter(|&level| level > 0)
    }

    /// With none, the default events are counted.
    pub fn requests(&self) -> Result<Vec<RuleRequest>> {
        match self.null {
            true => Ok(vec![RuleText::of("duration_time").parse()?]),
            false => self.rules.requests(),
        }
    }

    pub fn layout(&self) -> StatLayout {
        match &self.field_separator {
            Some(separator) => StatLayout::Csv(separator.replace("\\t", "\t")),
            None if self.json => StatLayout::Json,
            None => StatLayout::Table,
        }
    }

    /// `None` is standard error.
    pub fn output(&self) -> Option<&Path> {
        self.output
            .as_deref()
            .filter(|path| path.as_os_str() != "-")
    }
}
