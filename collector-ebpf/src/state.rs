//! The load-time settings, and the maps that change while a recording runs.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::aggregate::{AggregateTables, MAX_AGGREGATES};
use crate::decide::FilterState;
use crate::hash_table::HashTable;
use crate::python::PythonWalk;
use crate::raw::RawTracepoint;
use crate::record;
use crate::scope::{MAX_CGROUPS, MAX_COMM_PATTERNS};
use crate::segment::{PAGE_ENTRIES, SegmentAddress};
use crate::span::MAX_SPAN_TABLES;
use crate::table::{EventSlot, GlobAutomaton, MAX_CHANNELS, MAX_EVENTS, shared};
use crate::unwind::{STACK_ENDS, UnwindState};

/// Sampling events in a recording. Each needs an entry point of its own, because a child's copy
/// of an event loses the attach cookie.
pub const MAX_SAMPLERS: usize = 32;
/// Periods and rates in a recording, counting one for each rule and event.
pub const MAX_LIMITERS: usize = 4096;
/// The programs that can be running on one CPU at once. Each nesting level has its own scratch buffer.
pub const LEVELS: usize = 32;
/// The level of the programs on perf events and kprobes, which `bpf_prog_active` keeps from nesting.
pub const CLASSIC_LEVEL: usize = 0;
/// The raw tracepoints' programs have the levels that follow: see [`RawTracepoint::level`].
///
/// A uprobe's program can be preempted, and claims any free one of these. With none, the hit is lost.
pub const UPROBE_LEVELS: core::ops::Range<usize> = 16..24;

shared! {
    /// Offsets in the running kernel's structures, from its BTF.
    #[derive(Default)]
    pub struct KernelOffsets {
        pub task_pid: u32,
        pub task_tgid: u32,
        pub task_comm: u32,
        pub task_prio: u32,
        pub task_exit_state: u32,
        /// The `cpu` of `thread_info`.
        pub task_cpu: u32,
        pub task_on_cpu: u32,
        pub task_group_leader: u32,
        pub task_thread_pid: u32,
        pub task_signal: u32,
        pub task_nsproxy: u32,
        pub task_cgroups: u32,
        /// The word of `thread_info` that tells a 32-bit system call.
        pub task_compat: u32,
        /// The process's `struct pid` in `signal_struct`.
        pub signal_tgid: u32,
        pub pid_level: u32,
        pub pid_numbers: u32,
        pub nsproxy_mnt_ns: u32,
        pub css_set_dfl_cgrp: u32,
        pub cgroup_parent: u32,
        pub cgroup_kn: u32,
        pub cgroup_root: u32,
        pub kernfs_node_id: u32,
        pub request_q: u32,
        pub request_bio: u32,
        pub request_cmd_flags: u32,
        pub request_sector: u32,
        pub request_data_len: u32,
        pub bio_next: u32,
        pub queue_disk: u32,
        pub disk_major: u32,
        pub disk_first_minor: u32,
        pub task_mm: u32,
        /// The `ma_root` of its `mm_mt`.
        pub mm_root: u32,
        pub vma_start: u32,
        pub vma_end: u32,
        pub vma_mm: u32,
        pub vma_flags: u32,
        pub vma_file: u32,
        pub vma_pgoff: u32,
        pub vma_private_data: u32,
        pub file_inode: u32,
        pub inode_sb: u32,
        pub inode_ino: u32,
        pub inode_generation: u32,
        pub inode_size: u32,
        pub inode_mtime_sec: u32,
        pub inode_mtime_nsec: u32,
        /// The `fsbase` or the `tp_value` of its `thread`.
        pub task_thread_pointer: u32,
        pub task_start_time: u32,
        pub task_exec_id: u32,
    }
}

shared! {
    /// Constants that are set at load, so the verifier deletes the branches that they rule out.
    #[derive(Default)]
    pub struct LoadConstants {
        /// Random, so that no traced program can make two keys collide.
        pub hash_seed: u64,
        /// 1 if the run can come to have aggregating rules.
        pub aggregates: u32,
        /// Bits of [`crate::scope::mode`].
        pub scope: u32,
        /// 1 on arm64, 0 on x86-64.
        pub arm64: u32,
        /// Where `id` is in the `raw_syscalls` records.
        pub syscall_id_at: u32,
        /// 1 if the run can come to have events with `--call-graph auto`.
        pub unwinds: u32,
        pub page_shift: u32,
        pub offsets: KernelOffsets,
    }
}

/// What the collector and the programs tell each other.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ControlBlock {
    /// Which of the two tables is published.
    pub generation: u32,
    /// How deep our PID namespace is, and its address. The task iterator fills in both.
    pub pid_level: u32,
    pub pid_namespace: u64,
    /// The addresses of our mount namespace and cgroup if we run in a container, or zeroes.
    pub own_container: [u64; 2],
    /// For each of the raw tracepoints' events, the `ip` of its samples with no stack. The first
    /// kept hit fills it in.
    pub raw_callers: [u64; RawTracepoint::EVENTS.len()],
    /// The event that each sampling entry point serves.
    pub samplers: [EventSlot; MAX_SAMPLERS],
    /// The open spans, and their stacks. The collector sets a table before a rule uses it.
    pub span_tables: [HashTable; MAX_SPAN_TABLES],
    pub saved_stacks: HashTable,
    /// Each aggregating rule's two pairs of tables, and which of them the programs write to.
    pub aggregates: [[AggregateTables; 2]; MAX_AGGREGATES],
    pub aggregate_half: u64,
    /// The ids of the target cgroups, as the collector last found them. Unused entries hold 0.
    pub cgroups: [u64; MAX_CGROUPS],
    /// The hashes of their paths, and the id that a program last saw made at each of those.
    pub cgroup_paths: [u64; MAX_CGROUPS],
    pub cgroups_made: [u64; MAX_CGROUPS],
    /// The patterns for names of processes. Unused entries hold zeroes, which match nothing.
    pub comms: [GlobAutomaton; MAX_COMM_PATTERNS],
}

shared! {
    /// When to wake the reader of one ring.
    pub struct RingWakeup {
        /// Bytes written since the last wakeup.
        pub unannounced: u32,
        pub watermark: u32,
    }
}

shared! {
    /// The state of one CPU, in cache lines of its own.
    pub struct CpuState {
        /// 1 if `-C` leaves this CPU out.
        pub left_out: u64,
        /// Hits that asked for a snapshot.
        pub triggers: u64,
        /// The sum of its events' losses, so that the collector need not read them all to see one.
        pub losses: u64,
        pub rings: [RingWakeup; MAX_CHANNELS],
        /// Always 0, which the verifier does not know.
        pub zero: u64,
        /// 1 while a program is sending a Python code object.
        pub sends_code: u64,
        pub padding: [u64; 3],
        /// For each nesting level: 1 from before a program reads [`ControlBlock::generation`] until it
        /// has counted the hit.
        pub busy: [u64; LEVELS],
        /// How many walks of a user stack have ended, by the number of their `StackEnd`.
        pub stack_ends: [u64; STACK_ENDS],
        /// Each level's [`ScratchBuffer`].
        pub scratch: [SegmentAddress; LEVELS],
        /// The pages of its [`HitCounts`] for each event. A CPU that came online and has none yet shares
        /// those of the entry after the last CPU's, and only adds losses there.
        pub hit_counts: [SegmentAddress; MAX_EVENTS / PAGE_ENTRIES],
        /// The pages of its [`crate::decide::Limiter`]s.
        pub limiters: [SegmentAddress; MAX_LIMITERS / PAGE_ENTRIES],
    }
}

shared! {
    /// What became of one event's hits on one CPU.
    #[derive(Default)]
    pub struct HitCounts {
        /// Written to a ring.
        pub sent: u64,
        pub filtered: u64,
        pub lost: u64,
        /// Aggregated, and not recorded.
        pub aggregated: u64,
        /// A span's beginnings that had no end, and its ends that had no beginning.
        pub unpaired: u64,
        pub padding: [u64; 3],
    }
}

shared! {
    /// What the loops over a hit's aggregating rules share.
    pub struct AggregationState {
        /// The index of the first rule.
        pub first: u64,
        /// The CPU and the nesting level, whose cells are updated.
        pub owner: u64,
        /// A bit for each rule that the hit passed, and the flags for the stacks that those want.
        pub passed: u64,
        pub stacks: u64,
        /// The offset and the size of the staged call chain.
        pub callchain: [u64; 2],
        pub callchain_hash: u64,
    }
}

/// Working memory for one running program.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct ScratchBuffer {
    pub unwind: UnwindState,
    pub python: PythonWalk,
    padding: [u8; (size_of::<UnwindState>() + size_of::<PythonWalk>()).wrapping_neg() % 128],
    pub filter_state: FilterState,
    pub aggregation: AggregationState,
    /// Laid out by [`crate::record`], with room to read a word at the last offset.
    pub staged: [u64; record::SPAN / 8 + 20],
}

const _: () = assert!(RawTracepoint::SpanComplete.level() < UPROBE_LEVELS.start);
const _: () = assert!(
    size_of::<CpuState>().is_multiple_of(128) && size_of::<ScratchBuffer>().is_multiple_of(128)
);
