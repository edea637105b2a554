//! A copy of the side band for the main thread, which names the stacks in aggregation keys by it.
//!
//! It has a lock of its own, so that the main thread never waits for the output.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::watched_output::OutputBusy;
use crate::threads::lock;

/// The longest wait for a drain that a stalled output may be holding up.
const OUTPUT_PATIENCE: Duration = Duration::from_millis(500);
/// The longest wait for one that is only late, as on a crowded CPU. Keys stay unnamed after it.
const PATIENCE: Duration = Duration::from_secs(5);
const WAKE_INTERVAL: Duration = Duration::from_millis(50);

pub struct SideBandCopy {
    state: Mutex<CopyState>,
    round_ended: Condvar,
    output_busy: OutputBusy,
}

#[derive(Default)]
struct CopyState {
    is_wanted: bool,
    /// Processes whose mappings are needed, though no sample may mention them.
    wanted_pids: Vec<u32>,
    /// The records of whole rounds.
    records: Vec<u8>,
    rounds: u64,
    /// The writer has finished, or did not answer the last wait and has ended no round since.
    is_stopped: bool,
}

impl SideBandCopy {
    pub(super) fn new(output_busy: OutputBusy) -> Self {
        Self {
            state: Mutex::default(),
            round_ended: Condvar::new(),
            output_busy,
        }
    }

    /// Has the writer describe the kernel and the processes, and copy all that follows.
    pub fn start(&self) {
        lock(&self.state).is_wanted = true;
    }

    /// Waits until the copy has what the rings hold now, and the mappings of `pids`. `wake` starts
    /// a pass of the drain.
    pub fn catch_up(&self, pids: Vec<u32>, wake: impl Fn()) {
        lock(&self.state).wanted_pids = pids;
        self.wait_for_rings(wake);
    }

    /// Waits until the writer has had what the rings hold now, whether or not it copies that.
    pub fn wait_for_rings(&self, wake: impl Fn()) {
        let (mut state, start) = (lock(&self.state), Instant::now());
        // The present round's passes may have begun already.
        let wanted = state.rounds + 2;
        while state.rounds < wanted && !state.is_stopped {
            wake();
            let waited = self.round_ended.wait_timeout(state, WAKE_INTERVAL);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            let patience = match self.output_busy.is_set() {
                true => OUTPUT_PATIENCE,
                false => PATIENCE,
            };
            state.is_stopped |= state.rounds < wanted && start.elapsed() > patience;
        }
    }

    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.state).records)
    }

    /// For the writer: `None` until a copy is wanted, and then the processes to describe.
    pub(super) fn take_wanted(&self) -> Option<Vec<u32>> {
        let state = &mut *lock(&self.state);
        (state.is_wanted).then(|| std::mem::take(&mut state.wanted_pids))
    }

    pub(super) fn end_round(&self, records: Option<&mut Vec<u8>>, is_last: bool) {
        let mut state = lock(&self.state);
        if let Some(records) = records {
            state.records.append(records);
        }
        (state.rounds, state.is_stopped) = (state.rounds + 1, is_last);
        self.round_ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::capture::watched_output::WatchedOutput;
    use crate::output::Discard;

    /// How often a wait wakes a drain that never answers.
    fn wakes(copy: &SideBandCopy) -> u32 {
        let count = Cell::new(0);
        copy.wait_for_rings(|| count.set(count.get() + 1));
        count.get()
    }

    #[test]
    fn a_stalled_output_is_waited_for_briefly_and_once() {
        let busy = OutputBusy::default();
        let copy = SideBandCopy::new(busy.clone());
        WatchedOutput::new(Box::new(Discard), busy.clone()).call(|_| {
            assert!((1..=11).contains(&wakes(&copy)));
            assert_eq!(wakes(&copy), 0);
        });
        assert!(!busy.is_set());
    }

    #[test]
    fn a_late_drain_is_waited_for_longer_than_a_stalled_output() {
        const WAKES: usize = 13;
        let copy = &SideBandCopy::new(OutputBusy::default());
        let (wake, woken) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            let drain = scope.spawn(move || {
                let wakes = woken.iter().take(WAKES).count();
                (0..2).for_each(|_| copy.end_round(None, false));
                wakes
            });
            copy.wait_for_rings(move || _ = wake.send(()));
            assert_eq!(drain.join().unwrap(), WAKES);
        });
    }
}
