//! The spans that have begun and not ended: counts them, frees those that never will, and makes
//! samples of the rest when a run ends or a snapshot is taken.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use collector_ebpf::record::{
    self, CONTEXT_USER, MISC_KERNEL, MISC_USER, PERF_RECORD_SAMPLE, SampleHead,
};
use collector_ebpf::span::{OpenSpan, SpanTableId, UNFINISHED_AFTER};
use collector_ebpf::table::EventSlot;
use zerocopy::IntoBytes;

use crate::host::process::Procfs;
use crate::kernel::bpf::{SpanTables, UnfinishedSpan};
use crate::perfdata::ClockData;
use crate::plan::event::Event;
use crate::plan::recording::RecordingPlan;
use crate::threads::lock;

/// How often the owners of old spans are looked up in procfs. A function or a pair of events is left
/// open by any thread that exits inside it, and the others only by a task that leaves the scope.
const OFTEN: Duration = Duration::from_secs(1);
const SELDOM: Duration = Duration::from_secs(60);
/// Stack pointers that are further apart are taken to be in different stacks.
const LARGEST_STACK: u64 = 8 << 20;

pub struct OpenSpans {
    tables: Arc<SpanTables>,
    procfs: Procfs,
    state: Mutex<SweepState>,
}

struct SweepState {
    /// The tables in use, and whether their spans cannot outlive their owners.
    active: BTreeMap<SpanTableId, bool>,
    /// How many open spans of each event have been freed from here.
    abandoned: BTreeMap<EventSlot, u64>,
    /// When the tables that are looked through often, and all of them, last were.
    last_looks: [Instant; 2],
}

/// What the ledger shows of one event's spans, beside what the programs counted.
#[derive(Clone, Copy, Default)]
pub struct SpanCounts {
    pub open: u64,
    pub abandoned: u64,
}

impl OpenSpans {
    pub fn new(tables: Arc<SpanTables>, procfs: Procfs) -> Self {
        let state = SweepState {
            active: BTreeMap::new(),
            abandoned: BTreeMap::new(),
            last_looks: [Instant::now(); 2],
        };
        Self {
            tables,
            procfs,
            state: state.into(),
        }
    }

    fn release(&self, table: SpanTableId, is_stale: impl FnMut(&OpenSpan) -> bool) {
        let released = self.tables.release(table, is_stale);
        let mut state = lock(&self.state);
        for span in released.iter().filter(|span| span.start_ns != 0) {
            *state.abandoned.entry(span.slot).or_default() += 1;
        }
    }

    /// Takes the plan in force, and frees the spans that it no longer wants: their ends go unseen.
    pub fn follow(&self, plan: &RecordingPlan) {
        let spans = plan.spans().map(|(slot, ..)| slot);
        let slots = BTreeSet::from_iter(spans.chain(plan.call_noting_slots()));
        let notes = plan
            .call_noting_slots()
            .map(|_| (SpanTableId::FUNCTIONS, true));
        let tables = plan
            .spans()
            .filter_map(|(slot, _, kind)| Some((plan.span_table(slot)?, kind.ends_with_owner())));
        let before =
            std::mem::replace(&mut lock(&self.state).active, tables.chain(notes).collect());
        for table in before.into_keys() {
            self.release(table, |span| !slots.contains(&span.slot));
        }
    }

    pub fn release_abandoned_if_due(&self) {
        let mut state = lock(&self.state);
        let is_due = |look: usize, period| state.last_looks[look].elapsed() >= period;
        let look = match (is_due(0, OFTEN), is_due(1, SELDOM)) {
            (_, true) => 1,
            (true, _) => 0,
            _ => return,
        };
        state.last_looks[..=look].fill(Instant::now());
        drop(state);
        let first = [SpanTableId::FUNCTIONS, SpanTableId::SYSCALLS][look];
        self.release_abandoned(first, OFTEN);
        let active = lock(&self.state).active.clone();
        for (table, _) in active.into_iter().filter(|&(_, owned)| !owned) {
            self.make_room(table);
        }
    }

    /// Nothing shows that a span under `--match` will never end. So a table that is half full,
    /// and has begun to refuse keys, gives up the older half of its spans.
    fn make_room(&self, table: SpanTableId) {
        let mut starts = Vec::new();
        (self.tables).for_each_open(table, |span| starts.push(span.start_ns));
        if starts.len() > self.tables.capacity(table) / 2 {
            let middle = starts.len() / 2;
            let median = *starts.select_nth_unstable(middle).1;
            self.release(table, |span| span.start_ns < median);
        }
    }

    /// Frees the spans, of the tables from `first` on and older than `age`, whose owners have ended.
    fn release_abandoned(&self, first: SpanTableId, age: Duration) {
        let before = ClockData::now().time.saturating_sub(age.as_nanos() as u64);
        let mut has_ended = BTreeMap::new();
        let active = lock(&self.state).active.clone();
        for (&table, _) in active.range(first..).filter(|&(_, &owned)| owned) {
            self.release(table, |span| {
                // A task outside our PID namespace has the id 0, and cannot be looked up.
                let look_up = || span.tid != 0 && self.procfs.has_ended(span.tid);
                span.start_ns <= before && *has_ended.entry(span.tid).or_insert_with(look_up)
            });
        }
    }

    pub fn counts(&self) -> BTreeMap<EventSlot, SpanCounts> {
        let state = lock(&self.state);
        let mut counts: BTreeMap<_, SpanCounts> = BTreeMap::new();
        for (&slot, &abandoned) in &state.abandoned {
            counts.entry(slot).or_default().abandoned = abandoned;
        }
        for &table in state.active.keys() {
            self.tables
                .for_each_open(table, |span| counts.entry(span.slot).or_default().open += 1);
        }
        counts
    }

    /// Whether `longjmp` or an exception has taken its thread out of a function: the thread sleeps
    /// higher up in its stack, or the call's return address has been written over.
    fn was_unwound(&self, span: &OpenSpan) -> bool {
        let (tid, entry) = (span.tid, span.stack_pointer);
        let is_above = |now: u64| (entry + 1..entry + LARGEST_STACK).contains(&now);
        let is_overwritten = |word| word == 0 || !span.returns_to(word);
        entry != 0
            && (self.procfs.stack_pointer(tid).is_some_and(is_above)
                || cfg!(target_arch = "x86_64")
                    && self
                        .procfs
                        .read_word(tid, entry)
                        .is_some_and(is_overwritten))
    }

    /// A `PERF_RECORD_SAMPLE` for each open span that a recording rule of `plan` keeps, with its time
    /// so far and `unfinished` set.
    pub fn unfinished(&self, plan: &RecordingPlan) -> Vec<u8> {
        self.release_abandoned(SpanTableId::SYSCALLS, Duration::ZERO);
        let mut spans = self.tables.unfinished();
        spans.retain(|open| !self.was_unwound(&open.span));
        spans.sort_by_key(|open| open.span.start_ns);
        let (now, mut samples) = (ClockData::now().time, Vec::new());
        for mut open in spans {
            let Some(event) = plan.placed(open.span.slot).map(|placed| &placed.event) else {
                continue;
            };
            let duration = now.saturating_sub(open.span.start_ns);
            if set_duration(&mut open.raw, event, duration).is_some()
                && plan.records_hit(event, &staged(&open))
            {
                let cgroup = plan.samples_cgroups.then_some(open.span.cgroup);
                put_sample(&mut samples, &open, event, now, duration, cgroup);
            }
        }
        samples
    }
}

/// It fails for an event that is paired as a span is, and has no duration.
fn set_duration(raw: &mut [u8], event: &Event, duration: u64) -> Option<()> {
    let offset = event.format.as_ref()?.field("duration")?.offset;
    raw.get_mut(offset..offset + 8)?
        .copy_from_slice(&duration.to_ne_bytes());
    let offset = offset + UNFINISHED_AFTER;
    raw.get_mut(offset..offset + 4)?
        .copy_from_slice(&1u32.to_ne_bytes());
    Some(())
}

/// The span as the programs would have staged it for a filter.
fn staged(UnfinishedSpan { span, raw, .. }: &UnfinishedSpan) -> Vec<u8> {
    let mut staged = vec![0; record::RAW];
    staged[record::CPU..][..4].copy_from_slice(span.cpu.as_bytes());
    staged[record::COMM..][..record::COMM_SIZE].copy_from_slice(span.comm.as_bytes());
    staged.extend(raw);
    staged
}

fn put_sample(
    out: &mut Vec<u8>,
    open: &UnfinishedSpan,
    event: &Event,
    time_ns: u64,
    duration: u64,
    cgroup: Option<u64>,
) {
    let UnfinishedSpan {
        span,
        raw,
        callchain,
    } = open;
    let in_kernel = span.ip.cast_signed() < 0;
    let mut body = Vec::new();
    if event.has_stacks() {
        // Most spans take their stacks at their ends. Of those, only the site is known.
        let site = match in_kernel {
            true => [record::CONTEXT_KERNEL, span.ip],
            false => [CONTEXT_USER, span.ip],
        };
        let frames = if callchain.is_empty() {
            site.as_bytes()
        } else {
            callchain
        };
        body.extend((frames.len() as u64 / 8).to_ne_bytes());
        body.extend(frames);
    }
    let padded = (raw.len() + 4).next_multiple_of(8);
    body.extend((padded as u32 - 4).to_ne_bytes());
    body.extend(raw);
    body.resize(body.len().next_multiple_of(8), 0);
    body.extend(cgroup.into_iter().flat_map(u64::to_ne_bytes));
    let head = SampleHead {
        kind: PERF_RECORD_SAMPLE,
        misc: if in_kernel { MISC_KERNEL } else { MISC_USER },
        size: (size_of::<SampleHead>() + body.len()) as u16,
        id: span.slot.sample_id(),
        ip: span.ip,
        pid: span.pid,
        tid: span.tid,
        time_ns,
        cpu: span.cpu.into(),
        period: duration,
    };
    out.extend(head.as_bytes());
    out.extend(body);
}
