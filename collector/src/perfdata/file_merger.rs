//! Gives the records of several files in time order, and once what they share.
//!
//! A file is open only while the time that has been reached is within it.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::duplicates::Duplicates;
use super::event_union::{EventUnion, unfinished_offset};
use super::file_set::SurveyedFile;
use super::{EventDesc, LossTotals, NextFile, Reader, Record, Sample};

/// A directory may hold thousands of damaged files.
const MAX_WARNINGS: usize = 100;

type ProgressReport = Box<dyn FnMut(u64, Option<u64>) + Send>;

/// A file whose reader stands at the next record to deliver.
struct OpenFile {
    file: SurveyedFile,
    serial: usize,
    reader: Reader,
    /// The index in the union of each of its events.
    events: Vec<usize>,
    /// When its record is due: at the record's own time, but never before an earlier record.
    due: u64,
    /// Of the records that it has delivered.
    losses: LossTotals,
}

#[derive(Default)]
pub struct FileMerger {
    waiting: VecDeque<SurveyedFile>,
    /// All are of one boot. The earliest comes first.
    open: Vec<OpenFile>,
    /// The open file that has to move on, since it has just been opened or has given its record.
    spent: Option<usize>,
    boot: usize,
    boots: usize,
    events: EventUnion,
    duplicates: Duplicates,
    hasher: RandomState,
    /// The last total of each counter that is read with its group, by thread and id.
    totals: FxHashMap<i32, FxHashMap<u64, u64>>,
    /// Those of the files that have ended.
    losses: LossTotals,
    warnings: Vec<String>,
    untold_warnings: usize,
    /// The bytes of the files that have ended, and of all.
    done: u64,
    len: u64,
    pub progress: Option<ProgressReport>,
}

/// What comes next. The numbers are indices in [`FileMerger::open`].
pub enum MergeStep {
    Opened { file: usize, new_boot: bool },
    Record(usize),
}

impl FileMerger {
    /// `files` are in order, and are not empty.
    pub(super) fn new(files: Vec<SurveyedFile>, events: EventUnion, warnings: Vec<String>) -> Self {
        let mut merger = Self {
            boot: files[0].boot,
            boots: files.chunk_by(|a, b| a.boot == b.boot).count(),
            events,
            len: files.iter().map(|file| file.len).sum(),
            waiting: files.into(),
            ..Self::default()
        };
        warnings.into_iter().for_each(|it| merger.warn(it));
        merger
    }

    pub fn events(&self) -> &[EventDesc] {
        &self.events.list
    }

    pub fn boots(&self) -> usize {
        self.boots
    }

    pub fn losses(&self) -> LossTotals {
        (self.open.iter()).fold(self.losses, |all, open| all.with_file(open.losses))
    }

    /// Those of the files that have ended or were skipped.
    pub fn warnings(&self) -> Vec<String> {
        let untold = self.untold_warnings;
        let more = (untold > 0).then(|| format!("there are {untold} more such warnings"));
        self.warnings.iter().cloned().chain(more).collect()
    }

    fn warn(&mut self, warning: String) {
        match self.warnings.len() < MAX_WARNINGS {
            true => self.warnings.push(warning),
            false => self.untold_warnings += 1,
        }
    }

    #[inline]
    pub fn advance(&mut self) -> Result<Option<MergeStep>> {
        loop {
            if let Some(spent) = self.spent.take() {
                self.move_on(spent)?;
            }
            let first = (0..self.open.len()).min_by_key(|&index| self.open[index].due);
            let is_due = |next: &SurveyedFile| {
                first.is_none_or(|it| next.boot == self.boot && next.start <= self.open[it].due)
            };
            if self.waiting.front().is_some_and(is_due) {
                match self.open_next()? {
                    Some(step) => return Ok(Some(step)),
                    None => continue,
                }
            }
            let Some(first) = first else {
                return Ok(None);
            };
            self.spent = Some(first);
            if !self.is_repeat(first) && self.account(first) {
                return Ok(Some(MergeStep::Record(first)));
            }
        }
    }

    #[inline(always)]
    pub fn record(&mut self, step: MergeStep) -> Option<Record<'_>> {
        let open = match step {
            MergeStep::Record(file) => &mut self.open[file],
            MergeStep::Opened { file, new_boot } => {
                let open = &self.open[file];
                let (metadata, shift) = (open.reader.metadata(), open.file.shift);
                return Some(Record::NextFile(NextFile {
                    metadata,
                    shift,
                    new_boot,
                }));
            }
        };
        let mut record = open.reader.record()?;
        match &mut record {
            Record::Sample(sample) => {
                sample.event = open.events[sample.event];
                sample.desc = &self.events.list[sample.event];
            }
            Record::Lost(lost) => lost.event = lost.event.map(|event| open.events[event]),
            _ => {}
        }
        if open.file.shift != 0 {
            record.shift_time(open.file.shift);
        }
        Some(record)
    }

    fn open_next(&mut self) -> Result<Option<MergeStep>> {
        let Some(file) = self.waiting.pop_front() else {
            return Ok(None);
        };
        let opened = Reader::open(&file.path).and_then(|reader| {
            let is_same = file.path.metadata()?.ino() == file.inode;
            let name = file.path.display();
            ensure!(is_same, "{name} was rotated while earlier files were read");
            Ok(reader)
        });
        let mut reader = match opened {
            Ok(reader) => reader.without_logging(),
            Err(error) if file.optional => {
                self.warn(format!("{error:#}; it is skipped"));
                self.done += file.len;
                self.report_progress();
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        reader.shift_clock(file.shift);
        let new_boot = std::mem::replace(&mut self.boot, file.boot) != file.boot;
        if new_boot {
            self.totals.clear();
        }
        self.open.push(OpenFile {
            serial: self.waiting.len(),
            events: self.events.add(reader.events()),
            due: file.start,
            losses: LossTotals::default(),
            reader,
            file,
        });
        let file = self.open.len() - 1;
        self.spent = Some(file);
        Ok(Some(MergeStep::Opened { file, new_boot }))
    }

    #[inline]
    fn move_on(&mut self, index: usize) -> Result<()> {
        let open = &mut self.open[index];
        if !open.reader.step(&mut || Ok(()))? {
            self.close(index);
            return Ok(());
        }
        open.due = open.due.max(open.time());
        if open.events.len() < open.reader.events().len() {
            open.events = self.events.add(open.reader.events());
        }
        if open.reader.begins_batch() {
            self.report_progress();
        }
        Ok(())
    }

    fn close(&mut self, index: usize) {
        let ended = self.open.remove(index);
        self.losses = self.losses.with_file(ended.losses);
        self.done += ended.file.len;
        self.report_progress();
        let name = ended.file.path.display();
        for warning in ended.reader.warnings() {
            self.warn(format!("{name}: {warning}"));
        }
    }

    fn report_progress(&mut self) {
        if let Some(report) = &mut self.progress {
            let read = |open: &OpenFile| open.reader.position().min(open.file.len);
            let open: u64 = self.open.iter().map(read).sum();
            report(self.done + open, Some(self.len));
        }
    }

    /// Whether another file stands for the record of `index`.
    #[inline]
    fn is_repeat(&mut self, index: usize) -> bool {
        let due = self.open[index].due;
        (self.open.len() > 1 || self.duplicates.holds(due)) && self.is_shared(index)
    }

    fn is_shared(&mut self, index: usize) -> bool {
        let (before, rest) = self.open.split_at_mut(index);
        let Some((open, after)) = rest.split_first_mut() else {
            return false;
        };
        let (due, time) = (open.due, open.time());
        let goes_on = |open: &OpenFile| {
            let mut others = before.iter().chain(&*after);
            others.any(|other| other.due > due && other.is_of_one_run(open))
        };
        match open.reader.peek() {
            // A snapshot that goes on has this span again: ended, or open for longer.
            Some(Record::Sample(sample)) if is_unfinished(&sample) && goes_on(open) => return true,
            Some(Record::Sample(_)) => {}
            // An earlier snapshot has been through the time before this one's first sample.
            Some(Record::Lost(_)) if time != 0 && time < open.file.start => {
                return before
                    .iter()
                    .any(|it| it.is_snapshot() && it.is_of_one_run(open));
            }
            Some(Record::Lost(_)) => {}
            // A file opens by describing the tasks of its moment, which is whole only as a whole.
            _ if time < due => return false,
            _ => {}
        }
        let hash = self.hasher.hash_one(open.reader.identity());
        self.duplicates.is_repeat(due, open.serial, hash)
    }

    /// Takes in the record of `index`, and tells whether to deliver it.
    #[inline]
    fn account(&mut self, index: usize) -> bool {
        let open = &mut self.open[index];
        if let Some(share) = open.reader.share() {
            let totals = self.totals.entry(share.owner).or_default();
            let last = totals.insert(share.id, share.total);
            // A file knows of no reading before its first.
            if share.period == share.total {
                share.period -= last.filter(|&last| last <= share.total).unwrap_or(0);
            }
            return share.period != 0;
        }
        if !open.reader.is_at_sample() {
            match open.reader.peek() {
                Some(Record::Lost(lost)) => open.losses.add(&lost),
                Some(Record::Exit(task)) => _ = self.totals.remove(&task.tid),
                _ => {}
            }
        }
        true
    }
}

impl OpenFile {
    fn is_of_one_run(&self, other: &Self) -> bool {
        self.reader.metadata().cmdline == other.reader.metadata().cmdline
    }

    /// A snapshot notes its clock when it is written, and any other file when it begins.
    fn is_snapshot(&self) -> bool {
        (self.reader.metadata().clock).is_some_and(|clock| clock.time >= self.due)
    }

    /// That of its record, or 0.
    #[inline]
    fn time(&self) -> u64 {
        match self.reader.time() {
            0 | u64::MAX => 0,
            time => time.wrapping_add(self.file.shift),
        }
    }
}

fn is_unfinished(sample: &Sample) -> bool {
    let flag = unfinished_offset(sample.desc).and_then(|offset| sample.raw.get(offset));
    flag.is_some_and(|&flag| flag != 0)
}
