//! Drains the rings, follows tasks and mappings, and keeps the ledger.

pub mod access_denied;
pub mod build_ids;
pub mod data_mappings;
pub mod drain;
mod kernel_ids;
pub mod kernel_names;
pub mod ledger;
pub mod mapping_watcher;
pub mod tasks;
pub mod writer;
