//! The steps that every source of hits shares: take a scratch buffer, decide, write to the ring, count.

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helper;
use collector_ebpf::decide::Gate;
use collector_ebpf::record::{
    CPU, MISC_KERNEL, MISC_USER, PERF_RECORD_SAMPLE, RAW, RAW_LIMIT, RAW_SIZE, SampleHead,
};
use collector_ebpf::segment::paged;
use collector_ebpf::state::{CLASSIC_LEVEL, Cpu, LEVELS, ScratchBuffer, Tally, UPROBE_LEVELS};
use collector_ebpf::table::{
    Admission, MAX_ADMISSIONS, MAX_CHANNELS, MAX_EVENTS, Next, Route, Slot, Table, Test,
};

use crate::machine::{self, Context, barrier, increment, now_ns, repeat};
use crate::maps::{CONTROL, CPUS, RINGS, TABLES, allocated, entry, volatile};
use crate::staged::{Staged, below};
use crate::task::Ids;

/// The most turns that `bpf_loop` allows.
const MAX_STEPS: u32 = 1 << 23;
/// Enough for a search among 256 ranges of a field.
const QUICK_TESTS: usize = 8;

/// What a sample holds besides its task, time and stacks.
pub struct Sample {
    pub ip: u64,
    pub period: u64,
    /// The length of the raw record, or 0 if there is none.
    pub raw: usize,
}

/// A hit in scope, of an event that is on. `PREEMPTIBLE` says that another hit may run on this
/// CPU meanwhile.
pub struct Hit<const PREEMPTIBLE: bool> {
    pub route: &'static Route,
    pub staged: Staged,
    slot: Slot,
    ids: Ids,
    cpu: u32,
    table: &'static Table,
    state: &'static mut Cpu,
    scratch: &'static mut ScratchBuffer,
}

/// Runs `body` on the hit, if its CPU is in scope and `slot` finds an event that is on.
#[inline(always)]
pub fn handle<const PREEMPTIBLE: bool, T>(
    ids: Ids,
    slot: impl FnOnce(&Table) -> Option<Slot>,
    body: impl FnOnce(&mut Hit<PREEMPTIBLE>) -> Option<T>,
) -> Option<T> {
    let cpu = machine::cpu();
    let state = entry(&CPUS, cpu)?;
    if state.left_out != 0 {
        return None;
    }
    let Some(level) = claim_level::<PREEMPTIBLE>(state) else {
        let (slot, _) = route(published()?, slot)?;
        lose(state, slot);
        return None;
    };
    let busy = &raw mut state.busy[level];
    barrier();
    let result = published().and_then(
        #[inline(always)]
        |table| {
            let (slot, route) = route(table, slot)?;
            let Some(scratch) = allocated(state.scratch[level]) else {
                lose(state, slot);
                return None;
            };
            body(&mut Hit {
                route,
                staged: Staged::of(scratch),
                slot,
                ids: ids.as_we_see_them(),
                cpu,
                table,
                state,
                scratch,
            })
        },
    );
    barrier();
    // SAFETY: the level is still ours.
    unsafe { busy.write_volatile(0) };
    result
}

/// Marks a nesting level of this CPU as busy.
#[inline(always)]
fn claim_level<const PREEMPTIBLE: bool>(state: &mut Cpu) -> Option<usize> {
    if PREEMPTIBLE {
        let mut levels = UPROBE_LEVELS;
        let level = levels.find(|&level| machine::claim(&mut state.busy[level]))?;
        return Some(below(level, LEVELS));
    }
    if state.busy[CLASSIC_LEVEL] != 0 {
        return None;
    }
    state.busy[CLASSIC_LEVEL] = 1;
    Some(CLASSIC_LEVEL)
}

#[inline(always)]
fn published() -> Option<&'static Table> {
    entry(&TABLES, volatile(&entry(&CONTROL, 0)?.generation)).map(|table| &*table)
}

#[inline(always)]
fn route(
    table: &'static Table,
    slot: impl FnOnce(&Table) -> Option<Slot>,
) -> Option<(Slot, &'static Route)> {
    let slot = slot(table)?;
    let route = &table.routes[below(slot.0.into(), MAX_EVENTS)];
    (route.start != Next::OFF).then_some((slot, route))
}

#[inline(always)]
fn tally(state: &Cpu, slot: Slot) -> Option<&'static mut Tally> {
    allocated(paged::<Tally, _>(&state.tallies, slot.index()))
}

#[inline(never)]
fn lose(state: &mut Cpu, slot: Slot) -> Option<()> {
    increment::<true>(&mut tally(state, slot)?.lost);
    increment::<true>(&mut state.losses);
    Some(())
}

impl<const PREEMPTIBLE: bool> Hit<PREEMPTIBLE> {
    /// Writes the raw record's common fields, which the kernel fills in only after we have run.
    #[inline(always)]
    pub fn put_common(&self) {
        let common = u64::from(self.ids.tid) << 32 | u64::from(self.route.format_id);
        self.staged.set(RAW, common);
    }

    /// Runs the filters, the period and the rate on the staged record. A hit that they reject is
    /// counted, and gives `None`.
    #[inline(always)]
    pub fn decide(&mut self) -> Option<&'static Admission> {
        let mut next = self.route.start;
        if next.is_test() {
            next = self.filter(next);
            if next.is_test() {
                lose(self.state, self.slot);
                return None;
            }
        }
        if next == Next::REJECT {
            self.count(|tally| &mut tally.filtered);
            return None;
        }
        let admission = &self.table.admissions[below(next.admission_index(), MAX_ADMISSIONS)];
        if admission.owner != 0 {
            let address = paged::<Gate, _>(&self.state.gates, admission.gate.into());
            let gate: &mut Gate = allocated(address)?;
            if !gate.opens(admission, now_ns, increment::<PREEMPTIBLE>) {
                self.count(|tally| &mut tally.filtered);
                return None;
            }
        }
        Some(admission)
    }

    /// Follows the tests from `start`. It ends at a test only if the steps ran out.
    #[inline(always)]
    fn filter(&mut self, mut start: Next) -> Next {
        let (table, staged) = (self.table, self.staged);
        staged.set(CPU, self.cpu);
        // Most filters are settled by a few comparisons, which need not pay for the loop's calls.
        for _ in 0..QUICK_TESTS {
            let test = &table.tests[start.test_index()];
            if test.kind != Test::NUMBER {
                break;
            }
            start = test.compare(&staged);
            if !start.is_test() {
                return start;
            }
        }
        if self.route.flags & Route::FILTERS_COMM != 0 {
            staged.put_comm();
        }
        let walk = &mut self.scratch.walk;
        walk.begin(start);
        repeat(MAX_STEPS, move |_| {
            walk.step(table, &staged);
            !walk.at.is_test()
        });
        self.scratch.walk.at
    }

    /// Finishes the sample around the staged record, and writes it to the admission's ring.
    #[inline(always)]
    pub fn send(&mut self, context: Context, admission: &Admission, sample: Sample) -> Option<()> {
        let staged = self.staged;
        let mut end = RAW_SIZE;
        if sample.raw != 0 {
            // The size field and the record together fill whole words.
            let length = below(sample.raw, RAW_LIMIT);
            let padded = (length + 4).next_multiple_of(8);
            staged.set(RAW + length, 0u64);
            staged.set(RAW_SIZE, padded as u32 - 4);
            end += padded;
        }
        let mut start = RAW_SIZE - size_of::<SampleHead>();
        if self.route.flags & (Route::KERNEL_STACK | Route::USER_STACK) != 0 {
            start -= staged.put_stacks(context, self.route.flags);
        }
        let start = below(start, RAW_SIZE);
        let size = below(end - start, RAW_LIMIT);
        let in_kernel = (sample.ip as i64) < 0;
        // SAFETY: the verifier checks the bounds, and `start` is a multiple of 8.
        let head = unsafe { &mut *staged.at::<SampleHead>(start) };
        head.kind = PERF_RECORD_SAMPLE;
        head.misc = if in_kernel { MISC_KERNEL } else { MISC_USER };
        head.size = size as u16;
        head.id = self.slot.sample_id();
        head.ip = sample.ip;
        head.pid = self.ids.pid;
        head.tid = self.ids.tid;
        head.cpu = self.cpu.into();
        head.period = sample.period;
        head.time_ns = now_ns();

        let channel = below(admission.channel.into(), MAX_CHANNELS);
        let wakeup = wakeup_flag(self.state, channel, size as u32);
        let written = RINGS
            .get(self.cpu * MAX_CHANNELS as u32 + channel as u32)
            .is_some_and(|ring| {
                let ring = core::ptr::from_ref(ring).cast_mut().cast();
                // SAFETY: the verifier checks the map's type and the bounds.
                unsafe {
                    helper::bpf_ringbuf_output(ring, staged.at(start), size as u64, wakeup) == 0
                }
            });
        if written {
            self.count(|tally| &mut tally.sent);
        } else {
            lose(self.state, self.slot);
        }
        self.trigger(admission)
    }

    /// Counts a sample that the kernel is about to write to perf's own ring.
    #[inline(always)]
    pub fn leave_to_kernel(&mut self, admission: &Admission) {
        self.count(|tally| &mut tally.sent);
        self.trigger(admission);
    }

    #[inline(always)]
    fn trigger(&mut self, admission: &Admission) -> Option<()> {
        if admission.trigger != 0 {
            increment::<true>(&mut self.state.triggers);
        }
        Some(())
    }

    #[inline(always)]
    fn count(&self, counter: impl FnOnce(&mut Tally) -> &mut u64) {
        if let Some(tally) = tally(self.state, self.slot) {
            increment::<PREEMPTIBLE>(counter(tally));
        }
    }
}

/// Wakes the reader once a watermark of bytes has been written, and leaves the rest to its timer.
/// A wakeup for each record would be dear, and would itself cause events.
#[inline(always)]
fn wakeup_flag(state: &mut Cpu, channel: usize, size: u32) -> u64 {
    let ring = &mut state.rings[channel];
    ring.unannounced += size;
    if ring.unannounced < ring.watermark {
        return BPF_RB_NO_WAKEUP.into();
    }
    ring.unannounced = 0;
    BPF_RB_FORCE_WAKEUP.into()
}
