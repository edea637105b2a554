//! `perfsieve trace`: a recording whose output is the printer of `script`.

use std::process::ExitCode;
use std::{io, thread};

use anyhow::{Result, anyhow};
use clap::Args;

use super::record::CommonArgs;
use super::script::PrintArgs;
use crate::kernel::child;
use crate::perfdata::Reader;
use crate::runner::{self, Destination, Settings};
use crate::views::script;

#[derive(Args, Debug)]
pub struct TraceArgs {
    #[command(flatten)]
    common: CommonArgs,
    #[command(flatten)]
    print: PrintArgs,
}

pub fn run(args: TraceArgs) -> Result<ExitCode> {
    args.common.set_log_level();
    let (records, pipe) = io::pipe()?;
    let settings = Settings {
        prompt: true,
        status_line: false,
        ..args
            .common
            .settings(Destination::Printer(pipe.into()), true)?
    };
    let closing = args.common.closing()?;
    let mut options = args.print.options();
    // Events would be lost while the printer waited for a server.
    options.symbols.set_online(false);
    let print = move || script::print(Reader::from_stream(records)?, io::stdout().lock(), &options);
    let mut printer = None;
    let outcome = runner::run(settings, |_| {
        printer = Some(
            thread::Builder::new()
                .name("perfsieve-print".into())
                .spawn(print)?,
        );
        Ok(())
    })?;
    // The printer may be waiting for a reader that never reads.
    if let Some(printer) = printer.filter(|_| outcome.is_complete()) {
        child::die_of_stop_signals();
        printer
            .join()
            .map_err(|_| anyhow!("the printer failed"))??;
    }
    closing.report(outcome)
}
