//! The steps that every source of hits shares: take a scratch buffer, decide, write to the ring, count.

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helper;
use collector_ebpf::decide::Limiter;
use collector_ebpf::record::{
    CPU, MISC_KERNEL, MISC_USER, PERF_RECORD_SAMPLE, RAW, RAW_LIMIT, RAW_SIZE, SampleHead,
};
use collector_ebpf::segment::paged;
use collector_ebpf::state::{
    CLASSIC_LEVEL, CpuState, HitCounts, LEVELS, ScratchBuffer, UPROBE_LEVELS,
};
use collector_ebpf::table::{
    EventSlot, FilterJump, FilterTest, MAX_ACTIONS, MAX_CHANNELS, MAX_EVENTS, RecordTemplate,
    RuleAction, RuleTable,
};

use crate::helpers::{self, Context, barrier, increment, now_ns, repeat};
use crate::maps::{CONTROL, CPUS, RINGS, TABLES, allocated, entry, volatile};
use crate::staged::{StagedRecord, below};
use crate::task::TaskIds;

/// The most turns that `bpf_loop` allows.
const MAX_STEPS: u32 = 1 << 23;
/// Enough for a search among 256 ranges of a field.
const QUICK_TESTS: usize = 8;

/// What a sample holds besides its task, time and stacks.
pub struct SampleFields {
    pub ip: u64,
    pub period: u64,
    /// The length of the raw record, or 0 if there is none.
    pub raw: usize,
}

/// A hit in scope, of an event that is on. `PREEMPTIBLE` says that another hit may run on this
/// CPU meanwhile.
pub struct Hit<const PREEMPTIBLE: bool> {
    pub template: &'static RecordTemplate,
    pub staged: StagedRecord,
    slot: EventSlot,
    ids: TaskIds,
    cpu: u32,
    table: &'static RuleTable,
    state: &'static mut CpuState,
    scratch: &'static mut ScratchBuffer,
}

/// Runs `body` on the hit, if its CPU is in scope and `slot` finds an event that is on.
#[inline(always)]
pub fn handle<const PREEMPTIBLE: bool, T>(
    ids: TaskIds,
    slot: impl FnOnce(&RuleTable) -> Option<EventSlot>,
    body: impl FnOnce(&mut Hit<PREEMPTIBLE>) -> Option<T>,
) -> Option<T> {
    let cpu = helpers::cpu();
    let state = entry(&CPUS, cpu)?;
    if state.left_out != 0 {
        return None;
    }
    let Some(level) = claim_level::<PREEMPTIBLE>(state) else {
        let (slot, _) = template(published()?, slot)?;
        lose(state, slot);
        return None;
    };
    let busy = &raw mut state.busy[level];
    barrier();
    let result = published().and_then(
        #[inline(always)]
        |table| {
            let (slot, template) = template(table, slot)?;
            let Some(scratch) = allocated(state.scratch[level]) else {
                lose(state, slot);
                return None;
            };
            body(&mut Hit {
                template,
                staged: StagedRecord::of(scratch),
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
fn claim_level<const PREEMPTIBLE: bool>(state: &mut CpuState) -> Option<usize> {
    if PREEMPTIBLE {
        let mut levels = UPROBE_LEVELS;
        let level = levels.find(|&level| helpers::claim(&mut state.busy[level]))?;
        return Some(below(level, LEVELS));
    }
    if state.busy[CLASSIC_LEVEL] != 0 {
        return None;
    }
    state.busy[CLASSIC_LEVEL] = 1;
    Some(CLASSIC_LEVEL)
}

#[inline(always)]
fn published() -> Option<&'static RuleTable> {
    entry(&TABLES, volatile(&entry(&CONTROL, 0)?.generation)).map(|table| &*table)
}

#[inline(always)]
fn template(
    table: &'static RuleTable,
    slot: impl FnOnce(&RuleTable) -> Option<EventSlot>,
) -> Option<(EventSlot, &'static RecordTemplate)> {
    let slot = slot(table)?;
    let template = &table.templates[below(slot.0.into(), MAX_EVENTS)];
    (template.start != FilterJump::OFF).then_some((slot, template))
}

#[inline(always)]
fn hit_counts(state: &CpuState, slot: EventSlot) -> Option<&'static mut HitCounts> {
    allocated(paged::<HitCounts, _>(&state.hit_counts, slot.index()))
}

#[inline(never)]
fn lose(state: &mut CpuState, slot: EventSlot) -> Option<()> {
    increment::<true>(&mut hit_counts(state, slot)?.lost);
    increment::<true>(&mut state.losses);
    Some(())
}

impl<const PREEMPTIBLE: bool> Hit<PREEMPTIBLE> {
    /// Writes the raw record's common fields, which the kernel fills in only after we have run.
    #[inline(always)]
    pub fn put_common(&self) {
        let common = u64::from(self.ids.tid) << 32 | u64::from(self.template.format_id);
        self.staged.set(RAW, common);
    }

    /// Runs the filters, the period and the rate on the staged record. A hit that they reject is
    /// counted, and gives `None`.
    #[inline(always)]
    pub fn decide(&mut self) -> Option<&'static RuleAction> {
        let mut next = self.template.start;
        if next.is_test() {
            next = self.filter(next);
            if next.is_test() {
                lose(self.state, self.slot);
                return None;
            }
        }
        if next == FilterJump::REJECT {
            self.count(|hit_counts| &mut hit_counts.filtered);
            return None;
        }
        let action = &self.table.actions[below(next.action_index(), MAX_ACTIONS)];
        if action.owner != 0 {
            let address = paged::<Limiter, _>(&self.state.limiters, action.limiter.into());
            let limiter: &mut Limiter = allocated(address)?;
            if !limiter.admits(action, now_ns, increment::<PREEMPTIBLE>) {
                self.count(|hit_counts| &mut hit_counts.filtered);
                return None;
            }
        }
        Some(action)
    }

    /// Follows the tests from `start`. It ends at a test only if the steps ran out.
    #[inline(always)]
    fn filter(&mut self, mut start: FilterJump) -> FilterJump {
        let (table, staged) = (self.table, self.staged);
        staged.set(CPU, self.cpu);
        // Most filters are settled by a few comparisons, which need not pay for the loop's calls.
        for _ in 0..QUICK_TESTS {
            let test = &table.tests[start.test_index()];
            if test.kind != FilterTest::NUMBER {
                break;
            }
            start = test.compare(&staged);
            if !start.is_test() {
                return start;
            }
        }
        if self.template.flags & RecordTemplate::FILTERS_COMM != 0 {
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

    /// Finishes the sample around the staged record, and writes it to the action's ring.
    #[inline(always)]
    pub fn send(
        &mut self,
        context: Context,
        action: &RuleAction,
        sample: SampleFields,
    ) -> Option<()> {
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
        if self.template.flags & (RecordTemplate::KERNEL_STACK | RecordTemplate::USER_STACK) != 0 {
            start -= staged.put_stacks(context, self.template.flags);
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

        let channel = below(action.channel.into(), MAX_CHANNELS);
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
            self.count(|hit_counts| &mut hit_counts.sent);
        } else {
            lose(self.state, self.slot);
        }
        self.trigger(action)
    }

    /// Counts a sample that the kernel is about to write to perf's own ring.
    #[inline(always)]
    pub fn leave_to_kernel(&mut self, action: &RuleAction) {
        self.count(|hit_counts| &mut hit_counts.sent);
        self.trigger(action);
    }

    #[inline(always)]
    fn trigger(&mut self, action: &RuleAction) -> Option<()> {
        if action.trigger != 0 {
            increment::<true>(&mut self.state.triggers);
        }
        Some(())
    }

    #[inline(always)]
    fn count(&self, counter: impl FnOnce(&mut HitCounts) -> &mut u64) {
        if let Some(hit_counts) = hit_counts(self.state, self.slot) {
            increment::<PREEMPTIBLE>(counter(hit_counts));
        }
    }
}

/// Wakes the reader once a watermark of bytes has been written, and leaves the rest to its timer.
/// A wakeup for each record would be dear, and would itself cause events.
#[inline(always)]
fn wakeup_flag(state: &mut CpuState, channel: usize, size: u32) -> u64 {
    let ring = &mut state.rings[channel];
    ring.unannounced += size;
    if ring.unannounced < ring.watermark {
        return BPF_RB_NO_WAKEUP.into();
    }
    ring.unannounced = 0;
    BPF_RB_FORCE_WAKEUP.into()
}
