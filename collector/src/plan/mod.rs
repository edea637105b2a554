//! Turns what was asked for, and what the host has, into a plan. It does no I/O, and returns its
//! warnings as values.

pub mod aggregation;
pub mod attach_method;
pub mod compiled;
pub mod counters;
pub mod event;
pub mod explain;
pub mod filter;
mod graph;
pub mod native_filter;
pub mod period;
pub mod probe_selector;
pub mod probes;
pub mod recording;
pub mod ring_size;
pub mod rule;
pub mod rules;
pub mod scope;
pub mod span_formats;
pub mod spans;
pub mod template;
pub mod transport;

#[cfg(test)]
mod tests;
