//! The aggregating rules that have a `--name`, as counters and histograms.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

use crate::capture::aggregates::{RowKey, RowTotals, RuleAggregate};
use crate::plan::aggregation::{KeyKind, ValueUnit};
use crate::text::printable;

/// Writes the metric `perfsieve_NAME`.
pub fn encode(out: &mut DescriptorEncoder, name: &str, rule: &RuleAggregate) -> fmt::Result {
    let (layout, id) = (&*rule.layout, rule.id);
    let (kind, help) = match &layout.value {
        None => (MetricType::Counter, format!("Hits of rule {id}")),
        Some(value) if layout.has_histogram => (
            MetricType::Histogram,
            format!("The {} of rule {id}", value.name),
        ),
        Some(value) => (
            MetricType::Counter,
            format!("The total {} of rule {id}", value.name),
        ),
    };
    let name = format!("perfsieve_{name}");
    let mut family = out.encode_descriptor(&name, &help, None, kind)?;
    for (labels, totals) in series(rule) {
        let mut out = family.encode_family(&labels)?;
        let Some(value) = &layout.value else {
            ConstCounter::new(totals.count).encode(out)?;
            continue;
        };
        let sum = in_base_unit(totals.positive_sum, value.unit);
        if layout.has_histogram {
            let buckets = buckets(&totals, value.unit);
            out.encode_histogram::<NoLabelSet>(sum, totals.count, &buckets, None)?;
        } else {
            ConstCounter::new(sum).encode(out)?;
        }
    }
    Ok(())
}

/// The rows by their labels. Keys that read alike once they are escaped are added up, since a
/// scrape may not repeat a series.
fn series(rule: &RuleAggregate) -> BTreeMap<Vec<(&str, String)>, RowTotals> {
    let mut series = BTreeMap::<_, RowTotals>::new();
    if rule.layout.keys.is_empty() {
        series.entry(Vec::new()).or_default();
    }
    for (key, totals) in &rule.rows {
        let parts = rule.layout.keys.iter().zip(key);
        let labels = parts.map(|(column, part)| (&*column.name, label(column.kind, part)));
        series.entry(labels.collect()).or_default().add(totals);
    }
    series
}

fn label(kind: KeyKind, key: &RowKey) -> String {
    match key {
        RowKey::Number(address) if kind == KeyKind::Address => format!("{address:#x}"),
        RowKey::Number(number) => number.to_string(),
        RowKey::Text(bytes) => printable(bytes).into(),
        RowKey::Stack(frames) => {
            let from_root = Vec::from_iter(frames.iter().rev().map(|name| &**name));
            printable(from_root.join(";").as_bytes()).into()
        }
    }
}

fn in_base_unit(value: i128, unit: ValueUnit) -> f64 {
    match unit {
        ValueUnit::Nanoseconds => value as f64 / 1e9,
        ValueUnit::Plain | ValueUnit::Bytes => value as f64,
    }
}

/// Each `le` bound, with the hits above the one before it. `le` is inclusive, so the bounds are one
/// less than the powers of two. None then cuts a bucket of the kernel's, and the counts are exact.
fn buckets(totals: &RowTotals, unit: ValueUnit) -> Vec<(f64, u64)> {
    let powers = match unit {
        ValueUnit::Nanoseconds => 10..=35,
        ValueUnit::Plain | ValueUnit::Bytes => 0..=30,
    };
    let mut fine = totals.buckets().peekable();
    let mut buckets = Vec::from_iter(powers.map(|power| {
        let end = 1i128 << power;
        let within = std::iter::from_fn(|| fine.next_if(|(values, _)| values.end <= end));
        (
            in_base_unit(end - 1, unit),
            within.map(|(_, count)| count).sum(),
        )
    }));
    buckets.push((f64::INFINITY, fine.map(|(_, count)| count).sum()));
    buckets
}
