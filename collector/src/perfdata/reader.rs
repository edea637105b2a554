//! Streams the records of a file or a pipe, ours or perf's, in bounded memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::attr::{read, sample as field};
use super::catalog::Catalog;
use super::cursor::Cursor;
use super::frames::{BeforeWait, End, Frames};
use super::header::{self, Layout, PIPE_HEADER_LEN};
use super::sorter::{Held, Sorter};
use super::wire::{self, kind};
use super::{EventDesc, Losses, Metadata, Record, Sample, features, record, sample, stream};

/// Where the record to deliver is.
#[derive(Clone, Copy)]
enum Place {
    Input { event: u32 },
    Sorter(Held),
}

/// Stands for the event of a record that is not a sample.
const SIDE_BAND: u32 = u32::MAX;

/// A counter's share of a sample that read its whole group.
struct Share {
    event: usize,
    id: u64,
    period: u64,
}

/// A recording being read. Damage ends it early with a warning, which it logs at the end.
pub struct Reader {
    name: String,
    layout: Layout,
    data_len: Option<u64>,
    truncated: bool,
    frames: Frames,
    catalog: Catalog,
    sorter: Sorter,
    ordered: bool,
    ended: bool,
    warned: bool,
    place: Place,
    /// What is left to deliver of the sample at `place`, last first.
    shares: Vec<Share>,
    /// The last total of each counter, by thread and id.
    totals: FxHashMap<i32, FxHashMap<u64, u64>>,
    losses: Losses,
    latest: u64,
    out_of_order: u64,
    malformed: u64,
    orphans: u64,
}

impl Reader {
    /// Opens a file in either layout, a FIFO, or standard input if `path` is `-`.
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = if path == Path::new("-") {
            let stdin = io::stdin().as_fd().try_clone_to_owned();
            ("standard input".into(), stdin.map(File::from))
        } else {
            (path.display().to_string(), File::open(path))
        };
        file.map_err(anyhow::Error::from)
            .and_then(|file| Self::from_file(name.clone(), file))
            .with_context(|| format!("cannot read {name}"))
    }

    /// Reads the pipe layout from `stream`. It waits for the events to be described.
    pub fn from_stream(stream: impl Read + Send + 'static) -> Result<Self> {
        Self::from_pipe("the stream".into(), Box::new(stream), None)
    }

    fn from_file(name: String, mut file: File) -> Result<Self> {
        let status = file.metadata()?;
        ensure!(
            !status.is_dir(),
            "it is a directory; if `perf record --threads` made it, `perf inject` joins its files"
        );
        if !status.is_file() {
            return Self::from_pipe(name, Box::new(file), None);
        }
        let layout = identify(&mut file)?;
        file.rewind()?;
        if layout == Layout::Pipe {
            return Self::from_pipe(name, Box::new(file), Some(status.len()));
        }
        let loaded = header::load(&file)?;
        file.seek(SeekFrom::Start(loaded.data.offset))?;
        let frames = Frames::new(Box::new(file.take(loaded.data.len)), false);
        Ok(Self {
            catalog: loaded.catalog,
            truncated: loaded.truncated,
            ..Self::new(name, layout, frames, Some(loaded.data.len))
        })
    }

    fn from_pipe(name: String, mut source: Box<dyn Read + Send>, len: Option<u64>) -> Result<Self> {
        if identify(&mut source)? == Layout::Seekable {
            bail!("it is a file's layout, which a pipe cannot carry; name the file with -i");
        }
        let data_len = len.map(|len| len.saturating_sub(PIPE_HEADER_LEN as u64));
        let frames = Frames::new(source, len.is_none());
        let mut reader = Self::new(name, Layout::Pipe, frames, data_len);
        while reader.frames.advance(&mut || Ok(()))? {
            match wire::kind_of(reader.frames.current()) {
                kind @ (kind::ATTR..=kind::BUILD_ID | kind::EVENT_UPDATE | kind::FEATURE) => {
                    reader.learn(kind)?;
                }
                _ => {
                    reader.frames.step_back();
                    break;
                }
            }
        }
        ensure!(
            reader.frames.end.is_none() || !reader.events().is_empty(),
            "it ends before it describes any event"
        );
        Ok(reader)
    }

    fn new(name: String, layout: Layout, frames: Frames, data_len: Option<u64>) -> Self {
        Self {
            name,
            layout,
            data_len,
            truncated: false,
            frames,
            catalog: Catalog::default(),
            sorter: Sorter::default(),
            ordered: true,
            ended: false,
            warned: false,
            place: Place::Input { event: SIDE_BAND },
            shares: Vec::new(),
            totals: FxHashMap::default(),
            losses: Losses::default(),
            latest: 0,
            out_of_order: 0,
            malformed: 0,
            orphans: 0,
        }
    }

    /// Gives records in the order of the file, which is faster and holds nothing back. A sample may
    /// then come before the name or the mapping that it needs.
    pub fn unordered(mut self) -> Self {
        self.ordered = false;
        self
    }

    /// Calls `report` now and then with the bytes of data read, and their total if it is known.
    pub fn on_progress(
        mut self,
        mut report: impl FnMut(u64, Option<u64>) + Send + 'static,
    ) -> Self {
        let total = self.data_len;
        self.frames.progress = Some(Box::new(move |read| report(read, total)));
        self
    }

    /// The events so far. A pipe or a truncated file may add more, but never removes or moves one.
    pub fn events(&self) -> &[EventDesc] {
        &self.catalog.events
    }

    pub fn metadata(&self) -> &Metadata {
        &self.catalog.metadata
    }

    pub fn is_pipe(&self) -> bool {
        self.layout == Layout::Pipe
    }

    pub fn losses(&self) -> Losses {
        self.losses
    }

    /// What is wrong with the recording, as far as it has been read.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.catalog.warnings.clone();
        if self.truncated || self.frames.end == Some(End::MidRecord) {
            warnings.push("it is truncated; every whole record is read".into());
        }
        if let Some(End::Damaged(cause)) = self.frames.end {
            let position = self.frames.position();
            warnings.push(format!(
                "it is damaged {position} bytes into its data ({cause}); the rest is not read"
            ));
        }
        let counts = [
            (self.malformed, "malformed records were skipped"),
            (self.orphans, "samples of undescribed events were skipped"),
            (self.out_of_order, "samples are out of time order"),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        warnings.extend(counts.map(|(count, what)| format!("{count} {what}")));
        warnings
    }

    /// Logs [`Reader::warnings`]. Reading the last record does so too.
    pub fn log_warnings(&self) {
        for warning in self.warnings() {
            log::warn!("{}: {warning}", self.name);
        }
    }

    /// The next record in time order, or `None` at the end.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        self.next_or_flush(|| Ok(()))
    }

    /// As [`Reader::next_record`], but calls `flush` before any read that may wait for a recorder.
    #[inline]
    pub fn next_or_flush(
        &mut self,
        mut flush: impl FnMut() -> io::Result<()>,
    ) -> Result<Option<Record<'_>>> {
        if self.shares.is_empty() && !self.advance(&mut flush)? {
            return Ok(None);
        }
        let share = self.shares.pop();
        let (bytes, event) = locate(self.place, &self.frames, &self.sorter);
        let events = &self.catalog.events;
        let Some(desc) = events.get(event as usize) else {
            return Ok(side_band(&self.catalog, bytes));
        };
        let Some(mut sample) = Sample::parse(bytes, event as usize, desc) else {
            self.malformed += 1;
            let (kind, origin) = (kind::SAMPLE, record::Origin::default());
            return Ok(Some(Record::Other { kind, origin }));
        };
        if let Some(Share { event, id, period }) = share {
            (sample.event, sample.desc) = (event, &events[event]);
            (sample.id, sample.period) = (id, period);
        }
        Ok(Some(Record::Sample(sample)))
    }

    /// Moves `place` to the next record to deliver.
    fn advance(&mut self, before_wait: BeforeWait) -> Result<bool> {
        loop {
            if let Some(held) = self.sorter.take() {
                self.out_of_order += u64::from(held.time < self.latest && held.event != SIDE_BAND);
                self.latest = held.time;
                self.place = Place::Sorter(held);
            } else if self.ended {
                if !std::mem::replace(&mut self.warned, true) {
                    self.log_warnings();
                }
                return Ok(false);
            } else if let Some(event) = self.read_until_deliverable(before_wait)? {
                self.place = Place::Input { event };
            } else {
                continue;
            }
            if self.account() {
                return Ok(true);
            }
        }
    }

    /// Reads until a record needs no sorting, and gives its event; or until the sorter has some.
    fn read_until_deliverable(&mut self, before_wait: BeforeWait) -> Result<Option<u32>> {
        while self.frames.advance(before_wait)? {
            let bytes = self.frames.current();
            let (event, time) = match wire::kind_of(bytes) {
                kind::SAMPLE => {
                    let Some(event) = self.catalog.event_of_sample(bytes) else {
                        self.orphans += 1;
                        continue;
                    };
                    let fields = self.catalog.events[event].attr.sample_type;
                    (event as u32, sample::time_of(bytes, fields))
                }
                kind::FINISHED_ROUND => {
                    self.sorter.end_round();
                    return Ok(None);
                }
                kind @ kind::ATTR.. => {
                    self.learn(kind)?;
                    continue;
                }
                _ => {
                    let parts = record::split_trailer(bytes, self.catalog.trailer_fields(bytes));
                    (SIDE_BAND, parts.map_or(0, |(_, origin)| origin.time))
                }
            };
            if !self.ordered || time == 0 || time == u64::MAX {
                return Ok(Some(event));
            }
            self.sorter.push(time, event, bytes);
            if self.sorter.is_full() {
                self.sorter.end_round();
                return Ok(None);
            }
        }
        self.sorter.end();
        self.ended = true;
        Ok(None)
    }

    /// Updates the running figures with the record at `place`, and tells whether to deliver it.
    #[inline]
    fn account(&mut self) -> bool {
        let (bytes, event) = locate(self.place, &self.frames, &self.sorter);
        let Some(desc) = self.catalog.events.get(event as usize) else {
            let record = side_band(&self.catalog, bytes);
            match &record {
                Some(Record::Lost(lost)) => self.losses.add(lost),
                Some(Record::Fork(task) | Record::Exit(task)) => _ = self.totals.remove(&task.tid),
                Some(_) if wire::kind_of(bytes) == kind::CALLCHAIN_DEFERRED => {
                    self.catalog.warn(features::DEFERRED_UNSUPPORTED);
                }
                Some(_) => {}
                None => self.malformed += 1,
            }
            return record.is_some();
        };
        if desc.attr.sample_type & field::READ == 0 || desc.attr.read_format & read::ID == 0 {
            return true;
        }
        let Some(sample) = Sample::parse(bytes, event as usize, desc) else {
            return true;
        };
        let totals = self.totals.entry(sample.counter_owner()).or_default();
        for (id, total) in sample.counters() {
            let Some(event) = self.catalog.event_of_id(id) else {
                self.orphans += 1;
                continue;
            };
            let period = total.wrapping_sub(totals.insert(id, total).unwrap_or(0));
            if period != 0 {
                self.shares.push(Share { event, id, period });
            }
        }
        self.shares.reverse();
        !self.shares.is_empty()
    }

    /// Takes in a record that describes the recording rather than what happened.
    fn learn(&mut self, kind: u32) -> Result<()> {
        let mut body = Cursor(&self.frames.current()[wire::HEADER_LEN..]);
        match kind {
            kind::TRACING_DATA => {
                let (len, mut data) = (body.u32().unwrap_or(0), Vec::new());
                self.frames
                    .payload(len.into(), |piece| data.extend_from_slice(piece))?;
                if self.frames.end.is_none() {
                    features::parse(&mut self.catalog, features::TRACING_DATA, &data);
                }
            }
            kind::AUXTRACE => {
                let len = body.u64().unwrap_or(0);
                self.catalog.warn(features::AUX_UNSUPPORTED);
                self.frames.payload(len, |_| {})?;
            }
            _ => {
                let understood = stream::learn(&mut self.catalog, self.frames.current());
                self.malformed += u64::from(understood.is_none());
            }
        }
        Ok(())
    }
}

fn identify(source: &mut impl Read) -> Result<Layout> {
    let mut start = Vec::new();
    source
        .take(PIPE_HEADER_LEN as u64)
        .read_to_end(&mut start)?;
    header::identify(&start)
}

#[inline]
fn locate<'a>(place: Place, frames: &'a Frames, sorter: &'a Sorter) -> (&'a [u8], u32) {
    match place {
        Place::Input { event } => (frames.current(), event),
        Place::Sorter(held) => (sorter.bytes(held), held.event),
    }
}

fn side_band<'a>(catalog: &Catalog, bytes: &'a [u8]) -> Option<Record<'a>> {
    Record::parse(bytes, catalog.trailer_fields(bytes), |id| {
        catalog.event_of_id(id)
    })
}
