//! Writes the seekable layout so that the file is valid after every single system call.
//!
//! ```text
//! header | spare header and table | description | data ... | table | ... | late description
//! ```
//!
//! Readers find the table of features at the end of the data. A checkpoint appends a table and then
//! rewrites the header, so nothing that the old header refers to is touched until the new one is in
//! place. The old table stays inside the data, where its first entry reads as the header of a record
//! that everybody skips.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IoSlice, Seek};
use std::os::unix::fs::FileExt;

use bytes::{BufMut, BytesMut};
use zerocopy::IntoBytes;

use super::header::{Header, MAGIC, SECTION_LEN, Section};
use super::wire::{self, kind};
use super::{Attr, BuildIdEntry, Description, EventDesc, features, sections, spare};

/// Written after all data, so that even on a full disk there is room for a checkpoint's table, the
/// last records and the final table.
const RESERVE: &[u8] = &[0; 2 * MAX_TABLE + FileWriter::LAST_ROOM];
const MAX_TABLE: usize = 320;
/// A late description is parked at least this far ahead of the data, beyond a hole.
const MIN_GAP: u64 = 4 << 20;

/// Only the first `written` bytes, which are whole records, got out.
#[derive(Debug)]
pub struct Short {
    pub written: usize,
    pub error: io::Error,
}

impl Short {
    /// The same failure in a longer write, whose first `earlier` bytes had already got out.
    pub fn after(self, earlier: usize) -> Self {
        let written = earlier + self.written;
        Self { written, ..self }
    }
}

/// Where the parts of a description are.
#[derive(Clone, Default)]
struct Index {
    attrs: Section,
    features: BTreeMap<u32, Section>,
}

impl Index {
    fn header(&self, data: Section, unfinished: bool) -> Header {
        let bits = self.features.keys().map(|feature| 1 << feature);
        let unfinished = u64::from(unfinished) << features::UNFINISHED;
        Header {
            magic: MAGIC,
            len: Header::LEN,
            attr_entry_len: Attr::SIZE as u64 + SECTION_LEN,
            attrs: self.attrs,
            data,
            unused: Section::default(),
            features: [bits.sum::<u64>() | unfinished, 0, 0, 0],
        }
    }

    fn table(&self, unfinished: bool) -> Vec<u8> {
        let len = (1 + self.features.len() as u16) * SECTION_LEN as u16;
        let disguise = Section {
            offset: u64::from_le_bytes(wire::header(kind::EVENT_TYPE, 0, len)),
            len: 0,
        };
        let entries = unfinished.then_some(&disguise).into_iter();
        let entries = entries.chain(self.features.values());
        entries.flat_map(Section::as_bytes).copied().collect()
    }
}

/// Bytes that are destined for `offset` in the file.
struct Block {
    offset: u64,
    bytes: BytesMut,
}

impl Block {
    fn at(offset: u64) -> Self {
        let bytes = BytesMut::new();
        Self { offset, bytes }
    }

    fn extent(&self) -> Section {
        let (offset, len) = (self.offset, self.bytes.len() as u64);
        Section { offset, len }
    }

    fn add(&mut self, bytes: &[u8]) -> Section {
        let (offset, len) = (self.extent().end(), bytes.len() as u64);
        self.bytes.put_slice(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        Section { offset, len }
    }

    fn describe(offset: u64, description: &Description) -> (Self, Index) {
        let mut block = Self::at(offset);
        let mut attrs = BytesMut::new();
        for event in &description.events {
            sections::put_attr(&mut attrs, &event.attr);
            attrs.put_slice(block.add(event.ids.as_bytes()).as_bytes());
        }
        let attrs = block.add(&attrs);
        let sections = description.sections().into_iter();
        let features = sections.map(|(feature, bytes)| (feature, block.add(&bytes)));
        let features = features.collect();
        (block, Index { attrs, features })
    }
}

pub struct FileWriter {
    file: File,
    description: Description,
    index: Index,
    data_start: u64,
    /// Where the next record goes.
    end: u64,
    /// The description that replaced the one in front, once events have been added.
    parked: Option<Section>,
    unpublished: bool,
    /// Where the last checkpoint's table is.
    table: u64,
}

impl FileWriter {
    /// The most bytes that [`FileWriter::append_last`] has room for on a full disk.
    pub const LAST_ROOM: usize = 448;

    /// Makes the empty `file` a recording without records.
    pub fn create(file: File, description: Description) -> io::Result<Self> {
        let spare_table = 2 * Header::LEN;
        let (block, index) = Block::describe(spare_table + MAX_TABLE as u64, &description);
        let spare = index.header(Section::default(), false);
        file.write_all_at(spare.as_bytes(), Header::LEN)?;
        file.write_all_at(&index.table(false), spare_table)?;
        file.write_all_at(&block.bytes, block.offset)?;
        let mut writer = Self {
            file,
            description,
            index,
            data_start: block.extent().end(),
            end: block.extent().end(),
            parked: None,
            unpublished: false,
            table: 0,
        };
        // perf takes a file with no data at all for one that was cut short.
        writer.append(&wire::ROUND).map_err(|short| short.error)?;
        writer.checkpoint()?;
        Ok(writer)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Whether somebody has emptied the file. Its length cannot tell, as the next write restores
    /// that. But the spare header is written only once.
    pub fn was_emptied(&self) -> bool {
        self.lacks(&MAGIC, Header::LEN)
    }

    /// Whether somebody has cut off anything up to the last checkpoint.
    pub fn was_cut(&self) -> bool {
        self.was_emptied() || self.lacks(&kind::EVENT_TYPE.to_le_bytes(), self.table)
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
    pub fn append(&mut self, records: &[u8]) -> Result<(), Short> {
        let room = self.make_room(records.len() as u64);
        room.map_err(|error| Short { written: 0, error })?;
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
    fn write_with_reserve(&self, records: &[u8]) -> Result<(), Short> {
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
            return Err(Short { written, error });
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
            true => self.publish(self.index.clone(), true),
            false => Ok(()),
        }
    }

    fn publish(&mut self, index: Index, unfinished: bool) -> io::Result<()> {
        let (offset, len) = (self.data_start, self.end - self.data_start);
        let header = index.header(Section { offset, len }, unfinished);
        let table = index.table(unfinished);
        debug_assert!(table.len() <= MAX_TABLE);
        self.file.write_all_at(&table, self.end)?;
        self.file.write_all_at(header.as_bytes(), 0)?;
        self.table = self.end;
        self.end += table.len() as u64;
        self.index = index;
        self.unpublished = false;
        Ok(())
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
        self.park(0).inspect_err(|_| {
            self.end = end;
            self.description.events = before;
        })
    }

    /// They are written when the file is finished.
    pub fn set_build_ids(&mut self, build_ids: Vec<BuildIdEntry>) {
        self.description.metadata.build_ids = build_ids;
    }

    /// Moves a parked description out of the way of the next `len` bytes.
    #[inline]
    fn make_room(&mut self, len: u64) -> io::Result<()> {
        match self.parked {
            Some(at) if self.end + len + 2 * RESERVE.len() as u64 > at.offset => self.park(len),
            _ => Ok(()),
        }
    }

    /// Writes the description well ahead of the next `len` bytes. No record could hold it, and the
    /// gap keeps the cost of moving it a small share of all that is written.
    fn park(&mut self, len: u64) -> io::Result<()> {
        let size = Block::describe(0, &self.description).0.extent().len;
        let mut offset = (self.end + len + MIN_GAP.max(32 * size)).next_multiple_of(8);
        if let Some(old) = self.parked
            && offset < old.end()
            && old.offset < offset + size
        {
            offset = old.end();
        }
        let (block, index) = Block::describe(offset, &self.description);
        self.file.write_all_at(&block.bytes, offset)?;
        self.publish(index, true)?;
        self.parked = Some(block.extent());
        Ok(())
    }

    /// Gives the file a plain table and cuts off what is spare. Nothing may be written afterwards.
    ///
    /// If the disk is full, the file is finished without its latest build ids.
    pub fn finish(&mut self) -> io::Result<()> {
        let (extent, index) = self.write_closing_block().unwrap_or_else(|error| {
            log::debug!("the file is finished without its closing sections: {error}");
            (self.parked.unwrap_or_default(), self.index.clone())
        });
        self.publish(index, false)?;
        self.file.set_len(extent.end().max(self.end))
    }

    /// Writes, just beyond the final table, what the description in front does not say.
    fn write_closing_block(&mut self) -> io::Result<(Section, Index)> {
        self.make_room(self.closing_block().0.extent().len)?;
        let (block, index) = self.closing_block();
        self.file.write_all_at(&block.bytes, block.offset)?;
        let mut extent = block.extent();
        if extent.len == 0 {
            extent = Section::default();
        }
        Ok((extent, index))
    }

    fn closing_block(&self) -> (Block, Index) {
        let offset = self.end + MAX_TABLE as u64;
        if self.parked.is_some() {
            return Block::describe(offset, &self.description);
        }
        let (mut block, mut index) = (Block::at(offset), self.index.clone());
        let build_ids = sections::build_ids(&self.description.metadata.build_ids, 0);
        if !build_ids.is_empty() {
            let section = block.add(&build_ids);
            index.features.insert(features::BUILD_ID, section);
        }
        (block, index)
    }
}
