//! Opens a stream at a path, or makes a file there. No existing file is ever written to.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{SafePath, is_trusted, kind, same_file, sudo_user};

/// A mode for the owner alone.
pub const PRIVATE: Mode = Mode::from_raw_mode(0o600);
/// A mode that leaves it to the umask.
pub const PUBLIC: Mode = Mode::from_raw_mode(0o666);

impl SafePath {
    /// Opens a FIFO, a device or a descriptor's link, or gives `None` if a file belongs here.
    pub fn open_stream(&self, stop: &AtomicBool) -> Result<Option<OwnedFd>> {
        let Some(stat) = self.occupant() else {
            return Ok(None);
        };
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        match kind(&stat) {
            FileType::RegularFile => Ok(None),
            FileType::Symlink => {
                ensure!(
                    self.is_in_proc(),
                    "it was replaced while it was being opened"
                );
                let flags = flags | OFlags::APPEND;
                let stream = fs::openat(&self.dir, &self.name, flags, Mode::empty())?;
                Ok(Some(stream))
            }
            FileType::Fifo if self.is_shared() && !is_trusted(stat.st_uid) => bail!(
                "it is a FIFO of user {} in a shared directory; choose another path",
                stat.st_uid
            ),
            FileType::Fifo | FileType::CharacterDevice => {
                let stream = self.open_when_read(kind(&stat), flags | OFlags::NOFOLLOW, stop)?;
                let unchanged = same_file(&stat, &fs::fstat(&stream)?);
                ensure!(unchanged, "it was replaced while it was being opened");
                Ok(Some(stream))
            }
            FileType::Directory => bail!("it is a directory; name a file"),
            _ => bail!("it is not a file, a FIFO or a character device"),
        }
    }

    fn open_when_read(&self, kind: FileType, flags: OFlags, stop: &AtomicBool) -> Result<OwnedFd> {
        const RETRY: Duration = Duration::from_millis(10);
        let mut waited = Duration::ZERO;
        loop {
            match fs::openat(&self.dir, &self.name, flags, Mode::empty()) {
                Err(Errno::NXIO) if kind == FileType::Fifo => {}
                stream => return Ok(stream?),
            }
            ensure!(!stop.load(Ordering::Relaxed), "the FIFO has no reader");
            if waited == Duration::from_secs(1) {
                log::info!("waiting for a reader of {}", self.path.display());
            }
            std::thread::sleep(RETRY);
            waited += RETRY;
        }
    }

    /// A new file under a hidden name, so that nobody sees it before it is valid.
    pub fn draft(&self, mode: Mode) -> Result<(TemporaryFile<'_>, File)> {
        let draft = TemporaryFile::reserve(self);
        let file = draft.create(mode)?;
        give_to_sudo_user(&file);
        Ok((draft, file))
    }
}

/// Gives a file that we have made to the user who ran sudo.
pub(super) fn give_to_sudo_user(file: &File) {
    if let Some((uid, gid)) = sudo_user()
        && let Err(error) = fs::fchown(file, Some(uid), Some(gid))
    {
        log::debug!(
            "the output cannot be given to user {}: {error}",
            uid.as_raw()
        );
    }
}

/// The hidden name of a new file, which is removed unless the file gets a proper one.
pub struct TemporaryFile<'a> {
    path: &'a SafePath,
    pub name: OsString,
}

impl<'a> TemporaryFile<'a> {
    /// A name that no file has yet.
    pub(super) fn reserve(path: &'a SafePath) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!(".perfsieve-{:x}-{serial}", now.as_nanos()).into();
        Self { path, name }
    }

    pub(super) fn create(&self, mode: Mode) -> Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.path.dir, &self.name, flags, mode);
        Ok(file
            .context("cannot create a file in its directory")?
            .into())
    }

    /// Gives the file its final name. A file that had it, and is not empty, becomes `.old`.
    pub fn install(self) -> Result<()> {
        let path = self.path;
        if let Some(old) = path.occupant() {
            let is_file = kind(&old) == FileType::RegularFile;
            ensure!(is_file, "something that is not a file has taken its name");
            if old.st_size > 0 {
                let renamed = path.rename(&path.name, &path.sibling("old"));
                renamed.context("cannot keep the existing file as .old")?;
            }
        }
        self.replace()
    }

    pub(super) fn replace(self) -> Result<()> {
        Ok(self.path.rename(&self.name, &self.path.name)?)
    }
}

impl Drop for TemporaryFile<'_> {
    fn drop(&mut self) {
        // It has no such name any more if it was put to use.
        let _ = self.path.remove(&self.name);
    }
}
