//! `perfsieve aggregate`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use crate::commands::aggregate;
use crate::commands::final_report::LedgerDetail;
use crate::options::{CommonOptions, RuleArgs};
use crate::symbols::NameStyle;

#[derive(Args, Debug)]
#[command(mut_args = hide_unusable)]
pub struct AggregateArgs {
    /// Print what was aggregated in each MS milliseconds
    #[arg(short = 'I', long = "interval-print", value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    interval: Option<u32>,
    /// Print one line of JSON for the run, or for each interval
    #[arg(long)]
    json: bool,
    /// Show the C++ and Rust names of --by stack without their template or generic arguments
    #[arg(long)]
    short_names: bool,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    common: CommonOptions,
}

/// These come with the flags that `record` shares, and are refused with a reason.
fn hide_unusable(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "channel" | "stacks" => flag.hide(true),
        "call_graph" => flag.help(
            "How --by stack takes stacks: auto, which needs no frame pointers, or fp [default: fp]",
        ),
        _ => flag,
    }
}

pub fn run(args: AggregateArgs) -> Result<ExitCode> {
    args.common.set_log_level();
    let interval = args.interval.map(|ms| Duration::from_millis(ms.into()));
    let rules = args.rules.requests()?;
    aggregate::run(
        rules,
        &args.common,
        interval,
        LedgerDetail::Events,
        match args.short_names {
            true => NameStyle::Short,
            false => NameStyle::Demangled,
        },
        move |report| {
            Ok(match args.json {
                true => report.json()? + "\n",
                false => report.text(),
            })
        },
    )
}
