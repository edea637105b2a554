//! `perfsieve diff`.

use std::io::{BufWriter, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::UsageError;
use super::input::{SymbolArgs, with_progress};
use super::report::{output_style, percentage};
use crate::profile::{self, TimeRequest};
use crate::views::diff::{self, DiffOptions};

#[derive(Args, Debug)]
pub struct DiffArgs {
    /// The recording to compare with: a file, a directory, or - for standard input
    #[arg(default_value = "perf.data.old")]
    old: PathBuf,
    /// The recording to judge
    #[arg(default_value = "perf.data")]
    new: PathBuf,
    /// Charge functions with what they call too
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Charge functions only with their own samples [default]
    #[arg(long)]
    no_children: bool,
    /// Compare only this event; may repeat [default: all that both have]
    #[arg(short, long, value_name = "NAME")]
    event: Vec<String>,
    /// Count only the samples between these times: of day, or in seconds as `script` prints them
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRequest>,
    /// The same for OLD alone [default: --time]
    #[arg(long, value_name = "START,STOP")]
    base_time: Option<TimeRequest>,
    /// Leave out the rows whose change is below this percentage
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = percentage)]
    percent_limit: f64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(args: DiffArgs) -> Result<ExitCode> {
    ensure!(
        [&args.old, &args.new]
            .iter()
            .any(|it| it.as_os_str() != "-"),
        UsageError("only one recording can come from standard input".into())
    );
    let old_time = args.base_time.as_ref().or(args.time.as_ref());
    let (old, old_time) = profile::open(&[args.old], old_time)?;
    let (new, new_time) = profile::open(&[args.new], args.time.as_ref())?;
    let options = DiffOptions {
        children: args.children,
        events: args.event,
        times: [old_time, new_time],
        percent_limit: args.percent_limit,
        style: output_style(args.json),
        symbols: args.symbols.options(),
    };
    let out = &mut BufWriter::new(stdout().lock());
    diff::print([old, with_progress(new)?], out, &options)?;
    Ok(ExitCode::SUCCESS)
}
