//! The files that a running process has mapped, reached through its own root.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use libc::{PROT_EXEC, PROT_NONE, PROT_WRITE};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::{InodeId, ProbedFile, UsdtSemaphore};
use crate::host::maps::{self, MapsEntry};
use crate::host::process::live_directory;
use crate::safe_path::fd_path;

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
        let code = mappings.iter().filter(|mapping| mapping.allows(PROT_EXEC));
        let distinct = code.filter(|mapping| seen.insert((mapping.inode.number, &mapping.path)));
        let files = distinct.filter_map(|mapping| {
            let path = Path::new(OsStr::from_bytes(&mapping.path));
            let file = self.mapped_file(&(mapping.start..mapping.end), path);
            // JIT compilers map files that are not ELF.
            file.inspect_err(|error| log::debug!("{error:#}")).ok()
        });
        Ok(files.collect())
    }

    /// Those of `files` that it maps. Only inode numbers are compared, and only their lower
    /// halves: under overlayfs and btrfs, `maps` and `stat` disagree on the rest.
    pub fn maps_which(&self, files: &[InodeId]) -> Result<Vec<InodeId>> {
        let mappings = self.mappings()?;
        let inodes: HashSet<u32> = mappings.iter().map(|m| m.inode.number as u32).collect();
        let is_mapped = |file: &&InodeId| inodes.contains(&(file.inode as u32));
        Ok(files.iter().filter(is_mapped).copied().collect())
    }

    /// The file that it mapped from `path` at `range`, even if that was deleted since.
    pub fn mapped_file(&self, range: &Range<u64>, path: &Path) -> Result<ProbedFile> {
        let link = format!("map_files/{:x}-{:x}", range.start, range.end);
        let open = || {
            let mapped = rustix::fs::open(
                self.dir().join(link),
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
            )?;
            let own = fd_path(&mapped);
            let target = fs::read_link(&own)?;
            let target = target.as_os_str().as_bytes();
            let target = target.strip_suffix(b" (deleted)").unwrap_or(target);
            let target = Path::new(OsStr::from_bytes(target));
            // Another file may have been mapped at `range` since, and must keep its own name.
            let is_other = target.file_name() != path.file_name();
            ProbedFile::open_as(&own, if is_other { target } else { path })
        };
        open().or_else(|_| self.file(path))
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
        ProbedFile::open_as(&fd_path(&found), path)
    }

    /// Brings the one semaphore of `sites`, which are offsets in `binary`, up to the number of
    /// breakpoints that the process has at them.
    ///
    /// This corrects a [shadowed](UsdtSemaphore::shadowed) semaphore. The kernel lowers the true one for
    /// each breakpoint that it removes, so nothing is left to undo.
    pub fn raise_semaphore(
        &self,
        binary: &ProbedFile,
        sites: &[(u64, UsdtSemaphore)],
    ) -> Result<SemaphoreResult> {
        let mut mappings = self.mappings()?;
        mappings.retain(|mapping| mapping.inode.number == binary.id().inode);
        let Some(&(site, semaphore)) = sites.first().filter(|_| !mappings.is_empty()) else {
            return Ok(SemaphoreResult::TooLate);
        };
        let code = mappings.iter().filter(|mapping| mapping.allows(PROT_EXEC));
        let mut addresses = code
            .filter_map(|mapping| mapping.address(site))
            .map(|site| site.wrapping_add(semaphore.distance));
        let is_data = |&at: &u64| {
            mappings
                .iter()
                .any(|m| m.allows(PROT_WRITE) && m.address(semaphore.offset) == Some(at))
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

    fn mappings(&self) -> Result<Vec<MapsEntry>> {
        let text = match fs::read(self.dir().join("maps")) {
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(
                "no permission to see the files of process {}: run as root, or grant \
                 CAP_SYS_PTRACE",
                self.pid
            ),
            Err(_) => Vec::new(),
        };
        Ok(file_mappings(&text).collect())
    }
}

/// The entries of `maps` that map a file, with the path that it had if it was deleted.
fn file_mappings(text: &[u8]) -> impl Iterator<Item = MapsEntry> {
    let files = maps::parse(text, PROT_NONE).filter(|entry| entry.inode.number != 0);
    files.map(|mut entry| {
        if let Some(path) = entry.path.strip_suffix(b" (deleted)") {
            entry.path.truncate(path.len());
        }
        entry
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_file_keeps_its_name_with_its_spaces() {
        let text = b"7000-9000 r-xp 00002000 fe:01 42        /opt/my app/lib.so (deleted)\n\
            9000-a000 r-xp 00000000 00:00 0       [vdso]";
        let paths = Vec::from_iter(file_mappings(text).map(|entry| entry.path));
        assert_eq!(paths, [b"/opt/my app/lib.so"]);
    }
}
