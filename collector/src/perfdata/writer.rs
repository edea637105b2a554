//! Writes the seekable layout so that the file is valid after every single system call.
//!
//! ```text
//! running:  header | spare header and table | description | data ... | table | ... | late description
//! finished: header | spare header and table | description | data ... | table | features
//! ```
//!
//! Readers find the table of features at the end of the data. A checkpoint appends a table and then
//! rewrites the header. The old table is then inside the data, so its first eight bytes must become
//! the header of a record that everybody skips. Neither change is valid without the other (perf 7
//! checks every entry of a table), so one system call makes both.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSlice, Seek};
use std::os::unix::fs::FileExt;

use bytes::{BufMut, BytesMut};
use zerocopy::IntoBytes;

use super::header::{FileHeader, FileSection, MAGIC, SECTION_LEN};
use super::sections::FeatureSections;
use super::wire::{self, kind};
use super::{Attr, BuildIdEntry, EventDesc, FileDescription, features, sections, spare};
use crate::kernel::scatter;

/// Written after all data, so that even on a full disk there is room for a checkpoint's table, the
/// last records and the final table.
const RESERVE: &[u8] = &[0; 2 * MAX_TABLE + FileWriter::LAST_ROOM];
const MAX_TABLE: usize = 320;
const SPARE_TABLE: u64 = 2 * FileHeader::LEN;
/// Where a checkpoint puts the header of a record and the file's, to copy them to their places.
const STAGING: u64 = SPARE_TABLE + MAX_TABLE as u64;
const FRONT_DESCRIPTION: u64 = STAGING + wire::HEADER_LEN as u64 + FileHeader::LEN;
/// A late description is written at least this far ahead of the data, beyond a hole.
const MIN_GAP: u64 = 4 << 20;

/// Only the first `written` bytes, which are whole records, got out.
#[derive(Debug)]
pub struct ShortWrite {
    pub written: usize,
    pub error: io::Error,
}

impl ShortWrite {
    /// The same failure in a longer write, whose first `earlier` bytes had already got out.
    pub fn after(self, earlier: usize) -> Self {
        let written = earlier + self.written;
        Self { written, ..self }
    }
}

/// Where the parts of a description are.
#[derive(Clone, Default)]
struct DescriptionOffsets {
    attrs: FileSection,
    features: BTreeMap<u32, FileSection>,
}

#[derive(Clone, Copy, PartialEq)]
enum FileState {
    Unfinished,
    Finished,
}

impl DescriptionOffsets {
    /// The entries of the table, by feature.
    ///
    /// The next checkpoint overwrites the first, perhaps just as a reader gets to it. perf cannot do
    /// without the tracing data, so the reserved feature goes before that. It is not always there,
    /// because quipper does not count its entry.
    fn entries(&self, progress: FileState) -> impl Iterator<Item = (u32, FileSection)> {
        let reserved = progress == FileState::Unfinished
            && self.features.contains_key(&features::TRACING_DATA);
        let reserved = reserved.then_some((features::RESERVED, FileHeader::UNFINISHED));
        reserved.into_iter().chain(self.features.clone())
    }

    fn header(&self, data: FileSection, progress: FileState) -> FileHeader {
        let bits = self.entries(progress).map(|(feature, _)| 1 << feature);
        FileHeader {
            magic: MAGIC,
            len: FileHeader::LEN,
            attr_entry_len: Attr::SIZE as u64 + SECTION_LEN,
            attrs: self.attrs,
            data,
            event_types: match progress {
                FileState::Unfinished => FileHeader::UNFINISHED,
                FileState::Finished => FileSection::default(),
            },
            features: [bits.sum(), 0, 0, 0],
        }
    }

    fn table(&self, progress: FileState) -> Vec<u8> {
        let entries: Vec<_> = self.entries(progress).map(|(_, entry)| entry).collect();
        entries.as_bytes().to_vec()
    }
}

/// The table that the header refers to.
#[derive(Clone, Copy)]
struct FeatureTable {
    extent: FileSection,
    first_word: [u8; 8],
}

/// Bytes that are destined for `offset` in the file.
struct PendingWrite {
    offset: u64,
    bytes: BytesMut,
}

impl PendingWrite {
    fn at(offset: u64) -> Self {
        let bytes = BytesMut::new();
        Self { offset, bytes }
    }

    fn extent(&self) -> FileSection {
        let (offset, len) = (self.offset, self.bytes.len() as u64);
        FileSection { offset, len }
    }

    fn add(&mut self, bytes: &[u8]) -> FileSection {
        let (offset, len) = (self.extent().end(), bytes.len() as u64);
        self.bytes.put_slice(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        FileSection { offset, len }
    }

    fn add_attrs(&mut self, events: &[EventDesc]) -> FileSection {
        let mut attrs = BytesMut::new();
        for event in events {
            sections::put_attr(&mut attrs, &event.attr);
            attrs.put_slice(self.add(event.ids.as_bytes()).as_bytes());
        }
        self.add(&attrs)
    }

    fn add_features(&mut self, sections: FeatureSections) -> BTreeMap<u32, FileSection> {
        let sections = sections.into_iter();
        sections
            .map(|(feature, bytes)| (feature, self.add(&bytes)))
            .collect()
    }

    fn describe(offset: u64, description: &FileDescription) -> (Self, DescriptionOffsets) {
        let mut block = Self::at(offset);
        let attrs = block.add_attrs(&description.events);
        let features = block.add_features(description.sections());
        (block, DescriptionOffsets { attrs, features })
    }
}

pub struct FileWriter {
    file: File,
    description: FileDescription,
    index: DescriptionOffsets,
    data_start: u64,
    /// Where the next record goes.
    end: u64,
    /// The description that replaced the one in front, once events have been added.
    late_description: Option<FileSection>,
    unpublished: bool,
    table: Option<FeatureTable>,
    /// Features that are longer than this stay in front when the file is finished.
    copy_limit: u64,
}

impl FileWriter {
    /// The most bytes that [`FileWriter::append_last`] has room for on a full disk.
    pub const LAST_ROOM: usize = 448;

    /// Makes the empty `file` a recording without records.
    pub fn create(file: File, description: FileDescription) -> io::Result<Self> {
        let (block, index) = PendingWrite::describe(FRONT_DESCRIPTION, &description);
        let spare = index.header(FileSection::default(), FileState::Finished);
        file.write_all_at(spare.as_bytes(), FileHeader::LEN)?;
        file.write_all_at(&index.table(FileState::Finished), SPARE_TABLE)?;
        file.write_all_at(&block.bytes, block.offset)?;
        let mut writer = Self {
            file,
            description,
            index,
            data_start: block.extent().end(),
            end: block.extent().end(),
            late_description: None,
            unpublished: false,
            table: None,
            copy_limit: u64::MAX,
        };
        // perf takes a file with no data at all for one that was cut short.
        writer.append(&wire::ROUND).map_err(|short| short.error)?;
        writer.checkpoint()?;
        Ok(writer)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn description(&self) -> &FileDescription {
        &self.description
    }

    /// Whether another process has truncated the file to 0. Our next write restores its length, so
    /// this looks for the spare header, which is written only once.
    pub fn was_emptied(&self) -> bool {
        self.lacks(&MAGIC, FileHeader::LEN)
    }

    /// Whether somebody has cut off anything up to the last checkpoint.
    pub fn was_cut(&self) -> bool {
        let lost = |table: FeatureTable| self.lacks(&table.first_word, table.extent.offset);
        self.was_emptied() || self.table.is_some_and(lost)
    }

    fn lacks<const N: usize>(&self, expected: &[u8; N], offset: u64) -> bool {
        let mut found = [0; N];
        self.file.read_at(&mut found, offset).is_ok() && found != *expected
    }

    /// Copies all that it has written to the empty `file`, and goes on there.
    pub fn move_to(&mut self, mut file: File) -> io::Result<()> {
        self.file.rewind()?;
        io::copy(&mut self.file, &mut file)?;
        self.file = file;
        Ok(())
    }

    /// The bytes up to the end of the data.
    pub fn size(&self) -> u64 {
        self.end
    }

    /// Adds whole records, which readers see after the next checkpoint.
    pub fn append(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        let room = self.make_room(records.len() as u64);
        room.map_err(|error| ShortWrite { written: 0, error })?;
        let mut result = self.write_with_reserve(records);
        let mut kept = records.len();
        if let Err(short) = &mut result {
            kept = wire::whole_prefix(records, short.written.saturating_sub(RESERVE.len()));
            short.written = kept;
        }
        self.end += kept as u64;
        self.unpublished |= kept > 0;
        result
    }

    /// Adds records in the room that is kept for them. Only [`FileWriter::finish`] may follow.
    pub fn append_last(&mut self, records: &[u8]) -> io::Result<()> {
        self.file.write_all_at(records, self.end)?;
        self.end += records.len() as u64;
        Ok(())
    }

    /// On failure `written` counts bytes, not yet whole records.
    fn write_with_reserve(&self, records: &[u8]) -> Result<(), ShortWrite> {
        let mut slices = &mut [IoSlice::new(records), IoSlice::new(RESERVE)][..];
        let mut written = 0;
        while !slices.is_empty() {
            let error = match rustix::io::pwritev(&self.file, slices, self.end + written as u64) {
                Ok(0) => io::ErrorKind::WriteZero.into(),
                Ok(len) => {
                    written += len;
                    IoSlice::advance_slices(&mut slices, len);
                    continue;
                }
                Err(rustix::io::Errno::INTR) => continue,
                Err(errno) => errno.into(),
            };
            return Err(ShortWrite { written, error });
        }
        Ok(())
    }

    /// Fails unless the disk has room for `len` more bytes.
    pub fn reserve(&mut self, len: usize) -> io::Result<()> {
        self.make_room(len as u64)?;
        self.file.write_all_at(&vec![0; len], self.end)
    }

    /// Lets readers see all that has been appended. With nothing new it writes nothing.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        match self.unpublished {
            true => self.publish(self.index.clone(), FileState::Unfinished),
            false => Ok(()),
        }
    }

    fn publish(&mut self, index: DescriptionOffsets, progress: FileState) -> io::Result<()> {
        let (offset, len) = (self.data_start, self.end - self.data_start);
        let header = index.header(FileSection { offset, len }, progress);
        let table = index.table(progress);
        debug_assert!(table.len() <= MAX_TABLE);
        self.file.write_all_at(&table, self.end)?;
        self.switch_to(&header)?;
        let (offset, len) = (self.end, table.len() as u64);
        self.table = table.first_chunk().map(|&first_word| FeatureTable {
            extent: FileSection { offset, len },
            first_word,
        });
        self.end += len;
        self.index = index;
        self.unpublished = false;
        Ok(())
    }

    /// Installs `header`, and turns the table of the old one into a record.
    fn switch_to(&mut self, header: &FileHeader) -> io::Result<()> {
        if let Some(FeatureTable { extent, .. }) = self.table {
            let skip = wire::header(kind::EVENT_TYPE, 0, extent.len as u16);
            self.file
                .write_all_at(&[&skip, header.as_bytes()].concat(), STAGING)?;
            let targets = [
                extent.offset..extent.offset + skip.len() as u64,
                0..FileHeader::LEN,
            ];
            if scatter::copy_within(&self.file, STAGING, targets).is_ok() {
                return Ok(());
            }
            // The file cannot be mapped. Between these two writes, only we and perf 6 can read it.
            self.file.write_all_at(&skip, extent.offset)?;
            self.table = Some(FeatureTable {
                extent,
                first_word: skip,
            });
        }
        self.file.write_all_at(header.as_bytes(), 0)
    }

    /// Describes further events, and checkpoints. On failure they are not added.
    pub fn add_events(&mut self, events: &[EventDesc]) -> io::Result<()> {
        let mut spares = BytesMut::new();
        events.iter().for_each(|e| spare::put(&mut spares, e));
        self.make_room(spares.len() as u64)?;
        let written = self.write_with_reserve(&spares);
        written.map_err(|short| short.error)?;
        let (end, before) = (self.end, self.description.events.clone());
        self.end += spares.len() as u64;
        self.description.add_events(events);
        self.write_late_description(0).inspect_err(|_| {
            self.end = end;
            self.description.events = before;
        })
    }

    /// They are written when the file is finished.
    pub fn set_build_ids(&mut self, build_ids: Vec<BuildIdEntry>) {
        self.description.metadata.build_ids = build_ids;
    }

    /// Moves a late description out of the way of the next `len` bytes.
    #[inline]
    fn make_room(&mut self, len: u64) -> io::Result<()> {
        match self.late_description {
            Some(at) if self.end + len + 2 * RESERVE.len() as u64 > at.offset => {
                self.write_late_description(len)
            }
            _ => Ok(()),
        }
    }

    /// Writes the description well ahead of the next `len` bytes. No record could hold it, and the
    /// gap keeps the cost of moving it a small share of all that is written.
    fn write_late_description(&mut self, len: u64) -> io::Result<()> {
        let size = PendingWrite::describe(0, &self.description).0.extent().len;
        let mut offset = (self.end + len + MIN_GAP.max(32 * size)).next_multiple_of(8);
        if let Some(old) = self.late_description
            && offset < old.end()
            && old.offset < offset + size
        {
            offset = old.end();
        }
        let (block, index) = PendingWrite::describe(offset, &self.description);
        self.file.write_all_at(&block.bytes, offset)?;
        self.publish(index, FileState::Unfinished)?;
        self.late_description = Some(block.extent());
        Ok(())
    }

    /// Has [`FileWriter::finish`] write the features a second time only if they are at most this long.
    pub fn limit_copy(&mut self, len: u64) {
        self.copy_limit = len;
    }

    fn features_len(&self) -> u64 {
        let features = self.index.features.values();
        features.map(|section| section.len).sum()
    }

    fn features_stay_in_front(&self) -> bool {
        self.late_description.is_none() && self.features_len() > self.copy_limit
    }

    /// About how many bytes [`FileWriter::finish`] will add.
    pub fn closing_len(&self) -> u64 {
        let table = self.index.features.len() as u64 * SECTION_LEN;
        match self.features_stay_in_front() {
            true => table,
            false => table + self.features_len(),
        }
    }

    /// About how long a finished file with this description and no records is.
    pub fn empty_len(&self) -> u64 {
        let front = self
            .late_description
            .map(|late| FRONT_DESCRIPTION + late.len);
        let copy = Some(self.features_len()).filter(|&len| len <= self.copy_limit);
        front.unwrap_or(self.data_start) + copy.unwrap_or(0)
    }

    /// Puts the features after the table, as perf does and as readers that never seek back need, and
    /// cuts off what is spare. Nothing may be written afterwards.
    ///
    /// If the disk is full, the features stay where they are, without the latest build ids.
    pub fn finish(&mut self) -> io::Result<()> {
        let index = self.write_closing_block().unwrap_or_else(|error| {
            log::debug!("the file is finished without its closing sections: {error}");
            self.index.clone()
        });
        // Perfetto refuses even padding after the last section.
        let last = index.features.values().map(FileSection::end).max();
        self.publish(index, FileState::Finished)?;
        self.file.set_len(last.unwrap_or(0).max(self.end))
    }

    fn write_closing_block(&mut self) -> io::Result<DescriptionOffsets> {
        if self.late_description.is_some() {
            self.make_room(self.closing_block().0.extent().len)?;
        }
        let (block, index) = self.closing_block();
        self.file.write_all_at(&block.bytes, block.offset)?;
        Ok(index)
    }

    /// What follows the final table: the attrs if those in front are outdated, and the features.
    fn closing_block(&self) -> (PendingWrite, DescriptionOffsets) {
        let mut sections = self.description.sections();
        let mut block = PendingWrite::at(self.end + sections.len() as u64 * SECTION_LEN);
        let attrs = match self.late_description {
            Some(_) => block.add_attrs(&self.description.events),
            None => self.index.attrs,
        };
        let mut features = BTreeMap::new();
        if self.features_stay_in_front() {
            features = self.index.features.clone();
            features.retain(|id, _| *id != features::BUILD_ID && sections.remove(id).is_some());
        }
        features.extend(block.add_features(sections));
        (block, DescriptionOffsets { attrs, features })
    }
}
