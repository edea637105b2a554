//! Descriptors that our parent left open for us, and named by number.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// A private copy of descriptor `number`, or `None` if we did not inherit one. The original stays
/// open, because the command that we launch may use it too.
pub fn duplicate(number: RawFd) -> io::Result<Option<OwnedFd>> {
    // SAFETY: F_GETFD reads a flag, and fails for a number that is not open.
    let flags = unsafe { libc::fcntl(number, libc::F_GETFD) };
    // A descriptor with `FD_CLOEXEC` cannot have been inherited, so it is one of our own.
    if flags < 0 || flags & libc::FD_CLOEXEC != 0 {
        return Ok(None);
    }
    // SAFETY: duplicating leaves the original as it is.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(copy) }))
}
