//! Watches the side band for the processes in scope, and for the code that they map.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::host::process;
use crate::perfdata::{Record, wire};
use crate::threads::lock;

/// With more than this waiting, the processes' maps are read instead.
const MAX_NEW_MAPPINGS: usize = 1024;

/// A process has mapped a file's code.
pub struct NewMapping {
    pub pid: u32,
    pub range: Range<u64>,
    pub path: PathBuf,
    pub time_ns: u64,
}

/// Shared between the drain, which only records here, and the recording's thread.
#[derive(Clone, Default)]
pub struct MappingWatcher(Arc<Mutex<WatcherState>>);

#[derive(Default)]
struct WatcherState {
    watching: bool,
    /// For each process, its FORK records less its EXIT records, in whichever order they came. It
    /// lives until its last thread exits, which need not be the main one.
    threads: BTreeMap<u32, i64>,
    new_mappings: Vec<NewMapping>,
    incomplete: bool,
    wake: Option<Box<dyn Fn() + Send>>,
}

impl WatcherState {
    fn count_threads(&mut self, pid: u32, change: i64) {
        let count = self.threads.entry(pid).or_default();
        *count += change;
        if *count == 0 {
            self.threads.remove(&pid);
        }
    }
}

impl MappingWatcher {
    pub fn on_new_mapping(&self, wake: impl Fn() + Send + 'static) {
        lock(&self.0).wake = Some(Box::new(wake));
    }

    /// Takes a batch of the side band.
    pub fn observe(&self, batch: &[u8]) {
        let mut state = lock(&self.0);
        let was_pending = !state.new_mappings.is_empty();
        for record in wire::records(batch).filter_map(Record::side_band) {
            match record {
                Record::Fork(task) => state.count_threads(task.pid as u32, 1),
                Record::Exit(task) => state.count_threads(task.pid as u32, -1),
                _ if !state.watching => {}
                Record::Mmap(mmap) if !mmap.is_executable() => {}
                Record::Mmap(_) if state.new_mappings.len() == MAX_NEW_MAPPINGS => {
                    state.incomplete = true
                }
                // Memory with no file is `//anon` or `[name]`.
                Record::Mmap(mmap) if matches!(mmap.path, [b'/', next, ..] if *next != b'/') => {
                    let path = mmap.path.strip_suffix(b" (deleted)").unwrap_or(mmap.path);
                    state.new_mappings.push(NewMapping {
                        pid: mmap.pid as u32,
                        range: mmap.start..mmap.start.wrapping_add(mmap.len),
                        path: OsStr::from_bytes(path).into(),
                        time_ns: mmap.origin.time,
                    });
                }
                _ => {}
            }
        }
        let has_news = !was_pending && !state.new_mappings.is_empty();
        if has_news && let Some(wake) = &state.wake {
            wake();
        }
    }

    /// Hears that the side band has lost records.
    pub fn overflowed(&self) {
        let mut state = lock(&self.0);
        state.incomplete |= state.watching;
        state.threads.retain(|&pid, _| process::exists(pid));
    }

    /// Starts to note mappings. Until then a recording pays nothing for them.
    pub fn watch(&self) {
        lock(&self.0).watching = true;
    }

    /// The processes that the side band has seen start, and not end.
    pub fn children(&self) -> BTreeSet<u32> {
        let state = lock(&self.0);
        let running = state.threads.iter().filter(|&(_, &count)| count > 0);
        running.map(|(&pid, _)| pid).collect()
    }

    /// The mappings since the last call, and whether there were more than these.
    pub fn take(&self) -> (Vec<NewMapping>, bool) {
        let state = &mut *lock(&self.0);
        (
            std::mem::take(&mut state.new_mappings),
            std::mem::take(&mut state.incomplete),
        )
    }
}
