//! The inside of the `perfsieve` binary.
//!
//! This library is internal. It exports what the binary, the tests and the fuzz targets need, and
//! makes no promise of stability. `docs/architecture.md` is its map.

pub mod attach;
pub mod capture;
pub mod cli;
pub mod commands;
pub mod config;
pub mod control;
pub mod doctor;
pub mod host;
pub mod kernel;
pub mod logging;
pub mod options;
pub mod output;
pub mod perf_compat;
pub mod perfdata;
pub mod plan;
pub mod probes;
pub mod profile;
pub mod resolve;
pub mod runner;
pub mod safe_path;
pub mod spec;
pub mod stderr;
pub mod symbols;
pub mod text;
pub mod threads;
pub mod tracefmt;
pub mod unwind_tables;
pub mod views;
