//! Diagnostics on standard error. The rest of the crate writes them with the `log` macros.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::text::{harmless_json, printable};

/// How a diagnostic is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    Text,
    /// One object a line, with `time`, `level` and `message`.
    Json,
}

static JSON: AtomicBool = AtomicBool::new(false);

fn text_line(record: &Record) -> String {
    let prefix = match record.level() {
        Level::Error => "error: ",
        Level::Warn => "warning: ",
        Level::Info => "",
        Level::Debug | Level::Trace => "debug: ",
    };
    // A message may quote a recording or a traced program.
    let message = format!("{prefix}{}", record.args());
    let lines = message.split('\n');
    lines
        .map(|line| printable(line.as_bytes()) + "\n")
        .collect()
}

fn json_line(record: &Record) -> String {
    let object = serde_json::json!({
        "time": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        "level": record.level().as_str().to_lowercase(),
        "message": record.args().to_string(),
    });
    harmless_json(object) + "\n"
}

struct StderrLogger;

impl Log for StderrLogger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Other crates' messages appear only under `--verbose`.
        metadata.target().starts_with("perfsieve") || log::max_level() >= LevelFilter::Debug
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let line = match JSON.load(Relaxed) {
            false => text_line(record),
            true => json_line(record),
        };
        // There is nowhere to report that standard error is closed.
        let _ = crate::stderr::write(&line);
    }

    fn flush(&self) {}
}

/// Starts logging at `level`.
pub fn init(level: LevelFilter) {
    // A second call keeps the first logger.
    let _ = log::set_logger(&StderrLogger);
    log::set_max_level(level);
}

/// Writes later diagnostics in `format`.
pub fn set_format(format: LogFormat) {
    JSON.store(format == LogFormat::Json, Relaxed);
}
