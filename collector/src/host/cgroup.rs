//! Version 2 cgroups: where one is, and how much memory ours may use.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use collector_ebpf::scope::PathHash;

use super::{HostRoots, read_line};

/// Runtimes show this many characters of a container's id.
pub const SHORT_ID: usize = 12;
/// The container of a task that is in none.
pub const NO_CONTAINER: &str = "host";
const ROOT_ID: u64 = 1;

/// The root of the version 2 hierarchy.
pub struct CgroupHierarchy(PathBuf);

impl CgroupHierarchy {
    pub fn find(roots: &HostRoots) -> Result<Self> {
        let base = roots.sysfs.join("fs/cgroup");
        let root = [base.clone(), base.join("unified")]
            .into_iter()
            .find(|dir| is_cgroup(dir));
        root.map(Self).with_context(|| {
            format!("no version 2 cgroup hierarchy is mounted at {}; mount it there, or choose targets by -p, --comm or --pod", base.display())
        })
    }

    /// Whether it is the host's whole hierarchy, and not a part that a cgroup namespace shows.
    pub fn is_hosts(&self) -> bool {
        id(&self.0) == Some(ROOT_ID)
    }

    /// The directory of `name`, which is a path in the hierarchy or the directory itself. It need
    /// not exist yet.
    pub fn directory(&self, name: &Path) -> PathBuf {
        if name.is_absolute() && (name.starts_with(&self.0) || is_cgroup(name)) {
            return name.to_owned();
        }
        self.0.join(name.strip_prefix("/").unwrap_or(name))
    }

    /// The hash that the BPF programs compute when `directory` is made. It is unknown if this is
    /// not the host's
    /// whole hierarchy, as in a cgroup namespace.
    pub fn path_hash(&self, directory: &Path) -> Option<PathHash> {
        let names = directory.strip_prefix(&self.0).ok()?.iter();
        let path = names.flat_map(|name| [b"/", name.as_bytes()].concat());
        self.is_hosts()
            .then(|| path.fold(PathHash::EMPTY, PathHash::then))
    }

    /// The cgroup of a container, by its name or the start of its id. Runtimes name it `ID`, or
    /// wrap that as in `docker-ID.scope`.
    pub fn container(&self, id: &str) -> Option<PathBuf> {
        let mut queue = VecDeque::from([self.0.clone()]);
        while let Some(directory) = queue.pop_front() {
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
                if names_container(&entry.file_name().to_string_lossy(), id) {
                    return Some(entry.path());
                }
                queue.push_back(entry.path());
            }
        }
        None
    }

    /// Every cgroup's id, and its path from the root.
    pub fn all(&self) -> Vec<(u64, PathBuf)> {
        let (mut found, mut unseen) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(path) = unseen.pop() {
            let directory = self.0.join(&path);
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            let children =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            unseen.extend(children.map(|child| path.join(child.file_name())));
            found.extend(id(&directory).map(|id| (id, Path::new("/").join(path))));
        }
        found
    }
}

/// The innermost container that the cgroup at `path` is in: its short id, or the name that its
/// runtime gave the cgroup.
pub fn container_of(path: &Path) -> Option<&str> {
    const LONG_ID: usize = 64;
    path.iter().rev().find_map(|name| {
        let name = name.to_str().filter(|name| !name.contains("conmon"))?;
        let unit = name.strip_suffix(".scope");
        let last = unit.unwrap_or(name).rsplit(['-', ':']).next()?;
        if last.len() == LONG_ID && last.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Some(&last[..SHORT_ID]);
        }
        let runtimes = ["crun-", "runc-"].into_iter();
        let mut named = runtimes.filter_map(|runtime| unit?.strip_prefix(runtime));
        named.next().or(name.strip_prefix("lxc.payload."))
    })
}

/// The cgroup of a thread. In a cgroup namespace the path starts from ours, as in `/../other`.
pub fn of_task(procfs: &Path, tid: u32) -> Option<PathBuf> {
    let text = fs::read(procfs.join(format!("{tid}/cgroup"))).ok()?;
    let mut lines = text.split(|&byte| byte == b'\n');
    let path = lines.find_map(|line| line.strip_prefix(b"0::"))?;
    Some(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into())
}

/// Fails unless the kernel's `PERF_SAMPLE_CGROUP` and `PERF_RECORD_CGROUP` are of the version 2
/// hierarchy, as the programs' ids are, and that is mounted.
pub fn check_sampling(roots: &HostRoots) -> Result<()> {
    let controllers = fs::read_to_string(roots.procfs.join("cgroups")).unwrap_or_default();
    let is_unified = |line: &str| line.starts_with("perf_event\t0\t") && line.ends_with("\t1");
    ensure!(
        controllers.lines().any(is_unified),
        "the perf_event controller is off, or is in a version 1 hierarchy; boot with cgroup_no_v1=perf_event"
    );
    let base = roots.sysfs.join("fs/cgroup");
    ensure!(
        CgroupHierarchy::find(roots).is_ok(),
        "no version 2 cgroup hierarchy is mounted at {}; mount it there",
        base.display()
    );
    Ok(())
}

fn is_cgroup(directory: &Path) -> bool {
    directory.join("cgroup.controllers").exists()
}

fn names_container(name: &str, id: &str) -> bool {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let last = name.rsplit(['-', ':']).next().unwrap_or(name);
    // A container's monitor has a cgroup with the same id.
    !name.contains("conmon")
        && (name == id || last == id || id.len() >= SHORT_ID && last.starts_with(id))
}

/// The id by which the kernel knows the cgroup at `directory`, if it exists.
pub fn id(directory: &Path) -> Option<u64> {
    fs::metadata(directory)
        .ok()
        .filter(fs::Metadata::is_dir)
        .map(|found| found.ino())
}

/// The tightest memory limit on our cgroup or one above it, in either version.
pub fn memory_limit(roots: &HostRoots) -> Option<u64> {
    let own = fs::read_to_string(roots.procfs.join("self/cgroup")).ok()?;
    let base = roots.sysfs.join("fs/cgroup");
    let limits = own.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (base.clone(), "memory.max"),
            "memory" => (base.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |cgroup: &Path| read_line(&root.join(cgroup).join(file))?.parse().ok();
        Path::new(path.trim_start_matches('/'))
            .ancestors()
            .filter_map(limit)
            .min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_found_under_each_runtimes_name() {
        let id = "0123456789ab";
        for name in [
            "0123456789abcdef",
            "docker-0123456789abcdef.scope",
            "cri-containerd-0123456789abcdef.scope",
        ] {
            assert!(names_container(name, id), "{name}");
        }
        assert!(!names_container("crio-conmon-0123456789abcdef.scope", id));
        assert!(!names_container("docker-0123456789abcdef.scope", "0123"));
        assert!(names_container("crun-web.scope", "web"));
    }

    #[test]
    fn a_cgroup_is_in_its_innermost_container() {
        let id = "0123456789abcdef".repeat(4);
        for (path, container) in [
            (format!("/docker/{id}/init"), Some(&id[..SHORT_ID])),
            (
                format!("/lxc.payload.a/cri-containerd-{id}.scope"),
                Some(&id[..SHORT_ID]),
            ),
            (format!("/crio-conmon-{id}.scope"), None),
            ("/system.slice/crun-web.scope/container".into(), Some("web")),
            ("/user.slice/session-3.scope".into(), None),
        ] {
            assert_eq!(container_of(path.as_ref()), container, "{path}");
        }
    }

    #[test]
    fn the_tightest_limit_above_us_counts() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/self/cgroup", "0::/pod/sidecar\n"),
            ("sys/fs/cgroup/pod/memory.max", "67108864\n"),
            ("sys/fs/cgroup/pod/sidecar/memory.max", "max\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let roots = HostRoots {
            sysfs: root.path().join("sys"),
            procfs: root.path().join("proc"),
            ..HostRoots::default()
        };
        assert_eq!(memory_limit(&roots), Some(64 << 20));
    }
}
