//! `perfsieve export`.

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

use super::UsageError;
use super::input::{InputArgs, SymbolArgs};
use super::report::choice;
use crate::profile::{SortKey, TimeWindow};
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
    /// Take only the samples between these times, in seconds as `script` prints them
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeWindow>,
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
    let options = ExportOptions {
        format: args.format,
        output,
        events: args.event,
        time: args.time,
        measure: args.weight,
        title: args.title,
        labels: args.labels,
        inline: choice(args.inline, args.no_inline),
        symbols: args.symbols.options(),
    };
    export::write(args.input.open()?, &options)?;
    Ok(ExitCode::SUCCESS)
}
