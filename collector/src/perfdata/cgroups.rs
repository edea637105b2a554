//! `PERF_RECORD_CGROUP`, which names the ids in `PERF_SAMPLE_CGROUP`.
//!
//! The kernel's record holds a path. Ours has three more strings after that path's NUL, where perf
//! does not look: the container, the pod and the namespace.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BytesMut;

use super::attr::sample;
use super::{SampleIdTrailer, encode};

/// One of the names of a cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupKey {
    Path,
    Container,
    Pod,
    /// The pod's, in Kubernetes.
    Namespace,
}

/// By [`CgroupKey`]. One that the cgroup lacks is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CgroupRecord<'a> {
    pub id: u64,
    /// With an empty path, the record says that no later sample has the id.
    pub names: [&'a [u8]; 4],
    pub origin: SampleIdTrailer,
}

impl<'a> CgroupRecord<'a> {
    pub(super) fn new(id: u64, strings: &'a [u8], origin: SampleIdTrailer) -> Self {
        let mut strings = strings.split(|&byte| byte == 0);
        let names = std::array::from_fn(|_| strings.next().unwrap_or_default());
        Self { id, names, origin }
    }

    pub fn path(&self) -> &'a [u8] {
        self.names[CgroupKey::Path as usize]
    }
}

/// All the names of one cgroup. Those that it lacks are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CgroupName(pub [Box<[u8]>; 4]);

impl CgroupName {
    pub fn get(&self, key: CgroupKey) -> &[u8] {
        &self.0[key as usize]
    }

    pub fn set(&mut self, key: CgroupKey, name: impl AsRef<[u8]>) {
        self.0[key as usize] = name.as_ref().into();
    }

    /// Appends an untimed record that gives `id` these names.
    pub fn encode(&self, id: u64, out: &mut BytesMut) {
        let record = CgroupRecord {
            id,
            names: self.0.each_ref().map(|name| &**name),
            origin: SampleIdTrailer::default(),
        };
        encode::cgroup(out, &record);
    }
}

/// The cgroups that the records so far name.
#[derive(Clone, Default)]
pub struct Cgroups(BTreeMap<u64, Arc<CgroupName>>);

impl Cgroups {
    pub(super) fn observe(&mut self, record: &CgroupRecord) {
        match record.path() {
            [] => self.0.remove(&record.id),
            _ => (self.0).insert(record.id, CgroupName(record.names.map(Box::from)).into()),
        };
    }

    pub fn get(&self, id: u64) -> Option<&CgroupName> {
        self.0.get(&id).map(|name| &**name)
    }

    pub(super) fn replay(&self, out: &mut BytesMut) {
        self.0.iter().for_each(|(&id, name)| name.encode(id, out));
    }
}

/// The `PERF_SAMPLE_CGROUP` of a sample, or 0. It is found from the end, since only page sizes
/// follow it. AUX data would too, and hides it.
#[inline]
pub fn cgroup_of_sample(record: &[u8], sample_type: u64) -> u64 {
    const AUX: u64 = 1 << 20;
    const PAGE_SIZES: u64 = 3 << 22;
    if sample_type & (sample::CGROUP | AUX) != sample::CGROUP {
        return 0;
    }
    let after = (sample_type & PAGE_SIZES).count_ones() as usize;
    let word = record.as_rchunks().1.iter().nth_back(after);
    word.map_or(0, |&word| u64::from_le_bytes(word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::testing::seeded;
    use crate::perfdata::{Record, Tasks, wire};

    fn observed(records: &[u8]) -> Tasks {
        let mut tasks = Tasks::default();
        for record in wire::records(records) {
            tasks.observe(&Record::side_band(record).unwrap());
        }
        tasks
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_survive_a_replay_until_their_id_is_retired(
            path in "/[^\0]{0,40}",
            rest in prop::array::uniform3("[^\0]{0,20}"),
        ) {
            let [container, pod, namespace] = rest;
            let name = CgroupName([path, container, pod, namespace].map(|it| it.into_bytes().into()));
            let (mut records, mut replayed) = (BytesMut::new(), BytesMut::new());
            name.encode(7, &mut records);
            name.encode(8, &mut records);
            CgroupName::default().encode(8, &mut records);
            observed(&records).replay(&mut replayed);
            let tasks = observed(&replayed);
            prop_assert_eq!(tasks.cgroups().get(7), Some(&name));
            prop_assert_eq!(tasks.cgroups().get(8), None);
        }
    }
}
