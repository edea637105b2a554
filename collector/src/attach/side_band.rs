//! The perf events that report names, mappings, forks and exits. No switch turns them off, so
//! names stay right across a disabled span.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result};

use super::kernel_errors::KernelErrorExplainer;
use super::targets::Targets;
use crate::capture::drain::{CpuRing, RingKind};
use crate::host::privilege::PrivilegedAction;
use crate::kernel::event::{ANY, PerfEvent};
use crate::kernel::locked_memory::{FIX, RingSet};
use crate::kernel::ring::Ring;
use crate::perfdata::attr::{kind, sample};
use crate::perfdata::{Attr, AttrFlag};
use crate::plan::ring_size;

const PERF_COUNT_SW_DUMMY: u64 = 9;

/// The event that counts nothing and reports the rest. A file with no other event has this one.
pub fn attr() -> Attr {
    let mut attr = dummy();
    track(&mut attr);
    attr
}

fn dummy() -> Attr {
    let mut attr = Attr::new(kind::SOFTWARE, PERF_COUNT_SW_DUMMY);
    attr.sample_period = 1;
    attr.sample_type = sample::COMMON;
    attr.clockid = libc::CLOCK_MONOTONIC;
    for flag in [
        AttrFlag::SampleIdAll,
        AttrFlag::UseClockid,
        AttrFlag::ExcludeKernel,
        AttrFlag::ExcludeHv,
    ] {
        attr.set(flag, true);
    }
    attr
}

/// Marks `attr` as the one that names and mappings come from.
pub fn track(attr: &mut Attr) {
    for flag in [
        AttrFlag::Mmap,
        AttrFlag::Mmap2,
        AttrFlag::Comm,
        AttrFlag::CommExec,
        AttrFlag::Task,
    ] {
        attr.set(flag, true);
    }
}

pub struct SideBandOptions {
    /// The size of the other rings, which this one need not exceed.
    pub ring_size: usize,
    /// Whether each record wakes the drain at once.
    pub prompt: bool,
}

/// Opens the events on `cpus`. They must be kept open for as long as the feeds are drained.
pub fn open(
    targets: &Targets,
    cpus: &[u32],
    options: &SideBandOptions,
    refusals: &KernelErrorExplainer,
) -> Result<(Vec<PerfEvent>, Vec<CpuRing>)> {
    let set = RingSet {
        cpus: cpus.len(),
        wanted: ring_size::side_band(options.ring_size),
        least: ring_size::LEAST_SIDE_BAND,
    };
    let open = |size| open_with_size(targets, cpus, size, options, refusals);
    let (opened, size) = refusals.locked_memory().map(set, open)?;
    if let Some(warning) = set.shortfall("names and mappings", size) {
        log::warn!("{warning}");
    }
    Ok(opened)
}

fn open_with_size(
    targets: &Targets,
    cpus: &[u32],
    size: usize,
    options: &SideBandOptions,
    refusals: &KernelErrorExplainer,
) -> Result<(Vec<PerfEvent>, Vec<CpuRing>)> {
    let mut attr = attr();
    attr.set(AttrFlag::Watermark, true);
    attr.wakeup_events = if options.prompt { 1 } else { size as u32 / 8 };
    targets.configure(&mut attr);
    attr.set(AttrFlag::Ksymbol, targets.scope.is_per_cpu());

    let mut events = Vec::new();
    let mut feeds: BTreeMap<u32, CpuRing> = BTreeMap::new();
    targets.for_each_task(|task| {
        for &cpu in cpus {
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
            match feeds.entry(cpu) {
                Entry::Occupied(feed) => event.set_output(&feed.get().ring)?,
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
        Ok(())
    })?;
    if !attr.has(AttrFlag::Ksymbol) {
        match feeds
            .values()
            .map(follow_ksymbols)
            .collect::<Result<Vec<_>>>()
        {
            Ok(followers) => events.extend(followers),
            Err(error) => {
                log::warn!("BPF programs that are loaded from now on get no names: {error}")
            }
        }
    }
    Ok((events, feeds.into_values().collect()))
}

/// A BPF program can run in a target whichever task loaded it, and only an event on the whole CPU
/// gets that task's `PERF_RECORD_KSYMBOL`. This one reports nothing else.
fn follow_ksymbols(feed: &CpuRing) -> Result<PerfEvent> {
    let mut attr = dummy();
    attr.set(AttrFlag::Ksymbol, true);
    let event = PerfEvent::open(&attr, ANY, feed.cpu as i32, None, 0)?;
    event.set_output(&feed.ring)?;
    Ok(event)
}
