//! Streams the records of a file or a pipe, ours or perf's, in bounded memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::attr::{read, sample as field};
use super::catalog::FileEvents;
use super::directory::{self, DamagedFile, MergedFiles};
use super::file_listing;
use super::file_merger::FileMerger;
use super::header::{self, FileLayout, LoadedHeader, PIPE_HEADER_LEN};
use super::read_ahead::BatchSource;
use super::scanner::{BatchEntry, RecordBatch, RecordScanner};
use super::splitter::{BeforeWait, RecordSplitter, StreamEnd};
use super::wire::{self, kind};
use super::{
    CodeNameSource, CodeNames, EventDesc, LossTotals, Metadata, Record, Sample, features, record,
    sample, stream,
};
use crate::safe_path::fd_path;

/// A counter's share of a sample that read its whole group.
pub(super) struct GroupReadValue {
    event: usize,
    pub id: u64,
    pub period: u64,
    /// The counter's reading, and the thread whose own that is.
    pub total: u64,
    pub owner: i32,
}

/// A recording being read. Damage ends it early with a warning, which it logs at the end.
#[derive(Default)]
pub struct Reader {
    name: String,
    is_pipe: bool,
    data_len: Option<u64>,
    truncated: bool,
    flawed: DamagedFile,
    catalog: FileEvents,
    supply: BatchSource,
    batch: RecordBatch,
    /// How many of the batch's entries have been taken.
    taken: usize,
    /// The last of them, and where it is in the batch.
    current: (BatchEntry, Range<usize>),
    warned: bool,
    /// What is left to deliver of the current sample, last first.
    shares: Vec<GroupReadValue>,
    /// What is being delivered of it.
    share: Option<GroupReadValue>,
    /// The last total of each counter, by thread and id.
    totals: FxHashMap<i32, FxHashMap<u64, u64>>,
    losses: LossTotals,
    malformed: u64,
    orphans: u64,
    /// With several files, their own readers give the records. Only `catalog.metadata` is used here.
    many: Option<Box<FileMerger>>,
}

impl Reader {
    /// Opens a file in either layout, a FIFO, a directory of perf's, or standard input if `path` is `-`.
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = if path == Path::new("-") {
            let stdin = io::stdin().as_fd().try_clone_to_owned();
            ("standard input".into(), stdin.map(File::from))
        } else {
            (path.display().to_string(), File::open(path))
        };
        file.map_err(|error| file_listing::explain(path, error))
            .and_then(|file| Self::from_file(name.clone(), path, file))
            .with_context(|| format!("cannot read {name}"))
    }

    /// Reads the pipe layout from `stream`. It waits for the events to be described.
    pub fn from_stream(stream: impl Read + Send + 'static) -> Result<Self> {
        Self::from_pipe("the stream".into(), Box::new(stream), None)
    }

    fn from_file(name: String, path: &Path, mut file: File) -> Result<Self> {
        let status = file.metadata()?;
        if status.is_dir() {
            return Self::from_directory(name, path);
        }
        if !status.is_file() {
            return Self::from_pipe(name, Box::new(file), None);
        }
        let layout = identify(&mut file).map_err(|error| match directory::is_part(path) {
            true => anyhow::anyhow!(
                "it is a part of `perf record --threads`; name its directory with -i"
            ),
            false => error,
        })?;
        file.rewind()?;
        let again = CodeNameSource::File(file.try_clone()?.into());
        let mut reader = match layout {
            FileLayout::Pipe => Self::from_pipe(name, Box::new(file), Some(status.len()))?,
            FileLayout::Seekable => Self::from_seekable(name, file)?,
        };
        if reader.metadata().version.starts_with("perfsieve") {
            reader.catalog.metadata.code_names = again;
        }
        Ok(reader)
    }

    /// The names of generated code in all of `file`, which another reader may be in the middle of.
    pub fn code_names_in(file: &File) -> Result<CodeNames> {
        let mut reader = Self::open(&fd_path(file))?.unordered().without_logging();
        let names = CodeNames::default();
        loop {
            while reader.take() {
                let bytes = &reader.batch.bytes[reader.current.1.clone()];
                if reader.current.0 == BatchEntry::SideBand
                    && let Some(record) = side_band(&reader.catalog, bytes)
                {
                    names.lock().observe(&record);
                }
            }
            if !reader.next_batch(&mut || Ok(()))? {
                return Ok(names);
            }
        }
    }

    fn from_seekable(name: String, file: File) -> Result<Self> {
        let (mut loaded, frames) = load(file)?;
        if loaded.has_siblings {
            loaded.catalog.warn(
                "most of its data is in the files beside it (`perf record --threads`); name their \
                 directory with -i",
            );
        }
        let data_len = Some(loaded.data.len);
        Ok(Self::seekable(name, loaded, frames, data_len))
    }

    fn from_directory(name: String, path: &Path) -> Result<Self> {
        let mut file = File::open(path.join(directory::HEADER_FILE)).context(
            "it is a directory, without the file `data` that `perf record --threads` writes",
        )?;
        identify(&mut file)?;
        let (loaded, first) = load(file)?;
        let merged = MergedFiles::open(path, first, loaded.catalog.clone())?;
        let flawed = merged.flawed.clone();
        let frames = RecordSplitter::new(Box::new(merged), false);
        let reader = Self::seekable(name, loaded, frames, None);
        Ok(Self { flawed, ..reader })
    }

    fn seekable(
        name: String,
        loaded: LoadedHeader,
        frames: RecordSplitter,
        data_len: Option<u64>,
    ) -> Self {
        let scanner = RecordScanner::new(frames, loaded.catalog.clone());
        Self {
            catalog: loaded.catalog,
            truncated: loaded.truncated,
            supply: BatchSource::Here(Box::new(scanner)),
            name,
            data_len,
            ..Self::default()
        }
    }

    fn from_pipe(name: String, mut source: Box<dyn Read + Send>, len: Option<u64>) -> Result<Self> {
        if identify(&mut source)? == FileLayout::Seekable {
            bail!("it is a file's layout, which a pipe cannot carry; name the file with -i");
        }
        let data_len = len.map(|len| len.saturating_sub(PIPE_HEADER_LEN as u64));
        let frames = RecordSplitter::new(source, len.is_none());
        let mut scanner = RecordScanner::new(frames, FileEvents::default());
        let mut reader = Self {
            name,
            is_pipe: true,
            data_len,
            ..Self::default()
        };
        let mut more = true;
        while more {
            more = scanner.opening(&mut reader.batch)?;
            reader.rewind();
            while reader.take() {
                reader.account();
            }
        }
        reader.supply = BatchSource::Here(Box::new(scanner));
        ensure!(
            reader.batch.findings.end.is_none() || !reader.events().is_empty(),
            "it ends before it describes any event"
        );
        Ok(reader)
    }

    /// Gives records in the order of the file, which is faster and holds nothing back. A sample may
    /// then come before the name or the mapping that it needs.
    pub fn unordered(mut self) -> Self {
        if let BatchSource::Here(scanner) = &mut self.supply {
            scanner.ordered = false;
        }
        self
    }

    /// Calls `report` now and then with the bytes of data read, and their total if it is known.
    pub fn on_progress(
        mut self,
        mut report: impl FnMut(u64, Option<u64>) + Send + 'static,
    ) -> Self {
        let total = self.data_len;
        if let Some(many) = &mut self.many {
            many.progress = Some(Box::new(report));
        } else if let BatchSource::Here(scanner) = &mut self.supply {
            scanner.frames.progress = Some(Box::new(move |read| report(read, total)));
        }
        self
    }

    /// The events so far. A pipe or a truncated file may add more, but never removes or moves one.
    pub fn events(&self) -> &[EventDesc] {
        (self.many.as_ref()).map_or(&self.catalog.events, |many| many.events())
    }

    /// Of several files, that of the first. [`Record::NextFile`] brings that of each.
    pub fn metadata(&self) -> &Metadata {
        &self.catalog.metadata
    }

    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    pub fn losses(&self) -> LossTotals {
        (self.many.as_ref()).map_or(self.losses, |many| many.losses())
    }

    /// Whether one kernel, at one address, has made all the records.
    pub fn is_of_one_boot(&self) -> bool {
        self.many.as_ref().is_none_or(|many| many.boots() == 1)
    }

    /// What is wrong with the recording, as far as it has been read.
    pub fn warnings(&self) -> Vec<String> {
        if let Some(many) = &self.many {
            return many.warnings();
        }
        let (mut warnings, found) = (self.catalog.warnings.clone(), self.batch.findings);
        if self.truncated || found.end == Some(StreamEnd::MidRecord) {
            warnings.push("it is truncated; every whole record is read".into());
        }
        if let Some(file) = self.flawed.get() {
            warnings.push(format!(
                "its file {file} is truncated or damaged, and is read in part"
            ));
        }
        if let Some(StreamEnd::Damaged(cause)) = found.end {
            let position = found.position;
            warnings.push(format!(
                "it is damaged {position} bytes into its data ({cause}); the rest is not read"
            ));
        }
        let counts = [
            (self.malformed, "malformed records were skipped"),
            (
                self.orphans + found.orphans,
                "samples of undescribed events were skipped",
            ),
            (found.out_of_order, "samples are out of time order"),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        warnings.extend(counts.map(|(count, what)| format!("{count} {what}")));
        warnings
    }

    /// Logs [`Reader::warnings`]. Reading the last record does so too.
    pub fn log_warnings(&self) {
        for warning in self.warnings() {
            match self.many {
                Some(_) => log::warn!("{warning}"),
                None => log::warn!("{}: {warning}", self.name),
            }
        }
    }

    /// The next record in time order, or `None` at the end.
    #[inline(always)]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        self.next_or_flush(|| Ok(()))
    }

    /// As [`Reader::next_record`], but calls `flush` before any read that may wait for a recorder.
    // A record is large. Out of line, copying it to the caller takes a sixth of a view's time.
    #[inline(always)]
    pub fn next_or_flush(
        &mut self,
        mut flush: impl FnMut() -> io::Result<()>,
    ) -> Result<Option<Record<'_>>> {
        if self.many.is_some() {
            return self.next_of_many();
        }
        Ok(match self.step(&mut flush)? {
            true => self.record(),
            false => None,
        })
    }

    #[inline(never)]
    fn next_of_many(&mut self) -> Result<Option<Record<'_>>> {
        let step = self
            .many
            .as_mut()
            .map(|many| many.advance())
            .transpose()?
            .flatten();
        if step.is_none() && !std::mem::replace(&mut self.warned, true) {
            self.log_warnings();
        }
        let next = self.many.as_mut().zip(step);
        Ok(next.and_then(|(many, step)| many.record(step)))
    }

    /// Moves on to the next record, and tells whether there is one.
    #[inline(always)]
    pub(super) fn step(&mut self, before_wait: BeforeWait) -> Result<bool> {
        let more = !self.shares.is_empty() || self.advance(before_wait)?;
        self.share = self.shares.pop();
        Ok(more)
    }

    /// The record that [`Reader::step`] has moved to. Ask for it once.
    #[inline(always)]
    pub(super) fn record(&mut self) -> Option<Record<'_>> {
        let bytes = &self.batch.bytes[self.current.1.clone()];
        let events = &self.catalog.events;
        let BatchEntry::Sample(event) = self.current.0 else {
            return side_band(&self.catalog, bytes);
        };
        let Some(mut sample) = Sample::parse(bytes, event as usize, &events[event as usize]) else {
            self.malformed += 1;
            let (kind, origin) = (kind::SAMPLE, record::SampleIdTrailer::default());
            return Some(Record::Other { kind, origin });
        };
        if let Some(share) = &self.share {
            (sample.event, sample.desc) = (share.event, &events[share.event]);
            (sample.id, sample.period) = (share.id, share.period);
        }
        Some(Record::Sample(sample))
    }

    /// Makes the next record to deliver the current one.
    #[inline]
    fn advance(&mut self, before_wait: BeforeWait) -> Result<bool> {
        loop {
            if self.take() {
                if self.account() {
                    return Ok(true);
                }
            } else if !self.next_batch(before_wait)? {
                return Ok(false);
            }
        }
    }

    /// Moves on to the batch's next entry, if it has one.
    #[inline]
    fn take(&mut self) -> bool {
        let Some(&(content, end)) = self.batch.entries.get(self.taken) else {
            return false;
        };
        self.taken += 1;
        self.current = (content, self.current.1.end..end);
        true
    }

    /// Goes to the start of a new batch.
    fn rewind(&mut self) {
        (self.taken, self.current.1) = (0, 0..0);
    }

    fn next_batch(&mut self, before_wait: BeforeWait) -> Result<bool> {
        if let Some(error) = self.batch.error.take() {
            return Err(error);
        }
        let more = self.supply.refill(&mut self.batch, before_wait)?;
        if more {
            self.rewind();
        } else if !std::mem::replace(&mut self.warned, true) {
            self.log_warnings();
        }
        Ok(more)
    }

    /// Takes in the current entry, and tells whether to deliver it.
    #[inline]
    fn account(&mut self) -> bool {
        let bytes = &self.batch.bytes[self.current.1.clone()];
        let event = match self.current.0 {
            BatchEntry::Sample(event) => event as usize,
            BatchEntry::Description => {
                self.malformed += u64::from(stream::learn(&mut self.catalog, bytes).is_none());
                return false;
            }
            BatchEntry::TracingData => {
                features::parse(&mut self.catalog, features::TRACING_DATA, bytes);
                return false;
            }
            BatchEntry::SideBand => {
                let record = side_band(&self.catalog, bytes);
                match &record {
                    Some(Record::Lost(lost)) => self.losses.add(lost),
                    Some(Record::Fork(task) | Record::Exit(task)) => {
                        self.totals.remove(&task.tid);
                    }
                    Some(_) if wire::kind_of(bytes) == kind::CALLCHAIN_DEFERRED => {
                        self.catalog.warn(features::DEFERRED_UNSUPPORTED);
                    }
                    Some(_) => {}
                    None => self.malformed += 1,
                }
                return record.is_some();
            }
        };
        let desc = &self.catalog.events[event];
        if desc.attr.sample_type & field::READ == 0 || desc.attr.read_format & read::ID == 0 {
            return true;
        }
        let Some(sample) = Sample::parse(bytes, event, desc) else {
            return true;
        };
        let owner = sample.counter_owner();
        let totals = self.totals.entry(owner).or_default();
        for (id, total) in sample.counters() {
            let Some(event) = self.catalog.event_of_id(id) else {
                self.orphans += 1;
                continue;
            };
            let period = total.wrapping_sub(totals.insert(id, total).unwrap_or(0));
            if period != 0 {
                self.shares.push(GroupReadValue {
                    event,
                    id,
                    period,
                    total,
                    owner,
                });
            }
        }
        self.shares.reverse();
        !self.shares.is_empty()
    }
}

/// What the merging of several files needs of each one's reader.
impl Reader {
    /// Reads the files of `merger`, of which this is the first.
    pub(super) fn of_many(self, name: String, merger: FileMerger) -> Self {
        let mut catalog = self.catalog;
        catalog.metadata.code_names = CodeNameSource::Records;
        Self {
            catalog,
            many: Some(Box::new(merger)),
            name,
            ..Self::default()
        }
    }

    /// It leaves [`Reader::warnings`] to its caller.
    pub(super) fn without_logging(mut self) -> Self {
        self.warned = true;
        self
    }

    /// It reads no further ahead than it must, as if from a pipe.
    pub(super) fn for_first_records(mut self) -> Self {
        if let BatchSource::Here(scanner) = &mut self.supply {
            scanner.frames.may_block = true;
        }
        self.without_logging()
    }

    pub(super) fn shift_clock(&mut self, shift: u64) {
        if let Some(clock) = &mut self.catalog.metadata.clock {
            clock.time = clock.time.wrapping_add(shift);
        }
    }

    /// The bytes of data that have been scanned.
    pub(super) fn position(&self) -> u64 {
        self.batch.findings.position
    }

    pub(super) fn begins_batch(&self) -> bool {
        self.taken == 1
    }

    pub(super) fn is_at_sample(&self) -> bool {
        matches!(self.current.0, BatchEntry::Sample(_))
    }

    pub(super) fn share(&mut self) -> Option<&mut GroupReadValue> {
        self.share.as_mut()
    }

    /// The current record as the file has it.
    pub(super) fn peek(&self) -> Option<Record<'_>> {
        let (bytes, _) = self.identity();
        let BatchEntry::Sample(event) = self.current.0 else {
            return side_band(&self.catalog, bytes);
        };
        let event = event as usize;
        Sample::parse(bytes, event, &self.catalog.events[event]).map(Record::Sample)
    }

    /// That of the current record, or 0.
    #[inline]
    pub(super) fn time(&self) -> u64 {
        let BatchEntry::Sample(event) = self.current.0 else {
            return self.peek().map_or(0, |record| record.time());
        };
        let fields = self.catalog.events[event as usize].attr.sample_type;
        sample::time_of(self.identity().0, fields)
    }

    /// The current record's bytes, and the id of the counter that it is delivered for.
    #[inline]
    pub(super) fn identity(&self) -> (&[u8], Option<u64>) {
        let id = self.share.as_ref().map(|share| share.id);
        (&self.batch.bytes[self.current.1.clone()], id)
    }
}

/// The description of a file in the seekable layout, and its data.
fn load(mut file: File) -> Result<(LoadedHeader, RecordSplitter)> {
    let loaded = header::load(&file)?;
    file.seek(SeekFrom::Start(loaded.data.offset))?;
    let frames = RecordSplitter::new(Box::new(file.take(loaded.data.len)), false);
    Ok((loaded, frames))
}

fn identify(source: &mut impl Read) -> Result<FileLayout> {
    let mut start = Vec::new();
    source
        .take(PIPE_HEADER_LEN as u64)
        .read_to_end(&mut start)?;
    header::identify(&start)
}

fn side_band<'a>(catalog: &FileEvents, bytes: &'a [u8]) -> Option<Record<'a>> {
    Record::parse(bytes, catalog.trailer_fields(bytes), |id| {
        catalog.event_of_id(id)
    })
}
