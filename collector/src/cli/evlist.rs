//! `perfsieve evlist`

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::input::InputArgs;
use crate::views::evlist::{self, Detail};

#[derive(Args)]
pub struct EvlistArgs {
    #[command(flatten)]
    input: InputArgs,
    /// Show each event's attributes
    #[arg(short, long)]
    verbose: bool,
    /// Show each event's period or frequency
    #[arg(short = 'F', long)]
    freq: bool,
    /// Show the groups
    #[arg(short, long, conflicts_with_all = ["verbose", "freq"])]
    group: bool,
    /// Show each tracepoint's fields
    #[arg(long, conflicts_with_all = ["verbose", "freq", "group"])]
    trace_fields: bool,
}

pub fn run(args: EvlistArgs) -> Result<ExitCode> {
    let detail = match args {
        EvlistArgs { verbose: true, .. } => Detail::Attrs,
        EvlistArgs { freq: true, .. } => Detail::Periods,
        EvlistArgs { group: true, .. } => Detail::Groups,
        _ if args.trace_fields => Detail::Fields,
        _ => Detail::Names,
    };
    let text = evlist::describe(args.input.open_quietly()?, detail)?;
    super::print_line(text.trim_end_matches('\n'))?;
    Ok(ExitCode::SUCCESS)
}
