//! What a recording says about its events and its host.

use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

use super::Attr;

/// One event of a recording.
#[derive(Clone, Debug, PartialEq)]
pub struct EventDesc {
    pub name: String,
    pub attr: Attr,
    /// The ids that its records carry. They are unique in a recording, and never 0.
    pub ids: Vec<u64>,
    /// A tracepoint's format, whose `ID` is `attr.config`.
    pub format: Option<FormatText>,
    /// Set on a group's leader. The members follow it directly.
    pub group: Option<GroupDesc>,
}

impl EventDesc {
    pub fn new(name: impl Into<String>, attr: Attr, ids: Vec<u64>) -> Self {
        Self {
            name: name.into(),
            attr,
            ids,
            format: None,
            group: None,
        }
    }
}

/// A tracepoint's `format` file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FormatText {
    pub system: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDesc {
    pub name: Option<String>,
    /// The number of events, the leader included.
    pub size: u32,
}

/// Facts about a recording as a whole. What a file does not state is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub hostname: String,
    pub os_release: String,
    /// The version of the program that recorded.
    pub version: String,
    /// As `uname -m` prints it.
    pub arch: String,
    pub cpus_online: u32,
    /// One more than the highest CPU number.
    pub cpus_available: u32,
    pub cpu_description: String,
    pub cpuid: String,
    pub cmdline: Vec<String>,
    /// Each PMU's type and name.
    pub pmus: Vec<(u32, String)>,
    pub tracing: TracingHeaders,
    pub clock: Option<ClockData>,
    pub build_ids: Vec<BuildIdEntry>,
    pub code_names: super::CodeNameSource,
}

impl Metadata {
    /// What system calls tell of this host and process. The caller adds what sysfs and tracefs know.
    pub fn of_this_host() -> Self {
        let uname = rustix::system::uname();
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        let highest = (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu));
        Self {
            hostname: uname.nodename().to_string_lossy().into_owned(),
            os_release: uname.release().to_string_lossy().into_owned(),
            version: concat!("perfsieve ", env!("CARGO_PKG_VERSION")).into(),
            arch: uname.machine().to_string_lossy().into_owned(),
            cpus_online: allowed.count(),
            cpus_available: highest.map_or(0, |cpu| cpu as u32 + 1),
            cmdline: std::env::args_os()
                .map(|arg| arg.to_string_lossy().into_owned())
                .collect(),
            clock: Some(ClockData::now()),
            ..Self::default()
        }
    }
}

/// The tracefs files that go with every tracepoint's format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TracingHeaders {
    pub header_page: String,
    pub header_event: String,
    pub printk_formats: String,
}

/// One moment on both the wall clock and the clock of the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockData {
    pub clockid: u32,
    pub wall: u64,
    pub time: u64,
}

impl ClockData {
    /// This moment, for records on `CLOCK_MONOTONIC`. The kernel stamps those by the host's clock,
    /// whatever our time namespace, so every time that stands beside theirs must come from here.
    pub fn now() -> Self {
        static OFFSET: LazyLock<i64> = LazyLock::new(|| namespace_offset().unwrap_or(0));
        let read = |clock| {
            let time = clock_gettime(clock);
            time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
        };
        Self {
            clockid: libc::CLOCK_MONOTONIC as u32,
            wall: read(ClockId::Realtime),
            time: read(ClockId::Monotonic).saturating_sub_signed(*OFFSET),
        }
    }

    /// A record's time in nanoseconds since the Unix epoch.
    pub fn wall_ns(&self, time: u64) -> u64 {
        self.wall.wrapping_add(time.wrapping_sub(self.time))
    }

    /// The records' time at `wall` nanoseconds since the Unix epoch, or 0 before their clock began.
    pub fn time_at(&self, wall: u64) -> u64 {
        (wall.saturating_add(self.time)).saturating_sub(self.wall)
    }
}

/// The nanoseconds by which our time namespace's monotonic clock is ahead of the host's.
fn namespace_offset() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let mut numbers = offsets.split_once("monotonic")?.1.split_whitespace();
    let mut next = || numbers.next()?.parse::<i64>().ok();
    next()?.checked_mul(1_000_000_000)?.checked_add(next()?)
}

/// An ELF build id, cut to the 20 bytes that the format has room for. It displays as hex.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BuildId {
    bytes: [u8; Self::MAX_LEN],
    len: u8,
}

impl BuildId {
    pub const MAX_LEN: usize = 20;

    pub fn new(id: &[u8]) -> Self {
        let len = id.len().min(Self::MAX_LEN);
        let mut bytes = [0; Self::MAX_LEN];
        bytes[..len].copy_from_slice(&id[..len]);
        Self {
            bytes,
            len: len as u8,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    /// The id padded with zeros, as files store it.
    pub fn padded(&self) -> &[u8; Self::MAX_LEN] {
        &self.bytes
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_bytes()
            .iter()
            .try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The build id that the file at `path` had when it was recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildIdEntry {
    pub path: PathBuf,
    pub id: BuildId,
    pub kernel: bool,
}
