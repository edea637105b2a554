//! Watches the side band for the processes in scope, and for the code that they map.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::perfdata::{Record, wire};
use crate::recorder::command::Bell;

/// With more than this waiting, the processes' maps are read instead.
const MOST_SIGHTINGS: usize = 1024;

/// A process has mapped a file's code.
pub struct Sighting {
    pub pid: u32,
    pub range: Range<u64>,
    pub path: PathBuf,
    pub time_ns: u64,
}

/// Shared between the drain, which only takes notes here, and the recording's thread.
#[derive(Clone, Default)]
pub struct Lookout(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    watching: bool,
    /// The processes that the side band has seen start, and not end.
    children: BTreeSet<u32>,
    sightings: Vec<Sighting>,
    overlooked: bool,
    bell: Option<Bell>,
}

impl Lookout {
    pub fn ring_on_news(&self, bell: Bell) {
        self.notes().bell = Some(bell);
    }

    /// Takes a batch of the side band.
    pub fn observe(&self, batch: &[u8]) {
        let mut notes = self.notes();
        let had_news = !notes.sightings.is_empty();
        for record in wire::records(batch).filter_map(Record::side_band) {
            match record {
                Record::Fork(task) if task.pid == task.tid => {
                    notes.children.insert(task.pid as u32);
                }
                Record::Exit(task) if task.pid == task.tid => {
                    notes.children.remove(&(task.pid as u32));
                }
                _ if !notes.watching => {}
                Record::Lost(_) => notes.overlooked = true,
                Record::Mmap(_) if notes.sightings.len() == MOST_SIGHTINGS => {
                    notes.overlooked = true
                }
                // Memory with no file is `//anon` or `[name]`.
                Record::Mmap(mmap) if matches!(mmap.path, [b'/', next, ..] if *next != b'/') => {
                    let path = mmap.path.strip_suffix(b" (deleted)").unwrap_or(mmap.path);
                    notes.sightings.push(Sighting {
                        pid: mmap.pid as u32,
                        range: mmap.start..mmap.start.wrapping_add(mmap.len),
                        path: OsStr::from_bytes(path).into(),
                        time_ns: mmap.origin.time,
                    });
                }
                _ => {}
            }
        }
        if let Some(bell) = notes
            .bell
            .as_ref()
            .filter(|_| !had_news && !notes.sightings.is_empty())
        {
            bell.ring();
        }
    }

    /// Starts to note mappings. Until then a recording pays nothing for them.
    pub fn watch(&self) {
        self.notes().watching = true;
    }

    pub fn children(&self) -> BTreeSet<u32> {
        self.notes().children.clone()
    }

    /// The mappings since the last call, and whether there were more than these.
    pub fn take(&self) -> (Vec<Sighting>, bool) {
        let notes = &mut *self.notes();
        (
            std::mem::take(&mut notes.sightings),
            std::mem::take(&mut notes.overlooked),
        )
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
