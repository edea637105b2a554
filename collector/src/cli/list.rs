//! `perfsieve list`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::UsageError;
use crate::host::HostRoots;
use crate::plan::scope::Scope;
use crate::resolve::listing;
use crate::spec::rule::RuleText;
use crate::views::list;

#[derive(Args, Debug)]
pub struct ListArgs {
    /// Events as `record -e` takes them, which together form one rule. A bare word may be a part of
    /// names, or hw, sw, cache, pmu, vendor or tracepoint [default: every counter and tracepoint]
    #[arg(value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Leave out the events that match
    #[arg(long, value_name = "PATTERNS")]
    exclude: Vec<String>,
    /// Show each event's fields and their types, or a vendor event's terms and description
    #[arg(long)]
    fields: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// Look for probes in the files of these processes [default: of every process]
    #[arg(short, long, value_name = "PIDS", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Look for probes in this command and its libraries. It is not run
    #[arg(value_name = "COMMAND", last = true, conflicts_with = "pid")]
    command: Vec<OsString>,
    #[command(flatten)]
    roots: HostRoots,
}

pub fn run(args: ListArgs) -> Result<ExitCode> {
    let scope = Scope {
        pids: args.pid,
        command: args.command,
        ..Scope::default()
    };
    let rule = RuleText {
        events: match args.patterns.is_empty() {
            true => "*:*".to_owned(),
            false => args.patterns.join(","),
        },
        exclude: args.exclude,
        ..RuleText::default()
    };
    let request = rule.parse().map_err(UsageError::from)?;
    let entries = listing::select(request, args.patterns.is_empty(), &args.roots, &scope)?;
    if args.json {
        super::print_line(list::json(&entries, args.fields))?;
    } else if !entries.is_empty() {
        super::print_line(list::text(&entries, args.fields))?;
    }
    Ok(ExitCode::SUCCESS)
}
