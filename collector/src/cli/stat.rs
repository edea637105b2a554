//! `perfsieve stat`

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgAction, Args, value_parser};
use serde_json::json;

use super::Usage;
use super::rules::RuleArgs;
use crate::host::HostRoots;
use crate::plan::scope::Scope;
use crate::runner::options::ControlArgs;
use crate::runner::stat::{self, StatOptions};
use crate::spec::rule::RuleText;
use crate::views::stat::StatLayout;

#[derive(Args, Debug)]
#[command(mut_args = hide_unusable)]
pub struct StatArgs {
    /// Add the events of the data caches; twice, of the instruction cache and TLBs; thrice, of prefetches
    #[arg(short, long, action = ArgAction::Count)]
    detailed: u8,
    /// Count nothing but the time
    #[arg(short, long, conflicts_with_all = ["event", "detailed"])]
    null: bool,
    /// Also print diagnostics
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Give each CPU rows of its own
    #[arg(short = 'A', long)]
    no_aggr: bool,
    /// Print what was counted in each MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    interval_print: Option<u32>,
    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print")]
    interval_count: Option<NonZeroUsize>,
    /// Stop after MS milliseconds
    #[arg(long, value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Run the command N times, or with 0 until stopped, and print the means and their errors
    #[arg(short, long, value_name = "N", requires = "command", conflicts_with_all = ["interval_print", "timeout", "pids", "tids"])]
    repeat: Option<usize>,
    /// Print rows with this between their fields
    #[arg(short = 'x', long, value_name = "SEP", conflicts_with = "json", value_parser = NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// Print a JSON object a row, or --dry-run's answer as JSON
    #[arg(short, long, alias = "json-output")]
    json: bool,
    /// Write the counts to this file [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add to the file's end
    #[arg(long, requires = "output")]
    append: bool,
    /// Open nothing, and show the groups
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    control: ControlArgs,
    #[command(flatten)]
    roots: HostRoots,
}

/// These come with the flags that `record` shares, and are refused with a reason.
fn hide_unusable(flag: Arg) -> Arg {
    let unusable = ["loglevel", "loglevel-only", "channel", "comms", "pod"];
    let is_unusable = unusable.contains(&flag.get_id().as_str());
    flag.hide(is_unusable)
}

pub fn run(args: StatArgs) -> Result<ExitCode> {
    if args.verbose > 0 {
        log::set_max_level(log::LevelFilter::Debug);
    }
    args.scope.check().map_err(Usage::from)?;
    let milliseconds = |count: Option<u32>| count.map(|count| Duration::from_millis(count.into()));
    let options = StatOptions {
        rules: match args.null {
            true => vec![RuleText::of("duration_time").parse()?],
            false => args.rules.requests()?,
        },
        detailed: args.detailed,
        scope: args.scope,
        roots: args.roots,
        control: args.control.options(),
        by_cpu: args.no_aggr,
        interval: milliseconds(args.interval_print),
        interval_count: args.interval_count.map(NonZeroUsize::get),
        timeout: milliseconds(args.timeout),
        repeat: args.repeat.unwrap_or(1),
        layout: match args.field_separator {
            Some(separator) => StatLayout::Csv(separator.replace("\\t", "\t")),
            None if args.json => StatLayout::Json,
            None => StatLayout::Table,
        },
        output: args.output.filter(|path| path.as_os_str() != "-"),
        append: args.append,
    };
    ensure!(
        options.repeat == 1 || options.control.delay == Default::default(),
        Usage(
            "-D counts from the start of the first run, so it cannot go with -r; drop one".into()
        )
    );
    if !args.dry_run {
        return stat::run(&options);
    }
    let plan = stat::plan(&options)?;
    match args.json {
        true => {
            super::print_line(json!({"groups": plan.groups_json(), "warnings": plan.warnings}))?
        }
        false => super::print_line(plan.to_string().trim_end())?,
    }
    Ok(ExitCode::SUCCESS)
}
