//! What the output says about the events and the host.

use anyhow::Result;
use collector_ebpf::table::EventSlot;

use super::side_band;
use super::source::SourceKind;
use crate::host::HostRoots;
use crate::host::cpus::CpuSet;
use crate::host::pmu::Pmus;
use crate::perfdata::attr::sample;
use crate::perfdata::{AttrFlag, EventDesc, FormatText, Metadata};
use crate::plan::event::Event;
use crate::plan::recording::{EventState, RecordingPlan};
use crate::resolve::catalog::HostCatalog;

/// No event of the programs has it, and the kernel's ids never get this far.
const DUMMY_ID: u64 = 1 << 62;

/// The events of `plan` from the slot `first` on, which the output must know before their hits.
pub(super) fn events(
    plan: &RecordingPlan,
    first: usize,
    kinds: &[&mut dyn SourceKind],
) -> Vec<(EventSlot, EventDesc)> {
    let new = plan
        .events()
        .skip(first)
        .filter(|(_, placed)| placed.state != EventState::Refused);
    new.map(|(slot, placed)| (slot, describe(slot, &placed.event, plan, kinds)))
        .collect()
}

/// The events that a prepared change opens again, with only the ids that the output lacks.
pub(super) fn reopened(
    plan: &RecordingPlan,
    kinds: &[&mut dyn SourceKind],
) -> Vec<(EventSlot, EventDesc)> {
    let again = |slot| {
        let mut description = describe(slot, &plan.placed(slot)?.event, plan, kinds);
        description.ids.retain(|&id| id != slot.sample_id());
        description.group = None;
        Some((slot, description))
    };
    let slots = kinds.iter().flat_map(|kind| kind.reopened());
    slots.filter_map(again).collect()
}

fn describe(
    slot: EventSlot,
    event: &Event,
    plan: &RecordingPlan,
    kinds: &[&mut dyn SourceKind],
) -> EventDesc {
    let mut description = EventDesc::new(&event.name, event.attr, vec![slot.sample_id()]);
    for kind in kinds {
        kind.describe(slot, &mut description);
    }
    if plan.samples_cgroups {
        description.attr.sample_type |= sample::CGROUP;
    }
    description.format = event.format.as_ref().map(|format| FormatText {
        system: format.system.clone(),
        text: format.text.clone(),
    });
    description
}

/// The events that an output starts with. Names and mappings are ascribed to the first, so there
/// must be one.
pub fn opening(events: &[(EventSlot, EventDesc)]) -> Vec<EventDesc> {
    let mut events: Vec<EventDesc> = events.iter().map(|(_, event)| event.clone()).collect();
    let has_data = (events.iter()).any(|event| event.attr.sample_type & sample::ADDR != 0);
    match events.first_mut() {
        Some(first) => {
            side_band::track(&mut first.attr);
            first.attr.set(AttrFlag::MmapData, has_data);
        }
        None => events.push(EventDesc::new("dummy:u", side_band::attr(), vec![DUMMY_ID])),
    }
    events
}

pub fn metadata(
    roots: &HostRoots,
    catalog: &mut HostCatalog,
    plan: &RecordingPlan,
) -> Result<Metadata> {
    let mut metadata = Metadata::of_this_host();
    metadata.cpus_online = CpuSet::online(&roots.sysfs)?.len() as u32;
    metadata.cpus_available = possible_cpus(roots)?;
    let pmus = Pmus::load(&roots.sysfs).unwrap_or_default().all;
    metadata.pmus = pmus.into_iter().map(|pmu| (pmu.kind, pmu.name)).collect();
    let needs_tracefs = plan
        .events()
        .any(|(_, placed)| placed.event.format.is_some());
    match catalog.tracefs().and_then(|tracefs| tracefs.headers()) {
        Ok(headers) => metadata.tracing = headers,
        Err(error) if needs_tracefs => return Err(error),
        Err(_) => {}
    }
    Ok(metadata)
}

/// The kernel's `nr_cpu_ids`.
pub fn possible_cpus(roots: &HostRoots) -> Result<u32> {
    let last = CpuSet::possible(&roots.sysfs)?.iter().next_back();
    Ok(last.map_or(1, |last| last + 1))
}
