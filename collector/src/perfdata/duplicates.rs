//! Finds the records that two files share. Those have the same time, so only one moment is held.

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Duplicates {
    time: u64,
    /// How often each record has been delivered, by its hash.
    delivered: FxHashMap<u64, u32>,
    /// How often each file has had it. One file may well have the same record twice.
    seen: FxHashMap<(u64, usize), u32>,
}

impl Duplicates {
    /// Whether a record of this time has been noted.
    #[inline]
    pub fn holds(&self, time: u64) -> bool {
        self.time == time && !self.delivered.is_empty()
    }

    /// Notes a record of `file`, and tells whether another file has given it already.
    pub fn is_repeat(&mut self, time: u64, file: usize, hash: u64) -> bool {
        if std::mem::replace(&mut self.time, time) != time {
            self.delivered.clear();
            self.seen.clear();
        }
        let seen = self.seen.entry((hash, file)).or_default();
        let delivered = self.delivered.entry(hash).or_default();
        *seen += 1;
        *seen <= std::mem::replace(delivered, (*seen).max(*delivered))
    }
}
