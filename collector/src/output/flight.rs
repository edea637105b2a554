//! The flight recorder: the newest records in memory, written out on demand.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::{Bytes, BytesMut};

use super::exited_tasks::ExitedTasks;
use super::journal::TaskJournal;
use super::recording_file::RecordingFile;
use super::rotated_files::RotatedFiles;
use super::sampled_names::SampledNames;
use super::{
    FlightWindow, Output, OutputMonitor, OutputOptions, ShortWrite, SnapshotCause, fitting,
};
use crate::perfdata::{BuildIdEntry, ClockData, CodeNames, EventDesc, FileDescription, wire};
use crate::safe_path::{PRIVATE, SafePath, TemporaryFile};
use crate::threads::lock;

/// The window is dropped a chunk at a time, and snapshots share its chunks.
const MAX_CHUNK_LEN: u64 = 64 << 10;
const MIN_CHUNKS: u64 = 16;
const DEFAULT_BUDGET: u64 = 1 << 30;
const DIRECTORY_CHECK_EVERY: Duration = Duration::from_secs(1);

/// What snapshots need after the output's lock is released.
struct SnapshotStore {
    path: PathBuf,
    copy_limit: u64,
    rotated: Mutex<RotatedFiles>,
    monitor: OutputMonitor,
}

pub(super) struct FlightRecorder {
    store: Arc<SnapshotStore>,
    description: FileDescription,
    window: FlightWindow,
    /// Whole records, oldest first, each with the time at which it was closed.
    chunks: VecDeque<(Bytes, Instant)>,
    open_chunk: Vec<u8>,
    /// The bytes in `chunks`.
    held: u64,
    /// Has seen what has left the window.
    journal: TaskJournal,
    code_names: CodeNames,
    /// All that the window holds came after this.
    begins: Instant,
    round_has_records: bool,
    cooldown: Duration,
    triggered: Option<Instant>,
    /// The window of a trigger, and the rounds that it still takes. No flood can push the match out.
    pinned: Option<(Snapshot, u8)>,
    checked: Instant,
    directory_lost: bool,
    warned_of_size: bool,
}

/// The window at one moment.
pub struct Snapshot {
    store: Arc<SnapshotStore>,
    description: FileDescription,
    opening: BytesMut,
    exited: ExitedTasks,
    code_names: CodeNames,
    chunks: Vec<Bytes>,
}

impl Snapshot {
    /// Adds records that are for this snapshot alone.
    pub fn with(mut self, records: Vec<u8>) -> Self {
        self.chunks
            .extend((!records.is_empty()).then(|| records.into()));
        self
    }

    /// Writes a dated file, and gives its path. The file appears only once it is complete.
    pub fn write(self) -> Result<PathBuf> {
        let store = self.store.clone();
        let written = SafePath::resolve(&store.path).and_then(|location| {
            let draft = self.draft(&location)?;
            let mut rotated = lock(&store.rotated);
            Ok(rotated.keep(&location, &draft.name)?)
        });
        let name = store.path.display();
        let written = written.with_context(|| format!("cannot write a snapshot of {name}"));
        match &written {
            Ok(_) => store.monitor.recover(),
            Err(error) => store.monitor.fail(format!("{error:#}")),
        }
        written
    }

    fn draft(mut self, location: &SafePath) -> Result<TemporaryFile<'_>> {
        let (mut names, events) = (SampledNames::new(self.code_names), &self.description.events);
        for chunk in &self.chunks {
            (self.opening).unsplit(names.introduce(chunk, events, u64::MAX).0);
            self.opening.unsplit(self.exited.introduce(chunk));
        }
        self.opening.unsplit(names.late());
        let (copy_limit, monitor) = (self.store.copy_limit, &self.store.monitor);
        let (draft, mut file) = RecordingFile::draft(
            location,
            self.description,
            &self.opening,
            copy_limit,
            monitor,
        )?;
        for chunk in self.chunks {
            file.append(&chunk).map_err(|short| short.error)?;
        }
        file.writer.finish()?;
        Ok(draft)
    }
}

impl FlightRecorder {
    pub fn new(
        options: &OutputOptions,
        location: &SafePath,
        description: FileDescription,
    ) -> Result<Self> {
        let budget = options.disk_budget.or(Some(DEFAULT_BUDGET));
        let store = SnapshotStore {
            path: options.path.clone(),
            copy_limit: options.copy_limit(),
            rotated: Mutex::new(RotatedFiles::new(options, budget, location)?),
            monitor: OutputMonitor::default(),
        };
        // A directory that cannot be written must show now, not after the incident.
        location.draft(PRIVATE)?;
        Ok(Self {
            store: Arc::new(store),
            description,
            window: options.window.unwrap_or_default(),
            chunks: VecDeque::new(),
            open_chunk: Vec::new(),
            held: 0,
            journal: TaskJournal::default(),
            code_names: CodeNames::default(),
            begins: Instant::now(),
            round_has_records: false,
            cooldown: options.cooldown,
            triggered: None,
            pinned: None,
            checked: Instant::now(),
            directory_lost: false,
            warned_of_size: false,
        })
    }

    fn push(&mut self, mut records: &[u8]) {
        let chunk_len = MAX_CHUNK_LEN.min(self.window.size / MIN_CHUNKS);
        while let Some(first) = wire::records(records).next() {
            let room = chunk_len.saturating_sub(self.open_chunk.len() as u64);
            let piece = fitting(records, room.max(first.len() as u64));
            self.open_chunk.extend_from_slice(piece);
            records = &records[piece.len()..];
            if !records.is_empty() || piece.len() as u64 >= room {
                self.close_chunk();
            }
        }
    }

    fn close_chunk(&mut self) {
        if self.open_chunk.is_empty() {
            return;
        }
        self.held += self.open_chunk.len() as u64;
        // A copy of the exact size, so that the window's memory is what it holds.
        let chunk = Bytes::copy_from_slice(&self.open_chunk);
        if let Some((snapshot, 1..)) = &mut self.pinned {
            snapshot.chunks.push(chunk.clone());
        }
        self.chunks.push_back((chunk, Instant::now()));
        self.open_chunk.clear();
        while self.held > self.window.size {
            self.drop_oldest();
            if self.window.time.is_some() && !std::mem::replace(&mut self.warned_of_size, true) {
                let size = bytesize::ByteSize(self.window.size);
                log::warn!("the window's {size} cannot hold its time; see --window TIME,SIZE");
            }
        }
    }

    fn drop_oldest(&mut self) {
        if let Some((chunk, closed)) = self.chunks.pop_front() {
            self.begins = closed;
            self.held -= chunk.len() as u64;
            self.journal.observe(&chunk);
        }
    }

    fn expire(&mut self, time: Duration) {
        self.close_chunk();
        while (self.chunks.front()).is_some_and(|(_, closed)| closed.elapsed() > time) {
            self.drop_oldest();
        }
    }

    fn capture(&mut self) -> Snapshot {
        self.close_chunk();
        let (opening, exited) = self.journal.replay();
        Snapshot {
            store: self.store.clone(),
            description: self.description.clone(),
            opening,
            exited,
            code_names: self.code_names.clone(),
            chunks: self.chunks.iter().map(|(chunk, _)| chunk.clone()).collect(),
        }
    }

    /// Tells of a lost directory before a snapshot needs it.
    fn check_directory(&mut self) {
        let found = SafePath::resolve(&self.store.path);
        match &found {
            Ok(_) if self.directory_lost => self.store.monitor.recover(),
            Ok(_) => {}
            Err(error) => {
                let name = self.store.path.display();
                let fault = format!("cannot write snapshots of {name}: {error:#}");
                self.store.monitor.fail(fault);
            }
        }
        self.directory_lost = found.is_err();
    }
}

impl Output for FlightRecorder {
    fn write(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        self.round_has_records |= !records.is_empty();
        self.push(records);
        Ok(())
    }

    fn end_round(&mut self) {
        if std::mem::take(&mut self.round_has_records) {
            self.push(&wire::ROUND);
        }
        if let Some((_, 1)) = self.pinned {
            self.close_chunk();
        }
        if let Some((_, rounds)) = &mut self.pinned {
            *rounds = rounds.saturating_sub(1);
        }
    }

    fn tick(&mut self) {
        if let Some(time) = self.window.time {
            self.expire(time);
        }
        if self.checked.elapsed() >= DIRECTORY_CHECK_EVERY {
            self.checked = Instant::now();
            self.check_directory();
            let age = self.begins.elapsed().as_nanos() as u64;
            self.code_names.lock().held_since = Some(ClockData::now().time.saturating_sub(age));
        }
    }

    fn add_events(&mut self, events: &[EventDesc]) -> Result<()> {
        self.description.add_events(events);
        Ok(())
    }

    fn set_build_ids(&mut self, build_ids: Vec<BuildIdEntry>) {
        self.description.metadata.build_ids = build_ids;
    }

    fn set_code_names(&mut self, names: CodeNames) {
        self.code_names = names;
    }

    fn rotate(&mut self) -> Result<PathBuf> {
        bail!("a flight recorder has no file to rotate; use `snapshot`")
    }

    fn trigger(&mut self) {
        let cooled = self.triggered.is_none_or(|t| t.elapsed() >= self.cooldown);
        if cooled && self.pinned.is_none() {
            self.triggered = Some(Instant::now());
            self.pinned = Some((self.capture(), 2));
        }
    }

    fn snapshot(&mut self, cause: SnapshotCause) -> Result<Snapshot> {
        if cause == SnapshotCause::Request {
            return Ok(self.capture());
        }
        self.close_chunk();
        let (snapshot, _) = self
            .pinned
            .take()
            .context("the last trigger is within the cooldown")?;
        let description = self.description.clone();
        Ok(Snapshot {
            description,
            ..snapshot
        })
    }

    /// As in perf, the last window goes to the output's own name.
    fn finish(&mut self) -> Result<Option<PathBuf>> {
        let written = SafePath::resolve(&self.store.path).and_then(|location| {
            self.capture().draft(&location)?.install()?;
            Ok(Some(location.path))
        });
        written.with_context(|| format!("cannot write {}", self.store.path.display()))
    }

    fn monitor(&self) -> OutputMonitor {
        self.store.monitor.clone()
    }
}
