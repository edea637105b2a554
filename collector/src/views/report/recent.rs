//! Remembers where recent samples were counted, so that one like them needs no lookups.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::perfdata::{CpuMode, Sample};

const SLOTS: usize = 1 << 12;

/// All that decides a sample's row, if the report shows neither its call chain nor its fields.
#[derive(Clone, Copy, PartialEq, Hash)]
pub struct Spot {
    ip: u64,
    event: usize,
    pid: i32,
    tid: i32,
    cpu: Option<u32>,
    mode: CpuMode,
}

impl Spot {
    #[inline]
    pub fn of(sample: &Sample) -> Self {
        Self {
            ip: sample.ip,
            event: sample.event,
            pid: sample.pid,
            tid: sample.tid,
            cpu: sample.cpu,
            mode: sample.mode,
        }
    }

    #[inline]
    fn slot(&self) -> usize {
        FxBuildHasher.hash_one(self) as usize % SLOTS
    }
}

#[derive(Clone, Copy)]
struct Entry {
    epoch: u64,
    spot: Spot,
    stack: usize,
}

pub struct Recent {
    entries: Vec<Option<Entry>>,
    epoch: u64,
}

impl Recent {
    pub fn new() -> Self {
        Self {
            entries: vec![None; SLOTS],
            epoch: 0,
        }
    }

    /// Call it whenever a name or a mapping may have changed.
    pub fn forget(&mut self) {
        self.epoch += 1;
    }

    #[inline]
    pub fn get(&self, spot: &Spot) -> Option<usize> {
        let entry = self.entries[spot.slot()].as_ref()?;
        (entry.epoch == self.epoch && entry.spot == *spot).then_some(entry.stack)
    }

    pub fn remember(&mut self, spot: Spot, stack: usize) {
        self.entries[spot.slot()] = Some(Entry {
            epoch: self.epoch,
            spot,
            stack,
        });
    }
}
