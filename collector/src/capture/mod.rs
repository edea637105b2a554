//! Drains the rings, follows tasks and mappings, and keeps the ledger.

mod access_denied;
pub mod aggregates;
pub mod build_ids;
pub mod cgroup_names;
pub mod cgroup_tracker;
mod data_mappings;
pub mod drain;
mod jit;
mod kernel_ids;
mod kernel_names;
mod kernel_survey;
pub mod ledger;
pub mod mapping_watcher;
pub mod open_spans;
mod precise_stacks;
mod python_code;
mod side_band_copy;
pub mod tasks;
mod watched_output;
pub mod writer;

use std::time::{Duration, Instant};

/// Whether `interval` has passed since `last`, which it then sets to now.
pub(crate) fn is_due(last: &mut Option<Instant>, interval: Duration) -> bool {
    let due = last.is_none_or(|last| last.elapsed() >= interval);
    if due {
        *last = Some(Instant::now());
    }
    due
}
