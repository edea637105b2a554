//! Chooses the probed files to release. No record tells of an `munmap`, so it reads
//! `/proc/PID/maps`, and only when a file is obsolete or a limit is near.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use super::ScopeMembers;
use crate::probes::{InodeId, ProbeFiles, ProbedProcess, ScannedFile, SearchScope};

const INTERVAL: Duration = Duration::from_secs(1);
/// How many unmapped files stay open with no site attached, for the rules that may come.
const MOST_WITHOUT_SITES: usize = 256;
/// Unmapped files leave this many descriptors free for all else, or a quarter of a low limit.
const SPARE_DESCRIPTORS: usize = 256;

pub struct UnmappedFileFinder {
    last_scan: Instant,
    has_new_file: bool,
    /// A process that mapped each file at the last scan. While it does, no other need be read.
    users: BTreeMap<InodeId, u32>,
}

impl UnmappedFileFinder {
    pub fn new() -> Self {
        Self {
            last_scan: Instant::now(),
            has_new_file: false,
            users: BTreeMap::new(),
        }
    }

    pub fn note_new_file(&mut self) {
        self.has_new_file = true;
    }

    pub fn is_due(&self) -> bool {
        self.last_scan.elapsed() >= INTERVAL
    }

    /// The unmapped files that are obsolete, or whose room is needed. Any other stays probed, so
    /// that a program which runs again is recorded from its first instruction.
    pub fn expired(
        &mut self,
        catalog: &ProbeFiles,
        members: &ScopeMembers,
        sites: &BTreeMap<InodeId, usize>,
    ) -> Vec<InodeId> {
        let (obsolete, mut current): (Vec<_>, Vec<_>) =
            (catalog.open_files()).partition(|file| file.binary.is_obsolete());
        let open = BTreeSet::from_iter(ids(&obsolete).chain(ids(&current)));
        self.users.retain(|file, _| open.contains(file));
        let mut expired = self.unmapped_among(ids(&obsolete).collect(), members);
        current.retain(|file| !catalog.is_named(file));
        if std::mem::take(&mut self.has_new_file) {
            current.sort_by_key(|f| (sites.contains_key(&f.binary.id()), f.last_mapped));
            let without_sites = ids(&current).filter(|id| !sites.contains_key(id)).count();
            let mut surplus = without_sites.saturating_sub(MOST_WITHOUT_SITES);
            let mut lacking = descriptors_lacking(0);
            if surplus + lacking > 0 {
                for file in self.unmapped_among(ids(&current).collect(), members) {
                    let sites = sites.get(&file).copied().unwrap_or(0);
                    if lacking > 0 || surplus > 0 && sites == 0 {
                        expired.push(file);
                        surplus = surplus.saturating_sub(1);
                        lacking = lacking.saturating_sub(1 + sites);
                    }
                }
            }
        }
        self.last_scan = Instant::now();
        expired
    }

    /// Every unmapped file that could make room for another: the obsolete ones, and then the
    /// least recently mapped.
    pub fn all(&mut self, catalog: &ProbeFiles, members: &ScopeMembers) -> Vec<InodeId> {
        let mut files = Vec::from_iter(catalog.open_files().filter(|file| {
            file.search != SearchScope::LeftOut
                && (!catalog.is_named(file) || file.binary.is_obsolete())
        }));
        files.sort_by_cached_key(|file| (!file.binary.is_obsolete(), file.last_mapped));
        self.unmapped_among(ids(&files).collect(), members)
    }

    /// Those of `files` that no target maps, in their order.
    fn unmapped_among(&mut self, mut files: Vec<InodeId>, members: &ScopeMembers) -> Vec<InodeId> {
        let mut read = BTreeSet::new();
        // The last listing finds the children that were forked while their parents were read.
        for round in 0..3 {
            let pids = match round {
                _ if files.is_empty() => break,
                0 => (files
                    .iter()
                    .filter_map(|file| self.users.get(file))
                    .copied())
                .collect(),
                _ => members.list(),
            };
            for pid in pids.into_iter().filter(|&pid| read.insert(pid)) {
                let mapped = ProbedProcess::new(&members.procfs.0, pid).maps_which(&files);
                // A process that we may no longer read is taken to have what it had.
                let mapped = mapped.unwrap_or_else(|_| {
                    let own = self.users.iter().filter(|&(_, &user)| user == pid);
                    own.map(|(&file, _)| file).collect()
                });
                files.retain(|file| !mapped.contains(file));
                self.users
                    .extend(mapped.into_iter().map(|file| (file, pid)));
                if files.is_empty() {
                    break;
                }
            }
        }
        files
    }
}

/// How many descriptors must be closed before `wanted` more leave the spare ones free.
pub fn descriptors_lacking(wanted: usize) -> usize {
    let limit = (getrlimit(Resource::Nofile).current).map_or(usize::MAX, |limit| limit as usize);
    // Even listing them takes one.
    let open = std::fs::read_dir("/proc/self/fd").map_or(limit, Iterator::count);
    let spare = SPARE_DESCRIPTORS.min(limit / 4);
    open.saturating_add(wanted + spare).saturating_sub(limit)
}

fn ids(files: &[&ScannedFile]) -> impl Iterator<Item = InodeId> {
    files.iter().map(|file| file.binary.id())
}
