//! Timestamps the `PERF_RECORD_COMM` and `MMAP2` that are synthesized from procfs in mid-recording.
//!
//! They are made with the time 0, which perf applies at once, ahead of all that it still holds for
//! sorting. samply sorts them like any record, and complains that time ran backwards. So they get
//! the newest time that a reader has flushed. In perf that has the same effect as 0, and it is in
//! order for every reader.

use std::borrow::Cow;

use super::attr::sample::COMMON;
use super::wire::{self, kind};

/// How far the time is from the end of a trailer of [`COMMON`]: the CPU and the id follow it.
const TIME_FROM_END: usize = 24;

/// Follows a recording's records as a reader's sorter will.
#[derive(Default)]
pub struct SynthesizedTimes {
    newest: u64,
    /// The newest time when the last `FINISHED_ROUND` came.
    last_round: u64,
    /// The same for the round before it. A reader has delivered everything up to this time.
    delivered: u64,
}

impl SynthesizedTimes {
    /// The next `records` of the recording, with no time of 0 once a reader is past it.
    pub fn stamp<'a>(&mut self, records: &'a [u8]) -> Cow<'a, [u8]> {
        let (mut stamped, mut end) = (Cow::Borrowed(records), 0);
        for record in wire::records(records) {
            end += record.len();
            let time = match wire::kind_of(record) {
                kind::SAMPLE => super::sample::time_of(record, COMMON),
                kind::FINISHED_ROUND => {
                    self.end_round();
                    continue;
                }
                kind::ATTR.. => continue,
                _ if record.len() < wire::HEADER_LEN + TIME_FROM_END => continue,
                kind => {
                    let time = records[end - TIME_FROM_END..].first_chunk();
                    let time = time.map_or(0, |&time| u64::from_le_bytes(time));
                    // A `LOST_SAMPLES` of time 0 is a summary, and must stay one.
                    if time == 0 && self.delivered > 0 && kind != kind::LOST_SAMPLES {
                        let field = &mut stamped.to_mut()[end - TIME_FROM_END..][..8];
                        field.copy_from_slice(&self.delivered.to_le_bytes());
                    }
                    time
                }
            };
            self.newest = self.newest.max(time);
        }
        stamped
    }

    /// Call it for a `FINISHED_ROUND` that does not pass through [`SynthesizedTimes::stamp`].
    pub fn end_round(&mut self) {
        self.delivered = std::mem::replace(&mut self.last_round, self.newest);
    }
}

#[cfg(test)]
mod tests {
    use bytes::{BufMut, BytesMut};
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::testing::{description, hit, seeded, tracepoint};
    use crate::perfdata::{Comm, Reader, Record, encode, stream};

    /// The time of each record as it is delivered, and its number.
    fn delivered(records: &[u8]) -> (Vec<u64>, Vec<u64>) {
        let opening = stream::opening(&description(vec![tracepoint(1)]));
        let bytes = std::io::Cursor::new([&opening[..], records].concat());
        let (mut reader, mut found) = (Reader::from_stream(bytes).unwrap(), Vec::new());
        while let Some(record) = reader.next_record().unwrap() {
            found.push(match &record {
                Record::Sample(sample) => (sample.time, sample.ip),
                Record::Comm(comm) => (comm.origin.time, comm.tid as u64),
                _ => unreachable!(),
            });
        }
        found.into_iter().unzip()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn stamps_keep_the_order_and_never_run_backwards(rounds in prop::collection::vec(prop::collection::vec(prop::option::of(0..20u64), 0..8), 0..8)) {
            let (mut records, mut n) = (BytesMut::new(), 0);
            for (round, times) in (0..).zip(rounds) {
                for time in times {
                    n += 1;
                    match time {
                        Some(time) => hit(&mut records, 1, 1 + round * 10 + time, n),
                        None => encode::comm(&mut records, &Comm { tid: n as i32, ..Comm::default() }),
                    }
                }
                records.put_slice(&wire::ROUND);
            }
            let (times, order) = delivered(&SynthesizedTimes::default().stamp(&records));
            prop_assert!(times.is_sorted());
            prop_assert_eq!(order, delivered(&records).1);
        }
    }
}
