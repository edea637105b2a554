//! The collector's side of the programs' hash tables, which it reads through mapped memory.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use collector_ebpf::hash_table::{BUCKET_KEYS, BUSY, FREE, HashTable};
use collector_ebpf::segment::SegmentAddress;

use super::segments::Segments;

/// How large a table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableSize {
    /// It is rounded up to a power of two. A table starts to refuse keys when about half full.
    pub entries: usize,
    /// In bytes. It is rounded up to whole words.
    pub entry_size: usize,
}

impl TableSize {
    fn capacity(self) -> usize {
        self.entries.max(BUCKET_KEYS as usize).next_power_of_two()
    }

    /// Whole cache lines.
    pub fn bytes(self) -> usize {
        self.capacity() * (8 + self.entry_size.next_multiple_of(8))
    }

    pub(super) fn at(self, address: SegmentAddress) -> HashTable {
        HashTable {
            keys: address,
            entries: address.plus(self.capacity() as u32 * 8),
            bucket_mask: self.capacity() as u32 / BUCKET_KEYS - 1,
            entry_size: self.entry_size.next_multiple_of(8) as u32,
        }
    }
}

/// An entry that had a key when it was looked at.
pub(super) struct UsedEntry<'a> {
    pub key: u64,
    pub key_word: &'a AtomicU64,
    pub address: SegmentAddress,
}

impl Segments {
    pub(super) fn used_entries(&self, table: HashTable) -> impl Iterator<Item = UsedEntry<'_>> {
        (0..table.capacity()).filter_map(move |index| {
            let key_address = table.keys.plus(index * 8);
            let key_word = self.u64(key_address)?;
            let key = key_word.load(Acquire);
            (key != FREE && key != BUSY).then(|| UsedEntry {
                key,
                key_word,
                address: table.entry_of(key_address),
            })
        })
    }
}
