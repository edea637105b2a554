//! Opens what a plan wants in the kernel: tracepoints, probes, sampling events and the side band.

pub mod description;
pub mod groups;
pub mod kernel_errors;
pub mod links;
pub mod probes;
pub mod samplers;
pub mod side_band;
pub mod sources;
pub mod targets;
pub mod tracepoints;
