//! How fast a recording is read. Both tools read the same file, which perf wrote.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, bail};

use super::cost::RAW_CALL;
use super::recording::Tally;
use super::table::{Series, Target, print};
use super::tracer::{BUFFER, OUTPUT, Process, Tracer};
use super::{Bench, Length};

/// Records `program` with perf, and returns the number of samples.
fn record(bench: &Bench, flags: &str, program: &Path, args: &str) -> Result<u64> {
    let mut perf =
        Tracer::Perf(format!("{BUFFER} {flags}")).command(bench, OUTPUT, program, args)?;
    Process::start(perf.stdout(Stdio::null()))?.finish()?;
    Ok(Tally::of_perf_data(&fs::read(bench.path(OUTPUT))?)?.kept)
}

fn row(bench: &Bench, args: &str, what: &str, times: f64) {
    let measure = format!("`{args}` on {what}");
    timed_row(bench, &format!("{args} -i {OUTPUT}"), &measure, times);
}

/// Both tools run `args`, and ours is due to be `times` as fast.
pub fn timed_row(bench: &Bench, args: &str, measure: &str, times: f64) {
    let tools = [&bench.perfsieve, Path::new("perf")];
    let runs = bench.interleave(Length::Long, &tools, |tool| {
        let mut command = bench.command(tool);
        command.args(args.split(' ')).stdout(Stdio::null());
        let start = Instant::now();
        Process::start(&mut command)?.finish()?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    });
    let series = Series::of_each(&tools, &runs, |&time| (time, None));
    print(measure, "ms", &series, Target::Faster(times));
}

pub fn script(bench: &Bench) -> Result<()> {
    let calls = format!("calls {}", bench.size(2_000_000));
    let events = record(
        bench,
        &format!("-e {RAW_CALL}"),
        &bench.programs.join("workload"),
        &calls,
    )?;
    row(bench, "script", &format!("{events} events"), 12.0);
    Ok(())
}

/// Records at least `wanted` samples with stacks, and returns their number.
pub fn record_samples(bench: &Bench, wanted: u64) -> Result<u64> {
    const PERIOD_NS: u64 = 20_000;
    let (flags, program) = (
        format!("-e cpu-clock -c {PERIOD_NS} -g"),
        bench.programs.join("workloads/busy"),
    );
    let record = |milliseconds: u64| record(bench, &flags, &program, &milliseconds.to_string());
    // At this rate some virtual machines' timers give far fewer samples than are asked for.
    let mut milliseconds = wanted / 10 * PERIOD_NS / 1_000_000;
    loop {
        match record(milliseconds)? {
            0 => bail!("perf took no sample in {milliseconds} ms"),
            samples if samples >= wanted => return Ok(samples),
            samples => milliseconds = (milliseconds * (wanted + wanted / 20)).div_ceil(samples),
        }
    }
}

pub fn report(bench: &Bench) -> Result<()> {
    let samples = record_samples(bench, bench.size(1_000_000))?;
    let what = format!("{samples} samples with stacks");
    let commands = [
        "report --stdio",
        "report --stdio --no-children -g none",
        "annotate --stdio divide",
    ];
    for args in commands {
        row(bench, args, &what, 5.0);
    }
    Ok(())
}
