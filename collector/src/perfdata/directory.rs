//! The directory that `perf record --threads` makes.
//!
//! Its file `data` has the header, and each thread's records are in a `data.N`, with a zstd stream
//! of its own and no `FINISHED_ROUND`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};

use super::catalog::FileEvents;
use super::splitter::{RecordSplitter, StreamEnd};
use super::wire::{self, kind};
use super::{record, sample};

pub(super) const HEADER_FILE: &str = "data";

/// The name of the first file that did not end cleanly, once it has been read.
pub(super) type DamagedFile = Arc<OnceLock<String>>;

/// The records of all the files as one stream, oldest head first.
///
/// A thread that drains several rings writes them in runs, so this is only nearly in time order.
pub(super) struct MergedFiles {
    catalog: FileEvents,
    files: Vec<(String, RecordSplitter)>,
    /// The time of each file's current record, and the file's index.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    /// How much of the oldest head has been read.
    taken: usize,
    pub flawed: DamagedFile,
}

/// Whether `path` is such a directory, and not one of recordings that may have any names.
pub(super) fn is_of_threads(path: &Path) -> bool {
    let file = path.join(HEADER_FILE);
    let says_so = |file: File| super::header::load(&file).is_ok_and(|it| it.has_siblings);
    file.is_file() && File::open(&file).is_ok_and(says_so)
}

/// Whether `path` is named `data.N`, and lies beside a `data`.
pub fn is_part(path: &Path) -> bool {
    let number = path.extension().and_then(|number| number.to_str());
    path.file_stem() == Some(HEADER_FILE.as_ref())
        && number.is_some_and(|number| number.parse::<u32>().is_ok())
        && path.with_extension("").is_file()
}

impl MergedFiles {
    /// `first` is the data of the file with the header.
    pub fn open(directory: &Path, first: RecordSplitter, catalog: FileEvents) -> Result<Self> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(directory)? {
            let name = entry?.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix("data."));
            numbers.extend(number.and_then(|number| number.parse::<u32>().ok()));
        }
        numbers.sort_unstable();
        numbers.dedup();
        let mut files = vec![(HEADER_FILE.to_owned(), first)];
        for name in numbers.iter().map(|number| format!("data.{number}")) {
            let file = File::open(directory.join(&name));
            let file = file.with_context(|| format!("cannot open its file {name}"))?;
            files.push((name, RecordSplitter::new(Box::new(file), false)));
        }
        let mut merged = Self {
            catalog,
            files,
            heads: BinaryHeap::new(),
            taken: 0,
            flawed: DamagedFile::default(),
        };
        (0..merged.files.len()).try_for_each(|index| merged.advance(index))?;
        Ok(merged)
    }

    fn advance(&mut self, index: usize) -> Result<()> {
        let (name, frames) = &mut self.files[index];
        while frames.advance(&mut || Ok(()))? {
            let (bytes, catalog) = (frames.current(), &self.catalog);
            let time = match wire::kind_of(bytes) {
                // A round of one file says nothing of the others.
                kind::FINISHED_ROUND => continue,
                kind::ATTR.. => None,
                kind::SAMPLE => (catalog.event_of_sample(bytes))
                    .map(|event| sample::time_of(bytes, catalog.events[event].attr.sample_type)),
                _ => record::split_trailer(bytes, catalog.trailer_fields(bytes))
                    .map(|(_, origin)| origin.time),
            };
            let time = time.filter(|&time| time != u64::MAX).unwrap_or(0);
            self.heads.push(Reverse((time, index)));
            return Ok(());
        }
        if frames.end != Some(StreamEnd::Clean) {
            self.flawed.get_or_init(|| name.clone());
        }
        Ok(())
    }
}

impl Read for MergedFiles {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len()
            && let Some(&Reverse((_, index))) = self.heads.peek()
        {
            let mut rest = &self.files[index].1.current()[self.taken..];
            let len = rest.read(&mut buffer[filled..])?;
            (filled, self.taken) = (filled + len, self.taken + len);
            if rest.is_empty() {
                self.heads.pop();
                self.taken = 0;
                self.advance(index).map_err(io::Error::other)?;
            }
        }
        Ok(filled)
    }
}
