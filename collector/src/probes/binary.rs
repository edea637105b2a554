//! An ELF file held open, so that it can be probed after it is deleted or replaced.

use std::fmt;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use object::elf;

use super::image::{ElfReadCache, ProbeElf};
use crate::safe_path::fd_path;
use crate::symbols::Machine;
use crate::text::printable;

/// A file's identity: its device and inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InodeId {
    pub device: u64,
    pub inode: u64,
}

impl From<&Metadata> for InodeId {
    fn from(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }
}

/// A program or shared library of this machine's architecture.
#[derive(Debug)]
pub struct ProbedFile {
    file: File,
    path: PathBuf,
    id: InodeId,
    changed: i64,
    modified: Option<SystemTime>,
    /// Its size and build id, once [`ProbedFile::remember_build`] has found both.
    build: Option<(u64, Vec<u8>)>,
}

impl From<ProbedFile> for File {
    fn from(probed: ProbedFile) -> Self {
        probed.file
    }
}

impl ProbedFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, path)
    }

    /// Opens the file at `via`, which its users know as `path`.
    pub fn open_as(via: &Path, path: &Path) -> Result<Self> {
        let shown = printable(path.as_os_str().as_bytes());
        let unreadable = |error: io::Error| anyhow::anyhow!("cannot read {shown}: {error}");
        // Opening a FIFO would block, and opening a device can have effects.
        let is_file = fs::metadata(via).map_err(unreadable)?.is_file();
        ensure!(is_file, "{shown} is not a regular file");
        let file = File::open(via).map_err(unreadable)?;
        let mut head = [0; 20];
        let length = file.read_at(&mut head, 0).map_err(unreadable)?;
        ensure!(head.starts_with(&elf::ELFMAG), "{shown} is not an ELF file");
        ensure!(length == head.len(), "{shown} is truncated");
        let half = |at: usize| u16::from_le_bytes([head[at], head[at + 1]]);
        if head[4] != elf::ELFCLASS64 || half(18) != Machine::NATIVE.elf_machine() {
            bail!("{shown} is not a 64-bit program of this machine's architecture");
        }
        ensure!(
            matches!(half(16), elf::ET_EXEC | elf::ET_DYN),
            "{shown} is neither a program nor a shared library"
        );
        let metadata = file.metadata().map_err(unreadable)?;
        Ok(Self {
            id: InodeId::from(&metadata),
            changed: metadata
                .ctime()
                .wrapping_mul(1_000_000_000)
                .wrapping_add(metadata.ctime_nsec()),
            modified: metadata.modified().ok(),
            build: None,
            path: path.to_owned(),
            file,
        })
    }

    pub fn id(&self) -> InodeId {
        self.id
    }

    /// When its inode last changed, in nanoseconds.
    pub fn changed(&self) -> i64 {
        self.changed
    }

    /// Lets [`ProbedFile::is_obsolete`] tell a new modification time from new content.
    pub(super) fn remember_build(&mut self) {
        self.build = self.read_build();
    }

    fn read_build(&self) -> Option<(u64, Vec<u8>)> {
        let id = self.inspect(|image| Ok(image.notes("GNU", elf::NT_GNU_BUILD_ID)?.concat()));
        let id = id.ok().filter(|id| !id.is_empty())?;
        Some((self.file.metadata().ok()?.len(), id))
    }

    /// Whether it has been deleted, replaced or written over since we opened it.
    pub fn is_obsolete(&self) -> bool {
        let is_same_build = || self.build.is_some() && self.build == self.read_build();
        let is_current = |now: Metadata| {
            now.nlink() > 0 && (now.modified().ok() == self.modified || is_same_build())
        };
        !self.file.metadata().is_ok_and(is_current)
    }

    /// The offset of the first instruction that the program itself runs.
    pub fn entry(&self) -> Result<Option<u64>> {
        self.inspect(|image| Ok(image.offset(image.entry(), elf::PF_X)))
    }

    /// Its path as the traced program sees it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A path by which the kernel finds this very file, for as long as we hold it.
    pub fn proc_fd_path(&self) -> PathBuf {
        fd_path(&self.file)
    }

    /// Its name up to the first dot: `libc` for `/lib/libc.so.6`.
    pub fn stem(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        name.split('.').next().unwrap_or_default().to_owned()
    }

    /// The file's byte at `offset`.
    pub fn byte(&self, offset: u64) -> io::Result<u8> {
        let mut byte = [0];
        self.file.read_exact_at(&mut byte, offset)?;
        Ok(byte[0])
    }

    /// The file's bytes at `offsets`, as far as it reaches.
    pub fn bytes(&self, offsets: Range<u64>) -> io::Result<Vec<u8>> {
        let end = offsets.end.min(self.file.metadata()?.len());
        let mut bytes = vec![0; end.saturating_sub(offsets.start) as usize];
        self.file.read_exact_at(&mut bytes, offsets.start)?;
        Ok(bytes)
    }

    /// Reads from the parsed file. Only the parts that `read` asks for are loaded.
    pub(super) fn inspect<T>(&self, read: impl FnOnce(&ProbeElf) -> Result<T>) -> Result<T> {
        let cache = ElfReadCache::new(&self.file);
        let result = ProbeElf::parse(&cache).and_then(|image| read(&image));
        result.with_context(|| format!("{self} is truncated or damaged"))
    }
}

impl fmt::Display for ProbedFile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&printable(self.path.as_os_str().as_bytes()))
    }
}
