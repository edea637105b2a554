//! Copies a few seconds of some events from an output to a reader in this process.
//!
//! Each copy is a stream of its own, which starts with the names and mappings as a rotated file
//! does. It never holds up the output: a reader that falls behind gets an error.

use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::exited_tasks::ExitedTasks;
use super::journal::TaskJournal;
use super::sampled_names::SampledNames;
use super::{Output, OutputMonitor, ShortWrite, Snapshot, SnapshotCause};
use crate::perfdata::wire::{self, kind};
use crate::perfdata::{
    BuildIdEntry, ClockData, CodeNames, EventDesc, FileDescription, UnalignedWords, stream,
};
use crate::threads::lock;

/// The most bytes that wait for one reader.
const MOST_QUEUED: usize = 32 << 20;
/// The round in which a tap's time ends, and the two in which its last samples can still come.
const CLOSING_ROUNDS: u8 = 3;

/// Opens taps on a [`TappedOutput`], without waiting for it.
#[derive(Clone, Default)]
pub struct Taps(Arc<Mutex<Vec<Tap>>>);

struct Tap {
    /// The names of its events, and their ids so far.
    events: Vec<String>,
    ids: FxHashSet<u64>,
    until_ns: u64,
    rounds_left: u8,
    exited: ExitedTasks,
    code_names: SampledNames,
    /// `None` once its reader has gone or has fallen behind.
    chunks: Option<mpsc::Sender<io::Result<Vec<u8>>>>,
    queued: Arc<AtomicUsize>,
}

/// A stream in perf's pipe layout.
pub struct TapStream {
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    queued: Arc<AtomicUsize>,
    current: Cursor<Vec<u8>>,
}

impl Taps {
    /// A stream with every sample of `events` in the `length_ns` from the time that it returns, and
    /// a few on either side. It ends early if the output does.
    pub fn open(&self, events: Vec<String>, length_ns: u64) -> (TapStream, ClockData) {
        let (sender, chunks) = mpsc::channel();
        let queued = Arc::<AtomicUsize>::default();
        // The output takes this lock before each write, so it has written no later sample yet.
        let mut waiting = lock(&self.0);
        let start = ClockData::now();
        waiting.push(Tap {
            events,
            ids: FxHashSet::default(),
            until_ns: start.time + length_ns,
            rounds_left: CLOSING_ROUNDS,
            exited: ExitedTasks::default(),
            code_names: SampledNames::default(),
            chunks: Some(sender),
            queued: Arc::clone(&queued),
        });
        let stream = TapStream {
            chunks,
            queued,
            current: Cursor::default(),
        };
        (stream, start)
    }
}

impl Read for TapStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            let Ok(chunk) = self.chunks.recv() else {
                return Ok(0);
            };
            self.current = Cursor::new(chunk?);
            self.queued.fetch_sub(self.current.get_ref().len(), Relaxed);
        }
        self.current.read(buffer)
    }
}

impl Tap {
    fn send(&mut self, chunk: impl Into<Vec<u8>>) {
        let chunk = chunk.into();
        let Some(chunks) = self.chunks.as_ref().filter(|_| !chunk.is_empty()) else {
            return;
        };
        let fits = self.queued.fetch_add(chunk.len(), Relaxed) < MOST_QUEUED;
        let behind =
            || io::Error::other("samples come faster than they can be named; lower `freq`");
        if chunks
            .send(fits.then_some(chunk).ok_or_else(behind))
            .is_err()
            || !fits
        {
            self.chunks = None;
        }
    }

    /// Those of `events` that it wants, whose ids it notes.
    fn adopt(&mut self, events: &[EventDesc]) -> Vec<EventDesc> {
        let wanted = events.iter().filter(|it| self.events.contains(&it.name));
        let mut wanted = Vec::from_iter(wanted.cloned());
        for event in &mut wanted {
            event.group = None;
            self.ids.extend(&event.ids);
        }
        wanted
    }

    fn write(&mut self, records: &[u8], events: &[EventDesc]) {
        let mut chunk = Vec::new();
        for record in wire::records(records) {
            let is_of_event = matches!(wire::kind_of(record), kind::SAMPLE | kind::LOST);
            let id = UnalignedWords::new(record).get(1).unwrap_or(0);
            if !is_of_event || self.ids.contains(&id) {
                chunk.extend_from_slice(record);
            }
        }
        let (mut names, _) = self.code_names.introduce(&chunk, events, u64::MAX);
        names.unsplit(self.exited.introduce(&chunk));
        self.send(names);
        self.send(chunk);
    }
}

/// An output that also feeds the taps that are open.
pub struct TappedOutput {
    inner: Box<dyn Output>,
    description: FileDescription,
    journal: TaskJournal,
    code_names: CodeNames,
    waiting: Taps,
    open: Vec<Tap>,
}

impl TappedOutput {
    /// `description` is the one that `inner` was opened with.
    pub fn new(inner: Box<dyn Output>, description: FileDescription, taps: Taps) -> Self {
        Self {
            inner,
            description,
            journal: TaskJournal::default(),
            code_names: CodeNames::default(),
            waiting: taps,
            open: Vec::new(),
        }
    }

    fn start_waiting(&mut self) {
        let waiting = std::mem::take(&mut *lock(&self.waiting.0));
        for mut tap in waiting {
            let description = FileDescription {
                metadata: self.description.metadata.clone(),
                events: tap.adopt(&self.description.events),
                compression: None,
            };
            let (names, exited) = self.journal.replay();
            tap.exited = exited;
            tap.code_names = SampledNames::new(self.code_names.clone());
            tap.send(stream::opening(&description));
            tap.send(names);
            self.open.push(tap);
        }
    }
}

impl Output for TappedOutput {
    fn write(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        self.start_waiting();
        self.journal.observe(records);
        for tap in &mut self.open {
            tap.write(records, &self.description.events);
        }
        self.inner.write(records)
    }

    fn end_round(&mut self) {
        self.start_waiting();
        self.journal.end_round();
        let now = ClockData::now().time;
        self.open.retain_mut(|tap| {
            let late = tap.code_names.late();
            tap.send(late);
            tap.send(wire::ROUND);
            tap.rounds_left -= u8::from(now > tap.until_ns);
            tap.rounds_left > 0 && tap.chunks.is_some()
        });
        self.inner.end_round();
    }

    fn tick(&mut self) {
        self.inner.tick();
    }

    fn can_add_events(&self) -> bool {
        self.inner.can_add_events()
    }

    fn add_events(&mut self, events: &[EventDesc]) -> Result<()> {
        self.inner.add_events(events)?;
        self.description.add_events(events);
        for tap in &mut self.open {
            let wanted = tap.adopt(events);
            if !wanted.is_empty() {
                tap.send(stream::late_events(&wanted));
            }
        }
        Ok(())
    }

    fn retire_ids(&mut self, ids: &[u64]) {
        if !ids.is_empty() {
            let events = self.description.events.iter_mut();
            events.for_each(|event| event.ids.retain(|id| !ids.contains(id)));
        }
        self.inner.retire_ids(ids);
    }

    fn set_build_ids(&mut self, build_ids: Vec<BuildIdEntry>) {
        self.description.metadata.build_ids.clone_from(&build_ids);
        self.inner.set_build_ids(build_ids);
    }

    fn set_code_names(&mut self, names: CodeNames) {
        self.code_names = names.clone();
        self.inner.set_code_names(names);
    }

    fn rotate(&mut self) -> Result<PathBuf> {
        self.inner.rotate()
    }

    fn trigger(&mut self) {
        self.inner.trigger();
    }

    fn snapshot(&mut self, cause: SnapshotCause) -> Result<Snapshot> {
        self.inner.snapshot(cause)
    }

    fn end_with_losses(&mut self, losses: Vec<(u64, u64)>) {
        self.inner.end_with_losses(losses);
    }

    fn finish(&mut self) -> Result<Option<PathBuf>> {
        self.start_waiting();
        self.open.clear();
        self.inner.finish()
    }

    fn monitor(&self) -> OutputMonitor {
        self.inner.monitor()
    }
}
