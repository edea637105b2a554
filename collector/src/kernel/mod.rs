//! Perf descriptors, BPF links, maps and rings. Nearly all `unsafe` code is here.

pub mod attr;
pub mod bpf;
pub mod child;
pub mod event;
pub mod inherited;
pub mod job_control;
pub mod latency;
pub mod local_time;
pub mod locked_memory;
pub mod memory;
pub mod mount;
pub mod nss;
pub mod probe;
pub mod readiness;
pub mod ring;
pub mod scatter;
pub mod teardown;
