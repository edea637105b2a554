//! Diagnostics on standard error. The rest of the crate writes them with the `log` macros.

use std::io::Write;

use log::{Level, LevelFilter, Log, Metadata, Record};

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Libraries speak only under `--verbose`.
        metadata.target().starts_with("perfsieve") || log::max_level() >= LevelFilter::Debug
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let prefix = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            Level::Info => "",
            Level::Debug | Level::Trace => "debug: ",
        };
        let line = format!("{prefix}{}\n", record.args());
        // There is nowhere to report that standard error is closed.
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    fn flush(&self) {}
}

/// Starts logging at `level`.
pub fn init(level: LevelFilter) {
    // A second call keeps the first logger.
    let _ = log::set_logger(&Stderr);
    log::set_max_level(level);
}
