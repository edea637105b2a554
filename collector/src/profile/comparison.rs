//! Comparing two profiles: which events and functions are the same, and which changes are noise.

use std::sync::Mutex;
use std::{panic, thread};

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashSet;

use super::frames::Frame;
use super::stacks::{Profile, ProfileOptions, Stack, Weight, percent};
use crate::perfdata::{EventDesc, Reader};
use crate::text::printable;

/// The chance, at most, that a comparison of like with like calls any change significant.
const FALSE_ALARMS: f64 = 0.01;
/// Compilers add these, and a number, to their copies and pieces of a function.
const CLONE_SUFFIXES: [&str; 5] = ["isra", "constprop", "part", "llvm", "lto_priv"];

/// The old and the new profile, read side by side if a thread can be spawned.
pub fn read_both(
    [old, new]: [&mut Reader; 2],
    [mut of_old, mut of_new]: [ProfileOptions; 2],
) -> Result<[Profile; 2]> {
    of_old.symbols.shared_kallsyms = Some(Default::default());
    of_new.symbols.shared_kallsyms = of_old.symbols.shared_kallsyms.clone();
    let job = Mutex::new(Some((old, of_old)));
    let read_old = || {
        let (reader, options) = job.lock().ok()?.take()?;
        Some(Profile::read(reader, options))
    };
    thread::scope(|scope| {
        let thread = (thread::Builder::new().name("base".into())).spawn_scoped(scope, read_old);
        let new = Profile::read(new, of_new);
        let old = match thread {
            Ok(thread) => thread.join().unwrap_or_else(|it| panic::resume_unwind(it)),
            Err(_) => read_old(),
        };
        Ok([old.context("the old recording was not read")??, new?])
    })
}

/// Some samples of one profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleSum {
    pub weight: Weight,
    squared_periods: f64,
}

impl SampleSum {
    pub fn of(stack: &Stack) -> Self {
        Self {
            weight: stack.weight,
            squared_periods: stack.squared_periods,
        }
    }

    /// As if every sample had the period 1.
    pub fn unweighted(self) -> Self {
        let samples = self.weight.samples;
        Self {
            weight: Weight {
                period: samples,
                samples,
            },
            squared_periods: samples as f64,
        }
    }
}

impl std::ops::AddAssign for SampleSum {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.squared_periods += other.squared_periods;
    }
}

/// How a share differs between two profiles. All figures are percentages of a whole profile.
#[derive(Clone, Copy, Debug)]
pub struct ShareChange {
    /// The old and the new.
    pub shares: [f64; 2],
    /// The largest change that sampling alone would explain.
    pub noise: f64,
}

impl ShareChange {
    /// `parts` and `wholes` are the old and the new. The more `comparisons` are made, the larger is
    /// the luckiest of them, so the noise allows for their number (Bonferroni's correction).
    pub fn new(parts: [SampleSum; 2], wholes: [SampleSum; 2], comparisons: usize) -> Self {
        let sides = [0, 1].map(|side| (parts[side], wholes[side]));
        let shares = sides.map(|(part, whole)| percent(part.weight.period, whole.weight.period));
        let samples = wholes.map(|whole| whole.weight.samples as f64);
        let pooled = (shares[0] * samples[0] + shares[1] * samples[1])
            / (100.0 * (samples[0] + samples[1]).max(1.0));
        let variance = |side: usize| {
            let ((part, whole), share) = (sides[side], shares[side] / 100.0);
            let others = (whole.squared_periods - part.squared_periods).max(0.0);
            let own = (1.0 - share).powi(2) * part.squared_periods + share.powi(2) * others;
            // A share of no samples has no variance of its own, and is no surer for that.
            let expected = pooled * (1.0 - pooled) * whole.squared_periods;
            own.max(expected) / (whole.weight.period.max(1) as f64).powi(2)
        };
        // A normal variable is beyond z deviations with a chance below 2 exp(-z² / 2).
        let deviations = (2.0 * (2.0 * comparisons.max(1) as f64 / FALSE_ALARMS).ln()).sqrt();
        Self {
            shares,
            noise: 100.0 * deviations * (variance(0) + variance(1)).sqrt(),
        }
    }

    pub fn change(&self) -> f64 {
        self.shares[1] - self.shares[0]
    }

    pub fn is_significant(&self) -> bool {
        self.change().abs() > self.noise
    }
}

/// A profile and the events of its recording.
#[derive(Clone, Copy)]
pub struct EventProfile<'a> {
    pub profile: &'a Profile,
    pub events: &'a [EventDesc],
}

impl EventProfile<'_> {
    /// The events that have samples.
    pub fn sampled(&self) -> Vec<usize> {
        let has_samples = |&event: &usize| self.profile.total(event).samples > 0;
        (0..self.events.len()).filter(has_samples).collect()
    }

    fn why_empty(&self, side: &str) -> String {
        let window = self.profile.options().only.time.as_ref();
        let within = window.map_or(String::new(), |it| {
            format!(" in its window of time{}", it.hint)
        });
        format!("the {side} recording has no samples to compare{within}")
    }

    fn names(&self, events: &[usize]) -> String {
        let names: Vec<&str> = events.iter().map(|&e| &*self.events[e].name).collect();
        let more = if names.len() > 5 { ", …" } else { "" };
        printable(names[..names.len().min(5)].join(", ").as_bytes()).into_owned() + more
    }
}

/// The old and the new index of each event that has samples in both, by name. If each has only one,
/// those are compared whatever they are called.
pub fn pair_events([old, new]: [EventProfile; 2]) -> Result<Vec<[usize; 2]>> {
    let (mut only_old, mut only_new, mut pairs) = (old.sampled(), Vec::new(), Vec::new());
    for event in new.sampled() {
        let is_namesake = |&other: &usize| old.events[other].name == new.events[event].name;
        match only_old.iter().position(is_namesake) {
            Some(at) => pairs.push([only_old.remove(at), event]),
            None => only_new.push(event),
        }
    }
    let names = [("old", old.names(&only_old)), ("new", new.names(&only_new))];
    let [(_, of_old), (_, of_new)] = &names;
    match (&only_old[..], &only_new[..]) {
        _ if !pairs.is_empty() => {
            for (side, names) in names.iter().filter(|(_, names)| !names.is_empty()) {
                log::warn!("only the {side} recording has samples of {names}");
            }
        }
        ([], _) => bail!(old.why_empty("old")),
        (_, []) => bail!(new.why_empty("new")),
        (&[old], &[new]) => {
            log::warn!("the events differ: {of_old} is compared with {of_new}");
            pairs.push([old, new]);
        }
        _ => bail!("the recordings share no event: the old has {of_old}, and the new has {of_new}"),
    }
    Ok(pairs)
}

/// Names frames so that the same function has the same name in two builds.
pub struct MatchingNames<'a> {
    /// The names of the modules that both profiles have.
    shared: FxHashSet<&'a str>,
}

impl<'a> MatchingNames<'a> {
    pub fn new(profiles: [&'a Profile; 2]) -> Self {
        let [old, new] = profiles.map(|Profile { symbols, .. }| {
            FxHashSet::from_iter(symbols.modules().map(|id| symbols.module(id).name()))
        });
        Self {
            shared: &old & &new,
        }
    }

    /// Code with no symbol goes by its module. A program that only one side has may be renamed.
    pub fn of(&self, frame: &Frame, profile: &Profile) -> String {
        let module = profile.symbols.module(frame.module).name();
        match frame.name(&profile.symbols) {
            Some(name) => without_build_marks(name).into(),
            None if module.starts_with("[JIT]") => "[JIT]".into(),
            None if module.starts_with('[') => module.into(),
            None if is_library(module) || self.shared.contains(module) => format!("[{module}]"),
            None => "[program]".into(),
        }
    }
}

/// Whether a module of this name is no program: a shared object, or code with no file.
pub fn is_library(module: &str) -> bool {
    module.starts_with('[') || module.ends_with(".so") || module.contains(".so.")
}

/// `read` from `read@@GLIBC_2.2.5`.
pub fn without_version(name: &str) -> &str {
    name.split_once("@@").map_or(name, |(name, _)| name)
}

/// `parse` from `parse.constprop.0.isra.1`.
fn without_build_marks(name: &str) -> &str {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_digit());
    let mut name = without_version(name);
    loop {
        let (stem, numbered) = match name.rsplit_once('.') {
            Some((stem, number)) if is_number(number) => (stem, true),
            _ => (name, false),
        };
        match stem.rsplit_once('.') {
            Some((stem, "cold" | "localalias")) => name = stem,
            // Go's `main.part` is a function of its own.
            Some((stem, mark)) if numbered && CLONE_SUFFIXES.contains(&mark) => name = stem,
            _ => return name,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    /// The samples in each function, of `count` that fall by `odds`.
    fn draw(rng: &mut TestRng, odds: &[u64], count: usize, longest: u64) -> Vec<SampleSum> {
        let mut sums = vec![SampleSum::default(); odds.len()];
        let all: u64 = odds.iter().sum();
        for _ in 0..count {
            let (mut left, period) = (rng.next_u64() % all, 1 << (rng.next_u64() % longest));
            let is_hit = |odds: &u64| left.checked_sub(*odds).map(|it| left = it).is_none();
            sums[odds.iter().position(is_hit).unwrap()] += SampleSum {
                weight: Weight { period, samples: 1 },
                squared_periods: (period as f64).powi(2),
            };
        }
        sums
    }

    fn significant(old: &[SampleSum], new: &[SampleSum]) -> Vec<usize> {
        let wholes = [old, new].map(|sums| {
            let mut whole = SampleSum::default();
            sums.iter().for_each(|&sum| whole += sum);
            whole
        });
        let is =
            |&at: &usize| ShareChange::new([old[at], new[at]], wholes, old.len()).is_significant();
        (0..old.len()).filter(is).collect()
    }

    #[test]
    fn like_runs_of_any_length_differ_by_noise_and_a_doubling_does_not() {
        let mut rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let odds: Vec<u64> = (1..=30).map(|rank| 10_000 / (rank * rank)).collect();
        let mut alarms = 0;
        for trial in 0..300 {
            // Every second trial has periods that vary a thousandfold, as those of spans do.
            let (count, longest) = ([20, 300, 1500][trial % 3], [1, 11][trial % 2]);
            let old = draw(&mut rng, &odds, count, longest);
            let new = draw(&mut rng, &odds, 1500, longest);
            alarms += usize::from(!significant(&old, &new).is_empty());
        }
        assert!(alarms <= 3, "{alarms}");
        let mut slower = odds.clone();
        slower[2] *= 2;
        let (old, new) = (
            draw(&mut rng, &odds, 5000, 1),
            draw(&mut rng, &slower, 9000, 1),
        );
        assert!(significant(&old, &new).contains(&2));
    }

    #[test]
    fn a_compilers_copies_of_a_function_have_its_name() {
        for name in ["f.constprop.0.isra.12", "f.cold", "f.llvm.93", "f@@V_2"] {
            assert_eq!(without_build_marks(name), "f");
        }
        for name in ["main.part", "main.init.0", "f@plt"] {
            assert_eq!(without_build_marks(name), name);
        }
    }
}
