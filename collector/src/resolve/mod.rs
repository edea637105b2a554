//! Looks up the events that patterns name on this host.

pub mod catalog;
pub mod listing;
pub mod probes;
pub mod sampling;
mod spans;
pub mod vendor_wildcards;
