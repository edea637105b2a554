//! The eBPF object, once loaded: its programs, its maps and its rings.

mod aggregates;
mod counts;
mod hash_table;
mod programs;
mod rings;
mod rules;
mod scope;
mod segments;
mod spans;
mod syscall;
mod unwind;
mod uprobe_multi;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::thread;

use anyhow::{Context, Result, anyhow};
use aya::maps::{Map, MapData};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;
use collector_ebpf::probe::{ArgumentLayout, MAX_LAYOUTS};
use collector_ebpf::python::{CODE_RING_SIZE, SENT_BUCKETS};
use collector_ebpf::scope::{EXITED_ENTRIES, PID_LIMIT, mode};
use collector_ebpf::segment::MAX_SEGMENTS;
use collector_ebpf::state::{ControlBlock, CpuState, KernelOffsets, LoadConstants};
use collector_ebpf::table::{MAX_CHANNELS, RuleTable};
use collector_ebpf::unwind::MAX_FILES;
use log::LevelFilter;
use zerocopy::{Immutable, IntoBytes};

use self::aggregates::AllocatedAggregate;
pub use self::aggregates::CollectedTables;
pub use self::counts::KernelCounts;
pub use self::hash_table::TableSize;
pub use self::programs::{BpfLink, BpfProgram};
pub use self::scope::{CgroupTarget, ScopeTarget, TaskScopeMap};
pub use self::segments::PerCpuNeeds;
use self::segments::{Region, SegmentAllocator, Segments};
pub use self::spans::{SpanTables, UnfinishedSpan};
pub use self::syscall::{jited_functions, loaded_btf};
pub use self::unwind::{LoadedTable, UnwindMaps};
pub use self::uprobe_multi::Uprobe;
use super::memory::{MmapAccess, SharedMmap};

/// Built by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("perfsieve.bpf.o");

/// What is fixed when the object is loaded.
pub struct LoadOptions {
    /// Bits of [`mode`].
    pub scope: u32,
    /// One more than the highest number that a CPU can have.
    pub cpus: u32,
    /// Whether it can come to have probes.
    pub probes: bool,
    /// Whether it can come to have aggregating rules.
    pub aggregates: bool,
    /// Whether it can come to have events with `--call-graph auto`.
    pub unwinds: bool,
    /// Where `id` is in the `raw_syscalls` records.
    pub syscall_id_at: u32,
    pub offsets: KernelOffsets,
}

/// Dropping it detaches the programs that keep the scope flags. Others stay while a [`BpfLink`] does.
pub struct LoadedBpf {
    ebpf: Ebpf,
    logger: EbpfLogger<&'static dyn log::Log>,
    settings: LoadConstants,
    cpus: u32,
    control: SharedMmap,
    tables: SharedMmap,
    allocator: SegmentAllocator,
    free_regions: Vec<Region>,
    span_tables: Arc<SpanTables>,
    aggregates: BTreeMap<u16, AllocatedAggregate>,
    takes_probes: bool,
    layouts: SharedMmap,
    /// The layouts so far. Each is written once, before a program can be told of it.
    known_layouts: Vec<ArgumentLayout>,
    task_scope: Arc<TaskScopeMap>,
    counts: Arc<KernelCounts>,
    /// The programs that have been loaded for hits.
    loaded: Vec<BpfProgram>,
    kernel_btf: Option<aya::Btf>,
    /// The programs that have been loaded for `uprobe_multi` links, by name.
    uprobe_multi: BTreeMap<String, OwnedFd>,
}

impl LoadedBpf {
    pub fn load(shape: &LoadOptions) -> Result<Self> {
        let settings = LoadConstants {
            hash_seed: RandomState::new().hash_one(0),
            aggregates: shape.aggregates.into(),
            unwinds: shape.unwinds.into(),
            page_shift: rustix::param::page_size().ilog2(),
            scope: shape.scope,
            arm64: cfg!(target_arch = "aarch64").into(),
            syscall_id_at: shape.syscall_id_at,
            offsets: shape.offsets,
        };
        let cpus = shape.cpus;
        let task_scope = if shape.scope & mode::DYNAMIC != 0 {
            2
        } else {
            1
        };
        let exits = if shape.scope & mode::NAMESPACED != 0 {
            EXITED_ENTRIES
        } else {
            1
        };
        let layouts = if shape.probes { MAX_LAYOUTS as u32 } else { 1 };
        let (files, sent, code_ring) = match shape.unwinds {
            true => (MAX_FILES as u32, SENT_BUCKETS, CODE_RING_SIZE),
            false => (1, 1, rustix::param::page_size() as u32),
        };
        let log_level = match log::max_level() {
            LevelFilter::Debug | LevelFilter::Trace => u8::MAX,
            _ => 0,
        };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG | VerifierLogLevel::STATS)
            .override_global("SETTINGS", settings.as_bytes(), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("TASK_SCOPE", task_scope)
            .map_max_entries("EXITS", exits)
            .map_max_entries("LAYOUTS", layouts)
            .map_max_entries("UNWIND_TABLES", files)
            .map_max_entries("PYTHON_SENT", sent)
            .map_max_entries("PYTHON_CODE", code_ring)
            .map_max_entries("CPUS", cpus + 1)
            .map_max_entries("SEGMENTS", MAX_SEGMENTS)
            .map_max_entries("RINGS", cpus * MAX_CHANNELS as u32)
            .load(OBJECT)
            .context(
                "cannot create the BPF maps; `perfsieve doctor` checks what this host allows",
            )?;
        let logger = EbpfLogger::init(&mut ebpf)?;
        let map = |name, entry: usize, entries: u32| {
            let length = entry * entries as usize;
            SharedMmap::new(data(&ebpf, name)?.fd(), 0, length, MmapAccess::ReadWrite)
                .with_context(|| format!("cannot map the BPF array {name} into memory"))
        };
        let counts = Arc::new(KernelCounts {
            states: map("CPUS", size_of::<CpuState>(), cpus + 1)?,
            segments: Segments::new(),
            cpus,
        });
        Ok(Self {
            control: map("CONTROL", size_of::<ControlBlock>(), 1)?,
            tables: map("TABLES", size_of::<RuleTable>(), 2)?,
            allocator: SegmentAllocator::default(),
            takes_probes: shape.probes,
            layouts: map("LAYOUTS", size_of::<ArgumentLayout>(), layouts)?,
            known_layouts: Vec::new(),
            task_scope: Arc::new(TaskScopeMap(map("TASK_SCOPE", PID_LIMIT, task_scope)?)),
            span_tables: Arc::new(SpanTables::new(Arc::clone(&counts))),
            aggregates: BTreeMap::new(),
            free_regions: Vec::new(),
            counts,
            loaded: Vec::new(),
            kernel_btf: None,
            uprobe_multi: BTreeMap::new(),
            ebpf,
            logger,
            settings,
            cpus,
        })
    }

    pub fn counts(&self) -> &Arc<KernelCounts> {
        &self.counts
    }

    /// Writes `value`, of whole 32-bit words, at `offset` of the control block.
    fn set_control(&self, offset: usize, value: &(impl IntoBytes + Immutable)) {
        for (index, word) in value.as_bytes().as_chunks().0.iter().enumerate() {
            self.control
                .u32(offset + index * 4)
                .store(u32::from_ne_bytes(*word), Release);
        }
    }

    /// Whether its [`LoadOptions`] has room for probes.
    pub fn takes_probes(&self) -> bool {
        self.takes_probes
    }

    /// Passes on what the programs have logged.
    pub fn flush_log(&mut self) {
        self.logger.flush();
    }
}

fn data<'a>(ebpf: &'a Ebpf, name: &str) -> Result<&'a MapData> {
    match ebpf.map(name) {
        Some(Map::Array(data) | Map::ArrayOfMaps(data)) => Ok(data),
        _ => anyhow::bail!("the BPF object has no array {name}"),
    }
}

/// Runs `insert` on each item in a thread of its own. An insertion into an array of maps waits for
/// an RCU grace period, and this way they all wait for the same one.
fn side_by_side<I: Sync, T: Send>(
    items: &[I],
    insert: impl Fn(&I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let insert = &insert;
        let start = |item| thread::Builder::new().spawn_scoped(scope, move || insert(item));
        let threads: Vec<_> = items.iter().map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread?.join().map_err(|_| anyhow!("a thread failed"))?)
            .collect()
    })
}
