//! Writes and reads perf's file format. It knows nothing of BPF.

pub mod attr;

pub use attr::{Attr, Flag};
