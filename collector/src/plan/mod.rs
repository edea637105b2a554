//! Turns what was asked for, and what the host has, into a plan. No I/O.
pub mod counters;

pub mod compiled;
pub mod event;
pub mod explain;
pub mod filter;
mod graph;
pub mod native_filter;
pub mod probes;
pub mod recording;
pub mod ring_size;
pub mod rule;
pub mod rules;
pub mod sampled;
pub mod scope;
pub mod template;

#[cfg(test)]
mod tests;
