//! What a flood costs the collector itself: CPU time, memory and events.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Bench;
use super::cost::{RAW_CALL, series};
use super::recording::Tally;
use super::table::{Row, Series, Target};
use super::tracer::{BUFFER, Session, Tracer};
use crate::tools::entries;

/// The milliseconds that the threads of a process have run, its children apart.
fn cpu_time(pid: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in entries(format!("/proc/{pid}/task").as_ref())? {
        let stat = fs::read_to_string(thread.join("schedstat"))?;
        nanoseconds += stat
            .split(' ')
            .next()
            .context("an empty schedstat")?
            .parse::<f64>()?;
    }
    Ok(nanoseconds / 1e6)
}

/// The resident MiB of a process, without the rings and maps that it shares with the kernel.
fn memory(pid: u32) -> Result<f64> {
    let (mut kibibytes, mut is_ring) = (0.0, false);
    for line in fs::read_to_string(format!("/proc/{pid}/smaps"))?.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Rss:", size, _] if !is_ring => kibibytes += size.parse::<f64>()?,
            [range, ..] if !range.ends_with(':') => is_ring = line.contains("anon_inode:"),
            _ => {}
        }
    }
    Ok(kibibytes / 1024.0)
}

struct Usage {
    cpu_per_million: f64,
    early_memory: f64,
    late_memory: f64,
    tally: Option<Tally>,
}

fn usage(bench: &Bench, tracer: &Tracer) -> Result<Usage> {
    let tenth = bench.size(400_000);
    let mut session = Session::start(bench, tracer)?;
    let before = cpu_time(session.pid())?;
    session.time(&format!("calls {tenth}"))?;
    let early_memory = memory(session.pid())?;
    session.time(&format!("calls {}", 9 * tenth))?;
    // The rings still hold events, which are part of the job.
    std::thread::sleep(Duration::from_millis(200));
    let (cpu, late_memory) = (cpu_time(session.pid())? - before, memory(session.pid())?);
    let tally = session.finish()?;
    let millions = tally.context("nothing was recorded")?.kept as f64 / 1e6;
    Ok(Usage {
        cpu_per_million: cpu / millions,
        early_memory,
        late_memory,
        tally,
    })
}

pub fn collector(bench: &Bench) -> Result<Vec<Row>> {
    let tracers = Tracer::both(&format!("{BUFFER} -e {RAW_CALL}"));
    let runs = bench.interleave(&tracers, |tracer| usage(bench, tracer))?;
    let column = |name, runs: &[Usage], pick: fn(&Usage) -> f64| {
        Series::new(name, runs.iter().map(|usage| (pick(usage), usage.tally)))
    };
    let both = |pick| {
        tracers
            .iter()
            .zip(&runs)
            .map(|(tracer, runs)| column(tracer.name(), runs, pick))
            .collect()
    };
    let row = |measure: &str, unit, series, target| Row {
        measure: measure.into(),
        unit,
        series,
        target,
    };
    let growth = vec![
        column("", &runs[0], |usage| usage.late_memory),
        column("at a tenth", &runs[0], |usage| usage.early_memory),
    ];
    Ok(vec![
        row(
            "Collector CPU per million events",
            "ms",
            both(|usage| usage.cpu_per_million),
            Target::Share(0.7),
        ),
        row(
            "Resident memory beyond the rings and maps",
            "MiB",
            both(|usage| usage.late_memory),
            Target::Under(32.0),
        ),
        row(
            "The same, against a tenth of the length",
            "MiB",
            growth,
            Target::Share(1.1),
        ),
    ])
}

pub fn loss(bench: &Bench) -> Result<Vec<Row>> {
    let tracers = Tracer::both(&format!("-e {RAW_CALL}"));
    let row = |(threads, words, target)| {
        let runs = bench.interleave(&tracers, |tracer| {
            let mut session = Session::start(bench, tracer)?;
            session.time(&format!(
                "calls {} --threads {threads}",
                bench.size(4_000_000)
            ))?;
            let tally = session.finish()?;
            Ok((tally.context("nothing was recorded")?.lost_percent(), tally))
        })?;
        let measure = format!("Loss with {words}, default settings");
        Ok(Row {
            measure,
            unit: "%",
            series: series(&tracers, runs),
            target,
        })
    };
    let rows = [
        (1, "one flooding thread", Target::Zero),
        (2, "two flooding threads", Target::Share(1.0)),
    ];
    rows.into_iter().map(row).collect()
}
