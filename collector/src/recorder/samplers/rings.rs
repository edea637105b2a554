//! perf's own rings, for the records that the kernel writes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result};
use collector_ebpf::table::Slot;
use rustix::param::page_size;

use super::member::Member;
use crate::kernel::event::PerfEvent;
use crate::kernel::ring::Ring;
use crate::perfdata::{Attr, Flag, wire};
use crate::plan::sampled::Way;
use crate::recorder::drain::{Cargo, Feed};
use crate::recorder::side_band;

/// Each is made when an event first needs it.
pub struct Rings {
    /// Of a ring for samples.
    size: usize,

    /// By CPU, cargo and size.
    owners: BTreeMap<(u32, Cargo, usize), PerfEvent>,
    /// Those that the drain has yet to be given.
    pub fresh: Vec<Feed>,
}

impl Rings {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            owners: BTreeMap::new(),
            fresh: Vec::new(),
        }
    }

    pub fn connect(
        &mut self,
        event: &PerfEvent,
        cpu: u32,
        member: &Member,
        attr: &Attr,
    ) -> Result<()> {
        let (cargo, size) = match member.way {
            Way::Read => return Ok(()),
            Way::Program => (Cargo::Throttling(member.slot), (16 << 10).max(page_size())),
            // A ring that held only a few copies of the stack would lose most.
            Way::Gated | Way::Native => (
                Cargo::Native,
                self.size
                    .max((16 * attr.sample_stack_user as usize).next_power_of_two()),
            ),
        };
        let owner = match self.owners.entry((cpu, cargo, size)) {
            Entry::Occupied(owner) => owner.into_mut(),
            Entry::Vacant(place) => {
                // It is an event of our own, so that the ring outlives any target.
                let mut attr = side_band::attr();
                attr.set(Flag::Disabled, true);
                attr.set(Flag::Watermark, true);
                attr.wakeup_events = size as u32 / 4;
                let owner = PerfEvent::open(&attr, 0, cpu as i32, None, 0)
                    .context("cannot make a ring for samples")?;
                let ring = Ring::of_perf(&owner, size)
                    .context("cannot map a ring for samples; lower -m, raise `ulimit -l`, or grant CAP_IPC_LOCK")?;
                self.fresh.push(Feed { ring, cpu, cargo });
                place.insert(owner)
            }
        };
        event
            .set_output(owner)
            .context("the kernel will not send its samples to a shared ring")
    }
}

/// The throttle records of `batch`, with the id by which the file knows the event in `slot`.
pub fn throttle_records(batch: &[u8], slot: Slot) -> Vec<u8> {
    let is_wanted = |record: &&[u8]| {
        matches!(
            wire::kind_of(record),
            wire::kind::THROTTLE | wire::kind::UNTHROTTLE
        )
    };
    let mut records = Vec::new();
    for record in wire::records(batch).filter(is_wanted) {
        let start = records.len();
        records.extend_from_slice(record);
        // The id follows the header and the time, and also ends the trailer.
        for at in [start + 16, records.len() - 8] {
            records[at..at + 8].copy_from_slice(&slot.sample_id().to_le_bytes());
        }
    }
    records
}
