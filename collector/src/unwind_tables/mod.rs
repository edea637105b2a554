//! Keeps the kernel supplied with the unwind tables of `--call-graph auto`.
//!
//! A file gets its table when the side band shows that a target has mapped it, or else when a stack
//! has reached it. A thread of its own builds them, so that neither control nor the drain waits.

mod loader;
mod store;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Sender, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use collector_ebpf::unwind::StackEnd;
use rustc_hash::FxHashSet;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use self::loader::TableLoader;
use crate::host::maps::MapsEntry;
use crate::host::process::Procfs;
use crate::kernel::bpf::{KernelCounts, LoadedBpf, UnwindMaps};
use crate::kernel::ring::Ring;
use crate::perfdata::{Inode, Record, wire};
use crate::threads::{self, lock};

/// The default of `--unwind-memory`.
pub const DEFAULT_BUDGET: u64 = 64 << 20;
/// The most files that wait for their tables. Any others get them when a stack reaches them.
const QUEUE: usize = 4096;
/// The longest that the start of a run waits for tables, in case a file system hangs.
const PATIENCE: Duration = Duration::from_secs(60);

enum TableJob {
    /// The process of this pid has mapped a file.
    Mapped(u32, MapsEntry),
    /// The command is about to map this file.
    File(File, PathBuf),
    /// The programs have asked for tables.
    Requests,
    /// Drops the sender once the tables of all earlier jobs are in use.
    Flush(#[expect(dead_code, reason = "it answers by being dropped")] Sender<()>),
}

/// What the loader's thread shares with the others.
#[derive(Default)]
struct SharedState {
    /// The files that have been queued, so that each mapping of one need not be.
    queued: Mutex<FxHashSet<Inode>>,
    /// The processes whose files may be needed.
    processes: Mutex<FxHashSet<u32>>,
    tables: AtomicUsize,
    bytes: AtomicUsize,
    /// Whether the writer has yet to show the mappings that exist already.
    is_new: AtomicBool,
}

impl SharedState {
    /// The inode numbers of the files that the processes map, and the CPU time of reading them. It
    /// forgets those that have ended. Their number grows with the time since the last call, so they do
    /// not count, or each wait would make the next one longer.
    fn mapped_inodes(&self, procfs: &Procfs) -> (FxHashSet<u32>, Duration) {
        let known = Vec::from_iter(lock(&self.processes).iter().copied());
        let (mut mapped, mut took) = (FxHashSet::default(), Duration::ZERO);
        for pid in known {
            let start = cpu_time();
            match procfs.regions(pid, libc::PROT_EXEC) {
                Ok(mappings) if !mappings.is_empty() => {
                    // overlayfs adds its own high bits to the number.
                    mapped.extend(mappings.iter().map(|mapping| mapping.inode.number as u32));
                    took += cpu_time().saturating_sub(start);
                }
                _ => _ = lock(&self.processes).remove(&pid),
            }
        }
        (mapped, took)
    }
}

/// Unlike the time that passes, this does not grow while the thread waits for a CPU or a lock.
fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

struct RunningLoader {
    jobs: SyncSender<TableJob>,
    maps: Arc<UnwindMaps>,
    shared: Arc<SharedState>,
}

/// It does nothing until it is started. The thread ends with the last clone.
#[derive(Clone, Default)]
pub struct UnwindTables(Arc<OnceLock<RunningLoader>>);

/// How the walks of user stacks have ended, and what their tables take.
#[derive(Clone, Debug, Serialize)]
pub struct StackCounts {
    pub whole: u64,
    /// By cause.
    pub truncated: BTreeMap<&'static str, u64>,
    pub tables: usize,
    pub table_bytes: usize,
}

impl UnwindTables {
    /// Starts the thread, unless it runs already. The tables take at most `budget` bytes.
    pub fn start(&self, bpf: &mut LoadedBpf, procfs: Procfs, budget: u64) -> Result<()> {
        if self.0.get().is_some() {
            return Ok(());
        }
        let (maps, shared) = (Arc::new(bpf.unwind_maps()?), Arc::<SharedState>::default());
        let loader = TableLoader::new(
            Arc::clone(&maps),
            Arc::clone(&shared),
            procfs,
            budget as usize,
        )?;
        let (jobs, queue) = mpsc::sync_channel(QUEUE);
        threads::spawn("unwind", move || loader.run(&queue)).context("cannot start a thread")?;
        shared.is_new.store(true, Relaxed);
        self.0.get_or_init(|| RunningLoader { jobs, maps, shared });
        Ok(())
    }

    /// True once after the start, when it must be shown the mappings that exist already.
    pub fn take_started(&self) -> bool {
        (self.0.get()).is_some_and(|loader| loader.shared.is_new.swap(false, Relaxed))
    }

    /// Takes the part of the side band that is in scope.
    pub fn observe(&self, side_band: &[u8]) {
        let Some(RunningLoader { jobs, shared, .. }) = self.0.get() else {
            return;
        };
        let (mut queued, mut processes) = (lock(&shared.queued), lock(&shared.processes));
        for record in wire::records(side_band).filter_map(Record::side_band) {
            match record {
                Record::Fork(task) => _ = processes.insert(task.pid as u32),
                Record::Exit(task) if task.pid == task.tid => {
                    processes.remove(&(task.pid as u32));
                }
                Record::Mmap(mmap) if mmap.flags & libc::MAP_SHARED as u32 == 0 => {
                    let Some(inode) = mmap.inode.filter(|inode| inode.number != 0) else {
                        continue;
                    };
                    processes.insert(mmap.pid as u32);
                    if !queued.contains(&inode) {
                        let job = TableJob::Mapped(mmap.pid as u32, MapsEntry::of(&mmap, inode));
                        queued.extend(jobs.try_send(job).is_ok().then_some(inode));
                    }
                }
                _ => {}
            }
        }
    }

    /// The ring of Python's code objects, if it holds any.
    pub fn python_code(&self) -> Option<&Ring> {
        Some(&self.0.get()?.maps.python_code).filter(|ring| ring.used() > 0)
    }

    /// Nothing, until an event has `--call-graph auto`.
    pub fn maps(&self) -> Option<&UnwindMaps> {
        Some(&self.0.get()?.maps)
    }

    /// For a file that is about to be mapped.
    pub fn preload(&self, file: File, path: PathBuf) {
        self.send(TableJob::File(file, path));
    }

    /// Returns once the tables of the files that it knows of are in use.
    pub fn wait(&self) {
        let (sender, flushed) = mpsc::channel();
        self.send(TableJob::Flush(sender));
        let _ = flushed.recv_timeout(PATIENCE);
    }

    /// Call it about every 100 ms.
    pub fn tick(&self) {
        if self
            .0
            .get()
            .is_some_and(|loader| loader.maps.has_requests())
        {
            self.send(TableJob::Requests);
        }
    }

    /// A job that finds the queue full is dropped, and the programs ask again.
    fn send(&self, job: TableJob) {
        if let Some(loader) = self.0.get() {
            let _ = loader.jobs.try_send(job);
        }
    }

    pub fn counts(&self, kernel: &KernelCounts) -> Option<StackCounts> {
        let shared = &self.0.get()?.shared;
        let truncated =
            StackEnd::TRUNCATIONS.map(|cause| (cause.name(), kernel.stacks_ended(cause)));
        Some(StackCounts {
            whole: kernel.stacks_ended(StackEnd::Root),
            truncated: truncated.into(),
            tables: shared.tables.load(Relaxed),
            table_bytes: shared.bytes.load(Relaxed),
        })
    }
}

impl std::fmt::Display for StackCounts {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let causes = self.truncated.iter().filter(|&(_, &count)| count > 0);
        let causes = Vec::from_iter(causes.map(|(cause, count)| format!("{count} {cause}")));
        let truncated: u64 = self.truncated.values().sum();
        write!(
            out,
            "User stacks: {} whole, {truncated} truncated",
            self.whole
        )?;
        if truncated > 0 {
            write!(out, " ({})", causes.join(", "))?;
        }
        write!(
            out,
            "; {} unwind tables in {}",
            self.tables,
            ByteSize(self.table_bytes as u64)
        )
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use collector_ebpf::scope::PID_LIMIT;

    use super::*;

    #[test]
    fn processes_that_have_ended_do_not_put_off_the_next_search_for_unused_tables() {
        let (shared, procfs) = (SharedState::default(), Procfs("/proc".into()));
        lock(&shared.processes).extend((PID_LIMIT as u32 + 1..).take(100));
        assert_eq!(shared.mapped_inodes(&procfs), Default::default());

        lock(&shared.processes).insert(std::process::id());
        assert!(!shared.mapped_inodes(&procfs).0.is_empty());
        assert_eq!(lock(&shared.processes).len(), 1);
    }

    #[test]
    fn a_wait_for_procfs_does_not_put_off_the_next_search_for_unused_tables() {
        const WAIT: Duration = Duration::from_millis(300);
        let (shared, dir) = (SharedState::default(), tempfile::tempdir().unwrap());
        let maps = dir.path().join("7/maps");
        std::fs::create_dir(dir.path().join("7")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &maps, rustix::fs::Mode::RWXU).unwrap();
        std::thread::spawn(move || {
            // It opens once the search has begun to read.
            let mut fifo = File::create(maps).unwrap();
            std::thread::sleep(WAIT);
            writeln!(fifo, "1000-2000 r-xp 00000000 08:01 42 /app").unwrap();
        });
        lock(&shared.processes).insert(7);
        let (mapped, took) = shared.mapped_inodes(&Procfs(dir.path().into()));
        assert!(mapped.contains(&42) && took < WAIT, "{mapped:?} {took:?}");
    }
}
