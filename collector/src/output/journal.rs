//! Remembers names and mappings, so that a file that starts in mid-recording stands alone.

mod exited;

use std::mem::offset_of;

use bytes::{BufMut, BytesMut};
use collector_ebpf::record::SampleHead;
use rustc_hash::FxHashSet;

pub use self::exited::ExitedTasks;
use crate::host::process;
use crate::perfdata::wire::{self, kind};
use crate::perfdata::{ClockData, Comm, Record, Task, Tasks};

/// How long after its EXIT record a task may still have samples, in nanoseconds.
const EXIT_GRACE: u64 = 1_000_000_000;
/// Mappings between two sweeps for files that nothing maps any more.
const SWEEP_EVERY: u32 = 4096;
/// No census is taken for fewer new tasks than this.
const CENSUS_SLACK: usize = 256;

#[derive(Default)]
pub(super) struct TaskJournal {
    tasks: Tasks,
    /// Records that one from another ring may still precede, with their times.
    unsettled: Vec<(u64, Box<[u8]>)>,
    /// The newest time that had been seen when the last round ended.
    horizon: u64,
    /// The time of the last record that `tasks` has seen.
    settled: u64,
    mappings: u32,
    census: LostExitFinder,
}

/// Finds the tasks that are gone without an EXIT record: the side band lost it, or never followed
/// them, as with the far end of a scheduler event.
#[derive(Default)]
struct LostExitFinder {
    /// How many tasks existed at the last one. The next is due when they seem to have doubled.
    alive: usize,
    missing: FxHashSet<i32>,
    /// Samples up to this time may still need the missing tasks.
    needed_until: u64,
}

impl TaskJournal {
    pub fn observe(&mut self, records: &[u8]) {
        let mut last_sample: &[u8] = &[];
        for record in wire::records(records) {
            match wire::kind_of(record) {
                kind::SAMPLE => last_sample = record,
                kind::COMM | kind::MMAP | kind::MMAP2 | kind::FORK | kind::EXIT | kind::KSYMBOL => {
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
        let time = last_sample.get(offset_of!(SampleHead, time_ns)..);
        if let Some(&time) = time.and_then(<[u8]>::first_chunk) {
            self.forget_the_missing(u64::from_ne_bytes(time));
        }
    }

    /// `reached` is the time of a sample. In a flight recorder that is well in the past.
    fn forget_the_missing(&mut self, reached: u64) {
        let census = &mut self.census;
        if !census.missing.is_empty() {
            if reached > census.needed_until {
                let missing = std::mem::take(&mut census.missing);
                missing.into_iter().for_each(|tid| self.tasks.forget(tid));
            }
        } else if self.tasks.running_at_least() >= 2 * census.alive + CENSUS_SLACK {
            let (alive, missing): (FxHashSet<i32>, _) =
                (self.tasks.running()).partition(|&tid| process::exists(tid as u32));
            *census = LostExitFinder {
                alive: alive.len(),
                missing,
                needed_until: ClockData::now().time + EXIT_GRACE,
            };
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
        if let Record::Comm(Comm { tid, .. }) | Record::Fork(Task { tid, .. }) = &record {
            // The id is in use again, or the next census will tell.
            self.census.missing.remove(tid);
        }
        self.mappings += u32::from(matches!(record, Record::Mmap(_)));
        if self.mappings == SWEEP_EVERY {
            self.mappings = 0;
            self.tasks.forget_unmapped_files();
        }
    }

    /// The records that must precede whatever comes next, and the tasks that they leave out. The
    /// unsettled records keep their times, so that readers sort them among the samples that follow.
    pub fn replay(&self) -> (BytesMut, ExitedTasks) {
        let mut out = BytesMut::new();
        let mut exited = ExitedTasks::new(self.tasks.replay(&mut out), self.settled + EXIT_GRACE);
        for (_, record) in &self.unsettled {
            out.put_slice(record);
            exited.introduce(record);
        }
        (out, exited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perfdata::encode;

    fn sample_at(time: u64) -> Vec<u8> {
        let mut sample = wire::header(kind::SAMPLE, 0, size_of::<SampleHead>() as u16).to_vec();
        sample.resize(size_of::<SampleHead>(), 0);
        sample[offset_of!(SampleHead, time_ns)..][..8].copy_from_slice(&time.to_ne_bytes());
        sample
    }

    #[test]
    fn tasks_that_end_unseen_are_forgotten_once_no_sample_can_be_theirs() {
        let (mut journal, mut names) = (TaskJournal::default(), BytesMut::new());
        let (ours, impossible) = (std::process::id() as i32, 1 << 23);
        for tid in (impossible..).take(CENSUS_SLACK).chain([ours]) {
            let (pid, name) = (tid, &b"task"[..]);
            encode::comm(
                &mut names,
                &Comm {
                    pid,
                    tid,
                    name,
                    ..Comm::default()
                },
            );
        }
        journal.observe(&names);
        journal.observe(&sample_at(1));
        journal.observe(&sample_at(2));
        assert_eq!(journal.tasks.running().count(), CENSUS_SLACK + 1);
        journal.observe(&sample_at(u64::MAX));
        assert_eq!(journal.tasks.running().collect::<Vec<_>>(), [ours]);
    }
}
