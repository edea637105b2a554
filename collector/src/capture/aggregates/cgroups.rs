//! The names of cgroups and of their containers, by the cgroup's id.

use std::os::unix::ffi::OsStrExt;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::HostRoots;
use crate::host::cgroup::{self, CgroupHierarchy};

/// The container of a task that is in none.
const HOST: &str = "host";
/// The name of a cgroup that was removed before it was seen, or that our namespace hides.
const UNKNOWN: &[u8] = b"[unknown]";

pub(super) struct CgroupName {
    /// From the root of the hierarchy.
    pub path: Vec<u8>,
    pub container: Vec<u8>,
}

pub(super) struct CgroupNames {
    roots: HostRoots,
    known: FxHashMap<u64, CgroupName>,
    /// The ids that the last walk of the hierarchy found.
    present: FxHashSet<u64>,
    /// Whether that walk was made after the rows in hand were collected.
    is_fresh: bool,
    /// The ids that were gone at the last [`CgroupNames::retire`].
    gone: FxHashSet<u64>,
    has_warned: bool,
}

impl CgroupNames {
    pub fn new(roots: &HostRoots) -> Self {
        Self {
            roots: roots.clone(),
            known: FxHashMap::default(),
            present: FxHashSet::default(),
            is_fresh: false,
            gone: FxHashSet::default(),
            has_warned: false,
        }
    }

    /// Allows one more walk of the hierarchy, for the next id that is unknown.
    pub fn expire(&mut self) {
        self.is_fresh = false;
    }

    pub fn of(&mut self, id: u64) -> &CgroupName {
        if !self.is_fresh && !self.known.contains_key(&id) {
            self.walk();
        }
        self.known.entry(id).or_insert_with(|| CgroupName {
            path: UNKNOWN.into(),
            container: UNKNOWN.into(),
        })
    }

    pub fn walk(&mut self) {
        self.is_fresh = true;
        let cgroups = match CgroupHierarchy::find(&self.roots) {
            Ok(hierarchy) => hierarchy.all(),
            Err(_) if std::mem::replace(&mut self.has_warned, true) => return,
            Err(_) => {
                return log::warn!(
                    "cgroups and containers get no names, as no version 2 hierarchy is mounted at {}",
                    self.roots.sysfs.join("fs/cgroup").display()
                );
            }
        };
        self.present = cgroups.iter().map(|&(id, _)| id).collect();
        for (id, path) in cgroups {
            self.known.entry(id).or_insert_with(|| CgroupName {
                container: cgroup::container_of(&path).unwrap_or(HOST).into(),
                path: path.as_os_str().as_bytes().into(),
            });
        }
    }

    /// Forgets the cgroups that were gone at the last call already. Returns the names that remain.
    pub fn retire(&mut self) -> FxHashSet<&[u8]> {
        self.walk();
        let is_gone = |id: &u64| !self.present.contains(id);
        (self.known).retain(|id, _| !(is_gone(id) && self.gone.contains(id)));
        self.gone = self.known.keys().copied().filter(is_gone).collect();
        let names = self.known.values();
        (names.flat_map(|name| [&name.path[..], &name.container]))
            .chain([UNKNOWN])
            .collect()
    }
}
