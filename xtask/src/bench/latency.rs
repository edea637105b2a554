//! What spans and aggregation cost: the traced thread, the collector, and memory.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::bursts::{Fate, Pair, Work};
use super::cost::RAW_CALL;
use super::counter::Counter;
use super::recording::Tally;
use super::table::{Series, Target, print};
use super::tracer::{BUFFER, Session, Tracer};
use super::usage::{cpu_time, memory, tables};
use super::{Bench, Length};

const BPFTRACE_HISTOGRAM: &str = "\
    tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @start[tid] = nsecs } \
    tracepoint:raw_syscalls:sys_exit /@start[tid]/ { \
        @calls[args->id] = hist(nsecs - @start[tid]); delete(@start[tid]) }";
const BPFTRACE_COUNT: &str =
    "tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @calls[comm, args->id] = count() }";
/// The three latencies of `deploy/latency.toml`. Keys that name containers are collected every second.
const BY_CONTAINER: &str = "aggregate --json -e span:runqueue --by container \
    -e span:block_io --by container -e 'span:sys_*' --by container,event";

fn aggregating(args: &str) -> Tracer {
    Tracer::Counter(Counter::Aggregating(args.into()))
}

/// Fails unless a counter's row has the `hits`, once each. The kernel can hide a few from any tracer,
/// and a shell that starts the workload makes one more.
fn require_count(tally: Option<Tally>, hits: u64) -> Result<()> {
    let counted = tally.context("nothing was counted")?.kept;
    ensure!(
        (hits * 99 / 100..=hits + 1).contains(&counted),
        "it counted {counted} of {hits} calls"
    );
    Ok(())
}

/// What each tracer adds to a system call.
fn added(bench: &Bench, tracers: &[Tracer]) -> Vec<Series> {
    let pairs = bench.interleave(Length::Short, tracers, |tracer| {
        let work = match tracer {
            // It stops the thread twice for each call, so these fill a burst.
            Tracer::Counter(Counter::Strace) => Work::new(bench, "call", 100, Fate::Kept),
            _ => Work::calls(bench, Fate::Kept),
        };
        let pair = work.pair(bench, tracer)?;
        if let Tracer::Counter(_) = tracer {
            require_count(pair.tally, work.hits(bench))?;
        }
        Ok(pair)
    });
    Series::of_each(tracers, &pairs, Pair::added)
}

pub fn cost(bench: &Bench) {
    let row =
        |measure, series: &[Series], share| print(measure, "ns", series, Target::Share(share));
    let bpftrace = |program| Tracer::Counter(Counter::Bpftrace(program));

    let tracers = [
        aggregating("aggregate --json -e 'span:sys_*' --by event --hist duration"),
        bpftrace(BPFTRACE_HISTOGRAM),
    ];
    let measure = "Added per call by a latency histogram for each system call";
    row(measure, &added(bench, &tracers), 0.6);

    let tracers = [
        aggregating("syscalls -s"),
        Tracer::Counter(Counter::PerfTrace),
        Tracer::Counter(Counter::Strace),
    ];
    let series = added(bench, &tracers);
    let measure = "Added per call by `syscalls -s`, against `perf trace -s`";
    row(measure, &series[..2], 0.1);
    let against_strace = [series[0].clone(), series[2].clone()];
    row("The same, against `strace -c`", &against_strace, 0.1);

    let tracers = [
        aggregating(&format!("aggregate --json -e {RAW_CALL} --by comm,id")),
        bpftrace(BPFTRACE_COUNT),
    ];
    let measure = "Added per call by a count for each `comm` and system call";
    row(measure, &added(bench, &tracers), 0.7);

    let slow_calls = format!("{BUFFER} -e 'span:sys_*' --filter 'duration > 1000000000'");
    let tracers = [
        Tracer::Counter(Counter::Rejecting(slow_calls)),
        Tracer::Perf(format!("{BUFFER} -e {RAW_CALL},raw_syscalls:sys_exit")),
    ];
    let measure = "Added per span that its filter rejects, against recording both ends";
    row(measure, &added(bench, &tracers), 0.3);

    off_cpu(bench);
    flood(bench);
}

fn off_cpu(bench: &Bench) {
    let profile = format!("{BUFFER} -g -e cpu-clock/freq=99/");
    let tracers = [
        Tracer::Perfsieve(format!("{profile} --off-cpu")),
        Tracer::Perf(format!("{profile} -e sched:sched_switch")),
    ];
    print(
        "Added per context switch by `record --off-cpu`, against `sched:sched_switch` with stacks",
        "ns",
        &Work::switches(bench, Fate::Kept).added(bench, &tracers),
        Target::Share(1.0),
    );
}

struct Usage {
    /// The collector's share of one CPU, in percent.
    cpu: f64,
    tables: f64,
    /// The tables and the collector's resident memory, after a tenth of the flood and after all.
    early_memory: f64,
    late_memory: f64,
    tally: Option<Tally>,
}

fn usage(bench: &Bench, tracer: &Tracer, threads: u64) -> Result<Usage> {
    let tenth = bench.size(500_000) * threads;
    let mut session = Session::start(bench, tracer)?;
    let pid = session.pid();
    session.time(&format!("calls {tenth} --threads {threads}"))?;
    let early_memory = tables(pid)? + memory(pid)?;
    let (start, before) = (Instant::now(), cpu_time(pid)?);
    session.time(&format!("calls {} --threads {threads}", 9 * tenth))?;
    let cpu = (cpu_time(pid)? - before) / 10.0 / start.elapsed().as_secs_f64();
    let (tables, resident) = (tables(pid)?, memory(pid)?);
    let tally = session.finish()?;
    require_count(tally, 10 * tenth)?;
    Ok(Usage {
        cpu,
        tables,
        early_memory,
        late_memory: tables + resident,
        tally,
    })
}

fn flood(bench: &Bench) {
    let tracers = [aggregating(BY_CONTAINER)];
    let [_, runs] = [(1, "one thread"), (2, "two threads")].map(|(threads, words)| {
        let runs = bench.interleave(Length::Long, &tracers, |ours| usage(bench, ours, threads));
        print(
            &format!("Collector's share of one CPU, aggregating a flood of calls from {words}"),
            "%",
            &Series::of_each(&tracers, &runs, |usage| (usage.cpu, usage.tally)),
            Target::AtMost(1.0),
        );
        runs
    });
    let series = |pick: fn(&Usage) -> f64| {
        Series::of_each(&tracers, &runs, |usage| (pick(usage), None)).remove(0)
    };
    print(
        "Memory of all tables, with run-queue, block and system call latency by container",
        "MiB",
        &[series(|usage| usage.tables)],
        Target::AtMost(64.0),
    );
    let early = series(|usage| usage.early_memory).named("at a tenth");
    print(
        "The same with the collector's resident memory, against a tenth of the flood",
        "MiB",
        &[series(|usage| usage.late_memory), early],
        Target::Share(1.1),
    );
}
