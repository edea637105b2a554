//! What tracing costs a real server.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Bench;
use super::cost::{beside_untraced, require_hits};
use super::table::{Row, Target};
use super::tracer::{BUFFER, Process, Session, Tracer};
use crate::tools::apt;
use crate::tools::process::Run;

const REQUESTS: u64 = 150_000;

/// The tree lacks what the machine has installed.
fn redis(bench: &Bench, program: &str) -> Command {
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

fn start_server(bench: &Bench) -> Result<Process> {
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

pub fn throughput(bench: &Bench) -> Result<Vec<Row>> {
    let server = start_server(bench)?;
    let scope = format!("{BUFFER} -p {}", server.child.id());
    let tracers = [
        Tracer::Perfsieve(format!("{scope} -e 'syscalls:*,sched:*'")),
        // The same hits. perf would need most of a minute to close `syscalls:*` after each run.
        Tracer::Perf(format!("{scope} -e 'raw_syscalls:*,sched:*'")),
    ];
    let requests = bench.size(REQUESTS).to_string();
    let (untraced, series) = beside_untraced(bench, &tracers, |tracer| {
        let session = Session::start(bench, tracer)?;
        let start = Instant::now();
        redis(bench, "redis-benchmark")
            .args(["-s", "redis.sock", "-q", "-t", "set", "-n", &requests])
            .run_quietly()?;
        let (time, tally) = (start.elapsed().as_secs_f64(), session.finish()?);
        require_hits(tracer, tally, bench.size(REQUESTS))?;
        Ok((time, tally))
    })?;
    let lost = |time| 100.0 * (1.0 - untraced.median() / time);
    Ok(vec![Row {
        measure: "Throughput that redis-server loses to `syscalls:*` (for perf, `raw_syscalls:*`) and `sched:*`".into(),
        unit: "%",
        series: series.into_iter().map(|series| series.map(lost)).collect(),
        target: Target::Share(0.6),
    }])
}
