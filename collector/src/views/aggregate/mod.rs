//! Shows the results of aggregating rules, as tables with histograms or as JSON.

mod json;
mod text;

use std::ops::Range;
use std::time::Duration;

pub use self::json::RulesJson;
pub use self::text::{readable, tables};
use crate::capture::aggregates::Aggregates;
use crate::text::harmless_json;

/// What `aggregate` prints at one time.
#[derive(Clone, Debug)]
pub struct AggregateReport {
    /// With `-I`, the time that it covers, from the start of the run.
    pub interval: Option<Range<Duration>>,
    pub rules: Aggregates,
}

impl AggregateReport {
    pub fn text(&self) -> String {
        let tables = tables(&self.rules);
        match &self.interval {
            Some(Range { start, end }) => format!(
                "# {:.3} s to {:.3} s\n{tables}\n",
                start.as_secs_f64(),
                end.as_secs_f64()
            ),
            None => tables,
        }
    }

    /// One line.
    pub fn json(&self) -> serde_json::Result<String> {
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let report = json::ReportJson {
            start_ns: self.interval.as_ref().map(|time| nanoseconds(time.start)),
            end_ns: self.interval.as_ref().map(|time| nanoseconds(time.end)),
            rules: RulesJson(&self.rules),
        };
        serde_json::to_string(&report).map(harmless_json)
    }
}
