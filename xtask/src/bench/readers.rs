//! How fast a recording is read. Both tools read the same file, which perf wrote.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, bail};

use super::Bench;
use super::cost::RAW_CALL;
use super::recording::Tally;
use super::table::{Row, Series, Target};
use super::tracer::{BUFFER, OUTPUT, Process, Tracer};

/// Records `program` with perf, and returns the number of samples.
fn record(bench: &Bench, flags: &str, program: &Path, args: &str) -> Result<u64> {
    let mut perf =
        Tracer::Perf(format!("{BUFFER} {flags}")).command(bench, OUTPUT, program, args)?;
    Process::start(perf.stdout(Stdio::null()))?.finish()?;
    Ok(Tally::of_perf_data(&fs::read(bench.path(OUTPUT))?)?.kept)
}

fn row(bench: &Bench, args: &str, what: &str, times: f64) -> Result<Row> {
    let runs = bench.interleave(&[&bench.perfsieve, Path::new("perf")], |tool| {
        let mut command = bench.command(tool);
        command
            .args(args.split(' '))
            .args(["-i", OUTPUT])
            .stdout(Stdio::null());
        let start = Instant::now();
        Process::start(&mut command)?.finish()?;
        Ok((start.elapsed().as_secs_f64() * 1e3, None))
    })?;
    let series = ["perfsieve", "perf"]
        .into_iter()
        .zip(runs)
        .map(|(name, runs)| Series::new(name, runs));
    Ok(Row {
        measure: format!("`{args}` on {what}"),
        unit: "ms",
        series: series.collect(),
        target: Target::Faster(times),
    })
}

pub fn script(bench: &Bench) -> Result<Vec<Row>> {
    let calls = format!("calls {}", bench.size(2_000_000));
    let events = record(
        bench,
        &format!("-e {RAW_CALL}"),
        &bench.programs.join("workload"),
        &calls,
    )?;
    Ok(vec![row(
        bench,
        "script",
        &format!("{events} events"),
        10.0,
    )?])
}

pub fn report(bench: &Bench) -> Result<Vec<Row>> {
    const PERIOD_NS: u64 = 20_000;
    let wanted = bench.size(1_000_000);
    let (flags, program) = (
        format!("-e cpu-clock -c {PERIOD_NS} -g"),
        bench.programs.join("workloads/busy"),
    );
    let record = |milliseconds: u64| record(bench, &flags, &program, &milliseconds.to_string());
    // At this rate some virtual machines' timers give far fewer samples than are asked for.
    let mut milliseconds = wanted / 10 * PERIOD_NS / 1_000_000;
    let what = loop {
        match record(milliseconds)? {
            0 => bail!("perf took no sample in {milliseconds} ms"),
            samples if samples >= wanted => break format!("{samples} samples with stacks"),
            samples => milliseconds = (milliseconds * (wanted + wanted / 20)).div_ceil(samples),
        }
    };
    let commands = [
        "report --stdio",
        "report --stdio --no-children -g none",
        "annotate --stdio divide",
    ];
    commands
        .into_iter()
        .map(|args| row(bench, args, &what, 5.0))
        .collect()
}
