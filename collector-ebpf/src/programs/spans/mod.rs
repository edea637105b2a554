//! The programs that begin and end spans, one file for each kind.

pub mod block_io;
pub mod open;
pub mod pairs;
pub mod scheduler;
pub mod syscalls;
