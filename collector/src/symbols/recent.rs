//! A direct-mapped cache of what recent addresses resolved to.

use std::hash::{BuildHasher, Hash};

use rustc_hash::FxBuildHasher;

/// A new key evicts the one in its slot. An entry is valid only in the epoch that it was made in.
pub struct AddressCache<K, V, const SLOTS: usize> {
    slots: Vec<Option<(u64, K, V)>>,
    epoch: u64,
}

impl<K: Copy, V: Copy, const SLOTS: usize> Default for AddressCache<K, V, SLOTS> {
    fn default() -> Self {
        Self {
            slots: vec![None; SLOTS],
            epoch: 0,
        }
    }
}

impl<K: Hash + PartialEq, V: Copy, const SLOTS: usize> AddressCache<K, V, SLOTS> {
    /// Call it whenever a task's name or a mapping may have changed. It takes constant time.
    pub fn invalidate(&mut self) {
        self.epoch += 1;
    }

    #[inline]
    pub fn get(&self, key: &K) -> Option<V> {
        let (epoch, known, value) = self.slots[Self::slot(key)].as_ref()?;
        (*epoch == self.epoch && known == key).then_some(*value)
    }

    pub fn insert(&mut self, key: K, value: V) {
        let slot = Self::slot(&key);
        self.slots[slot] = Some((self.epoch, key, value));
    }

    #[inline]
    fn slot(key: &K) -> usize {
        FxBuildHasher.hash_one(key) as usize % SLOTS
    }
}
