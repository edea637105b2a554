//! A profile of the last few intervals, which takes the same memory however long it is fed.

use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::records::{RecordSink, SampleSelection, admits};
use super::stacks::{Profile, ProfileOptions, Weight};
use crate::perfdata::{EventDesc, LossTotals, Lost, Metadata, Record, Sample};
use crate::symbols::SymbolId;

/// The most intervals that are kept.
pub const HISTORY: usize = 5;
/// The bytes by which the tables of names may grow, beyond doubling, before they are made anew.
const SLACK: usize = if cfg!(test) { 64 << 10 } else { 8 << 20 };

/// What a weight was when each of the last intervals ended, the oldest first.
#[derive(Clone, Copy, Default)]
struct PastWeights([Weight; HISTORY + 1]);

impl PastWeights {
    /// Ends an interval, and takes out of `weight` all but the last `kept` ones.
    fn end_interval(&mut self, weight: &mut Weight, kept: usize) {
        self.0.rotate_left(1);
        self.0[HISTORY] = *weight;
        let expired = self.0[HISTORY - kept];
        for weight in self.0.iter_mut().chain([weight]) {
            weight.period = weight.period.saturating_sub(expired.period);
            weight.samples = weight.samples.saturating_sub(expired.samples);
        }
    }
}

/// A [`Profile`], and its samples by instruction. Until an interval is ended, it forgets nothing.
pub struct RecentProfile {
    pub profile: Profile,
    pub events: Vec<EventDesc>,
    /// Since the start.
    pub losses: LossTotals,
    only: SampleSelection,
    /// By function, event and address. As frames, addresses would multiply the stacks.
    instructions: FxHashMap<(SymbolId, usize, u64), (Weight, PastWeights)>,
    past_stacks: Vec<PastWeights>,
    past_totals: Vec<PastWeights>,
    /// When each of the last intervals ended, but not before the oldest one that is kept began.
    ends: [Instant; HISTORY + 1],
    /// The intervals since the tables of names were made, and their size after the first few.
    age: usize,
    usual_size: usize,
}

impl RecordSink for RecentProfile {
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        // A view may look before `described` has brought a new event. Those between have no samples.
        if sample.event >= self.events.len() {
            let mut event = sample.desc.clone();
            event.group = None;
            self.events.resize(sample.event + 1, event);
        }
        self.profile.sample(sample)?;
        let (only, symbols) = (&self.only, &mut self.profile.symbols);
        let is_wanted = only.is_in_view(sample)
            && only.takes_ids(sample)
            && (only.comms.is_empty() || admits(&only.comms, &*symbols.tasks().name(sample.tid)));
        if let Some(at) = is_wanted.then(|| symbols.sample(sample))
            && let Some(symbol) = at.symbol
        {
            let key = (symbol, sample.event, at.address);
            self.instructions.entry(key).or_default().0 += Weight {
                period: sample.period,
                samples: 1,
            };
        }
        Ok(())
    }

    fn side_band(&mut self, record: &Record) -> Result<()> {
        self.profile.side_band(record)
    }

    fn lost(&mut self, lost: Lost, _: &[EventDesc]) -> Result<()> {
        self.losses.add(&lost);
        Ok(())
    }

    fn described(&mut self, events: &[EventDesc]) {
        self.events = events.to_vec();
    }
}

impl RecentProfile {
    pub fn new(options: ProfileOptions, metadata: &Metadata, events: &[EventDesc]) -> Self {
        Self {
            only: options.only.clone(),
            profile: Profile::new(options, metadata),
            events: events.to_vec(),
            losses: LossTotals::default(),
            instructions: FxHashMap::default(),
            past_stacks: Vec::new(),
            past_totals: Vec::new(),
            ends: [Instant::now(); HISTORY + 1],
            age: 0,
            usual_size: 0,
        }
    }

    /// How long before `now` the oldest interval that is kept began.
    pub fn length(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.ends[0])
    }

    /// The samples of `event` in `function`, in the order of their addresses.
    pub fn instructions(&self, function: SymbolId, event: usize) -> Vec<(u64, Weight)> {
        let all = self.instructions.iter();
        let here = all.filter(|&(key, _)| (key.0, key.1) == (function, event));
        let mut weights = Vec::from_iter(here.map(|(key, &(weight, _))| (key.2, weight)));
        weights.sort_unstable_by_key(|&(address, _)| address);
        weights
    }

    /// Ends an interval, and forgets the samples of all but the last `kept`, up to [`HISTORY`].
    pub fn end_interval(&mut self, kept: usize, now: Instant) {
        self.ends.rotate_left(1);
        self.ends[HISTORY] = now;
        let start = self.ends[HISTORY - kept];
        self.ends[..HISTORY - kept].fill(start);
        self.age += 1;

        self.instructions.retain(|_, (weight, past)| {
            past.end_interval(weight, kept);
            weight.samples > 0
        });
        for (event, total) in self.profile.totals_mut().enumerate() {
            if event == self.past_totals.len() {
                self.past_totals.push(PastWeights::default());
            }
            self.past_totals[event].end_interval(total, kept);
        }
        let mut before = std::mem::take(&mut self.past_stacks).into_iter();
        self.profile.retain_stacks(|weight| {
            let mut past = before.next().unwrap_or_default();
            past.end_interval(weight, kept);
            self.past_stacks
                .extend((weight.samples > 0).then_some(past));
            weight.samples > 0
        });
    }

    /// Frames, labels and symbols are numbered densely, so none can be freed alone. Once tasks and
    /// binaries that are gone may be the most of them, this starts again with no samples and none of
    /// those. Call it when an interval has ended and been shown.
    pub fn restart_if_grown(&mut self) {
        let size = self.profile.size_of_names();
        if self.age <= HISTORY {
            self.usual_size = size;
        } else if size > 2 * self.usual_size + SLACK {
            self.end_interval(0, self.ends[HISTORY]);
            self.profile.forget_names();
            self.age = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::testing::{child, mmap, seeded};
    use crate::perfdata::{Attr, CpuMode};
    use crate::profile::{KeyValue, SortKey};

    fn by_thread() -> RecentProfile {
        let options = ProfileOptions {
            labels: vec![SortKey::Pid],
            leaf: true,
            ..ProfileOptions::default()
        };
        let event = EventDesc::new("cycles", Attr::new(0, 0), vec![1]);
        RecentProfile::new(options, &Metadata::default(), &[event])
    }

    fn hit(recent: &mut RecentProfile, tid: i32, period: u64) {
        let event = recent.events[0].clone();
        let mut sample = Sample::parse(&[0; 8], 0, &event).unwrap();
        (sample.pid, sample.tid, sample.period) = (tid, tid, period);
        (sample.ip, sample.mode) = (0x1000, CpuMode::User);
        recent.sample(&sample).unwrap();
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 50, ..seeded() })]

        #[test]
        fn it_holds_exactly_the_samples_of_the_intervals_that_are_kept(
            intervals in vec((vec((1..6, 1..1000_u64), 0..8), 0..=HISTORY), 1..20),
        ) {
            let (mut recent, mut held) = (by_thread(), Vec::new());
            for (samples, kept) in intervals {
                samples.iter().for_each(|&(tid, period)| hit(&mut recent, tid, period));
                recent.end_interval(kept, Instant::now());
                held.push(samples);
                held.drain(..held.len().saturating_sub(kept));

                let mut expected = FxHashMap::<i32, Weight>::default();
                for &(tid, period) in held.iter().flatten() {
                    *expected.entry(tid).or_default() += Weight { period, samples: 1 };
                }
                let profile = &recent.profile;
                let found = FxHashMap::from_iter(profile.stacks().iter().map(|stack| {
                    match profile.values[stack.labels().next().unwrap()] {
                        KeyValue::Task { id, .. } => (id, stack.weight),
                        _ => unreachable!(),
                    }
                }));
                prop_assert_eq!(profile.total(0).samples as usize, held.concat().len());
                prop_assert_eq!(found, expected);
            }
        }
    }

    #[test]
    fn processes_that_come_and_go_leave_nothing_behind() {
        let mut recent = by_thread();
        let (mut most_modules, mut most_stacks) = (0, 0);
        for pid in 1..=30_000 {
            let path = format!("[generated {pid}]");
            let mapping = mmap(pid, 0x1000, 0x1000, &path, 0);
            recent.side_band(&Record::Mmap(mapping)).unwrap();
            hit(&mut recent, pid, 1);
            recent.side_band(&Record::Exit(child(pid, 0))).unwrap();
            if pid % 100 == 0 {
                recent.end_interval(HISTORY, Instant::now());
                // The mappings outlive a restart.
                let (profile, stacks) = (&recent.profile, recent.profile.stacks());
                let last = &profile.frames()[stacks.last().unwrap().leaf.unwrap() as usize];
                assert_eq!(profile.symbols.module(last.module).path(), path);
                most_stacks = stacks.len().max(most_stacks);
                most_modules = profile.symbols.modules().count().max(most_modules);
                recent.restart_if_grown();
            }
        }
        assert_eq!(most_stacks, 100 * HISTORY);
        assert!(most_modules < 3000, "{most_modules}");
    }
}
