//! The names of this node's pods and containers, from the names of the kubelet's log files.
//!
//! Every kubelet makes `pods/NAMESPACE_POD_UID` before it starts a pod, and
//! `containers/POD_NAMESPACE_CONTAINER-ID.log` just after it has started a container, whatever the
//! runtime. No file is opened, and nothing is asked of the API server.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::cgroup::SHORT_ID;

/// A directory that changed this recently may change again and keep its time.
const TIME_GRANULARITY: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

pub struct KubeletLogs {
    /// By UID.
    pods: LogDirectory<PodName>,
    /// By short id.
    containers: LogDirectory<String>,
}

/// What the names in one directory say.
struct LogDirectory<T> {
    directory: PathBuf,
    /// When the directory had last changed, if `entries` is sure to have that change.
    modified: Option<SystemTime>,
    entries: FxHashMap<String, T>,
}

impl<T> LogDirectory<T> {
    fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            modified: None,
            entries: FxHashMap::default(),
        }
    }

    fn refresh(&mut self, parse: fn(&str) -> Option<(String, T)>) {
        let modified = fs::metadata(&self.directory).and_then(|status| status.modified());
        let Some(modified) = modified.ok().filter(|&time| Some(time) != self.modified) else {
            return;
        };
        let is_settled = modified.elapsed().is_ok_and(|age| age > TIME_GRANULARITY);
        self.modified = is_settled.then_some(modified);
        let files = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten();
        self.entries = (files.filter_map(|file| parse(file.file_name().to_str()?))).collect();
    }
}

impl KubeletLogs {
    /// `root` is the node's `/var/log`.
    pub fn new(root: &Path) -> Self {
        Self {
            pods: LogDirectory::new(root.join("pods")),
            containers: LogDirectory::new(root.join("containers")),
        }
    }

    /// Lists the directories that have changed.
    pub fn refresh(&mut self) {
        self.pods.refresh(parse_pod);
        self.containers.refresh(parse_container);
    }

    pub fn pod(&self, uid: &str) -> Option<&PodName> {
        self.pods.entries.get(uid)
    }

    pub fn container(&self, short_id: &str) -> Option<&str> {
        self.containers.entries.get(short_id).map(String::as_str)
    }
}

/// Kubernetes allows no `_` in any of these names.
fn parse_pod(directory: &str) -> Option<(String, PodName)> {
    let mut parts = directory.splitn(3, '_').map(str::to_owned);
    let (namespace, name) = (parts.next()?, parts.next()?);
    Some((parts.next()?, PodName { namespace, name }))
}

fn parse_container(file: &str) -> Option<(String, String)> {
    let (name, id) = file.splitn(3, '_').nth(2)?.rsplit_once('-')?;
    Some((id.get(..SHORT_ID)?.to_owned(), name.to_owned()))
}

/// The UID of the pod that the cgroup at `path` is in. The kubelet names a pod's cgroup `podUID`, or
/// under systemd `kubepods-QOS-podUID.slice` with `_` for each `-`.
pub fn pod_of(path: &Path) -> Option<String> {
    const UID_DIGITS: usize = 32;
    path.iter().rev().find_map(|name| {
        let name = name.to_str()?;
        let uid = match name.split_once(".slice") {
            Some((slice, _)) => slice.rsplit_once("-pod")?.1,
            None => name.strip_prefix("pod")?,
        };
        let digits = || uid.chars().filter(|c| !matches!(c, '-' | '_'));
        let is_uid = digits().count() == UID_DIGITS && digits().all(|c| c.is_ascii_hexdigit());
        is_uid.then(|| uid.replace('_', "-"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0d6f5a1c-27b3-4e8a-9c41-5b7e2f90a3d8";

    #[test]
    fn a_pod_is_found_under_each_cgroup_driver() {
        let slice = format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_"));
        let hash = UID.replace('-', "");
        for (path, uid) in [
            (format!("/kubepods/besteffort/pod{UID}/abc"), Some(UID)),
            (format!("/kubepods/pod{hash}"), Some(&*hash)),
            (format!("/kubepods.slice/{slice}/crio-abc.scope"), Some(UID)),
            (
                format!("/system.slice/{slice}:cri-containerd:abc"),
                Some(UID),
            ),
            ("/kubepods.slice/kubepods-burstable.slice".into(), None),
            ("/system.slice/podman.service".into(), None),
        ] {
            assert_eq!(pod_of(path.as_ref()).as_deref(), uid, "{path}");
        }
    }

    #[test]
    fn names_keep_their_dashes_and_other_files_are_passed_over() {
        let (uid, pod) = parse_pod(&format!("kube-system_dns-1_{UID}")).unwrap();
        assert_eq!(
            [uid, pod.namespace, pod.name],
            [UID, "kube-system", "dns-1"]
        );
        let container = parse_container("dns-1_kube-system_core-dns-0123456789abcdef.log");
        assert_eq!(container, Some(("0123456789ab".into(), "core-dns".into())));
        assert_eq!(parse_pod("lost+found"), None);
        assert_eq!(parse_container("a_b_c-d.log"), None);
    }
}
