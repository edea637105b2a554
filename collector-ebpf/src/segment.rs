//! Addresses in the memory that the collector adds while a recording runs.
//!
//! A BPF array has its size for life, and a per-CPU one has it for every possible CPU. So scratch
//! buffers and counters lie in segments instead: arrays of one size, in an array of maps, made as
//! CPUs come online and rules need them. Nothing in a segment ever moves.

use crate::table::shared;

pub const SEGMENT_SIZE: usize = 256 << 10;
/// Each segment has this many more bytes, so that whatever is no larger lies whole in the segment
/// that it starts in.
pub const MAX_OBJECT: usize = 8192;
/// All that 32 bits can address.
pub const MAX_SEGMENTS: u32 = (u32::MAX / SEGMENT_SIZE as u32) + 1;

shared! {
    /// A segment's index and an offset in it. There is no segment 0, so the default leads nowhere.
    #[derive(Default)]
    pub struct SegmentAddress(pub u32);
}

impl SegmentAddress {
    #[inline(always)]
    pub fn plus(self, bytes: u32) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    #[inline(always)]
    pub fn segment(self) -> u32 {
        self.0 / SEGMENT_SIZE as u32
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        self.0 as usize % SEGMENT_SIZE
    }
}

/// Counters are allocated in pages of this many.
pub const PAGE_ENTRIES: usize = 128;

/// The address of entry `index` of an array whose pages are at `pages`.
#[inline(always)]
pub fn paged<T, const PAGES: usize>(
    pages: &[SegmentAddress; PAGES],
    index: usize,
) -> SegmentAddress {
    let SegmentAddress(page) = pages[index / PAGE_ENTRIES % PAGES];
    SegmentAddress(page + (index % PAGE_ENTRIES * size_of::<T>()) as u32)
}
