//! The per-CPU counters, read straight from their maps.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use collector_ebpf::segment::{Address, PAGE_ENTRIES};
use collector_ebpf::state::{Cpu, LEVELS, Tally, Wakeup};
use collector_ebpf::table::Slot;

use super::segments::Segments;
use crate::kernel::memory::Mapping;

pub struct Counts {
    /// A [`Cpu`] for each possible CPU, and one more whose tallies those without their own share.
    pub(super) states: Mapping,
    pub(super) segments: Segments,
    pub(super) cpus: u32,
}

impl Counts {
    /// What became of an event's hits, on all CPUs.
    pub fn tally(&self, slot: Slot) -> Tally {
        let sum = |field| {
            (0..=self.cpus)
                .map(|cpu| self.count(cpu, slot, field))
                .sum()
        };
        Tally {
            sent: sum(offset_of!(Tally, sent)),
            filtered: sum(offset_of!(Tally, filtered)),
            lost: sum(offset_of!(Tally, lost)),
            padding: 0,
        }
    }

    fn count(&self, cpu: u32, slot: Slot, field: usize) -> u64 {
        let (array, index) = (offset_of!(Cpu, tallies), slot.index() / PAGE_ENTRIES);
        let page = |cpu| self.address(cpu, array, index).load(Acquire);
        // In this order, since the shared page is set first.
        let (own, shared) = (page(cpu), page(self.cpus));
        if own == shared && cpu != self.cpus {
            return 0;
        }
        let offset = slot.index() % PAGE_ENTRIES * size_of::<Tally>() + field;
        let counter = self.segments.u64(Address(own + offset as u32));
        counter.map_or(0, |counter| counter.load(Relaxed))
    }

    /// Entry `index` of the array of [`Address`]es at offset `array` of a [`Cpu`].
    pub(super) fn address(&self, cpu: u32, array: usize, index: usize) -> &AtomicU32 {
        self.states
            .u32(state(cpu) + array + index * size_of::<Address>())
    }

    /// Whether a program is running, for each CPU and nesting level.
    pub(super) fn busy_flags(&self) -> impl Iterator<Item = &AtomicU64> {
        let levels = |cpu| (0..LEVELS).map(move |level| (cpu, level));
        (0..self.cpus).flat_map(levels).map(|(cpu, level)| {
            self.states
                .u64(state(cpu) + offset_of!(Cpu, busy) + level * size_of::<u64>())
        })
    }

    /// One more than the highest number that a CPU can have.
    pub fn cpus(&self) -> u32 {
        self.cpus
    }

    /// A number that grows when a hit is lost on `cpu`. It never runs ahead of [`Counts::lost`].
    pub fn losses(&self, cpu: u32) -> u64 {
        let on = |cpu| {
            self.states
                .u64(state(cpu) + offset_of!(Cpu, losses))
                .load(Acquire)
        };
        match cpu {
            0 => (0..self.cpus).map(on).sum(),
            _ => on(cpu),
        }
    }

    /// CPU 0 also answers for the hits on CPUs that had no tallies of their own yet.
    pub fn lost(&self, cpu: u32, slot: Slot) -> u64 {
        let on = |cpu| self.count(cpu, slot, offset_of!(Tally, lost));
        on(cpu) + if cpu == 0 { on(self.cpus) } else { 0 }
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
