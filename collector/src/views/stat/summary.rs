//! The result of one run, and the mean of several.

use std::time::Duration;

use crate::attach::counters::{CountRow, CounterReading, ToolTimes};

#[derive(Clone, Debug)]
pub struct StatSummary {
    pub rows: Vec<CountRow>,
    pub times: ToolTimes,
    pub runs: usize,
    /// The standard error of the elapsed time, in percent.
    pub noise: Option<f64>,
}

impl StatSummary {
    pub fn new(rows: Vec<CountRow>, times: ToolTimes) -> Self {
        Self {
            rows,
            times,
            runs: 1,
            noise: None,
        }
    }

    /// What was counted since `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let rows = self
            .rows
            .iter()
            .zip(&earlier.rows)
            .map(|(row, earlier)| row.since(earlier));
        let elapsed = self.times.elapsed.saturating_sub(earlier.times.elapsed);
        Self::new(
            rows.collect(),
            ToolTimes {
                elapsed,
                command: None,
            },
        )
    }
}

/// A running mean and variance, by Welford's method.
#[derive(Clone, Copy, Default)]
struct MeanAndVariance {
    count: f64,
    mean: f64,
    squares: f64,
}

impl MeanAndVariance {
    fn add(&mut self, value: f64) {
        self.count += 1.0;
        let step = value - self.mean;
        self.mean += step / self.count;
        self.squares += step * (value - self.mean);
    }

    /// The standard error of the mean, in percent of it.
    fn noise(&self) -> f64 {
        let error = (self.squares / (self.count - 1.0) / self.count).sqrt();
        Some(100.0 * error / self.mean)
            .filter(|noise| noise.is_finite())
            .unwrap_or(0.0)
    }
}

/// Takes runs with the same rows, in constant memory.
#[derive(Default)]
pub struct RepeatedRuns {
    last: Option<StatSummary>,
    elapsed: MeanAndVariance,
    /// For each row: its scaled count, and its enabled and running times.
    rows: Vec<[MeanAndVariance; 3]>,
}

impl RepeatedRuns {
    pub fn add(&mut self, run: StatSummary) {
        self.elapsed.add(run.times.elapsed.as_secs_f64());
        self.rows.resize(run.rows.len(), Default::default());
        for (row, [count, enabled, running]) in run.rows.iter().zip(&mut self.rows) {
            if let Some(scaled) = row.scaled() {
                count.add(scaled as f64);
                enabled.add(row.reading.enabled as f64);
                running.add(row.reading.running as f64);
            }
        }
        self.last = Some(run);
    }

    pub fn count(&self) -> usize {
        self.elapsed.count as usize
    }

    pub fn mean(self) -> Option<StatSummary> {
        let mut summary = self.last?;
        summary.runs = self.elapsed.count as usize;
        if summary.runs == 1 {
            return Some(summary);
        }
        for (row, [count, enabled, running]) in summary.rows.iter_mut().zip(self.rows) {
            // The raw count that scales to the mean.
            let raw = count.mean * running.mean / enabled.mean.max(1.0);
            let [count_mean, enabled, running] =
                [raw, enabled.mean, running.mean].map(|mean| mean.round() as u64);
            row.reading = CounterReading {
                count: count_mean,
                enabled,
                running,
            };
            row.noise = Some(count.noise());
        }
        summary.times = ToolTimes {
            elapsed: Duration::from_secs_f64(self.elapsed.mean),
            command: None,
        };
        summary.noise = Some(self.elapsed.noise());
        Some(summary)
    }
}
