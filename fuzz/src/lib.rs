//! Fuzz targets for perfsieve's own parsers. A target takes any bytes, and panics at a fault.
//!
//! `cargo xtask fuzz` runs them under libFuzzer. The tests run them on their seeds, on seeded
//! mutations of those, and on every input under `findings/`, each of which once showed a fault.

mod format;
mod recording;
#[cfg(test)]
mod tests;
mod unwind_table;
mod words;

use std::fs;
use std::path::Path;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 8] = [
    Target {
        name: "records",
        run: recording::records,
        seeds: recording::seeds,
    },
    Target {
        name: "recording",
        run: recording::run,
        seeds: recording::seeds,
    },
    Target {
        name: "format",
        run: format::run,
        seeds: format::seeds,
    },
    Target {
        name: "events",
        run: words::events,
        seeds: || lines(include_str!("../seeds/events.txt")),
    },
    Target {
        name: "filter",
        run: words::filter,
        seeds: || lines(include_str!("../seeds/filter.txt")),
    },
    Target {
        name: "operand",
        run: words::operand,
        seeds: || lines(include_str!("../seeds/operand.txt")),
    },
    Target {
        name: "control",
        run: words::control,
        seeds: || lines(include_str!("../seeds/control.txt")),
    },
    Target {
        name: "unwind",
        run: unwind_table::run,
        seeds: unwind_table::seeds,
    },
];

impl Target {
    /// Its seeds, and then its findings.
    pub fn corpus(&self) -> Vec<Vec<u8>> {
        let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("findings");
        let files = fs::read_dir(findings).expect("the findings");
        let mut paths: Vec<_> = files.map(|file| file.expect("a finding").path()).collect();
        paths.retain(|path| path.extension().is_some_and(|target| target == self.name));
        paths.sort();
        let findings = paths.iter().map(|path| fs::read(path).expect("a finding"));
        (self.seeds)().into_iter().chain(findings).collect()
    }
}

fn lines(text: &str) -> Vec<Vec<u8>> {
    text.lines().map(Vec::from).collect()
}

/// Requires that `output` is text which cannot steer a terminal, and returns it.
#[track_caller]
fn harmless(output: &[u8]) -> &str {
    let text = str::from_utf8(output).expect("the output is UTF-8");
    let steers = |line: &&str| line.contains(|c: char| c.is_control() && c != '\t');
    assert_eq!(text.split('\n').find(steers), None, "a control character");
    text
}

#[track_caller]
fn json(output: &[u8]) -> serde_json::Value {
    let text = harmless(output);
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}
