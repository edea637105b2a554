//! The inside of the `perfsieve` binary.
//!
//! This library is internal. It exports what the binary, the tests and the fuzz targets need, and
//! makes no promise of stability. `docs/architecture.md` is its map.

pub mod cli;
pub mod config;
pub mod control;
pub mod doctor;
pub mod host;
pub mod kernel;
pub mod logging;
pub mod perfdata;
pub mod place;
pub mod plan;
pub mod recorder;
pub mod spec;
pub mod stat;
pub mod stderr;
pub mod symbols;
pub mod text;
pub mod tracefmt;
pub mod views;
