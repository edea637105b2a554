//! A hash table in segments, for open spans and for aggregation.
//!
//! A BPF hash map takes a lock for each change, and can be read only by system calls, which hide
//! hits from other tracers. This one is an array of 64-bit keys and a parallel array of entries.
//! A key is in one of two buckets, and changes hands by compare-and-swap.

use crate::segment::SegmentAddress;
use crate::table::shared;

/// The keys in a bucket: two cache lines.
pub const BUCKET_KEYS: u32 = 16;
/// The key of an unused entry.
pub const FREE: u64 = 0;
/// The key of an entry that one program is filling or emptying.
pub const BUSY: u64 = 1;

shared! {
    /// All zeroes is a table with no memory, in which nothing fits.
    #[derive(Default)]
    pub struct HashTable {
        pub keys: SegmentAddress,
        pub entries: SegmentAddress,
        /// One less than the number of buckets, which is a power of two.
        pub bucket_mask: u32,
        pub entry_size: u32,
    }
}

impl HashTable {
    /// The addresses of the first keys of the two buckets that `key` can be in.
    #[inline(always)]
    pub fn buckets(&self, key: u64) -> [SegmentAddress; 2] {
        let bucket = |bits: u64| (bits as u32 & self.bucket_mask) * BUCKET_KEYS * 8;
        [
            self.keys.plus(bucket(key >> 2)),
            self.keys.plus(bucket(key >> 32)),
        ]
    }

    /// The address of the entry whose key is at `key`.
    #[inline(always)]
    pub fn entry_of(&self, key: SegmentAddress) -> SegmentAddress {
        let index = key.0.wrapping_sub(self.keys.0) / 8;
        self.entries.plus(index.wrapping_mul(self.entry_size))
    }

    pub fn capacity(&self) -> u32 {
        (self.bucket_mask + 1) * BUCKET_KEYS
    }
}

/// A hash of 64-bit words. It stands for what was hashed: with a random seed, two of a million
/// keys share one with a chance below one in ten million.
#[derive(Clone, Copy)]
pub struct KeyHash(pub u64);

impl KeyHash {
    #[inline(always)]
    pub fn then(self, word: u64) -> Self {
        let mixed = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        Self(mixed ^ mixed >> 32)
    }

    /// It is neither [`FREE`] nor [`BUSY`].
    #[inline(always)]
    pub fn key(self) -> u64 {
        self.0 | 2
    }
}
