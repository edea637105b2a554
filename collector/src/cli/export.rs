//! `perfsieve export`.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

use super::UsageError;
use super::input::{InputArgs, SymbolArgs};
use super::report::choice;
use crate::profile::{self, SortKey, TimeRequest};
use crate::views::export::{self, ExportFormat, ExportOptions, StackWeight};

#[derive(Args, Debug)]
pub struct ExportArgs {
    /// What to write
    #[arg(long)]
    format: ExportFormat,
    #[command(flatten)]
    input: InputArgs,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take only this event; may repeat [default: the first for folded stacks, otherwise all]
    #[arg(short, long, value_name = "NAME")]
    event: Vec<String>,
    /// Take only the samples between these times: of day, or in seconds as `script` prints them
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRequest>,
    /// Colour the flame graph by how each share has changed since this recording or directory
    #[arg(long, value_name = "OLD")]
    base: Option<PathBuf>,
    /// The times to take from --base [default: --time]
    #[arg(long, value_name = "START,STOP", requires = "base")]
    base_time: Option<TimeRequest>,
    /// What a stack counts for
    #[arg(long, default_value = "period")]
    weight: StackWeight,
    /// The flame graph's heading [default: the recorded command or target]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The labels of pprof's samples: any of report's sort keys that is not of code
    #[arg(long, value_name = "KEYS", value_delimiter = ',', value_parser = label)]
    labels: Vec<SortKey>,
    /// Show inlined calls in every stack [default: in DWARF stacks, and in pprof]
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Show no inlined calls
    #[arg(long)]
    no_inline: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
}

fn label(text: &str) -> Result<SortKey, String> {
    let key: SortKey = text.parse()?;
    match key.is_of_code() {
        true => Err(format!("{} is no label: stacks have it", key.labels().0)),
        false => Ok(key),
    }
}

pub fn run(args: ExportArgs) -> Result<ExitCode> {
    let output = args.output.filter(|path| path.as_os_str() != "-");
    if output.is_none() && args.format != ExportFormat::Folded && stdout().is_terminal() {
        bail!(UsageError(
            "this format is not for a terminal; name a file with -o".into()
        ));
    }
    if args.base.is_some() && args.format != ExportFormat::Flamegraph {
        bail!(UsageError(
            "--base is for --format flamegraph; `perfsieve diff` prints a table, and `go tool pprof \
             -diff_base` compares two profiles"
                .into()
        ));
    }
    if !args.labels.is_empty() && args.format != ExportFormat::Pprof {
        bail!(UsageError("--labels is for --format pprof".into()));
    }
    let base_time = args.base_time.as_ref().or(args.time.as_ref());
    let base = args.base.map(|base| profile::open(&[base], base_time));
    let base = base.transpose()?;
    let (reader, time) = args.input.open(args.time.as_ref())?;
    let options = ExportOptions {
        format: args.format,
        output,
        events: args.event,
        time,
        measure: args.weight,
        title: args.title,
        labels: args.labels,
        inline: choice(args.inline, args.no_inline),
        symbols: args.symbols.options(),
    };
    match base {
        Some(base) => export::write_changes(reader, base, &options)?,
        None => export::write(reader, &options)?,
    }
    Ok(ExitCode::SUCCESS)
}
