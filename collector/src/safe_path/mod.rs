//! Resolves the path of an output, a FIFO or a socket, without following another user's symlink.
//!
//! We often run as root on a path in a shared directory. So the path is walked a component at a
//! time and everything else happens relative to the open directory, where a link cannot be swapped
//! in between the check and the use.

mod create;
mod document;
mod protected;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;

pub use self::create::{PRIVATE, PUBLIC, TemporaryFile};
pub use self::document::{OutputDocument, ReadPermission};

/// The kernel's limit too.
const MAX_LINKS: usize = 40;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The user and group who ran sudo.
fn sudo_user() -> Option<(Uid, Gid)> {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let id = |name| number(name).filter(|&id| id != u32::MAX);
    let (uid, gid) = (id("SUDO_UID")?, id("SUDO_GID")?);
    (geteuid().is_root()).then(|| (Uid::from_raw(uid), Gid::from_raw(gid)))
}

/// Whether `user` is root, our own user or the user who ran sudo.
pub fn is_trusted(user: u32) -> bool {
    user == 0
        || user == geteuid().as_raw()
        || sudo_user().is_some_and(|(uid, _)| uid.as_raw() == user)
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn is_pipe(fd: impl AsFd) -> bool {
    fs::fstat(fd).is_ok_and(|stat| kind(&stat) == FileType::Fifo)
}

/// A path to the very file that `fd` holds, whatever has become of its name.
pub fn fd_path(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

pub fn same_file(a: &Stat, b: &Stat) -> bool {
    (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
}

/// The components of `path`, last first.
fn reversed_components(path: &Path) -> impl Iterator<Item = OsString> {
    path.iter().rev().map(OsStr::to_owned)
}

/// A name in an open directory.
pub struct SafePath {
    pub dir: OwnedFd,
    pub name: OsString,
    /// How to show it to the user.
    pub path: PathBuf,
}

impl SafePath {
    /// Follows only links that belong to root, to us, or to the user who ran sudo.
    pub fn resolve(given: &Path) -> Result<Self> {
        ensure!(
            !given.as_os_str().as_bytes().ends_with(b"/"),
            "it names a directory; name a file"
        );
        let mut dir = fs::openat(CWD, ".", PATH_ONLY, Mode::empty()).or_else(|_| {
            // An absolute path does not need the right to search the working directory.
            let root = if given.is_absolute() { "/" } else { "." };
            fs::openat(CWD, root, PATH_ONLY, Mode::empty())
        })?;
        let (mut path, mut links) = (given.to_owned(), 0);
        let mut ahead: Vec<OsString> = reversed_components(given).collect();
        while let Some(name) = ahead.pop() {
            let node = match fs::openat(&dir, &name, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty()) {
                Err(Errno::NOENT) if ahead.is_empty() => return Ok(Self { dir, name, path }),
                Err(Errno::NOENT) => bail!("there is no directory {}", name.display()),
                node => node?,
            };
            let stat = fs::fstat(&node)?;
            // The kernel makes the links in /proc, and only it can follow them.
            let magic = || fs::fstatfs(&dir).is_ok_and(|fs| fs.f_type == fs::PROC_SUPER_MAGIC);
            if kind(&stat) == FileType::Symlink && !magic() {
                ensure!(
                    is_trusted(stat.st_uid),
                    "{} is a symbolic link of another user (uid {}), so it is not followed; \
                     remove it or choose another path",
                    name.display(),
                    stat.st_uid
                );
                links += 1;
                ensure!(links <= MAX_LINKS, "its symbolic links form a loop");
                let target = fs::readlinkat(&node, "", Vec::new())?.into_bytes();
                let target = PathBuf::from(OsString::from_vec(target));
                if ahead.is_empty() {
                    path = path.with_file_name(&target);
                }
                ahead.extend(reversed_components(&target));
            } else if ahead.is_empty() {
                return Ok(Self { dir, name, path });
            } else if kind(&stat) == FileType::Symlink {
                dir = fs::openat(&dir, &name, PATH_ONLY, Mode::empty())?;
            } else {
                dir = node;
            }
        }
        bail!("its name is empty")
    }

    /// Whether every user may make files in the directory.
    fn is_shared(&self) -> bool {
        let is_private = |dir: Stat| !Mode::from_raw_mode(dir.st_mode).contains(Mode::WOTH);
        !fs::fstat(&self.dir).is_ok_and(is_private)
    }

    fn is_in_proc(&self) -> bool {
        fs::fstatfs(&self.dir).is_ok_and(|fs| fs.f_type == fs::PROC_SUPER_MAGIC)
    }

    /// The `lstat` of whatever has this name now.
    pub fn occupant(&self) -> Option<Stat> {
        self.stat(&self.name)
    }

    /// What has `name` in the same directory.
    pub fn stat(&self, name: &OsStr) -> Option<Stat> {
        fs::statat(&self.dir, name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    /// Whether this is still the name of `file`.
    pub fn holds(&self, file: &File) -> bool {
        let both = self.occupant().zip(fs::fstat(file).ok());
        both.is_some_and(|(named, open)| same_file(&named, &open))
    }

    /// A path to it for the socket calls, which take no directory. It is short however
    /// deep the directory lies.
    pub fn address(&self) -> PathBuf {
        fd_path(&self.dir).join(&self.name)
    }

    /// Gives what we have just made there to the user who ran sudo, so that they can use it.
    pub fn hand_over(&self) {
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        if let Some((uid, gid)) = sudo_user()
            && let Err(error) = fs::chownat(&self.dir, &self.name, Some(uid), Some(gid), flags)
        {
            log::warn!("{} stays root's: {error}", self.path.display());
        }
    }

    /// This name with `.suffix`.
    pub fn sibling(&self, suffix: &str) -> OsString {
        let mut name = self.name.clone();
        name.extend([OsStr::new("."), OsStr::new(suffix)]);
        name
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.dir, from, &self.dir, to)?)
    }

    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.dir, name, AtFlags::empty())?)
    }

    /// The names in the directory.
    pub fn list(&self) -> io::Result<Vec<OsString>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let entries = fs::Dir::new(fs::openat(&self.dir, ".", flags, Mode::empty())?)?;
        entries
            .map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()))
            .collect()
    }
}
