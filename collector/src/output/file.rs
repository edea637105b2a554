//! A checkpointed file, and the series that rotation makes of it.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::exited_tasks::ExitedTasks;
use super::journal::TaskJournal;
use super::recording_file::RecordingFile;
use super::rotated_files::RotatedFiles;
use super::sampled_names::SampledNames;
use super::{
    Output, OutputEnd, OutputMonitor, OutputOptions, ShortWrite, SwitchOutput, fitting, refused,
};
use crate::perfdata::{BuildIdEntry, CodeNames, EventDesc, FileDescription, wire};
use crate::safe_path::{PRIVATE, SafePath, fd_path};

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
    ContentsLost,
    Finished,
}

pub(super) struct FileOutput {
    options: OutputOptions,
    current: RecordingFile,
    state: WriteState,
    journal: TaskJournal,
    exited: ExitedTasks,
    code_names: SampledNames,
    rotated: RotatedFiles,
    monitor: OutputMonitor,
    /// When the file began, and its size before its first record.
    began: (Instant, u64),
    /// The last rotation failed, so the next waits for a tick.
    rotation_failed: bool,
    checked: Instant,
    round_has_records: bool,
    /// Events that the file had no room for. It takes no records until it has them.
    pending_events: Vec<EventDesc>,
    /// Those that the next file leaves out.
    retired_ids: FxHashSet<u64>,
    /// Why events that count as kept are in no file. It fails the recording, even after a recovery.
    lost_contents: Option<String>,
    last_losses: Vec<(u64, u64)>,
}

impl FileOutput {
    pub fn new(
        options: &OutputOptions,
        location: &SafePath,
        description: FileDescription,
    ) -> Result<Self> {
        let monitor = OutputMonitor::default();
        let rotated = RotatedFiles::new(options, options.disk_budget, location)?;
        let (draft, current) =
            RecordingFile::draft(location, description, &[], options.copy_limit(), &monitor)?;
        draft.install()?;
        Ok(Self {
            options: options.clone(),
            began: (Instant::now(), current.writer.size()),
            current,
            state: WriteState::Writing,
            journal: TaskJournal::default(),
            exited: ExitedTasks::default(),
            code_names: SampledNames::default(),
            rotated,
            monitor,
            rotation_failed: false,
            checked: Instant::now(),
            round_has_records: false,
            pending_events: Vec::new(),
            retired_ids: FxHashSet::default(),
            lost_contents: None,
            last_losses: Vec::new(),
        })
    }

    fn ensure_open(&self) -> Result<()> {
        let is_open = self.state != WriteState::Finished;
        ensure!(is_open, "the recording has ended");
        Ok(())
    }

    fn report(&self, action: &str, error: impl std::fmt::Display) {
        let path = self.options.path.display();
        let fault = format!("cannot {action} {path}: {error:#}");
        self.monitor.fail(fault);
    }

    fn stall(&mut self, error: &std::io::Error) {
        self.state = WriteState::Stalled;
        self.code_names.forget_written();
        let fault = format!("{error}; events are lost until it can be written again");
        self.report("write", fault);
    }

    fn append(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        let appended = self.current.append(records);
        appended.inspect_err(|short| self.stall(&short.error))
    }

    /// Appends the first of `records`, after the exited tasks and the generated code that they
    /// mention, and gives those that it took.
    fn append_with_names<'a>(&mut self, records: &'a [u8]) -> Result<&'a [u8], ShortWrite> {
        let writer = &self.current.writer;
        let used = writer.size() - self.began.1;
        let in_file = (self.options.switch.size).map_or(u64::MAX, |size| size.saturating_sub(used));
        let (events, room) = (&writer.description().events, self.room().min(in_file));
        let (mut names, records) = self.code_names.introduce(records, events, room);
        names.unsplit(self.exited.introduce(records));
        if !names.is_empty() {
            let closing = self.current.writer.closing_len() as usize;
            if !self.max_size_allows(names.len() + records.len() + closing) {
                return Err(refused(0));
            }
            self.append(&names).map_err(|_| refused(0))?;
        }
        self.append(records).map(|()| records)
    }

    /// Appends the names of generated code that came after their samples.
    fn append_late_names(&mut self) {
        if self.state == WriteState::Writing {
            let names = self.code_names.late();
            let names = fitting(&names, self.room());
            if !names.is_empty() {
                // A failure stalls the output.
                let _ = self.append(names);
            }
        }
    }

    /// What `--max-size` leaves for records.
    fn room(&self) -> u64 {
        let room = self.monitor.room(self.options.max_size);
        room.saturating_sub(self.current.writer.closing_len())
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
    fn next_piece<'a>(&mut self, records: &'a [u8]) -> &'a [u8] {
        if self.state != WriteState::Writing || self.monitor.ended().is_some() {
            return &[];
        }
        let records = fitting(records, self.room());
        if records.is_empty() {
            self.monitor.end(OutputEnd::MaxSize);
        }
        let (Some(limit), Some(first)) = (self.options.switch.size, wire::records(records).next())
        else {
            return records;
        };
        let used = self.current.writer.size() - self.began.1;
        match fitting(records, limit.saturating_sub(used)) {
            [] if !self.rotation_failed && self.rotate_automatically() => {
                let room = self.monitor.room(self.options.max_size);
                fitting(records, limit.min(room).max(first.len() as u64))
            }
            piece => piece,
        }
    }

    fn rotate_automatically(&mut self) -> bool {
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
        self.check_file();
        self.append_late_names();
        let location = SafePath::resolve(&self.options.path)?;
        ensure!(
            self.state != WriteState::Deleted,
            "it was deleted, and cannot be put back yet"
        );
        let mut description = self.current.writer.description().clone();
        description.add_events(&self.pending_events);
        for event in &mut description.events {
            event.ids.retain(|id| !self.retired_ids.contains(id));
        }
        let (opening, exited) = self.journal.replay();
        let (writer, copy_limit) = (&self.current.writer, self.options.copy_limit());
        let descriptions = writer.closing_len() + writer.empty_len();
        ensure!(
            self.max_size_allows(descriptions as usize + opening.len()),
            "--max-size leaves no room for another file"
        );
        let (draft, next) =
            RecordingFile::draft(&location, description, &opening, copy_limit, &self.monitor)?;
        // Renaming may fail too, so it precedes finishing, after which the file takes no more.
        if self.state != WriteState::ContentsLost {
            self.current.writer.checkpoint()?;
        }
        let path = self.rename_as_rotated(&location)?;
        draft.install()?;
        let mut last = std::mem::replace(&mut self.current, next);
        self.began = (Instant::now(), self.current.writer.size());
        (self.state, self.rotation_failed) = (WriteState::Writing, false);
        self.retired_ids.clear();
        self.pending_events.clear();
        self.exited = exited;
        self.code_names.restart();
        self.monitor.recover();
        if !last.writer.was_cut()
            && let Err(error) = last.writer.finish()
        {
            log::warn!("a rotated file is readable but unfinished: {error}");
        }
        self.monitor.count(last.writer.closing_len());
        self.rotated.prune(&location);
        Ok(path)
    }

    /// Gives the file its dated name. One that somebody has moved is left where it is.
    fn rename_as_rotated(&mut self, location: &SafePath) -> Result<Option<PathBuf>> {
        if !location.holds(self.current.writer.file()) {
            return Ok(self.path_of_descriptor());
        }
        if self.current.writer.was_emptied() {
            location.remove(&location.name)?;
            return Ok(None);
        }
        Ok(Some(self.rotated.add(location, &location.name)?))
    }

    fn path_of_descriptor(&self) -> Option<PathBuf> {
        let path = std::fs::read_link(fd_path(self.current.writer.file())).ok();
        path.filter(|_| !self.is_deleted())
    }

    fn is_deleted(&self) -> bool {
        let status = self.current.writer.file().metadata();
        status.is_ok_and(|status| status.nlink() == 0)
    }

    /// Notices what somebody else has done to the file, and undoes a deletion if it can.
    fn check_file(&mut self) {
        if self.state == WriteState::ContentsLost {
            return;
        }
        if self.current.writer.was_cut() {
            self.mark_contents_lost("was truncated while it was being recorded (use --switch-output or `rotate` instead)");
        } else if self.is_deleted() {
            if std::mem::replace(&mut self.state, WriteState::Deleted) != WriteState::Deleted {
                self.report("write", "it was deleted while it was being recorded");
            }
            if let Err(error) = self.recreate() {
                log::debug!("the output cannot be put back yet: {error:#}");
            }
        }
    }

    /// A deleted file cannot be linked again, but our descriptor still reads it.
    fn recreate(&mut self) -> Result<()> {
        let location = SafePath::resolve(&self.options.path)?;
        let (draft, file) = location.draft(PRIVATE)?;
        if let Err(error) = self.current.writer.move_to(file) {
            self.mark_contents_lost(&format!("was deleted, and cannot be put back: {error}"));
            // The next file may need its room.
            return Ok(self.current.writer.file().set_len(0)?);
        }
        draft.install()?;
        self.state = WriteState::Stalled;
        self.resume();
        Ok(())
    }

    fn mark_contents_lost(&mut self, what: &str) {
        let path = self.options.path.display();
        let lost_contents = format!("{path} {what}; the events that it held still count as kept");
        self.monitor.fail(lost_contents.clone());
        (self.state, self.lost_contents) = (WriteState::ContentsLost, Some(lost_contents));
    }

    /// Goes on in the same file, with the names and mappings that it missed.
    fn resume(&mut self) {
        let (opening, exited) = self.journal.replay();
        let room = self.current.writer.reserve(RECOVERY_ROOM + opening.len());
        // Two FINISHED_ROUNDs let readers deliver the older samples before the new names take effect.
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
        if !self.pending_events.is_empty() {
            self.current.writer.add_events(&self.pending_events)?;
            self.pending_events.clear();
        }
        Ok(())
    }

    fn is_rotation_due(&self) -> bool {
        let time = self.options.switch.time;
        self.state == WriteState::ContentsLost
            || self.rotation_failed
            || time.is_some_and(|time| self.began.0.elapsed() >= time)
    }

    /// A directory that was moved away still takes writes, but nobody will look there.
    fn check_directory(&self) {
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
            let result = match self.next_piece(rest) {
                [] => Err(refused(0)),
                piece => self.append_with_names(piece),
            };
            self.round_has_records = true;
            let piece = result.map_err(|short| {
                self.journal.observe(rest);
                short.after(written)
            })?;
            self.journal.observe(piece);
            written += piece.len();
        }
        Ok(())
    }

    fn end_round(&mut self) {
        self.journal.end_round();
        if std::mem::take(&mut self.round_has_records)
            && self.state == WriteState::Writing
            && let Err(short) = self.current.end_round()
        {
            self.stall(&short.error);
        }
    }

    fn tick(&mut self) {
        self.append_late_names();
        if self.state == WriteState::Finished || self.checked.elapsed() < CHECKPOINT_EVERY {
            return;
        }
        self.checked = Instant::now();
        self.check_file();
        if self.state != WriteState::ContentsLost
            && let Err(error) = self.current.writer.checkpoint()
        {
            self.stall(&error);
        }
        if self.state == WriteState::Stalled {
            self.resume();
        }
        if self.is_rotation_due() {
            self.rotate_automatically();
        } else if self.state == WriteState::Writing {
            self.check_directory();
        }
    }

    fn add_events(&mut self, events: &[EventDesc]) -> Result<()> {
        self.ensure_open()?;
        self.pending_events.extend_from_slice(events);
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
        self.current.writer.set_build_ids(build_ids);
    }

    fn set_code_names(&mut self, names: CodeNames) {
        self.code_names = SampledNames::new(names);
    }

    fn rotate(&mut self) -> Result<PathBuf> {
        self.ensure_open()?;
        let path = self.start_next_file();
        let name = self.options.path.display();
        let path = path.with_context(|| format!("cannot rotate {name}"))?;
        path.with_context(|| format!("{name} had been deleted or emptied; a new one has begun"))
    }

    fn end_with_losses(&mut self, losses: Vec<(u64, u64)>) {
        self.last_losses = losses;
    }

    fn finish(&mut self) -> Result<Option<PathBuf>> {
        self.ensure_open()?;
        self.check_file();
        if self.state == WriteState::Deleted {
            self.mark_contents_lost("was deleted, and its directory cannot take it back");
        }
        if self.state == WriteState::ContentsLost {
            self.rotate_automatically();
        }
        self.append_late_names();
        let state = std::mem::replace(&mut self.state, WriteState::Finished);
        let finished = self.current.finish(&self.last_losses);
        finished.with_context(|| format!("cannot finish {}", self.options.path.display()))?;
        let path = match SafePath::resolve(&self.options.path) {
            // As in perf, the last file of a series is dated too.
            Ok(location) if self.options.switch != SwitchOutput::default() => {
                let path = self.rename_as_rotated(&location)?;
                self.rotated.prune(&location);
                path
            }
            Ok(location) if location.holds(self.current.writer.file()) => Some(location.path),
            _ => self.path_of_descriptor(),
        };
        if let Some(lost_contents) = self.lost_contents.take() {
            bail!(lost_contents);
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
