//! One file of a recording: the only one, a rotated one, or a snapshot.

use anyhow::Result;
use bytes::BytesMut;

use super::{Compression, OutputMonitor, ShortWrite};
use crate::perfdata::{
    ClockData, FileDescription, FileWriter, SampleIdTrailer, SynthesizedTimes, encode, wire,
};
use crate::safe_path::{PRIVATE, SafePath, TemporaryFile};

/// The size of a `PERF_RECORD_LOST`.
const LOST_LEN: usize = 56;

pub(super) struct RecordingFile {
    pub writer: FileWriter,
    synthesized_times: SynthesizedTimes,
    compression: Compression,
    monitor: OutputMonitor,
    /// The size that the monitor knows of.
    counted: u64,
}

impl RecordingFile {
    /// A valid recording under a hidden name, which begins with the records in `opening`.
    pub fn draft<'a>(
        location: &'a SafePath,
        mut description: FileDescription,
        opening: &[u8],
        copy_limit: u64,
        monitor: &OutputMonitor,
    ) -> Result<(TemporaryFile<'a>, Self)> {
        // The wall clock may have been set since the last file began.
        description.metadata.clock = description.metadata.clock.map(|_| ClockData::now());
        let (draft, file) = location.draft(PRIVATE)?;
        let mut recording = Self {
            synthesized_times: SynthesizedTimes::default(),
            compression: Compression::new(&description)?,
            writer: FileWriter::create(file, description)?,
            monitor: monitor.clone(),
            counted: 0,
        };
        recording.writer.limit_copy(copy_limit);
        recording.append(opening).map_err(|short| short.error)?;
        Ok((draft, recording))
    }

    pub fn append(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        let writer = &mut self.writer;
        let records = self.synthesized_times.stamp(records);
        let result = self
            .compression
            .send(&records, |bytes| writer.append(bytes));
        self.monitor.count(writer.size() - self.counted);
        self.counted = writer.size();
        result
    }

    pub fn end_round(&mut self) -> Result<(), ShortWrite> {
        self.writer.append(&wire::ROUND)?;
        self.synthesized_times.end_round();
        Ok(())
    }

    /// Completes the file, even on a full disk, with `losses` as counts by the event's id. Those
    /// that it has no room or no event for are added up under the first event.
    pub fn finish(&mut self, losses: &[(u64, u64)]) -> std::io::Result<()> {
        let (mut records, mut rest, time) = (BytesMut::new(), 0, ClockData::now().time);
        let nobody = SampleIdTrailer::new(-1, -1, time);
        let origin = |id| SampleIdTrailer { id, ..nobody };
        let events = &self.writer.description().events;
        for &(id, count) in losses {
            let fits = records.len() + 2 * LOST_LEN <= FileWriter::LAST_ROOM;
            match fits && events.iter().any(|event| event.ids.contains(&id)) {
                true => encode::lost(&mut records, count, origin(id)),
                false => rest += count,
            }
        }
        if rest > 0 {
            encode::lost(&mut records, rest, origin(0));
        }
        self.writer.append_last(&records)?;
        self.writer.finish()
    }
}
