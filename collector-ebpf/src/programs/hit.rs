//! The steps that every source of hits shares: take a scratch buffer, decide, count.

use collector_ebpf::decide::Limiter;
use collector_ebpf::raw::RawTracepoint;
use collector_ebpf::record::{CPU, RAW};
use collector_ebpf::segment::paged;
use collector_ebpf::state::{
    CLASSIC_LEVEL, CpuState, HitCounts, LEVELS, ScratchBuffer, UPROBE_LEVELS,
};
use collector_ebpf::table::{
    EventSlot, FilterJump, FilterTest, MAX_ACTIONS, MAX_EVENTS, RecordTemplate, RuleAction,
    RuleTable,
};

use crate::helpers::{self, barrier, increment, now_ns, repeat};
use crate::maps::{CONTROL, CPUS, TABLES, allocated, entry, volatile};
use crate::staged::{StagedRecord, below};
use crate::task::TaskIds;

/// Stands for whichever of the uprobes' levels is free.
pub const UPROBE_LEVEL: usize = UPROBE_LEVELS.start;

/// The most iterations that `bpf_loop` allows.
const MAX_STEPS: u32 = 1 << 23;
/// Enough for a search among 256 ranges of a field.
const QUICK_TESTS: usize = 8;

/// What a sample holds besides its task, time and stacks.
#[derive(Clone, Copy)]
pub struct SampleFields {
    pub ip: u64,
    pub period: u64,
    /// The length of the raw record, or 0 if there is none.
    pub raw: usize,
}

/// A hit in scope, of an event that is on, whose program runs at the nesting level `LEVEL`.
pub struct Hit<const LEVEL: usize> {
    pub template: &'static RecordTemplate,
    pub staged: StagedRecord,
    pub slot: EventSlot,
    pub ids: TaskIds,
    pub cpu: u32,
    table: &'static RuleTable,
    pub state: &'static mut CpuState,
    scratch: &'static mut ScratchBuffer,
}

/// Runs `body` on the hit, if its CPU is in scope and `slot` finds an event that is on.
#[inline(always)]
pub fn handle<const LEVEL: usize, T>(
    ids: TaskIds,
    slot: impl FnOnce(&RuleTable) -> Option<EventSlot>,
    body: impl FnOnce(&mut Hit<LEVEL>) -> Option<T>,
) -> Option<T> {
    let cpu = helpers::cpu();
    let state = entry(&CPUS, cpu)?;
    if state.left_out != 0 {
        return None;
    }
    let Some(level) = claim_level::<LEVEL>(state) else {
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
fn claim_level<const LEVEL: usize>(state: &mut CpuState) -> Option<usize> {
    if LEVEL == UPROBE_LEVEL {
        let mut levels = UPROBE_LEVELS;
        let level = levels.find(|&level| helpers::claim(&mut state.busy[level]))?;
        return Some(below(level, LEVELS));
    }
    if state.busy[LEVEL] != 0 {
        return None;
    }
    state.busy[LEVEL] = 1;
    Some(LEVEL)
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

impl<const LEVEL: usize> Hit<LEVEL> {
    /// Whether the program is on a raw tracepoint.
    pub const IS_RAW: bool = LEVEL != CLASSIC_LEVEL && LEVEL != UPROBE_LEVEL;
    /// Whether it is on a raw tracepoint that is one event, whose address is in the kernel.
    pub const IS_RAW_EVENT: bool = Self::IS_RAW && LEVEL < RawTracepoint::SyscallEnter.level();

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
                self.lose();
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
            if !limiter.admits(action, now_ns, Self::increment) {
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
        let filter_state = &mut self.scratch.filter_state;
        filter_state.begin(start);
        repeat(MAX_STEPS, move |_| {
            filter_state.step(table, &staged);
            !filter_state.at.is_test()
        });
        self.scratch.filter_state.at
    }

    /// Counts a sample that the kernel is about to write to perf's own ring.
    #[inline(always)]
    pub fn leave_to_kernel(&mut self, action: &RuleAction) {
        self.count(|hit_counts| &mut hit_counts.sent);
        self.trigger(action);
    }

    #[inline(always)]
    pub fn trigger(&mut self, action: &RuleAction) -> Option<()> {
        if action.trigger != 0 {
            increment::<true>(&mut self.state.triggers);
        }
        Some(())
    }

    #[inline(always)]
    pub fn lose(&mut self) {
        lose(self.state, self.slot);
    }

    #[inline(always)]
    pub fn count(&self, counter: impl FnOnce(&mut HitCounts) -> &mut u64) {
        if let Some(hit_counts) = hit_counts(self.state, self.slot) {
            Self::increment(counter(hit_counts));
        }
    }

    /// An event's hits all come at one level, so only uprobes can race for its counters.
    #[inline(always)]
    fn increment(counter: &mut u64) -> u64 {
        match LEVEL {
            UPROBE_LEVEL => increment::<true>(counter),
            _ => increment::<false>(counter),
        }
    }
}
