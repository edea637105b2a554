//! A copy of the side band for the main thread, which names the stacks in aggregation keys by it.
//!
//! It has a lock of its own, so that the main thread never waits for the output.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::threads::lock;

/// The longest wait for a drain that a stalled output may be holding up.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct SideBandCopy {
    state: Mutex<CopyState>,
    round_ended: Condvar,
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
            let waited = self.round_ended.wait_timeout(state, PATIENCE / 10);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.is_stopped |= start.elapsed() > PATIENCE;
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
