//! Ends the intervals of `aggregate -I`, without waiting for whoever prints them.

use std::ops::ControlFlow;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::{Duration, Instant};

use crate::capture::aggregates::{AggregateCollector, Aggregates};
use crate::views::aggregate::AggregateReport;

/// The clock of `-I`, and the way to the thread that prints.
pub struct Intervals {
    length: Duration,
    printer: SyncSender<AggregateReport>,
    started: Instant,
    /// From the start: when the last reported interval ended, and when the next is to end.
    reported: Duration,
    due: Duration,
}

impl Intervals {
    pub fn new(length: Duration, printer: SyncSender<AggregateReport>) -> Self {
        Self {
            length,
            printer,
            started: Instant::now(),
            reported: Duration::ZERO,
            due: length,
        }
    }

    pub(super) fn starting_now(self) -> Self {
        Self::new(self.length, self.printer)
    }

    pub(super) fn remaining(&self) -> Duration {
        self.due.saturating_sub(self.started.elapsed())
    }

    pub(super) fn report(&self, rules: Aggregates) -> AggregateReport {
        AggregateReport {
            interval: Some(self.reported..self.started.elapsed()),
            rules,
        }
    }

    /// Ends an interval that has just been collected. While the printer is behind, the interval
    /// goes on instead, so that nothing is lost and nothing waits. Breaks if the printer has ended.
    pub(super) fn end(&mut self, collector: &mut AggregateCollector) -> ControlFlow<()> {
        let report = self.report(collector.unreported());
        let now = report.interval.as_ref().map_or(self.due, |time| time.end);
        while self.due <= now {
            self.due += self.length;
        }
        match self.printer.try_send(report) {
            Ok(()) => {
                self.reported = now;
                collector.start_interval();
            }
            Err(TrySendError::Full(_)) => {}
            Err(TrySendError::Disconnected(_)) => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }
}
