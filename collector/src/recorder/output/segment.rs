//! One file of a recording: the only one, a rotated one, or a snapshot.

use anyhow::Result;

use super::{Monitor, Packing, Short};
use crate::perfdata::{ClockData, Description, FileWriter};
use crate::place::{Draft, PRIVATE, Place};

pub(super) struct Segment {
    pub writer: FileWriter,
    packing: Packing,
    monitor: Monitor,
    /// The size that the monitor knows of.
    counted: u64,
}

impl Segment {
    /// A valid recording under a hidden name, which begins with the records in `opening`.
    pub fn draft<'a>(
        place: &'a Place,
        mut description: Description,
        opening: &[u8],
        monitor: &Monitor,
    ) -> Result<(Draft<'a>, Self)> {
        // The wall clock may have been set since the last file began.
        description.metadata.clock = description.metadata.clock.map(|_| ClockData::now());
        let (draft, file) = place.draft(PRIVATE)?;
        let mut segment = Self {
            packing: Packing::new(&description)?,
            writer: FileWriter::create(file, description)?,
            monitor: monitor.clone(),
            counted: 0,
        };
        segment.append(opening).map_err(|short| short.error)?;
        Ok((draft, segment))
    }

    pub fn append(&mut self, records: &[u8]) -> Result<(), Short> {
        let writer = &mut self.writer;
        let result = self.packing.send(records, |bytes| writer.append(bytes));
        self.monitor.count(writer.size() - self.counted);
        self.counted = writer.size();
        result
    }
}
