//! Whose events are wanted.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use collector_ebpf::scope::{MAX_CGROUPS, MAX_COMM_PATTERNS, MAX_SEEDS, mode};

use crate::host::cpus::CpuSet;
use crate::spec::Pattern;

/// The targets add up. `cpus` narrows them all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    /// To launch. It is a target only when there is no other; else it only times the run.
    pub command: Vec<OsString>,
    /// `NAME`, `UID` or `UID:GID`, to launch the command as.
    pub user: Option<String>,
    pub all: bool,
    pub cpus: Option<CpuSet>,
    pub pids: Vec<u32>,
    /// Whether `pids` bring the descendants that they have already.
    pub with_children: bool,
    pub tids: Vec<u32>,
    pub cgroups: Vec<PathBuf>,
    pub containers: Vec<String>,
    pub comms: Vec<Pattern>,
    /// Every process of our PID namespace, outside our own container.
    pub pod: bool,
    pub no_inherit: bool,
}

impl Scope {
    /// Whether it has targets that come and go.
    pub fn is_dynamic(&self) -> bool {
        self.pod || !self.comms.is_empty() || self.has_cgroups()
    }

    pub fn has_cgroups(&self) -> bool {
        !self.cgroups.is_empty() || !self.containers.is_empty()
    }

    pub fn has_tasks(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty()
    }

    /// As in perf, it is the whole host when nothing else is named.
    pub fn is_everything(&self) -> bool {
        self.all || self.command.is_empty() && !self.has_tasks() && !self.is_dynamic()
    }

    /// Whether the launched command is the target.
    pub fn is_command(&self) -> bool {
        !self.command.is_empty() && !self.all && !self.has_tasks() && !self.is_dynamic()
    }

    /// Whether perf events are opened on whole CPUs, and not on tasks.
    pub fn is_per_cpu(&self) -> bool {
        self.is_everything() || self.is_dynamic()
    }

    /// Whether new threads and children join. As in perf, `-t` alone means those threads only.
    pub fn inherits(&self) -> bool {
        !self.no_inherit && (self.tids.is_empty() || !self.pids.is_empty() || self.is_dynamic())
    }

    /// The bits of [`mode`] that it decides.
    pub fn mode(&self) -> u32 {
        if self.is_everything() {
            return mode::EVERYTHING;
        }
        let bits = [
            (self.inherits(), mode::INHERIT),
            (!self.comms.is_empty(), mode::BY_COMM),
            (self.has_cgroups(), mode::BY_CGROUP),
            (self.pod, mode::BY_POD),
        ];
        bits.into_iter()
            .filter(|&(on, _)| on)
            .map(|(_, bit)| bit)
            .sum()
    }

    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.all || !self.has_tasks() && !self.is_dynamic(),
            "-a takes in every task, so it cannot go with other targets; drop it or them"
        );
        ensure!(
            self.user.is_none() || !self.command.is_empty(),
            "--user needs a command to launch"
        );
        ensure!(
            !self.with_children || !self.pids.is_empty(),
            "--with-children takes in the children of the processes that -p names; add -p PID"
        );
        for (count, limit, what) in [
            (
                self.pids.len() + self.tids.len(),
                MAX_SEEDS,
                "processes and threads",
            ),
            (
                self.cgroups.len() + self.containers.len(),
                MAX_CGROUPS,
                "cgroups and containers",
            ),
            (self.comms.len(), MAX_COMM_PATTERNS, "--comm patterns"),
        ] {
            ensure!(
                count <= limit,
                "at most {limit} {what} can be named, and there are {count}"
            );
        }
        Ok(())
    }
}
