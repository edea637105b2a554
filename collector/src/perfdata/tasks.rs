//! The names and mappings of tasks, as the records so far describe them.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::BytesMut;
use rpds::RedBlackTreeMapSync;
use rustc_hash::FxHashMap;

use super::{
    BuildId, Cgroups, Comm, ForkExitRecord, Ksymbols, Mmap, Record, SampleIdTrailer, encode,
};
use crate::text::printable;

/// A task still has events after its EXIT record, so it is forgotten only this many exits later.
const EXITS_REMEMBERED: usize = 4096;

/// Numbers the distinct pairs of path and build id, densely from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(u32);

impl FileId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct MappedFile {
    pub id: FileId,
    /// A path, or a name such as `[vdso]`, `//anon` or `[kernel.kallsyms]_text`.
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The offset in the file of `start`.
    pub pgoff: u64,
    pub prot: u32,
    pub flags: u32,
    pub file: Arc<MappedFile>,
}

/// Mappings that do not overlap, by their start. A child shares with its parent all that neither
/// has changed, so a fork costs no memory for each mapping.
#[derive(Clone, Default)]
struct AddressSpace(RedBlackTreeMapSync<u64, Mapping>);

impl AddressSpace {
    fn find(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        (address < mapping.end).then_some(mapping)
    }

    /// Adds `new`, which replaces whatever parts of older mappings it covers.
    fn insert(&mut self, new: Mapping) {
        let mappings = &mut self.0;
        let overlapped = |mappings: &RedBlackTreeMapSync<u64, Mapping>| {
            let (_, old) = mappings.range(..new.end).next_back()?;
            (old.end > new.start).then(|| old.clone())
        };
        while let Some(old) = overlapped(mappings) {
            let start = old.start;
            mappings.remove_mut(&start);
            if old.end > new.end {
                let after = Mapping {
                    start: new.end,
                    pgoff: old.pgoff.wrapping_add(new.end - start),
                    ..old.clone()
                };
                mappings.insert_mut(after.start, after);
            }
            if start < new.start {
                let end = new.start;
                mappings.insert_mut(start, Mapping { end, ..old });
            }
        }
        mappings.insert_mut(new.start, new);
    }

    /// Adds the kernel's image, which replaces the earlier one, or a module. Recorders overstate a
    /// module's size, so it ends where the next one starts, in whichever order they come.
    fn insert_kernel(&mut self, mut new: Mapping) {
        let is_image = |mapping: &Mapping| {
            let path = mapping.file.path.as_os_str().as_bytes();
            path.starts_with(b"[kernel.kallsyms]")
        };
        if is_image(&new) {
            let pieces = self.0.values().filter(|old| old.file == new.file);
            for start in Vec::from_iter(pieces.map(|old| old.start)) {
                self.0.remove_mut(&start);
            }
            return self.insert(new);
        }
        let mut later = self.0.range(new.start + 1..).map(|(_, old)| old);
        if let Some(next) = later.find(|old| !is_image(old)) {
            new.end = new.end.min(next.start);
        }
        if let Some(old) = self.find(new.start).filter(|old| !is_image(old)).cloned() {
            let end = new.start;
            self.0.insert_mut(old.start, Mapping { end, ..old });
        }
        self.0.remove_mut(&new.start);
        self.insert(new);
    }
}

#[derive(Clone, Default)]
struct Process {
    space: AddressSpace,
    /// The image before the last exec, which the stack of a task still inside `execve` points to.
    before_exec: AddressSpace,
    threads: usize,
}

#[derive(Clone)]
struct Thread {
    pid: i32,
    comm: Option<Arc<[u8]>>,
    /// The serial number of its exit.
    exit: Option<u64>,
}

/// Feed it records in time order. Its memory follows the number of live tasks.
#[derive(Clone, Default)]
pub struct Tasks {
    threads: FxHashMap<i32, Thread>,
    processes: FxHashMap<i32, Process>,
    kernel: AddressSpace,
    ksymbols: Ksymbols,
    cgroups: Cgroups,
    files: FxHashMap<(PathBuf, Option<BuildId>), Arc<MappedFile>>,
    files_seen: u32,
    exited: VecDeque<(i32, u64)>,
    exits_seen: u64,
}

impl Tasks {
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::Comm(comm) => self.rename(comm),
            Record::Mmap(mmap) => self.map(mmap),
            Record::Ksymbol(symbol) => self.ksymbols.observe(symbol),
            Record::Cgroup(cgroup) => self.cgroups.observe(cgroup),
            Record::Fork(task) => self.fork(task),
            Record::Exit(task) => self.exit(task),
            _ => {}
        }
    }

    /// The name of a thread, as the kernel gave it.
    #[inline]
    pub fn comm(&self, tid: i32) -> Option<&[u8]> {
        let comm = self.threads.get(&tid).and_then(|t| t.comm.as_deref());
        comm.or((tid == 0).then_some(b"swapper"))
    }

    /// The name of a thread, fit for a terminal. As in perf, an unknown one is `:TID`.
    pub fn name(&self, tid: i32) -> Cow<'_, str> {
        self.comm(tid)
            .map_or_else(|| format!(":{tid}").into(), printable)
    }

    pub fn mapping(&self, pid: i32, address: u64) -> Option<&Mapping> {
        let process = self.processes.get(&pid)?;
        (process.space.find(address)).or_else(|| process.before_exec.find(address))
    }

    pub fn kernel_mapping(&self, address: u64) -> Option<&Mapping> {
        self.kernel.find(address)
    }

    pub fn ksymbols(&self) -> &Ksymbols {
        &self.ksymbols
    }

    pub fn cgroups(&self) -> &Cgroups {
        &self.cgroups
    }

    /// The mappings of a process, by address.
    pub fn mappings(&self, pid: i32) -> impl Iterator<Item = &Mapping> {
        let process = self.processes.get(&pid);
        process.into_iter().flat_map(|p| p.space.0.values())
    }

    /// The mappings of the kernel and its modules, by address.
    pub fn kernel_mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.kernel.0.values()
    }

    /// The threads that have had no EXIT record.
    pub fn running(&self) -> impl Iterator<Item = i32> {
        let threads = self.threads.iter();
        threads.filter_map(|(&tid, thread)| thread.exit.is_none().then_some(tid))
    }

    /// A lower bound of their number, in constant time.
    pub fn running_at_least(&self) -> usize {
        self.threads.len().saturating_sub(self.exited.len())
    }

    /// How many files it remembers, mapped or not.
    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// Frees the files that nothing maps. One that is mapped again gets a new [`FileId`].
    pub fn forget_unmapped_files(&mut self) {
        self.files.retain(|_, file| Arc::strong_count(file) > 1);
    }

    /// Appends untimed records from which a reader learns of the kernel and the running tasks.
    /// Returns the tasks that it left out, for [`Tasks::replay_thread`].
    pub fn replay(&self, out: &mut BytesMut) -> Self {
        let origin = SampleIdTrailer::default();
        for mapping in self.kernel_mappings() {
            let (name, start) = (mapping.file.path.as_os_str().as_bytes(), mapping.start);
            encode::kernel_mmap(out, name, start, mapping.end - start, mapping.pgoff, origin);
        }
        self.ksymbols.replay(out);
        self.cgroups.replay(out);
        let mut exited = Self::default();
        let mut threads: Vec<_> = self.threads.iter().collect();
        threads.sort_unstable_by_key(|&(&tid, thread)| (thread.pid, tid != thread.pid, tid));
        for process in threads.chunk_by(|(_, a), (_, b)| a.pid == b.pid) {
            let pid = process[0].1.pid;
            let runs = process.iter().any(|(_, thread)| thread.exit.is_none());
            for &(&tid, thread) in process {
                // A process goes by the name of its main thread, even after that has exited.
                match thread.exit.is_none() || runs && tid == pid {
                    true => self.replay_name(tid, out),
                    false => *exited.thread(pid, tid) = thread.clone(),
                }
            }
            if runs {
                self.replay_mappings(pid, out);
            } else if let Some(process) = self.processes.get(&pid) {
                exited.processes.entry(pid).or_default().space = process.space.clone();
            }
        }
        exited
    }

    /// Appends untimed records of one thread and its process, and forgets what they say.
    pub fn replay_thread(&mut self, tid: i32, out: &mut BytesMut) {
        let Some(pid) = self.threads.get(&tid).map(|thread| thread.pid) else {
            return;
        };
        if tid != pid {
            self.replay_name(pid, out);
        }
        self.replay_name(tid, out);
        self.replay_mappings(pid, out);
        self.processes.entry(pid).or_default().space = AddressSpace::default();
        self.forget(pid);
        self.forget(tid);
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    fn replay_name(&self, tid: i32, out: &mut BytesMut) {
        if let Some(thread) = self.threads.get(&tid)
            && let Some(name) = &thread.comm
        {
            let comm = Comm {
                pid: thread.pid,
                tid,
                name,
                ..Comm::default()
            };
            encode::comm(out, &comm);
        }
    }

    fn replay_mappings(&self, pid: i32, out: &mut BytesMut) {
        for mapping in self.mappings(pid) {
            encode::mmap2(out, &mapping.as_record(pid));
        }
    }

    fn thread(&mut self, pid: i32, tid: i32) -> &mut Thread {
        if self.threads.get(&tid).is_some_and(|old| old.pid != pid) {
            self.forget(tid);
        }
        self.threads.entry(tid).or_insert_with(|| {
            self.processes.entry(pid).or_default().threads += 1;
            Thread {
                pid,
                comm: None,
                exit: None,
            }
        })
    }

    pub fn forget(&mut self, tid: i32) {
        if let Some(thread) = self.threads.remove(&tid)
            && let Some(process) = self.processes.get_mut(&thread.pid)
        {
            process.threads -= 1;
            if process.threads == 0 {
                self.processes.remove(&thread.pid);
            }
        }
    }

    fn rename(&mut self, comm: &Comm) {
        let thread = self.thread(comm.pid, comm.tid);
        thread.comm = Some(comm.name.into());
        // A thread that calls exec takes over the id of its leader, which has just exited.
        thread.exit = None;
        if comm.exec
            && let Some(process) = self.processes.get_mut(&comm.pid)
        {
            process.before_exec = std::mem::take(&mut process.space);
        }
    }

    fn map(&mut self, mmap: &Mmap) {
        let end = mmap.start.saturating_add(mmap.len);
        if end == mmap.start {
            return;
        }
        let path = PathBuf::from(OsStr::from_bytes(mmap.path));
        let file = self.files.entry((path, mmap.build_id));
        let file = file.or_insert_with_key(|(path, build_id)| {
            let id = FileId(self.files_seen);
            self.files_seen = self.files_seen.wrapping_add(1);
            Arc::new(MappedFile {
                id,
                path: path.clone(),
                build_id: *build_id,
            })
        });
        let mapping = Mapping {
            start: mmap.start,
            end,
            pgoff: mmap.pgoff,
            prot: mmap.prot,
            flags: mmap.flags,
            file: file.clone(),
        };
        if mmap.kernel {
            return self.kernel.insert_kernel(mapping);
        }
        self.thread(mmap.pid, mmap.tid);
        let process = self.processes.entry(mmap.pid).or_default();
        process.space.insert(mapping);
    }

    fn fork(&mut self, task: &ForkExitRecord) {
        let comm = self.threads.get(&task.ptid).and_then(|t| t.comm.clone());
        let parent = self.processes.get(&task.ppid).filter(|_| !task.synthesized);
        let space = parent.map(|parent| parent.space.clone());
        self.forget(task.tid);
        self.thread(task.pid, task.tid).comm = comm;
        if task.pid != task.ppid && task.pid == task.tid {
            let process = self.processes.entry(task.pid).or_default();
            process.space = space.unwrap_or_default();
            process.before_exec = AddressSpace::default();
        }
    }

    fn exit(&mut self, task: &ForkExitRecord) {
        let Some(thread) = self.threads.get_mut(&task.tid) else {
            return;
        };
        self.exits_seen += 1;
        thread.exit = Some(self.exits_seen);
        self.exited.push_back((task.tid, self.exits_seen));
        if self.exited.len() > EXITS_REMEMBERED
            && let Some((tid, serial)) = self.exited.pop_front()
            && let Some(Thread { exit, .. }) = self.threads.get(&tid)
            && *exit == Some(serial)
        {
            self.forget(tid);
        }
    }
}

impl Mapping {
    fn as_record(&self, pid: i32) -> Mmap<'_> {
        Mmap {
            pid,
            tid: pid,
            start: self.start,
            len: self.end - self.start,
            pgoff: self.pgoff,
            prot: self.prot,
            flags: self.flags,
            build_id: self.file.build_id,
            path: self.file.path.as_os_str().as_bytes(),
            ..Mmap::default()
        }
    }
}
