//! The names of cgroups, and of their containers and pods, by the cgroup's id.
//!
//! A path comes from the kernel's `PERF_RECORD_CGROUP` as the cgroup is made, or else from a walk of
//! the hierarchy. Names are kept for some minutes after their cgroup has gone.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::host::HostRoots;
use crate::host::cgroup::{self, CgroupHierarchy, NO_CONTAINER};
use crate::host::kubelet::{self, KubeletLogs};
use crate::perfdata::{CgroupKey, CgroupName, CgroupRecord};

/// The name of a cgroup that was removed before it was seen, or that our namespace hides.
const UNKNOWN: &str = "[unknown]";
/// A cgroup that has gone is kept for this long at least, so that its rows are scraped.
const SWEEP_INTERVAL: Duration = Duration::from_secs(300);
/// A sweep is made early once there are this many more cgroups than the last one left.
const MOST_NEW: usize = 1 << 14;

/// The writer and the aggregates share them. The lock is never held while the output is written.
pub type SharedCgroupNames = Arc<Mutex<CgroupNames>>;

#[derive(Default)]
struct KnownCgroup {
    /// From the root of the hierarchy.
    path: Option<PathBuf>,
    /// Made when it is first asked for.
    name: Option<Arc<CgroupName>>,
    /// Whether the kubelet has nothing to add to `name`.
    is_final: bool,
    /// The sweeps since it was last asked for, or seen to exist.
    idle_sweeps: u8,
}

pub struct CgroupNames {
    roots: HostRoots,
    known: FxHashMap<u64, KnownCgroup>,
    kubelet: KubeletLogs,
    /// Whether the hierarchy, and the kubelet's logs, were read since [`CgroupNames::expire`].
    has_walked: bool,
    has_listed: bool,
    /// Whether the last walk saw all the host's cgroups.
    sees_host: bool,
    has_warned: bool,
    /// When the last sweep was, and how many cgroups it left.
    swept: (Instant, usize),
    sweeps: u64,
}

impl CgroupNames {
    pub fn shared(roots: &HostRoots) -> SharedCgroupNames {
        Arc::new(Mutex::new(Self {
            roots: roots.clone(),
            known: FxHashMap::default(),
            kubelet: KubeletLogs::new(&roots.kubelet_logs),
            has_walked: false,
            has_listed: false,
            sees_host: false,
            has_warned: false,
            swept: (Instant::now(), 0),
            sweeps: 0,
        }))
    }

    /// Allows one more look at the host, for the next name that is missing.
    pub fn expire(&mut self) {
        (self.has_walked, self.has_listed) = (false, false);
    }

    /// Takes the kernel's record of a new cgroup.
    pub fn observe(&mut self, made: &CgroupRecord) {
        self.learn(made.id, OsStr::from_bytes(made.path()).into());
    }

    fn learn(&mut self, id: u64, path: PathBuf) {
        let known = self.known.entry(id).or_default();
        known.idle_sweeps = 0;
        if known.path.is_none() {
            (known.path, known.name, known.is_final) = (Some(path), None, false);
        }
    }

    /// `tid` is a thread that was in it just now, if one is known.
    pub fn of(&mut self, id: u64, tid: Option<u32>) -> Arc<CgroupName> {
        if !self.has_walked && !self.known.contains_key(&id) {
            self.walk();
        }
        let lacks_path = (self.known.get(&id)).is_none_or(|known| known.path.is_none());
        if let Some(tid) = tid.filter(|_| lacks_path && !self.sees_host)
            && let Some(path) = cgroup::of_task(&self.roots.procfs, tid)
        {
            self.learn(id, path);
        }
        let known = self.known.entry(id).or_default();
        known.idle_sweeps = 0;
        let path = known.path.as_deref();
        let name = known.name.get_or_insert_with(|| name_by_path(path).into());
        if !known.is_final {
            known.is_final = path
                .zip(path.and_then(kubelet::pod_of))
                .is_none_or(|(path, uid)| {
                    if !std::mem::replace(&mut self.has_listed, true) {
                        self.kubelet.refresh();
                    }
                    name_by_kubelet(Arc::make_mut(name), path, &uid, &self.kubelet)
                });
        }
        Arc::clone(name)
    }

    fn walk(&mut self) {
        self.has_walked = true;
        match CgroupHierarchy::find(&self.roots) {
            Ok(hierarchy) => {
                self.sees_host = hierarchy.is_hosts();
                (hierarchy.all().into_iter()).for_each(|(id, path)| self.learn(id, path));
            }
            Err(_) if std::mem::replace(&mut self.has_warned, true) => {}
            Err(_) => log::warn!(
                "cgroups and containers get no names, as no version 2 hierarchy is mounted at {}",
                self.roots.sysfs.join("fs/cgroup").display()
            ),
        }
    }

    /// Forgets, if it is time to, the cgroups that have been gone and unused for two sweeps.
    /// Returns how many sweeps there have been.
    pub fn sweep_if_due(&mut self) -> u64 {
        let (last, left) = self.swept;
        let is_due = last.elapsed() >= SWEEP_INTERVAL || self.known.len() > left + MOST_NEW;
        if is_due && !self.known.is_empty() {
            self.sweep();
        }
        self.sweeps
    }

    fn sweep(&mut self) {
        (self.known.values_mut()).for_each(|known| known.idle_sweeps += 1);
        self.walk();
        self.known.retain(|_, known| known.idle_sweeps < 2);
        self.swept = (Instant::now(), self.known.len());
        self.sweeps += 1;
    }

    pub fn knows(&self, id: u64) -> bool {
        self.known.contains_key(&id)
    }

    /// Every name that [`CgroupNames::of`] may give again.
    pub fn in_use(&self) -> FxHashSet<&[u8]> {
        let names = self.known.values().flat_map(|known| &known.name);
        (names.flat_map(|name| &name.0).map(|name| &**name))
            .chain([UNKNOWN, NO_CONTAINER, ""].map(str::as_bytes))
            .collect()
    }
}

/// The container by its short id, and the pod by its UID.
fn name_by_path(path: Option<&Path>) -> CgroupName {
    let Some(path) = path else {
        return CgroupName([UNKNOWN; 4].map(|name| name.as_bytes().into()));
    };
    let mut name = CgroupName::default();
    name.set(CgroupKey::Path, path.as_os_str().as_bytes());
    let container = cgroup::container_of(path).unwrap_or(NO_CONTAINER);
    name.set(CgroupKey::Container, container);
    name.set(CgroupKey::Pod, kubelet::pod_of(path).unwrap_or_default());
    name
}

/// Puts in the names that the kubelet has so far, and says whether those are all.
fn name_by_kubelet(name: &mut CgroupName, path: &Path, uid: &str, kubelet: &KubeletLogs) -> bool {
    let pod = kubelet.pod(uid);
    if let Some(pod) = pod {
        name.set(CgroupKey::Pod, &pod.name);
        name.set(CgroupKey::Namespace, &pod.namespace);
    }
    let container = cgroup::container_of(path).map(|id| kubelet.container(id));
    if let Some(Some(container)) = container {
        name.set(CgroupKey::Container, container);
    }
    pod.is_some() && container != Some(None)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_container_gains_its_name_and_keeps_it_for_two_sweeps_after_it_has_gone() {
        let root = tempfile::tempdir().unwrap();
        let (uid, id) = ("0123".repeat(8), "abcd".repeat(16));
        let make = |path: &str| {
            let path = root.path().join(path);
            fs::create_dir_all(&path).unwrap();
            path
        };
        make("sys/fs/cgroup/cgroup.controllers");
        let directory = make(&format!("sys/fs/cgroup/kubepods/pod{uid}/{id}"));
        let cgroup = cgroup::id(&directory).unwrap();
        let shared = CgroupNames::shared(&HostRoots {
            sysfs: root.path().join("sys"),
            kubelet_logs: root.path().join("log"),
            ..HostRoots::default()
        });
        let mut names = shared.lock().unwrap();
        let mut look = || {
            names.expire();
            String::from_utf8(names.of(cgroup, None).0[1..].join(&b',')).unwrap()
        };
        assert_eq!(look(), format!("abcdabcdabcd,{uid},"));
        make(&format!("log/pods/shop_web-0_{uid}"));
        assert_eq!(look(), "abcdabcdabcd,web-0,shop");
        make(&format!("log/containers/web-0_shop_nginx-{id}.log"));
        assert_eq!(look(), "nginx,web-0,shop");
        fs::remove_dir_all(root.path().join("log")).unwrap();
        fs::remove_dir(directory).unwrap();
        assert_eq!(look(), "nginx,web-0,shop");
        for is_kept in [true, false] {
            names.sweep();
            assert_eq!(names.in_use().contains(&b"nginx"[..]), is_kept);
        }
    }
}
