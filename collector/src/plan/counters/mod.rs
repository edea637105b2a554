//! Plans the events that are opened as perf opens them: counters, sampling events and groups.
//!
//! One planner serves `stat` and `record`. A [`CounterPlan`] holds every attribute that will reach the
//! kernel, and [`CounterPlan::refused`] turns the kernel's answer into the next plan.

mod armv8;
mod attrs;
mod branch_memory;
mod encode;
mod groups;
mod refusal;
mod resolve;
mod show;
#[cfg(test)]
pub mod tests;
mod topdown;
mod vendor;
#[cfg(test)]
mod vendor_tests;

use std::sync::Arc;

use anyhow::Result;

pub use encode::names_pmu;
pub use refusal::OpenFailure;
pub use topdown::{TOPDOWN_NAMES, TopdownEvents, TopdownInput};
pub use vendor::{lacking_vendor_event, why_no_vendor_events};

use crate::host::cpus::CpuSet;
use crate::host::pmu::{CountUnit, PerfSysctls, PmuKind, Pmus};
use crate::perfdata::{Attr, AttrFlag};
use crate::plan::event::EventDefaults;
use crate::spec::generic::GenericEvent;
use crate::spec::rule::{Filter, RuleRequest};
use crate::spec::{Modifiers, Pattern, Terms};
use crate::tracefmt::Format;

/// The tracepoints that a pattern matches. It is asked only if an event list has one.
pub type TracepointLookup<'a> = &'a dyn Fn(&Pattern) -> Result<Vec<Arc<Format>>>;

#[derive(Clone, Debug, Default)]
pub struct CounterOptions {
    /// `None` counts, and takes every event. Sampling leaves lone tracepoints and probes to rules.
    pub sampling: Option<EventDefaults>,
    /// Whether the events follow tasks, or watch whole CPUs.
    pub per_task: bool,
    /// `-C`
    pub cpus: Option<CpuSet>,
    pub inherit: bool,
    pub enable_on_exec: bool,
    /// The user named no event, so one that this machine lacks is no error.
    pub defaults: bool,
    pub limits: PerfSysctls,
}

#[derive(Clone, Debug)]
pub struct CounterPlan {
    pub groups: Vec<CounterGroup>,
    /// A new plan keeps these, and adds its own at the end.
    pub warnings: Vec<String>,
    pub options: CounterOptions,
}

/// Events that the kernel schedules together. The leader comes first, and may be alone.
#[derive(Clone, Debug)]
pub struct CounterGroup {
    pub name: Option<String>,
    pub members: Vec<Counter>,
}

/// One event on one PMU.
#[derive(Clone, Debug)]
pub struct Counter {
    pub name: String,
    /// Shared by the counters of one written event that `stat` adds up, with that event's name.
    pub total: (usize, String),
    /// What the kernel is given.
    pub attr: Attr,
    pub role: CounterRole,
    pub pmu: Option<String>,
    pub place: PmuKind,
    pub cpus: CpuSet,
    pub unit: CountUnit,
    /// With its group's.
    pub modifiers: Modifiers,
    pub terms: Terms,
    pub filter: Option<Filter>,
    /// The index of the `-e` that named it.
    pub request: usize,
    /// Why the kernel cannot count it. Such an event is alone in its group, and is not opened.
    pub unsupported: Option<String>,
    /// Its part in the shares of `stat --topdown`.
    pub topdown: Option<TopdownInput>,
    /// The vendor's event that it is, in lower case.
    vendor_name: Option<String>,
    /// Whether AMD's IBS takes its samples if they are precise.
    uses_ibs: bool,
    /// A type and config for a kernel that does not let a generic event choose its PMU.
    own_event: Option<(u32, u64)>,
    /// The type and config alone, from which `attr` is worked out.
    base: Attr,
    /// What `P` stands for. Refusals lower it.
    max_precise: u8,
}

#[derive(Clone, Debug)]
pub enum CounterRole {
    Plain,
    Generic(GenericEvent),
    Tracepoint(Arc<Format>),
    /// Intel's count of pipeline slots, which leads the topdown events.
    Slots,
    /// A share of the slots, by its position in the metrics register.
    Topdown(u8),
    /// A time that `stat` measures itself.
    Tool(ToolEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolEvent {
    Duration,
    User,
    System,
}

impl CounterPlan {
    pub fn new(
        requests: &[RuleRequest],
        pmus: &Pmus,
        tracepoints: TracepointLookup,
        options: CounterOptions,
    ) -> Result<Self> {
        let mut resolver = resolve::CounterResolver::new(pmus, tracepoints, &options);
        let groups = resolver.groups(requests)?;
        let mut plan = Self {
            groups,
            warnings: resolver.warnings,
            options,
        };
        plan.lead_topdown_with_slots();
        plan.split_mismatched_groups();
        plan.check_frequencies()?;
        plan.set_attrs();
        plan.warn_of_replaced_lbr();
        Ok(plan)
    }

    pub fn counters(&self) -> impl Iterator<Item = &Counter> {
        self.groups.iter().flat_map(|group| &group.members)
    }

    /// Whether the groups that follow tasks start at their next `exec`.
    pub fn set_enable_on_exec(&mut self, on: bool) {
        self.options.enable_on_exec = on;
        self.set_attrs();
    }

    /// Leaves out the counters that `wanted` rejects. The rest of a group stays one.
    pub fn retain(&mut self, wanted: impl Fn(&Counter) -> bool) {
        self.groups
            .iter_mut()
            .for_each(|group| group.members.retain(&wanted));
        self.groups.retain(|group| !group.members.is_empty());
        self.set_attrs();
    }
}

impl CounterGroup {
    fn alone(counter: Counter) -> Self {
        Self {
            name: None,
            members: vec![counter],
        }
    }

    pub fn leader(&self) -> &Counter {
        &self.members[0]
    }

    /// The CPUs that all the members can be opened on.
    pub fn cpus(&self) -> CpuSet {
        let members = self.members.iter();
        members.fold(self.leader().cpus.clone(), |cpus, member| {
            cpus.intersection(&member.cpus)
        })
    }

    /// Whether there is anything for the kernel to open.
    pub fn opens(&self) -> bool {
        let leader = self.leader();
        leader.unsupported.is_none() && !matches!(leader.role, CounterRole::Tool(_))
    }
}

impl Counter {
    /// The fixed period, or 0.
    pub fn period(&self) -> u64 {
        self.attr.sample_period - self.freq()
    }

    /// The samples a second, or 0.
    pub fn freq(&self) -> u64 {
        self.attr.sample_period * u64::from(self.attr.has(AttrFlag::Freq))
    }

    pub fn format(&self) -> Option<&Arc<Format>> {
        match &self.role {
            CounterRole::Tracepoint(format) => Some(format),
            _ => None,
        }
    }

    /// Its name without terms and modifiers, where that still says which event it is.
    pub fn plain_name(&self) -> Option<String> {
        let head = self
            .total
            .1
            .split(['/', ':'])
            .next()
            .filter(|head| GenericEvent::named(head).is_some());
        self.format()
            .map(|format| format.full_name())
            .or(head.map(str::to_owned))
            .or_else(|| self.vendor_name.clone())
    }

    fn needs_slots(&self) -> bool {
        matches!(self.role, CounterRole::Slots | CounterRole::Topdown(_))
    }
}
