//! What became of every hit: kept, aggregated, filtered or lost.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use collector_ebpf::table::{EventSlot, MAX_EVENTS};
use serde::Serialize;

use crate::kernel::bpf::KernelCounts;
use crate::plan::recording::{EventState, RecordingPlan};
use crate::threads::lock;

/// What became of the samples that were taken from the rings. The writer counts; anyone may read.
pub struct WriterCounts {
    kept: Vec<AtomicU64>,
    /// Samples that the output did not take.
    dropped: Vec<AtomicU64>,
    throttled: Vec<AtomicU64>,
    /// Unfinished spans, which no program sent.
    unfinished: Mutex<BTreeMap<EventSlot, u64>>,
}

impl Default for WriterCounts {
    fn default() -> Self {
        let zeroes = || (0..MAX_EVENTS).map(|_| AtomicU64::new(0)).collect();
        Self {
            kept: zeroes(),
            dropped: zeroes(),
            throttled: zeroes(),
            unfinished: Mutex::default(),
        }
    }
}

impl WriterCounts {
    pub fn keep(&self, slot: EventSlot, count: u64) {
        self.kept[slot.index()].fetch_add(count, Release);
    }

    pub fn add_unfinished(&self, slot: EventSlot) {
        *lock(&self.unfinished).entry(slot).or_default() += 1;
    }

    pub fn throttle(&self, slot: EventSlot) {
        self.throttled[slot.index()].fetch_add(1, Release);
    }

    pub fn drop_samples(&self, slot: EventSlot, count: u64) {
        self.dropped[slot.index()].fetch_add(count, Release);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LedgerRow {
    pub name: String,
    pub kept: u64,
    /// Aggregated, and not recorded. Only a run with aggregating rules has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregated: Option<u64>,
    pub filtered: u64,
    pub lost: u64,
    /// Still in a ring, or on the way to the output. It is left out once the recording has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<u64>,
    /// How often the kernel paused a sampling event for taking too many samples.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled: Option<u64>,
    /// For a span: those that have begun and not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open: Option<u64>,
    /// For a span: the beginnings that had no end, and the ends that had no beginning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpaired: Option<u64>,
}

impl LedgerRow {
    /// The counts that add up to its hits, each with its name.
    fn hits(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let counts = [
            ("kept", Some(self.kept)),
            ("aggregated", self.aggregated),
            ("filtered", Some(self.filtered)),
            ("lost", Some(self.lost)),
            ("pending", self.pending),
        ];
        (counts.into_iter()).filter_map(|(name, count)| Some((name, count?)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ledger {
    pub events: Vec<LedgerRow>,
    /// Hits of any task that the kernel hid from our programs, or `None` where it does not count.
    pub missed: Option<u64>,
}

impl Ledger {
    /// The figures at this moment. `account` adds to a row what our programs did not count.
    pub fn read(
        plan: &RecordingPlan,
        counts: &KernelCounts,
        delivered: &WriterCounts,
        missed: Option<u64>,
        account: impl Fn(EventSlot, &mut LedgerRow),
    ) -> Self {
        let listed = plan
            .events()
            .filter(|(_, placed)| matches!(placed.state, EventState::Wanted | EventState::Retired));
        let unfinished = lock(&delivered.unfinished);
        let events = listed.map(|(slot, placed)| {
            let [kept, dropped] =
                [&delivered.kept, &delivered.dropped].map(|c| c[slot.index()].load(Acquire));
            let hit_counts = counts.hit_counts(slot);
            let sent = hit_counts.sent + unfinished.get(&slot).unwrap_or(&0);
            let span = placed.event.span.as_ref();
            let mut row = LedgerRow {
                open: span.map(|_| 0),
                unpaired: span.map(|_| hit_counts.unpaired),
                name: placed.event.name.clone(),
                kept,
                aggregated: plan.has_aggregated().then_some(hit_counts.aggregated),
                filtered: hit_counts.filtered,
                lost: hit_counts.lost + dropped,
                pending: Some(sent.saturating_sub(kept + dropped)),
                throttled: Some(delivered.throttled[slot.index()].load(Acquire))
                    .filter(|&times| times > 0),
            };
            account(slot, &mut row);
            row
        });
        Self {
            events: events.collect(),
            missed,
        }
    }

    /// Ends the account. What has not arrived by now never will.
    pub fn closed(mut self) -> Self {
        for row in &mut self.events {
            row.lost += row.pending.take().unwrap_or(0);
        }
        self
    }

    pub fn total(&self) -> LedgerRow {
        let sum = |of: fn(&LedgerRow) -> u64| self.events.iter().map(of).sum();
        let optional = |of: fn(&LedgerRow) -> Option<u64>| {
            self.events.iter().filter_map(of).reduce(|a, b| a + b)
        };
        LedgerRow {
            name: "total".into(),
            throttled: None,
            kept: sum(|row| row.kept),
            aggregated: optional(|row| row.aggregated),
            filtered: sum(|row| row.filtered),
            lost: sum(|row| row.lost),
            pending: optional(|row| row.pending),
            open: optional(|row| row.open),
            unpaired: optional(|row| row.unpaired),
        }
    }

    /// A warning for each event that was throttled.
    pub fn throttling(&self) -> impl Iterator<Item = String> {
        self.events.iter().filter_map(|LedgerRow { name, throttled, .. }| {
            let times = (*throttled)?;
            Some(format!("the kernel throttled {name} {times} times, and took no samples meanwhile; sample less often, or raise kernel.perf_event_max_sample_rate"))
        })
    }

    /// A table of the events that had a hit, and their total. If there are several, `only_total`
    /// leaves out their rows.
    pub fn table(&self, only_total: bool) -> String {
        let has_events = !only_total || self.events.len() == 1;
        let total = self.total();
        let hits = |row: &LedgerRow| row.hits().map(|(_, count)| count).sum::<u64>();
        let headings = total.hits().map(|(heading, _)| heading.len());
        let width = headings.fold(hits(&total).to_string().len(), usize::max);
        let mut text = String::new();
        for (heading, _) in total.hits() {
            let _ = write!(text, "{heading:>width$}  ");
        }
        text += "event\n";
        let mut print = |row: &LedgerRow| {
            for (_, count) in row.hits() {
                let _ = write!(text, "{count:>width$}  ");
            }
            let _ = writeln!(text, "{}", row.name);
        };
        let (busy, quiet): (Vec<&LedgerRow>, Vec<&LedgerRow>) = self
            .events
            .iter()
            .partition(|row| hits(row) > 0 || self.events.len() == 1);
        busy.into_iter().filter(|_| has_events).for_each(&mut print);
        if self.events.len() != 1 {
            let name = match quiet.len() {
                0 => total.name.clone(),
                1 => "total (1 event had no hit)".into(),
                count => format!("total ({count} events had no hit)"),
            };
            print(&LedgerRow {
                name,
                ..total.clone()
            });
        }
        if let (Some(open), Some(unpaired)) = (total.open, total.unpaired) {
            let _ = writeln!(text, "spans: {open} open, {unpaired} unpaired");
        }
        text + &match self.missed {
            Some(missed) => format!("missed by the kernel, in any task: {missed}"),
            None => "missed by the kernel: unknown, as this kernel does not count it".into(),
        }
    }
}
