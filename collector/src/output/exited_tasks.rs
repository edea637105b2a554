//! The tasks that had exited when a file began.
//!
//! A task has a few events after its EXIT record, such as its last switch. A new file cannot open
//! with every task that might: a busy host ends thousands a second, each with all its mappings. So
//! it gets only those that its samples mention.

use bytes::BytesMut;

use crate::perfdata::wire::{self, kind};
use crate::perfdata::{Comm, ForkExitRecord, Record, SampleIdTrailer, Tasks};

#[derive(Default)]
pub struct ExitedTasks {
    tasks: Tasks,
    /// No sample after this time is theirs.
    until: u64,
}

impl ExitedTasks {
    pub(super) fn new(tasks: Tasks, until: u64) -> Self {
        Self { tasks, until }
    }

    /// The names and mappings that must precede `records`, which are the file's next.
    pub fn introduce(&mut self, records: &[u8]) -> BytesMut {
        let mut out = BytesMut::new();
        if self.tasks.is_empty() {
            return out;
        }
        let mut latest = 0;
        for record in wire::records(records) {
            match wire::kind_of(record) {
                kind::SAMPLE => {
                    if let Some(SampleIdTrailer { tid, time, .. }) =
                        SampleIdTrailer::of_sample(record)
                    {
                        self.tasks.replay_thread(tid, &mut out);
                        latest = time;
                    }
                }
                // The id is in use again.
                kind::FORK | kind::COMM => {
                    if let Some(
                        Record::Fork(ForkExitRecord { tid, .. }) | Record::Comm(Comm { tid, .. }),
                    ) = Record::side_band(record)
                    {
                        self.tasks.forget(tid);
                    }
                }
                _ => {}
            }
        }
        if latest > self.until {
            self.tasks = Tasks::default();
        }
        out
    }
}
