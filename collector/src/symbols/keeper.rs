//! The recorder's side: learns the build ids of what a traced process maps, and copies those files
//! to the build-id cache, so that the recording can be read when they are gone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Seek;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::cache::{Kind, Writer};
use super::elf::{build_id_of, open_regular, same_build};
use super::kallsyms::Kallsyms;
use super::running::{self, KERNEL, VDSO};
use crate::perfdata::{BuildId, BuildIdEntry};
use crate::text::printable;

/// The most that one recording adds to the cache.
const BUDGET: u64 = 1 << 30;

/// What the kernel said that it mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Build(BuildId),
    Inode(u64),
}

/// An executable mapping of a file.
#[derive(Clone, Debug)]
pub struct Mapped {
    pub pid: i32,
    pub addresses: Range<u64>,
    /// As the process sees it.
    pub path: PathBuf,
    pub identity: Identity,
}

/// A mapped file, held open so that it outlives its process and its container.
pub struct Binary {
    file: File,
    path: PathBuf,
    id: BuildId,
}

pub struct Keeper {
    procfs: PathBuf,
    sysfs: PathBuf,
    /// Opened at the first copy, so that a recording of nothing creates nothing.
    cache: Cache,
    /// `None` where one path had several builds: a file header could only name the wrong one.
    ids: BTreeMap<PathBuf, Option<BuildId>>,
}

enum Cache {
    Off,
    Closed(PathBuf),
    Open(Writer),
}

impl Keeper {
    /// Without a `cache` directory it only collects build ids.
    pub fn new(procfs: &Path, sysfs: &Path, cache: Option<PathBuf>) -> Self {
        Self {
            procfs: procfs.to_owned(),
            sysfs: sysfs.to_owned(),
            cache: cache.map_or(Cache::Off, Cache::Closed),
            ids: BTreeMap::new(),
        }
    }

    /// What a file's header should list.
    pub fn build_ids(&self) -> Vec<BuildIdEntry> {
        let entry = |(path, id): (&PathBuf, &Option<BuildId>)| {
            id.map(|id| BuildIdEntry {
                path: path.clone(),
                id,
                kernel: path == Path::new(KERNEL),
            })
        };
        self.ids.iter().filter_map(entry).collect()
    }

    fn note(&mut self, path: &Path, id: BuildId) {
        let known = self.ids.entry(path.to_owned()).or_insert(Some(id));
        *known = known.filter(|known| *known == id);
    }

    /// Finds the very file that was mapped. This is quick, and is best done while the process lives.
    pub fn open(&mut self, mapped: &Mapped) -> Option<Binary> {
        if let Identity::Build(id) = mapped.identity {
            self.note(&mapped.path, id);
        }
        let process = self.procfs.join(mapped.pid.to_string());
        let Range { start, end } = mapped.addresses;
        let ways: [&dyn Fn() -> Result<File>; 4] = [
            &|| open_regular(&process.join(format!("map_files/{start:x}-{end:x}"))),
            &|| open_in_root(&process.join("root"), &mapped.path),
            &|| open_regular(&process.join("exe")),
            &|| open_in_root("/".as_ref(), &mapped.path),
        ];
        let (file, id) = ways.iter().find_map(|open| {
            let file = open().ok()?;
            let id = build_id_of(&file)?;
            let is_it = match mapped.identity {
                Identity::Build(wanted) => same_build(&wanted, &id),
                Identity::Inode(inode) => file.metadata().ok()?.ino() == inode,
            };
            is_it.then_some((file, id))
        })?;
        self.note(&mapped.path, id);
        let path = mapped.path.clone();
        Some(Binary { file, path, id })
    }

    /// Copies `binary` to the cache, unless it is there.
    pub fn keep(&mut self, binary: Binary) {
        let Binary { file, path, id } = binary;
        self.store(&path, id, Kind::Elf, |cache| {
            copy(cache, &path, id, Kind::Elf, file)
        });
    }

    /// Notes and keeps the running kernel's symbols and its vDSO.
    pub fn keep_kernel(&mut self) {
        if let Some((file, id)) = running::vdso().ok().and_then(with_build_id) {
            let path = Path::new(VDSO);
            self.note(path, id);
            self.store(path, id, Kind::Vdso, |cache| {
                copy(cache, path, id, Kind::Vdso, file)
            });
        }
        if let Some(id) = running::kernel_build_id(&self.sysfs) {
            let (path, source) = (Path::new(KERNEL), self.procfs.join("kallsyms"));
            self.note(path, id);
            self.store(path, id, Kind::Kallsyms, |cache| {
                let text = fs::read(source)?;
                // A list with its addresses hidden would shadow a good one for ever.
                if !Kallsyms::shows_addresses(&text) {
                    return Ok(());
                }
                cache.store(path, &id, Kind::Kallsyms, &text[..], text.len() as u64)
            });
        }
    }

    fn store(
        &mut self,
        path: &Path,
        id: BuildId,
        kind: Kind,
        write: impl FnOnce(&mut Writer) -> Result<()>,
    ) {
        if let Cache::Closed(dir) = &self.cache {
            self.cache = Writer::open(dir, BUDGET).map_or_else(
                |error| {
                    log::warn!(
                        "binaries are not kept in {}: {error:#}; choose a cache with \
                         --buildid-dir, or none with -N",
                        dir.display()
                    );
                    Cache::Off
                },
                Cache::Open,
            );
        }
        if let Cache::Open(cache) = &mut self.cache
            && !cache.has(&id, kind)
            && let Err(error) = write(cache)
        {
            let path = printable(path.as_os_str().as_encoded_bytes());
            log::warn!("{path} is not kept in the build-id cache: {error:#}");
        }
    }
}

fn with_build_id(file: File) -> Option<(File, BuildId)> {
    build_id_of(&file).map(|id| (file, id))
}

fn copy(cache: &mut Writer, path: &Path, id: BuildId, kind: Kind, mut file: File) -> Result<()> {
    // A build that writes its output in place may have run since the file was opened.
    anyhow::ensure!(build_id_of(&file) == Some(id), "it was overwritten");
    let size = file.metadata()?.len();
    file.rewind()?;
    cache.store(path, &id, kind, file, size)
}

/// The kernel reports paths with their links resolved. A link there now was put there since, by
/// somebody who may want us to read a file that they cannot.
fn open_in_root(root: &Path, path: &Path) -> Result<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(root, flags, Mode::empty())?;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    let found = openat2(root, path, flags, Mode::empty(), resolve)?;
    open_regular(format!("/proc/self/fd/{}", found.as_raw_fd()).as_ref())
}

#[cfg(test)]
mod tests {
    use super::super::cache::entry;
    use super::*;

    /// A mapping by a process that is gone, so that only the path leads to the file.
    fn mapped(path: &Path, identity: Identity) -> Mapped {
        Mapped {
            pid: 0,
            addresses: 0..0,
            path: path.to_owned(),
            identity,
        }
    }

    #[test]
    fn only_the_mapped_file_is_kept_and_never_through_a_link() {
        let dir = tempfile::tempdir().unwrap();
        let (cache, link) = (dir.path().join("cache"), dir.path().join("link"));
        let shell = fs::canonicalize("/bin/sh").unwrap();
        std::os::unix::fs::symlink(&shell, &link).unwrap();
        let id = build_id_of(&File::open(&shell).unwrap()).unwrap();
        let inode = Identity::Inode(shell.metadata().unwrap().ino());
        let mut keeper = Keeper::new("/proc".as_ref(), "/sys".as_ref(), Some(cache.clone()));

        assert!(keeper.open(&mapped(&link, inode)).is_none());
        assert!(keeper.open(&mapped(&shell, Identity::Inode(0))).is_none());
        let binary = keeper.open(&mapped(&shell, inode)).unwrap();
        keeper.keep(binary);
        let kept = fs::read(entry(&cache, &id, Kind::Elf)).unwrap();
        assert!(kept == fs::read(&shell).unwrap());
        assert_eq!(keeper.build_ids()[0].id, id);

        let other = Identity::Build(BuildId::new(&[1; 20]));
        assert!(keeper.open(&mapped(&shell, other)).is_none());
        assert_eq!(keeper.build_ids(), []);
    }
}
