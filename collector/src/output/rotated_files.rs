//! Names rotated files and snapshots, and deletes the oldest to stay within the limits.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::OutputOptions;
use crate::safe_path::SafePath;

/// `YYYYMMDDhhmmss` and hundredths of a second, as perf names its files, but in UTC.
const STAMP_DIGITS: usize = 16;
const STAMP_STEP: Duration = Duration::from_millis(10);

pub(super) struct RotatedFiles {
    max_files: Option<usize>,
    budget: Option<u64>,
    /// Names and sizes, oldest first.
    files: VecDeque<(OsString, u64)>,
    latest: SystemTime,
}

impl RotatedFiles {
    pub fn new(
        options: &OutputOptions,
        budget: Option<u64>,
        location: &SafePath,
    ) -> io::Result<Self> {
        let mut rotated = Self {
            max_files: options.max_files,
            budget,
            files: VecDeque::new(),
            latest: UNIX_EPOCH,
        };
        if options.adopt_files {
            let (prefix, mut names) = (location.sibling(""), location.list()?);
            names.retain(|name| {
                let stamp = name.as_encoded_bytes();
                let stamp = stamp.strip_prefix(prefix.as_encoded_bytes());
                stamp.is_some_and(|s| s.len() == STAMP_DIGITS && s.iter().all(u8::is_ascii_digit))
            });
            names.sort_unstable();
            names
                .into_iter()
                .for_each(|name| rotated.track(location, name));
        }
        Ok(rotated)
    }

    /// Gives the finished file called `from` a name that sorts after all before it.
    pub fn keep(&mut self, location: &SafePath, from: &OsStr) -> io::Result<PathBuf> {
        self.add(location, from).inspect(|_| self.prune(location))
    }

    /// The same for a file whose size is not final. Call [`RotatedFiles::prune`] once it is.
    pub fn add(&mut self, location: &SafePath, from: &OsStr) -> io::Result<PathBuf> {
        let name = loop {
            self.latest = SystemTime::now().max(self.latest + STAMP_STEP);
            let time = humantime::format_rfc3339_millis(self.latest).to_string();
            let digits = time.chars().filter(char::is_ascii_digit);
            let name = location.sibling(&digits.take(STAMP_DIGITS).collect::<String>());
            if location.stat(&name).is_none() {
                break name;
            }
        };
        location.rename(from, &name)?;
        let path = location.path.with_file_name(&name);
        self.track(location, name);
        Ok(path)
    }

    fn track(&mut self, location: &SafePath, name: OsString) {
        if (self.max_files.is_some() || self.budget.is_some())
            && let Some(stat) = location.stat(&name)
        {
            self.files.push_back((name, stat.st_size as u64));
        }
    }

    fn is_over_limit(&self) -> bool {
        let bytes = || self.files.iter().map(|(_, size)| size).sum::<u64>();
        self.max_files.is_some_and(|max| self.files.len() > max)
            || self.budget.is_some_and(|budget| bytes() > budget)
    }

    /// The newest file stays, however large it is.
    pub fn prune(&mut self, location: &SafePath) {
        if let Some((newest, _)) = self.files.pop_back() {
            self.track(location, newest);
        }
        if self.is_over_limit() {
            // What somebody has collected in the meantime no longer counts.
            self.files.retain(|(name, _)| location.stat(name).is_some());
        }
        while self.files.len() > 1
            && self.is_over_limit()
            && let Some((name, _)) = self.files.pop_front()
        {
            if let Err(error) = location.remove(&name) {
                log::warn!("cannot delete {}: {error}", name.display());
            }
        }
    }
}
