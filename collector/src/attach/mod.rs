//! Opens what a plan wants in the kernel: tracepoints, probes, sampling events and the side band.

pub mod context;
pub mod count_places;
pub mod counters;
pub mod description;
pub mod groups;
pub mod kernel_errors;
mod links;
mod probes;
pub mod samplers;
pub mod side_band;
mod source;
pub mod sources;
mod spans;
pub mod targets;
mod tracepoints;
