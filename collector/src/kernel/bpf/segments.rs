//! Allocates the programs' scratch buffers, counters and tables, for the CPUs and the rules in use.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use aya_obj::generated::BPF_F_MMAPABLE;
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_ARRAY;
use collector_ebpf::decide::Limiter;
use collector_ebpf::raw::RawTracepoint;
use collector_ebpf::segment::{
    MAX_OBJECT, MAX_SEGMENTS, PAGE_ENTRIES, SEGMENT_SIZE, SegmentAddress,
};
use collector_ebpf::state::{CLASSIC_LEVEL, CpuState, HitCounts, ScratchBuffer, UPROBE_LEVELS};

use super::{LoadedBpf, data, side_by_side, syscall};
use crate::kernel::memory::{MmapAccess, SharedMmap};

const MAPPED_SIZE: usize = SEGMENT_SIZE + MAX_OBJECT;
/// Segments whose mappings are looked up together, so that unused indices cost next to nothing.
const GROUP: usize = 128;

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
pub(super) struct Segments(
    [OnceLock<Box<[OnceLock<SharedMmap>; GROUP]>>; MAX_SEGMENTS as usize / GROUP],
);

impl Segments {
    pub fn new() -> Self {
        Self([const { OnceLock::new() }; _])
    }

    fn mapping(&self, index: usize) -> Option<&SharedMmap> {
        self.0[index / GROUP].get()?[index % GROUP].get()
    }

    pub fn u64(&self, address: SegmentAddress) -> Option<&AtomicU64> {
        Some(
            self.mapping(address.segment() as usize)?
                .u64(address.offset()),
        )
    }

    /// The words of an object of at most [`MAX_OBJECT`] bytes.
    fn words(&self, address: SegmentAddress, size: usize) -> impl Iterator<Item = &AtomicU64> {
        let offsets = (address.offset()..)
            .step_by(8)
            .take(size.min(MAX_OBJECT).div_ceil(8));
        let mapping = self.mapping(address.segment() as usize);
        offsets.map_while(move |offset| Some(mapping?.u64(offset)))
    }

    /// A copy of an object, which a program may be changing.
    pub fn read(&self, address: SegmentAddress, size: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(size.next_multiple_of(8));
        for word in self.words(address, size) {
            bytes.extend(word.load(Relaxed).to_ne_bytes());
        }
        bytes.resize(size, 0);
        bytes
    }

    pub fn zero(&self, address: SegmentAddress, size: usize) {
        self.words(address, size)
            .for_each(|word| word.store(0, Relaxed));
    }
}

/// Memory for a table, which may span segments.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub address: SegmentAddress,
    size: usize,
}

/// A bump allocator. Counters are never freed, since an event keeps its line in the ledger.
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
            let own =
                SegmentAddress(address).plus(offset_of!(ScratchBuffer, unwind.own_address) as u32);
            if let Some(own) = counts.segments.u64(own).filter(|_| array == scratch) {
                own.store(address.into(), Relaxed);
            }
            let users = if cpu == shared { 0..=shared } else { cpu..=cpu };
            for user in users.rev() {
                counts.address(user, array, index).store(address, Release);
            }
        }
        Ok(())
    }

    /// Zeroed memory for a table. A freed region of the same size is used again.
    pub(super) fn allocate_region(&mut self, size: usize) -> Result<Region> {
        let size = size.next_multiple_of(128);
        if let Some(index) = self.free_regions.iter().position(|free| free.size == size) {
            return Ok(self.free_regions.swap_remove(index));
        }
        let mut allocator = self.allocator;
        let address = allocator.allocate(size);
        self.add_segments(allocator.segments())?;
        self.allocator = allocator;
        Ok(Region { address, size })
    }

    /// No program may be using it.
    pub(super) fn free_region(&mut self, region: Region) {
        let (start, segments) = (region.address.0 as usize, &self.counts.segments);
        for offset in (start..start + region.size).step_by(128) {
            let is_last = (offset + 128).is_multiple_of(SEGMENT_SIZE);
            let address = SegmentAddress(offset as u32);
            segments.zero(address, 128);
            if is_last {
                // An entry that starts near a segment's end goes on in its spare bytes.
                segments.zero(address.plus(120), MAX_OBJECT);
            }
        }
        self.free_regions.push(region);
    }

    fn add_segments(&self, wanted: Range<usize>) -> Result<()> {
        ensure!(
            wanted.end < MAX_SEGMENTS as usize,
            "the BPF programs' tables are limited to 4 GiB in all; lower --max-keys, or use fewer rules"
        );
        let outer = data(&self.ebpf, "SEGMENTS")?.fd().as_fd();
        let segments = &self.counts.segments;
        let missing: Vec<_> = wanted
            .filter(|&index| segments.mapping(index).is_none())
            .collect();
        let add = |&index: &usize| {
            let (kind, size) = (BPF_MAP_TYPE_ARRAY as u32, MAPPED_SIZE as u32);
            let definition = aya_obj::Map::new_from_params(kind, 4, size, 1, BPF_F_MMAPABLE);
            let map = MapData::create(definition, "perfsieve_seg", None)?;
            let mapping = SharedMmap::new(map.fd(), 0, MAPPED_SIZE, MmapAccess::ReadWrite)?;
            syscall::set_inner_map(outer, &(index as u32), map.fd().as_fd())?;
            let group =
                segments.0[index / GROUP].get_or_init(|| Box::new([const { OnceLock::new() }; _]));
            group[index % GROUP].get_or_init(|| mapping);
            Ok(())
        };
        side_by_side(&missing, add).context(
            "cannot allocate the BPF programs' buffers and tables; raise the memory limit",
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
    fn no_buffer_and_no_page_spans_two_segments() {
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
    }
}
