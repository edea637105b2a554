//! Measurements, targets, and the Markdown table that sets one against the other.

use std::fmt;

use super::recording::Tally;

pub const HEADER: &str = "| Measure | perfsieve | Compared with | Ratio | Target | Result |\n| --- | --- | --- | --- | --- | --- |";

/// One contender's runs.
#[derive(Clone)]
pub struct Series {
    name: String,
    sorted: Vec<f64>,
    /// What it kept and lost in all runs together, if it recorded.
    tally: Option<Tally>,
}

impl Series {
    /// There must be a run.
    pub fn new(name: &str, runs: impl IntoIterator<Item = (f64, Option<Tally>)>) -> Self {
        let (mut sorted, tallies): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        sorted.sort_by(f64::total_cmp);
        let tally = tallies
            .into_iter()
            .flatten()
            .reduce(|sum, tally| sum + tally);
        Self {
            name: name.into(),
            sorted,
            tally,
        }
    }

    fn quantile(&self, share: f64) -> f64 {
        let place = share * (self.sorted.len() - 1) as f64;
        self.sorted[place.floor() as usize].midpoint(self.sorted[place.ceil() as usize])
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn most(&self) -> f64 {
        self.quantile(1.0)
    }

    /// The distance between the quartiles.
    pub fn noise(&self) -> f64 {
        self.quantile(0.75) - self.quantile(0.25)
    }

    /// The same runs in other terms. `change` must keep their order.
    pub fn map(mut self, change: impl Fn(f64) -> f64) -> Self {
        self.sorted
            .iter_mut()
            .for_each(|value| *value = change(*value));
        self
    }

    fn lost_percent(&self) -> f64 {
        self.tally.map_or(0.0, Tally::lost_percent)
    }

    fn cell(&self, unit: &str) -> String {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| number(self.quantile(share)));
        let loss = match self.tally {
            None => String::new(),
            Some(Tally { lost: 0, .. }) => ", lost none".into(),
            Some(tally) => format!(", lost {}%", number(tally.lost_percent())),
        };
        format!("{median} {unit} ({least} to {most}){loss}")
    }
}

/// Three figures or so, and never a small value as zero.
fn number(value: f64) -> String {
    let decimals = if value == 0.0 {
        0.0
    } else {
        (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0)
    };
    format!("{value:.*}", decimals as usize)
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At most this share of the first peer's median, and no more loss than it.
    Share(f64),
    /// At most this share of the first peer's median, where both are made to lose events.
    ShareUnderOverload(f64),
    /// No more than the lowest median of any peer.
    Fastest,
    /// At least this many times as fast as the first peer.
    Faster(f64),
    /// A median below this figure.
    Under(f64),
    /// A median within this noise of the untraced runs.
    Nothing(f64),
    /// Zero in every run.
    Zero,
    /// Shown for information.
    None,
}

pub struct Row {
    pub measure: String,
    pub unit: &'static str,
    /// Ours, then the peers.
    pub series: Vec<Series>,
    pub target: Target,
}

impl Row {
    fn reference(&self) -> Option<&Series> {
        let mut peers = self.series.iter().skip(1);
        match self.target {
            Target::Fastest => peers.min_by(|a, b| a.median().total_cmp(&b.median())),
            Target::Under(_) | Target::Nothing(_) | Target::Zero => None,
            _ => peers.next(),
        }
    }

    fn result(&self) -> &'static str {
        let ours = &self.series[0];
        let at_most = |share: f64| {
            self.reference()
                .is_some_and(|peer| ours.median() <= share * peer.median())
        };
        // A dropped event is cheap, so a time bought with loss does not count.
        let lost_more = self
            .reference()
            .is_some_and(|peer| ours.lost_percent() > peer.lost_percent());
        let met = match self.target {
            Target::None => return "",
            Target::Share(share) if at_most(share) && lost_more => return "**missed**: more loss",
            Target::Fastest if at_most(1.0) && lost_more => return "**missed**: more loss",
            Target::Share(share) | Target::ShareUnderOverload(share) => at_most(share),
            Target::Fastest => at_most(1.0),
            Target::Faster(times) => at_most(1.0 / times),
            Target::Under(limit) => ours.median() < limit,
            Target::Nothing(noise) => ours.median() <= noise,
            Target::Zero => ours.most() == 0.0,
        };
        if met { "met" } else { "**missed**" }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (ours, unit) = (&self.series[0], self.unit);
        let peers = self.series[1..]
            .iter()
            .map(|peer| format!("{}: {}", peer.name, peer.cell(unit)));
        let ratio = match (self.reference().map(Series::median), self.target) {
            (Some(peer), Target::Faster(_)) => format!("{:.1}× as fast", peer / ours.median()),
            (Some(peer), _) if peer > 0.0 => number(ours.median() / peer),
            _ => String::new(),
        };
        let target = match self.target {
            Target::Share(share) | Target::ShareUnderOverload(share) => format!("≤ {share}"),
            Target::Fastest => "≤ 1 of the faster peer".into(),
            Target::Faster(times) => format!("≥ {times}×"),
            Target::Under(limit) => format!("< {limit} {unit}"),
            Target::Nothing(noise) => format!("within the noise, {} {unit}", number(noise)),
            Target::Zero => "0".into(),
            Target::None => String::new(),
        };
        let peers = peers.collect::<Vec<_>>().join("<br>");
        write!(
            f,
            "| {} | {} | {peers} | {ratio} | {target} | {} |",
            self.measure,
            ours.cell(unit),
            self.result()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(ours: [f64; 3], lost: u64, target: Target) -> String {
        let series = |name, runs: [f64; 3], lost| {
            Series::new(
                name,
                runs.map(|value| (value, Some(Tally { kept: 99, lost }))),
            )
        };
        let series = vec![
            series("", ours, lost),
            series("perf", [200.0, 900.0, 100.0], 0),
        ];
        Row {
            measure: "Cost".into(),
            unit: "ns",
            series,
            target,
        }
        .to_string()
    }

    #[test]
    fn a_row_sets_medians_against_the_target() {
        assert_eq!(
            row([500.0, 90.0, 80.0], 0, Target::Share(0.5)),
            "| Cost | 90.0 ns (80.0 to 500), lost none | perf: 200 ns (100 to 900), lost none | 0.450 | ≤ 0.5 | met |"
        );
        assert!(row([101.0; 3], 0, Target::Share(0.5)).ends_with("| **missed** |"));
        assert!(
            row([21.0; 3], 0, Target::Faster(10.0))
                .ends_with("| 9.5× as fast | ≥ 10× | **missed** |")
        );
    }

    #[test]
    fn loss_spoils_a_good_time_and_one_bad_run_spoils_zero() {
        assert!(row([10.0; 3], 1, Target::Share(0.5)).ends_with("| **missed**: more loss |"));
        assert!(row([0.0, 0.0, 0.1], 0, Target::Zero).ends_with("| **missed** |"));
    }
}
