//! The contenders that count hits and record none, and the counts that they end with.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Bench;
use super::recording::Tally;
use super::tracer::{BUFFER, LEAN};

#[derive(Clone, PartialEq)]
pub enum Counter {
    /// perfsieve, with a command that aggregates, and its arguments.
    Aggregating(String),
    /// `perfsieve record`, with arguments whose filter rejects the hits.
    Rejecting(String),
    /// bpftrace, with a program that fills the map `@calls`.
    Bpftrace(&'static str),
    PerfTrace,
    Strace,
}

impl Counter {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Aggregating(_) | Self::Rejecting(_) => "perfsieve",
            Self::Bpftrace(_) => "bpftrace",
            Self::PerfTrace => "perf trace",
            Self::Strace => "strace",
        }
    }

    pub fn is_slow(&self) -> bool {
        !matches!(self, Self::Aggregating(_) | Self::Rejecting(_))
    }

    /// The command that runs `program` with `args`, and writes its counts to `output`.
    pub fn command(
        &self,
        bench: &Bench,
        output: &str,
        program: &Path,
        args: &str,
    ) -> Result<Command> {
        let ours = |flags: &str| {
            let flags = format!("{flags} --wait-teardown --summary {output}");
            (bench.perfsieve.as_path(), flags)
        };
        let (tool, flags) = match self {
            Self::Aggregating(flags) => ours(flags),
            Self::Rejecting(flags) => ours(&format!("record -o rejected {LEAN} {flags}")),
            Self::PerfTrace => ("perf".as_ref(), format!("trace -s {BUFFER} -o {output}")),
            Self::Strace => (
                "strace".as_ref(),
                format!("-c -f -U name,calls -o {output}"),
            ),
            Self::Bpftrace(script) => {
                let mut bpftrace = bench.command("bpftrace");
                bpftrace.args(["-q", "-f", "json", "-o", output, "-e", script, "-c"]);
                bpftrace.arg(format!("{} {args}", program.display()));
                return Ok(bpftrace);
            }
        };
        let mut command = bench.command(tool);
        command.args(shlex::split(&flags).context("unbalanced quotes")?);
        command.arg("--");
        if let Self::Aggregating(_) = self {
            // These commands keep standard output for their tables, and the workload answers there.
            command.args(["sh", "-c", r#"exec "$@" >/proc/$PPID/fd/1"#, "sh"]);
        }
        command.arg(program).args(args.split_whitespace());
        Ok(command)
    }

    /// The hits in the largest row of `output`, which is that of the workload's calls.
    pub fn tally(&self, output: &[u8]) -> Result<Tally> {
        let text = String::from_utf8_lossy(output);
        let (counted, lost) = match self {
            Self::Aggregating(_) | Self::Rejecting(_) => {
                let summary: Value = text.parse()?;
                let events = || items(&summary["events"]);
                let counted = if let Self::Rejecting(_) = self {
                    largest(events(), "filtered")
                } else {
                    let rules = || items(&summary["rules"]);
                    ensure!(sum(rules(), "overflow") == 0, "a table overflowed");
                    largest(rules().flat_map(|rule| items(&rule["rows"])), "count")
                };
                (counted, sum(events(), "lost"))
            }
            Self::Bpftrace(_) => {
                let maps = text.lines().filter_map(|line| line.parse::<Value>().ok());
                let counts = maps.filter_map(|map| {
                    let rows = map["data"]["@calls"].as_object()?.values();
                    rows.map(|row| row.as_u64().unwrap_or_else(|| sum(items(row), "count")))
                        .max()
                });
                (counts.max(), 0)
            }
            Self::PerfTrace | Self::Strace => {
                let count = |line: &str| {
                    let columns = line.trim_start().strip_prefix("getppid ")?;
                    columns.split_whitespace().next()?.parse().ok()
                };
                (text.lines().find_map(count), 0)
            }
        };
        let kept = counted.with_context(|| format!("it counted nothing:\n{text}"))?;
        Ok(Tally { kept, lost })
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn largest<'a>(rows: impl Iterator<Item = &'a Value>, key: &str) -> Option<u64> {
    rows.filter_map(|row| row[key].as_u64()).max()
}

fn sum<'a>(rows: impl Iterator<Item = &'a Value>, key: &str) -> u64 {
    rows.filter_map(|row| row[key].as_u64()).sum()
}
