//! Finds where a FIFO or socket belongs, without letting another user redirect us.
//!
//! We often run as root on a path in a shared directory. So the path is walked one name at a time,
//! and everything after that is done relative to the directory that the walk reached.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// The user who ran sudo, and their group.
fn sudo_user() -> Option<(Uid, Gid)> {
    let id = |name| {
        std::env::var(name)
            .ok()?
            .parse()
            .ok()
            .filter(|&id| id != u32::MAX)
    };
    let user = (
        Uid::from_raw(id("SUDO_UID")?),
        Gid::from_raw(id("SUDO_GID")?),
    );
    geteuid().is_root().then_some(user)
}

/// Whether `uid` is root, our own user or the user who ran sudo.
pub fn is_trusted(uid: u32) -> bool {
    uid == 0
        || uid == geteuid().as_raw()
        || sudo_user().is_some_and(|(user, _)| user.as_raw() == uid)
}

/// A name in an open directory. No symbolic link had that name when it was found.
pub struct Place {
    pub directory: OwnedFd,
    pub name: OsString,
}

fn open_path(directory: &OwnedFd, name: &OsStr, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    fs::openat(
        directory,
        name,
        flags | OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )
}

/// The names along `path`, last first. The root is one of them.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    path.iter().rev().map(OsString::from)
}

impl Place {
    /// Walks `path`, following only the links of trusted users.
    pub fn find(path: &Path) -> Result<Self> {
        let start = if path.is_absolute() { "/" } else { "." };
        let mut directory = fs::open(start, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let mut ahead: Vec<OsString> = names(path).collect();
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            let entry = match open_path(&directory, &name, OFlags::NOFOLLOW) {
                Err(Errno::NOENT) if ahead.is_empty() => return Ok(Self { directory, name }),
                Err(Errno::NOENT) => bail!("there is no directory {}", name.display()),
                entry => entry.with_context(|| format!("cannot look up {}", name.display()))?,
            };
            let stat = fs::fstat(&entry)?;
            if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
                if ahead.is_empty() {
                    return Ok(Self { directory, name });
                }
                directory = entry;
            } else if fs::fstatfs(&entry)?.f_type == fs::PROC_SUPER_MAGIC && !ahead.is_empty() {
                // Nobody plants a link in procfs, and /proc/PID/root leads elsewhere than it reads.
                directory = open_path(&directory, &name, OFlags::empty())?;
            } else {
                ensure!(
                    is_trusted(stat.st_uid),
                    "{} is a symbolic link of another user (uid {}); give the real path",
                    name.display(),
                    stat.st_uid
                );
                links += 1;
                ensure!(links <= MAX_LINKS, "its symbolic links form a loop");
                let target = fs::readlinkat(&entry, "", Vec::new())?;
                ahead.extend(names(OsStr::from_bytes(target.as_bytes()).as_ref()));
            }
        }
        bail!("the path is empty")
    }

    /// What is there now.
    pub fn stat(&self) -> io::Result<Option<Stat>> {
        match fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    /// A path to this place for the socket calls, which take no directory. It is short however
    /// deep the directory lies.
    pub fn address(&self) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.directory.as_raw_fd())).join(&self.name)
    }

    /// Gives what we have just made there to the user who ran sudo, so that they can use it.
    pub fn hand_over(&self) {
        let Some((user, group)) = sudo_user() else {
            return;
        };
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        if let Err(error) = fs::chownat(&self.directory, &self.name, Some(user), Some(group), flags)
        {
            log::warn!("{} stays root's: {error}", self.name.display());
        }
    }
}
