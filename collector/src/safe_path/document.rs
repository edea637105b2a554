//! Outputs other than recordings: summaries, exports and counts.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, StatxFlags, Uid};
use rustix::io::Errno;

use super::create::give_to_sudo_user;
use super::{PRIVATE, PUBLIC, SafePath, TemporaryFile, is_trusted, kind};

/// Who may read a document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadPermission {
    /// Its owner alone.
    Private,
    /// Whoever could read the file that it replaces. For a new one, the umask decides.
    Inherited,
}

/// An output that is known to be writable. Whatever has its name is untouched until
/// [`OutputDocument::write`].
pub struct OutputDocument(Destination);

enum Destination {
    /// A FIFO, a device, a descriptor or the end of a file.
    Stream(File),
    /// A name that a new file takes.
    Name(SafePath, ReadPermission),
    /// A file whose name cannot be given to another.
    InPlace(File),
}

impl OutputDocument {
    /// An output that replaces a file by name, or else is a stream.
    pub fn new(path: &Path, access: ReadPermission) -> Result<Self> {
        Self::open(path, &AtomicBool::new(false), |path| {
            path.draft(PRIVATE)?;
            Ok(Destination::Name(path, access))
        })
    }

    /// As [`OutputDocument::new`], but an existing file must be writable, and is written into if it is a
    /// mount point or its directory is not writable. `stop` ends the wait for a FIFO's reader.
    pub fn writable(path: &Path, stop: &AtomicBool) -> Result<Self> {
        Self::open(path, stop, |path| {
            let old = path.occupant().filter(|old| !path.is_foreign(old));
            let old = old.map(|_| path.open_existing(OFlags::empty()));
            let drafted = path.draft(PRIVATE).map(drop);
            match old.transpose()? {
                Some(file) if drafted.is_err() || path.is_mount_point() => {
                    Ok(Destination::InPlace(file))
                }
                _ => drafted.map(|()| Destination::Name(path, ReadPermission::Inherited)),
            }
        })
    }

    /// An output that goes to the end of a file, which is made now if it is missing.
    pub fn appended(path: &Path, stop: &AtomicBool) -> Result<Self> {
        Self::open(path, stop, |path| {
            let new = OFlags::CREATE | OFlags::EXCL;
            let flags = new | OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC;
            let file = match fs::openat(&path.dir, &path.name, flags, PUBLIC) {
                Err(Errno::EXIST) => path.open_existing(OFlags::APPEND)?,
                made => made.map(File::from).inspect(give_to_sudo_user)?,
            };
            Ok(Destination::Stream(file))
        })
    }

    fn open(
        path: &Path,
        stop: &AtomicBool,
        file: impl FnOnce(SafePath) -> Result<Destination>,
    ) -> Result<Self> {
        let path = SafePath::resolve(path)?;
        path.check_document_may_replace()?;
        let Some(stream) = path.open_stream(stop)? else {
            return file(path).map(Self);
        };
        fs::fcntl_setfl(&stream, fs::fcntl_getfl(&stream)? - OFlags::NONBLOCK)?;
        Ok(Self(Destination::Stream(stream.into())))
    }

    /// Whether writing adds to what is there, and so replaces nothing.
    pub fn is_stream(&self) -> bool {
        matches!(self.0, Destination::Stream(_))
    }

    /// Has `fill` write the content. A new file takes the name only if that succeeds. More may be
    /// added to the file that is returned.
    pub fn write(self, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<File> {
        let mut file = match self.0 {
            Destination::Name(path, access) => return path.replace_whole(access, fill),
            Destination::Stream(stream) => stream,
            Destination::InPlace(file) => file.set_len(0).map(|()| file)?,
        };
        fill(&mut file).map(|()| file)
    }
}

fn link_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

impl SafePath {
    /// Whether another user may have put `file` here for us to write into: as their own, or as a
    /// hard link to somebody else's.
    fn is_foreign(&self, file: &Stat) -> bool {
        self.is_shared() && (!is_trusted(file.st_uid) || file.st_nlink > 1)
    }

    fn is_mount_point(&self) -> bool {
        let flags = AtFlags::SYMLINK_NOFOLLOW;
        fs::statx(&self.dir, &self.name, flags, StatxFlags::empty())
            .is_ok_and(|file| (file.stx_attributes).contains(fs::StatxAttributes::MOUNT_ROOT))
    }

    fn open_existing(&self, flags: OFlags) -> Result<File> {
        let flags = flags | OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = fs::openat(&self.dir, &self.name, flags, Mode::empty())?;
        let stat = fs::fstat(&file)?;
        ensure!(
            kind(&stat) == FileType::RegularFile,
            "it was replaced while it was being opened"
        );
        ensure!(
            !self.is_foreign(&stat),
            "it is another user's file, or a hard link, in a shared directory; choose another path"
        );
        Ok(file.into())
    }

    /// An `O_TMPFILE`, of which nothing stays if we are killed. Not every file system has them.
    fn unnamed_file(&self, mode: Mode) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.dir, ".", flags, mode).ok()?);
        Path::new(&link_of(&file)).exists().then_some(file)
    }

    fn replace_whole(
        &self,
        access: ReadPermission,
        fill: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<File> {
        let old = self.occupant().filter(|old| {
            let is_file = kind(old) == FileType::RegularFile;
            access == ReadPermission::Inherited && is_file && !self.is_foreign(old)
        });
        let mode = match (access, old) {
            (ReadPermission::Inherited, None) => PUBLIC,
            _ => PRIVATE,
        };
        let draft = TemporaryFile::reserve(self);
        let (mut file, is_named) = match self.unnamed_file(mode) {
            Some(file) => (file, false),
            None => (draft.create(mode)?, true),
        };
        fill(&mut file)?;
        // Some file systems report a full disk only now.
        file.sync_data()?;
        if !is_named {
            let follow = AtFlags::SYMLINK_FOLLOW;
            fs::linkat(CWD, link_of(&file), &self.dir, &draft.name, follow)
                .context("cannot create a file in its directory")?;
        }
        match old {
            Some(old) => inherit(&file, &old),
            None => give_to_sudo_user(&file),
        }
        // The command that we ran may have made a file of this name meanwhile.
        self.check_document_may_replace()?;
        // A link only loses its name, and is not followed.
        let may_go = |now: Stat| matches!(kind(&now), FileType::RegularFile | FileType::Symlink);
        ensure!(
            self.occupant().is_none_or(may_go),
            "something that is not a file has taken its name"
        );
        draft.replace().map(|()| file)
    }
}

/// Gives `file` the permissions and owners of `old`, as far as we may.
fn inherit(file: &File, old: &Stat) {
    let steps = [
        fs::fchown(file, None, Some(Gid::from_raw(old.st_gid))),
        fs::fchmod(file, Mode::from_raw_mode(old.st_mode) & PUBLIC),
        fs::fchown(file, Some(Uid::from_raw(old.st_uid)), None),
    ];
    if let Some(error) = steps.into_iter().find_map(Result::err) {
        log::debug!("the output cannot have the old file's mode and owner: {error}");
    }
}
