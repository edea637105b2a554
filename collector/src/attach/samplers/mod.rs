//! Opens the sampling events and groups that a plan wants, and keeps them in step with it.

mod default;
mod group;
mod member;
mod prepare;
mod rings;
mod totals;
pub mod watched;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use anyhow::Result;
use collector_ebpf::table::EventSlot;

pub use self::default::default_event;
use self::group::OpenGroup;
use self::member::MemberSetting;
use self::rings::PerfRings;
use self::totals::KernelTotals;
use super::context::AttachContext;
use super::source::SourceKind;
use crate::capture::ledger::LedgerRow;
use crate::host::cpus::CpuSet;
use crate::perfdata::{self, EventDesc};
use crate::plan::counters::CounterGroup;
use crate::plan::recording::{RecordingPlan, RefusedEvent};
use crate::plan::transport::SampleTransport;

pub struct Samplers {
    /// The groups in force.
    open: Vec<OpenGroup>,
    /// Closed groups that had the kernel's ids. The output has their layout, so each comes back
    /// as it was.
    closed: Vec<CounterGroup>,
    /// What the kernel had counted for the events that were closed.
    past: BTreeMap<EventSlot, KernelTotals>,
    rings: PerfRings,
    warned_of_hidden: bool,
    change: PreparedChange,
}

/// What has been prepared.
#[derive(Default)]
struct PreparedChange {
    /// They are switched off.
    opened: Vec<OpenGroup>,
    /// The leaders of groups in force.
    closing: Vec<EventSlot>,
    /// For the members of each group, in the order of [`Samplers::after_change`].
    settings: Vec<Vec<MemberSetting>>,
    warns_of_hidden: bool,
}

impl Samplers {
    pub fn new(context: &AttachContext) -> Self {
        Self {
            open: Vec::new(),
            closed: Vec::new(),
            past: BTreeMap::new(),
            rings: PerfRings::new(context.ring_size, context.refusals.locked_memory()),
            warned_of_hidden: false,
            change: PreparedChange::default(),
        }
    }

    /// The groups that will be in force after a commit.
    fn after_change(&self) -> impl Iterator<Item = &OpenGroup> {
        let stays = |open: &&OpenGroup| !self.change.closing.contains(&open.leader());
        self.open.iter().filter(stays).chain(&self.change.opened)
    }
}

impl SourceKind for Samplers {
    fn prepare(
        &mut self,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<Vec<RefusedEvent>> {
        let refused = self.prepare_groups(plan, context);
        // After a failure too, since a later change may use the same rings.
        context.new_rings.append(&mut self.rings.fresh);
        refused
    }

    fn commit(&mut self, _: &RecordingPlan, _: &AttachContext) {
        let change = std::mem::take(&mut self.change);
        let is_closing = |open: &mut OpenGroup| change.closing.contains(&open.leader());
        let mut closing: Vec<OpenGroup> = self.open.extract_if(.., is_closing).collect();
        for open in &mut closing {
            open.stop();
            for (slot, totals) in open.totals() {
                self.past.entry(slot).or_default().add(totals);
            }
            self.closed
                .extend(open.has_kernel_ids().then(|| open.group.clone()));
        }
        for open in &change.opened {
            let leader = &open.group.leader().name;
            self.closed.retain(|group| group.leader().name != *leader);
        }
        self.open.extend(change.opened);
        for (open, settings) in self.open.iter_mut().zip(&change.settings) {
            open.apply(settings);
        }
        self.warned_of_hidden |= change.warns_of_hidden;
        group::close(closing);
    }

    fn abort(&mut self, _: &RecordingPlan, _: &AttachContext) {
        group::close(std::mem::take(&mut self.change).opened);
    }

    fn cpus_came_online(&mut self, cpus: &CpuSet) {
        if !self.open.is_empty() {
            log::warn!(
                "CPU {cpus} has come online, and sampling events and groups do not cover it"
            );
        }
    }

    fn perf_ring_losses(&self) -> Vec<(EventSlot, u64)> {
        let past = self.past.iter().map(|(&slot, &totals)| (slot, totals));
        past.chain(self.open.iter().flat_map(OpenGroup::totals))
            .map(|(slot, totals)| (slot, totals.lost))
            .collect()
    }

    fn reopened(&self) -> Vec<EventSlot> {
        let was_open = |open: &&OpenGroup| {
            let in_force = self.open.iter().map(|open| &open.group);
            let mut earlier = (self.closed.iter().chain(in_force)).flat_map(|group| &group.members);
            earlier.any(|counter| counter.name == open.group.leader().name)
        };
        let members = self
            .change
            .opened
            .iter()
            .filter(was_open)
            .flat_map(|open| &open.members);
        members
            .filter(|member| !member.ids.is_empty())
            .map(|member| member.slot)
            .collect()
    }

    /// Adds what only the open event knows: its final attribute, its ids and its group.
    fn describe(&self, slot: EventSlot, description: &mut EventDesc) {
        let Some((open, member)) = self
            .after_change()
            .find_map(|open| Some((open, open.member(slot)?)))
        else {
            return;
        };
        let built = description.attr;
        description.attr = open.group.members[member.position].attr;
        if member.transport == SampleTransport::BpfRing {
            description.attr.sample_type = built.sample_type;
        }
        description.ids.extend(&member.ids);
        // A file knows a group only as a run of events.
        let is_run = open
            .members
            .iter()
            .all(|other| other.slot.index() == slot.index() + other.position);
        if is_run && open.members.len() > 1 {
            description.group = Some(perfdata::GroupDesc {
                name: open.group.name.clone(),
                size: open.members.len() as u32,
            });
        }
    }

    fn account(&self, slot: EventSlot, row: &mut LedgerRow) {
        let mut totals = self.past.get(&slot).copied().unwrap_or_default();
        (self.open.iter())
            .filter_map(|open| open.member(slot)?.totals(open))
            .for_each(|more| totals.add(more));
        totals.account(row);
    }

    fn into_descriptors(self: Box<Self>) -> Vec<OwnedFd> {
        Vec::from_iter(self.open.into_iter().flat_map(OpenGroup::into_descriptors))
    }
}
