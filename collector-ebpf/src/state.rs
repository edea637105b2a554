//! The load-time settings, and the maps that change while a recording runs.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::decide::Walk;
use crate::record;
use crate::scope::{MAX_CGROUPS, MAX_COMM_PATTERNS};
use crate::table::{Glob, MAX_CHANNELS, Slot, shared};

/// Sampling events in a recording. Each needs an entry point of its own, because a child's copy
/// of an event loses the attach cookie.
pub const MAX_SAMPLERS: usize = 32;
/// Periods and rates in a recording, counting one for each rule and event.
pub const MAX_GATES: usize = 4096;
/// Probe programs that can be preempted on one CPU at once before the next hit is lost.
pub const PROBE_LANES: u32 = 8;

shared! {
    /// Offsets in the running kernel's structures, from its BTF.
    #[derive(Default)]
    pub struct Offsets {
        pub task_pid: u32,
        pub task_tgid: u32,
        pub task_comm: u32,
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
    }
}

shared! {
    /// Constants that are set at load, so the verifier deletes the branches that they rule out.
    #[derive(Default)]
    pub struct Settings {
        /// Bits of [`crate::scope::mode`].
        pub scope: u32,
        /// 1 on arm64, 0 on x86-64.
        pub arm64: u32,
        /// Each CPU's share of the lanes, the tallies and the gates.
        pub lanes: u32,
        pub tallies: u32,
        pub gates: u32,
        /// Where `id` is in the `raw_syscalls` records.
        pub syscall_id_at: u32,
        pub offsets: Offsets,
    }
}

/// What the collector and the programs tell each other. A hit only ever reads it.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Control {
    /// Which of the two tables is published.
    pub generation: u32,
    /// How deep our PID namespace is, and its address. The seeding program fills in both.
    pub pid_level: u32,
    pub pid_namespace: u64,
    /// The addresses of our mount namespace and cgroup if we run in a container, or zeroes.
    pub own_container: [u64; 2],
    /// The event that each sampling entry point serves.
    pub samplers: [Slot; MAX_SAMPLERS],
    /// The ids of the target cgroups, as the collector last found them. Unused places hold 0.
    pub cgroups: [u64; MAX_CGROUPS],
    /// The hashes of their paths, and the id that a program last saw made at each of those.
    pub cgroup_paths: [u64; MAX_CGROUPS],
    pub cgroups_made: [u64; MAX_CGROUPS],
    /// The patterns for names of processes. Unused places hold zeroes, which match nothing.
    pub comms: [Glob; MAX_COMM_PATTERNS],
}

shared! {
    /// When to wake the reader of one ring.
    pub struct Wakeup {
        /// Bytes written since the last wakeup.
        pub unannounced: u32,
        pub watermark: u32,
    }
}

shared! {
    /// The state of one CPU, in cache lines of its own.
    pub struct Cpu {
        /// 1 if `-C` leaves this CPU out.
        pub left_out: u64,
        /// Hits that asked for a snapshot.
        pub triggers: u64,
        /// The sum of its tallies' losses, so that the collector need not read them all to see one.
        pub losses: u64,
        pub rings: [Wakeup; MAX_CHANNELS],
        pub padding: [u64; 5],
    }
}

shared! {
    /// What became of one event's hits on one CPU.
    #[derive(Default)]
    pub struct Tally {
        /// Written to a ring.
        pub sent: u64,
        pub filtered: u64,
        pub lost: u64,
        pub padding: u64,
    }
}

/// Working memory for one running program. A CPU's first lane serves the programs that the kernel
/// never nests; the others are claimed by user probes, which can be preempted.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Lane {
    /// 1 from before the program reads [`Control::generation`] until it has counted the hit.
    pub busy: u64,
    pub walk: Walk,
    /// Laid out by [`crate::record`], with room to read a word at the last offset.
    pub staged: [u64; record::SPAN / 8 + 10],
}

const _: () =
    assert!(size_of::<Cpu>().is_multiple_of(128) && size_of::<Lane>().is_multiple_of(128));
