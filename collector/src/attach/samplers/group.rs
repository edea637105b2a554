//! A group as the kernel accepted it, with its descriptors and rings.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Result;
use collector_ebpf::table::EventSlot;

use super::member::{GroupMember, MemberSetting};
use super::totals::KernelTotals;
use crate::attach::groups::{self, GroupInstance};
use crate::capture::drain::CpuRing;
use crate::kernel::event::PerfEvent;
use crate::plan::counters::CounterGroup;
use crate::plan::period::PeriodOrFreq;
use crate::plan::recording::RecordingPlan;
use crate::plan::transport::SampleTransport;
use crate::threads;

pub struct OpenGroup {
    pub group: CounterGroup,
    pub instances: Vec<GroupInstance>,
    pub members: Vec<GroupMember>,
    /// They are last, so that they are let go only when nothing can write to them.
    pub rings: Vec<Arc<CpuRing>>,
}

impl OpenGroup {
    pub fn leader(&self) -> EventSlot {
        self.members[0].slot
    }

    /// The descriptors of the member at `position`.
    pub fn events(&self, position: usize) -> impl Iterator<Item = &PerfEvent> {
        self.instances.iter().map(move |it| &it.events[position])
    }

    pub fn member(&self, slot: EventSlot) -> Option<&GroupMember> {
        self.members.iter().find(|member| member.slot == slot)
    }

    /// Whether its records carry the kernel's ids, which are new each time that it is opened.
    pub fn has_kernel_ids(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.transport != SampleTransport::BpfRing)
    }

    /// The group with the plan's periods and frequencies, if it must be opened afresh to have them,
    /// and one of those. That reaches the copies that tasks have inherited, as
    /// `PERF_EVENT_IOC_PERIOD` does not. Where the kernel writes the samples, it is only for a
    /// frequency: no other samples state their period. `max_freq` is the kernel's limit.
    pub fn with_new_periods(
        &self,
        plan: &RecordingPlan,
        max_freq: impl Fn() -> Option<u64>,
    ) -> Result<Option<(CounterGroup, PeriodOrFreq)>> {
        let mut changed = None;
        for member in &self.members {
            let period = match member.new_period(plan) {
                Some(PeriodOrFreq::Freq(freq)) => {
                    member.check_frequency(&self.group, freq, max_freq())?;
                    PeriodOrFreq::Freq(freq)
                }
                Some(period) if !self.has_kernel_ids() => period,
                _ => continue,
            };
            let (group, _) = changed.get_or_insert_with(|| (self.group.clone(), period));
            let terms = &mut group.members[member.position].terms;
            (terms.period, terms.freq) = (period.period(), period.freq());
        }
        Ok(changed)
    }

    /// What `plan` asks of each member.
    pub fn prepare(&self, plan: &mut RecordingPlan) -> Result<Vec<MemberSetting>> {
        let settings = self
            .members
            .iter()
            .map(|member| member.prepare(&self.group, plan));
        let mut settings = settings.collect::<Result<Vec<_>>>()?;
        // A group runs only while its leader does. The program drops the samples of one that is off.
        let mut both = self.members.iter().zip(&settings);
        let any = both.any(|(member, setting)| {
            setting.running && member.transport != SampleTransport::GroupRead
        });
        settings[0].running |= any && self.members[0].transport != SampleTransport::PerfRing;
        Ok(settings)
    }

    /// The kernel has no cause to refuse what was prepared, so that does not undo the change.
    pub fn apply(&mut self, settings: &[MemberSetting]) {
        // The leader comes last, so that its group starts as one.
        for (member, &setting) in self.members.iter_mut().zip(settings).rev() {
            if let Err(error) = member.apply(&self.instances, setting) {
                log::warn!("cannot switch {}: {error}", self.group);
            }
        }
    }

    pub fn stop(&mut self) {
        self.apply(&vec![MemberSetting::default(); self.members.len()]);
    }

    pub fn totals(&self) -> impl Iterator<Item = (EventSlot, KernelTotals)> {
        let members = self.members.iter();
        members.filter_map(|member| Some((member.slot, member.totals(self)?)))
    }

    pub fn into_descriptors(self) -> impl Iterator<Item = OwnedFd> {
        let hit_counters = self.members.into_iter().map(|member| member.hit_counters);
        hit_counters
            .chain([self.instances])
            .flat_map(groups::into_descriptors)
    }
}

/// Closes groups that are stopped. A tracepoint's last event waits for RCU grace periods, so a
/// thread closes those.
pub fn close(mut groups: Vec<OpenGroup>) {
    groups.retain(|open| open.group.members.iter().any(|it| it.format().is_some()));
    if !groups.is_empty() {
        // If it cannot start, they are dropped here.
        let _ = threads::spawn("perfsieve-close", move || drop(groups));
    }
}
