//! Standard error, which must not hold up a recording when its reader stops reading.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat, open};
use rustix::io::Errno;
use tokio::sync::Notify;

use crate::threads::lock;

/// Once this many bytes wait for the reader, further messages are dropped.
const MAX_BACKLOG: usize = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// How long the exit waits for a reader that takes nothing.
const EXIT_TIMEOUT: Timespec = Timespec {
    tv_sec: 2,
    tv_nsec: 0,
};

struct StderrBacklog {
    fd: OwnedFd,
    waiting: VecDeque<u8>,
    dropped: u64,
    /// Why the last write failed, until that is reported.
    fault: Option<Errno>,
}

/// `None` while writes may block.
static BACKLOG: Mutex<Option<StderrBacklog>> = Mutex::new(None);
static HAS_BACKLOG: Notify = Notify::const_new();

/// `O_NONBLOCK` would affect all processes that share our standard error, so a pipe or terminal is
/// opened anew. Where that fails, we rely on a `poll` before each write.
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

impl StderrBacklog {
    /// Writes until the reader takes nothing for `timeout`. Says whether all is out.
    fn send(&mut self, timeout: &Timespec) -> bool {
        while !self.waiting.is_empty() {
            if poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], Some(timeout)) == Ok(0) {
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

/// The last messages, and the number of all, while they are held.
static HELD: Mutex<Option<(VecDeque<String>, u64)>> = Mutex::new(None);

/// Keeps messages off a terminal that is being drawn on. Dropping it writes the last of them.
pub struct HeldMessages(());

impl HeldMessages {
    const MOST: usize = 200;

    pub fn hold() -> Self {
        *lock(&HELD) = Some(Default::default());
        Self(())
    }

    /// How many there have been.
    pub fn count() -> u64 {
        lock(&HELD).as_ref().map_or(0, |&(_, count)| count)
    }

    pub fn text() -> String {
        let held = lock(&HELD);
        let messages = held.iter().flat_map(|(last, _)| last);
        messages.map(String::as_str).collect()
    }
}

impl Drop for HeldMessages {
    fn drop(&mut self) {
        let (last, count) = lock(&HELD).take().unwrap_or_default();
        // A file has had them already.
        if io::IsTerminal::is_terminal(&io::stderr()) {
            if let dropped @ 1.. = count - last.len() as u64 {
                log::warn!("{dropped} messages before these were dropped");
            }
            // There is nowhere to report a failure.
            let _ = write(&String::from_iter(last));
        }
    }
}

/// Writes one message, at once if there is room for it.
pub fn write(message: &str) -> io::Result<()> {
    if let Some((last, count)) = lock(&HELD).as_mut() {
        last.drain(..last.len().saturating_sub(HeldMessages::MOST - 1));
        last.push_back(message.into());
        *count += 1;
        if io::IsTerminal::is_terminal(&io::stderr()) {
            return Ok(());
        }
    }
    let mut guard = lock(&BACKLOG);
    let Some(backlog) = guard.as_mut() else {
        drop(guard);
        return io::stderr().write_all(message.as_bytes());
    };
    if backlog.waiting.len() < MAX_BACKLOG {
        backlog.waiting.extend(message.as_bytes());
    } else {
        backlog.dropped += 1;
    }
    if !backlog.send(&Timespec::default()) {
        HAS_BACKLOG.notify_one();
    }
    backlog
        .fault
        .take()
        .map_or(Ok(()), |fault| Err(fault.into()))
}

/// Writes what is waiting, and then says what was dropped. Says whether it got that far.
fn flush_backlog(timeout: &Timespec) -> bool {
    let dropped = match lock(&BACKLOG).as_mut() {
        Some(backlog) => match backlog.send(timeout) {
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
    if let (unset @ None, Ok(fd)) = (&mut *lock(&BACKLOG), reopen()) {
        *unset = Some(StderrBacklog {
            fd,
            waiting: VecDeque::new(),
            dropped: 0,
            fault: None,
        });
    }
    async {
        loop {
            HAS_BACKLOG.notified().await;
            while !flush_backlog(&Timespec::default()) {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

/// Call it before exiting.
pub fn finish() {
    // The first call may log a warning about dropped messages, which the second writes.
    let _ = flush_backlog(&EXIT_TIMEOUT) && flush_backlog(&EXIT_TIMEOUT);
}
