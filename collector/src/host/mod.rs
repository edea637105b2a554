//! Describes this machine, from the tracefs, sysfs and procfs roots that it is given.

pub mod btf;
pub mod cgroup;
pub mod cpus;
pub mod kallsyms;
pub mod kernel_code;
pub mod kubelet;
pub mod maps;
pub mod pmu;
pub mod privilege;
pub mod process;
pub mod raw_tracepoints;
pub mod syscalls;
pub mod topology;
pub mod tracefs;
pub mod users;
pub mod vendor_events;

use std::path::{Path, PathBuf};

use crate::config::options;

options! {
    /// Where tracefs, sysfs, procfs and the kubelet's logs are mounted, and where more vendor events are described.
    #[derive(PartialEq)]
    #[command(next_help_heading = "Host")]
    pub struct HostRoots {
        /// Where tracefs is [default: wherever it is mounted, or a private mount]
        #[arg(long, value_name = "DIR")]
        pub tracefs: Option<PathBuf> => key("host.tracefs"),
        /// Where sysfs is
        #[arg(long, value_name = "DIR", default_value = "/sys")]
        pub sysfs: PathBuf => key("host.sysfs"),
        /// Where procfs is
        #[arg(long, value_name = "DIR", default_value = "/proc")]
        pub procfs: PathBuf => key("host.procfs"),
        /// The directory with the kubelet's pods and containers, whose entries give their names
        #[arg(long, value_name = "DIR", default_value = "/var/log")]
        pub kubelet_logs: PathBuf => key("host.kubelet-logs"),
        /// Add the vendor events of the JSON files here, Intel's or perf's
        #[arg(long = "event-dir", value_name = "DIR")]
        pub event_dirs: Vec<PathBuf> => key("host.event-dir"),
    }
}

impl Default for HostRoots {
    fn default() -> Self {
        Self {
            tracefs: None,
            sysfs: "/sys".into(),
            procfs: "/proc".into(),
            kubelet_logs: "/var/log".into(),
            event_dirs: Vec::new(),
        }
    }
}

/// The value in a sysfs or procfs file, without the white space around it.
pub fn read_line(file: &Path) -> Option<String> {
    Some(std::fs::read_to_string(file).ok()?.trim().to_owned())
}

/// The major and minor numbers of a kernel release such as `6.1.0-9-amd64`.
pub fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(|part| part.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}
