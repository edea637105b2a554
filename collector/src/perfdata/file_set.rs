//! Several files as one recording: rotated files, snapshots, or any that a user names.
//!
//! This learns where each lies in time, from its name and its first records. `file_listing` finds
//! them, and `file_merger` reads them.

use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::event_union::EventUnion;
use super::file_listing::{self, ListedFile};
use super::file_merger::FileMerger;
use super::{ClockData, Reader, Record, directory};

/// A name's stamp is cut to hundredths of a second.
const STAMP_SLACK_NS: u64 = 20_000_000;
const SECOND: u64 = 1_000_000_000;

/// A file whose start has been read.
pub(super) struct SurveyedFile {
    pub path: PathBuf,
    pub optional: bool,
    pub inode: u64,
    pub len: u64,
    /// The time of its first sample.
    pub start: u64,
    /// No sample is later.
    end: u64,
    /// `start` since the Unix epoch or, if it has no clock, when it was last written.
    wall: u64,
    clock: Option<ClockData>,
    kernel: RecordedKernel,
    is_ours: bool,
    /// Files of one boot share a clock, their tasks and their kernel. Boots count from the earliest.
    pub boot: usize,
    /// What is added to its times, wrapping, to put them on the first boot's clock.
    pub shift: u64,
}

#[derive(Clone)]
struct RecordedKernel {
    host: String,
    release: String,
    /// Where it was loaded, which KASLR changes with each boot.
    address: Option<u64>,
}

/// What the files so far say of one boot.
struct Boot {
    kernel: RecordedKernel,
    clock: Option<ClockData>,
    /// When its latest file began, since the Unix epoch.
    latest: u64,
}

impl Boot {
    fn has(&self, file: &SurveyedFile) -> bool {
        let (own, other) = (&self.kernel, &file.kernel);
        // The wall clock may be set, but a boot began before each of its files.
        let clocks = self.clock.zip(file.clock);
        (own.host == other.host && own.release == other.release)
            && own.address.zip(other.address).is_none_or(|(a, b)| a == b)
            && clocks.is_none_or(|(own, other)| {
                own.clockid == other.clockid && other.wall.saturating_sub(other.time) < self.latest
            })
    }
}

/// The files that are to be read as one. Call its methods in their order.
#[derive(Default)]
pub struct FileSet {
    name: String,
    /// The dated files of each output but its first, if their names can be trusted.
    unopened: Vec<Vec<ListedFile>>,
    files: Vec<SurveyedFile>,
    events: EventUnion,
    warnings: Vec<String>,
}

impl FileSet {
    /// Whether `path` can be read more than once, unlike a pipe.
    pub fn admits(path: &Path) -> bool {
        path != Path::new("-") && (path.is_file() || path.is_dir())
    }

    /// Whether `path` is a directory of recordings.
    pub fn is_many(path: &Path) -> bool {
        path.is_dir() && !directory::is_of_threads(path)
    }

    /// Finds the recordings that `paths` name, and looks into those whose names tell no time.
    pub fn list(paths: &[PathBuf]) -> Result<Self> {
        let names: Vec<_> = paths.iter().map(|it| it.display().to_string()).collect();
        let mut set = Self {
            name: match &names[..] {
                [one] => one.clone(),
                _ => "the input".into(),
            },
            ..Self::default()
        };
        let mut listed = file_listing::list(paths)?.into_iter().peekable();
        while let Some(file) = listed.next() {
            // perf's names are in the local time of the machine that recorded.
            if set.look_into(&file)?.is_some_and(|first| first.is_ours) {
                let later = std::iter::from_fn(|| listed.next_if(|it| it.is_sibling(&file)));
                set.unopened.push(later.collect());
            }
        }
        let fault = set.warnings.join("; ");
        ensure!(!set.files.is_empty(), "cannot read {}: {fault}", set.name);
        Ok(set)
    }

    /// From the first sample to the latest time that is known yet, since the Unix epoch.
    pub fn wall_times(&self) -> Option<RangeInclusive<u64>> {
        let dated = self.files.iter().filter(|file| file.clock.is_some());
        let starts = dated.map(|file| file.wall);
        let stamps = self.unopened.iter().flatten().filter_map(|it| it.stamp);
        Some(starts.clone().min()?..=starts.chain(stamps).max()?)
    }

    /// Looks into the other files that may have samples within `wanted`, since the Unix epoch.
    pub fn survey(&mut self, wanted: RangeInclusive<u64>) -> Result<()> {
        for output in std::mem::take(&mut self.unopened) {
            // A file is dated when it is finished. The files of one output begin in that order too.
            let is_over = |stamp: u64| stamp.saturating_add(STAMP_SLACK_NS) < *wanted.start();
            for file in output.iter().filter(|it| !it.stamp.is_some_and(is_over)) {
                if (self.look_into(file)?).is_some_and(|file| file.wall > *wanted.end()) {
                    break;
                }
            }
        }
        self.assign_boots();
        Ok(())
    }

    /// The records' time at `wall`, by the clock of the file that was being written then.
    pub fn time_at(&self, wall: u64) -> Option<u64> {
        let dated = (self.files.iter()).filter_map(|file| Some((file, file.clock?)));
        let (file, clock) = dated.min_by_key(|(file, clock)| {
            // A file may have begun long before its first sample.
            let began = file.wall.min(clock.wall);
            (began > wall, began.abs_diff(wall))
        })?;
        let time = clock.time.wrapping_add(file.shift);
        Some(ClockData { time, ..clock }.time_at(wall))
    }

    /// Reads the files whose times `is_wanted`, or else the first, which still tells the events.
    pub fn open(mut self, is_wanted: impl Fn(RangeInclusive<u64>) -> bool) -> Result<Reader> {
        let is_wanted = |file: &SurveyedFile| is_wanted(file.start..=file.end);
        match self.files.iter().any(is_wanted) {
            true => self.files.retain(is_wanted),
            false => self.files.truncate(1),
        }
        // A disk budget may have had the oldest file deleted since it was surveyed.
        let mut first = loop {
            match Reader::open(&self.files[0].path) {
                Err(error) if self.files[0].optional && self.files.len() > 1 => {
                    self.warnings.push(format!("{error:#}; it is skipped"));
                    self.files.remove(0);
                }
                opened => break opened?,
            }
        };
        if self.files.len() == 1 && self.files[0].shift == 0 && self.warnings.is_empty() {
            return Ok(first);
        }
        first.shift_clock(self.files[0].shift);
        let merger = FileMerger::new(self.files, self.events, self.warnings);
        Ok(first.of_many(self.name, merger))
    }

    fn look_into(&mut self, file: &ListedFile) -> Result<Option<&SurveyedFile>> {
        match SurveyedFile::new(file, &mut self.events) {
            Ok(file) => self.files.push(file),
            Err(error) if file.optional => {
                self.warnings.push(format!("{error:#}; it is skipped"));
                return Ok(None);
            }
            Err(error) => return Err(error),
        }
        Ok(self.files.last())
    }

    /// Also sorts the files by boot, and then by time.
    fn assign_boots(&mut self) {
        self.files.sort_by_key(|file| file.wall);
        let mut boots: Vec<Boot> = Vec::new();
        for file in &mut self.files {
            let known = boots.iter().rposition(|boot| boot.has(file));
            file.boot = known.unwrap_or_else(|| {
                let (kernel, clock, latest) = (file.kernel.clone(), None, 0);
                boots.push(Boot {
                    kernel,
                    clock,
                    latest,
                });
                boots.len() - 1
            });
            let boot = &mut boots[file.boot];
            boot.kernel.address = boot.kernel.address.or(file.kernel.address);
            (boot.clock, boot.latest) = (boot.clock.or(file.clock), file.wall);
        }
        let first = boots.iter().find_map(|boot| boot.clock);
        for file in &mut self.files {
            let clocks = boots[file.boot].clock.zip(first);
            file.shift = clocks.map_or(0, |(own, first)| {
                own.wall_ns(0).wrapping_sub(first.wall_ns(0))
            });
            let len = file.end.saturating_sub(file.start);
            file.start = file.start.wrapping_add(file.shift);
            file.end = file.start.saturating_add(len);
        }
        self.files.sort_by_key(|file| (file.boot, file.start));
    }
}

impl SurveyedFile {
    fn new(file: &ListedFile, events: &mut EventUnion) -> Result<Self> {
        let mut reader = Reader::open(&file.path)?.for_first_records();
        let (mut first, mut latest, mut address) = (None, 0, None);
        while first.is_none()
            && let Some(record) = reader.next_record()?
        {
            match record {
                Record::Sample(sample) => first = Some(sample.time),
                Record::Mmap(map) if map.kernel && map.path.starts_with(b"[kernel.kallsyms]") => {
                    address = Some(map.pgoff).filter(|&address| address != 0);
                }
                other => latest = latest.max(other.time()),
            }
        }
        events.add(reader.events());
        let (metadata, status) = (reader.metadata(), file.path.metadata()?);
        let clock = metadata.clock;
        let start = first.or(clock.map(|it| it.time)).unwrap_or(latest);
        let written = (status.mtime().cast_unsigned().saturating_mul(SECOND))
            .saturating_add(status.mtime_nsec().cast_unsigned());
        let wall = clock.map_or(written, |clock| clock.wall_ns(start));
        let finished = (file.stamp.map(|it| it.saturating_add(STAMP_SLACK_NS)))
            .filter(|&finished| metadata.version.starts_with("perfsieve") && finished >= wall);
        let end = clock.zip(finished).map(|(clock, at)| clock.time_at(at));
        Ok(Self {
            path: file.path.clone(),
            optional: file.optional,
            inode: status.ino(),
            len: status.len(),
            start,
            end: end.unwrap_or(u64::MAX),
            wall,
            clock,
            kernel: RecordedKernel {
                host: metadata.hostname.clone(),
                release: metadata.os_release.clone(),
                address,
            },
            is_ours: end.is_some(),
            boot: 0,
            shift: 0,
        })
    }
}
