//! Owns a running recording, and applies commands to it.

pub mod binaries;
pub mod command;
pub mod output;
