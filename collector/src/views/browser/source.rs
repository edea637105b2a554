//! The profile that is shown, and the clock of its intervals if it is live.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::perfdata::{EventDesc, Lost, Metadata, Record, Sample};
use crate::profile::{HISTORY, RecentProfile, RecordSink, SortKey, check_keys};
use crate::threads::lock;
use crate::views::report::{ReportOptions, profile_options, sort_keys};

/// The sort keys that the browser offers, after those that it starts with.
pub const OTHER_SORTS: [&[SortKey]; 6] = [
    &[SortKey::Comm, SortKey::Dso, SortKey::Symbol],
    &[SortKey::Dso, SortKey::Symbol],
    &[SortKey::Pid, SortKey::Dso, SortKey::Symbol],
    &[SortKey::Dso],
    &[SortKey::Comm],
    &[SortKey::Pid],
];

/// Whether samples are coming in, or since when they are not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FeedState {
    File,
    Live,
    Frozen(Instant),
    Ended(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Viewer {
    /// It also needs [`OTHER_SORTS`], and may miss intervals.
    Browser,
    /// They show every interval.
    Tables,
}

pub struct ProfileSource {
    pub recent: RecentProfile,
    pub options: ReportOptions,
    /// The sort keys that the options ask for.
    pub keys: Vec<SortKey>,
    pub state: FeedState,
    /// How many intervals are shown together.
    pub history: usize,
    interval: Duration,
    due: Instant,
    viewer: Viewer,
}

impl ProfileSource {
    pub fn new(
        metadata: &Metadata,
        events: &[EventDesc],
        options: &ReportOptions,
        viewer: Viewer,
    ) -> Result<Self> {
        let options = options.for_events(events)?;
        let keys = sort_keys(&options, events);
        check_keys(&keys, events)?;
        let mut kept = keys.clone();
        for key in OTHER_SORTS.concat() {
            if viewer == Viewer::Browser && !kept.contains(&key) {
                kept.push(key);
            }
        }
        Ok(Self {
            recent: RecentProfile::new(profile_options(&kept, true, &options), metadata, events),
            options,
            keys,
            state: FeedState::File,
            history: HISTORY,
            interval: Duration::ZERO,
            due: Instant::now(),
            viewer,
        })
    }

    /// Starts the first interval.
    pub fn live(self, interval: Duration, history: usize) -> Self {
        Self {
            state: FeedState::Live,
            due: Instant::now() + interval,
            interval,
            history,
            ..self
        }
    }

    /// How long the present interval has left, if there is one.
    pub fn remaining(&self) -> Option<Duration> {
        (self.state == FeedState::Live).then(|| self.due.saturating_duration_since(Instant::now()))
    }

    /// The time that the samples are from, if they are live.
    pub fn length(&self) -> Option<Duration> {
        match self.state {
            FeedState::File => None,
            FeedState::Live => Some(self.recent.length(Instant::now())),
            FeedState::Frozen(since) | FeedState::Ended(since) => Some(self.recent.length(since)),
        }
    }

    /// Ends the present interval, and gives what `show` makes of the profile then.
    pub fn end_interval<T>(&mut self, show: impl FnOnce(&mut Self) -> T) -> T {
        let now = Instant::now();
        self.recent.end_interval(self.history, now);
        let shown = show(self);
        self.recent.restart_if_grown();
        self.due += self.interval;
        if self.due <= now {
            self.due = now + self.interval;
        }
        shown
    }

    /// Keeps the profile as it is, or starts again with an empty one.
    pub fn toggle_frozen(&mut self) {
        let now = Instant::now();
        match self.state {
            FeedState::Live => self.state = FeedState::Frozen(now),
            FeedState::Frozen(_) => {
                self.recent.end_interval(0, now);
                (self.state, self.due) = (FeedState::Live, now + self.interval);
            }
            FeedState::File | FeedState::Ended(_) => {}
        }
    }

    /// No more records will come.
    pub fn end(&mut self) {
        self.state = FeedState::Ended(match self.state {
            FeedState::Frozen(since) => since,
            _ => Instant::now(),
        });
    }

    /// Keeps memory flat while the view waits for its terminal.
    fn expire_if_unseen(&mut self) {
        let is_stuck = self.due.elapsed() > self.interval.max(Duration::from_secs(1));
        if self.viewer == Viewer::Browser && self.state == FeedState::Live && is_stuck {
            self.end_interval(|_| ());
        }
    }
}

/// A source that one thread feeds and another shows.
#[derive(Clone)]
pub struct SharedSource(Arc<Mutex<ProfileSource>>);

impl SharedSource {
    pub fn new(source: ProfileSource) -> Self {
        Self(Arc::new(Mutex::new(source)))
    }

    pub fn lock(&self) -> MutexGuard<'_, ProfileSource> {
        lock(&self.0)
    }
}

impl RecordSink for SharedSource {
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        let mut source = self.lock();
        match source.state {
            FeedState::Frozen(_) => Ok(()),
            _ => source.recent.sample(sample),
        }
    }

    fn side_band(&mut self, record: &Record) -> Result<()> {
        self.lock().recent.side_band(record)
    }

    fn lost(&mut self, lost: Lost, events: &[EventDesc]) -> Result<()> {
        self.lock().recent.lost(lost, events)
    }

    fn described(&mut self, events: &[EventDesc]) {
        self.lock().recent.described(events);
    }

    fn idle(&mut self) -> io::Result<()> {
        self.lock().expire_if_unseen();
        Ok(())
    }
}
