//! Runs a rule's filter, period and rate on the staged record.

use collector_ebpf::decide::Limiter;
use collector_ebpf::segment::paged;
use collector_ebpf::state::{CpuState, ScratchBuffer};
use collector_ebpf::table::{FilterJump, FilterTest, MAX_ACTIONS, RuleAction, RuleTable};

use crate::helpers::{now_ns, repeat};
use crate::hit::increment_at;
use crate::maps::allocated;
use crate::staged::{StagedRecord, below};

/// The most iterations that `bpf_loop` allows.
const MAX_STEPS: u32 = 1 << 23;
/// Enough for a search among 256 ranges of a field.
const QUICK_TESTS: usize = 8;

pub enum Verdict {
    Keep(&'static RuleAction),
    Reject,
    /// The steps ran out.
    Undecided,
}

/// Follows the tests from `next`, in a program at the nesting level `LEVEL`.
#[inline(always)]
pub fn run<const LEVEL: usize>(
    table: &'static RuleTable,
    state: &CpuState,
    scratch: &mut ScratchBuffer,
    mut next: FilterJump,
) -> Verdict {
    if next.is_test() {
        next = follow_tests(table, scratch, next);
        if next.is_test() {
            return Verdict::Undecided;
        }
    }
    if next == FilterJump::REJECT {
        return Verdict::Reject;
    }
    let action = &table.actions[below(next.action_index(), MAX_ACTIONS)];
    if action.owner != 0 {
        let address = paged::<Limiter, _>(&state.limiters, action.limiter.into());
        let Some(limiter) = allocated::<Limiter>(address) else {
            return Verdict::Undecided;
        };
        if !limiter.admits(action, now_ns, increment_at::<LEVEL>) {
            return Verdict::Reject;
        }
    }
    Verdict::Keep(action)
}

/// It ends at a test only if the steps ran out.
#[inline(always)]
fn follow_tests(
    table: &'static RuleTable,
    scratch: &mut ScratchBuffer,
    mut start: FilterJump,
) -> FilterJump {
    let staged = StagedRecord::of(scratch);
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
    let filter_state = &mut scratch.filter_state;
    filter_state.begin(start);
    repeat(MAX_STEPS, move |_| {
        filter_state.step(table, &staged);
        !filter_state.at.is_test()
    });
    scratch.filter_state.at
}
