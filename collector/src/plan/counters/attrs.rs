//! Works out each counter's attribute from its modifiers, its terms and its place in a group.

use anyhow::{Result, bail, ensure};

use super::{Counter, CounterGroup, CounterOptions, CounterPlan, CounterRole, branch_memory};
use crate::host::pmu::{Pmu, PmuKind};
use crate::perfdata::attr::{kind, read, sample};
use crate::perfdata::{Attr, AttrFlag};
use crate::plan::event::{EventDefaults, set_clock};
use crate::plan::period::PeriodOrFreq;
use crate::spec::{CallGraph, Modifiers};

const DEFAULT_FREQ: u64 = 4000;

/// The general registers: x86-64 has no use for four segment registers, which the kernel refuses.
const USER_REGISTERS: u64 = if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0xff_0fff
};

const ARM64_LINK_REGISTER: u64 = 1 << 30;

/// As in perf, an event with no modifiers of its own leaves guests out. Most PMUs outside the
/// cores refuse that bit.
pub(super) fn base(mut attr: Attr, own: Modifiers, pmu: Option<&Pmu>) -> Attr {
    let knows_guests =
        pmu.is_none_or(|pmu| pmu.place == PmuKind::Core || pmu.kind <= kind::BREAKPOINT);
    attr.set(AttrFlag::ExcludeGuest, own.is_empty() && knows_guests);
    attr
}

impl CounterPlan {
    pub(super) fn set_attrs(&mut self) {
        for group in &mut self.groups {
            for (position, member) in group.members.iter_mut().enumerate() {
                member.attr = member.unsampled(position == 0, &self.options);
            }
            match self.options.sampling {
                Some(sampling) => group.set_sampling(sampling, self.options.limits.max_sample_rate),
                None => group.set_counting(),
            }
            group.members.iter_mut().for_each(Counter::fit_to_ibs);
        }
    }

    /// Intel's driver refuses a topdown event that samples, or whose leader does.
    pub fn check_topdown(&self) -> Result<()> {
        for group in &self.groups {
            let members = || group.members.iter();
            ensure!(
                !members().any(|member| matches!(member.role, CounterRole::Topdown(_)))
                    || !members()
                        .any(|member| member.needs_slots() && member.attr.sample_period != 0),
                "{group}: topdown events and their slots cannot take samples; have another event read them, as in '{{slots,cycles,topdown-retiring}}:S', or count them with stat"
            );
        }
        Ok(())
    }

    pub(super) fn check_frequencies(&mut self) -> Result<()> {
        let (Some(sampling), Some(limit)) =
            (self.options.sampling, self.options.limits.max_sample_rate)
        else {
            return Ok(());
        };
        let mut lowered = false;
        for counter in self.counters() {
            let PeriodOrFreq::Freq(freq) = counter.period_or_freq(sampling, DEFAULT_FREQ) else {
                continue;
            };
            if freq > limit && counter.terms.freq.or(sampling.frequency).is_some() {
                bail!(
                    "{}: {freq} samples a second is above the kernel's limit of {limit}; ask for fewer, or raise kernel.perf_event_max_sample_rate",
                    counter.name
                );
            }
            lowered |= freq > limit;
        }
        self.warnings.extend(lowered.then(|| {
            format!("sampling {limit} times a second and not {DEFAULT_FREQ}, because of kernel.perf_event_max_sample_rate")
        }));
        Ok(())
    }
}

impl CounterGroup {
    fn set_counting(&mut self) {
        let together = if self.members.len() > 1 {
            read::ID | read::GROUP
        } else {
            0
        };
        for Counter { attr, .. } in &mut self.members {
            attr.sample_type = sample::IDENTIFIER;
            attr.read_format = read::TOTAL_TIME_ENABLED | read::TOTAL_TIME_RUNNING | together;
        }
    }

    /// Under `:S` one event samples and reads the others, but a member that was given its own
    /// period or frequency keeps it. `slots` and the topdown events cannot sample, so in their
    /// group the first other event does.
    fn set_sampling(&mut self, sampling: EventDefaults, limit: Option<u64>) {
        let is_group = self.members.len() > 1;
        let leader_reads = self.leader().modifiers.sample_read;
        let sampler = self
            .members
            .iter()
            .position(|member| !member.needs_slots())
            .unwrap_or(0);
        let default_freq = limit.map_or(DEFAULT_FREQ, |limit| limit.min(DEFAULT_FREQ));
        for member in &mut self.members {
            member.set_sampling(sampling, default_freq, leader_reads, is_group);
            member.set_branch_and_memory(sampling);
        }
        let layout = self.members[sampler].attr.sample_type;
        for (position, Counter { attr, terms, .. }) in self.members.iter_mut().enumerate() {
            if leader_reads && position != sampler && terms.period.or(terms.freq).is_none() {
                attr.sample_period = 0;
                attr.set(AttrFlag::Freq, false);
                attr.sample_type = attr.sample_type & !sample::PERIOD | layout & !STACK_COPY;
                branch_memory::fit_to_read_member(attr);
            }
        }
    }
}

const STACK_COPY: u64 = sample::REGS_USER | sample::STACK_USER;

impl Counter {
    fn unsampled(&self, is_leader: bool, options: &CounterOptions) -> Attr {
        let (mut attr, given) = (self.base, self.modifiers);
        if given.user || given.kernel || given.hypervisor {
            attr.set(AttrFlag::ExcludeUser, !given.user);
            attr.set(AttrFlag::ExcludeKernel, !given.kernel);
            attr.set(AttrFlag::ExcludeHv, !given.hypervisor);
        }
        if given.guest || given.host {
            attr.set(AttrFlag::ExcludeGuest, !given.guest);
            attr.set(AttrFlag::ExcludeHost, !given.host);
        } else if (given.user || given.precise > 0)
            && (self.place == PmuKind::Core || attr.kind <= kind::BREAKPOINT)
        {
            attr.set(AttrFlag::ExcludeGuest, true);
        }
        attr.set_precise_ip(given.precise);
        attr.set(AttrFlag::ExcludeIdle, given.non_idle);
        attr.set(AttrFlag::Pinned, given.pinned);
        attr.set(AttrFlag::Exclusive, given.exclusive);
        let follows_task = options.per_task && self.place != PmuKind::Uncore;
        attr.set(
            AttrFlag::Inherit,
            follows_task && self.terms.inherit.unwrap_or(options.inherit),
        );
        attr.set(AttrFlag::Disabled, is_leader);
        attr.set(
            AttrFlag::EnableOnExec,
            is_leader && follows_task && options.enable_on_exec,
        );
        attr
    }

    /// IBS refuses `exclude_guest`, so there it is set only if `H` asks for it.
    fn fit_to_ibs(&mut self) {
        if self.uses_ibs && self.attr.precise_ip() > 0 && !self.modifiers.host {
            self.attr.set(AttrFlag::ExcludeGuest, false);
        }
    }

    /// A term beats `-c` and `-F`, and `-F` beats `-c` but passes tracepoints by.
    fn period_or_freq(&self, sampling: EventDefaults, default_freq: u64) -> PeriodOrFreq {
        let own = self
            .terms
            .period
            .map(PeriodOrFreq::Period)
            .or(self.terms.freq.map(PeriodOrFreq::Freq));
        own.unwrap_or(
            match (sampling.period, sampling.frequency, self.base.kind) {
                (Some(period), None, _) | (Some(period), _, kind::TRACEPOINT) => {
                    PeriodOrFreq::Period(period)
                }
                (_, _, kind::TRACEPOINT) | (_, None, kind::BREAKPOINT) => PeriodOrFreq::Period(1),
                (_, freq, _) => PeriodOrFreq::Freq(freq.unwrap_or(default_freq)),
            },
        )
    }

    fn set_sampling(
        &mut self,
        sampling: EventDefaults,
        default_freq: u64,
        leader_reads: bool,
        is_group: bool,
    ) {
        let rate = self.period_or_freq(sampling, default_freq);
        let attr = &mut self.attr;
        attr.sample_type = sample::COMMON;
        attr.read_format = read::ID | read::LOST;
        set_clock(attr);
        // A software event that samples its period overflows on every hit, whatever the period.
        let (PeriodOrFreq::Period(period) | PeriodOrFreq::Freq(period)) = rate;
        attr.sample_period = period;
        attr.set(AttrFlag::Freq, matches!(rate, PeriodOrFreq::Freq(_)));
        let is_tracepoint = attr.kind == kind::TRACEPOINT;
        if attr.has(AttrFlag::Freq) || is_tracepoint && period == 1 {
            attr.sample_type |= sample::PERIOD;
        }
        if is_tracepoint {
            attr.sample_type |= sample::RAW;
        }
        if sampling.cgroups {
            attr.sample_type |= sample::CGROUP;
        }
        if leader_reads || self.modifiers.sample_read {
            attr.sample_type |= sample::READ;
            attr.read_format |= if is_group { read::GROUP } else { 0 };
        }
        if self.modifiers.most_precise {
            attr.set_precise_ip(self.max_precise);
        }
        match self.terms.call_graph.or(sampling.call_graph) {
            None | Some(CallGraph::None) => {}
            // As in perf, a reader finds the caller of a leaf in the link register.
            Some(CallGraph::FramePointer) if cfg!(target_arch = "aarch64") && !is_tracepoint => {
                attr.sample_type |= sample::CALLCHAIN | sample::REGS_USER;
                attr.sample_regs_user = ARM64_LINK_REGISTER;
            }
            Some(CallGraph::FramePointer | CallGraph::Auto | CallGraph::Lbr) => {
                attr.sample_type |= sample::CALLCHAIN;
            }
            Some(CallGraph::Dwarf(bytes)) => {
                attr.sample_type |= sample::CALLCHAIN | STACK_COPY;
                attr.sample_regs_user = USER_REGISTERS;
                attr.sample_stack_user = bytes;
                attr.set(AttrFlag::ExcludeCallchainUser, true);
            }
        }
        // A program that can take stacks attaches to a precise event only if it samples whole ones.
        // Beside a copy of the stack, the writer cuts the user part off again.
        if attr.precise_ip() > 0 && !is_tracepoint {
            attr.sample_type |= sample::CALLCHAIN;
            attr.set(AttrFlag::ExcludeCallchainUser, false);
        }
    }
}
