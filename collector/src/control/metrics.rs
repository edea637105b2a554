//! A run's status, and our own cost, in the OpenMetrics text format.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;

use itertools::Itertools;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, EncodeMetric, text,
};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};

use super::rule_metrics;
use super::status::{RingUsage, RunStatus};
use crate::attach::counters::CountRow;
use crate::capture::aggregates::Aggregates;
use crate::capture::ledger::{Ledger, LedgerRow};
use crate::unwind_tables::StackCounts;

type Labels = Vec<(&'static str, String)>;

/// Writes one metric. Samples with equal labels are added up, since a scrape may not repeat a series.
fn family<V: Sum + EncodeCounterValue + EncodeGaugeValue>(
    encoder: &mut DescriptorEncoder,
    kind: MetricType,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels, V)>,
) -> fmt::Result {
    let series = BTreeMap::from_iter(samples.into_iter().into_group_map());
    if series.is_empty() {
        return Ok(());
    }
    let mut encoder = encoder.encode_descriptor(name, help, None, kind)?;
    series.into_iter().try_for_each(|(labels, values)| {
        let out = encoder.encode_family(&labels)?;
        let total: V = values.into_iter().sum();
        match kind {
            Gauge => ConstGauge::new(total).encode(out),
            _ => ConstCounter::new(total).encode(out),
        }
    })
}

fn unlabelled<V>(value: Option<V>) -> Option<(Labels, V)> {
    value.map(|value| (Vec::new(), value))
}

fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// The proportional size, since the plain one counts the BPF rings twice, as they are mapped.
fn resident_bytes() -> Option<u64> {
    let sizes = std::fs::read_to_string("/proc/self/smaps_rollup").ok()?;
    let kibibytes = sizes.split_once("\nPss:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

fn own_cost(out: &mut DescriptorEncoder) -> fmt::Result {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let cpu = cpu.tv_sec as f64 + seconds(cpu.tv_nsec as u64);
    let name = "process_cpu_seconds";
    let help = "CPU time of the collector, without its eBPF programs";
    family(out, Counter, name, help, unlabelled(Some(cpu)))?;
    let name = "process_resident_memory_bytes";
    let help = "Resident memory of the collector";
    family(out, Gauge, name, help, unlabelled(resident_bytes()))
}

/// The page for `/metrics`.
pub fn render(status: RunStatus) -> anyhow::Result<String> {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(status));
    let mut page = String::new();
    text::encode(&mut page, &registry)?;
    Ok(page)
}

fn ledger(out: &mut DescriptorEncoder, ledger: &Ledger) -> fmt::Result {
    let each = |figure: fn(&LedgerRow) -> Option<u64>| {
        let rows = ledger.events.iter();
        rows.filter_map(move |row| Some((vec![("event", row.name.clone())], figure(row)?)))
    };
    let name = "perfsieve_events_kept";
    let help = "Hits that reached the output";
    family(out, Counter, name, help, each(|row| Some(row.kept)))?;
    let name = "perfsieve_events_filtered";
    let help = "Hits that a filter, period or rate rejected";
    family(out, Counter, name, help, each(|row| Some(row.filtered)))?;
    let name = "perfsieve_events_lost";
    let help = "Hits that were admitted and then dropped";
    family(out, Counter, name, help, each(|row| Some(row.lost)))?;
    let name = "perfsieve_events_pending";
    let help = "Hits on their way to the output";
    let pending = each(|row| Some(row.pending.unwrap_or(0)));
    family(out, Gauge, name, help, pending)?;
    let name = "perfsieve_events_aggregated";
    let help = "Hits that were aggregated and not recorded";
    family(out, Counter, name, help, each(|row| row.aggregated))?;
    let name = "perfsieve_events_open";
    let help = "Spans that have begun and not ended";
    family(out, Gauge, name, help, each(|row| row.open))?;
    let name = "perfsieve_events_unpaired";
    let help = "Beginnings of spans with no end, and ends with no beginning";
    family(out, Counter, name, help, each(|row| row.unpaired))?;
    let name = "perfsieve_events_missed";
    let help = "Hits for which the kernel skipped our programs";
    family(out, Counter, name, help, unlabelled(ledger.missed))
}

fn rings(out: &mut DescriptorEncoder, rings: &[RingUsage]) -> fmt::Result {
    let each = |figure: fn(&RingUsage) -> u64| {
        rings.iter().map(move |ring| {
            let (channel, cpu) = (ring.channel.clone(), ring.cpu.to_string());
            (vec![("channel", channel), ("cpu", cpu)], figure(ring))
        })
    };
    let name = "perfsieve_ring_size_bytes";
    let help = "Capacity of a ring";
    family(out, Gauge, name, help, each(|ring| ring.size))?;
    let name = "perfsieve_ring_used_bytes";
    let help = "Bytes that wait in a ring";
    family(out, Gauge, name, help, each(|ring| ring.used))
}

fn stacks(out: &mut DescriptorEncoder, counts: &StackCounts) -> fmt::Result {
    let name = "perfsieve_stacks_whole";
    let help = "User stacks that were unwound to their root";
    family(out, Counter, name, help, unlabelled(Some(counts.whole)))?;
    let name = "perfsieve_stacks_truncated";
    let help = "User stacks that ended early";
    let causes =
        (counts.truncated.iter()).map(|(&cause, &count)| (vec![("cause", cause.into())], count));
    family(out, Counter, name, help, causes)?;
    let name = "perfsieve_unwind_table_bytes";
    let help = "Memory of the unwind tables";
    let bytes = Some(counts.table_bytes as u64);
    family(out, Gauge, name, help, unlabelled(bytes))
}

fn named_rules(out: &mut DescriptorEncoder, rules: &Aggregates) -> fmt::Result {
    let named = || (rules.iter()).filter_map(|rule| Some((rule.layout.name.as_ref()?, rule)));
    named().try_for_each(|(name, rule)| rule_metrics::encode(out, name, rule))?;
    let name = "perfsieve_aggregate_overflow";
    let help = "Hits that a rule's metric lacks, as their keys did not fit";
    let overflow = named().map(|(name, rule)| (vec![("name", name.clone())], rule.overflow));
    family(out, Counter, name, help, overflow)
}

fn counters(out: &mut DescriptorEncoder, rows: &[CountRow]) -> fmt::Result {
    let each = |figure: fn(&CountRow) -> Option<f64>| {
        rows.iter().enumerate().filter_map(move |(index, row)| {
            // The same event may be counted twice, in two groups, and those counts do not add up.
            let mut labels = vec![
                ("event", row.name().to_owned()),
                ("unit", row.counter.unit.name.clone()),
                ("position", index.to_string()),
            ];
            labels.extend(row.place.label());
            Some((labels, figure(row)?))
        })
    };
    let name = "perfsieve_counter";
    let help = "A counter's total, scaled for multiplexing";
    family(out, Counter, name, help, each(CountRow::value))?;
    let name = "perfsieve_counter_enabled_seconds";
    let help = "Time for which a counter was on";
    let enabled = each(|row| Some(seconds(row.reading.enabled)));
    family(out, Counter, name, help, enabled)?;
    let name = "perfsieve_counter_running_seconds";
    let help = "Time for which a counter had the PMU";
    let running = each(|row| Some(seconds(row.reading.running)));
    family(out, Counter, name, help, running)
}

impl Collector for RunStatus {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        match self {
            Self::Recording(status) => {
                ledger(&mut out, &status.ledger)?;
                rings(&mut out, &status.rings)?;
                (status.stacks.iter()).try_for_each(|counts| stacks(&mut out, counts))?;
                named_rules(&mut out, &status.aggregates)?;
            }
            Self::Counting { counters: totals } => counters(&mut out, &totals.rows)?,
        }
        let name = "perfsieve_output_failing";
        let help = "1 while the output cannot be written";
        let failing = u64::from(self.output_error().is_some());
        family(&mut out, Gauge, name, help, unlabelled(Some(failing)))?;
        own_cost(&mut out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::status::RecordingStatus;

    #[test]
    fn a_name_stays_one_label_and_a_series_appears_once() {
        let row = LedgerRow {
            name: "a\"}\nb".into(),
            kept: 2,
            ..LedgerRow::default()
        };
        let status = RecordingStatus {
            stacks: None,
            ledger: Ledger {
                events: vec![row; 2],
                missed: None,
            },
            rings: Vec::new(),
            bytes: 0,
            output_error: None,
            aggregates: Vec::new(),
        };
        let page = render(RunStatus::Recording(status)).unwrap();
        assert!(
            page.contains("\nperfsieve_events_kept_total{event=\"a\\\"}\\nb\"} 4\n"),
            "{page}"
        );
        assert!(!page.contains("missed"), "{page}");
    }
}
