//! Remembers `PERF_RECORD_COMM`, `MMAP2`, `FORK`, `KSYMBOL` and `CGROUP`, so that a file that
//! starts in mid-recording can be read alone.

use bytes::{BufMut, BytesMut};
use rustc_hash::FxHashSet;

use super::exited_tasks::ExitedTasks;
use crate::host::process;
use crate::perfdata::wire::{self, kind};
use crate::perfdata::{ClockData, Comm, ForkExitRecord, Record, SampleIdTrailer, Tasks};

/// How long after its EXIT record a task may still have samples, in nanoseconds.
const EXIT_GRACE: u64 = 1_000_000_000;
/// Mappings between two sweeps for files that nothing maps any more.
const SWEEP_EVERY: u32 = 4096;
/// No scan for lost exits is made for fewer new tasks than this.
const MIN_NEW_TASKS: usize = 256;

#[derive(Default)]
pub(super) struct TaskJournal {
    tasks: Tasks,
    /// Records that are not applied yet, as an older one may still come from another ring, with their times.
    pending: Vec<(u64, Box<[u8]>)>,
    /// The newest time that had been seen when the last round ended.
    last_round_time: u64,
    /// The time of the last record that `tasks` has seen.
    applied_until: u64,
    mappings: u32,
    lost_exits: LostExitFinder,
}

/// Finds the tasks that are gone without an EXIT record: the kernel dropped it, or no perf
/// event followed them, as with the far end of a scheduler event.
#[derive(Default)]
struct LostExitFinder {
    /// How many tasks existed at the last scan. The next is due when they seem to have doubled.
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
                kind::COMM
                | kind::MMAP
                | kind::MMAP2
                | kind::FORK
                | kind::EXIT
                | kind::KSYMBOL
                | kind::CGROUP => match Record::side_band(record).map(|record| record.time()) {
                    Some(0) => self.apply(record),
                    Some(time) => self.pending.push((time, record.into())),
                    None => {}
                },
                kind::FINISHED_ROUND => self.end_round(),
                _ => {}
            }
        }
        if let Some(sample) = SampleIdTrailer::of_sample(last_sample) {
            self.forget_lost_exits(sample.time);
        }
    }

    /// `reached` is the time of a sample. In a flight recorder that is well in the past.
    fn forget_lost_exits(&mut self, reached: u64) {
        let lost_exits = &mut self.lost_exits;
        if !lost_exits.missing.is_empty() {
            if reached > lost_exits.needed_until {
                let missing = std::mem::take(&mut lost_exits.missing);
                missing.into_iter().for_each(|tid| self.tasks.forget(tid));
            }
        } else if self.tasks.running_at_least() >= 2 * lost_exits.alive + MIN_NEW_TASKS {
            let (alive, missing): (FxHashSet<i32>, _) =
                (self.tasks.running()).partition(|&tid| process::exists(tid as u32));
            *lost_exits = LostExitFinder {
                alive: alive.len(),
                missing,
                needed_until: ClockData::now().time + EXIT_GRACE,
            };
        }
    }

    /// Applies, in time order, the records that a reader would deliver at this point.
    pub fn end_round(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|&(time, _)| time);
        let due = pending.partition_point(|&(time, _)| time <= self.last_round_time);
        self.last_round_time = pending
            .last()
            .map_or(self.last_round_time, |&(time, _)| time);
        for (time, record) in pending.drain(..due) {
            self.applied_until = time;
            self.apply(&record);
        }
        self.pending = pending;
    }

    fn apply(&mut self, record: &[u8]) {
        let Some(record) = Record::side_band(record) else {
            return;
        };
        self.tasks.observe(&record);
        if let Record::Comm(Comm { tid, .. }) | Record::Fork(ForkExitRecord { tid, .. }) = &record {
            // The id is in use again, or the next scan will tell.
            self.lost_exits.missing.remove(tid);
        }
        self.mappings += u32::from(matches!(record, Record::Mmap(_)));
        if self.mappings == SWEEP_EVERY {
            self.mappings = 0;
            self.tasks.forget_unmapped_files();
        }
    }

    /// The records that must precede whatever comes next, and the tasks that they leave out. The
    /// pending records keep their times, so that readers sort them among the samples that follow.
    pub fn replay(&self) -> (BytesMut, ExitedTasks) {
        let mut out = BytesMut::new();
        let mut exited =
            ExitedTasks::new(self.tasks.replay(&mut out), self.applied_until + EXIT_GRACE);
        for (_, record) in &self.pending {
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
    use crate::perfdata::testing::{exec, hit};

    #[test]
    fn tasks_that_end_unseen_are_forgotten_once_no_sample_can_be_theirs() {
        let (mut journal, mut names) = (TaskJournal::default(), BytesMut::new());
        let (ours, impossible) = (std::process::id() as i32, 1 << 23);
        for tid in (impossible..).take(MIN_NEW_TASKS).chain([ours]) {
            encode::comm(&mut names, &exec(tid, "task", 0));
        }
        journal.observe(&names);
        let sample_at = |time| {
            let mut sample = BytesMut::new();
            hit(&mut sample, 1, time, 0);
            sample
        };
        journal.observe(&sample_at(1));
        journal.observe(&sample_at(2));
        assert_eq!(journal.tasks.running().count(), MIN_NEW_TASKS + 1);
        journal.observe(&sample_at(u64::MAX));
        assert_eq!(journal.tasks.running().collect::<Vec<_>>(), [ours]);
    }
}
