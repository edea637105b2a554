//! Running processes, as procfs shows them. A process that is gone gives nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::maps::{self, MapsEntry};

/// The inode of the host's PID namespace, which the kernel fixes.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Clone, Debug, Default)]
pub struct Procfs(pub PathBuf);

/// Whether a thread, if only a zombie, has this id in our PID namespace. It needs no descriptor.
pub fn exists(tid: u32) -> bool {
    let tid = i32::try_from(tid).ok().and_then(Pid::from_raw);
    tid.is_some_and(|tid| test_kill_process(tid) != Err(Errno::SRCH))
}

/// The process runs, but we may not look into it.
#[derive(Debug)]
pub struct ProcessAccessDenied;

/// Whether `procfs` belongs to another PID namespace, where our ids stand for other tasks.
fn is_foreign(procfs: &Path) -> bool {
    let own = procfs.join("self");
    match fs::read_link(&own) {
        Ok(pid) => pid != Path::new(&std::process::id().to_string()),
        Err(_) => own.is_symlink(),
    }
}

/// The path of `entry`, which starts with a task's id. In a foreign procfs it leads nowhere.
fn task_path(procfs: &Path, entry: String) -> PathBuf {
    procfs.join(if is_foreign(procfs) { "0" } else { &entry })
}

/// A thread of the process `pid` that still runs: its main thread, unless that has exited.
pub fn live_thread(procfs: &Path, pid: u32) -> u32 {
    // Anybody may read `statm`, and it is all zeroes for a thread without an address space.
    let has_memory = |tid: &u32| {
        fs::read(task_path(procfs, format!("{tid}/statm")))
            .is_ok_and(|sizes| !sizes.starts_with(b"0 "))
    };
    let other = || {
        let threads = numbered(&task_path(procfs, format!("{pid}/task")));
        threads.into_iter().find(has_memory)
    };
    Some(pid).filter(has_memory).or_else(other).unwrap_or(pid)
}

/// Where to find the `maps`, `map_files`, `mem`, `root` and `exe` of the process `pid`. Those in
/// `/proc/PID` are its main thread's, and are empty once that has exited.
pub fn live_directory(procfs: &Path, pid: u32) -> PathBuf {
    task_path(procfs, live_thread(procfs, pid).to_string())
}

impl Procfs {
    /// Fails if it belongs to another PID namespace. It then shows no task but `self`.
    pub fn check_namespace(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !is_foreign(&self.0),
            "{} belongs to another PID namespace; mount this one's, as `unshare --mount-proc` \
             does, or say where it is with --procfs",
            self.0.display()
        );
        Ok(())
    }

    pub fn processes(&self) -> Vec<u32> {
        match is_foreign(&self.0) {
            true => Vec::new(),
            false => numbered(&self.0),
        }
    }

    pub fn threads(&self, pid: u32) -> Vec<u32> {
        numbered(&task_path(&self.0, format!("{pid}/task")))
    }

    pub fn comm(&self, tid: u32) -> Option<Vec<u8>> {
        let mut name = fs::read(task_path(&self.0, format!("{tid}/comm"))).ok()?;
        name.pop();
        // A kernel worker's name is longer here than in any record.
        name.truncate(15);
        Some(name)
    }

    /// A line of a task's `status`. The task is a number, or `self`.
    pub fn status(&self, task: impl std::fmt::Display, key: &str) -> Option<String> {
        let path = match format!("{task}/status") {
            own if own.starts_with("self") => self.0.join(own),
            other => task_path(&self.0, other),
        };
        let file = fs::read(path).ok()?;
        let text = String::from_utf8_lossy(&file);
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
        Some(value.trim().to_owned())
    }

    /// The process that a thread belongs to.
    pub fn process_of(&self, tid: u32) -> Option<u32> {
        self.status(tid, "Tgid")?.parse().ok()
    }

    pub fn parent_of(&self, pid: u32) -> Option<u32> {
        self.status(pid, "PPid")?.parse().ok()
    }

    /// The running processes that descend from `ancestors`, without those themselves. Our own
    /// process is left out, with all that it has started.
    pub fn descendants(&self, ancestors: &[u32]) -> Vec<u32> {
        if ancestors.is_empty() {
            return Vec::new();
        }
        let mut children: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
        for pid in self.processes() {
            if let Some(parent) = self.parent_of(pid).filter(|_| pid != std::process::id()) {
                children.entry(parent).or_default().push(pid);
            }
        }
        let (mut found, mut waiting) = (BTreeSet::new(), ancestors.to_vec());
        while let Some(pid) = waiting.pop() {
            let children = children.remove(&pid).unwrap_or_default();
            found.extend(&children);
            waiting.extend(children);
        }
        found.retain(|pid| !ancestors.contains(pid) && !self.has_ended(live_thread(&self.0, *pid)));
        found.into_iter().collect()
    }

    /// Whether a thread is known to be gone, or to be a zombie.
    pub fn has_ended(&self, tid: u32) -> bool {
        !exists(tid) || self.start_time(tid).is_some_and(|(_, alive)| !alive)
    }

    /// A thread's user stack pointer, unless it is running.
    pub fn stack_pointer(&self, tid: u32) -> Option<u64> {
        let text = fs::read_to_string(self.0.join(format!("{tid}/syscall"))).ok()?;
        let word = text.split_ascii_whitespace().nth_back(1)?;
        u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
    }

    /// The word at `address` in a thread's memory.
    pub fn read_word(&self, tid: u32, address: u64) -> Option<u64> {
        let memory = fs::File::open(self.0.join(format!("{tid}/mem"))).ok()?;
        let mut word = [0; 8];
        memory.read_exact_at(&mut word, address).ok()?;
        Some(u64::from_ne_bytes(word))
    }

    /// When a thread started, which tells it from a later one with its id, and whether it still runs.
    pub fn start_time(&self, tid: u32) -> Option<(u64, bool)> {
        let file = fs::read(task_path(&self.0, format!("{tid}/task/{tid}/stat"))).ok()?;
        let after_name = str::from_utf8(&file[memchr::memrchr(b')', &file)? + 1..]).ok()?;
        let mut fields = after_name.split_ascii_whitespace();
        let alive = !matches!(fields.next()?, "Z" | "X");
        Some((fields.nth(18)?.parse().ok()?, alive))
    }

    /// Whether we are forbidden to reach the process's files through its root.
    pub fn hides_files(&self, pid: u32) -> bool {
        let root = fs::read_link(live_directory(&self.0, pid).join("root"));
        root.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    }

    /// The mappings that have all the `PROT_` bits in `required`.
    pub fn regions(&self, pid: u32, required: i32) -> Result<Vec<MapsEntry>, ProcessAccessDenied> {
        let file = match fs::read(live_directory(&self.0, pid).join("maps")) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(ProcessAccessDenied);
            }
            Err(_) if is_foreign(&self.0) => Vec::new(),
            // procfs is mounted with `hidepid`.
            Err(_) if !self.0.join(pid.to_string()).exists() && exists(pid) => {
                return Err(ProcessAccessDenied);
            }
            Err(_) => Vec::new(),
        };
        Ok(maps::parse(&file, required).collect())
    }

    /// Whether we are known to be in the host's PID namespace.
    pub fn is_host_pid_namespace(&self) -> bool {
        fs::metadata(self.0.join("self/ns/pid")).is_ok_and(|ns| ns.ino() == INITIAL_PID_NAMESPACE)
    }
}

fn numbered(directory: &Path) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}
