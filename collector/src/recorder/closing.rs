//! What is said when a recording has ended: the closing lines, the summary and the exit status.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::recording::Recorded;

pub struct Outcome {
    pub(super) recorded: Recorded,
    /// The launched command's.
    pub(super) status: ExitCode,
}

pub struct Closing {
    summary: Option<File>,
    fail_on_loss: bool,
}

impl Closing {
    /// The summary's file is opened now, so that a bad path is known before anything is recorded.
    pub fn new(summary: Option<&Path>, fail_on_loss: bool) -> Result<Self> {
        let create = |path: &Path| {
            File::create(path)
                .with_context(|| format!("cannot write the summary to {}", path.display()))
        };
        Ok(Self {
            summary: summary.map(create).transpose()?,
            fail_on_loss,
        })
    }

    pub fn report(self, Outcome { recorded, status }: Outcome) -> Result<ExitCode> {
        let Recorded {
            ledger,
            bytes,
            output,
        } = recorded;
        log::info!("{}", ledger.table());
        ledger
            .throttling()
            .for_each(|warning| log::warn!("{warning}"));
        if let Ok(Some(path)) = &output {
            log::info!("Wrote {} to {}", ByteSize(bytes), path.display());
        }
        if let Some(mut file) = self.summary {
            let json = serde_json::to_string(&ledger)? + "\n";
            file.write_all(json.as_bytes())
                .context("cannot write the summary")?;
        }
        output?;
        let lost = ledger.total().lost;
        let events = if lost == 1 {
            "event was"
        } else {
            "events were"
        };
        let loss = format!(
            "{lost} {events} lost; larger rings (-m), a faster output, or a filter, period or rate would help"
        );
        ensure!(lost == 0 || !self.fail_on_loss, loss);
        if lost > 0 {
            log::warn!("{loss}");
        }
        Ok(status)
    }
}
