//! Finds and makes output files without letting another user redirect them.
//!
//! The path is walked a component at a time and everything else happens relative to the open
//! directory, so a link cannot be swapped in between the check and the use.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::geteuid;

/// The kernel's limit too.
const MAX_LINKS: usize = 40;
const LOOK: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The user and group who ran sudo.
fn invoker() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let invoker = id("SUDO_UID").zip(id("SUDO_GID"));
    invoker.filter(|_| geteuid().is_root())
}

fn is_trusted(owner: u32) -> bool {
    owner == 0 || owner == geteuid().as_raw() || invoker().is_some_and(|(uid, _)| uid == owner)
}

fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn same_file(a: &Stat, b: &Stat) -> bool {
    (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
}

/// The components of `path`, last first.
fn steps(path: &Path) -> impl Iterator<Item = OsString> {
    path.iter().rev().map(OsStr::to_owned)
}

/// A name in an open directory.
pub(crate) struct Place {
    dir: OwnedFd,
    pub name: OsString,
    /// How to show it to the user.
    pub path: PathBuf,
}

impl Place {
    /// Follows only links that belong to root, to us, or to the user who ran sudo.
    pub fn resolve(given: &Path) -> Result<Self> {
        ensure!(
            !given.as_os_str().as_bytes().ends_with(b"/"),
            "it names a directory; name a file"
        );
        let mut dir = fs::openat(CWD, ".", LOOK, Mode::empty()).or_else(|_| {
            // An absolute path does not need the right to search the working directory.
            let root = if given.is_absolute() { "/" } else { "." };
            fs::openat(CWD, root, LOOK, Mode::empty())
        })?;
        let (mut path, mut links) = (given.to_owned(), 0);
        let mut ahead: Vec<OsString> = steps(given).collect();
        while let Some(name) = ahead.pop() {
            let node = match fs::openat(&dir, &name, LOOK | OFlags::NOFOLLOW, Mode::empty()) {
                Err(Errno::NOENT) if ahead.is_empty() => return Ok(Self { dir, name, path }),
                Err(Errno::NOENT) => bail!("the directory {} does not exist", name.display()),
                node => node?,
            };
            let stat = fs::fstat(&node)?;
            // The kernel makes the links in /proc, and only it can follow them.
            let magic = || fs::fstatfs(&dir).is_ok_and(|fs| fs.f_type == fs::PROC_SUPER_MAGIC);
            if kind(&stat) == FileType::Symlink && !magic() {
                ensure!(
                    is_trusted(stat.st_uid),
                    "{} is a symbolic link that belongs to user {}, so it is not followed; remove \
                     it or choose another path",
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
                ahead.extend(steps(&target));
            } else if ahead.is_empty() {
                return Ok(Self { dir, name, path });
            } else if kind(&stat) == FileType::Symlink {
                dir = fs::openat(&dir, &name, LOOK, Mode::empty())?;
            } else {
                dir = node;
            }
        }
        bail!("its name is empty")
    }

    pub fn stat(&self, name: &OsStr) -> Option<Stat> {
        fs::statat(&self.dir, name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    /// Whether this is still the name of `file`.
    pub fn holds(&self, file: &File) -> bool {
        let both = self.stat(&self.name).zip(fs::fstat(file).ok());
        both.is_some_and(|(named, open)| same_file(&named, &open))
    }

    /// Opens a FIFO, a device or a descriptor's link, or gives `None` if a file belongs here.
    pub fn open_stream(&self, stop: &AtomicBool) -> Result<Option<OwnedFd>> {
        let Some(stat) = self.stat(&self.name) else {
            return Ok(None);
        };
        let shared = Mode::from_raw_mode(fs::fstat(&self.dir)?.st_mode).contains(Mode::WOTH);
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        match kind(&stat) {
            FileType::RegularFile => Ok(None),
            FileType::Symlink => {
                let in_proc = fs::fstatfs(&self.dir)?.f_type == fs::PROC_SUPER_MAGIC;
                ensure!(in_proc, "it was replaced while it was being opened");
                let flags = flags | OFlags::APPEND;
                Ok(Some(fs::openat(
                    &self.dir,
                    &self.name,
                    flags,
                    Mode::empty(),
                )?))
            }
            FileType::Fifo if shared && !is_trusted(stat.st_uid) => bail!(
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

    /// Empties or creates the file, for an output that is not a recording.
    pub fn overwrite(&self) -> Result<File> {
        let Some(stream) = self.open_stream(&AtomicBool::new(false))? else {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW;
            let file = fs::openat(&self.dir, &self.name, flags | OFlags::CLOEXEC, 0o666.into());
            return Ok(file?.into());
        };
        fs::fcntl_setfl(&stream, OFlags::APPEND)?;
        Ok(stream.into())
    }

    /// A new file under a hidden name, so that nobody sees it before it is valid.
    pub fn draft(&self) -> Result<(Draft<'_>, File)> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!(".perfsieve-{:x}-{serial}", now.as_nanos()).into();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::openat(&self.dir, &name, flags, Mode::RUSR | Mode::WUSR);
        let file = File::from(file.context("cannot create a file in its directory")?);
        if let Some((uid, gid)) = invoker()
            && let Err(error) = std::os::unix::fs::fchown(&file, Some(uid), Some(gid))
        {
            log::debug!("the output cannot be given to user {uid}: {error}");
        }
        Ok((Draft { place: self, name }, file))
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

/// The hidden name of a new file, which is removed unless the file gets a proper one.
pub(crate) struct Draft<'a> {
    place: &'a Place,
    pub name: OsString,
}

impl Draft<'_> {
    /// Gives the file the place's name. A file that had it, and is not empty, becomes `.old`.
    pub fn install(self) -> Result<()> {
        let place = self.place;
        if let Some(old) = place.stat(&place.name) {
            let is_file = kind(&old) == FileType::RegularFile;
            ensure!(is_file, "something that is not a file has taken its name");
            if old.st_size > 0 {
                let renamed = place.rename(&place.name, &place.sibling("old"));
                renamed.context("cannot keep the existing file as .old")?;
            }
        }
        Ok(place.rename(&self.name, &place.name)?)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // It has no such name any more if it was put to use.
        let _ = self.place.remove(&self.name);
    }
}
