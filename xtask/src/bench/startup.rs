//! The time from start to exit of a recording that has nothing to record.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

use super::Bench;
use super::table::{Row, Series, Target};
use super::tracer::{LEAN, OUTPUT};
use crate::tools::process::Run;

fn record(bench: &Bench, tracer: &Path) -> Result<f64> {
    let mut command = bench.command(tracer);
    command
        .args(["record", "-o", OUTPUT])
        .args(LEAN.split(' '))
        .args(["-e", "sched:*", "--", "true"]);
    let start = Instant::now();
    command.run_quietly()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

pub fn start_to_exit(bench: &Bench) -> Result<Vec<Row>> {
    // perfsieve leaves the kernel's slow close to a helper, which this makes ours to wait for.
    set_child_subreaper(Some(getpid()))?;
    let runs = bench.interleave(&[&bench.perfsieve, Path::new("perf")], |tracer| {
        let first = record(bench, tracer)?;
        let fifth = (1..5).try_fold(first, |_, _| record(bench, tracer))?;
        while wait(WaitOptions::empty()).is_ok() {}
        Ok([first, fifth])
    })?;
    let row = |measure: &str, turn: usize| {
        let column = |(name, runs): (_, &Vec<[f64; 2]>)| {
            Series::new(name, runs.iter().map(|times| (times[turn], None)))
        };
        let series = ["perfsieve", "perf"]
            .into_iter()
            .zip(&runs)
            .map(column)
            .collect();
        Row {
            measure: measure.into(),
            unit: "ms",
            series,
            target: Target::Share(0.2),
        }
    };
    Ok(vec![
        row("Start to exit of `record -e 'sched:*' -- true`", 0),
        row("The same, for the fifth run in a row", 1),
    ])
}
