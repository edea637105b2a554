//! Whether a hit costs more when there are many rules, or many events.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};

use super::Bench;
use super::bursts::{Fate, Work, require_hits};
use super::cost::RAW_CALL;
use super::table::{Series, Target, print};
use super::tracer::{BUFFER, Session, Tracer};

const ONE_RULE: &str = "1 rule on 1 event";

/// Systems that a bare system call may hit, or that perfsieve does not attach one by one.
const BUSY: &[&str] = &[
    "context_tracking",
    "ftrace",
    "irq_vectors",
    "lock",
    "msr",
    "preemptirq",
    "raw_syscalls",
    "rcu",
    "rseq",
    "syscalls",
    "x86_fpu",
];

/// Patterns for at least `wanted` events that the workload's calls do not hit, and their number.
fn quiet_events(wanted: u64) -> Result<(String, u64)> {
    let available = fs::read_to_string("/sys/kernel/tracing/available_events")?;
    let mut systems = BTreeMap::new();
    for (system, _) in available.lines().filter_map(|event| event.split_once(':')) {
        *systems.entry(system).or_insert(0) += 1;
    }
    // The small ones first, so that the last overshoots by little.
    let mut systems = Vec::from_iter(systems);
    systems.sort_by_key(|&(_, events)| events);
    let (mut patterns, mut count) = (Vec::new(), 0);
    for (system, events) in systems {
        if count < wanted && !BUSY.contains(&system) {
            patterns.push(format!("{system}:*"));
            count += events;
        }
    }
    ensure!(
        count >= wanted,
        "this kernel has only {count} events to spare"
    );
    Ok((patterns.join(","), count))
}

/// The rule that keeps the calls comes after `more`, so a hit must get past all the others.
fn tracer(more: &str) -> Tracer {
    Tracer::Perfsieve(format!(
        "{BUFFER} {more} -e {RAW_CALL} --filter 'id < 1000'"
    ))
}

pub fn rules(bench: &Bench) {
    let rules: String = (1..64)
        .map(|n| format!("-e {RAW_CALL} --filter 'id == {}' ", 1000 + 2 * n))
        .collect();
    let mut series = Work::calls(bench, Fate::Kept).added(bench, &[tracer(&rules), tracer("")]);
    let series = [series.remove(0), series.remove(0).named(ONE_RULE)];
    print(
        "Added per kept event with 64 rules on it, each filtering one field",
        "ns",
        &series,
        Target::Share(1.2),
    );
}

pub fn events(bench: &Bench) -> Result<()> {
    let work = Work::calls(bench, Fate::Kept);
    let one = work.added(bench, &[tracer("")]).remove(0).named(ONE_RULE);

    // The kernel takes most of a minute to detach so many, so these runs share one recording, and
    // the untraced runs before it.
    let (patterns, count) = quiet_events(bench.size(999))?;
    let many = tracer(&format!("-e '{patterns}'"));
    let untraced = (0..bench.runs).map(|_| work.run_alone(bench));
    let untraced = untraced.collect::<Result<Vec<_>>>()?;
    let mut session = Session::start(bench, &many)?;
    let added = untraced
        .iter()
        .map(|untraced| Ok(work.run(bench, &mut session)?.undisturbed() - untraced.undisturbed()));
    let added = added.collect::<Result<Vec<_>>>()?;
    let tally = session.finish()?;
    require_hits(&many, tally, work.hits(bench) * bench.runs as u64)?;

    let series = [
        Series::new("", added.into_iter().map(|time| (time, tally))),
        one,
    ];
    let measure = format!(
        "Added per kept event with {} events attached (not interleaved)",
        count + 1
    );
    print(&measure, "ns", &series, Target::Share(1.1));
    Ok(())
}
