//! The per-CPU counters, read straight from their maps.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use collector_ebpf::segment::{PAGE_ENTRIES, SegmentAddress};
use collector_ebpf::state::{CpuState, HitCounts, LEVELS, RingWakeup};
use collector_ebpf::table::EventSlot;
use collector_ebpf::unwind::StackEnd;

use super::segments::Segments;
use crate::kernel::memory::SharedMmap;

pub struct KernelCounts {
    /// A [`CpuState`] for each possible CPU, and one more whose hit counts those without their own share.
    pub(super) states: SharedMmap,
    pub(super) segments: Segments,
    pub(super) cpus: u32,
}

impl KernelCounts {
    /// What became of an event's hits, on all CPUs.
    pub fn hit_counts(&self, slot: EventSlot) -> HitCounts {
        let sum = |field| {
            (0..=self.cpus)
                .map(|cpu| self.count(cpu, slot, field))
                .sum()
        };
        HitCounts {
            sent: sum(offset_of!(HitCounts, sent)),
            filtered: sum(offset_of!(HitCounts, filtered)),
            lost: sum(offset_of!(HitCounts, lost)),
            aggregated: sum(offset_of!(HitCounts, aggregated)),
            unpaired: sum(offset_of!(HitCounts, unpaired)),
            padding: [0; _],
        }
    }

    fn count(&self, cpu: u32, slot: EventSlot, field: usize) -> u64 {
        let (array, index) = (
            offset_of!(CpuState, hit_counts),
            slot.index() / PAGE_ENTRIES,
        );
        let page = |cpu| self.address(cpu, array, index).load(Acquire);
        // In this order, since the shared page is set first.
        let (own, shared) = (page(cpu), page(self.cpus));
        if own == shared && cpu != self.cpus {
            return 0;
        }
        let offset = slot.index() % PAGE_ENTRIES * size_of::<HitCounts>() + field;
        let counter = self.segments.u64(SegmentAddress(own + offset as u32));
        counter.map_or(0, |counter| counter.load(Relaxed))
    }

    fn word(&self, cpu: u32, field: usize) -> &AtomicU64 {
        self.states.u64(state(cpu) + field)
    }

    /// Entry `index` of the array of [`SegmentAddress`]es at offset `array` of a [`CpuState`].
    pub(super) fn address(&self, cpu: u32, array: usize, index: usize) -> &AtomicU32 {
        self.states
            .u32(state(cpu) + array + index * size_of::<SegmentAddress>())
    }

    /// Whether a program is running, for each CPU and nesting level.
    pub(super) fn busy_flags(&self) -> impl Iterator<Item = &AtomicU64> {
        let levels = |cpu| (0..LEVELS).map(move |level| (cpu, level));
        (0..self.cpus).flat_map(levels).map(|(cpu, level)| {
            self.word(cpu, offset_of!(CpuState, busy) + level * size_of::<u64>())
        })
    }

    /// One more than the highest number that a CPU can have.
    pub fn cpus(&self) -> u32 {
        self.cpus
    }

    /// A number that grows when a hit is lost on `cpu`. It never runs ahead of [`KernelCounts::lost`].
    pub fn losses(&self, cpu: u32) -> u64 {
        let on = |cpu| self.word(cpu, offset_of!(CpuState, losses)).load(Acquire);
        match cpu {
            0 => (0..self.cpus).map(on).sum(),
            _ => on(cpu),
        }
    }

    /// CPU 0 also answers for the hits on CPUs that had no hit counts of their own yet.
    pub fn lost(&self, cpu: u32, slot: EventSlot) -> u64 {
        let on = |cpu| self.count(cpu, slot, offset_of!(HitCounts, lost));
        on(cpu) + if cpu == 0 { on(self.cpus) } else { 0 }
    }

    /// How many hits have asked for a snapshot.
    pub fn triggers(&self) -> u64 {
        let on = |cpu| self.word(cpu, offset_of!(CpuState, triggers)).load(Relaxed);
        (0..self.cpus).map(on).sum()
    }

    /// How many walks of a user stack have ended in this way.
    pub fn stacks_ended(&self, end: StackEnd) -> u64 {
        let offset = offset_of!(CpuState, stack_ends) + end as usize * size_of::<u64>();
        let on = |cpu| self.states.u64(state(cpu) + offset).load(Relaxed);
        (0..self.cpus).map(on).sum()
    }

    /// Leaves out the CPUs that `wanted` rejects.
    pub fn choose_cpus(&self, wanted: impl Fn(u32) -> bool) {
        for cpu in 0..self.cpus {
            let left_out = self.word(cpu, offset_of!(CpuState, left_out));
            left_out.store((!wanted(cpu)).into(), Relaxed);
        }
    }

    pub(super) fn is_left_out(&self, cpu: u32) -> bool {
        let offset = offset_of!(CpuState, left_out);
        cpu < self.cpus && self.word(cpu, offset).load(Relaxed) != 0
    }

    pub(super) fn set_watermark(&self, cpu: u32, channel: usize, bytes: u32) {
        let ring = state(cpu) + offset_of!(CpuState, rings) + channel * size_of::<RingWakeup>();
        self.states
            .u32(ring + offset_of!(RingWakeup, watermark))
            .store(bytes, Relaxed);
    }
}

fn state(cpu: u32) -> usize {
    cpu as usize * size_of::<CpuState>()
}
