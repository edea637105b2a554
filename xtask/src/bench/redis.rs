//! What tracing costs a real server.

use std::cell::RefCell;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::bursts::{self, Fate, Pair, Work, require_hits};
use super::table::{Series, Target, print, quantile};
use super::tracer::{BUFFER, Process, Session, Tracer};
use super::usage::cpu_time;
use super::{Bench, Length};
use crate::tools::apt;

const EVENTS: &str = "raw_syscalls:*";
/// redis-benchmark's start is timed too, so its bursts are longer, and fewer.
const BENCHMARK_REQUESTS: u64 = 3000;

/// The tree lacks what the machine has installed.
pub fn redis(bench: &Bench, program: &str) -> Command {
    let path = format!("usr/bin/{program}");
    let unpacked = bench.redis.join(&path).exists();
    let mut command = if unpacked {
        apt::unpacked_program(&bench.redis, &path)
    } else {
        Command::new(program)
    };
    command.current_dir(&bench.dir);
    command
}

pub fn start_server(bench: &Bench) -> Result<Process> {
    // An earlier server was killed, and left it.
    std::fs::remove_file(bench.path("redis.sock")).ok();
    let mut server = redis(bench, "redis-server");
    server.args(["--port", "0", "--unixsocket", "redis.sock", "--save", ""]);
    let server = Process::start(server.stdout(Stdio::null()))?;
    let start = Instant::now();
    while !bench.path("redis.sock").exists() {
        ensure!(
            start.elapsed() < Duration::from_secs(30),
            "{}",
            server.complaint()
        );
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(server)
}

/// Keeps the main thread of `process` on our first CPU. The workload's bursts take the last.
fn pin(process: &Process) -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut first = CpuSet::new();
    first.set(
        (0..CpuSet::MAX_CPU)
            .find(|&cpu| allowed.is_set(cpu))
            .context("no CPU")?,
    );
    Ok(sched_setaffinity(
        Some(Pid::from_child(&process.child)),
        &first,
    )?)
}

/// Pairs of runs of `load`, which makes `requests` requests, for each tracer of the server.
fn pairs(
    bench: &Bench,
    tracers: &[Tracer],
    requests: u64,
    load: impl Fn() -> Result<bursts::Run>,
) -> Vec<Vec<Pair>> {
    bench.interleave(Length::Short, tracers, |tracer| {
        let untraced = load()?;
        let session = Session::start(bench, tracer)?;
        let (traced, tally) = (load()?, session.finish()?);
        // The entries and exits of a read and a write.
        require_hits(tracer, tally, 4 * requests * 99 / 100)?;
        Ok(Pair {
            untraced,
            traced,
            tally,
        })
    })
}

fn saturated(bench: &Bench, server: &Process, tracers: &[Tracer]) {
    let work = Work::new(bench, "request redis.sock", 500, Fate::Outside);
    let busy = RefCell::new(Vec::new());
    let pairs = pairs(bench, tracers, work.hits(bench), || {
        let before = cpu_time(server.child.id())?;
        let run = work.run_alone(bench)?;
        let milliseconds = run.mean() * work.hits(bench) as f64 / 1e6;
        busy.borrow_mut()
            .push((cpu_time(server.child.id())? - before) / milliseconds);
        Ok(run)
    });
    // Half of the runs are untraced, and in those the server has the least to do.
    let busy = busy.into_inner();
    let busy = if busy.is_empty() {
        0.0
    } else {
        quantile(&busy, 0.25).min(1.0)
    };
    let measure = format!(
        "Added to a request of a saturated redis-server ({:.0}% busy) by `{EVENTS}`",
        100.0 * busy
    );
    print(
        &measure,
        "ns",
        &Series::of_each(tracers, &pairs, Pair::added),
        Target::Share(0.35),
    );
}

/// redis-benchmark is slower than the server, so this shows what tracing costs the client.
fn behind_a_slow_client(bench: &Bench, tracers: &[Tracer]) {
    let bursts = bench.bursts.div_ceil(15);
    let burst = |_| {
        let mut client = redis(bench, "redis-benchmark");
        client
            .args(["-s", "redis.sock", "-q", "-t", "set", "-n"])
            .arg(BENCHMARK_REQUESTS.to_string());
        let start = Instant::now();
        Process::start(client.stdout(Stdio::null()))?.finish()?;
        Ok(start.elapsed().as_secs_f64() * 1e9)
    };
    let pairs = pairs(bench, tracers, bursts * BENCHMARK_REQUESTS, || {
        let times = (0..bursts).map(burst).collect::<Result<_>>()?;
        Ok(bursts::Run::new(times, BENCHMARK_REQUESTS))
    });
    let series = Series::of_each(tracers, &pairs, |pair| {
        (100.0 * pair.overhead(), pair.tally)
    });
    let measure = "Throughput lost to the same under redis-benchmark, which sets the pace from outside the scope";
    print(measure, "%", &series, Target::None);
}

pub fn cost(bench: &Bench) -> Result<()> {
    let server = start_server(bench)?;
    pin(&server)?;
    let tracers = Tracer::both(&format!("{BUFFER} -p {} -e '{EVENTS}'", server.child.id()));
    saturated(bench, &server, &tracers);
    behind_a_slow_client(bench, &tracers);
    Ok(())
}
