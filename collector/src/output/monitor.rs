//! The state of an output, for those who must not wait for it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::threads::lock;

/// Why an output takes no more records, for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputEnd {
    /// `--max-size` is reached.
    MaxSize,
    /// The pipe's reader has gone.
    Closed,
    /// The stream cannot go on. [`OutputMonitor::fault`] says why.
    Failed,
}

/// Never held across I/O, so reading it does not block.
#[derive(Clone, Debug, Default)]
pub struct OutputMonitor(Arc<MonitorState>);

#[derive(Debug, Default)]
struct MonitorState {
    bytes: AtomicU64,
    fault: Mutex<Option<String>>,
    ending: OnceLock<OutputEnd>,
}

impl OutputMonitor {
    /// The bytes written so far, to all files.
    pub fn bytes(&self) -> u64 {
        self.0.bytes.load(Ordering::Relaxed)
    }

    /// What is wrong at the moment.
    pub fn fault(&self) -> Option<String> {
        lock(&self.0.fault).clone()
    }

    /// Once this is set, the recording should stop.
    pub fn ended(&self) -> Option<OutputEnd> {
        self.0.ending.get().copied()
    }

    pub(super) fn count(&self, bytes: u64) {
        self.0.bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// How many more bytes `limit` allows.
    pub(super) fn room(&self, limit: Option<u64>) -> u64 {
        limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.bytes()))
    }

    /// Logs `fault`, unless it is the present one.
    pub(super) fn fail(&self, fault: String) {
        let previous = lock(&self.0.fault).replace(fault.clone());
        if previous.as_ref() != Some(&fault) {
            log::warn!("{fault}");
        }
    }

    pub(super) fn recover(&self) {
        let previous = lock(&self.0.fault).take();
        if previous.is_some() {
            log::info!("the output has recovered");
        }
    }

    pub(super) fn end(&self, ending: OutputEnd) {
        if self.0.ending.set(ending).is_ok() && ending == OutputEnd::MaxSize {
            log::info!("--max-size is reached: the recording stops");
        }
    }
}
