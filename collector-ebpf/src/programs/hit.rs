//! The steps that every source of hits shares: take a scratch buffer, decide, count.

use collector_ebpf::raw::RawTracepoint;
use collector_ebpf::record::{CAPTURED_STACKS, CGROUP, COMM, CPU, PID, RAW, TID};
use collector_ebpf::segment::{SegmentAddress, paged};
use collector_ebpf::state::{
    CLASSIC_LEVEL, CpuState, HitCounts, LEVELS, ScratchBuffer, UPROBE_LEVELS,
};
use collector_ebpf::table::{
    EventSlot, FilterJump, MAX_EVENTS, RecordTemplate, RuleAction, RuleTable,
};

use crate::filter::{self, Verdict};
use crate::helpers::{self, Context, barrier, copy, increment};
use crate::maps::{CONTROL, CPUS, TABLES, allocated, entry, setting, volatile};
use crate::staged::{CALLCHAIN_LIMIT, StagedRecord, TopFrames, below};
use crate::task::{BtfPointer, TaskIds};

/// Stands for whichever of the uprobes' levels is free.
pub const UPROBE_LEVEL: usize = UPROBE_LEVELS.start;

/// What a sample holds besides its task and stacks.
#[derive(Clone, Copy, Default)]
pub struct SampleFields {
    pub ip: u64,
    pub period: u64,
    /// The length of the raw record, or 0 if there is none.
    pub raw: usize,
    /// 0 for now.
    pub time_ns: u64,
}

/// A program that has marked the nesting level `LEVEL` of its CPU as busy. Until it ends, the
/// collector leaves its table alone.
pub struct Running<const LEVEL: usize> {
    pub table: &'static RuleTable,
    pub cpu: u32,
    level: usize,
    state: *mut CpuState,
}

/// Where a hit's call chain comes from. It is no enum: the verifier of 6.1 can lose track of a
/// discriminant, and would then find the other variant's fields undefined.
#[derive(Clone, Copy)]
pub struct StackSource {
    is_saved: bool,
    top: TopFrames,
    saved: SegmentAddress,
}

impl StackSource {
    /// The current task's stacks.
    #[inline(always)]
    pub fn current(top: TopFrames) -> Self {
        Self {
            is_saved: false,
            top,
            saved: SegmentAddress(0),
        }
    }

    /// What a span's beginning saved, if anything.
    #[inline(always)]
    pub fn saved(saved: SegmentAddress) -> Self {
        Self {
            is_saved: true,
            top: TopFrames::default(),
            saved,
        }
    }
}

/// A hit in scope, of an event that is on, whose program runs at the nesting level `LEVEL`.
pub struct Hit<const LEVEL: usize> {
    pub template: &'static RecordTemplate,
    pub staged: StagedRecord,
    pub slot: EventSlot,
    pub ids: TaskIds,
    /// Whether its task is not the current one, and its name and cgroup are staged already.
    pub has_other_owner: bool,
    pub stack: StackSource,
    pub cpu: u32,
    pub level: usize,
    pub table: &'static RuleTable,
    pub state: &'static mut CpuState,
    pub scratch: &'static mut ScratchBuffer,
}

/// Runs `body` on a hit of the current task, if its CPU is in scope and `slot` finds an event
/// that is on.
#[inline(always)]
pub fn handle<const LEVEL: usize, T>(
    task: BtfPointer,
    slot: impl Fn(&RuleTable) -> Option<EventSlot> + Copy,
    body: impl FnOnce(&mut Hit<LEVEL>) -> Option<T>,
) -> Option<T> {
    run(
        slot,
        #[inline(always)]
        |running| {
            if running.is_left_out() {
                return None;
            }
            let mut hit = running.hit(slot(running.table)?)?;
            hit.ids = task.visible_ids();
            body(&mut hit)
        },
    )
}

/// Runs `body` at the level `LEVEL`. If that is taken, a hit of the event that `slot` finds is lost.
#[inline(always)]
pub fn run<const LEVEL: usize, T>(
    slot: impl FnOnce(&RuleTable) -> Option<EventSlot>,
    body: impl FnOnce(&Running<LEVEL>) -> Option<T>,
) -> Option<T> {
    let cpu = helpers::cpu();
    let state = entry(&CPUS, cpu)?;
    let Some(level) = claim_level::<LEVEL>(state) else {
        let table = published()?;
        let slot = slot(table)?;
        if state.left_out == 0 && template(table, slot).is_some() {
            lose(state, slot);
        }
        return None;
    };
    let state = &raw mut *state;
    barrier();
    let result = published().and_then(
        #[inline(always)]
        |table| {
            body(&Running {
                table,
                cpu,
                level,
                state,
            })
        },
    );
    barrier();
    // SAFETY: the level is still ours.
    unsafe { (&raw mut (*state).busy[level]).write_volatile(0) };
    result
}

/// Marks a nesting level of this CPU as busy.
#[inline(always)]
fn claim_level<const LEVEL: usize>(state: &mut CpuState) -> Option<usize> {
    if LEVEL == UPROBE_LEVEL {
        for level in UPROBE_LEVELS {
            if helpers::swap(&mut state.busy[level], 1) == 0 {
                // The verifier would check all that follows once for each level that it knew.
                return Some(below(level ^ volatile(&state.zero) as usize, LEVELS));
            }
        }
        return None;
    }
    if state.busy[LEVEL] != 0 {
        return None;
    }
    state.busy[LEVEL] = 1;
    Some(LEVEL)
}

#[inline(always)]
pub fn published() -> Option<&'static RuleTable> {
    entry(&TABLES, volatile(&entry(&CONTROL, 0)?.generation)).map(|table| &*table)
}

/// The template of an event that is on.
#[inline(always)]
pub fn template(table: &'static RuleTable, slot: EventSlot) -> Option<&'static RecordTemplate> {
    let template = &table.templates[below(slot.0.into(), MAX_EVENTS)];
    (template.start != FilterJump::OFF).then_some(template)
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

/// Adds one to a counter of an event. An event's hits all come at one level, so only uprobes can
/// race for it.
#[inline(always)]
pub fn increment_at<const LEVEL: usize>(counter: &mut u64) -> u64 {
    match LEVEL {
        UPROBE_LEVEL => increment::<true>(counter),
        _ => increment::<false>(counter),
    }
}

impl<const LEVEL: usize> Running<LEVEL> {
    #[inline(always)]
    fn state(&self) -> &'static mut CpuState {
        // SAFETY: it is an entry of a map, which outlives the program.
        unsafe { &mut *self.state }
    }

    /// Whether `-C` leaves this CPU out.
    #[inline(always)]
    pub fn is_left_out(&self) -> bool {
        self.state().left_out != 0
    }

    #[inline(always)]
    pub fn scratch(&self) -> Option<&'static mut ScratchBuffer> {
        let level = if LEVEL == UPROBE_LEVEL {
            self.level
        } else {
            LEVEL
        };
        allocated(self.state().scratch[level % LEVELS])
    }

    /// A hit of the event in `slot`, if that is on. Its task is left to the caller.
    #[inline(always)]
    pub fn hit(&self, slot: EventSlot) -> Option<Hit<LEVEL>> {
        let template = template(self.table, slot)?;
        let Some(scratch) = self.scratch() else {
            lose(self.state(), slot);
            return None;
        };
        Some(Hit {
            template,
            staged: StagedRecord::of(scratch),
            slot,
            ids: TaskIds { pid: 0, tid: 0 },
            has_other_owner: false,
            stack: StackSource::current(TopFrames::default()),
            cpu: self.cpu,
            level: self.level,
            table: self.table,
            state: self.state(),
            scratch,
        })
    }

    /// Counts a beginning that will have no end, or an end that had no beginning.
    #[inline(always)]
    pub fn count_unpaired(&self, slot: EventSlot) -> Option<()> {
        template(self.table, slot)?;
        increment::<true>(&mut hit_counts(self.state(), slot)?.unpaired);
        Some(())
    }
}

impl<const LEVEL: usize> Hit<LEVEL> {
    /// Whether the program is on a raw tracepoint.
    pub const IS_RAW: bool = LEVEL != CLASSIC_LEVEL && LEVEL != UPROBE_LEVEL;
    /// A raw program's frames in a kernel stack. That of the scheduler's spans is in a loop's callback.
    const RAW_FRAMES: usize =
        Self::IS_RAW as usize + (LEVEL == RawTracepoint::SpanSwitch.level()) as usize;
    /// Whether it is on a raw tracepoint that is one event, whose address is in the kernel.
    pub const IS_RAW_EVENT: bool = Self::IS_RAW && LEVEL < RawTracepoint::SyscallEnter.level();

    /// Writes the raw record's common fields, which the kernel fills in only after we have run.
    #[inline(always)]
    pub fn put_common(&self) {
        let common = u64::from(self.ids.tid) << 32 | u64::from(self.template.format_id);
        self.staged.set(RAW, common);
    }

    /// Stages the fields that every event has, for filters and keys.
    #[inline(always)]
    pub fn put_generic_fields(&self) {
        let staged = self.staged;
        staged.set(CPU, self.cpu);
        staged.set(PID, self.ids.pid);
        staged.set(TID, self.ids.tid);
        if !self.has_other_owner {
            let task = BtfPointer::current();
            let [first, second] = task.comm();
            staged.set(COMM, first);
            staged.set(COMM + 8, second);
            if self.template.flags & RecordTemplate::READS_CGROUP != 0 {
                staged.set(CGROUP, task.cgroup_id());
            }
        }
    }

    /// Runs the aggregating rules and then the recording ones on the staged record. A hit that is
    /// not to be recorded is counted, and gives `None`.
    #[inline(always)]
    pub fn decide(&mut self, context: Context) -> Option<&'static RuleAction> {
        if self.template.flags & RecordTemplate::READS_GENERIC != 0 {
            self.put_generic_fields();
        }
        // Through map memory, so that the verifier checks what follows only once.
        self.scratch.aggregation.passed = 0;
        if setting!(aggregates) != 0 && self.template.aggregator_count != 0 {
            self.aggregate(context);
        }
        match filter::run::<LEVEL>(self.table, self.state, self.scratch, self.template.start) {
            Verdict::Keep(action) => return Some(action),
            Verdict::Undecided => self.lose(),
            Verdict::Reject if volatile(&self.scratch.aggregation.passed) != 0 => {
                self.count(|counts| &mut counts.aggregated);
            }
            Verdict::Reject => self.count(|counts| &mut counts.filtered),
        }
        None
    }

    /// Stages the hit's `PERF_SAMPLE_CALLCHAIN`, and returns its offset and size.
    #[inline(always)]
    pub fn callchain(&self, context: Context, stacks: u16) -> (usize, usize) {
        if !self.stack.is_saved {
            let flags = stacks | self.template.flags & RecordTemplate::UNWINDS;
            return (self.staged).put_callchain(context, flags, Self::RAW_FRAMES, self.stack.top);
        }
        self.staged.set(CAPTURED_STACKS, 0u64);
        let mut size = 8;
        if let Some(saved) = allocated::<[u64; CALLCHAIN_LIMIT / 8]>(self.stack.saved) {
            size = below(8 + saved[0] as usize * 8, CALLCHAIN_LIMIT);
            copy(self.staged.at(CAPTURED_STACKS), saved.as_ptr().cast(), size);
        }
        (CAPTURED_STACKS, size)
    }

    /// Counts a sample that the kernel is about to write to perf's mmap ring.
    #[inline(always)]
    pub fn leave_to_kernel(&mut self, action: &RuleAction) {
        self.count(|counts| &mut counts.sent);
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
        if let Some(counts) = hit_counts(self.state, self.slot) {
            increment_at::<LEVEL>(counter(counts));
        }
    }
}
