//! The state of a run. The reply to `status`, the metrics and `--summary` are all made from it.

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::capture::aggregates::Aggregates;
use crate::capture::ledger::Ledger;
use crate::unwind_tables::StackCounts;
use crate::views::stat::{StatLayout, StatSummary};

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum RunStatus {
    Recording(RecordingStatus),
    Counting {
        #[serde(serialize_with = "serialize_counters")]
        counters: StatSummary,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct RecordingStatus {
    #[serde(flatten)]
    pub ledger: Ledger,
    pub rings: Vec<RingUsage>,
    /// Only once a rule has had `--call-graph auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stacks: Option<StackCounts>,
    /// Written so far, to all files.
    pub bytes: u64,
    pub output_error: Option<String>,
    /// Since the start. Those of the rules with a `--name` are up to date.
    #[serde(skip)]
    pub aggregates: Aggregates,
}

/// How full one BPF ring is, in bytes.
#[derive(Clone, Debug, Serialize)]
pub struct RingUsage {
    pub channel: String,
    pub cpu: u32,
    pub size: u64,
    pub used: u64,
}

impl RunStatus {
    /// Why the output cannot be written at the moment.
    pub fn output_error(&self) -> Option<&str> {
        match self {
            Self::Recording(status) => status.output_error.as_deref(),
            Self::Counting { .. } => None,
        }
    }

    /// For a person to read.
    pub fn text(&self) -> String {
        match self {
            Self::Recording(RecordingStatus { ledger, stacks, .. }) => {
                let table = ledger.table(false);
                let table = (stacks.iter()).fold(table, |text, line| format!("{text}\n{line}"));
                let error = self.output_error().map(str::to_owned);
                let warnings = error.into_iter().chain(ledger.throttling());
                warnings.fold(table, |text, line| text + "\nwarning: " + &line)
            }
            Self::Counting { counters } => {
                StatLayout::Table.lines(counters, None).trim_end().into()
            }
        }
    }
}

fn serialize_counters<S: Serializer>(summary: &StatSummary, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(summary.rows.iter().map(|row| {
        let is_whole = row.counter.unit.scale == 1.0;
        let mut counter = json!({
            "name": row.name(),
            "cpu": row.place.cpu(),
            "value": if is_whole { json!(row.scaled()) } else { json!(row.value()) },
            "unit": row.counter.unit.name,
            "enabled_ns": row.reading.enabled,
            "running_ns": row.reading.running,
        });
        if let Some((key, place)) = row.place.label() {
            counter[key] = json!(place);
        }
        counter
    }))
}
