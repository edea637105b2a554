//! The dummy events that report `PERF_RECORD_COMM`, `MMAP2`, `FORK` and `EXIT`. No switch turns
//! them off, so names stay right across a disabled span.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY;

use super::context::AttachContext;
use crate::capture::drain::{CpuRing, RingKind};
use crate::host::cpus::CpuSet;
use crate::host::privilege::PrivilegedAction;
use crate::kernel::event::{ANY, PerfEvent};
use crate::kernel::locked_memory::{FIX, RingSet};
use crate::kernel::ring::Ring;
use crate::perfdata::attr::{kind, sample};
use crate::perfdata::{Attr, AttrFlag};
use crate::plan::event::set_clock;
use crate::plan::ring_size;

/// The event that counts nothing and reports the rest. A file with no other event has this one.
pub fn attr() -> Attr {
    let mut attr = dummy();
    track(&mut attr);
    attr
}

fn dummy() -> Attr {
    let mut attr = Attr::new(kind::SOFTWARE, PERF_COUNT_SW_DUMMY.into());
    attr.sample_period = 1;
    attr.sample_type = sample::COMMON;
    set_clock(&mut attr);
    attr.set(AttrFlag::ExcludeKernel, true);
    attr.set(AttrFlag::ExcludeHv, true);
    attr
}

/// Marks `attr` as the one that names and mappings come from.
pub fn track(attr: &mut Attr) {
    use AttrFlag::{Comm, CommExec, Mmap, Mmap2, Task};
    for flag in [Mmap, Mmap2, Comm, CommExec, Task] {
        attr.set(flag, true);
    }
}

/// Opens the events on `cpus`. They must be kept open for as long as their rings are drained.
pub fn open(context: &AttachContext, cpus: &CpuSet) -> Result<(Vec<PerfEvent>, Vec<CpuRing>)> {
    let set = RingSet {
        cpus: cpus.len(),
        wanted: ring_size::side_band(context.ring_size),
        least: ring_size::LEAST_SIDE_BAND,
    };
    let open = |size| open_with_size(context, cpus, size);
    let (opened, size) = context.refusals.locked_memory().map(set, open)?;
    if let Some(warning) = set.shortfall("names and mappings", size) {
        log::warn!("{warning}");
    }
    Ok(opened)
}

fn open_with_size(
    context: &AttachContext,
    cpus: &CpuSet,
    size: usize,
) -> Result<(Vec<PerfEvent>, Vec<CpuRing>)> {
    let (targets, refusals) = (&context.targets, &context.refusals);
    // The sooner we hear of a new file, the fewer of its hits are missed, or of its stacks truncated.
    let prompt = context.catalog.probes.names_usdt() || context.unwinds_early;
    let mut attr = attr();
    attr.set(AttrFlag::MmapData, context.samples_data());
    attr.set(AttrFlag::Watermark, true);
    attr.set(AttrFlag::Cgroup, context.samples_cgroups);
    attr.wakeup_events = if prompt { 1 } else { size as u32 / 8 };
    targets.configure(&mut attr);
    attr.set(
        AttrFlag::Ksymbol,
        context.options.bpf_names && targets.scope.is_per_cpu(),
    );

    let mut events = Vec::new();
    let mut rings: BTreeMap<u32, CpuRing> = BTreeMap::new();
    for task in targets.open_pids() {
        for cpu in cpus.iter() {
            let event = match PerfEvent::open(&attr, task, cpu as i32, None, 0) {
                Ok(event) => event,
                // The thread has ended since it was listed.
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(error) => {
                    refusals.check(PrivilegedAction::UserEvents)?;
                    let need = if task == ANY {
                        PrivilegedAction::CpuEvents
                    } else {
                        PrivilegedAction::OtherUsers
                    };
                    return Err(refusals.explain(error, need))
                        .context("cannot follow the targets' names and mappings");
                }
            };
            match rings.entry(cpu) {
                Entry::Occupied(cpu_ring) => event.set_output(&cpu_ring.get().ring)?,
                Entry::Vacant(place) => {
                    let ring = Ring::of_perf(&event, size).with_context(|| {
                        format!("cannot map a ring for names and mappings; {FIX}")
                    })?;
                    place.insert(CpuRing {
                        ring,
                        cpu,
                        kind: RingKind::SideBand,
                    });
                }
            }
            events.push(event);
        }
    }
    if context.options.bpf_names && !attr.has(AttrFlag::Ksymbol) {
        let followers: Result<Vec<_>> = rings.values().map(follow_ksymbols).collect();
        match followers {
            Ok(followers) => events.extend(followers),
            Err(error) => {
                log::warn!("BPF programs that are loaded from now on get no names: {error}")
            }
        }
    }
    Ok((events, rings.into_values().collect()))
}

/// A BPF program can run in a target whichever task loaded it, and only an event on the whole CPU
/// gets that task's `PERF_RECORD_KSYMBOL`. This one reports nothing else.
fn follow_ksymbols(cpu_ring: &CpuRing) -> Result<PerfEvent> {
    let mut attr = dummy();
    attr.set(AttrFlag::Ksymbol, true);
    let event = PerfEvent::open(&attr, ANY, cpu_ring.cpu as i32, None, 0)?;
    event.set_output(&cpu_ring.ring)?;
    Ok(event)
}
