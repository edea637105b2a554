//! The recordings that paths name.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Error, Result, anyhow, ensure};

use super::directory;
use super::header::MAGIC;

pub struct ListedFile {
    pub path: PathBuf,
    /// It was found in a directory, so it is skipped if it cannot be read.
    pub optional: bool,
    /// The time in a name such as `perf.data.2026122517483012`, if that is in UTC, since the epoch.
    pub stamp: Option<u64>,
}

impl ListedFile {
    fn new(path: PathBuf, optional: bool) -> Self {
        Self {
            stamp: stamp(&path),
            path,
            optional,
        }
    }

    /// Whether both are dated files of one output.
    pub fn is_sibling(&self, other: &Self) -> bool {
        self.stamp.is_some()
            && other.stamp.is_some()
            && self.path.with_extension("") == other.path.with_extension("")
    }
}

fn stamp(path: &Path) -> Option<u64> {
    let digits = path.extension()?.to_str()?;
    if digits.len() != 16 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let [month, day, hour, minute, second, rest] = [4, 6, 8, 10, 12, 14].map(|n| &digits[n..n + 2]);
    let year = &digits[..4];
    let text = format!("{year}-{month}-{day}T{hour}:{minute}:{second}.{rest}Z");
    let time = humantime::parse_rfc3339(&text).ok()?;
    (time.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into()).ok()
}

/// In the order of their names.
pub fn list(paths: &[PathBuf]) -> Result<Vec<ListedFile>> {
    let mut files = Vec::new();
    for path in paths {
        add(path, &mut files).with_context(|| format!("cannot read {}", path.display()))?;
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup_by(|a, b| a.path == b.path);
    Ok(files)
}

fn add(path: &Path, files: &mut Vec<ListedFile>) -> Result<()> {
    const ALONE: &str = "a pipe is read alone; save it to a file to read it with others";
    ensure!(path != Path::new("-"), ALONE);
    let status = path.metadata().map_err(|error| explain(path, error))?;
    if status.is_file() || directory::is_of_threads(path) {
        files.push(ListedFile::new(path.into(), false));
        return Ok(());
    }
    ensure!(status.is_dir(), ALONE);
    let before = files.len();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let (name, file) = (entry.file_name(), ListedFile::new(entry.path(), true));
        // A hidden file may be a snapshot that is being written.
        let name = name.as_encoded_bytes();
        let skipped = name.starts_with(b".") || name.ends_with(b".old");
        files.extend((!skipped && may_be_recording(&file)).then_some(file));
    }
    ensure!(
        files.len() > before,
        "it is a directory with no recording in it"
    );
    Ok(())
}

/// The `error` of opening `path`. After `--switch-output`, no file has the name that `-o` gave.
pub(super) fn explain(path: &Path, error: io::Error) -> Error {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    let parent = parent.unwrap_or(Path::new("."));
    let is_dated =
        |other: PathBuf| other.file_stem() == path.file_name() && stamp(&other).is_some();
    let has_dated = |entries: fs::ReadDir| entries.flatten().any(|entry| is_dated(entry.path()));
    match error.kind() == io::ErrorKind::NotFound && fs::read_dir(parent).is_ok_and(has_dated) {
        true => anyhow!(
            "there are only dated files of that name; give one of them, or their directory ({}) for all",
            parent.display()
        ),
        false => error.into(),
    }
}

/// A dated file is not opened for this. One that cannot be opened is reported later.
fn may_be_recording(file: &ListedFile) -> bool {
    let has_magic = |opened: File| {
        let mut start = Vec::new();
        let read = opened.take(MAGIC.len() as u64).read_to_end(&mut start);
        read.is_err() || start == MAGIC
    };
    match file.path.is_file() {
        true => file.stamp.is_some() || File::open(&file.path).map_or(true, has_magic),
        false => directory::is_of_threads(&file.path),
    }
}
