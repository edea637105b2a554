//! What sampling with stacks costs: each sample, and a profiler that is always on.

use std::time::Instant;

use anyhow::Result;

use super::bursts::{Fate, Pair, Work, require_hits};
use super::recording::Tally;
use super::table::{Series, Target, print, quantile};
use super::tracer::{BUFFER, Session, Tracer};
use super::usage::{cpu_time, memory, rings_and_maps};
use super::{Bench, Length};

const PERIOD_NS: u64 = 50_000;
const ALWAYS_ON_HZ: u32 = 99;

pub fn cost(bench: &Bench) {
    // A burst holds dozens of samples, so that one more or less matters little.
    let work = Work::new(bench, "call", 6000, Fate::Rejected);
    let tracers = Tracer::both(&format!("{BUFFER} -e cpu-clock -c {PERIOD_NS} -g"));

    let pairs = bench.interleave(Length::Short, &tracers, |tracer| {
        let pair = work.pair(bench, tracer)?;
        let due = pair.traced.undisturbed() * work.hits(bench) as f64 / PERIOD_NS as f64;
        require_hits(tracer, pair.tally, due as u64 / 4).map(|()| pair)
    });
    let slowdown = |pair: &Pair| {
        (
            100.0 * pair.added().0 / pair.untraced.undisturbed(),
            pair.tally,
        )
    };
    let series = Series::of_each(&tracers, &pairs, slowdown);
    print(
        "Slowdown from sampling `cpu-clock` with stacks at 20 kHz",
        "%",
        &series,
        Target::Share(1.0),
    );

    let per_sample = |pair: &Pair| {
        let samples = pair.tally.map_or(0, |tally| tally.kept + tally.lost);
        pair.added().0 * work.hits(bench) as f64 / samples.max(1) as f64
    };
    let costs = pairs
        .iter()
        .map(|pairs| Vec::from_iter(pairs.iter().map(per_sample)));
    always_on(bench, &Vec::from_iter(costs));
}

struct Usage {
    /// The collector's share of one CPU.
    cpu: f64,
    resident: f64,
    rings_and_maps: f64,
    tally: Option<Tally>,
}

fn usage(bench: &Bench, tracer: &Tracer) -> Result<Usage> {
    let mut session = Session::start(bench, tracer)?;
    // What a start leaves to do is no part of the steady state.
    session.time(&format!("spin {}", bench.size(300)))?;
    let (start, before) = (Instant::now(), cpu_time(session.pid())?);
    let milliseconds = bench.size(1500);
    session.time(&format!("spin {milliseconds}"))?;
    let cpu = (cpu_time(session.pid())? - before) / 1e3 / start.elapsed().as_secs_f64();
    let (resident, rings_and_maps) = (memory(session.pid())?, rings_and_maps(session.pid())?);
    let tally = session.finish()?;
    require_hits(tracer, tally, milliseconds * u64::from(ALWAYS_ON_HZ) / 2000)?;
    Ok(Usage {
        cpu,
        resident,
        rings_and_maps,
        tally,
    })
}

/// At this rate the samples cost the target too little to time, so they are counted at
/// `sample_costs`: each tool's nanoseconds for one, in each of its runs at a high rate.
fn always_on(bench: &Bench, sample_costs: &[Vec<f64>]) {
    let tracers = Tracer::both(&format!("-e cpu-clock -F {ALWAYS_ON_HZ} -g"));
    let runs = bench.interleave(Length::Long, &tracers, |tracer| usage(bench, tracer));
    let shares = runs.iter().zip(sample_costs).map(|(runs, costs)| {
        let share = |usage: &Usage| {
            let samples = quantile(costs, 0.5) * f64::from(ALWAYS_ON_HZ) / 1e9;
            (100.0 * (usage.cpu + samples), usage.tally)
        };
        Vec::from_iter(runs.iter().filter(|_| !costs.is_empty()).map(share))
    });
    let measure =
        format!("Always on, with stacks of one busy thread at {ALWAYS_ON_HZ} Hz: share of one CPU");
    let shares = Series::of_each(&tracers, &Vec::from_iter(shares), |&share| share);
    print(&measure, "%", &shares, Target::None);
    let both =
        |pick: fn(&Usage) -> f64| Series::of_each(&tracers, &runs, |usage| (pick(usage), None));
    print(
        "The same: resident memory beyond the rings and maps",
        "MiB",
        &both(|usage| usage.resident),
        Target::None,
    );
    print(
        "The same: rings and maps, at their default sizes",
        "MiB",
        &both(|usage| usage.rings_and_maps),
        Target::None,
    );
}
