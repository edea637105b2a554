//! `perfsieve syscalls`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};

use super::input::SymbolArgs;
use crate::commands::final_report::LedgerDetail;
use crate::commands::{aggregate, trace};
use crate::options::CommonOptions;
use crate::spec::syscalls::CallSelection;
use crate::text::UsageError;
use crate::views::script::{CallLines, ScriptOptions};
use crate::views::syscalls::CallSummary;

#[derive(Args, Debug)]
pub struct SyscallsArgs {
    /// Print a table by call, summed in the kernel, instead of the calls
    #[arg(short = 's', conflicts_with_all = ["stacks", "call_graph", "count", "time"])]
    by_call: bool,
    /// With -s, print a table for each MS milliseconds
    #[arg(short = 'I', long = "interval-print", value_name = "MS", requires = "by_call", value_parser = value_parser!(u32).range(1..))]
    interval: Option<u32>,
    /// Print one JSON object for each call, or for each table
    #[arg(long)]
    json: bool,
    /// Start each line with the time at which the call returned
    #[arg(short = 'T', long)]
    time: bool,
    /// The most frames to show of a stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,
    #[command(flatten)]
    common: CommonOptions,
    #[command(flatten)]
    calls: CallSelection,
    #[command(flatten, next_help_heading = "Symbols")]
    symbols: SymbolArgs,
}

pub fn run(args: SyscallsArgs) -> Result<ExitCode> {
    args.common.set_log_level();
    if args.by_call {
        args.common.refuse_command_as_summary()?;
        let rules = args.calls.summary_rules().map_err(UsageError::from)?;
        let interval = args.interval.map(|ms| Duration::from_millis(ms.into()));
        return aggregate::run(
            rules,
            &args.common,
            interval,
            LedgerDetail::Total,
            Default::default(),
            move |report| {
                let summary = CallSummary::new(report);
                Ok(match args.json {
                    true => summary.json()? + "\n",
                    false => summary.text(),
                })
            },
        );
    }
    let options = ScriptOptions {
        calls: Some(CallLines {
            has_time: args.time,
        }),
        json: args.json,
        show_lost: true,
        stacks: true,
        max_stack: args.max_stack.unwrap_or(usize::MAX),
        symbols: args.symbols.options(),
        ..ScriptOptions::default()
    };
    let rules = args.calls.recording_rules().map_err(UsageError::from)?;
    trace::run(rules, &args.common, options)
}
