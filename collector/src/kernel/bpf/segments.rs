//! Allocates the programs' scratch buffers and counters, for the CPUs and the rules in use.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::generated::BPF_F_MMAPABLE;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_ARRAY;
use collector_ebpf::decide::Limiter;
use collector_ebpf::raw::RawTracepoint;
use collector_ebpf::segment::{PAGE_ENTRIES, SEGMENT_SIZE, SegmentAddress};
use collector_ebpf::state::{CLASSIC_LEVEL, CpuState, HitCounts, ScratchBuffer, UPROBE_LEVELS};

use super::{LoadedBpf, data, side_by_side, syscall};
use crate::kernel::memory::{MmapAccess, SharedMmap};

/// Enough for all of a CPU's scratch buffers and counters, and the gaps between them.
const MAX_SEGMENTS_PER_CPU: u32 = 5;

/// What the rules need on each CPU.
#[derive(Default)]
pub struct PerCpuNeeds {
    pub events: usize,
    /// One more than the highest index of a period or a rate.
    pub limiters: usize,
    pub probes: bool,
    pub raw: BTreeSet<RawTracepoint>,
}

/// The segments that exist, mapped into our memory, by index.
pub(super) struct Segments(Box<[OnceLock<SharedMmap>]>);

impl Segments {
    pub fn new(cpus: u32) -> Self {
        let limit = (cpus + 1) * MAX_SEGMENTS_PER_CPU;
        Self((0..limit).map(|_| OnceLock::new()).collect())
    }

    pub fn limit(&self) -> u32 {
        self.0.len() as u32
    }

    pub fn u64(&self, address: SegmentAddress) -> Option<&AtomicU64> {
        let segment = self.0.get(address.segment() as usize)?.get()?;
        Some(segment.u64(address.offset()))
    }
}

/// A bump allocator. Nothing is freed, since an event keeps its line in the ledger.
#[derive(Clone, Copy)]
pub(super) struct SegmentAllocator {
    next: usize,
}

impl Default for SegmentAllocator {
    fn default() -> Self {
        Self { next: SEGMENT_SIZE }
    }
}

impl SegmentAllocator {
    fn allocate(&mut self, size: usize) -> SegmentAddress {
        if self.next % SEGMENT_SIZE + size > SEGMENT_SIZE {
            self.next = self.next.next_multiple_of(SEGMENT_SIZE);
        }
        self.next += size;
        SegmentAddress((self.next - size) as u32)
    }

    fn segments(self) -> Range<usize> {
        1..self.next.div_ceil(SEGMENT_SIZE)
    }
}

impl LoadedBpf {
    /// Gives each of `cpus` what it lacks of `demand`. Hits on any other CPU count as lost.
    pub fn allocate(&mut self, cpus: &[u32], demand: &PerCpuNeeds) -> Result<()> {
        let (counts, shared) = (&*self.counts, self.cpus);
        let [scratch, hit_counts, limiters] = [
            offset_of!(CpuState, scratch),
            offset_of!(CpuState, hit_counts),
            offset_of!(CpuState, limiters),
        ];
        let pages = |entries: usize| 0..entries.div_ceil(PAGE_ENTRIES);
        let levels = UPROBE_LEVELS.filter(|_| demand.probes);
        let levels = levels.chain(demand.raw.iter().map(|raw| raw.level()));
        let hit_counts_pages = pages(demand.events)
            .map(|page| (hit_counts, page, size_of::<[HitCounts; PAGE_ENTRIES]>()));
        let wanted: Vec<_> = (levels.chain([CLASSIC_LEVEL]))
            .map(|level| (scratch, level, size_of::<ScratchBuffer>()))
            .chain(hit_counts_pages.clone())
            .chain(
                pages(demand.limiters)
                    .map(|page| (limiters, page, size_of::<[Limiter; PAGE_ENTRIES]>())),
            )
            .collect();

        // A CPU has no entry of its own while it has that of the shared one, which may be none.
        let mut allocator = self.allocator;
        let mut new = Vec::new();
        let of_cpus = cpus
            .iter()
            .flat_map(|&cpu| wanted.iter().map(move |&entry| (cpu, entry)));
        for (cpu, (array, index, size)) in
            hit_counts_pages.map(|page| (shared, page)).chain(of_cpus)
        {
            let address = |cpu| counts.address(cpu, array, index).load(Relaxed);
            if address(cpu) == if cpu == shared { 0 } else { address(shared) } {
                new.push((cpu, array, index, allocator.allocate(size)));
            }
        }
        self.add_segments(allocator.segments())?;
        self.allocator = allocator;

        // A scratch buffer comes last, since a program that has one counts on the rest.
        new.sort_by_key(|&(cpu, array, ..)| (cpu != shared, array == scratch));
        for (cpu, array, index, SegmentAddress(address)) in new {
            let users = if cpu == shared { 0..=shared } else { cpu..=cpu };
            for user in users.rev() {
                counts.address(user, array, index).store(address, Release);
            }
        }
        Ok(())
    }

    fn add_segments(&self, wanted: Range<usize>) -> Result<()> {
        let outer = data(&self.ebpf, "SEGMENTS")?.fd().as_fd();
        let segments = &self.counts.segments.0;
        let missing: Vec<_> = wanted
            .filter(|&index| segments[index].get().is_none())
            .collect();
        let add = |&index: &usize| {
            let (kind, size) = (BPF_MAP_TYPE_ARRAY as u32, SEGMENT_SIZE as u32);
            let definition = aya_obj::Map::new_from_params(kind, 4, size, 1, BPF_F_MMAPABLE);
            let map = MapData::create(definition, "perfsieve_seg", None)?;
            let mapping = SharedMmap::new(map.fd(), 0, SEGMENT_SIZE, MmapAccess::ReadWrite)?;
            syscall::set_inner_map(outer, index as u32, map.fd().as_fd())?;
            segments[index].get_or_init(|| mapping);
            Ok(())
        };
        side_by_side(&missing, add).context(
            "cannot allocate the BPF programs' buffers and counters; raise the memory limit",
        )?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use collector_ebpf::state::{LEVELS, MAX_LIMITERS};
    use collector_ebpf::table::MAX_EVENTS;

    use super::*;

    #[test]
    fn all_that_a_cpu_can_need_fits_its_segments_and_nothing_spans_two() {
        let pages = (MAX_EVENTS + MAX_LIMITERS) / PAGE_ENTRIES;
        let mut allocator = SegmentAllocator::default();
        for turn in 0..pages {
            let buffer = (turn % 6 == 0 && turn / 6 < LEVELS).then_some(size_of::<ScratchBuffer>());
            for size in buffer
                .into_iter()
                .chain([size_of::<[HitCounts; PAGE_ENTRIES]>()])
            {
                let address = allocator.allocate(size);
                assert!(address.segment() > 0 && address.offset() + size <= SEGMENT_SIZE);
            }
        }
        assert!(allocator.segments().len() <= MAX_SEGMENTS_PER_CPU as usize);
    }
}
