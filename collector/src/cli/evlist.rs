//! `perfsieve evlist`

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::input::InputArgs;
use crate::views::evlist::{self, EvlistDetail};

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
        EvlistArgs { verbose: true, .. } => EvlistDetail::Attrs,
        EvlistArgs { freq: true, .. } => EvlistDetail::Periods,
        EvlistArgs { group: true, .. } => EvlistDetail::Groups,
        _ if args.trace_fields => EvlistDetail::Fields,
        _ => EvlistDetail::Names,
    };
    let (reader, _) = args.input.open_quietly(None)?;
    let text = evlist::describe(reader, detail)?;
    super::print_line(text.trim_end_matches('\n'))?;
    Ok(ExitCode::SUCCESS)
}
