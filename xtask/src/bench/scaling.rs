//! Whether a hit costs more when there are many rules, or many events.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};

use super::Bench;
use super::cost::{RAW_CALL, Work, added};
use super::table::{Row, Series, Target};
use super::tracer::{BUFFER, Session, Tracer};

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

pub fn cost(bench: &Bench) -> Result<Vec<Row>> {
    let work = Work::calls(bench, 1_000_000, true);
    // The rule that keeps the calls comes last, so a hit must get past all the others.
    let tracer = |more: &str| {
        Tracer::Perfsieve(format!(
            "{BUFFER} {more} -e {RAW_CALL} --filter 'id < 1000'"
        ))
    };
    let rules: String = (1..64)
        .map(|n| format!("-e {RAW_CALL} --filter 'id == {}' ", 1000 + 2 * n))
        .collect();
    let mut runs = bench.interleave(&[Tracer::None, tracer(""), tracer(&rules)], |tracer| {
        work.time(bench, tracer)
    })?;
    let [untraced, one_rule, many_rules] =
        ["untraced", "1 rule on 1 event", ""].map(|name| Series::new(name, runs.remove(0)));

    // The kernel takes most of a minute to detach so many, so these runs share one recording.
    let (patterns, count) = quiet_events(bench.size(999))?;
    let many = tracer(&format!("-e '{patterns}'"));
    let mut session = Session::start(bench, &many)?;
    let times: Vec<_> = (0..bench.runs)
        .map(|_| session.time(&work.order))
        .collect::<Result<_>>()?;
    let tally = session.finish()?;
    let many_events = Series::new(
        "",
        times
            .into_iter()
            .map(|time| (time / work.hits as f64, tally)),
    );

    let row = |measure: &str, many| {
        added(
            measure,
            &untraced,
            vec![many, one_rule.clone()],
            Target::Share(1.1),
        )
    };
    Ok(vec![
        row(
            "Added per kept event with 64 rules on it, each filtering one field",
            many_rules,
        ),
        row(
            &format!(
                "Added per kept event with {} events attached (not interleaved)",
                count + 1
            ),
            many_events,
        ),
    ])
}
