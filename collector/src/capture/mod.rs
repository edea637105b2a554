//! Drains the rings, follows tasks and mappings, and keeps the ledger.

mod access_denied;
pub mod build_ids;
mod data_mappings;
pub mod drain;
mod kernel_ids;
mod kernel_names;
pub mod ledger;
pub mod mapping_watcher;
pub mod tasks;
pub mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even if a thread has panicked with it, so that the file is still completed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
