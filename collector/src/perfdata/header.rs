//! The header of the seekable layout, and the loading of the sections that it points to.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::catalog::{FileEvents, MIN_ATTR_LEN, parse_attr};
use super::features;
use super::wire::{self, kind};

pub(super) const MAGIC: [u8; 8] = *b"PERFILE2";
/// The magic and a size, which is all the header that the pipe layout has.
pub(super) const PIPE_HEADER_LEN: usize = 16;
pub(super) const SECTION_LEN: u64 = size_of::<FileSection>() as u64;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
pub(super) struct FileSection {
    pub offset: u64,
    pub len: u64,
}

impl FileSection {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.len)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub(super) struct FileHeader {
    pub magic: [u8; 8],
    pub len: u64,
    /// The size of an attr and the section of its ids.
    pub attr_entry_len: u64,
    pub attrs: FileSection,
    pub data: FileSection,
    /// Obsolete. We keep [`FileHeader::UNFINISHED`] here.
    pub event_types: FileSection,
    /// A bit for each entry of the table that follows the data.
    pub features: [u64; 4],
}

impl FileHeader {
    pub const LEN: u64 = size_of::<Self>() as u64;

    /// Marks our unfinished files: an empty `event_types` at an offset that perf never uses.
    pub const UNFINISHED: FileSection = FileSection {
        offset: Self::LEN,
        len: 0,
    };

    /// Whether we are still recording, or were killed. Our first release set the reserved bit alone.
    fn is_unfinished(&self) -> bool {
        self.event_types == Self::UNFINISHED || self.has(features::RESERVED)
    }

    fn features(&self) -> impl Iterator<Item = u32> {
        (0..256).filter(|&bit| self.has(bit))
    }

    fn has(&self, feature: u32) -> bool {
        self.features[feature as usize / 64] >> (feature % 64) & 1 != 0
    }
}

#[derive(PartialEq)]
pub(super) enum FileLayout {
    Seekable,
    Pipe,
}

/// Tells the layout from the first bytes, or names what else they are.
pub(super) fn identify(start: &[u8]) -> Result<FileLayout> {
    ensure!(!start.is_empty(), "it is empty");
    match start.first_chunk() {
        Some(&MAGIC) => {}
        Some(b"2ELIFREP") => bail!("it is from a big-endian machine, which is not supported"),
        Some(b"PERFFILE") => bail!("it is in perf's first format, which is not supported"),
        None if MAGIC.starts_with(start) => {}
        _ => bail!("it is not a perf.data recording"),
    }
    let len = start.get(8..PIPE_HEADER_LEN);
    match len.context("it is truncated inside its header")? {
        len if len == (PIPE_HEADER_LEN as u64).to_le_bytes() => Ok(FileLayout::Pipe),
        _ => Ok(FileLayout::Seekable),
    }
}

/// A file whose sections are read only if it holds them.
struct SectionReader<'a> {
    file: &'a File,
    file_len: u64,
    /// Sections do not overlap, so together they are no larger than the file.
    budget: u64,
}

impl SectionReader<'_> {
    fn read(&mut self, section: FileSection) -> io::Result<Option<Vec<u8>>> {
        if section.len > 0 && (section.end() > self.file_len || section.len > self.budget) {
            return Ok(None);
        }
        self.budget -= section.len;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(section.len as usize)?;
        bytes.resize(section.len as usize, 0);
        self.file.read_exact_at(&mut bytes, section.offset)?;
        Ok(Some(bytes))
    }

    fn header_at(&mut self, offset: u64) -> io::Result<Option<FileHeader>> {
        let len = FileHeader::LEN;
        let bytes = self.read(FileSection { offset, len })?;
        let header = bytes.and_then(|bytes| FileHeader::read_from_bytes(&bytes).ok());
        Ok(header.filter(|header| header.magic == MAGIC))
    }

    fn events(&mut self, header: &FileHeader, catalog: &mut FileEvents) -> io::Result<bool> {
        let attr_len = header.attr_entry_len.saturating_sub(SECTION_LEN) as usize;
        let entries = self.read(header.attrs)?;
        let whole = header.attrs.len.is_multiple_of(header.attr_entry_len);
        let Some(entries) = entries.filter(|_| whole && attr_len >= MIN_ATTR_LEN) else {
            return Ok(false);
        };
        for entry in entries.chunks_exact(header.attr_entry_len as usize) {
            let (attr, ids) = entry.split_at(attr_len);
            let Some(ids) = self.read(FileSection::read_from_bytes(ids).unwrap_or_default())?
            else {
                return Ok(false);
            };
            catalog.add(parse_attr(attr), &ids);
        }
        Ok(true)
    }

    /// Reads the features in the table at `offset`, and tells whether they were all there.
    fn features(
        &mut self,
        header: &FileHeader,
        offset: u64,
        into: &mut FileEvents,
    ) -> io::Result<bool> {
        let len = header.features().count() as u64 * SECTION_LEN;
        let Some(table) = self.read(FileSection { offset, len })? else {
            return Ok(false);
        };
        let mut whole = true;
        for (feature, entry) in header.features().zip(table.chunks(SECTION_LEN as usize)) {
            let section = FileSection::read_from_bytes(entry).unwrap_or_default();
            if header.is_unfinished() && is_retired(entry) {
                continue;
            }
            if !features::is_understood(feature) {
                whole &= section.end() <= self.file_len;
            } else if let Some(bytes) = self.read(section)? {
                features::parse(into, feature, &bytes);
            } else {
                whole = false;
            }
        }
        Ok(whole)
    }
}

/// Whether a later checkpoint has made this entry of a table the header of a record.
fn is_retired(entry: &[u8]) -> bool {
    wire::kind_of(entry) == kind::EVENT_TYPE && wire::len_of(entry) != Some(0)
}

pub(super) struct LoadedHeader {
    pub catalog: FileEvents,
    /// The part of the data that the file holds.
    pub data: FileSection,
    pub truncated: bool,
    /// Further records are in files beside this one.
    pub has_siblings: bool,
}

pub(super) fn load(file: &File) -> Result<LoadedHeader> {
    let sections = || -> io::Result<SectionReader> {
        let file_len = file.metadata()?.len();
        Ok(SectionReader {
            file,
            file_len,
            budget: file_len,
        })
    };
    let header = sections()?.header_at(0)?;
    let header = header.context("it is truncated inside its header")?;
    // The length is taken after the header, since a file that is being recorded only grows.
    let mut main = sections()?;
    let mut catalog = FileEvents::default();
    let mut has_events = main.events(&header, &mut catalog)?;
    let mut data = header.data;
    let mut truncated = false;
    if data.len == 0 {
        // perf states the size of the data, and writes the features, only as it exits.
        data.len = u64::MAX;
        catalog.warn("it is unfinished: perf is still recording, or was killed");
    } else {
        truncated = !has_events || !main.features(&header, data.end(), &mut catalog)?;
        truncated |= data.end() > main.file_len;
        if header.is_unfinished() {
            catalog.warn(
                "it is unfinished: the recording is still running, or was killed; it is read up \
                 to its last checkpoint",
            );
        }
    }
    // Our files start with a spare header and table, which describe the events of that moment.
    if truncated && let Some(spare) = sections()?.header_at(FileHeader::LEN)? {
        let mut front = sections()?;
        catalog = FileEvents::default();
        has_events = front.events(&spare, &mut catalog)?;
        front.features(&spare, 2 * FileHeader::LEN, &mut catalog)?;
    }
    ensure!(
        has_events,
        "it is truncated or damaged in its list of events"
    );
    data.offset = data.offset.min(main.file_len);
    data.len = data.len.min(main.file_len - data.offset);
    Ok(LoadedHeader {
        catalog,
        data,
        truncated,
        has_siblings: header.has(features::DIR_FORMAT),
    })
}
