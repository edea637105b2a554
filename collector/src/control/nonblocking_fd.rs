//! One end of perf's protocol: a FIFO that we open, or a descriptor that we inherit.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::kernel::{inherited, readiness};
use crate::safe_path::{SafePath, is_trusted, kind, same_file};

/// A descriptor that is read or written without blocking.
///
/// An inherited one shares its `O_NONBLOCK` flag with the client, whose own blocking reads would
/// begin to fail if we set it. So readiness is confirmed with `poll` before each call instead.
pub enum NonBlockingFd {
    Watched(AsyncFd<OwnedFd>),
    /// A regular file or `/dev/null`, which epoll refuses.
    AlwaysReady(OwnedFd),
}

impl AsFd for NonBlockingFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Watched(fd) => fd.as_fd(),
            Self::AlwaysReady(fd) => fd.as_fd(),
        }
    }
}

/// What `poll` reports for `fd` at this moment.
pub fn poll_now(fd: impl AsFd, wanted: PollFlags) -> PollFlags {
    let mut fds = [PollFd::new(&fd, wanted)];
    // If the call fails, nothing is reported.
    let _ = rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())));
    fds[0].revents()
}

fn open_fifo(path: &Path) -> Result<OwnedFd> {
    let location = SafePath::resolve(path)?;
    let (directory, name) = (&location.dir, &location.name);
    match fs::mkfifoat(directory, name, Mode::RUSR | Mode::WUSR) {
        Ok(()) => location.hand_over(),
        Err(Errno::EXIST) => {}
        Err(error) => return Err(error).context("it cannot be created"),
    }
    let is_fifo = |stat: fs::Stat| kind(&stat) == FileType::Fifo;
    let not_fifo = "it is not a FIFO; remove it, and one will be created";
    // Looked at first, because merely opening a device can act on it.
    ensure!(location.occupant().is_some_and(is_fifo), not_fifo);
    // As a writer ourselves we see no end of file between clients, and as a reader no SIGPIPE.
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let fd = fs::openat(directory, name, flags, Mode::empty())?;
    let stat = fs::fstat(&fd)?;
    ensure!(is_fifo(stat), not_fifo);
    let shared =
        Mode::from_raw_mode(fs::fstat(directory)?.st_mode).contains(Mode::SVTX | Mode::WOTH);
    ensure!(
        !shared || is_trusted(stat.st_uid),
        "another user (uid {}) made it, in a directory that all may write; choose another path",
        stat.st_uid
    );
    Ok(fd)
}

impl NonBlockingFd {
    fn new(fd: OwnedFd, interest: Interest) -> Result<Self> {
        match readiness::watch(fd, interest).map_err(|error| error.into_parts()) {
            Ok(fd) => Ok(Self::Watched(fd)),
            Err((fd, error)) if error.raw_os_error() == Some(libc::EPERM) => {
                Ok(Self::AlwaysReady(fd))
            }
            Err((_, error)) => Err(error.into()),
        }
    }

    /// Opens the FIFO at `path`, creating it if it is missing.
    pub fn fifo(path: &Path, interest: Interest) -> Result<Self> {
        let fd = open_fifo(path)
            .with_context(|| format!("cannot use {} for control", path.display()))?;
        Self::new(fd, interest)
    }

    /// Takes up the inherited descriptor `number`.
    pub fn inherited(number: RawFd, interest: Interest) -> Result<Self> {
        let fd = inherited::duplicate(number)?.with_context(|| {
            format!(
                "descriptor {number} is not open; open it before perfsieve starts \
                 (sudo closes descriptors above 2), or use fifo:"
            )
        })?;
        let (unusable, verb) = match interest.is_readable() {
            true => (OFlags::WRONLY, "reading"),
            false => (OFlags::RDONLY, "writing"),
        };
        ensure!(
            fs::fcntl_getfl(&fd)? & OFlags::ACCMODE != unusable,
            "descriptor {number} is not open for {verb}; commands come first, as in fd:CTL,ACK"
        );
        Self::new(fd, interest)
    }

    /// Whether what is written to `other` would be read from this descriptor.
    pub fn is_same_pipe(&self, other: &Self) -> io::Result<bool> {
        let (this, other) = (fs::fstat(self)?, fs::fstat(other)?);
        Ok(kind(&this) == FileType::Fifo && same_file(&this, &other))
    }

    async fn when_ready(
        &self,
        interest: Interest,
        mut call: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        let wanted = if interest.is_readable() {
            PollFlags::IN
        } else {
            PollFlags::OUT
        };
        let attempt = |_: &OwnedFd| match poll_now(self, wanted).is_empty() {
            true => Err(io::ErrorKind::WouldBlock.into()),
            false => Ok(rustix::io::retry_on_intr(&mut call)?),
        };
        match self {
            Self::Watched(fd) => fd.async_io(interest, attempt).await,
            Self::AlwaysReady(_) => {
                // An endless file must not keep the other clients from their turn.
                tokio::task::yield_now().await;
                Ok(call()?)
            }
        }
    }

    /// Reads what has come, waiting until something has.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.when_ready(Interest::READABLE, || rustix::io::read(self, &mut *buffer))
            .await
    }

    /// Writes a few bytes, which a pipe takes whole or not at all.
    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(Interest::WRITABLE, || rustix::io::write(self, bytes))
            .await
    }
}
