//! Turns what was asked for, and what the host has, into a plan. No I/O.
pub mod counters;
