//! How a recording ended.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::control::status::RecordingStatus;
use crate::output::OutputEnd;
use crate::views::aggregate::AggregateReport;

pub struct RunOutcome {
    pub status: RecordingStatus,
    /// What the aggregating rules came to, since the last interval if there were intervals.
    pub aggregates: AggregateReport,
    /// The file, if the output is one.
    pub output: Result<Option<PathBuf>>,
    /// Why the output ended first, if it did.
    pub ending: Option<OutputEnd>,
    /// The workload's.
    pub exit_code: ExitCode,
}

impl RunOutcome {
    /// For a caller that prints the aggregates itself, which the final report then does not.
    pub fn take_aggregates(&mut self) -> AggregateReport {
        let report = self.aggregates.clone();
        self.aggregates.rules.clear();
        report
    }
}
