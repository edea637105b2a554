//! Perf descriptors, BPF links, maps and rings. Nearly all `unsafe` code is here.

pub mod mount;

pub mod attached;
pub mod calendar;
pub mod child;
pub mod event;
pub mod inherited;
pub mod probe;
pub mod readiness;
pub mod bpf;
mod memory;
pub mod ring;
pub mod teardown;
