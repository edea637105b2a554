//! Remembers names and mappings, so that a file that starts in mid-recording stands alone.

use bytes::{BufMut, BytesMut};

use crate::perfdata::wire::{self, kind};
use crate::perfdata::{Record, Tasks};

/// How long after its EXIT record a task is still introduced to a new file, in nanoseconds.
const EXIT_GRACE: u64 = 1_000_000_000;
/// Mappings between two sweeps for files that nothing maps any more.
const SWEEP_EVERY: u32 = 4096;

#[derive(Default)]
pub(super) struct Journal {
    tasks: Tasks,
    /// Records that one from another ring may still precede, with their times.
    unsettled: Vec<(u64, Box<[u8]>)>,
    /// The newest time that had been seen when the last round ended.
    horizon: u64,
    /// The time of the last record that `tasks` has seen.
    settled: u64,
    mappings: u32,
}

impl Journal {
    pub fn observe(&mut self, records: &[u8]) {
        for record in wire::records(records) {
            match wire::kind_of(record) {
                kind::SAMPLE => {}
                kind::COMM | kind::MMAP | kind::MMAP2 | kind::FORK | kind::EXIT => {
                    match Record::side_band(record).map(|record| record.time()) {
                        Some(0) => self.settle(record),
                        Some(time) => self.unsettled.push((time, record.into())),
                        None => {}
                    }
                }
                kind::FINISHED_ROUND => self.end_round(),
                _ => {}
            }
        }
    }

    /// Applies, in time order, the records that a reader would deliver at this point.
    pub fn end_round(&mut self) {
        let mut unsettled = std::mem::take(&mut self.unsettled);
        unsettled.sort_by_key(|&(time, _)| time);
        let due = unsettled.partition_point(|&(time, _)| time <= self.horizon);
        self.horizon = unsettled.last().map_or(self.horizon, |&(time, _)| time);
        for (time, record) in unsettled.drain(..due) {
            self.settled = time;
            self.settle(&record);
        }
        self.unsettled = unsettled;
    }

    fn settle(&mut self, record: &[u8]) {
        let Some(record) = Record::side_band(record) else {
            return;
        };
        self.tasks.observe(&record);
        self.mappings += u32::from(matches!(record, Record::Mmap(_)));
        if self.mappings == SWEEP_EVERY {
            self.mappings = 0;
            self.tasks.forget_unmapped_files();
        }
    }

    /// The records that must precede whatever comes next. The unsettled ones keep their times, so
    /// that readers sort them among the samples that follow.
    pub fn replay(&self) -> BytesMut {
        let mut out = BytesMut::new();
        let since = self.settled.saturating_sub(EXIT_GRACE);
        self.tasks.replay(since, &mut out);
        for (_, record) in &self.unsettled {
            out.put_slice(record);
        }
        out
    }
}
