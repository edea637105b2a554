//! `perfsieve report`.

use std::io::{BufWriter, IsTerminal, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::input::{InputArgs, SymbolArgs};
use crate::host::cpus::CpuSet;
use crate::profile::{ProfileUnit, SampleSelection, TimeRequest};
use crate::views::browser;
use crate::views::report::{
    self, GraphOptions, HeaderMode, OutputStyle, ReportColumns, ReportOptions, SortKey, StackOrder,
};

#[derive(Args, Debug)]
pub struct ReportArgs {
    #[command(flatten)]
    input: InputArgs,
    /// What makes a row: comm, pid (or tid), tgid, cpu, dso, symbol (or sym), srcline, srcfile,
    /// trace, or a tracepoint's [EVENT.]FIELD [default: comm,dso,symbol; trace for tracepoints]
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    sort: Vec<SortKey>,
    /// The columns, in order: overhead, overhead_children, sample, period and sort keys. A leading
    /// + adds them to the usual ones
    #[arg(short = 'F', long, value_name = "COLUMNS")]
    fields: Option<ReportColumns>,
    /// Count the branches of `record -b`. They sort by dso_from, dso_to, symbol_from, symbol_to,
    /// addr_from, addr_to, srcline_from, srcline_to, mispredict, in_tx, abort and cycles
    #[arg(short = 'b', long, conflicts_with = "mem_mode")]
    branch_stack: bool,
    /// Count the memory accesses of `record -d -W`, by their weights. They sort by local_weight,
    /// op, mem, symbol_daddr, dso_daddr, dcacheline, snoop, tlb, locked, blocked, local_ins_lat and
    /// local_retire_lat
    #[arg(long)]
    mem_mode: bool,
    /// Show all events in one table, although they were not recorded as a group
    #[arg(long, overrides_with = "no_group")]
    group: bool,
    /// Show the events of a recorded group one at a time
    #[arg(long)]
    no_group: bool,
    /// How to draw call graphs: graph|fractal|flat|folded|none, a least percentage, caller|callee,
    /// percent|period|count [default: graph,0.5]
    #[arg(short = 'g', long, value_name = "OPTIONS", num_args = 0..=1, default_missing_value = "graph")]
    call_graph: Option<GraphOptions>,
    /// Draw call graphs from the caller, as -g caller does
    #[arg(short = 'G', long)]
    inverted: bool,
    /// Charge functions with what they call too [default where there are stacks]
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Charge functions only with their own samples
    #[arg(long)]
    no_children: bool,
    /// Show inlined calls in every stack [default: in DWARF stacks]
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Show no inlined calls
    #[arg(long)]
    no_inline: bool,
    #[command(flatten)]
    table: TableArgs,
    /// Count only the samples between these times: of day, or in seconds as `script` prints them
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRequest>,
    /// Count only the samples of these CPUs
    #[arg(short = 'C', long, value_name = "LIST")]
    cpu: Option<CpuSet>,
    /// Show only these commands
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    comms: Vec<String>,
    /// Show only these processes
    #[arg(long, value_name = "PIDS", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Show only these threads
    #[arg(long, value_name = "TIDS", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Count only the samples whose function has a name
    #[arg(short = 'U', long)]
    hide_unresolved: bool,
    /// Show only these binaries
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    dsos: Vec<String>,
    /// Show only these functions
    #[arg(
        short = 'S',
        long = "symbols",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    functions: Vec<String>,
    /// Begin with where and how the recording was made
    #[arg(long)]
    header: bool,
    /// Print only that
    #[arg(long)]
    header_only: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Browse it on the terminal, as top does
    #[arg(long, conflicts_with_all = ["stdio", "json", "header_only"])]
    tui: bool,
    /// Print text [default]
    #[arg(long)]
    stdio: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
}

/// The flags that `top` shares.
#[derive(Args, Debug)]
pub(super) struct TableArgs {
    /// Keep only this many frames of a stack, from its leaf
    #[arg(long, value_name = "FRAMES")]
    max_stack: Option<usize>,
    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Add a column with the sum of the periods
    #[arg(long)]
    show_total_period: bool,
    /// Leave out the rows below this percentage
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = percentage)]
    percent_limit: f64,
}

impl TableArgs {
    pub fn options(&self) -> ReportOptions {
        ReportOptions {
            max_stack: self.max_stack,
            percent_limit: self.percent_limit,
            show_samples: self.show_nr_samples,
            show_period: self.show_total_period,
            ..ReportOptions::default()
        }
    }
}

pub(super) fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.parse().ok().filter(|n| (0.0..=100.0).contains(n));
    percent.ok_or("give a number from 0 to 100")
}

pub(super) fn choice(yes: bool, no: bool) -> Option<bool> {
    (yes || no).then_some(yes)
}

/// JSON, or text that is coloured on a terminal.
pub(super) fn output_style(json: bool) -> OutputStyle {
    match stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        _ if json => OutputStyle::Json,
        true => OutputStyle::Coloured,
        false => OutputStyle::Plain,
    }
}

pub fn run(args: ReportArgs) -> Result<ExitCode> {
    let mut graph = args.call_graph.unwrap_or_default();
    if args.inverted {
        graph.order = Some(StackOrder::Caller);
    }
    let (reader, time) = args.input.open(args.time.as_ref())?;
    let options = ReportOptions {
        unit: match (args.branch_stack, args.mem_mode) {
            (true, _) => ProfileUnit::Branches,
            (_, true) => ProfileUnit::MemoryAccesses,
            _ => ProfileUnit::Samples,
        },
        sort: args.sort,
        columns: args.fields.unwrap_or_default(),
        group: choice(args.group, args.no_group),
        no_children: args.no_children,
        graph,
        inline: choice(args.inline, args.no_inline),
        hide_unresolved: args.hide_unresolved,
        only: SampleSelection {
            events: Vec::new(),
            time,
            cpus: args.cpu,
            pids: args.pid,
            tids: args.tid,
            comms: args.comms,
        },
        dsos: args.dsos,
        functions: args.functions,
        header: match (args.header_only, args.header) {
            (true, _) => HeaderMode::Alone,
            (_, true) => HeaderMode::With,
            _ => HeaderMode::Without,
        },
        style: output_style(args.json),
        symbols: args.symbols.options(),
        ..args.table.options()
    };
    match args.tui && browser::has_terminal() {
        true => browser::browse_file(reader, &options)?,
        false => report::print(reader, &mut BufWriter::new(stdout().lock()), &options)?,
    }
    Ok(ExitCode::SUCCESS)
}
