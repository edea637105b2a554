//! Parts of the guest that tests change, and put back when they end.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use perfsieve_tests::{Cmd, Scratch, Steps, wait_until};

pub const DISK: &str = "/dev/nvme0n1";

/// The disk has its name before its partitions have been read. Opening it waits for that.
pub fn wait_for_the_disk() {
    wait_until("the disk", || fs::File::open(DISK).is_ok());
}

/// A file of procfs or sysfs, changed until this is dropped.
pub struct Setting {
    path: &'static str,
    before: Vec<u8>,
}

impl Setting {
    pub fn change(path: &'static str, value: &str) -> Self {
        let before = fs::read(path).unwrap();
        fs::write(path, value).unwrap();
        Self { path, before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(self.path, &self.before).unwrap();
    }
}

/// A version 2 cgroup. Its processes must end before it is dropped.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    pub fn new(name: &str) -> Self {
        let path = Path::new("/sys/fs/cgroup").join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn take(&self, pid: i32) {
        fs::write(self.0.join("cgroup.procs"), pid.to_string()).unwrap();
    }

    /// A command line that starts in this cgroup.
    pub fn command(&self, dir: &Scratch, line: &str) -> Cmd {
        dir.sh(&format!("echo $$ >$0/cgroup.procs; exec {line}"))
            .arg(&self.0)
    }

    /// Runs a process here that makes `count` calls at once, and returns its pid.
    pub fn calls(&self, dir: &Scratch, count: u64) -> i32 {
        run(self.command(dir, &format!("workload calls {count}")))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("an empty cgroup", || fs::remove_dir(&self.0).is_ok());
    }
}

/// Runs `command` to its end, and returns its pid.
pub fn run(command: Cmd) -> i32 {
    let process = command.spawn();
    let pid = process.pid();
    process.wait().ok();
    pid
}

/// Starts a `workload steps`, and waits until it is idle.
pub fn idle(command: Cmd) -> Steps {
    let mut steps = Steps::start(command);
    steps.calls(0);
    steps
}

/// The pid of the only child of `pid`.
pub fn child_of(pid: i32) -> i32 {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    children.trim().parse().unwrap()
}

/// What each PID namespace calls the process `pid`, from ours inwards.
pub fn pids_of(pid: i32) -> Vec<i32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    let pids = pids.unwrap().split_whitespace();
    pids.map(|pid| pid.parse().unwrap()).collect()
}

/// Requires `perf.data` to hold exactly these numbers of events from these processes.
#[track_caller]
pub fn assert_recorded<const N: usize>(dir: &Scratch, expected: [(i32, u64); N]) {
    let mut counts = BTreeMap::new();
    for event in dir.events("perf.data") {
        *counts.entry(event.pid as i32).or_insert(0) += 1;
    }
    assert_eq!(counts, BTreeMap::from(expected));
}
