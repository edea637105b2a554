//! End-to-end tests that run on the host and in every guest.
//!
//! They need only perfsieve, perf, busybox and the workloads, and trace only what they start.

mod advice;
mod aggregate;
mod annotate;
mod attach;
mod bpf_names;
mod branch_memory;
mod build_ids;
mod callers;
mod cgroups;
mod control;
mod disk;
mod doctor;
mod faults;
mod function_returns;
mod generated_code;
mod list;
mod many_files;
mod memory;
mod output;
mod overwriting;
mod perf_files;
mod perf_habits;
mod probed_files;
mod record;
mod released;
mod report;
mod rule_metrics;
mod rules;
mod sampling;
mod scope;
mod script;
mod serve;
mod spans;
mod stat;
mod stat_output;
mod stat_places;
mod storage;
mod symbols;
mod syscalls;
mod top;
mod unwinding;
mod uprobes;
mod usdt;
mod workload;
