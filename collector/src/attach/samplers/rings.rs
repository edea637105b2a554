//! perf's mmap rings, for the records that the kernel writes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use rustix::param::page_size;

use super::member::GroupMember;
use crate::attach::groups::GroupInstance;
use crate::attach::side_band;
use crate::capture::drain::{CpuRing, RingKind};
use crate::kernel::event::PerfEvent;
use crate::kernel::locked_memory::{self, LockedMemory, RingSet};
use crate::kernel::ring::Ring;
use crate::perfdata::{Attr, AttrFlag};
use crate::plan::recording::RecordingPlan;
use crate::plan::ring_size;
use crate::plan::transport::SampleTransport;

const THROTTLE_RING: usize = 16 << 10;

/// Each is made when an event first needs it. The groups that write to it hold it, and the drain
/// empties and unmaps it once the last of them has let go.
pub struct PerfRings {
    /// Of a ring for samples.
    size: usize,
    locked_memory: LockedMemory,
    /// By CPU, kind and the size that was wanted.
    mapped: BTreeMap<(u32, RingKind, usize), Weak<CpuRing>>,
    /// Those that the drain has yet to be given.
    pub fresh: Vec<Arc<CpuRing>>,
}

impl PerfRings {
    pub fn new(size: usize, locked_memory: LockedMemory) -> Self {
        Self {
            size,
            locked_memory,
            mapped: BTreeMap::new(),
            fresh: Vec::new(),
        }
    }

    /// Sends the records of `member` to rings, which must be held for as long as it is open.
    pub fn connect(
        &mut self,
        instances: &[GroupInstance],
        member: &GroupMember,
        attr: &Attr,
        plan: &mut RecordingPlan,
    ) -> Result<Vec<Arc<CpuRing>>> {
        let stack = attr.sample_stack_user as usize;
        let (kind, wanted, least) = match member.transport {
            SampleTransport::GroupRead => return Ok(Vec::new()),
            SampleTransport::BpfRing => (
                RingKind::Throttling(member.slot),
                THROTTLE_RING.max(page_size()),
                0,
            ),
            // A ring that held only a few copies of the stack would lose most.
            SampleTransport::PerfRingAfterProgram | SampleTransport::PerfRing => (
                RingKind::Native,
                self.size.max((16 * stack).next_power_of_two()),
                ring_size::least_for_samples(stack),
            ),
        };
        self.mapped.retain(|_, ring| ring.strong_count() > 0);
        let cpu_of = |instance: &GroupInstance| instance.cpu.unwrap_or(0);
        let mut lacking: BTreeSet<u32> = instances.iter().map(cpu_of).collect();
        let existing = |&cpu: &u32| Some((cpu, self.mapped.get(&(cpu, kind, wanted))?.upgrade()?));
        let mut rings: BTreeMap<u32, Arc<CpuRing>> = lacking.iter().filter_map(existing).collect();
        lacking.retain(|cpu| !rings.contains_key(cpu));

        let set = RingSet {
            cpus: lacking.len(),
            wanted,
            least,
        };
        let (made, size) = self.locked_memory.map(set, |size| {
            let ring = |&cpu| {
                Ok(Arc::new(CpuRing {
                    ring: map(cpu, size)?,
                    cpu,
                    kind,
                }))
            };
            lacking.iter().map(ring).collect::<Result<Vec<_>>>()
        })?;
        if kind == RingKind::Native
            && let Some(warning) = set.shortfall("samples", size)
        {
            plan.warn(warning);
        }
        for ring in made {
            self.mapped
                .insert((ring.cpu, kind, wanted), Arc::downgrade(&ring));
            self.fresh.push(Arc::clone(&ring));
            rings.insert(ring.cpu, ring);
        }
        for instance in instances {
            instance.events[member.position]
                .set_output(&rings[&cpu_of(instance)].ring)
                .context("the kernel will not send its samples to a shared ring")?;
        }
        Ok(rings.into_values().collect())
    }
}

/// The ring belongs to an event of our own, so that it outlives any target.
fn map(cpu: u32, size: usize) -> Result<Ring> {
    let mut attr = side_band::attr();
    attr.set(AttrFlag::Disabled, true);
    attr.set(AttrFlag::Watermark, true);
    attr.wakeup_events = size as u32 / 4;
    let owner =
        PerfEvent::open(&attr, 0, cpu as i32, None, 0).context("cannot make a ring for samples")?;
    Ring::of_perf(owner, size)
        .with_context(|| format!("cannot map a ring for samples; {}", locked_memory::FIX))
}
