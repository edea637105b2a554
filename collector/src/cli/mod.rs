//! Turns flags into calls, one file a command.

mod aggregate;
mod annotate;
mod ctl;
mod diff;
mod doctor;
mod evlist;
mod export;
pub mod input;
mod list;
mod record;
mod report;
mod script;
mod serve;
mod stat;
mod syscalls;
mod top;
mod trace;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use log::LevelFilter;

use crate::kernel::{child, nss};
use crate::options::StatOptions;
use crate::perf_compat;
use crate::text::UsageError;

/// A Linux event collector that decides in the kernel which events to keep.
#[derive(Parser)]
#[command(name = "perfsieve", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record events to a perf.data file or a pipe
    Record(Box<record::RecordArgs>),
    /// Record events, and print them as they happen
    Trace(Box<trace::TraceArgs>),
    /// Browse a live profile: where tasks are spending their time now
    Top(Box<top::TopArgs>),
    /// Show system calls with their arguments and durations, or sum them up by call
    Syscalls(Box<syscalls::SyscallsArgs>),
    /// Count, sum and time events by key, in the kernel
    Aggregate(Box<aggregate::AggregateArgs>),
    /// Count events
    Stat(Box<StatOptions>),
    /// List the events that a rule would record
    List(list::ListArgs),
    /// Print the events of a recording, in time order
    Script(Box<script::ScriptArgs>),
    /// Show which tasks, functions and stacks the events of a recording fell in
    Report(Box<report::ReportArgs>),
    /// Show which instructions and source lines of a function the events fell on
    Annotate(Box<annotate::AnnotateArgs>),
    /// Show how each function's share changed between two recordings
    Diff(Box<diff::DiffArgs>),
    /// Turn a recording into folded stacks, a flame graph, a pprof profile or a timeline
    Export(Box<export::ExportArgs>),
    /// List the events of a recording
    Evlist(evlist::EvlistArgs),
    /// Record as a service or sidecar, from a config file
    Serve(serve::ServeArgs),
    Ctl(ctl::CtlArgs),
    Doctor(doctor::DoctorArgs),
}

/// Prints `text` and a newline. A reader that has left is no error.
fn print_line(text: impl fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Record(args) => record::run(*args),
        Command::Trace(args) => trace::run(*args),
        Command::Top(args) => top::run(*args),
        Command::Syscalls(args) => syscalls::run(*args),
        Command::Aggregate(args) => aggregate::run(*args),
        Command::Stat(args) => stat::run(*args),
        Command::List(args) => list::run(args),
        Command::Script(args) => script::run(*args),
        Command::Report(args) => report::run(*args),
        Command::Annotate(args) => annotate::run(*args),
        Command::Diff(args) => diff::run(*args),
        Command::Export(args) => export::run(*args),
        Command::Evlist(args) => evlist::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Ctl(args) => ctl::run(args),
        Command::Doctor(args) => doctor::run(args),
    }
}

fn parse(words: &[OsString]) -> Result<Cli, clap::Error> {
    let name = words.get(1).and_then(|word| word.to_str()).unwrap_or("");
    let mut cli = Cli::command();
    if cli.find_subcommand(name).is_some() {
        cli = cli.mut_subcommand(name, perf_compat::accept);
    }
    let mut matches =
        (cli.try_get_matches_from_mut(words)).map_err(|error| perf_compat::explain(error, name))?;
    Cli::from_arg_matches_mut(&mut matches).map_err(|error| error.format(&mut cli))
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    nss::use_built_in_services();
    child::survive_sigxfsz();
    crate::logging::init(LevelFilter::Info);
    let words = perf_compat::mark_command::<record::RecordArgs>(std::env::args_os().collect());
    let Cli { command } = parse(&words).unwrap_or_else(|error| error.exit());
    let status = run(command).unwrap_or_else(|error| {
        log::error!("{error:#}");
        if let Some(advice) = perf_compat::after_failure(&words) {
            log::info!("{advice}");
        }
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    });
    crate::stderr::finish();
    status
}

#[test]
fn the_table_of_perfs_flags_fits_our_commands() {
    perf_compat::assert_table_fits(&Cli::command());
}
