//! Where a process has generated code.

use std::ops::Range;
use std::sync::Arc;

/// More regions than this are taken as one.
const MOST_REGIONS: usize = 1024;

/// Ranges of addresses that do not touch, in order. A child shares its parent's.
#[derive(Clone, Debug, Default)]
pub struct CodeRegions(Arc<Vec<Range<u64>>>);

impl CodeRegions {
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        let index = self.0.partition_point(|region| region.end <= address);
        (self.0.get(index)).is_some_and(|region| region.start <= address)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|region| self.add(region.clone()));
    }

    pub(super) fn add(&mut self, mut new: Range<u64>) {
        let regions = Arc::make_mut(&mut self.0);
        let merged = match regions.len() {
            MOST_REGIONS => 0..MOST_REGIONS,
            _ => {
                regions.partition_point(|old| old.end < new.start)
                    ..regions.partition_point(|old| old.start <= new.end.max(new.start))
            }
        };
        for old in regions.drain(merged.clone()) {
            new = new.start.min(old.start)..new.end.max(old.end);
        }
        regions.insert(merged.start, new);
    }
}
