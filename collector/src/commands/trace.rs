//! `perfsieve trace`: a recording whose output is the printer of `script`.

use std::io;
use std::process::ExitCode;

use anyhow::{Result, anyhow};

use super::final_report::{FinalReport, LedgerDetail};
use super::record::add_default_event;
use crate::kernel::child;
use crate::options::CommonOptions;
use crate::perfdata::Reader;
use crate::runner::{self, Destination, Settings};
use crate::spec::rule::RuleRequest;
use crate::threads;
use crate::views::script::{self, ScriptOptions};

pub fn run(
    rules: Vec<RuleRequest>,
    common: &CommonOptions,
    mut options: ScriptOptions,
) -> Result<ExitCode> {
    common.refuse_command_as_summary()?;
    let (records, pipe) = io::pipe()?;
    let mut settings = Settings {
        unbuffered: true,
        status_line: false,
        ..common.settings(rules, Destination::Printer(pipe.into()))?
    };
    add_default_event(&mut settings, true)?;
    // The printer does not show them.
    settings.defaults.cgroups = false;
    let mut report = FinalReport::new(common)?;
    if options.calls.is_some() {
        report.detail = LedgerDetail::Total;
    }
    // Events would be lost while the printer waited for a server.
    options.symbols.set_online(false);
    let print = move || script::print(Reader::from_stream(records)?, io::stdout().lock(), &options);
    let mut printer = None;
    let outcome = runner::run(settings, |_| {
        printer = Some(threads::spawn("perfsieve-print", print)?);
        Ok(())
    })?;
    // The printer may be waiting for a reader that never reads.
    if let Some(printer) = printer.filter(|_| outcome.output.is_ok()) {
        child::die_of_stop_signals();
        printer
            .join()
            .map_err(|_| anyhow!("the printer failed"))??;
    }
    report.report(outcome)
}
