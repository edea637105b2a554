//! The thread that opens mapped files, builds their unwind tables, and frees those that nothing maps.

use std::fmt::Display;
use std::fs::File;
use std::hash::RandomState;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use collector_ebpf::unwind::{FileKey, TableRequest};
use object::ReadCache;
use rustc_hash::FxHashSet;

use super::store::{BuildIdentity, TableStore};
use super::{SharedState, TableJob};
use crate::host::maps::MapsEntry;
use crate::host::process::{self, Procfs};
use crate::kernel::bpf::{LoadedTable, UnwindMaps};
use crate::kernel::memory::release_free_heap;
use crate::probes::python;
use crate::symbols::{UnwindSource, UnwindTable, open_mapped, vdso, vdso_addresses};
use crate::text::printable;
use crate::threads::lock;

/// The least time between two searches for unused tables, and the most.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_SWEEP_INTERVAL: Duration = Duration::from_secs(600);
/// The next search waits this many times the CPU time that the last took to read procfs.
const SWEEP_BACKOFF: u32 = 2000;
/// The most files that are named in warnings.
const MOST_WARNINGS: usize = 64;

/// Why a table is wanted.
#[derive(Clone, Copy, PartialEq)]
enum TableReason {
    /// Its file is mapped. Such tables fill at most half the budget.
    Mapped,
    /// A stack has reached its file, so it may take the place of others.
    Reached,
}

pub(super) struct TableLoader {
    maps: Arc<UnwindMaps>,
    shared: Arc<SharedState>,
    procfs: Procfs,
    store: TableStore,
    hasher: RandomState,
    /// The requests that have failed since the last sweep, and the processes that made them.
    failed: FxHashSet<(FileKey, u64)>,
    warned: FxHashSet<String>,
    has_built: bool,
}

impl TableLoader {
    /// Loads the vDSO's table, which shows that the programs can find a VMA in this kernel.
    pub fn new(
        maps: Arc<UnwindMaps>,
        shared: Arc<SharedState>,
        procfs: Procfs,
        budget: usize,
    ) -> Result<Self> {
        let mut loader = Self {
            store: TableStore::new(Arc::clone(&maps), budget),
            maps,
            shared,
            procfs,
            hasher: RandomState::new(),
            failed: FxHashSet::default(),
            warned: FxHashSet::default(),
            has_built: false,
        };
        if let (Ok(addresses), Ok(image)) = (vdso_addresses(), vdso()) {
            let key = loader.maps.key_at(addresses.start)?;
            loader.load(key, image, b"[vdso]", None, TableReason::Reached)?;
        }
        Ok(loader)
    }

    pub fn run(mut self, jobs: &Receiver<TableJob>) {
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        loop {
            self.shared.tables.store(self.store.count(), Relaxed);
            self.shared.bytes.store(self.store.bytes(), Relaxed);
            let job = jobs.try_recv().or_else(|_| {
                self.store.settle();
                if std::mem::take(&mut self.has_built) {
                    release_free_heap();
                }
                jobs.recv_timeout(next_sweep.saturating_duration_since(Instant::now()))
            });
            // These come before any backlog.
            for request in self.maps.take_requests() {
                self.answer(request);
            }
            match job {
                Ok(TableJob::Mapped(pid, mapping)) if self.store.is_under_half() => {
                    match self.open(pid, &mapping) {
                        Some(file) => self.load_file(file, &mapping.path, TableReason::Mapped),
                        // The next process that maps it may live for longer.
                        None => _ = lock(&self.shared.queued).remove(&mapping.inode),
                    }
                }
                Ok(TableJob::File(file, path)) => {
                    self.load_file(file, path.as_os_str().as_bytes(), TableReason::Reached);
                }
                Ok(TableJob::Flush(_)) => self.store.settle(),
                Ok(TableJob::Mapped(..) | TableJob::Requests) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= next_sweep {
                let wait = self.sweep() * SWEEP_BACKOFF;
                next_sweep = Instant::now() + wait.clamp(SWEEP_INTERVAL, LONGEST_SWEEP_INTERVAL);
            }
        }
    }

    fn answer(&mut self, TableRequest { pid, address, key }: TableRequest) {
        if self.store.has(key) || !self.failed.insert((key, pid)) {
            return;
        }
        let pid = pid as u32;
        lock(&self.shared.processes).insert(pid);
        let Ok(mappings) = self.procfs.regions(pid, libc::PROT_EXEC) else {
            return self.warn(
                "the files of other users' processes",
                "reading their mappings takes CAP_SYS_PTRACE",
            );
        };
        let is_it = |mapping: &&MapsEntry| (mapping.start..mapping.end).contains(&address);
        let Some(mapping) = mappings
            .iter()
            .find(is_it)
            .filter(|mapping| mapping.inode.number != 0)
        else {
            return;
        };
        match self.open(pid, mapping) {
            Some(file) => self.load_file(file, &mapping.path, TableReason::Reached),
            None if process::exists(pid) => {
                self.warn(
                    &printable(&mapping.path),
                    "it cannot be opened; a deleted file takes CAP_SYS_ADMIN",
                );
            }
            None => {}
        }
        if self.store.has(key) {
            self.failed.remove(&(key, pid.into()));
        }
    }

    /// A file that has been written since is no harm, as it has another key.
    fn open(&self, pid: u32, mapping: &MapsEntry) -> Option<File> {
        open_mapped(&self.procfs.0, &mapping.to_mmap(pid), SystemTime::now())
    }

    fn load_file(&mut self, file: File, path: &[u8], demand: TableReason) {
        let loaded = self.maps.key_of(&file).and_then(|key| {
            let inode = file.metadata()?.ino();
            self.load(key, file, path, Some(inode), demand)
        });
        if let Err(error) = loaded {
            self.warn(&printable(path), &format!("{error:#}"));
        }
    }

    /// A file with no `inode` keeps its table for good.
    fn load(
        &mut self,
        key: FileKey,
        file: File,
        path: &[u8],
        inode: Option<u64>,
        demand: TableReason,
    ) -> Result<()> {
        if self.store.has(key) {
            return Ok(());
        }
        self.has_built = true;
        let data = ReadCache::new(&file);
        let source = UnwindSource::parse(&data);
        let identity = BuildIdentity(
            source
                .as_ref()
                .map_or(0, |source| source.identity(&self.hasher)),
        );
        if !self.store.has_build(identity) {
            let built = source.map(|source| source.build(self.store.budget()));
            let table = built.unwrap_or_else(|| Ok(UnwindTable::by_frame_pointers()));
            let mut table = table.unwrap_or_else(|error| {
                self.warn(&printable(path), &format!("{error:#}"));
                UnwindTable::damaged()
            });
            match python::find(&file) {
                Some(Ok(interpreter)) => table.set_python(interpreter),
                Some(Err(why)) => self.warn_once("no Python frames for", &printable(path), &why),
                None => {}
            }
            let size = LoadedTable::size(&table.blocks);
            if demand == TableReason::Reached {
                self.store.make_room(size);
            }
            if !self.store.has_room(size) {
                anyhow::ensure!(
                    demand == TableReason::Mapped,
                    "the unwind tables that are in use fill --unwind-memory; raise that"
                );
                return Ok(());
            }
            log::debug!("the unwind table of {} takes {size} bytes", printable(path));
            self.store
                .add_build(identity, LoadedTable::new(&table.blocks)?, size);
        }
        self.store.add_file(key, inode, identity)
    }

    fn warn(&mut self, files: &str, why: &str) {
        self.warn_once("stacks end at", files, &why);
    }

    fn warn_once(&mut self, what: &str, files: &str, why: &dyn Display) {
        if self.warned.len() < MOST_WARNINGS && self.warned.insert(files.into()) {
            log::warn!("{what} {files}: {why}");
        }
    }

    /// Frees the tables of the files that no process in scope maps. Returns the CPU time in procfs.
    fn sweep(&mut self) -> Duration {
        let (mapped, took) = self.shared.mapped_inodes(&self.procfs);
        (self.store).free_idle(SWEEP_INTERVAL, |inode| mapped.contains(&(inode as u32)));
        self.failed.clear();
        lock(&self.shared.queued).clear();
        took
    }
}
