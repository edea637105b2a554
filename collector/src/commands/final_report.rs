//! What is said when a recording has ended: the closing lines, the summary and the exit status.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Serialize;

use crate::capture::ledger::Ledger;
use crate::control::status::RecordingStatus;
use crate::options::CommonOptions;
use crate::output::OutputEnd;
use crate::runner::RunOutcome;
use crate::safe_path::{OutputDocument, ReadPermission};
use crate::text::harmless_json;
use crate::unwind_tables::StackCounts;
use crate::views::aggregate::RulesJson;

/// The file of `--summary`.
#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    ledger: &'a Ledger,
    #[serde(skip_serializing_if = "Option::is_none")]
    stacks: Option<StackCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<RulesJson<'a>>,
}

/// How much of the ledger is shown, unless the run is verbose.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LedgerDetail {
    Events,
    Total,
}

pub struct FinalReport {
    summary: Option<OutputDocument>,
    fail_on_loss: bool,
    pub(super) detail: LedgerDetail,
}

impl FinalReport {
    /// A bad path for the summary shows now, but an old summary stays until there is a new one.
    pub fn new(options: &CommonOptions) -> Result<Self> {
        let create = |path: &Path| {
            OutputDocument::new(path, ReadPermission::Private)
                .with_context(|| format!("cannot write the summary to {}", path.display()))
        };
        Ok(Self {
            summary: options.run.summary.as_deref().map(create).transpose()?,
            fail_on_loss: options.run.fail_on_loss,
            detail: LedgerDetail::Events,
        })
    }

    pub fn report(self, outcome: RunOutcome) -> Result<ExitCode> {
        let RecordingStatus {
            ledger,
            stacks,
            bytes,
            aggregates: totals,
            ..
        } = outcome.status;
        if !outcome.aggregates.rules.is_empty() {
            log::info!("{}", outcome.aggregates.text());
        }
        let only_total =
            self.detail == LedgerDetail::Total && !log::log_enabled!(log::Level::Debug);
        log::info!("{}", ledger.table(only_total));
        stacks.iter().for_each(|stacks| log::info!("{stacks}"));
        ledger
            .throttling()
            .for_each(|warning| log::warn!("{warning}"));
        if let Ok(Some(path)) = &outcome.output {
            let size = path.metadata().map_or(bytes, |file| file.len());
            let all = match bytes > size {
                true => format!(" ({} in all files)", ByteSize(bytes)),
                false => String::new(),
            };
            log::info!("Wrote {} to {}{all}", ByteSize(size), path.display());
        }
        if let Some(summary) = self.summary {
            let json = harmless_json(serde_json::to_string(&Summary {
                ledger: &ledger,
                stacks,
                rules: (!totals.is_empty()).then_some(RulesJson(&totals)),
            })?) + "\n";
            summary
                .write(|file| Ok(file.write_all(json.as_bytes())?))
                .context("cannot write the summary")?;
        }
        outcome.output?;
        let lost = ledger.total().lost;
        let events = if lost == 1 {
            "event was"
        } else {
            "events were"
        };
        let advice = match outcome.ending {
            Some(OutputEnd::MaxSize) => " as --max-size was reached",
            Some(OutputEnd::Closed) => " as the output's reader left",
            _ => {
                "; unless the output failed, larger rings (-m; perf's own must fit `ulimit -l`), a faster output, or a filter, period or rate would help"
            }
        };
        let loss = format!("{lost} {events} lost{advice}");
        ensure!(lost == 0 || !self.fail_on_loss, loss);
        if lost > 0 {
            log::warn!("{loss}");
        }
        Ok(outcome.exit_code)
    }
}
