//! Describes this machine, from the tracefs, sysfs and procfs roots that it is given.

pub mod btf;
pub mod cgroup;
pub mod cpus;
pub mod kernel_code;
pub mod pmu;
pub mod privilege;
pub mod process;
pub mod syscalls;
pub mod tracefs;
pub mod users;

use std::path::PathBuf;

/// Where the host's trees are.
#[derive(Clone, Debug, PartialEq)]
pub struct HostRoots {
    /// `None` is wherever it is mounted, or a private mount.
    pub tracefs: Option<PathBuf>,
    pub sysfs: PathBuf,
    pub procfs: PathBuf,
}
