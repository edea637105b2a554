//! The ids that the kernel gave to the events whose samples it writes itself.

use collector_ebpf::table::EventSlot;
use rustc_hash::FxHashMap;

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
        let ids: Vec<u64> = ids
            .iter()
            .copied()
            .filter(|&id| id != slot.sample_id())
            .collect();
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
