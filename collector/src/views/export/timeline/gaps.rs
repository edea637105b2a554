//! Where events were lost.
//!
//! `PERF_RECORD_LOST` has no time but its own, and comes once samples flow again. The loss is
//! therefore placed in the silence (a time without samples on its CPU) before that notice.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::perfetto::{EventArguments, PerfettoTrace, TrackId};
use crate::perfdata::SampleIdTrailer;

/// How long after a silence our recorder may report it, having drained its rings first.
const REPORTED_WITHIN_NS: u64 = 50_000_000;

#[derive(Default)]
struct CpuSilences {
    /// The time of the last sample, or the end of the last gap.
    last_seen: Option<u64>,
    /// The recent stretches without a sample, less those that a later one is as long as.
    longest: VecDeque<Range<u64>>,
}

impl CpuSilences {
    fn saw(&mut self, time: u64) {
        let start = self.last_seen.unwrap_or(time);
        let end = *self.last_seen.insert(time.max(start));
        let is_stale = |old: &mut Range<u64>| end - old.end > REPORTED_WITHIN_NS;
        while self.longest.pop_front_if(is_stale).is_some() {}
        while self
            .longest
            .pop_back_if(|old| old.end - old.start <= end - start)
            .is_some()
        {}
        self.longest.push_back(start..end);
    }

    /// From the start of the longest silence that the notice can be about, until the notice.
    fn gap(&mut self, notice: &SampleIdTrailer) -> Range<u64> {
        // The kernel's notice names a task, and comes with the first sample that fits again.
        let since = self.last_seen.filter(|_| notice.tid != -1).unwrap_or(0);
        self.saw(notice.time);
        let end = self.last_seen.unwrap_or(notice.time);
        let silence = self.longest.drain(..).find(|silence| silence.end >= since);
        silence.map_or(end, |silence| silence.start)..end
    }
}

/// By CPU, which a recording may not name.
#[derive(Default)]
pub struct LossIntervals {
    silences: BTreeMap<Option<u32>, CpuSilences>,
    tracks: BTreeMap<Option<u32>, TrackId>,
}

impl LossIntervals {
    pub fn saw(&mut self, cpu: Option<u32>, time: u64) {
        self.silences.entry(cpu).or_default().saw(time);
    }

    pub fn mark(
        &mut self,
        trace: &mut PerfettoTrace,
        cpu: Option<u32>,
        notice: &SampleIdTrailer,
        arguments: &EventArguments,
    ) {
        let track = *self.tracks.entry(cpu).or_insert_with(|| {
            let track = trace.new_track();
            let place = cpu.map_or(String::new(), |cpu| format!(", CPU {cpu}"));
            trace.describe_plain(track, &format!("Lost events{place}"));
            track
        });
        let gap = self.silences.entry(cpu).or_default().gap(notice);
        let label = trace.label("lost events");
        trace.slice(gap, track, label, arguments);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn gap(samples: &[u64], tid: i32, time: u64) -> Range<u64> {
        let mut silences = CpuSilences::default();
        samples.iter().for_each(|ms| silences.saw(ms * MS));
        let gap = silences.gap(&SampleIdTrailer::new(0, tid, time * MS));
        gap.start / MS..gap.end / MS
    }

    #[test]
    fn the_kernels_notice_is_about_the_silence_next_to_it() {
        assert_eq!(gap(&[0, 900, 901, 910], 7, 911), 901..911);
        assert_eq!(gap(&[0, 900, 901], 7, 910), 901..910);
        assert_eq!(gap(&[], 7, 5), 5..5);
    }

    #[test]
    fn ours_is_about_the_longest_recent_silence() {
        assert_eq!(gap(&[0, 900, 930, 990, 991, 992], -1, 993), 930..993);
    }
}
