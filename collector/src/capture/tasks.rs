//! Makes sure that the file can name every task and mapping that its samples mention.
//!
//! The kernel reports changes through the side band. What was there before is read from procfs: at
//! the start for the known targets, and else when a sample first mentions a task. When the side
//! band overflows, procfs is read again for what it lost.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rustc_hash::{FxHashMap, FxHashSet};

use super::access_denied::AccessDeniedWarning;
use super::is_due;
use crate::host::HostRoots;
use crate::host::process::{self, Procfs};
use crate::kernel::bpf::TaskScopeMap;
use crate::perfdata::{
    ClockData, Comm, ForkExitRecord, Mmap, Record, SampleIdTrailer, encode, wire,
};

/// The sets are emptied when they reach this size, and procfs is read again as needed.
const MOST_REMEMBERED: usize = 1 << 18;
/// Reading procfs holds up the drain, so doing it for every overflow could cause the next.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
/// After a slow recovery, the next waits this many times as long as that took.
const RECOVERY_BACKOFF: u32 = 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// As a record's time: it takes effect where it stands.
const UNTIMED: u64 = 0;
/// The most parents that are looked up for one process.
const MOST_ANCESTORS: usize = 64;

/// Whose mappings the file needs.
#[derive(Default)]
pub enum MappingScope {
    /// The side band follows the targets alone. Any other task is the far end of a scheduler
    /// event, and needs only a name. It has the scope flags if new children join the targets.
    Targets(Option<Arc<TaskScopeMap>>),
    #[default]
    Everyone,
    /// The side band has every task, and the scope flags say which are in scope.
    InScope(Arc<TaskScopeMap>),
}

#[derive(Default)]
pub struct TaskTracker {
    procfs: Procfs,
    scope: MappingScope,
    /// The `PROT_` bits of the mappings that the file needs.
    protection: i32,
    /// Threads whose names the file has, or will get from the side band, with their processes.
    named: FxHashMap<u32, u32>,
    /// Threads outside the side band. Their names are read again now and then, as pids are reused.
    untracked: FxHashSet<u32>,
    /// Processes whose mappings the file has.
    mapped: FxHashSet<u32>,
    /// A hash of what procfs last showed of each process, until the side band tells of a change.
    described: FxHashMap<u32, u64>,
    hasher: RandomState,
    /// Threads that exited since the last aging, and before it. They have events for a little longer.
    exited: [FxHashSet<u32>; 2],
    /// Side-band records that the kernel could not write.
    pub lost: u64,
    pub overflows: u64,
    /// Whether it has lost records since procfs was last read.
    has_gap: bool,
    /// Whether the recovery from that has had to wait.
    is_deferred: bool,
    /// Whether the next `PERF_RECORD_LOST` is of an overflow that we know of.
    expects_lost: bool,
    /// The time of the newest side-band record.
    newest: u64,
    /// From the time that the last recovery gave its records, to when it really read them.
    backdated: Range<u64>,
    /// The time of the last [`TaskTracker::repeat`].
    repeated: u64,
    recovered: Option<Instant>,
    recovery_interval: Duration,
    warned: Option<Instant>,
    access_denied: AccessDeniedWarning,
}

impl TaskTracker {
    /// `with_data` adds the mappings that are not executable.
    pub fn new(roots: &HostRoots, scope: MappingScope, with_data: bool) -> Self {
        let procfs = Procfs(roots.procfs.clone());
        if let Err(error) = procfs.check_namespace() {
            log::warn!("tasks that are running already get no names or mappings: {error}");
        }
        Self {
            procfs,
            scope,
            protection: if with_data { 0 } else { libc::PROT_EXEC },
            recovery_interval: RECOVERY_INTERVAL,
            access_denied: AccessDeniedWarning::new(roots),
            ..Self::default()
        }
    }

    pub fn procfs(&self) -> &Procfs {
        &self.procfs
    }

    /// Describes the targets that exist now.
    pub fn begin(&mut self, targets: &[u32], out: &mut BytesMut) {
        let processes = match &self.scope {
            MappingScope::Targets(_) => targets.to_vec(),
            _ => self.procfs.processes(),
        };
        for pid in processes {
            if targets.contains(&pid) || self.follows(pid) {
                self.describe(pid, UNTIMED, out);
            }
        }
    }

    /// Describes once more, as of `time`, every process whose mappings the file has.
    pub fn repeat(&mut self, time: u64, out: &mut BytesMut) {
        self.repeated = time;
        self.described.clear();
        for pid in self.mapped.clone() {
            self.describe(pid, time, out);
        }
    }

    fn follows(&self, pid: u32) -> bool {
        match &self.scope {
            MappingScope::Targets(_) => self.mapped.contains(&pid),
            MappingScope::Everyone => true,
            MappingScope::InScope(task_scope) => {
                task_scope.has_process(pid) || self.mapped.contains(&pid)
            }
        }
    }

    /// Whether a process may be a child of the targets whose FORK record was lost.
    fn was_missed(&self, pid: u32) -> bool {
        let MappingScope::Targets(Some(task_scope)) = &self.scope else {
            return false;
        };
        if !self.has_gap || !process::exists(pid) {
            return false;
        }
        // The scope flags also know orphans, but only by the host's pids.
        if self.procfs.is_host_pid_namespace() {
            return task_scope.has_member(pid);
        }
        let line = std::iter::successors(Some(pid), |&pid| self.procfs.parent_of(pid));
        (line.take(MOST_ANCESTORS)).any(|pid| self.mapped.contains(&pid))
    }

    /// Call it for a sample's task before the sample is written.
    pub fn describe_if_new(&mut self, pid: u32, tid: u32, out: &mut BytesMut) {
        if tid == 0 || self.named.contains_key(&tid) {
            return;
        }
        if !self.follows(pid) {
            if !self.untracked.insert(tid) {
                return;
            }
            if !self.was_missed(pid) {
                return self.name(pid, tid, UNTIMED, out);
            }
        }
        match self.mapped.contains(&pid) {
            true => self.name(pid, tid, UNTIMED, out),
            false => self.describe(pid, UNTIMED, out),
        }
        self.named.insert(tid, pid);
        if !process::exists(tid) {
            self.exited[0].insert(tid);
        }
    }

    /// Hears that a ring of the side band has been full.
    pub fn overflowed(&mut self) {
        self.overflows += 1;
        (self.has_gap, self.expects_lost) = (true, true);
        if is_due(&mut self.warned, WARNING_INTERVAL) {
            log::warn!(
                "the ring of names and mappings has filled up, so tasks that ended meanwhile may \
                 be unnamed; those that still run are read again from /proc"
            );
        }
    }

    /// Call it after each pass, and before the round ends. It makes up for what was lost, and
    /// returns whether there was any. The `last` pass cannot put that off.
    pub fn end_pass(&mut self, last: bool, out: &mut BytesMut) -> bool {
        if !self.has_gap {
            return false;
        }
        let now = ClockData::now().time;
        if !is_due(&mut self.recovered, self.recovery_interval) && !last {
            // Readers take no record that is older than the rounds that they have delivered.
            self.is_deferred = true;
            return false;
        }
        self.synthesize_exits(now, out);
        // As early as can be, for the samples in the gap. Untimed records would be undone by those
        // that a reader is still sorting.
        let time = if self.is_deferred {
            now
        } else {
            self.newest + 1
        };
        self.backdated = time..now;
        for pid in self.procfs.processes() {
            if self.follows(pid) || self.was_missed(pid) {
                self.describe(pid, time, out);
            }
        }
        let took = Duration::from_nanos(ClockData::now().time - now);
        self.recovery_interval = RECOVERY_INTERVAL.max(took * RECOVERY_BACKOFF);
        (self.has_gap, self.is_deferred) = (false, false);
        true
    }

    /// Writes the EXIT records that were lost, so that no later file names those tasks.
    fn synthesize_exits(&mut self, now: u64, out: &mut BytesMut) {
        for (&tid, &pid) in &self.named {
            let has_exit = self.exited.iter().any(|exited| exited.contains(&tid));
            if !has_exit && self.procfs.has_ended(tid) {
                self.exited[0].insert(tid);
                self.described.remove(&pid);
                let origin = origin(pid, tid, now);
                let exit = ForkExitRecord {
                    pid: origin.pid,
                    tid: origin.tid,
                    origin,
                    ..ForkExitRecord::default()
                };
                encode::exit(out, &exit);
            }
        }
    }

    fn name(&self, pid: u32, tid: u32, time: u64, out: &mut BytesMut) {
        if let Some(name) = self.procfs.comm(tid) {
            write_comm(&name, origin(pid, tid, time), out);
        }
    }

    /// Appends the names and mappings of a process, unless the file has these very ones.
    fn describe(&mut self, pid: u32, time: u64, out: &mut BytesMut) {
        self.mapped.insert(pid);
        let threads = self.procfs.threads(pid);
        self.named.extend(threads.iter().map(|&tid| (tid, pid)));
        let named = |tid| Some((tid, self.procfs.comm(tid)?));
        let names = Vec::from_iter(threads.into_iter().filter_map(named));
        let regions = self
            .procfs
            .regions(pid, self.protection)
            .unwrap_or_else(|_| {
                self.access_denied.give(pid, "mappings");
                Vec::new()
            });
        let hash = self.hasher.hash_one((&names, &regions));
        if self.described.insert(pid, hash) == Some(hash) {
            return;
        }
        for (tid, name) in names {
            write_comm(&name, origin(pid, tid, time), out);
        }
        for region in regions {
            let (mmap, origin) = (region.to_mmap(pid), origin(pid, pid, time));
            encode::mmap2(out, &Mmap { origin, ..mmap });
        }
    }

    /// Copies to `out` the side-band records that the file needs.
    pub fn copy_needed(&mut self, side_band: &[u8], out: &mut BytesMut) {
        for bytes in wire::records(side_band) {
            if Record::side_band(bytes).is_some_and(|record| self.wants(&record, out)) {
                out.extend_from_slice(bytes);
                // The side band's own event is not in the file. The id 0 means the first that is.
                let id_at = out.len() - size_of::<u64>();
                out[id_at..].fill(0);
            }
        }
    }

    fn wants(&mut self, record: &Record, out: &mut BytesMut) -> bool {
        self.newest = self.newest.max(record.time());
        // A record that was still in its ring would undo the recovery, so another is due.
        if self.backdated.contains(&record.time()) {
            (self.has_gap, self.backdated) = (true, 0..0);
        }
        let (pid, tid) = match record {
            Record::Comm(comm) => (comm.pid as u32, comm.tid as u32),
            Record::Mmap(mmap) => (mmap.pid as u32, mmap.tid as u32),
            Record::Fork(task) | Record::Exit(task) => (task.pid as u32, task.tid as u32),
            Record::Lost(lost) => {
                self.lost += lost.count;
                if !self.expects_lost {
                    self.overflowed();
                }
                self.expects_lost = false;
                return false;
            }
            _ => return false,
        };
        self.described.remove(&pid);
        if let Record::Fork(task) = record {
            // The ids may be those of a task that has ended.
            self.named.remove(&tid);
            if task.pid != task.ppid {
                self.mapped.remove(&pid);
            }
        }
        if pid == 0 || !matches!(self.scope, MappingScope::Targets(_)) && !self.follows(pid) {
            return false;
        }
        match record {
            // A child starts with its parent's name and mappings, and an `exec` with none.
            Record::Fork(task) if self.mapped.contains(&(task.ppid as u32)) => {
                // This record was still in its ring when the parent's mappings were repeated.
                let was_missed = record.time() < self.repeated;
                if was_missed && task.pid != task.ppid {
                    self.describe(pid, self.repeated, out);
                }
            }
            // The command is in scope from just before the kernel reports its name.
            Record::Comm(comm) if comm.exec && self.mapped.is_empty() && self.warned.is_none() => {
                let mut early = *comm;
                (early.exec, early.origin) = (false, origin(pid, tid, UNTIMED));
                encode::comm(out, &early);
            }
            Record::Comm(comm) if comm.exec => {}
            Record::Exit(_) => {
                self.exited[0].insert(tid);
                return true;
            }
            _ if !self.mapped.contains(&pid) => self.describe(pid, UNTIMED, out),
            _ => {}
        }
        // The record follows any description that was made just now.
        self.described.remove(&pid);
        self.mapped.insert(pid);
        self.named.insert(tid, pid);
        true
    }

    /// Call it about once a second.
    pub fn age(&mut self) {
        self.untracked.clear();
        self.exited.reverse();
        // An id may be in use again, and a leader stays for as long as its process has threads.
        for tid in self.exited[0].drain().filter(|&tid| !process::exists(tid)) {
            let pid = self.named.remove(&tid).unwrap_or(tid);
            if pid == tid || !process::exists(pid) {
                self.named.remove(&pid);
                self.described.remove(&pid);
                self.mapped.remove(&pid);
            }
        }
        if self.named.len() > MOST_REMEMBERED {
            self.forget();
        }
    }

    /// Has everything read again, because records that the file needed did not reach it.
    pub fn forget(&mut self) {
        self.named.clear();
        self.mapped.clear();
        self.described.clear();
    }
}

fn write_comm(name: &[u8], origin: SampleIdTrailer, out: &mut BytesMut) {
    let comm = Comm {
        pid: origin.pid,
        tid: origin.tid,
        name,
        exec: false,
        origin,
    };
    encode::comm(out, &comm);
}

fn origin(pid: u32, tid: u32, time: u64) -> SampleIdTrailer {
    SampleIdTrailer::new(pid as i32, tid as i32, time)
}
