//! The unwind tables that are in the kernel, within their budget of memory.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use collector_ebpf::unwind::{FileKey, MAX_FILES};
use rustc_hash::FxHashMap;

use crate::kernel::bpf::{LoadedTable, UnwindMaps};

/// A table that was used this recently is not given up for another.
const IN_USE: Duration = Duration::from_secs(1);
/// The most changes of the kernel's map that wait for their grace period at once.
const MOST_CHANGES: usize = 64;

/// Equal for all copies of one build, which share a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct BuildIdentity(pub u64);

struct StoredTable {
    table: Arc<LoadedTable>,
    size: usize,
    loaded: Instant,
    /// When it was last seen to have been used.
    used: Option<Instant>,
}

struct StoredFile {
    build: BuildIdentity,
    /// The vDSO has none, and is never freed.
    inode: Option<u64>,
}

pub(super) struct TableStore {
    maps: Arc<UnwindMaps>,
    budget: usize,
    builds: FxHashMap<BuildIdentity, StoredTable>,
    files: FxHashMap<FileKey, StoredFile>,
    /// Each change of a map of maps waits for an RCU grace period, so each has a thread.
    changes: Vec<JoinHandle<()>>,
}

impl TableStore {
    pub fn new(maps: Arc<UnwindMaps>, budget: usize) -> Self {
        Self {
            maps,
            budget,
            builds: FxHashMap::default(),
            files: FxHashMap::default(),
            changes: Vec::new(),
        }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn count(&self) -> usize {
        self.builds.len()
    }

    pub fn bytes(&self) -> usize {
        self.builds.values().map(|stored| stored.size).sum()
    }

    pub fn has_room(&self, size: usize) -> bool {
        self.bytes() + size <= self.budget
    }

    pub fn is_under_half(&self) -> bool {
        self.bytes() < self.budget / 2 && self.files.len() < MAX_FILES / 2
    }

    pub fn has(&self, key: FileKey) -> bool {
        self.files.contains_key(&key)
    }

    pub fn has_build(&self, build: BuildIdentity) -> bool {
        self.builds.contains_key(&build)
    }

    pub fn add_build(&mut self, build: BuildIdentity, table: LoadedTable, size: usize) {
        let stored = StoredTable {
            table: Arc::new(table),
            size,
            loaded: Instant::now(),
            used: None,
        };
        self.builds.insert(build, stored);
    }

    pub fn add_file(
        &mut self,
        key: FileKey,
        inode: Option<u64>,
        build: BuildIdentity,
    ) -> Result<()> {
        ensure!(
            self.files.len() < MAX_FILES,
            "at most {MAX_FILES} files can have unwind tables"
        );
        let table = Arc::clone(&self.builds.get(&build).context("it has no table")?.table);
        self.change(move |maps| maps.publish(key, &table))?;
        self.files.insert(key, StoredFile { build, inode });
        Ok(())
    }

    fn change(
        &mut self,
        change: impl FnOnce(&UnwindMaps) -> std::io::Result<()> + Send + 'static,
    ) -> Result<()> {
        if self.changes.len() == MOST_CHANGES {
            self.settle();
        }
        let maps = Arc::clone(&self.maps);
        let warn = |error| log::warn!("cannot change the unwind tables: {error}");
        (self.changes)
            .push(thread::Builder::new().spawn(move || change(&maps).unwrap_or_else(warn))?);
        Ok(())
    }

    /// Waits until every change has taken effect.
    pub fn settle(&mut self) {
        self.changes.drain(..).for_each(|change| _ = change.join());
    }

    fn note_use(&mut self) {
        for stored in self
            .builds
            .values_mut()
            .filter(|stored| stored.table.take_used())
        {
            stored.used = Some(Instant::now());
        }
    }

    /// Frees the tables that were used least recently, if that makes room for `size` bytes.
    pub fn make_room(&mut self, size: usize) {
        let Some(mut lacking) = (self.bytes() + size).checked_sub(self.budget + 1) else {
            return;
        };
        self.note_use();
        let is_pinned =
            |build| (self.files.values()).any(|file| file.build == build && file.inode.is_none());
        let mut idle = Vec::from_iter(self.builds.iter().filter(|&(&build, stored)| {
            stored.used.is_none_or(|used| used.elapsed() >= IN_USE) && !is_pinned(build)
        }));
        idle.sort_by_key(|(_, stored)| (stored.used, stored.loaded));
        let mut evicted = Vec::new();
        for (&build, stored) in idle {
            evicted.push(build);
            match lacking.checked_sub(stored.size) {
                Some(rest) => lacking = rest,
                None => return self.remove_files(|file, _| evicted.contains(&file.build)),
            }
        }
    }

    /// Frees the tables that have been idle for `long`, but for those of files that are mapped.
    pub fn free_idle(&mut self, long: Duration, is_mapped: impl Fn(u64) -> bool) {
        self.note_use();
        let crowded = self.files.len() >= MAX_FILES / 2;
        self.remove_files(|file, stored| {
            let is_idle = stored.used.unwrap_or(stored.loaded).elapsed() >= long;
            // Copies of one busy build, as in containers that come and go, must not pile up.
            (is_idle || crowded) && file.inode.is_some_and(|inode| !is_mapped(inode))
        });
    }

    fn remove_files(&mut self, is_unwanted: impl Fn(&StoredFile, &StoredTable) -> bool) {
        let builds = &self.builds;
        let removed = self.files.extract_if(|_, file| {
            builds
                .get(&file.build)
                .is_some_and(|stored| is_unwanted(file, stored))
        });
        let keys = Vec::from_iter(removed.map(|(key, _)| key));
        // No key may be added and withdrawn at the same time.
        self.settle();
        for key in keys {
            if let Err(error) = self.change(move |maps| maps.withdraw(key)) {
                log::warn!("cannot free an unwind table: {error}");
            }
        }
        self.settle();
        let wanted = rustc_hash::FxHashSet::from_iter(self.files.values().map(|file| file.build));
        self.builds.retain(|build, _| wanted.contains(build));
    }
}
