//! Short bursts of work under a tracer, each run of them paired with an untraced one.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::recording::Tally;
use super::table::{Series, quantile};
use super::tracer::{Session, Tracer};
use super::{Bench, Contender, Length};

/// The nanoseconds that a hit took in each burst of a run.
pub struct Run(pub Vec<f64>);

impl Run {
    /// From the times of bursts of `count` hits.
    pub fn new(times: Vec<f64>, count: u64) -> Self {
        Self(times.into_iter().map(|time| time / count as f64).collect())
    }

    /// The tenth percentile. Whatever else the machine does can only make a burst slower.
    pub fn undisturbed(&self) -> f64 {
        quantile(&self.0, 0.1)
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }
}

/// A traced run, and the untraced one that was made just before it.
pub struct Pair {
    pub untraced: Run,
    pub traced: Run,
    pub tally: Option<Tally>,
}

impl Pair {
    /// The nanoseconds that tracing adds to a hit.
    pub fn added(&self) -> (f64, Option<Tally>) {
        (
            self.traced.undisturbed() - self.untraced.undisturbed(),
            self.tally,
        )
    }

    /// The share of the traced time that went to tracing.
    pub fn overhead(&self) -> f64 {
        self.added().0 / self.traced.undisturbed()
    }
}

/// What the tracers are to do with the hits.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Kept,
    Rejected,
    /// The tracers follow an idle workload, while another one does the work.
    Outside,
}

/// Some work that hits an event a known number of times.
#[derive(Clone)]
pub struct Work {
    pub program: PathBuf,
    /// As `workload bursts` names it.
    pub hit: &'static str,
    /// The hits in a burst, which should take about a millisecond.
    pub count: u64,
    pub fate: Fate,
}

impl Work {
    pub fn new(bench: &Bench, hit: &'static str, count: u64, fate: Fate) -> Self {
        let program = bench.programs.join("workload");
        Self {
            program,
            hit,
            count,
            fate,
        }
    }

    pub fn calls(bench: &Bench, fate: Fate) -> Self {
        Self::new(bench, "call", 2000, fate)
    }

    pub fn switches(bench: &Bench, fate: Fate) -> Self {
        Self::new(bench, "switch", 400, fate)
    }

    /// The hits in a run.
    pub fn hits(&self, bench: &Bench) -> u64 {
        bench.bursts * self.count
    }

    pub fn run(&self, bench: &Bench, session: &mut Session) -> Result<Run> {
        let order = format!("bursts {} {} {}", bench.bursts, self.count, self.hit);
        Ok(Run::new(session.ask(&order)?, self.count))
    }

    /// A run in a workload that no tracer follows.
    pub fn run_alone(&self, bench: &Bench) -> Result<Run> {
        let mut session = Session::start_program(bench, &Tracer::None, &self.program)?;
        let run = self.run(bench, &mut session)?;
        session.finish().map(|_| run)
    }

    pub fn pair(&self, bench: &Bench, tracer: &Tracer) -> Result<Pair> {
        let untraced = self.run_alone(bench)?;
        let mut session = Session::start_program(bench, tracer, &self.program)?;
        let traced = match self.fate {
            Fate::Kept | Fate::Rejected => self.run(bench, &mut session)?,
            Fate::Outside => self.run_alone(bench)?,
        };
        let tally = session.finish()?;
        // A tracer that did another job than the row says would have a meaningless time.
        let hits = self.hits(bench);
        if self.fate == Fate::Kept {
            require_hits(tracer, tally, hits * 99 / 100)?;
        } else if let Some(Tally { kept, .. }) = tally {
            ensure!(
                kept < hits / 2,
                "it kept {kept} of {hits} hits that it should leave out"
            );
        }
        Ok(Pair {
            untraced,
            traced,
            tally,
        })
    }

    pub fn pairs(&self, bench: &Bench, tracers: &[Tracer]) -> Vec<Vec<Pair>> {
        bench.interleave(Length::Short, tracers, |tracer| self.pair(bench, tracer))
    }

    /// What each tracer adds to a hit.
    pub fn added(&self, bench: &Bench, tracers: &[Tracer]) -> Vec<Series> {
        Series::of_each(tracers, &self.pairs(bench, tracers), Pair::added)
    }
}

/// The distance between the quartiles of the untraced runs, or 1 ns if that is more.
pub fn noise(pairs: &[Vec<Pair>]) -> f64 {
    let times = Vec::from_iter(
        pairs
            .iter()
            .flatten()
            .map(|pair| pair.untraced.undisturbed()),
    );
    if times.is_empty() {
        return 1.0;
    }
    (quantile(&times, 0.75) - quantile(&times, 0.25)).max(1.0)
}

/// Fails if `tracer` recorded, and saw fewer hits than `least`.
pub fn require_hits(tracer: &Tracer, tally: Option<Tally>, least: u64) -> Result<()> {
    let hits = tally.map_or(least, |tally| tally.kept + tally.lost);
    ensure!(
        hits >= least,
        "{} saw only {hits} hits of {least}",
        tracer.name()
    );
    Ok(())
}
