//! The results as JSON. Sums and bounds can exceed 64 bits, which `serde_json::Value` cannot hold.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::capture::aggregates::{RowKey, RowTotals, RuleAggregate};
use crate::plan::aggregation::{KeyColumn, TableLayout};
use crate::text::printable;

#[derive(Serialize)]
pub(super) struct ReportJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_ns: Option<u64>,
    pub rules: RulesJson<'a>,
}

/// The value of the key `rules`.
pub struct RulesJson<'a>(pub &'a [Arc<RuleAggregate>]);

#[derive(Serialize)]
struct RuleJson<'a> {
    id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    overflow: u64,
    rows: Vec<RowJson<'a>>,
}

#[derive(Serialize)]
struct RowJson<'a> {
    keys: KeysJson<'a>,
    count: u64,
    #[serde(flatten)]
    values: Option<ValuesJson>,
    #[serde(flatten)]
    histogram: Option<HistogramJson>,
}

struct KeysJson<'a>(&'a [KeyColumn], &'a [RowKey]);

#[derive(Serialize)]
struct ValuesJson {
    sum: i128,
    min: i128,
    max: i128,
}

#[derive(Serialize)]
struct HistogramJson {
    p50: Option<i128>,
    p90: Option<i128>,
    p99: Option<i128>,
    buckets: Vec<(i128, i128, u64)>,
}

impl Serialize for RulesJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.iter().map(|rule| {
            let rows = rule.sorted_rows().into_iter();
            RuleJson {
                id: rule.id.0,
                name: rule.layout.name.as_deref(),
                overflow: rule.overflow,
                rows: (rows.map(|(key, totals)| row(&rule.layout, key, totals))).collect(),
            }
        }))
    }
}

fn row<'a>(layout: &'a TableLayout, key: &'a [RowKey], totals: &RowTotals) -> RowJson<'a> {
    RowJson {
        keys: KeysJson(&layout.keys, key),
        count: totals.count,
        values: layout.value.as_ref().map(|_| ValuesJson {
            sum: totals.sum,
            min: totals.min,
            max: totals.max,
        }),
        histogram: layout.has_histogram.then(|| HistogramJson {
            p50: totals.percentile(50),
            p90: totals.percentile(90),
            p99: totals.percentile(99),
            buckets: (totals.buckets())
                .map(|(values, count)| (values.start, values.end, count))
                .collect(),
        }),
    }
}

impl Serialize for KeysJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().map(|column| &column.name).zip(self.1))
    }
}

impl Serialize for RowKey {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Number(number) => out.serialize_i128(*number),
            // Escapes keep two keys apart that differ only in bytes which are not UTF-8.
            Self::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => out.serialize_str(text),
                Err(_) => out.serialize_str(&printable(bytes)),
            },
            Self::Stack(frames) => out.collect_seq(frames.iter().map(|name| &**name)),
        }
    }
}
