//! Reads a file of names as it grows, and again when it has been rewritten.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use anyhow::Result;

use super::formats::{NameFormat, NameParser};
use crate::perfdata::{ClockData, CodeNames};

/// The most that one round reads of one file.
const CHUNK: u64 = 1 << 20;
/// How many of the last bytes read must be unchanged for the file to have only grown.
const CHECKED: usize = 256;

pub struct GrowingFile {
    file: File,
    parser: NameParser,
    /// Of the first line or record that has not been taken.
    offset: u64,
    /// The last bytes that were read, and their offset.
    tail: (Vec<u8>, u64),
    /// Its size and time when it was last read to its end.
    seen: Option<(u64, SystemTime)>,
    /// When it last had something new.
    changed: u64,
    /// It is being written anew, so all its lines hold from one time.
    is_rewritten: bool,
    has_failed: bool,
}

impl GrowingFile {
    /// What it holds now is valid from `since` at the earliest.
    pub fn new(file: File, format: NameFormat, pid: i32, since: u64) -> Self {
        Self {
            file,
            parser: NameParser::new(format, pid, since),
            offset: 0,
            tail: (Vec::new(), 0),
            seen: None,
            changed: since,
            is_rewritten: false,
            has_failed: false,
        }
    }

    pub fn is(&self, other: &Metadata) -> bool {
        let own = self.file.metadata();
        own.is_ok_and(|own| (own.dev(), own.ino()) == (other.dev(), other.ino()))
    }

    pub fn replace(&mut self, file: File) {
        (self.file, self.has_failed) = (file, false);
        self.rewind();
    }

    /// A map that is written anew, as the JVM's is, speaks for all the time since the one before.
    fn rewind(&mut self) {
        (self.offset, self.tail, self.seen) = (0, (Vec::new(), 0), None);
        self.is_rewritten = true;
        self.parser.restart(self.changed + 1);
    }

    /// Adds the names in its next part, and tells whether there is more. After an error it gives none.
    pub fn read(&mut self, names: &CodeNames, is_last: bool) -> Result<bool> {
        if self.has_failed {
            return Ok(false);
        }
        (self.read_chunk(names, is_last)).inspect_err(|_| self.has_failed = true)
    }

    fn read_chunk(&mut self, names: &CodeNames, is_last: bool) -> Result<bool> {
        let now = ClockData::now().time;
        let status = self.file.metadata()?;
        let (size, state) = (status.len(), (status.len(), status.modified()?));
        if self.seen == Some(state) && !is_last {
            self.is_rewritten &= size == 0;
        } else {
            let has_not_grown = |seen: (u64, _)| seen != state && seen.0 >= size;
            if self.seen.is_some_and(has_not_grown) || !self.has_its_tail() {
                self.rewind();
            }
            let mut chunk = vec![0; size.saturating_sub(self.offset).min(CHUNK) as usize];
            let len = self.file.read_at(&mut chunk, self.offset)?;
            let (has_more, chunk) = (len > 0 && self.offset + (len as u64) < size, &chunk[..len]);
            if len > 0 {
                let start = len.saturating_sub(CHECKED);
                self.tail = (chunk[start..].to_vec(), self.offset + start as u64);
                self.changed = now;
            }
            let taken = self.parser.take(chunk, is_last && !has_more, names)?;
            self.offset += taken;
            // A jitdump that was made large in advance has only zeroes from here on.
            let has_more = has_more && taken > 0;
            self.seen = (!has_more).then_some(state);
            if has_more {
                return Ok(true);
            }
        }
        if !self.is_rewritten {
            self.parser.caught_up(now);
        }
        Ok(false)
    }

    fn has_its_tail(&self) -> bool {
        let (tail, offset) = &self.tail;
        let mut now = vec![0; tail.len()];
        self.file.read_exact_at(&mut now, *offset).is_ok() && now == *tail
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_map_is_followed_through_partial_lines_and_a_rewrite() {
        let (mut map, names) = (
            tempfile::NamedTempFile::new().unwrap(),
            CodeNames::default(),
        );
        let mut file = GrowingFile::new(map.reopen().unwrap(), NameFormat::PerfMap, 7, 1);
        let mut read = |is_last| {
            assert!(!file.read(&names, is_last).unwrap());
            ClockData::now().time
        };
        let name = |address, time| Some(names.find(7, address, time)?.function.to_vec());

        map.write_all(b"\xef\xbb\xbf100 10 first\r\n\njunk\n200 10 sec")
            .unwrap();
        let early = read(false);
        assert_eq!(name(0x200, early), None);
        read(false);
        map.write_all(b"ond\n100 10 third\n").unwrap();
        let later = read(false);
        assert_eq!(name(0x100, early).unwrap(), b"first");
        assert_eq!(name(0x100, later).unwrap(), b"third");
        assert_eq!(name(0x200, early).unwrap(), b"second");

        let longer = "300 10 a name that makes the new file longer than the old one\n200 10 last";
        std::fs::write(&map, longer).unwrap();
        let last = read(true);
        assert!(name(0x300, last).is_some());
        assert_eq!(name(0x200, early).unwrap(), b"second");
        assert_eq!(name(0x200, last).unwrap(), b"last");
    }

    #[test]
    fn a_jitdump_is_read_only_as_far_as_its_records_go() {
        let (mut dump, names) = (tempfile::tempfile().unwrap(), CodeNames::default());
        dump.write_all(b"DTiJ\x01\0\0\0\x28").unwrap();
        dump.set_len(4 * CHUNK).unwrap();
        let mut file = GrowingFile::new(dump, NameFormat::JitDump, 7, 1);
        for is_last in [false, true] {
            assert!((0..2).any(|_| !file.read(&names, is_last).unwrap()));
        }
    }

    #[test]
    fn a_huge_file_without_names_is_given_up() {
        let (map, names) = (tempfile::tempfile().unwrap(), CodeNames::default());
        map.set_len(1 << 40).unwrap();
        let mut file = GrowingFile::new(map, NameFormat::PerfMap, 7, 1);
        assert!((0..4).any(|_| file.read(&names, false).is_err()));
        assert!(!file.read(&names, false).unwrap());
    }
}
