//! What the output says about the events and the host.

use anyhow::Result;
use collector_ebpf::table::EventSlot;

use super::samplers::Samplers;
use super::side_band;
use crate::host::HostRoots;
use crate::host::cpus::CpuSet;
use crate::host::pmu::Pmus;
use crate::perfdata::{EventDesc, FormatText, Metadata, TracingHeaders};
use crate::plan::event::Event;
use crate::plan::recording::{EventState, RecordingPlan};
use crate::resolve::catalog::HostCatalog;

/// No event of the programs has it, and the kernel's ids never get this far.
const DUMMY_ID: u64 = 1 << 62;

/// The events of `plan` from the slot `first` on, which the output must know before their hits.
pub fn events(
    plan: &RecordingPlan,
    first: usize,
    samplers: &Samplers,
) -> Vec<(EventSlot, EventDesc)> {
    let new = plan
        .events()
        .skip(first)
        .filter(|(_, placed)| placed.state != EventState::Refused);
    new.map(|(slot, placed)| (slot, describe(slot, &placed.event, samplers)))
        .collect()
}

/// The events that a prepared change opens again, with only the ids that the output lacks.
pub fn reopened(plan: &RecordingPlan, samplers: &Samplers) -> Vec<(EventSlot, EventDesc)> {
    let again = |slot| {
        let mut description = describe(slot, &plan.placed(slot)?.event, samplers);
        description.ids.retain(|&id| id != slot.sample_id());
        description.group = None;
        Some((slot, description))
    };
    samplers.reopened().filter_map(again).collect()
}

fn describe(slot: EventSlot, event: &Event, samplers: &Samplers) -> EventDesc {
    let mut description = EventDesc::new(&event.name, event.attr, vec![slot.sample_id()]);
    samplers.describe(slot, &mut description);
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
    match events.first_mut() {
        Some(first) => side_band::track(&mut first.attr),
        None => events.push(EventDesc::new("dummy:u", side_band::attr(), vec![DUMMY_ID])),
    }
    events
}

/// `traces` says that the recording has tracepoints, and so cannot do without tracefs.
pub fn metadata(roots: &HostRoots, events: &mut HostCatalog, traces: bool) -> Result<Metadata> {
    let mut metadata = Metadata::of_this_host();
    metadata.cpus_online = CpuSet::online(&roots.sysfs)?.len() as u32;
    metadata.cpus_available = CpuSet::possible(&roots.sysfs)?
        .iter()
        .next_back()
        .map_or(1, |last| last + 1);
    let pmus = Pmus::load(&roots.sysfs).unwrap_or_default().all;
    metadata.pmus = pmus.into_iter().map(|pmu| (pmu.kind, pmu.name)).collect();
    match tracing_headers(events) {
        Ok(headers) => metadata.tracing = headers,
        Err(error) if traces => return Err(error),
        Err(_) => {}
    }
    Ok(metadata)
}

fn tracing_headers(events: &mut HostCatalog) -> Result<TracingHeaders> {
    let tracefs = events.tracefs()?;
    Ok(TracingHeaders {
        header_page: tracefs.header_page()?,
        header_event: tracefs.header_event()?,
        printk_formats: tracefs.printk_formats()?,
    })
}
