//! `perfsieve annotate`.

use std::io::{BufWriter, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ColorChoice};

use super::input::{InputArgs, SymbolArgs};
use super::report::{choice, output_style, percentage};
use crate::profile::TimeRequest;
use crate::views::annotate::{self, AnnotateOptions, ColumnValue, PercentType};
use crate::views::report::OutputStyle;

#[derive(Args, Debug)]
pub struct AnnotateArgs {
    /// The function to show [default: the hottest ones]
    #[arg(value_name = "SYMBOL")]
    function: Option<String>,
    /// The same as SYMBOL
    #[arg(short, long, value_name = "SYMBOL", conflicts_with = "function")]
    symbol: Option<String>,
    #[command(flatten)]
    input: InputArgs,
    /// Look only in these binaries
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    dsos: Vec<String>,
    /// Give every event a column, although they were not recorded as a group
    #[arg(long, overrides_with = "no_group")]
    group: bool,
    /// Show the events of a recorded group one at a time
    #[arg(long)]
    no_group: bool,
    /// Show numbers of samples, not percentages
    #[arg(short = 'n', long, conflicts_with = "show_total_period")]
    show_nr_samples: bool,
    /// Show sums of periods, not percentages
    #[arg(long)]
    show_total_period: bool,
    /// What a percentage is a share of
    #[arg(long, value_name = "TYPE", default_value = "local-period")]
    percent_type: PercentType,
    /// With no SYMBOL, leave out the functions below this percentage
    #[arg(long, value_name = "PERCENT", default_value_t = 1.0, value_parser = percentage)]
    percent_limit: f64,
    /// Count only the samples between these times: of day, or in seconds as `script` prints them
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRequest>,
    /// Interleave the source [default]
    #[arg(long, overrides_with = "no_source")]
    source: bool,
    /// Show the disassembly alone
    #[arg(long)]
    no_source: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Accepted as in perf: the output is always text
    #[arg(long)]
    stdio: bool,
    /// When to colour hot lines
    #[arg(long, value_name = "WHEN", default_value = "auto", num_args = 0..=1, default_missing_value = "always")]
    stdio_color: ColorChoice,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(args: AnnotateArgs) -> Result<ExitCode> {
    let (reader, time) = args.input.open(args.time.as_ref())?;
    let options = AnnotateOptions {
        symbol: args.function.or(args.symbol),
        dsos: args.dsos,
        group: choice(args.group, args.no_group),
        percent_limit: args.percent_limit,
        figure: match (args.show_nr_samples, args.show_total_period) {
            (true, _) => ColumnValue::Samples,
            (_, true) => ColumnValue::Period,
            _ => ColumnValue::Percent,
        },
        percent_type: args.percent_type,
        with_source: !args.no_source,
        time,
        style: match args.stdio_color {
            _ if args.json => OutputStyle::Json,
            ColorChoice::Always => OutputStyle::Coloured,
            ColorChoice::Auto => output_style(false),
            ColorChoice::Never => OutputStyle::Plain,
        },
        symbols: args.symbols.options(),
    };
    annotate::print(reader, &mut BufWriter::new(stdout().lock()), &options)?;
    Ok(ExitCode::SUCCESS)
}
