//! Chooses the probed files to release. No record tells of an `munmap`, so it reads
//! `/proc/PID/maps`, and only when a file is obsolete or there are too many.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::ScopeMembers;
use crate::probes::{InodeId, OpenFile, ProbeFiles, ProbedProcess, SearchScope};

const INTERVAL: Duration = Duration::from_secs(1);
/// How many files stay probed though no target maps them, so that a program which runs again is
/// recorded from its first instruction.
const MOST_IDLE: usize = 16;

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

    /// The unmapped files that are obsolete, or beyond [`MOST_IDLE`]. Of the latter, those with no
    /// attached `sites` go first, and then the least recently mapped.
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
        current.retain(|file| !file.named);
        if std::mem::take(&mut self.has_new_file) && current.len() > MOST_IDLE {
            current.sort_by_key(|f| Reverse((sites.contains_key(&f.binary.id()), f.last_mapped)));
            let idle = self.unmapped_among(ids(&current).collect(), members);
            expired.extend(idle.into_iter().skip(MOST_IDLE));
        }
        self.last_scan = Instant::now();
        expired
    }

    /// Every unmapped file that could make room for another.
    pub fn all(&mut self, catalog: &ProbeFiles, members: &ScopeMembers) -> Vec<InodeId> {
        let files = catalog.open_files().filter(|file| {
            file.search != SearchScope::LeftOut && (!file.named || file.binary.is_obsolete())
        });
        self.unmapped_among(files.map(|file| file.binary.id()).collect(), members)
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
                _ => members.list_with_marked(),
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

fn ids(files: &[OpenFile]) -> impl Iterator<Item = InodeId> {
    files.iter().map(|file| file.binary.id())
}
