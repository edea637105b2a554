//! The per-CPU counters, read straight from their maps.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use collector_ebpf::state::{Cpu, Tally, Wakeup};
use collector_ebpf::table::Slot;

use crate::kernel::memory::Mapping;

pub struct Counts {
    pub(super) tallies: Mapping,
    pub(super) states: Mapping,
    pub(super) cpus: u32,
    /// How many tallies each CPU has.
    pub(super) share: u32,
}

impl Counts {
    /// What became of an event's hits, on all CPUs.
    pub fn tally(&self, slot: Slot) -> Tally {
        let sum = |field| (0..self.cpus).map(|cpu| self.count(cpu, slot, field)).sum();
        Tally {
            sent: sum(offset_of!(Tally, sent)),
            filtered: sum(offset_of!(Tally, filtered)),
            lost: sum(offset_of!(Tally, lost)),
            padding: 0,
        }
    }

    fn count(&self, cpu: u32, slot: Slot, field: usize) -> u64 {
        let index = (cpu * self.share + u32::from(slot.0)) as usize;
        self.tallies
            .u64(index * size_of::<Tally>() + field)
            .load(Relaxed)
    }

    /// One more than the highest number that a CPU can have.
    pub fn cpus(&self) -> u32 {
        self.cpus
    }

    /// The hits of all events that were lost on `cpu`. It never runs ahead of [`Counts::lost`].
    pub fn losses(&self, cpu: u32) -> u64 {
        self.states
            .u64(state(cpu) + offset_of!(Cpu, losses))
            .load(Acquire)
    }

    pub fn lost(&self, cpu: u32, slot: Slot) -> u64 {
        self.count(cpu, slot, offset_of!(Tally, lost))
    }

    /// How many hits have asked for a snapshot.
    pub fn triggers(&self) -> u64 {
        let on = |cpu| {
            self.states
                .u64(state(cpu) + offset_of!(Cpu, triggers))
                .load(Relaxed)
        };
        (0..self.cpus).map(on).sum()
    }

    /// Leaves out the CPUs that `wanted` rejects.
    pub fn choose_cpus(&self, wanted: impl Fn(u32) -> bool) {
        for cpu in 0..self.cpus {
            let left_out = self.states.u64(state(cpu) + offset_of!(Cpu, left_out));
            left_out.store((!wanted(cpu)).into(), Relaxed);
        }
    }

    pub(super) fn set_watermark(&self, cpu: u32, channel: usize, bytes: u32) {
        let ring = state(cpu) + offset_of!(Cpu, rings) + channel * size_of::<Wakeup>();
        self.states
            .u32(ring + offset_of!(Wakeup, watermark))
            .store(bytes, Relaxed);
    }
}

fn state(cpu: u32) -> usize {
    cpu as usize * size_of::<Cpu>()
}
