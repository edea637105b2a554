//! `perfsieve script`, and the options that `trace` shares with it.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::input::{InputArgs, SymbolArgs};
use super::report::choice;
use crate::host::cpus::CpuSet;
use crate::profile::TimeRequest;
use crate::views::script::{self, FieldsOption, SampleSelection, ScriptOptions, TimeOrigin};

#[derive(Args, Debug)]
#[command(mut_arg("fields", |arg| arg.short('F')))]
#[command(mut_arg("hide_call_graph", |arg| arg.short('G')))]
pub struct ScriptArgs {
    #[command(flatten)]
    input: InputArgs,
    /// Only samples between these times, of day or in seconds; either end may be left out
    #[arg(long, value_name = "START,STOP")]
    time: Option<TimeRequest>,
    /// Only samples on these CPUs, such as 0-3,5
    #[arg(short = 'C', long, value_name = "CPUS")]
    cpu: Option<CpuSet>,
    /// Only samples of these processes
    #[arg(long, value_name = "PIDS", value_delimiter = ',')]
    pid: Vec<i32>,
    /// Only samples of these threads
    #[arg(long, value_name = "TIDS", value_delimiter = ',')]
    tid: Vec<i32>,
    /// Only samples of tasks with these names
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    comms: Vec<String>,
    #[command(flatten)]
    print: PrintArgs,
}

/// How events are printed. These have no short flags, which `trace` needs for recording.
#[derive(Args, Debug)]
#[command(next_help_heading = "Printing")]
pub struct PrintArgs {
    /// The fields to print, or +FIELD and -FIELD to adjust the default: comm, pid, tid, cpu, tod,
    /// time, period, event, trace, addr, data_src, weight, ins_lat, retire_lat, ip, sym, symoff,
    /// dso, srcline, brstack, brstacksym. A prefix of trace:, sw:, hw:, raw: or break: limits it to such events
    #[arg(long, value_name = "FIELDS", allow_hyphen_values = true)]
    fields: Vec<FieldsOption>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Print times to the nanosecond
    #[arg(long)]
    ns: bool,
    /// Count time from the first line
    #[arg(long, conflicts_with = "deltatime")]
    reltime: bool,
    /// Count time from the previous line
    #[arg(long)]
    deltatime: bool,
    /// Start with the host, the command line and the events
    #[arg(long, conflicts_with = "json")]
    header: bool,
    /// Show where tasks begin, end and change their names
    #[arg(long)]
    show_task_events: bool,
    /// Show where files are mapped
    #[arg(long)]
    show_mmap_events: bool,
    /// Show where events were lost
    #[arg(long)]
    show_lost_events: bool,
    /// Show the context switches of `perf record --switch-events`
    #[arg(long)]
    show_switch_events: bool,
    /// Leave out recorded stacks
    #[arg(long)]
    hide_call_graph: bool,
    /// The most frames to show of a stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,
    /// Show inlined calls in every stack [default: in those unwound from DWARF]
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Show no inlined calls
    #[arg(long)]
    no_inline: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
}

impl PrintArgs {
    pub fn options(&self) -> ScriptOptions {
        ScriptOptions {
            calls: None,
            fields: self.fields.clone(),
            json: self.json,
            nanoseconds: self.ns,
            epoch: match (self.reltime, self.deltatime) {
                (true, _) => TimeOrigin::FirstLine,
                (_, true) => TimeOrigin::PreviousLine,
                _ => TimeOrigin::Boot,
            },
            header: self.header,
            show_tasks: self.show_task_events,
            show_mmaps: self.show_mmap_events,
            show_lost: self.show_lost_events,
            show_switches: self.show_switch_events,
            stacks: !self.hide_call_graph,
            max_stack: self.max_stack.unwrap_or(usize::MAX),
            inline: choice(self.inline, self.no_inline),
            symbols: self.symbols.options(),
            only: SampleSelection::default(),
        }
    }
}

pub fn run(args: ScriptArgs) -> Result<ExitCode> {
    let (reader, time) = args.input.open_to_print(args.time.as_ref())?;
    let options = ScriptOptions {
        only: SampleSelection {
            events: Vec::new(),
            time,
            cpus: args.cpu,
            pids: args.pid,
            tids: args.tid,
            comms: args.comms,
        },
        ..args.print.options()
    };
    script::print(reader, std::io::stdout().lock(), &options)?;
    Ok(ExitCode::SUCCESS)
}
