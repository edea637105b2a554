//! What tracing adds to each hit, as the traced thread feels it.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Bench;
use super::recording::Tally;
use super::table::{Row, Series, Target};
use super::tracer::{BUFFER, Session, Tracer};

pub const RAW_CALL: &str = "raw_syscalls:sys_enter";
/// No system call has this number.
const NO_CALL: &str = "id == 9999";
const SAMPLING_PERIOD_NS: u64 = 50_000;

/// Some work that hits an event a known number of times.
pub struct Work {
    pub program: PathBuf,
    pub order: String,
    pub hits: u64,
    /// Whether the tracers are to record the hits.
    pub kept: bool,
}

impl Work {
    pub fn calls(bench: &Bench, full: u64, kept: bool) -> Self {
        let hits = bench.size(full);
        Self {
            program: bench.programs.join("workload"),
            order: format!("calls {hits}"),
            hits,
            kept,
        }
    }

    /// Nanoseconds a hit under `tracer`.
    pub fn time(&self, bench: &Bench, tracer: &Tracer) -> Result<(f64, Option<Tally>)> {
        let mut session = Session::start_program(bench, tracer, &self.program)?;
        let time = session.time(&self.order)?;
        let tally = session.finish()?;
        // A tracer that did another job than the row says would have a meaningless time.
        if let Some(Tally { kept, lost }) = tally {
            let expected = if self.kept {
                kept + lost >= self.hits * 99 / 100
            } else {
                kept < self.hits / 2
            };
            ensure!(
                expected,
                "{} kept {kept} and lost {lost} of `{}`",
                tracer.name(),
                self.order
            );
        }
        Ok((time / self.hits as f64, tally))
    }

    /// A row of what each tracer adds to a hit.
    pub fn row(
        &self,
        bench: &Bench,
        measure: &str,
        tracers: &[Tracer],
        target: Target,
    ) -> Result<Row> {
        let (untraced, series) =
            beside_untraced(bench, tracers, |tracer| self.time(bench, tracer))?;
        Ok(added(measure, &untraced, series, target))
    }
}

/// Fails if `tracer` recorded, and saw fewer hits than `least`.
pub fn require_hits(tracer: &Tracer, tally: Option<Tally>, least: u64) -> Result<()> {
    let hits = tally.map_or(least, |tally| tally.kept + tally.lost);
    ensure!(hits >= least, "{} saw only {hits} hits", tracer.name());
    Ok(())
}

/// The untraced runs, and each tracer's, interleaved.
pub fn beside_untraced(
    bench: &Bench,
    tracers: &[Tracer],
    measure: impl FnMut(&Tracer) -> Result<(f64, Option<Tally>)>,
) -> Result<(Series, Vec<Series>)> {
    let tracers = [&[Tracer::None], tracers].concat();
    let mut series = series(&tracers, bench.interleave(&tracers, measure)?);
    Ok((series.remove(0), series))
}

pub fn series(tracers: &[Tracer], runs: Vec<Vec<(f64, Option<Tally>)>>) -> Vec<Series> {
    tracers
        .iter()
        .zip(runs)
        .map(|(tracer, runs)| Series::new(tracer.name(), runs))
        .collect()
}

/// A row of nanoseconds beyond the untraced median. [`Target::Nothing`] gives the least noise to assume.
pub fn added(measure: &str, untraced: &Series, series: Vec<Series>, target: Target) -> Row {
    let series = series
        .into_iter()
        .map(|series| series.map(|time| time - untraced.median()))
        .collect();
    let target = match target {
        Target::Nothing(least) => Target::Nothing(untraced.noise().max(least)),
        other => other,
    };
    Row {
        measure: measure.into(),
        unit: "ns",
        series,
        target,
    }
}

pub fn kept(bench: &Bench) -> Result<Vec<Row>> {
    let calls = Work::calls(bench, 400_000, true);
    let switches = bench.size(100_000);
    let switches = Work {
        order: format!("ping-pong {}", switches / 2),
        hits: switches,
        ..Work::calls(bench, 0, true)
    };
    let renames = bench.size(200_000);
    let names = Work {
        order: format!("rename {renames}"),
        hits: renames,
        ..Work::calls(bench, 0, true)
    };
    let opens = bench.size(200_000);
    let paths = Work {
        order: format!("open /absent/and/of/a/usual/length.conf {opens}"),
        hits: opens,
        ..Work::calls(bench, 0, true)
    };
    let rows = [
        (
            RAW_CALL,
            &calls,
            "%d %lx %lx %lx",
            "args->id, args->args[0], args->args[1], args->args[2]",
        ),
        (
            "syscalls:sys_enter_getppid",
            &calls,
            "%d",
            "args->__syscall_nr",
        ),
        (
            "sched:sched_switch",
            &switches,
            "%s %d %s %d",
            "args->prev_comm, args->prev_state, args->next_comm, args->next_pid",
        ),
        (
            "syscalls:sys_enter_openat",
            &paths,
            "%d %s %x",
            "args->dfd, str(args->filename), args->flags",
        ),
        (
            "task:task_rename",
            &names,
            "%s %s",
            "args->oldcomm, args->newcomm",
        ),
    ];
    let row = |(event, work, formats, fields): (&str, &Work, _, _)| {
        let mut tracers = Tracer::both(&format!("{BUFFER} -e {event}"));
        tracers.push(Tracer::bpftrace(
            &format!("tracepoint:{event}"),
            "1",
            formats,
            fields,
            work.hits,
        ));
        work.row(
            bench,
            &format!("Added per kept `{event}`"),
            &tracers,
            Target::Share(0.5),
        )
    };
    rows.into_iter().map(row).collect()
}

pub fn rejected(bench: &Bench) -> Result<Vec<Row>> {
    let work = Work::calls(bench, 3_000_000, false);
    let filter = format!("{BUFFER} -e {RAW_CALL} --filter '{NO_CALL}'");
    let tracers = [
        Tracer::Perfsieve(filter.clone()),
        Tracer::Perf(filter),
        Tracer::bpftrace(
            &format!("tracepoint:{RAW_CALL}"),
            &format!("args->{NO_CALL}"),
            "%d",
            "args->id",
            0,
        ),
        Tracer::Perfsieve(format!(
            "{BUFFER} -e 'syscalls:sys_enter_*' --exclude '*:*_getppid'"
        )),
        Tracer::Perfsieve(format!(
            "{BUFFER} -e 'raw_syscalls:*,sched:sched_process_exit' --exclude 'raw_*:*'"
        )),
    ];
    // These follow an idle workload, while another one makes the calls.
    let bystanders = Tracer::both(&format!("{BUFFER} -e {RAW_CALL}"));
    let tracers = [&tracers[..], &bystanders].concat();
    let (untraced, series) = beside_untraced(bench, &tracers, |tracer| {
        if !bystanders.contains(tracer) {
            return work.time(bench, tracer);
        }
        let idle = Session::start(bench, tracer)?;
        let (time, _) = work.time(bench, &Tracer::None)?;
        Ok((time, idle.finish()?))
    })?;
    let row = |measure, columns: &[usize], target| {
        added(
            measure,
            &untraced,
            columns
                .iter()
                .map(|&column| series[column].clone())
                .collect(),
            target,
        )
    };
    Ok(vec![
        row(
            "Added per hit that a field filter rejects",
            &[0, 1, 2],
            Target::Share(0.9),
        ),
        row(
            "Added per system call excluded from `syscalls:*`, against perf's filter",
            &[3, 1],
            Target::Share(0.8),
        ),
        row(
            "Added per hit of an event excluded by name",
            &[4],
            Target::Nothing(1.0),
        ),
        row(
            "Added per hit in a task outside the scope",
            &[5, 6],
            Target::Share(2.0),
        ),
    ])
}

pub fn sampling(bench: &Bench) -> Result<Vec<Row>> {
    let work = Work::calls(bench, 5_000_000, false);
    let tracers = Tracer::both(&format!("{BUFFER} -e cpu-clock -c {SAMPLING_PERIOD_NS} -g"));
    let (untraced, series) = beside_untraced(bench, &tracers, |tracer| {
        let (time, tally) = work.time(bench, tracer)?;
        let due = time * work.hits as f64 / SAMPLING_PERIOD_NS as f64;
        require_hits(tracer, tally, due as u64 / 4)?;
        Ok((time, tally))
    })?;
    let slowdown = |time| 100.0 * (time / untraced.median() - 1.0);
    Ok(vec![Row {
        measure: "Slowdown from sampling `cpu-clock` with stacks at 20 kHz".into(),
        unit: "%",
        series: series
            .into_iter()
            .map(|series| series.map(slowdown))
            .collect(),
        target: Target::Share(1.0),
    }])
}
