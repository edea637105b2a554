//! How long a control command waits behind a flood.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::cost::RAW_CALL;
use super::recording::Tally;
use super::table::{Series, Target, print, quantile};
use super::tracer::{BUFFER, OUTPUT, Process, Tracer, is_readable};
use super::{Bench, Length};
use crate::tools::process::Run;

/// An event that the flood does not hit. A `ping` would be too easy: these reach the kernel.
const IDLE: &str = "sched:sched_process_fork";

/// A command that gets no answer counts as having taken this long, and ends its run.
const PATIENCE: Duration = Duration::from_secs(3);

/// The milliseconds until `command` is acknowledged, unless it is not.
fn send(mut control: &File, mut ack: &File, command: &str) -> Result<Option<f64>> {
    let start = Instant::now();
    control.write_all(format!("{command}\n").as_bytes())?;
    if !is_readable(ack, PATIENCE)? {
        return Ok(None);
    }
    ack.read_exact(&mut [0; 5])?;
    Ok(Some(start.elapsed().as_secs_f64() * 1e3))
}

/// The latencies of `disable NAME` and `enable NAME`, sent 10 ms apart, once the flood is under way.
fn commands(bench: &Bench, control: &File, ack: &File) -> Result<Vec<f64>> {
    let unanswered = PATIENCE.as_secs_f64() * 1e3;
    if send(control, ack, "ping")?.is_none() {
        return Ok(vec![unanswered]);
    }
    thread::sleep(Duration::from_millis(bench.size(100)));
    let (start, mut latencies) = (Instant::now(), Vec::new());
    while latencies.is_empty() || start.elapsed() < Duration::from_millis(bench.size(800)) {
        thread::sleep(Duration::from_millis(10));
        let verb = ["disable", "enable"][latencies.len() % 2];
        let latency = send(control, ack, &format!("{verb} {IDLE}"))?;
        latencies.push(latency.unwrap_or(unanswered));
    }
    Ok(latencies)
}

/// Copies at 32 MB/s at most, about the pace of `perf script`, until told to hurry.
fn copy_slowly(mut from: impl Read, mut to: File, hurry: &AtomicBool) -> io::Result<()> {
    while io::copy(&mut from.by_ref().take(1 << 16), &mut to)? > 0 {
        if !hurry.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(())
}

fn flood(bench: &Bench, tracer: &Tracer, piped: bool) -> Result<(Vec<f64>, Option<Tally>)> {
    let output = if piped { "-" } else { OUTPUT };
    let mut command = tracer.command(
        bench,
        output,
        &bench.programs.join("workload"),
        "flood --threads 2",
    )?;
    // They stay open to the end of the run, for an ack that comes late.
    let open = |name| {
        File::options()
            .read(true)
            .write(true)
            .open(bench.path(name))
    };
    let (control, ack) = (open("control")?, open("ack")?);
    let mut process =
        Process::start(command.stdout(if piped { Stdio::piped() } else { Stdio::null() }))?;
    let hurry = &AtomicBool::new(false);
    let latencies = thread::scope(|scope| {
        let path = bench.path(OUTPUT);
        let copy = |pipe| scope.spawn(move || copy_slowly(pipe, File::create(path)?, hurry));
        let reader = process.child.stdout.take().map(copy);
        let latencies = commands(bench, &control, &ack).with_context(|| process.complaint());
        hurry.store(true, Ordering::Relaxed);
        process.finish()?;
        reader
            .map_or(Ok(Ok(())), |reader| reader.join())
            .map_err(|_| anyhow!("the reader panicked"))??;
        latencies
    })?;
    Ok((latencies, tracer.tally(bench)?))
}

pub fn latency(bench: &Bench) -> Result<()> {
    if !bench.path("ack").exists() {
        bench.command("mkfifo").args(["control", "ack"]).run()?;
    }
    let tracers = Tracer::both(&format!(
        "{BUFFER} -e {RAW_CALL} -e {IDLE} --control fifo:control,ack"
    ));

    for (output, piped, target) in [
        ("a file", false, Target::Share(0.5)),
        ("a slow pipe", true, Target::ShareUnderOverload(0.02)),
    ] {
        let runs = bench.interleave(Length::Long, &tracers, |tracer| flood(bench, tracer, piped));
        for (which, share, target) in [("Median", 0.5, Target::None), ("Worst", 1.0, target)] {
            let series = Series::of_each(&tracers, &runs, |(latencies, tally)| {
                (quantile(latencies, share), *tally)
            });
            let measure = format!(
                "{which} `enable` or `disable` of a run, with two threads flooding {output}"
            );
            print(&measure, "ms", &series, target);
        }
    }
    Ok(())
}
