//! Copies binaries to the build-id cache, so that a recording can be read when they are gone.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::cache::{BuildIdCacheWriter, CachedFileKind};
use super::elf::build_id_of;
use super::kallsyms::Kallsyms;
use super::mapped::OpenMappedFile;
use super::running::{self, KERNEL, VDSO};
use crate::perfdata::BuildId;
use crate::text::printable;

/// The most that one recording adds to a cache that has no budget.
const ALLOWANCE: u64 = 1 << 30;

/// Where binaries are kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CacheLocation {
    pub dir: PathBuf,
    /// The most that it may hold, with what it has already.
    pub budget: Option<u64>,
}

/// Code that a recording may fall in.
pub enum CacheableCode {
    File(OpenMappedFile),
    Vdso(OpenMappedFile),
    /// Only its list of symbols is kept.
    Kernel {
        id: BuildId,
        kallsyms: PathBuf,
    },
}

impl CacheableCode {
    /// The running kernel and its vDSO, if they have build ids.
    pub fn of_this_kernel(procfs: &Path, sysfs: &Path) -> impl Iterator<Item = Self> + use<> {
        let vdso = running::vdso().ok();
        let vdso = vdso.and_then(|file| OpenMappedFile::new(file, VDSO.as_ref()));
        let kallsyms = procfs.join("kallsyms");
        let kernel = running::kernel_build_id(sysfs).map(|id| Self::Kernel { id, kallsyms });
        vdso.map(Self::Vdso).into_iter().chain(kernel)
    }

    /// Its path and build id in a recording.
    pub fn name(&self) -> (&Path, BuildId) {
        match self {
            Self::File(binary) | Self::Vdso(binary) => (&binary.path, binary.id),
            Self::Kernel { id, .. } => (KERNEL.as_ref(), *id),
        }
    }
}

pub struct BinaryArchiver(BuildIdCacheWriter);

impl BinaryArchiver {
    pub fn open(cache: &CacheLocation) -> Result<Self> {
        let left = |budget: u64| budget.saturating_sub(size_of_tree(&cache.dir));
        BuildIdCacheWriter::open(&cache.dir, cache.budget.map_or(ALLOWANCE, left)).map(Self)
    }

    /// Copies `code`, unless the cache has it. A failure is a warning.
    pub fn keep(&mut self, code: &CacheableCode) {
        let (path, id) = code.name();
        let kept = match code {
            CacheableCode::File(binary) => self.copy(binary, CachedFileKind::Elf),
            CacheableCode::Vdso(binary) => self.copy(binary, CachedFileKind::Vdso),
            CacheableCode::Kernel { kallsyms, .. } => self.list(kallsyms, id),
        };
        if let Err(error) = kept {
            let path = printable(path.as_os_str().as_encoded_bytes());
            log::warn!("{path} is not kept in the build-id cache: {error:#}");
        }
    }

    fn copy(&mut self, binary: &OpenMappedFile, kind: CachedFileKind) -> Result<()> {
        self.store(binary, &binary.file, kind)?;
        let debug = |file| self.store(binary, file, CachedFileKind::Debug);
        (binary.debug.iter().try_for_each(debug)).context("its debug file")
    }

    fn store(&mut self, binary: &OpenMappedFile, file: &File, kind: CachedFileKind) -> Result<()> {
        let OpenMappedFile { path, id, .. } = binary;
        if self.0.has(id, kind) {
            return Ok(());
        }
        // A build that writes its output in place may have run since the file was opened.
        ensure!(build_id_of(file) == Some(*id), "it was overwritten");
        let (mut file, size) = (file, file.metadata()?.len());
        file.rewind()?;
        self.0.store(path, id, kind, file, size)
    }

    fn list(&mut self, kallsyms: &Path, id: BuildId) -> Result<()> {
        let kind = CachedFileKind::Kallsyms;
        if self.0.has(&id, kind) {
            return Ok(());
        }
        let text = std::fs::read(kallsyms)?;
        // A list with its addresses hidden would stand in the way of a good one for ever.
        if !Kallsyms::shows_addresses(&text) {
            return Ok(());
        }
        let size = text.len() as u64;
        self.0.store(KERNEL.as_ref(), &id, kind, &text[..], size)
    }
}

/// The bytes of the files below `dir`. No link in it is followed.
fn size_of_tree(dir: &Path) -> u64 {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(status) if status.is_dir() => size_of_tree(&entry.path()),
        status => status.map_or(0, |status| status.len()),
    };
    entries.map(size).sum()
}
