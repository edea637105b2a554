//! Wraps a descriptor of any kind in tokio's `AsyncFd`.

use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::{AsyncFd, AsyncFdRegisterError};

/// Registers `fd` with the current runtime. The error gives it back.
pub fn watch(
    fd: OwnedFd,
    interest: Interest,
) -> Result<AsyncFd<OwnedFd>, AsyncFdRegisterError<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor, which so stays open and the same while it lives.
    unsafe { AsyncFd::register_with_interest(fd, interest) }
}
