//! A checkpointed file, and the series that rotation makes of it.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::archive::RotatedFiles;
use super::journal::{ExitedTasks, TaskJournal};
use super::segment::RecordingFile;
use super::{
    Output, OutputEnd, OutputMonitor, OutputOptions, ShortWrite, SwitchOutput, fitting, refused,
};
use crate::perfdata::{BuildIdEntry, EventDesc, FileDescription, wire};
use crate::safe_path::{PRIVATE, SafePath};

/// With the time that a record waits in its ring, this stays well under a second.
const CHECKPOINT_EVERY: Duration = Duration::from_millis(250);
/// A full disk counts as recovered once it has this much room, so that health does not flap.
const RECOVERY_ROOM: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
enum WriteState {
    Writing,
    /// A write failed. The file is intact, and goes on when there is room again.
    Stalled,
    /// The file was deleted. It is put back when its directory allows.
    Deleted,
    /// What the file held is gone. A new one starts when its directory allows.
    Ruined,
    Finished,
}

pub(super) struct FileOutput {
    options: OutputOptions,
    segment: RecordingFile,
    state: WriteState,
    journal: TaskJournal,
    exited: ExitedTasks,
    archive: RotatedFiles,
    monitor: OutputMonitor,
    /// When the file began, and its size before its first record.
    began: (Instant, u64),
    /// The last rotation failed, so the next waits for a tick.
    rotation_failed: bool,
    checked: Instant,
    round_has_records: bool,
    /// Events that the file had no room for. It takes no records until it has them.
    undescribed: Vec<EventDesc>,
    /// Those that the next file leaves out.
    retired_ids: FxHashSet<u64>,
    /// Why events that count as kept are in no file. It fails the recording, even after a recovery.
    ruin: Option<String>,
    last_losses: Vec<(u64, u64)>,
}

impl FileOutput {
    pub fn new(
        options: &OutputOptions,
        place: &SafePath,
        description: FileDescription,
    ) -> Result<Self> {
        let monitor = OutputMonitor::default();
        let archive = RotatedFiles::new(options, options.disk_budget, place)?;
        let (draft, segment) = RecordingFile::draft(place, description, &[], &monitor)?;
        draft.install()?;
        Ok(Self {
            options: options.clone(),
            began: (Instant::now(), segment.writer.size()),
            segment,
            state: WriteState::Writing,
            journal: TaskJournal::default(),
            exited: ExitedTasks::default(),
            archive,
            monitor,
            rotation_failed: false,
            checked: Instant::now(),
            round_has_records: false,
            undescribed: Vec::new(),
            retired_ids: FxHashSet::default(),
            ruin: None,
            last_losses: Vec::new(),
        })
    }

    fn report(&self, action: &str, error: impl std::fmt::Display) {
        let path = self.options.path.display();
        let fault = format!("cannot {action} {path}: {error:#}");
        self.monitor.fail(fault);
    }

    fn stall(&mut self, error: &std::io::Error) {
        self.state = WriteState::Stalled;
        let fault = format!("{error}; events are lost until it can be written again");
        self.report("write", fault);
    }

    fn append(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        let appended = self.segment.append(records);
        appended.inspect_err(|short| self.stall(&short.error))
    }

    /// Appends `records`, after the exited tasks that they mention.
    fn append_named(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        let names = self.exited.introduce(records);
        if !names.is_empty() {
            if !self.max_size_allows(names.len() + records.len()) {
                return Err(refused(0));
            }
            self.append(&names).map_err(|_| refused(0))?;
        }
        self.append(records)
    }

    /// If `--max-size` has no room for `len` more bytes, the output ends.
    fn max_size_allows(&self, len: usize) -> bool {
        let fits = len as u64 <= self.monitor.room(self.options.max_size);
        if !fits {
            self.monitor.end(OutputEnd::MaxSize);
        }
        fits
    }

    /// The next records that this file may take, after starting a new file if it is full.
    fn admit<'a>(&mut self, records: &'a [u8]) -> &'a [u8] {
        if self.state != WriteState::Writing || self.monitor.ended().is_some() {
            return &[];
        }
        let room = self.monitor.room(self.options.max_size);
        let records = fitting(
            records,
            room.saturating_sub(self.segment.writer.closing_len()),
        );
        if records.is_empty() {
            self.monitor.end(OutputEnd::MaxSize);
        }
        let (Some(limit), Some(first)) = (self.options.switch.size, wire::records(records).next())
        else {
            return records;
        };
        let used = self.segment.writer.size() - self.began.1;
        match fitting(records, limit.saturating_sub(used)) {
            [] if !self.rotation_failed && self.rotate_unasked() => {
                let room = self.monitor.room(self.options.max_size);
                fitting(records, limit.min(room).max(first.len() as u64))
            }
            piece => piece,
        }
    }

    fn rotate_unasked(&mut self) -> bool {
        match self.start_next_file() {
            Ok(Some(path)) => log::info!("Wrote {}", path.display()),
            Ok(None) => {}
            Err(_) if self.monitor.ended().is_some() => return false,
            Err(error) => {
                self.rotation_failed = true;
                if self.state == WriteState::Writing {
                    self.report("rotate", error);
                }
                return false;
            }
        }
        true
    }

    /// The next file is made first: if that fails, this one goes on. Gives where this one is now.
    fn start_next_file(&mut self) -> Result<Option<PathBuf>> {
        self.inspect();
        let place = SafePath::resolve(&self.options.path)?;
        ensure!(
            self.state != WriteState::Deleted,
            "it was deleted, and cannot be put back yet"
        );
        let mut description = self.segment.writer.description().clone();
        description.add_events(&self.undescribed);
        for event in &mut description.events {
            event.ids.retain(|id| !self.retired_ids.contains(id));
        }
        let (opening, exited) = self.journal.replay();
        ensure!(
            self.max_size_allows(opening.len()),
            "--max-size leaves no room for another file"
        );
        let (draft, next) = RecordingFile::draft(&place, description, &opening, &self.monitor)?;
        // The name goes first too, since a finished file cannot go on. Checkpointed, it is valid.
        if self.state != WriteState::Ruined {
            self.segment.writer.checkpoint()?;
        }
        let path = self.retire(&place)?;
        draft.install()?;
        let mut last = std::mem::replace(&mut self.segment, next);
        self.began = (Instant::now(), self.segment.writer.size());
        (self.state, self.rotation_failed) = (WriteState::Writing, false);
        self.retired_ids.clear();
        self.undescribed.clear();
        self.exited = exited;
        self.monitor.recover();
        if !last.writer.was_cut()
            && let Err(error) = last.writer.finish()
        {
            log::warn!("a rotated file is readable but unfinished: {error}");
        }
        self.monitor.count(last.writer.closing_len());
        self.archive.prune(&place);
        Ok(path)
    }

    /// Gives the file its dated name. One that somebody has moved is left where it is.
    fn retire(&mut self, place: &SafePath) -> Result<Option<PathBuf>> {
        if !place.holds(self.segment.writer.file()) {
            return Ok(self.whereabouts());
        }
        if self.segment.writer.was_emptied() {
            place.remove(&place.name)?;
            return Ok(None);
        }
        Ok(Some(self.archive.add(place, &place.name)?))
    }

    fn whereabouts(&self) -> Option<PathBuf> {
        let fd = std::os::fd::AsRawFd::as_raw_fd(self.segment.writer.file());
        let path = std::fs::read_link(format!("/proc/self/fd/{fd}")).ok();
        path.filter(|_| !self.is_deleted())
    }

    fn is_deleted(&self) -> bool {
        let status = self.segment.writer.file().metadata();
        status.is_ok_and(|status| status.nlink() == 0)
    }

    /// Notices what somebody else has done to the file, and undoes a deletion if it can.
    fn inspect(&mut self) {
        if self.state == WriteState::Ruined {
            return;
        }
        if self.segment.writer.was_cut() {
            self.give_up("was truncated while it was being recorded (use --switch-output or `rotate` instead)");
        } else if self.is_deleted() {
            if std::mem::replace(&mut self.state, WriteState::Deleted) != WriteState::Deleted {
                self.report("write", "it was deleted while it was being recorded");
            }
            if let Err(error) = self.put_back() {
                log::debug!("the output cannot be put back yet: {error:#}");
            }
        }
    }

    /// A deleted file cannot be linked again, but our descriptor still reads it.
    fn put_back(&mut self) -> Result<()> {
        let place = SafePath::resolve(&self.options.path)?;
        let (draft, file) = place.draft(PRIVATE)?;
        if let Err(error) = self.segment.writer.move_to(file) {
            self.give_up(&format!("was deleted, and cannot be put back: {error}"));
            // The next file may need its room.
            return Ok(self.segment.writer.file().set_len(0)?);
        }
        draft.install()?;
        self.state = WriteState::Stalled;
        self.resume();
        Ok(())
    }

    fn give_up(&mut self, what: &str) {
        let path = self.options.path.display();
        let ruin = format!("{path} {what}; the events that it held still count as kept");
        self.monitor.fail(ruin.clone());
        (self.state, self.ruin) = (WriteState::Ruined, Some(ruin));
    }

    /// Goes on in the same file, with the names and mappings that it missed.
    fn resume(&mut self) {
        let (opening, exited) = self.journal.replay();
        let room = self.segment.writer.reserve(RECOVERY_ROOM + opening.len());
        // Two rounds let readers deliver the older samples before the new names take effect.
        let rounds = [wire::ROUND; 2];
        if room.is_ok()
            && self.describe_new_events().is_ok()
            && self.append(rounds.as_flattened()).is_ok()
            && self.append(&opening).is_ok()
        {
            (self.state, self.exited) = (WriteState::Writing, exited);
            self.monitor.recover();
        }
    }

    fn describe_new_events(&mut self) -> std::io::Result<()> {
        if !self.undescribed.is_empty() {
            self.segment.writer.add_events(&self.undescribed)?;
            self.undescribed.clear();
        }
        Ok(())
    }

    fn is_rotation_due(&self) -> bool {
        let time = self.options.switch.time;
        self.state == WriteState::Ruined
            || self.rotation_failed
            || time.is_some_and(|time| self.began.0.elapsed() >= time)
    }

    /// A directory that was moved away still takes writes, but nobody will look there.
    fn watch_directory(&self) {
        match SafePath::resolve(&self.options.path) {
            Ok(_) => self.monitor.recover(),
            Err(error) => self.report("find", error),
        }
    }
}

impl Output for FileOutput {
    fn write(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        let mut written = 0;
        while written < records.len() {
            let rest = &records[written..];
            let piece = self.admit(rest);
            let result = match piece {
                [] => Err(refused(0)),
                piece => self.append_named(piece),
            };
            self.round_has_records = true;
            if let Err(short) = result {
                self.journal.observe(rest);
                return Err(short.after(written));
            }
            self.journal.observe(piece);
            written += piece.len();
        }
        Ok(())
    }

    fn end_round(&mut self) {
        self.journal.end_round();
        if std::mem::take(&mut self.round_has_records)
            && self.state == WriteState::Writing
            && let Err(short) = self.segment.end_round()
        {
            self.stall(&short.error);
        }
    }

    fn tick(&mut self) {
        if self.state == WriteState::Finished || self.checked.elapsed() < CHECKPOINT_EVERY {
            return;
        }
        self.checked = Instant::now();
        self.inspect();
        if self.state != WriteState::Ruined
            && let Err(error) = self.segment.writer.checkpoint()
        {
            self.stall(&error);
        }
        if self.state == WriteState::Stalled {
            self.resume();
        }
        if self.is_rotation_due() {
            self.rotate_unasked();
        } else if self.state == WriteState::Writing {
            self.watch_directory();
        }
    }

    fn can_add_events(&self) -> bool {
        true
    }

    fn add_events(&mut self, events: &[EventDesc]) -> Result<()> {
        ensure!(
            self.state != WriteState::Finished,
            "the recording has ended"
        );
        self.undescribed.extend_from_slice(events);
        if self.state == WriteState::Writing
            && let Err(error) = self.describe_new_events()
        {
            self.stall(&error);
        }
        Ok(())
    }

    fn retire_ids(&mut self, ids: &[u64]) {
        self.retired_ids.extend(ids);
    }

    fn set_build_ids(&mut self, build_ids: Vec<BuildIdEntry>) {
        self.segment.writer.set_build_ids(build_ids);
    }

    fn rotate(&mut self) -> Result<PathBuf> {
        ensure!(
            self.state != WriteState::Finished,
            "the recording has ended"
        );
        let path = self.start_next_file();
        let name = self.options.path.display();
        let path = path.with_context(|| format!("cannot rotate {name}"))?;
        path.with_context(|| format!("{name} had been deleted or emptied; a new one has begun"))
    }

    fn end_with_losses(&mut self, losses: Vec<(u64, u64)>) {
        self.last_losses = losses;
    }

    fn finish(&mut self) -> Result<Option<PathBuf>> {
        ensure!(
            self.state != WriteState::Finished,
            "the recording has ended"
        );
        self.inspect();
        if self.state == WriteState::Deleted {
            self.give_up("was deleted, and its directory cannot take it back");
        }
        if self.state == WriteState::Ruined {
            self.rotate_unasked();
        }
        let state = std::mem::replace(&mut self.state, WriteState::Finished);
        let finished = self.segment.finish(&self.last_losses);
        finished.with_context(|| format!("cannot finish {}", self.options.path.display()))?;
        let path = match SafePath::resolve(&self.options.path) {
            // As in perf, the last file of a series is dated too.
            Ok(place) if self.options.switch != SwitchOutput::default() => {
                let path = self.retire(&place)?;
                self.archive.prune(&place);
                path
            }
            Ok(place) if place.holds(self.segment.writer.file()) => Some(place.path),
            _ => self.whereabouts(),
        };
        if let Some(ruin) = self.ruin.take() {
            bail!(ruin);
        }
        match self.monitor.fault() {
            Some(fault) if state != WriteState::Writing || self.rotation_failed => bail!(fault),
            _ => Ok(path),
        }
    }

    fn monitor(&self) -> OutputMonitor {
        self.monitor.clone()
    }
}
