//! The ids that the kernel gave to the events whose samples it writes itself.

use collector_ebpf::table::EventSlot;
use rustc_hash::FxHashMap;

use crate::perfdata::wire;
use crate::perfdata::wire::kind::{THROTTLE, UNTHROTTLE};

/// The round in hand may have begun before the event was closed, so it takes the next one too.
const ROUNDS_TO_DRAIN: u8 = 2;

#[derive(Default)]
pub struct KernelIds {
    slots: FxHashMap<u64, EventSlot>,
    current: FxHashMap<EventSlot, Vec<u64>>,
    /// Those that an event had before it was opened again, and for how many more rounds its
    /// records may arrive.
    replaced: Vec<(u8, Vec<u64>)>,
}

impl KernelIds {
    /// `ids` replace those that the event has had.
    pub fn learn(&mut self, slot: EventSlot, ids: &[u64]) {
        let mut ids = ids.to_vec();
        ids.retain(|&id| id != slot.sample_id());
        self.slots.extend(ids.iter().map(|&id| (id, slot)));
        let old = self.current.insert(slot, ids);
        self.replaced.extend(old.map(|old| (ROUNDS_TO_DRAIN, old)));
    }

    pub fn slot_of(&self, id: u64) -> Option<EventSlot> {
        self.slots.get(&id).copied()
    }

    /// Forgets the ids that no further record can carry, and returns them.
    pub fn end_round(&mut self) -> Vec<u64> {
        let drained = self.replaced.extract_if(.., |(rounds, _)| {
            *rounds -= 1;
            *rounds == 0
        });
        let ids: Vec<u64> = drained.flat_map(|(_, ids)| ids).collect();
        for id in &ids {
            self.slots.remove(id);
        }
        ids
    }
}

/// The throttle records of `batch`, with the id by which the file knows the event in `slot`.
pub fn throttle_records(batch: &[u8], slot: EventSlot) -> Vec<u8> {
    let is_wanted = |record: &&[u8]| matches!(wire::kind_of(record), THROTTLE | UNTHROTTLE);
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
