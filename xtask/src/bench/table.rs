//! Measurements, targets, and the Markdown table that sets one against the other.

use std::fmt;

use super::Contender;
use super::recording::Tally;

pub const HEADER: &str = "| Measure | perfsieve | Compared with | Ratio | Target | Result |\n| --- | --- | --- | --- | --- | --- |";

/// The value below which `share` of `values` lie. There must be one.
pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = share * (sorted.len() - 1) as f64;
    let [below, above] = [place.floor(), place.ceil()].map(|index| sorted[index as usize]);
    below + (above - below) * place.fract()
}

/// What follows a figure that was taken from several `values`.
fn quartiles(values: &[f64]) -> String {
    if values.len() < 2 {
        return String::new();
    }
    let [lower, upper] = [0.25, 0.75].map(|share| number(quantile(values, share)));
    format!(" ({lower} to {upper})")
}

/// One contender's runs.
#[derive(Clone)]
pub struct Series {
    name: String,
    /// In the order of the rounds. There are none if it failed.
    runs: Vec<f64>,
    /// What it kept and lost in all runs together, if it recorded.
    tally: Option<Tally>,
}

impl Series {
    pub fn new(name: &str, runs: impl IntoIterator<Item = (f64, Option<Tally>)>) -> Self {
        let (runs, tallies): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
        let tally = tallies
            .into_iter()
            .flatten()
            .reduce(|sum, tally| sum + tally);
        Self {
            name: name.into(),
            runs,
            tally,
        }
    }

    /// For each contender, the figure that `pick` takes from each of its runs.
    pub fn of_each<T>(
        contenders: &[impl Contender],
        runs: &[Vec<T>],
        pick: impl Fn(&T) -> (f64, Option<Tally>),
    ) -> Vec<Self> {
        let each = contenders.iter().zip(runs);
        each.map(|(contender, runs)| Self::new(&contender.name(), runs.iter().map(&pick)))
            .collect()
    }

    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    fn has_failed(&self) -> bool {
        self.runs.is_empty()
    }

    fn median(&self) -> f64 {
        quantile(&self.runs, 0.5)
    }

    fn lost_percent(&self) -> f64 {
        self.tally.map_or(0.0, Tally::lost_percent)
    }

    fn cell(&self, unit: &str) -> String {
        if self.has_failed() {
            return "failed".into();
        }
        let loss = match self.tally {
            None => String::new(),
            Some(Tally { lost: 0, .. }) => ", lost none".into(),
            Some(tally) => format!(", lost {}%", number(tally.lost_percent())),
        };
        format!(
            "{} {unit}{}{loss}",
            number(self.median()),
            quartiles(&self.runs)
        )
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
    /// A median of at most this figure.
    AtMost(f64),
    /// A median within this noise of the untraced runs.
    Nothing(f64),
    /// Zero in every run.
    Zero,
    /// Shown for information.
    None,
}

struct Row<'a> {
    measure: &'a str,
    unit: &'a str,
    ours: &'a Series,
    peers: &'a [Series],
    target: Target,
}

/// Prints a row. `series` are ours, and then the peers'.
pub fn print(measure: &str, unit: &str, series: &[Series], target: Target) {
    let (ours, peers) = (&series[0], &series[1..]);
    println!(
        "{}",
        Row {
            measure,
            unit,
            ours,
            peers,
            target
        }
    );
}

impl Row<'_> {
    /// The peers that the target is about.
    fn judges(&self) -> &[Series] {
        match self.target {
            Target::Fastest => self.peers,
            Target::AtMost(_) | Target::Nothing(_) | Target::Zero => &[],
            _ => self.peers.get(..1).unwrap_or_default(),
        }
    }

    fn has_failed(&self) -> bool {
        self.ours.has_failed() || self.judges().iter().any(Series::has_failed)
    }

    fn reference(&self) -> Option<&Series> {
        let judges = self.judges().iter().filter(|_| !self.has_failed());
        judges.min_by(|a, b| a.median().total_cmp(&b.median()))
    }

    /// The ratio of the medians, with the quartiles of the rounds' own ratios.
    fn ratio(&self) -> String {
        let Some(peer) = self.reference().filter(|peer| peer.median() > 0.0) else {
            return String::new();
        };
        let ratio = self.ours.median() / peer.median();
        if let Target::Faster(_) = self.target {
            return format!("{:.1}× as fast", 1.0 / ratio);
        }
        if self.ours.runs.len() != peer.runs.len() || peer.runs.iter().any(|&run| run <= 0.0) {
            return number(ratio);
        }
        let rounds = self.ours.runs.iter().zip(&peer.runs);
        let ratios = Vec::from_iter(rounds.map(|(ours, theirs)| ours / theirs));
        number(ratio) + &quartiles(&ratios)
    }

    fn result(&self) -> &'static str {
        if self.has_failed() {
            return "**failed**";
        }
        let ours = self.ours;
        // Tracing makes nothing faster, so the machine's speed changed by more than the cost.
        if self
            .reference()
            .is_some_and(|peer| ours.median().min(peer.median()) < 0.0)
        {
            return "**too noisy**";
        }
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
            Target::AtMost(limit) => ours.median() <= limit,
            Target::Nothing(noise) => ours.median() <= noise,
            Target::Zero => ours.runs.iter().all(|&run| run == 0.0),
        };
        if met { "met" } else { "**missed**" }
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (ours, unit, ratio) = (self.ours, self.unit, self.ratio());
        let peers = self
            .peers
            .iter()
            .map(|peer| format!("{}: {}", peer.name, peer.cell(unit)));
        let target = match self.target {
            Target::Share(share) | Target::ShareUnderOverload(share) => format!("≤ {share}"),
            Target::Fastest => "≤ 1 of the faster peer".into(),
            Target::Faster(times) => format!("≥ {times}×"),
            Target::AtMost(limit) => format!("≤ {limit} {unit}"),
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

    fn series(name: &str, runs: &[f64], lost: u64) -> Series {
        Series::new(
            name,
            runs.iter()
                .map(|&run| (run, Some(Tally { kept: 99, lost }))),
        )
    }

    fn against(ours: &Series, peers: &[Series], target: Target) -> String {
        let (measure, unit) = ("Cost", "ns");
        Row {
            measure,
            unit,
            ours,
            peers,
            target,
        }
        .to_string()
    }

    fn row(ours: [f64; 3], lost: u64, target: Target) -> String {
        let perf = series("perf", &[200.0, 900.0, 100.0], 0);
        against(&series("", &ours, lost), &[perf], target)
    }

    #[test]
    fn a_row_sets_medians_against_the_target_and_pairs_the_rounds() {
        assert_eq!(
            row([80.0, 360.0, 40.0], 0, Target::Share(0.5)),
            "| Cost | 80.0 ns (60.0 to 220), lost none | perf: 200 ns (150 to 550), lost none | 0.400 (0.400 to 0.400) | ≤ 0.5 | met |"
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

    #[test]
    fn a_failure_spoils_only_the_verdicts_that_rest_on_it() {
        let (ours, failed) = (series("", &[1.0], 0), series("bpftrace", &[], 0));
        let peers = [series("perf", &[4.0], 0), failed.clone()];
        let row = against(&ours, &peers, Target::Share(0.5));
        assert!(row.contains("<br>bpftrace: failed |") && row.ends_with("| met |"));
        assert!(against(&ours, &peers, Target::Fastest).ends_with("| **failed** |"));
        assert!(against(&failed, &peers, Target::Zero).ends_with("| **failed** |"));
    }

    #[test]
    fn a_cost_below_zero_meets_no_target() {
        assert!(row([-5.0; 3], 0, Target::Share(0.5)).ends_with("| **too noisy** |"));
    }

    #[test]
    fn a_quantile_lies_between_its_neighbours() {
        assert_eq!(quantile(&[30.0, 10.0, 20.0], 0.125), 12.5);
        assert_eq!(quantile(&[7.0], 0.1), 7.0);
    }
}
