//! `perfsieve top`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::input::SymbolArgs;
use super::report::{TableArgs, choice, output_style};
use crate::commands::top;
use crate::options::{CommonOptions, RuleArgs};
use crate::views::browser;
use crate::views::report::{ReportOptions, SortKey};
use crate::views::top::{TopDisplay, TopOptions};

#[derive(Args, Debug)]
pub struct TopArgs {
    /// The seconds between two updates
    #[arg(short = 'd', long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    interval: Duration,
    /// Print a table for each interval [default without a terminal]
    #[arg(long)]
    stdio: bool,
    /// The most rows in such a table
    #[arg(short = 'E', long, value_name = "N", default_value_t = 20)]
    entries: usize,
    /// Browse the last interval alone, not the last five
    #[arg(short, long)]
    zero: bool,
    /// What makes a row, as in report [default: comm,dso,symbol; trace for tracepoints]
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    sort: Vec<SortKey>,
    /// Show all events in one table, although they are not a group
    #[arg(long)]
    group: bool,
    /// Charge functions only with their own samples, not also with what they call
    #[arg(long)]
    no_children: bool,
    #[command(flatten)]
    table: TableArgs,
    /// Show only these binaries
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    dsos: Vec<String>,
    /// Show only these functions
    #[arg(long = "symbols", value_name = "NAMES", value_delimiter = ',')]
    functions: Vec<String>,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    common: CommonOptions,
    #[command(flatten, next_help_heading = "Symbols")]
    symbols: SymbolArgs,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|n| (0.1..=3600.0).contains(n));
    (seconds.map(Duration::from_secs_f64)).ok_or("give a number of seconds from 0.1 to 3600")
}

pub fn run(args: TopArgs) -> Result<ExitCode> {
    args.common.set_log_level();
    let options = TopOptions {
        interval: args.interval,
        display: match !args.stdio && browser::has_terminal() {
            true => TopDisplay::Browser { zero: args.zero },
            false => TopDisplay::Tables { rows: args.entries },
        },
        report: ReportOptions {
            sort: args.sort,
            group: choice(args.group, false),
            no_children: args.no_children,
            dsos: args.dsos,
            functions: args.functions,
            style: output_style(false),
            symbols: args.symbols.options(),
            ..args.table.options()
        },
    };
    top::run(args.rules.requests()?, &args.common, options)
}
