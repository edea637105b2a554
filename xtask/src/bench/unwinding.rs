//! `--call-graph auto`: how many stacks are whole, and what they cost beside perf's DWARF stacks.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::bursts::{Fate, Pair, Work, require_hits};
use super::recording::Tally;
use super::servers::{PYTHON, PYTHON_WORK, Server, ServerKind};
use super::table::{Series, Target, print, quantile};
use super::tracer::{BUFFER, OUTPUT, Process, Session, Tracer};
use super::usage::{cpu_time, memory, tables};
use super::{Bench, Length};

const PERIOD_NS: u64 = 100_000;
const ALWAYS_ON_HZ: f64 = 99.0;
/// Both tools' default.
const DEFAULT_HZ: f64 = 4000.0;
const USER_HZ: f64 = 100.0;
const MIB: f64 = 1024.0 * 1024.0;

fn ours(flags: &str) -> Tracer {
    Tracer::Perfsieve(format!("{BUFFER} -e cpu-clock --call-graph auto {flags}"))
}

fn both(flags: &str) -> [Tracer; 2] {
    [
        ours(flags),
        Tracer::Perf(format!("{BUFFER} -e cpu-clock --call-graph dwarf {flags}")),
    ]
}

fn on(server: &Server, hertz: f64) -> String {
    format!("-F {hertz} -p {}", server.pid())
}

/// The `stacks` of the last run's summary.
fn stack_counts(bench: &Bench) -> Result<Value> {
    Ok(serde_json::from_slice::<Value>(&fs::read(bench.path("summary"))?)?["stacks"].take())
}

/// The percentage of the last run's user stacks that did not reach their root.
fn truncated_share(bench: &Bench) -> Result<f64> {
    let counts = stack_counts(bench)?;
    let causes = counts["truncated"]
        .as_object()
        .context("no counts of stacks")?;
    let truncated: f64 = causes.values().filter_map(Value::as_f64).sum();
    let whole = counts["whole"].as_f64().filter(|&whole| whole > 0.0);
    Ok(100.0 * truncated / (truncated + whole.context("no stack is whole")?))
}

fn print_truncated(
    bench: &Bench,
    of: &str,
    most: f64,
    tracer: Tracer,
    run: impl Fn(&Tracer) -> Result<()>,
) {
    let tracers = [tracer];
    let runs = bench.interleave(Length::Long, &tracers, |tracer| {
        run(tracer)?;
        Ok((truncated_share(bench)?, tracer.tally(bench)?))
    });
    let measure = format!("Stacks of {of} that do not reach their root");
    print(
        &measure,
        "%",
        &Series::of_each(&tracers, &runs, |&run| run),
        Target::AtMost(most),
    );
}

fn load_time(bench: &Bench) -> Duration {
    Duration::from_millis(bench.size(1000))
}

fn whole_stacks(bench: &Bench, servers: &[Server]) {
    for server in servers
        .iter()
        .filter(|server| server.kind != ServerKind::Node)
    {
        let name = format!("{:?} under load", server.kind).to_lowercase();
        let tracer = ours(&format!("--with-children {}", on(server, 999.0)));
        print_truncated(bench, &name, 1.0, tracer, |tracer| {
            let session = Session::start(bench, tracer)?;
            server.load(load_time(bench))?;
            session.end()
        });
    }
    print_truncated(
        bench,
        "a launched python of one second",
        5.0,
        ours("-F 999"),
        |tracer| {
            let mut command = tracer.command(bench, OUTPUT, PYTHON.as_ref(), "-c")?;
            let seconds = load_time(bench).as_secs_f64().to_string();
            Process::start(command.args([PYTHON_WORK, &seconds]))?.finish()
        },
    );
}

/// Returns each tool's nanoseconds for a sample, in each run.
fn time_per_sample(bench: &Bench) -> Vec<Vec<f64>> {
    let work = Work::new(bench, "call", 12_000, Fate::Rejected);
    let tracers = both(&format!("-c {PERIOD_NS}"));
    let pairs = bench.interleave(Length::Short, &tracers, |tracer| {
        let pair = work.pair(bench, tracer)?;
        let due = pair.traced.undisturbed() * work.hits(bench) as f64 / PERIOD_NS as f64;
        require_hits(tracer, pair.tally, due as u64 / 4).map(|()| pair)
    });
    // A sample comes in each period of the traced run.
    let cost = |pair: &Pair| pair.added().0 / pair.traced.undisturbed() * PERIOD_NS as f64;
    let series = Series::of_each(&tracers, &pairs, |pair| (cost(pair), pair.tally));
    print(
        "Added for each sample by `--call-graph auto`, against `dwarf`",
        "ns",
        &series,
        Target::Share(1.5),
    );
    Vec::from_iter(
        pairs
            .iter()
            .map(|pairs| Vec::from_iter(pairs.iter().map(cost))),
    )
}

/// The milliseconds of CPU time of the children that this process has waited for.
fn children_time() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat
        .rsplit(')')
        .next()
        .context("an empty stat")?
        .split_whitespace();
    let ticks = fields
        .skip(13)
        .take(2)
        .map(str::parse::<f64>)
        .sum::<Result<f64, _>>()?;
    Ok(ticks * 1e3 / USER_HZ)
}

fn size_and_cpu(bench: &Bench, postgres: &Server) {
    let tracers = both(&on(postgres, DEFAULT_HZ));
    let runs = bench.interleave(Length::Long, &tracers, |tracer| {
        let session = Session::start(bench, tracer)?;
        postgres.load(5 * load_time(bench))?;
        let before = children_time()?;
        session.end()?;
        let mut report = bench.command(match tracer {
            Tracer::Perfsieve(_) => bench.perfsieve.as_os_str(),
            _ => "perf".as_ref(),
        });
        report.args(["report", "--stdio", "--no-inline", "-i", OUTPUT]);
        Process::start(report.stdout(Stdio::null()))?.finish()?;
        let (cpu, size) = (
            children_time()? - before,
            fs::metadata(bench.path(OUTPUT))?.len(),
        );
        let tally: Tally = tracer.tally(bench)?.context("no recording")?;
        require_hits(tracer, Some(tally), 10)?;
        Ok((size as f64 / tally.kept as f64, cpu, Some(tally)))
    });
    let sizes = Series::of_each(&tracers, &runs, |&(size, _, tally)| (size, tally));
    print(
        "The file's bytes for each sample of postgres, against the same",
        "B",
        &sizes,
        Target::Share(0.05),
    );
    let times = Series::of_each(&tracers, &runs, |&(_, cpu, tally)| (cpu, tally));
    print(
        "The tool's CPU time to record postgres for 5 s at 4 kHz and report, against the same",
        "ms",
        &times,
        Target::Share(0.1),
    );
}

fn always_on(bench: &Bench, postgres: &Server, sample_costs: &[f64]) {
    let tracers = [ours(&on(postgres, ALWAYS_ON_HZ))];
    let runs = bench.interleave(Length::Long, &tracers, |tracer| {
        let session = Session::start(bench, tracer)?;
        let (start, before) = (Instant::now(), cpu_time(session.pid())?);
        postgres.load(2 * load_time(bench))?;
        let (milliseconds, seconds) = (
            cpu_time(session.pid())? - before,
            start.elapsed().as_secs_f64(),
        );
        let tally = session.finish()?.context("no recording")?;
        anyhow::ensure!(!sample_costs.is_empty(), "the cost of a sample is unknown");
        let in_kernel = quantile(sample_costs, 0.5) * tally.kept as f64 / 1e9;
        Ok((
            100.0 * (milliseconds / 1e3 + in_kernel) / seconds,
            Some(tally),
        ))
    });
    let measure = "Profiling postgres at 99 Hz, in the kernel and the collector: share of one CPU";
    print(
        measure,
        "%",
        &Series::of_each(&tracers, &runs, |&run| run),
        Target::AtMost(0.5),
    );
}

fn memory_with_all(bench: &Bench, servers: &[Server]) {
    let pids = Vec::from_iter(servers.iter().map(|server| server.pid().to_string()));
    let tracers = [ours(&format!(
        "--with-children -F {ALWAYS_ON_HZ} -p {}",
        pids.join(",")
    ))];
    let runs = bench.interleave(Length::Long, &tracers, |tracer| {
        let session = Session::start(bench, tracer)?;
        (servers.iter()).try_for_each(|server| server.load(load_time(bench) / 5))?;
        let own = memory(session.pid())? + tables(session.pid())?;
        session.end()?;
        let unwind_tables = stack_counts(bench)?["table_bytes"]
            .as_f64()
            .context("no size of tables")?;
        Ok((own + unwind_tables / MIB, tracer.tally(bench)?))
    });
    let measure = "Memory beyond the rings, with those four and node mapped";
    print(
        measure,
        "MiB",
        &Series::of_each(&tracers, &runs, |&run| run),
        Target::AtMost(64.0),
    );
}

pub fn rows(bench: &Bench) -> Result<()> {
    use ServerKind::{Nginx, Node, Postgres, Python, Redis};
    let sample_costs = time_per_sample(bench);
    let servers = [Postgres, Redis, Nginx, Python, Node].map(|kind| Server::start(bench, kind));
    let servers = servers.into_iter().collect::<Result<Vec<_>>>()?;
    whole_stacks(bench, &servers);
    size_and_cpu(bench, &servers[0]);
    always_on(bench, &servers[0], &sample_costs[0]);
    memory_with_all(bench, &servers);
    Ok(())
}
