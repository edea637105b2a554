//! What an unbroken flood costs, which short bursts hide: stalls, the collector's work, and events.

use std::time::Duration;

use anyhow::{Context, Result};

use super::bursts::require_hits;
use super::cost::RAW_CALL;
use super::recording::Tally;
use super::table::{Series, Target, print};
use super::tracer::{BUFFER, Session, Tracer};
use super::usage::{cpu_time, memory};
use super::{Bench, Length};

struct Usage {
    added: f64,
    cpu_per_million: f64,
    early_memory: f64,
    late_memory: f64,
    tally: Option<Tally>,
}

fn usage(bench: &Bench, tracer: &Tracer) -> Result<Usage> {
    let tenth = bench.size(200_000);
    let rest = format!("calls {}", 9 * tenth);
    let untraced = Session::start(bench, &Tracer::None)?.time(&rest)?;
    let mut session = Session::start(bench, tracer)?;
    let before = cpu_time(session.pid())?;
    session.time(&format!("calls {tenth}"))?;
    let early_memory = memory(session.pid())?;
    let traced = session.time(&rest)?;
    // The rings still hold events, which are part of the job.
    std::thread::sleep(Duration::from_millis(200));
    let (cpu, late_memory) = (cpu_time(session.pid())? - before, memory(session.pid())?);
    let tally = session.finish()?;
    require_hits(tracer, tally, 9 * tenth)?;
    let millions = tally.context("nothing was recorded")?.kept as f64 / 1e6;
    Ok(Usage {
        added: (traced - untraced) / (9 * tenth) as f64,
        cpu_per_million: cpu / millions,
        early_memory,
        late_memory,
        tally,
    })
}

pub fn collector(bench: &Bench) {
    let tracers = Tracer::both(&format!("{BUFFER} -e {RAW_CALL}"));
    let runs = bench.interleave(Length::Long, &tracers, |tracer| usage(bench, tracer));
    let both = |pick: fn(&Usage) -> f64| {
        Series::of_each(&tracers, &runs, |usage| (pick(usage), usage.tally))
    };
    let measure = format!("Added per kept `{RAW_CALL}`, as the mean of an unbroken flood");
    print(&measure, "ns", &both(|usage| usage.added), Target::None);
    print(
        "Collector CPU per million events",
        "ms",
        &both(|usage| usage.cpu_per_million),
        Target::Share(0.7),
    );
    let (mut early, mut late) = (
        both(|usage| usage.early_memory),
        both(|usage| usage.late_memory),
    );
    print(
        "Resident memory beyond the rings and maps",
        "MiB",
        &late,
        Target::AtMost(12.5),
    );
    let growth = [late.remove(0), early.remove(0).named("at a tenth")];
    print(
        "The same, against a tenth of the length",
        "MiB",
        &growth,
        Target::Share(1.1),
    );
}

pub fn loss(bench: &Bench) {
    let tracers = Tracer::both(&format!("-e {RAW_CALL}"));
    for (threads, words, target) in [
        (1, "one flooding thread", Target::Zero),
        (2, "two flooding threads", Target::Share(1.0)),
    ] {
        let runs = bench.interleave(Length::Long, &tracers, |tracer| {
            let mut session = Session::start(bench, tracer)?;
            session.time(&format!(
                "calls {} --threads {threads}",
                bench.size(4_000_000)
            ))?;
            session.finish()?.context("nothing was recorded")
        });
        let series = Series::of_each(&tracers, &runs, |&tally| {
            (tally.lost_percent(), Some(tally))
        });
        print(
            &format!("Loss with {words}, default settings"),
            "%",
            &series,
            target,
        );
    }
}
