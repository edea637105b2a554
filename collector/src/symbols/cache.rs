//! perf's build-id cache: copies of recorded binaries at `ROOT/PATH/ID/KIND`, each with a link
//! from `ROOT/.build-id/I/D` to its directory.
//!
//! The paths come from traced programs and the writer is often root. So everything below the root
//! is reached from a directory descriptor, one name at a time, and never through a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::perfdata::BuildId;

const LINKS: &str = ".build-id";
const MAX_SYMLINKS: u32 = 8;
/// The cache leaves this much of its disk free, for the recording itself.
const RESERVE: u64 = 256 << 20;

/// In lower case, it is the name of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr)]
#[strum(serialize_all = "lowercase")]
pub enum CachedFileKind {
    Elf,
    Debug,
    Vdso,
    Kallsyms,
}

/// Where perf has its cache.
pub fn default_dir() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".debug"))
}

/// The name of a build below `root`, both in a cache and in `/usr/lib/debug`.
pub fn link(root: &Path, id: &BuildId) -> PathBuf {
    let hex = id.to_string();
    let (first, rest) = hex.split_at(hex.len().min(2));
    root.join(LINKS).join(first).join(rest)
}

pub fn entry(root: &Path, id: &BuildId, kind: CachedFileKind) -> PathBuf {
    link(root, id).join(kind.as_ref())
}

/// Opens or creates the root of a cache, which must be this user's.
pub fn open_own(root: &Path) -> Result<OwnedFd> {
    let root = std::path::absolute(root)?;
    let root = walk(open_at(fs::CWD, "/".as_ref())?, &root, MAX_SYMLINKS)?;
    let owner = fs::fstat(&root)?.st_uid;
    ensure!(owner == geteuid().as_raw(), "it belongs to another user");
    Ok(root)
}

/// Adds to a cache, up to a budget.
pub struct BuildIdCacheWriter {
    root: OwnedFd,
    budget: u64,
}

impl BuildIdCacheWriter {
    pub fn open(root: &Path, budget: u64) -> Result<Self> {
        let root = open_own(root)?;
        Ok(Self { root, budget })
    }

    pub fn has(&self, id: &BuildId, kind: CachedFileKind) -> bool {
        fs::statat(&self.root, entry("".as_ref(), id, kind), AtFlags::empty()).is_ok()
    }

    /// Stores `size` bytes of `content`. A reader sees all of them or none.
    pub fn store(
        &mut self,
        path: &Path,
        id: &BuildId,
        kind: CachedFileKind,
        content: impl Read,
        size: u64,
    ) -> Result<()> {
        self.spend(size)?;
        let link = link("".as_ref(), id);
        let home = match fs::readlinkat(&self.root, &link, Vec::new()) {
            // It joins its binary, which may have come by another path.
            Ok(home) if kind == CachedFileKind::Debug => {
                plain_names(OsStr::from_bytes(home.as_bytes()).as_ref())
            }
            _ => plain_names(path).join(id.to_string()),
        };
        let dir = self.descend(&home)?;
        put_file(&dir, kind.as_ref(), |file| {
            let copied = io::copy(&mut content.take(size), file)?;
            ensure!(copied == size, "it shrank while being copied");
            Ok(())
        })?;
        let (parent, name) = (link.parent().zip(link.file_name())).context("no build id")?;
        let dir = self.descend(parent)?;
        let target = Path::new("../..").join(home);
        put(&dir, name, |temporary| {
            Ok(fs::symlinkat(&target, &dir, temporary)?)
        })
    }

    fn spend(&mut self, size: u64) -> Result<()> {
        ensure!(
            size <= self.budget,
            "its {} exceed the {} that are left; raise --buildid-budget, or empty the cache",
            ByteSize(size),
            ByteSize(self.budget)
        );
        let disk = fs::fstatvfs(&self.root)?;
        // A file system without a size, such as ramfs, reports no blocks at all.
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let fits = disk.f_blocks == 0 || free >= size.saturating_add(RESERVE);
        ensure!(fits, "the disk is nearly full");
        self.budget -= size;
        Ok(())
    }

    fn descend(&self, path: &Path) -> Result<OwnedFd> {
        walk(self.root.try_clone()?, path, 0)
    }
}

/// `path` as names that can only lead down, and not into the links.
fn plain_names(path: &Path) -> PathBuf {
    let names = path.components().filter_map(|component| match component {
        Component::Normal(name) if name != LINKS => Some(name),
        _ => None,
    });
    names.collect()
}

fn open_at(dir: impl std::os::fd::AsFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(dir, name, flags, Mode::empty())
}

/// Opens the directory `path`, and creates what is missing of it. It follows links to a depth of
/// `links`, and only those that we or root made.
pub fn walk(mut dir: OwnedFd, path: &Path, links: u32) -> Result<OwnedFd> {
    for name in path {
        let next = match open_at(&dir, name) {
            Err(Errno::NOENT) => match fs::mkdirat(&dir, name, Mode::RWXU) {
                Ok(()) | Err(Errno::EXIST) => open_at(&dir, name),
                Err(error) => Err(error),
            },
            opened => opened,
        }?;
        let status = fs::fstat(&next)?;
        if FileType::from_raw_mode(status.st_mode) != FileType::Symlink {
            dir = next;
            continue;
        }
        ensure!(
            links > 0 && [0, geteuid().as_raw()].contains(&status.st_uid),
            "{} is a symbolic link that is not safe to follow",
            crate::text::printable(name.as_bytes())
        );
        let target = fs::readlinkat(&next, "", Vec::new())?;
        let target = OsStr::from_bytes(target.as_bytes());
        dir = walk(dir, target.as_ref(), links - 1)?;
    }
    Ok(dir)
}

/// Has `fill` write a file, which takes the place of `name` only if that succeeds.
pub fn put_file(
    dir: &OwnedFd,
    name: &str,
    fill: impl FnOnce(&mut File) -> Result<()>,
) -> Result<()> {
    put(dir, name.as_ref(), |temporary| {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        fill(&mut fs::openat(dir, temporary, flags, Mode::from(0o600))?.into())
    })
}

/// Has `create` make an entry under a temporary name, and then moves it to `name`.
fn put(dir: &OwnedFd, name: &OsStr, create: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    let temporary = format!(".new-{}", std::process::id());
    let remove = || fs::unlinkat(dir, &temporary, AtFlags::empty());
    // There is one only if a recorder with our pid was killed here.
    let _ = remove();
    create(&temporary)
        .and_then(|()| Ok(fs::renameat(dir, &temporary, dir, name)?))
        .inspect_err(|_| _ = remove())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn id() -> BuildId {
        BuildId::new(&[0xab, 0xcd, 0xef])
    }

    fn store(root: &Path, budget: u64, path: &str) -> Result<()> {
        let mut cache = BuildIdCacheWriter::open(root, budget)?;
        cache.store(path.as_ref(), &id(), CachedFileKind::Elf, &b"code"[..], 4)
    }

    #[test]
    fn a_copy_is_found_by_its_build_id_and_stays_below_the_root() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("cache");
        store(&root, 4, "/../../bin/x").unwrap();
        assert!(root.join("bin/x/abcdef/elf").is_file());
        let copy = std::fs::read(root.join(".build-id/ab/cdef/elf")).unwrap();
        assert_eq!(copy, b"code");
        let cache = BuildIdCacheWriter::open(&root, 0).unwrap();
        assert!(cache.has(&id(), CachedFileKind::Elf));
    }

    #[test]
    fn a_link_may_lead_to_the_cache_but_not_out_of_it() {
        let dir = tempfile::tempdir().unwrap();
        let [real, root, outside] = ["real", "root", "outside"].map(|name| dir.path().join(name));
        std::fs::create_dir(&outside).unwrap();
        symlink(&real, &root).unwrap();
        store(&root, 4, "/usr/x").unwrap();
        symlink(&outside, real.join("bin")).unwrap();
        let error = store(&root, 4, "/bin/x").unwrap_err().to_string();
        assert!(error.contains("not safe to follow"), "{error}");
        assert_eq!(outside.read_dir().unwrap().count(), 0);
    }

    #[test]
    fn the_budget_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let error = store(dir.path(), 3, "/bin/x").unwrap_err().to_string();
        assert!(error.contains("budget"), "{error}");
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }
}
