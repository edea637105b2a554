//! Outputs other than recordings: summaries, exports and counts.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;
use rustix::thread::{CapabilitySet, capabilities};

use super::create::give_to_sudo_user;
use super::protected::WriteMode;
use super::{PRIVATE, PUBLIC, SafePath, TemporaryFile, fd_path, is_trusted, kind, same_file};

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
pub struct OutputDocument(DocumentTarget);

enum DocumentTarget {
    /// A FIFO, a device, a descriptor or the end of a file.
    Stream(File),
    /// A name that a new file takes.
    Name(SafePath, ReadPermission),
    /// A name whose file is written into, if there is one by then.
    InPlace(SafePath),
}

impl OutputDocument {
    /// An output that replaces a file by name, or else is a stream.
    pub fn new(path: &Path, access: ReadPermission) -> Result<Self> {
        Self::open(path, WriteMode::Replace, &AtomicBool::new(false), |path| {
            path.check_replaceable()?;
            Ok(DocumentTarget::Name(path, access))
        })
    }

    /// As [`OutputDocument::new`], but an existing file keeps its inode, for those who have it open
    /// or linked. `stop` ends the wait for a FIFO's reader.
    pub fn in_place(path: &Path, stop: &AtomicBool) -> Result<Self> {
        Self::open(path, WriteMode::Replace, stop, |path| {
            // The file is not kept open: the command may remove it, or build and run a program there.
            if path.open_in_place()?.is_none() {
                path.check_replaceable()?;
            }
            Ok(DocumentTarget::InPlace(path))
        })
    }

    /// An output that goes to the end of a file, which is made now if it is missing.
    pub fn appended(path: &Path, stop: &AtomicBool) -> Result<Self> {
        Self::open(path, WriteMode::Append, stop, |path| {
            let new = OFlags::CREATE | OFlags::EXCL;
            let flags = new | OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC;
            let file = match fs::openat(&path.dir, &path.name, flags, PUBLIC) {
                Err(Errno::EXIST) => path.open_existing(OFlags::APPEND)?,
                made => made.map(File::from).inspect(give_to_sudo_user)?,
            };
            Ok(DocumentTarget::Stream(file))
        })
    }

    fn open(
        path: &Path,
        mode: WriteMode,
        stop: &AtomicBool,
        file: impl FnOnce(SafePath) -> Result<DocumentTarget>,
    ) -> Result<Self> {
        let path = SafePath::resolve(path)?;
        path.check_document_may_write(mode)?;
        let Some(stream) = path.open_stream(stop)? else {
            return file(path).map(Self);
        };
        fs::fcntl_setfl(&stream, fs::fcntl_getfl(&stream)? - OFlags::NONBLOCK)?;
        Ok(Self(DocumentTarget::Stream(stream.into())))
    }

    /// Whether writing adds to what is there, and so replaces nothing.
    pub fn is_stream(&self) -> bool {
        matches!(self.0, DocumentTarget::Stream(_))
    }

    /// Has `fill` write the content. A new file takes the name only if that succeeds. More may be
    /// added to the file that is returned.
    pub fn write(self, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<File> {
        match self.0 {
            DocumentTarget::Name(path, access) => path.replace_whole(access, fill),
            DocumentTarget::InPlace(path) => path.replace_whole(ReadPermission::Inherited, fill),
            DocumentTarget::Stream(mut stream) => fill(&mut stream).map(|()| stream),
        }
    }

    /// As [`OutputDocument::write`]. Only content of a known length can be written in place.
    pub fn write_bytes(self, bytes: &[u8]) -> Result<File> {
        if let DocumentTarget::InPlace(path) = &self.0 {
            path.check_document_may_write(WriteMode::Replace)?;
            if let Some(mut file) = path.open_in_place()? {
                overwrite(&mut file, bytes)?;
                return Ok(file);
            }
        }
        self.write(|file| Ok(file.write_all(bytes)?))
    }
}

/// The file grows first, so that a full disk or a size limit leaves its old content.
fn overwrite(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    let old_len = file.metadata()?.len();
    let (over, beyond) = bytes.split_at(bytes.len().min(old_len as usize));
    let grown = file.write_all_at(beyond, old_len);
    grown.inspect_err(|_| _ = file.set_len(old_len))?;
    file.write_all_at(over, 0)?;
    file.set_len(bytes.len() as u64)?;
    file.seek(SeekFrom::End(0)).map(drop)
}

impl SafePath {
    /// Whether another user may have put `file` here for us to write into: as their own, or as a
    /// hard link to somebody else's.
    fn is_foreign(&self, file: &Stat) -> bool {
        let is_others = |dir: Stat| !is_trusted(dir.st_uid) && dir.st_uid != file.st_uid;
        match self.is_shared() {
            true => !is_trusted(file.st_uid) || file.st_nlink > 1,
            false => file.st_nlink > 1 && fs::fstat(&self.dir).is_ok_and(is_others),
        }
    }

    /// Whether the directory's sticky bit keeps us from renaming over `file`.
    fn is_kept_by_sticky_bit(&self, file: &Stat) -> bool {
        let us = geteuid().as_raw();
        let is_sticky =
            |dir: Stat| Mode::from_raw_mode(dir.st_mode).contains(Mode::SVTX) && dir.st_uid != us;
        file.st_uid != us
            && fs::fstat(&self.dir).is_ok_and(is_sticky)
            && !capabilities(None).is_ok_and(|ours| ours.effective.contains(CapabilitySet::FOWNER))
    }

    /// Fails now if [`SafePath::replace_whole`] would lack the right to.
    fn check_replaceable(&self) -> Result<()> {
        ensure!(
            !(self.occupant()).is_some_and(|old| self.is_kept_by_sticky_bit(&old)),
            "it is another user's file in a sticky directory, so it cannot be replaced; choose \
             another path"
        );
        self.draft(PRIVATE).map(drop)
    }

    /// Another user's file in a shared directory is written into only where it cannot be replaced.
    fn may_write_into(&self, file: &Stat) -> bool {
        !self.is_foreign(file) || file.st_nlink == 1 && self.is_kept_by_sticky_bit(file)
    }

    /// The regular file that has this name, unless a new one must take its place.
    fn open_in_place(&self) -> Result<Option<File>> {
        let is_usable = |old: &Stat| kind(old) == FileType::RegularFile && self.may_write_into(old);
        let old = self.occupant().filter(is_usable);
        old.map(|_| self.open_existing(OFlags::empty())).transpose()
    }

    fn open_existing(&self, flags: OFlags) -> Result<File> {
        // `fs.protected_regular` applies only to an open with `O_CREAT`.
        let flags = flags | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = fs::openat(&self.dir, &self.name, flags | OFlags::WRONLY, PUBLIC)?;
        let opened = fs::fstat(&file)?;
        // The links are counted by name, since a hard link could be removed once it is open.
        let named = (self.occupant())
            .filter(|named| same_file(named, &opened) && kind(named) == FileType::RegularFile)
            .context("it was replaced while it was being opened")?;
        ensure!(
            self.may_write_into(&named),
            "it is another user's file, or a hard link, in a shared directory; choose another path"
        );
        Ok(file.into())
    }

    /// An `O_TMPFILE`, of which nothing stays if we are killed. Not every file system has them.
    fn unnamed_file(&self, mode: Mode) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.dir, ".", flags, mode).ok()?);
        fd_path(&file).exists().then_some(file)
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
            fs::linkat(CWD, fd_path(&file), &self.dir, &draft.name, follow)
                .context("cannot create a file in its directory")?;
        }
        match old {
            Some(old) => inherit(&file, &old),
            None => give_to_sudo_user(&file),
        }
        // The command that we ran may have made a file of this name meanwhile.
        self.check_document_may_write(WriteMode::Replace)?;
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
