//! The reply to `status`, and our own cost, in the OpenMetrics text format.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;

/// The keys of the reply that become metrics. A recording has no counters, and a count no ledger.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    events: Vec<Event>,
    missed: Option<u64>,
    rings: Vec<Ring>,
    counters: Vec<Counter>,
    pub output_error: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Event {
    name: String,
    kept: u64,
    filtered: u64,
    lost: u64,
    #[serde(default)]
    pending: u64,
}

#[derive(Debug, Deserialize)]
struct Ring {
    channel: String,
    cpu: u32,
    size: u64,
    used: u64,
}

#[derive(Debug, Deserialize)]
struct Counter {
    name: String,
    value: Option<f64>,
    unit: Option<String>,
    enabled_ns: u64,
    running_ns: u64,
}

type Labels = Vec<(&'static str, String)>;

/// Writes one metric. Samples with equal labels are added up, since a scrape may not repeat a series.
fn family<V: Sum, M: EncodeMetric>(
    encoder: &mut DescriptorEncoder,
    (name, help): (&str, &str),
    metric: fn(V) -> M,
    samples: impl IntoIterator<Item = (Labels, V)>,
) -> fmt::Result {
    let mut series: BTreeMap<Labels, Vec<V>> = BTreeMap::new();
    for (labels, value) in samples {
        series.entry(labels).or_default().push(value);
    }
    let series: Vec<(Labels, M)> = series
        .into_iter()
        .map(|(labels, values)| (labels, metric(values.into_iter().sum())))
        .collect();
    let Some((_, first)) = series.first() else {
        return Ok(());
    };
    let mut encoder = encoder.encode_descriptor(name, help, None, first.metric_type())?;
    series
        .iter()
        .try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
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
    let name = (
        "process_cpu_seconds",
        "CPU time of the collector, without its eBPF programs",
    );
    family(out, name, ConstCounter::new, unlabelled(Some(cpu)))?;
    let name = (
        "process_resident_memory_bytes",
        "Resident memory of the collector",
    );
    family(out, name, ConstGauge::new, unlabelled(resident_bytes()))
}

impl Status {
    /// The page for `/metrics`.
    pub fn into_text(self) -> anyhow::Result<String> {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(self));
        let mut page = String::new();
        text::encode(&mut page, &registry)?;
        Ok(page)
    }

    fn ledger(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let each = |figure: fn(&Event) -> u64| {
            self.events
                .iter()
                .map(move |event| (vec![("event", event.name.clone())], figure(event)))
        };
        let name = ("perfsieve_events_kept", "Hits that reached the output");
        family(out, name, ConstCounter::new, each(|event| event.kept))?;
        let name = (
            "perfsieve_events_filtered",
            "Hits that a filter, period or rate rejected",
        );
        family(out, name, ConstCounter::new, each(|event| event.filtered))?;
        let name = (
            "perfsieve_events_lost",
            "Hits that were admitted and then dropped",
        );
        family(out, name, ConstCounter::new, each(|event| event.lost))?;
        let name = (
            "perfsieve_events_pending",
            "Hits on their way to the output",
        );
        family(out, name, ConstGauge::new, each(|event| event.pending))?;
        let name = (
            "perfsieve_events_missed",
            "Hits for which the kernel skipped our programs",
        );
        family(out, name, ConstCounter::new, unlabelled(self.missed))
    }

    fn rings(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let labels = |ring: &Ring| {
            vec![
                ("channel", ring.channel.clone()),
                ("cpu", ring.cpu.to_string()),
            ]
        };
        let each = |figure: fn(&Ring) -> u64| {
            self.rings
                .iter()
                .map(move |ring| (labels(ring), figure(ring)))
        };
        let name = ("perfsieve_ring_size_bytes", "Capacity of a ring");
        family(out, name, ConstGauge::new, each(|ring| ring.size))?;
        let name = ("perfsieve_ring_used_bytes", "Bytes that wait in a ring");
        family(out, name, ConstGauge::new, each(|ring| ring.used))
    }

    fn counters(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        // The same event may be counted twice, in two groups, and those counts do not add up.
        let labels = |index: usize, counter: &Counter| {
            let unit = counter.unit.clone().unwrap_or_default();
            vec![
                ("event", counter.name.clone()),
                ("unit", unit),
                ("position", index.to_string()),
            ]
        };
        let each = |figure: fn(&Counter) -> Option<f64>| {
            let counters = self.counters.iter().enumerate();
            counters.filter_map(move |(index, counter)| {
                Some((labels(index, counter), figure(counter)?))
            })
        };
        let name = (
            "perfsieve_counter",
            "A counter's total, scaled for multiplexing",
        );
        family(out, name, ConstCounter::new, each(|counter| counter.value))?;
        let name = (
            "perfsieve_counter_enabled_seconds",
            "Time for which a counter was on",
        );
        family(
            out,
            name,
            ConstCounter::new,
            each(|counter| Some(seconds(counter.enabled_ns))),
        )?;
        let name = (
            "perfsieve_counter_running_seconds",
            "Time for which a counter had the PMU",
        );
        family(
            out,
            name,
            ConstCounter::new,
            each(|counter| Some(seconds(counter.running_ns))),
        )
    }
}

impl Collector for Status {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.ledger(&mut out)?;
        self.rings(&mut out)?;
        self.counters(&mut out)?;
        let name = (
            "perfsieve_output_failing",
            "1 while the output cannot be written",
        );
        let failing = u64::from(self.output_error.is_some());
        family(&mut out, name, ConstGauge::new, unlabelled(Some(failing)))?;
        own_cost(&mut out)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_stays_one_label_and_a_series_appears_once() {
        let event = json!({"name": "a\"}\nb", "kept": 2, "filtered": 0, "lost": 0});
        let status = json!({"events": [event, event], "missed": null});
        let page = serde_json::from_value::<Status>(status)
            .unwrap()
            .into_text()
            .unwrap();
        assert!(
            page.contains("\nperfsieve_events_kept_total{event=\"a\\\"}\\nb\"} 4\n"),
            "{page}"
        );
        assert!(!page.contains("missed"), "{page}");
    }
}
