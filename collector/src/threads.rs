//! Starts threads, and locks what they share.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, thread};

/// Runs `work` on a new thread, which `ps` shows as `name`.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

/// Locks `mutex` even if a thread has panicked with it, so that the file is still completed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
