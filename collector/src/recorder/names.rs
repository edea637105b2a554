//! Makes sure that the file can name every task and mapping that its samples mention.
//!
//! The kernel reports changes through the side band. What was there before is read from procfs: at
//! the start for the known targets, and else when a sample first mentions a task.

use std::sync::Arc;

use bytes::BytesMut;
use rustc_hash::FxHashSet;

use crate::host::process::{self, Procfs};
use crate::kernel::bpf::Marks;
use crate::perfdata::{Comm, Mmap, Origin, Record, encode, wire};

/// The sets are emptied when they reach this size, and procfs is read again as needed.
const MOST_REMEMBERED: usize = 1 << 18;

/// Whose mappings the file needs.
pub enum Audience {
    /// The side band follows the targets alone. Any other task is the far end of a scheduler
    /// event, and needs only a name.
    Targets,
    Everyone,
    /// The side band has every task, and the marks say which are in scope.
    Marked(Arc<Marks>),
}

pub struct Names {
    procfs: Procfs,
    audience: Audience,
    /// Threads whose names the file has, or will get from the side band.
    named: FxHashSet<u32>,
    /// Threads outside the side band. Their names are read again now and then, as pids are reused.
    strangers: FxHashSet<u32>,
    /// Processes whose mappings the file has.
    mapped: FxHashSet<u32>,
    /// Threads that exited since the last aging, and before it. They have events for a little longer.
    exited: [FxHashSet<u32>; 2],
    /// Side-band records that the kernel could not write.
    pub lost: u64,
}

impl Names {
    pub fn new(procfs: Procfs, audience: Audience) -> Self {
        Self {
            procfs,
            audience,
            named: FxHashSet::default(),
            strangers: FxHashSet::default(),
            mapped: FxHashSet::default(),
            exited: Default::default(),
            lost: 0,
        }
    }

    pub fn procfs(&self) -> &Procfs {
        &self.procfs
    }

    /// Describes the targets that exist now.
    pub fn begin(&mut self, targets: &[u32], out: &mut BytesMut) {
        let processes = match &self.audience {
            Audience::Targets => targets.to_vec(),
            _ => self.procfs.processes(),
        };
        for pid in processes {
            if targets.contains(&pid) || self.follows(pid) {
                self.describe(pid, out);
            }
        }
    }

    /// Describes once more every process whose mappings the file has.
    pub fn repeat(&mut self, out: &mut BytesMut) {
        for pid in self.mapped.clone() {
            self.describe(pid, out);
        }
    }

    fn follows(&self, pid: u32) -> bool {
        match &self.audience {
            Audience::Targets => self.mapped.contains(&pid),
            Audience::Everyone => true,
            Audience::Marked(marks) => marks.has_process(pid) || self.mapped.contains(&pid),
        }
    }

    /// Call it for a sample's task before the sample is written.
    pub fn introduce(&mut self, pid: u32, tid: u32, out: &mut BytesMut) {
        if tid == 0 || self.named.contains(&tid) {
            return;
        }
        if !self.follows(pid) {
            if self.strangers.insert(tid) {
                self.name(pid, tid, out);
            }
        } else if self.mapped.contains(&pid) {
            self.name(pid, tid, out);
            self.named.insert(tid);
        } else {
            self.describe(pid, out);
            self.named.insert(tid);
        }
    }

    fn name(&self, pid: u32, tid: u32, out: &mut BytesMut) {
        if let Some(name) = self.procfs.comm(tid) {
            let origin = origin(pid, tid);
            encode::comm(
                out,
                &Comm {
                    pid: origin.pid,
                    tid: origin.tid,
                    name: &name,
                    exec: false,
                    origin,
                },
            );
        }
    }

    fn describe(&mut self, pid: u32, out: &mut BytesMut) {
        self.mapped.insert(pid);
        for tid in self.procfs.threads(pid) {
            self.name(pid, tid, out);
            self.named.insert(tid);
        }
        for region in self.procfs.executable_regions(pid) {
            let origin = origin(pid, pid);
            let mmap = Mmap {
                pid: origin.pid,
                tid: origin.tid,
                start: region.start,
                len: region.end - region.start,
                pgoff: region.offset,
                prot: region.protection,
                flags: if region.shared {
                    libc::MAP_SHARED
                } else {
                    libc::MAP_PRIVATE
                } as u32,
                kernel: false,
                build_id: None,
                inode: Some(region.inode),
                path: if region.path.is_empty() {
                    b"//anon"
                } else {
                    &region.path
                },
                origin,
            };
            encode::mmap2(out, &mmap);
        }
    }

    /// Copies to `out` the side-band records that the file needs.
    pub fn sift(&mut self, side_band: &[u8], out: &mut BytesMut) {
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
        let (pid, tid) = match record {
            Record::Comm(comm) => (comm.pid as u32, comm.tid as u32),
            Record::Mmap(mmap) => (mmap.pid as u32, mmap.tid as u32),
            Record::Fork(task) | Record::Exit(task) => (task.pid as u32, task.tid as u32),
            Record::Lost(lost) => {
                self.lost += lost.count;
                self.forget();
                return false;
            }
            _ => return false,
        };
        if let Record::Fork(task) = record {
            // The ids may be those of a task that has ended.
            self.named.remove(&tid);
            if task.pid != task.ppid {
                self.mapped.remove(&pid);
            }
        }
        if pid == 0 || !matches!(self.audience, Audience::Targets) && !self.follows(pid) {
            return false;
        }
        match record {
            // A child starts with its parent's name and mappings, and an `exec` with none.
            Record::Fork(task) if self.mapped.contains(&(task.ppid as u32)) => {}
            // The command is in scope from just before the kernel reports its name.
            Record::Comm(comm) if comm.exec && self.mapped.is_empty() && self.lost == 0 => {
                let (exec, origin) = (false, origin(pid, tid));
                encode::comm(
                    out,
                    &Comm {
                        exec,
                        origin,
                        ..*comm
                    },
                );
            }
            Record::Comm(comm) if comm.exec => {}
            Record::Exit(_) => {
                self.exited[0].insert(tid);
                return true;
            }
            _ if !self.mapped.contains(&pid) => self.describe(pid, out),
            _ => {}
        }
        self.mapped.insert(pid);
        self.named.insert(tid);
        true
    }

    /// Call it about once a second.
    pub fn age(&mut self) {
        self.strangers.clear();
        self.exited.reverse();
        // An id may be in use again, and a leader stays for as long as its process has threads.
        for tid in self.exited[0].drain().filter(|&tid| !process::exists(tid)) {
            self.named.remove(&tid);
            self.mapped.remove(&tid);
        }
        if self.named.len() > MOST_REMEMBERED {
            self.forget();
        }
    }

    /// Has everything read again, because records that the file needed did not reach it.
    pub fn forget(&mut self) {
        self.named.clear();
        self.mapped.clear();
    }
}

/// A time of 0 takes effect where the record stands.
fn origin(pid: u32, tid: u32) -> Origin {
    Origin {
        pid: pid as i32,
        tid: tid as i32,
        time: 0,
        cpu: 0,
        id: 0,
    }
}
