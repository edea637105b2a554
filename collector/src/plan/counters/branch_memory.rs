//! Adds branch stacks, LBR call stacks, data addresses and weights to a sampling event's attribute.

use libc::{EINVAL, ENODATA, EOPNOTSUPP};

use super::{Counter, CounterPlan};
use crate::perfdata::attr::{branch, kind, sample};
use crate::perfdata::{Attr, AttrFlag};
use crate::plan::event::EventDefaults;
use crate::spec::CallGraph;

/// The calls that have not returned, in user space.
const LBR_CALL_STACK: u64 =
    branch::USER | branch::CALL_STACK | branch::NO_FLAGS | branch::NO_CYCLES | branch::HW_INDEX;

/// As in perf. x86's PMUs give three latencies, and others one.
const WEIGHT: u64 = if cfg!(target_arch = "x86_64") {
    sample::WEIGHT_STRUCT
} else {
    sample::WEIGHT
};

/// Whether the kernel itself counts the event, so that it has no branch stack.
fn is_software(attr: &Attr) -> bool {
    matches!(
        attr.kind,
        kind::SOFTWARE | kind::TRACEPOINT | kind::BREAKPOINT
    )
}

impl Counter {
    /// Why its `lbr` stacks must be taken by frame pointers, if they must.
    fn lbr_obstacle(&self, sampling: EventDefaults) -> Option<&'static str> {
        if self.attr.has(AttrFlag::ExcludeUser) {
            return Some("LBR call stacks are of user space, which it leaves out");
        }
        let in_use = sampling.details.branches;
        in_use.map(|_| "the LBR cannot hold both a call stack and the branches of -b or -j")
    }

    fn wants_lbr(&self, sampling: EventDefaults) -> bool {
        self.terms.call_graph.or(sampling.call_graph) == Some(CallGraph::Lbr)
    }

    pub(super) fn set_branch_and_memory(&mut self, sampling: EventDefaults) {
        let details = sampling.details;
        let branches = match self.wants_lbr(sampling) && self.lbr_obstacle(sampling).is_none() {
            true => Some(LBR_CALL_STACK),
            false => details.branches.map(|filter| filter.0),
        };
        let attr = &mut self.attr;
        if attr.kind == kind::TRACEPOINT {
            return;
        }
        if let Some(filter) = branches {
            attr.sample_type |= sample::BRANCH_STACK;
            attr.branch_sample_type = filter;
        }
        if details.data {
            attr.sample_type |= sample::ADDR | sample::DATA_SRC;
        }
        if details.weight {
            attr.sample_type |= WEIGHT;
        }
    }
}

/// A member that is only read has its sampler's layout, but a branch stack only if it has a filter
/// and a PMU for one.
pub(super) fn fit_to_read_member(attr: &mut Attr) {
    if attr.branch_sample_type == 0 || is_software(attr) {
        attr.sample_type &= !sample::BRANCH_STACK;
        attr.branch_sample_type = 0;
    }
}

/// What a refusal means, if the event's branch stack or data source is its likely cause.
pub(super) fn refusal_cause(attr: &Attr, errno: i32) -> Option<&'static str> {
    let is_call_stack = attr.branch_sample_type & branch::CALL_STACK != 0;
    match errno {
        ENODATA if attr.sample_type & sample::DATA_SRC != 0 => Some(
            "this CPU gives a load's data source only in a group after mem-loads-aux; write -e '{mem-loads-aux,cpu/mem-loads,ldlat=30/}:P'",
        ),
        _ if attr.sample_type & sample::BRANCH_STACK == 0 => None,
        EOPNOTSUPP | EINVAL if is_call_stack => Some(
            "LBR call stacks need a hardware event on an Intel CPU, and few virtual machines have them; use --call-graph dwarf, or fp",
        ),
        EOPNOTSUPP if is_software(attr) => Some(
            "branch stacks need a hardware event, such as cycles, and few virtual machines have them; leave out -b and -j",
        ),
        EOPNOTSUPP if attr.precise_ip() == 0 => Some(
            "its PMU records no branch stacks, or not with this filter; try -b alone, or leave out -b and -j",
        ),
        EOPNOTSUPP | EINVAL => Some(
            "its PMU does not take this branch filter with this event, its precision or its group; try -b on cycles alone",
        ),
        _ => None,
    }
}

impl CounterPlan {
    /// Announces the `lbr` stacks that are taken by frame pointers.
    pub(super) fn warn_of_replaced_lbr(&mut self) {
        let Some(sampling) = self.options.sampling else {
            return;
        };
        let warning = |counter: &Counter| {
            let why = match counter.attr.kind {
                kind::TRACEPOINT => "a tracepoint has no LBR call stacks",
                _ => counter.lbr_obstacle(sampling)?,
            };
            let name = &counter.name;
            Some(format!("{name} takes stacks by frame pointers: {why}"))
        };
        let asking = self.counters().filter(|it| it.wants_lbr(sampling));
        let warnings: Vec<String> = asking.filter_map(warning).collect();
        self.warnings.extend(warnings);
    }
}

#[cfg(test)]
mod tests {
    use super::super::CounterOptions;
    use super::super::tests::planned;
    use super::*;
    use crate::spec::BranchFilter;

    #[test]
    fn a_read_member_has_a_branch_stack_only_where_the_kernel_takes_one() {
        let filters = |events, branches| {
            let mut sampling = EventDefaults::default();
            sampling.details.branches = branches;
            let options = CounterOptions {
                sampling: Some(sampling),
                ..CounterOptions::default()
            };
            let filter = |Counter { attr, .. }: &Counter| {
                (attr.sample_type & sample::BRANCH_STACK != 0).then_some(attr.branch_sample_type)
            };
            Vec::from_iter(planned(events, options).counters().map(filter))
        };
        assert_eq!(
            filters("{cycles,instructions,cs}:S", Some(BranchFilter::ANY)),
            [Some(branch::ANY), Some(branch::ANY), None]
        );
        assert_eq!(
            filters("{cycles/call-graph=lbr/,instructions}:S", None),
            [Some(LBR_CALL_STACK), None]
        );
    }
}
