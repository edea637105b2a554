//! Finds, claims and releases the entries of a `collector_ebpf::hash_table::HashTable`.

use collector_ebpf::hash_table::{BUCKET_KEYS, BUSY, FREE, HashTable};
use collector_ebpf::segment::SegmentAddress;

use crate::helpers::{compare_and_swap, swap};
use crate::maps::{allocated, volatile};

/// The address of the key of an entry.
#[derive(Clone, Copy)]
pub struct KeyAddress(pub SegmentAddress);

impl KeyAddress {
    #[inline(always)]
    fn found(address: u32) -> Option<Self> {
        (address != 0).then_some(Self(SegmentAddress(address)))
    }

    /// Lets others see the entry, under `key`. It is a memory barrier.
    #[inline(always)]
    pub fn publish(self, key: u64) {
        if let Some(word) = allocated(self.0) {
            swap(word, key);
        }
    }

    #[inline(always)]
    pub fn release(self) {
        self.publish(FREE);
    }
}

#[inline(always)]
pub fn find(table: &HashTable, key: u64) -> Option<KeyAddress> {
    KeyAddress::found(search(table, key, key, key))
}

/// Takes the entry of `key` for this program alone, until it publishes or releases it.
#[inline(always)]
pub fn take(table: &HashTable, key: u64) -> Option<KeyAddress> {
    KeyAddress::found(search(table, key, key, BUSY))
}

/// Takes an unused entry in which `key` may be, and gives it the key `first`.
#[inline(always)]
pub fn claim(table: &HashTable, key: u64, first: u64) -> Option<KeyAddress> {
    KeyAddress::found(search(table, key, FREE, first))
}

/// Looks for `wanted` in the buckets of `key`, and replaces it. Returns its address, or 0. The
/// verifier knows nothing of an address, so it checks what follows once, and not for each place.
#[inline(never)]
fn search(table: &HashTable, key: u64, wanted: u64, replacement: u64) -> u32 {
    for address in table.buckets(key) {
        let Some(bucket) = allocated::<[u64; BUCKET_KEYS as usize]>(address) else {
            return 0;
        };
        for (index, word) in bucket.iter_mut().enumerate() {
            if volatile(word) == wanted
                && (replacement == wanted || compare_and_swap(word, wanted, replacement))
            {
                return address.plus(index as u32 * 8).0;
            }
        }
    }
    0
}
