//! Standard error, which must not hold up a recording when its reader stops reading.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat, open};
use rustix::io::Errno;
use tokio::sync::Notify;

/// Once this many bytes wait for the reader, further messages are dropped.
const MOST_WAITING: usize = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// How long the exit waits for a reader that takes nothing.
const GRACE: Timespec = Timespec {
    tv_sec: 2,
    tv_nsec: 0,
};

struct Backlog {
    fd: OwnedFd,
    waiting: VecDeque<u8>,
    dropped: u64,
    /// Why the last write failed, until that is reported.
    fault: Option<Errno>,
}

/// `None` while writes may block.
static BACKLOG: Mutex<Option<Backlog>> = Mutex::new(None);
static BEHIND: Notify = Notify::const_new();

fn backlog() -> MutexGuard<'static, Option<Backlog>> {
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Others share our standard error and expect it to block, so a pipe or terminal is opened anew.
/// Where that fails, asking `poll` before each write has to do.
fn reopen() -> io::Result<OwnedFd> {
    let kind = FileType::from_raw_mode(fstat(io::stderr())?.st_mode);
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    if (kind == FileType::Fifo || io::IsTerminal::is_terminal(&io::stderr()))
        && let Ok(fd) = open("/proc/self/fd/2", flags, Mode::empty())
    {
        return Ok(fd);
    }
    io::stderr().as_fd().try_clone_to_owned()
}

impl Backlog {
    /// Writes until the reader takes nothing for `patience`. Says whether all is out.
    fn send(&mut self, patience: &Timespec) -> bool {
        while !self.waiting.is_empty() {
            if poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], Some(patience)) == Ok(0) {
                return false;
            }
            let bytes = self.waiting.make_contiguous();
            match rustix::io::write(&self.fd, &bytes[..bytes.len().min(libc::PIPE_BUF)]) {
                Ok(sent @ 1..) => drop(self.waiting.drain(..sent)),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return false,
                result => {
                    self.fault = result.err();
                    self.waiting.clear();
                }
            }
        }
        true
    }
}

/// Writes one message, at once if there is room for it.
pub fn write(message: &str) -> io::Result<()> {
    let mut guard = backlog();
    let Some(backlog) = guard.as_mut() else {
        drop(guard);
        return io::stderr().write_all(message.as_bytes());
    };
    if backlog.waiting.len() < MOST_WAITING {
        backlog.waiting.extend(message.as_bytes());
    } else {
        backlog.dropped += 1;
    }
    if !backlog.send(&Timespec::default()) {
        BEHIND.notify_one();
    }
    backlog
        .fault
        .take()
        .map_or(Ok(()), |fault| Err(fault.into()))
}

/// Writes what is waiting, and then says what was dropped. Says whether it got that far.
fn catch_up(patience: &Timespec) -> bool {
    let dropped = match backlog().as_mut() {
        Some(backlog) => match backlog.send(patience) {
            true => std::mem::take(&mut backlog.dropped),
            false => return false,
        },
        None => 0,
    };
    if dropped > 0 {
        log::warn!("{dropped} messages were dropped while standard error was not being read");
    }
    true
}

/// From now on no write blocks. The task that it returns sends what had to wait.
pub fn stop_blocking() -> impl Future<Output = ()> {
    if let (unset @ None, Ok(fd)) = (&mut *backlog(), reopen()) {
        *unset = Some(Backlog {
            fd,
            waiting: VecDeque::new(),
            dropped: 0,
            fault: None,
        });
    }
    async {
        loop {
            BEHIND.notified().await;
            while !catch_up(&Timespec::default()) {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

/// Call it before exiting.
pub fn finish() {
    // The second round is for what the first has to say.
    let _ = catch_up(&GRACE) && catch_up(&GRACE);
}
