//! The files that a running process has mapped, reached through its own root.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::{InodeId, ProbedFile, UsdtSemaphore};
use crate::host::process::live_directory;

/// A process, by its directory in procfs.
#[derive(Clone, Debug)]
pub struct ProbedProcess {
    pid: u32,
    procfs: PathBuf,
}

/// What came of raising a semaphore, in rising order of concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SemaphoreResult {
    Already,
    Now,
    /// The loader has yet to map the file's data.
    NotYet,
    /// The process has ended, or has unloaded the file.
    TooLate,
}

/// A line of `maps` that names a file.
#[derive(Debug, PartialEq, Eq)]
struct Mapping {
    range: Range<u64>,
    writable: bool,
    executable: bool,
    offset: u64,
    inode: u64,
    path: PathBuf,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut words = line.splitn(6, |&byte| byte == b' ');
        let mut word = || str::from_utf8(words.next()?).ok();
        let (range, access, offset, _device, inode) = (word()?, word()?, word()?, word()?, word()?);
        let path = words.next()?.trim_ascii_start();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = range.split_once('-')?;
        Some(Self {
            range: hex(start)?..hex(end)?,
            writable: access.contains('w'),
            executable: access.contains('x'),
            offset: hex(offset)?,
            inode: inode.parse().ok().filter(|&inode| inode != 0)?,
            path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(),
        })
    }

    /// Where it maps the file's byte at `offset`, if it does.
    fn address(&self, offset: u64) -> Option<u64> {
        let address = self
            .range
            .start
            .checked_add(offset.checked_sub(self.offset)?);
        address.filter(|address| self.range.contains(address))
    }
}

impl ProbedProcess {
    pub fn new(procfs: &Path, pid: u32) -> Self {
        Self {
            pid,
            procfs: procfs.to_owned(),
        }
    }

    /// It is looked up each time, since any thread may exit.
    fn dir(&self) -> PathBuf {
        live_directory(&self.procfs, self.pid)
    }

    /// Its root directory, as we reach it.
    pub fn root(&self) -> PathBuf {
        self.dir().join("root")
    }

    /// The programs and libraries that it runs. One that has ended has none.
    pub fn files(&self) -> Result<Vec<ProbedFile>> {
        let mut seen = HashSet::new();
        let mappings = self.mappings()?;
        let code = mappings.iter().filter(|mapping| mapping.executable);
        let distinct = code.filter(|mapping| seen.insert((mapping.inode, &mapping.path)));
        let files = distinct.filter_map(|mapping| {
            let file = self.mapped_file(&mapping.range, &mapping.path);
            // Compilers at run time map files that are not ELF.
            file.inspect_err(|error| log::debug!("{error:#}")).ok()
        });
        Ok(files.collect())
    }

    /// Those of `files` that it maps. Only inode numbers are compared, and only their lower
    /// halves: under overlayfs and btrfs, `maps` and `stat` disagree on the rest.
    pub fn maps_which(&self, files: &[InodeId]) -> Result<Vec<InodeId>> {
        let mappings = self.mappings()?;
        let inodes: HashSet<u32> = mappings.iter().map(|m| m.inode as u32).collect();
        let is_mapped = |file: &&InodeId| inodes.contains(&(file.inode as u32));
        Ok(files.iter().filter(is_mapped).copied().collect())
    }

    /// The file that it mapped from `path` at `range`, even if that was deleted since.
    pub fn mapped_file(&self, range: &Range<u64>, path: &Path) -> Result<ProbedFile> {
        let link = format!("map_files/{:x}-{:x}", range.start, range.end);
        ProbedFile::open_as(&self.dir().join(link), path).or_else(|_| self.file(path))
    }

    /// The file that it would open for `path`.
    pub fn file(&self, path: &Path) -> Result<ProbedFile> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        // An absolute symbolic link must stay under that root.
        let found = rustix::fs::open(self.root(), flags, Mode::empty()).and_then(|root| {
            rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)
        });
        let found = found.map_err(io::Error::from);
        let found = found.with_context(|| format!("cannot read {}", path.display()))?;
        ProbedFile::open_as(
            format!("/proc/self/fd/{}", found.as_raw_fd()).as_ref(),
            path,
        )
    }

    /// Brings the one semaphore of `sites`, which are offsets in `binary`, up to the number of
    /// breakpoints that the process has at them.
    ///
    /// This mends a [shadowed](Semaphore::shadowed) semaphore. The kernel lowers the true one for
    /// each breakpoint that it removes, so nothing is left to undo.
    pub fn raise_semaphore(
        &self,
        binary: &ProbedFile,
        sites: &[(u64, UsdtSemaphore)],
    ) -> Result<SemaphoreResult> {
        let mut mappings = self.mappings()?;
        mappings.retain(|mapping| mapping.inode == binary.id().inode);
        let Some(&(site, semaphore)) = sites.first().filter(|_| !mappings.is_empty()) else {
            return Ok(SemaphoreResult::TooLate);
        };
        let code = mappings.iter().filter(|mapping| mapping.executable);
        let mut addresses = code
            .filter_map(|mapping| mapping.address(site))
            .map(|site| site.wrapping_add(semaphore.distance));
        let is_data = |&at: &u64| {
            mappings
                .iter()
                .any(|m| m.writable && m.address(semaphore.offset) == Some(at))
        };
        let Some(address) = addresses.find(is_data) else {
            return Ok(SemaphoreResult::NotYet);
        };
        let memory = File::options()
            .read(true)
            .write(true)
            .open(self.dir().join("mem"))?;
        let mut breakpoints = 0_u16;
        for &(site, _) in sites {
            for address in mappings.iter().filter_map(|mapping| mapping.address(site)) {
                let mut byte = [0];
                memory.read_exact_at(&mut byte, address)?;
                breakpoints = breakpoints.saturating_add((byte[0] != binary.byte(site)?).into());
            }
        }
        let mut count = [0; 2];
        memory.read_exact_at(&mut count, address)?;
        if u16::from_le_bytes(count) >= breakpoints {
            return Ok(SemaphoreResult::Already);
        }
        memory.write_all_at(&breakpoints.to_le_bytes(), address)?;
        Ok(SemaphoreResult::Now)
    }

    fn mappings(&self) -> Result<Vec<Mapping>> {
        let text = match fs::read(self.dir().join("maps")) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(
                "no permission to see the files of process {}: run as root, or grant \
                 CAP_SYS_PTRACE",
                self.pid
            ),
            Err(_) => Vec::new(),
        };
        let lines = text.split(|&byte| byte == b'\n');
        Ok(lines.filter_map(Mapping::parse).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_file_keeps_its_name_with_its_spaces() {
        let line = b"7000-9000 r-xp 00002000 fe:01 42        /opt/my app/lib.so (deleted)";
        let mapping = Mapping::parse(line).unwrap();
        assert_eq!(mapping.path, Path::new("/opt/my app/lib.so"));
        let addresses = [0x1fff, 0x2010, 0x4000].map(|offset| mapping.address(offset));
        assert_eq!(addresses, [None, Some(0x7010), None]);
        let anonymous = b"7000-9000 r-xp 00000000 00:00 0       [vdso]";
        assert_eq!(Mapping::parse(anonymous), None);
    }
}
