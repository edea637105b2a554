//! `perfsieve aggregate`: a run in which every rule aggregates, and nothing is recorded.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::final_report::{FinalReport, LedgerDetail};
use crate::kernel::child;
use crate::options::{BuildIdArgs, CommonOptions};
use crate::runner::intervals::Intervals;
use crate::runner::{self, Destination};
use crate::spec::rule::RuleRequest;
use crate::symbols::NameStyle;
use crate::text::UsageError;
use crate::threads;
use crate::views::aggregate::AggregateReport;

/// Runs `rules`, and prints what `render` makes of each `interval`, or else of the whole run.
pub fn run(
    rules: Vec<RuleRequest>,
    common: &CommonOptions,
    interval: Option<Duration>,
    detail: LedgerDetail,
    stack_names: NameStyle,
    mut render: impl FnMut(&AggregateReport) -> Result<String> + Send + 'static,
) -> Result<ExitCode> {
    let (sender, reports) = mpsc::sync_channel(1);
    let intervals = interval.map(|length| Intervals::new(length, sender.clone()));
    let mut settings = common.settings(rules, Destination::Aggregates(intervals))?;
    settings.status_line = false;
    settings.stack_names = stack_names;
    ensure!(
        !settings.rules.is_empty() || settings.can_change(),
        UsageError("name the events, as in -e 'syscalls:sys_enter_*' --by comm,event".into())
    );
    let keys = settings.rules.iter().flat_map(RuleRequest::aggregation);
    let has_stacks = keys.flat_map(|rule| &rule.keys).any(|key| key == "stack");
    ensure!(
        has_stacks || settings.defaults.call_graph.is_none(),
        UsageError("an aggregation has no samples to give stacks to; use --by stack".into())
    );
    if has_stacks {
        // The cache has the files of containers, and those that have been replaced.
        settings.build_ids = BuildIdArgs::default().mode();
    }
    let mut report = FinalReport::new(common)?;
    report.detail = detail;
    let print = move || {
        for report in reports {
            match io::stdout().write_all(render(&report)?.as_bytes()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => written.context("cannot write to standard output")?,
            }
        }
        anyhow::Ok(())
    };
    let mut printer = None;
    let mut outcome = runner::run(settings, |_| {
        printer = Some(threads::spawn("perfsieve-print", print)?);
        Ok(())
    })?;
    // The printer may be waiting for a reader that never reads.
    child::die_of_stop_signals();
    // If the printer has ended, it says why.
    let _ = sender.send(outcome.take_aggregates());
    drop(sender);
    if let Some(printer) = printer {
        (printer.join()).map_err(|_| anyhow!("the printer failed"))??;
    }
    report.report(outcome)
}
