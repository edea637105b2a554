//! What each row of `stat` covers: everything, or one CPU, core, socket or thread.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;

use crate::attach::groups::PerfTargets;
use crate::host::HostRoots;
use crate::host::cpus::CpuSet;
use crate::host::process::Procfs;
use crate::host::topology::CoreId;
use crate::text::printable;

/// perf's aggregation mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountSplit {
    None,
    PerCpu,
    PerCore,
    PerSocket,
    PerThread,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CountPlace {
    All,
    Cpu(u32),
    Core(CoreId),
    Socket(i32),
    Thread { tid: u32, comm: String },
}

impl CountPlace {
    pub fn cpu(&self) -> Option<u32> {
        match *self {
            Self::Cpu(cpu) => Some(cpu),
            _ => None,
        }
    }

    /// Whether it adds up several CPUs, whose number perf prints beside it.
    pub fn has_cpus(&self) -> bool {
        matches!(self, Self::Core(_) | Self::Socket(_))
    }

    /// Its key and value in JSON, if it is a core, a socket or a thread.
    pub fn label(&self) -> Option<(&'static str, String)> {
        let key = match self {
            Self::All | Self::Cpu(_) => return None,
            Self::Core(_) => "core",
            Self::Socket(_) => "socket",
            Self::Thread { .. } => "thread",
        };
        Some((key, self.to_string()))
    }
}

/// As perf writes it.
impl fmt::Display for CountPlace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => Ok(()),
            Self::Cpu(cpu) => write!(f, "CPU{cpu}"),
            Self::Core(core) => write!(f, "{core}"),
            Self::Socket(socket) => write!(f, "S{socket}"),
            Self::Thread { tid, comm } => write!(f, "{comm}-{tid}"),
        }
    }
}

/// The place of each CPU, or of each thread.
pub struct CountPlaces {
    pub split: CountSplit,
    by_id: BTreeMap<u32, CountPlace>,
}

impl CountPlaces {
    /// A thread keeps the name that it has now.
    pub fn new(split: CountSplit, watched: &PerfTargets, roots: &HostRoots) -> Result<Self> {
        let ids = match (split, watched) {
            (CountSplit::PerThread, PerfTargets::Threads(tids)) => tids.clone(),
            (CountSplit::PerThread | CountSplit::None, _) => Vec::new(),
            _ => CpuSet::online(&roots.sysfs)?.iter().collect(),
        };
        let procfs = Procfs(roots.procfs.clone());
        let cores = match split {
            CountSplit::PerCore | CountSplit::PerSocket => CoreId::of_cpus(&roots.sysfs, &ids)?,
            _ => BTreeMap::new(),
        };
        let place = |id| match split {
            CountSplit::None => CountPlace::All,
            CountSplit::PerCpu => CountPlace::Cpu(id),
            CountSplit::PerCore => CountPlace::Core(cores[&id]),
            CountSplit::PerSocket => CountPlace::Socket(cores[&id].socket),
            CountSplit::PerThread => CountPlace::Thread {
                tid: id,
                comm: printable(&procfs.comm(id).unwrap_or_default()).into(),
            },
        };
        Ok(Self {
            split,
            by_id: ids.into_iter().map(|id| (id, place(id))).collect(),
        })
    }

    /// Whether an event that follows a thread must be opened on each CPU.
    pub fn need_cpus(&self) -> bool {
        !matches!(self.split, CountSplit::None | CountSplit::PerThread)
    }

    /// Where what was counted on `cpu` for `thread` goes. What has no thread goes to the first.
    pub fn of(&self, cpu: Option<u32>, thread: Option<u32>) -> &CountPlace {
        let id = if self.need_cpus() { cpu } else { thread };
        let own = id.and_then(|id| self.by_id.get(&id));
        (own.or_else(|| self.by_id.values().next())).unwrap_or(&CountPlace::All)
    }
}
