//! Turns a recording's bytes into batches of records in time order.

use anyhow::{Error, Result};

use super::catalog::FileEvents;
use super::cursor::ByteCursor;
use super::sorter::RoundSorter;
use super::splitter::{BeforeWait, RecordSplitter, StreamEnd};
use super::wire::{self, kind};
use super::{CodeNameRecord, record, sample, simpleperf, stream};

/// Small enough to stay in the CPU's cache. The tests' small recordings must span batches too.
const BATCH_LEN: usize = if cfg!(test) { 128 } else { 128 << 10 };
/// Far more than the formats of every tracepoint.
const MAX_SPLIT_LEN: usize = 16 << 20;
/// The sorter's tag for a record that is not a sample. A sample's is its event.
const SIDE_BAND: u32 = u32::MAX;

/// What an entry of a batch holds.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum BatchEntry {
    /// Of the event with this index.
    Sample(u32),
    #[default]
    SideBand,
    /// A record that describes the recording rather than what happened.
    Description,
    /// The formats that follow a `TRACING_DATA` record.
    TracingData,
}

impl BatchEntry {
    #[inline]
    fn tagged(tag: u32) -> Self {
        match tag {
            SIDE_BAND => Self::SideBand,
            event => Self::Sample(event),
        }
    }
}

/// How far the scan has come, and what was wrong on the way.
#[derive(Clone, Copy, Default)]
pub(super) struct ScanStatus {
    pub position: u64,
    pub end: Option<StreamEnd>,
    pub orphans: u64,
    pub out_of_order: u64,
}

#[derive(Default)]
pub(super) struct RecordBatch {
    pub bytes: Vec<u8>,
    /// Each entry, and where its bytes end.
    pub entries: Vec<(BatchEntry, usize)>,
    pub findings: ScanStatus,
    /// No batch follows.
    pub last: bool,
    /// What stopped the scan after these entries.
    pub error: Option<Error>,
}

impl RecordBatch {
    fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
    }

    fn is_full(&self) -> bool {
        self.bytes.len() >= BATCH_LEN
    }

    #[inline]
    fn push(&mut self, content: BatchEntry, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.entries.push((content, self.bytes.len()));
    }
}

pub(super) struct RecordScanner {
    pub frames: RecordSplitter,
    /// Whether records are sorted by time.
    pub ordered: bool,
    /// Its own copy, to find each record's event and time.
    catalog: FileEvents,
    sorter: RoundSorter,
    latest: u64,
    /// The pieces read so far of a record that simpleperf has split.
    split: Vec<u8>,
    findings: ScanStatus,
}

impl RecordScanner {
    pub fn new(frames: RecordSplitter, catalog: FileEvents) -> Self {
        Self {
            frames,
            ordered: true,
            catalog,
            sorter: RoundSorter::default(),
            latest: 0,
            split: Vec::new(),
            findings: ScanStatus::default(),
        }
    }

    /// Replaces `batch` with the next of the descriptions that a stream starts with, and tells
    /// whether more may follow.
    pub fn opening(&mut self, batch: &mut RecordBatch) -> Result<bool> {
        batch.clear();
        while !batch.is_full() && self.frames.advance(&mut || Ok(()))? {
            match wire::kind_of(self.frames.current()) {
                kind @ (kind::ATTR..=kind::BUILD_ID | kind::EVENT_UPDATE | kind::FEATURE) => {
                    self.describe(kind, batch)?;
                }
                _ => {
                    self.frames.step_back();
                    break;
                }
            }
        }
        batch.findings = self.findings();
        Ok(batch.is_full())
    }

    /// Replaces `batch` with the next records. It never blocks while it has a record to deliver.
    pub fn fill(&mut self, batch: &mut RecordBatch, before_wait: BeforeWait) {
        batch.clear();
        let more = self.gather(batch, before_wait);
        batch.findings = self.findings();
        batch.last = !matches!(more, Ok(true));
        batch.error = more.err();
    }

    fn findings(&self) -> ScanStatus {
        ScanStatus {
            position: self.frames.position(),
            end: self.frames.end,
            ..self.findings
        }
    }

    /// Tells whether more may follow.
    fn gather(&mut self, batch: &mut RecordBatch, before_wait: BeforeWait) -> Result<bool> {
        while !batch.is_full() {
            if let Some((time, tag, bytes)) = self.sorter.take() {
                let late = time < self.latest && tag != SIDE_BAND;
                self.findings.out_of_order += u64::from(late);
                self.latest = time;
                batch.push(BatchEntry::tagged(tag), bytes);
            } else if self.frames.end.is_some() {
                if !self.sorter.end() {
                    return Ok(false);
                }
            } else if self.frames.may_block && !batch.entries.is_empty() {
                break;
            } else if self.frames.advance(before_wait)? {
                self.admit(batch)?;
            }
        }
        Ok(true)
    }

    /// Gives the current record to the sorter, or to `batch` if it needs no sorting.
    #[inline]
    fn admit(&mut self, batch: &mut RecordBatch) -> Result<()> {
        let bytes = self.frames.current();
        let (tag, time) = match wire::kind_of(bytes) {
            kind::SAMPLE => {
                let Some(event) = self.catalog.event_of_sample(bytes) else {
                    self.findings.orphans += 1;
                    return Ok(());
                };
                let fields = self.catalog.events[event].attr.sample_type;
                (event as u32, sample::time_of(bytes, fields))
            }
            kind::FINISHED_ROUND => {
                self.sorter.end_round();
                return Ok(());
            }
            kind::ID_INDEX if CodeNameRecord::of(bytes).is_some() => (SIDE_BAND, 0),
            kind @ kind::ATTR.. => return self.describe(kind, batch),
            _ => {
                let parts = record::split_trailer(bytes, self.catalog.trailer_fields(bytes));
                (SIDE_BAND, parts.map_or(0, |(_, origin)| origin.time))
            }
        };
        if !self.ordered || time == 0 || time == u64::MAX {
            batch.push(BatchEntry::tagged(tag), bytes);
        } else {
            self.sorter.push(time, tag, bytes);
        }
        Ok(())
    }

    fn describe(&mut self, kind: u32, batch: &mut RecordBatch) -> Result<()> {
        let record = self.frames.current();
        let mut body = ByteCursor(&record[wire::HEADER_LEN..]);
        if let Some(data) = simpleperf::tracing_data(record) {
            batch.push(BatchEntry::TracingData, data);
            return Ok(());
        } else if kind == simpleperf::SPLIT {
            let room = MAX_SPLIT_LEN - self.split.len();
            self.split
                .extend_from_slice(&body.0[..body.0.len().min(room)]);
            return Ok(());
        } else if kind == simpleperf::SPLIT_END {
            if let Some(data) = simpleperf::tracing_data(&std::mem::take(&mut self.split)) {
                batch.push(BatchEntry::TracingData, data);
            }
            return Ok(());
        } else if kind == kind::TRACING_DATA {
            let len = body.u32().unwrap_or(0);
            let keep = |piece: &[u8]| batch.bytes.extend_from_slice(piece);
            self.frames.payload(len.into(), keep)?;
            if self.frames.end.is_none() {
                batch.push(BatchEntry::TracingData, &[]);
            } else {
                let whole = batch.entries.last().map_or(0, |&(_, end)| end);
                batch.bytes.truncate(whole);
            }
            return Ok(());
        }
        batch.push(BatchEntry::Description, record);
        // The reader parses this record too, and counts it if it is malformed.
        stream::learn(&mut self.catalog, record);
        if kind == kind::AUXTRACE {
            self.frames.payload(body.u64().unwrap_or(0), |_| {})?;
        }
        Ok(())
    }
}
