//! Makes sure that the file names every cgroup that its samples mention, and no other.

use std::sync::Arc;

use bytes::BytesMut;
use rustc_hash::FxHashMap;

use super::cgroup_names::SharedCgroupNames;
use crate::perfdata::wire::{self, kind};
use crate::perfdata::{CgroupName, Record};
use crate::threads::lock;

#[derive(Default)]
struct DescribedCgroup {
    /// What the file has.
    name: Option<Arc<CgroupName>>,
    /// The last pass in which that was compared with what is known.
    checked: u64,
}

pub struct CgroupTracker {
    names: SharedCgroupNames,
    described: FxHashMap<u64, DescribedCgroup>,
    pass: u64,
    sweeps_seen: u64,
}

impl CgroupTracker {
    pub fn new(names: SharedCgroupNames) -> Self {
        Self {
            names,
            described: FxHashMap::default(),
            pass: 1,
            sweeps_seen: 0,
        }
    }

    /// Learns of the cgroups that have been made, which may be gone before their samples are read.
    pub fn observe(&mut self, side_band: &[u8]) {
        for record in wire::records(side_band).filter(|it| wire::kind_of(it) == kind::CGROUP) {
            if let Some(Record::Cgroup(made)) = Record::side_band(record) {
                lock(&self.names).observe(&made);
            }
        }
    }

    /// Call it for a sample's cgroup and thread before the sample is written.
    pub fn describe(&mut self, id: u64, tid: u32, out: &mut BytesMut) {
        let described = self.described.entry(id).or_default();
        if std::mem::replace(&mut described.checked, self.pass) == self.pass {
            return;
        }
        let name = lock(&self.names).of(id, Some(tid));
        if described.name.as_ref() != Some(&name) {
            name.encode(id, out);
            described.name = Some(name);
        }
    }

    /// Retires the ids that have been forgotten, so that no later file names them.
    pub fn end_pass(&mut self, out: &mut BytesMut) {
        self.pass += 1;
        let mut names = lock(&self.names);
        names.expire();
        let sweeps = names.sweep_if_due();
        if std::mem::replace(&mut self.sweeps_seen, sweeps) != sweeps {
            for (id, _) in self.described.extract_if(|&id, _| !names.knows(id)) {
                CgroupName::default().encode(id, out);
            }
        }
    }

    /// Has every cgroup described again, because records did not reach the file.
    pub fn forget(&mut self) {
        (self.described.values_mut()).for_each(|it| *it = DescribedCgroup::default());
    }
}
