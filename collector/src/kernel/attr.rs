//! `perf_event_attr` as plain data: what the planner decides, the kernel opens and a file stores.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

/// The first 128 bytes of `perf_event_attr`, which is the most that perf 6.1 reads.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Attr {
    /// The PMU's type.
    pub kind: u32,
    pub size: u32,
    pub config: u64,
    /// The period, or the frequency under [`AttrFlag::Freq`].
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    /// Events per wakeup, or bytes under [`AttrFlag::Watermark`].
    pub wakeup_events: u32,
    pub bp_type: u32,
    /// Also a breakpoint's address, and a probe's path or function.
    pub config1: u64,
    /// Also a breakpoint's length, and a probe's offset.
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub reserved_2: u16,
    pub aux_sample_size: u32,
    pub reserved_3: u32,
    pub sig_data: u64,
}

/// A one-bit field of [`Attr::flags`], by its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrFlag {
    Disabled = 0,
    Inherit,
    Pinned,
    Exclusive,
    ExcludeUser,
    ExcludeKernel,
    ExcludeHv,
    ExcludeIdle,
    Mmap,
    Comm,
    Freq,
    EnableOnExec = 12,
    Task,
    Watermark,
    MmapData = 17,
    SampleIdAll,
    ExcludeHost,
    ExcludeGuest,
    ExcludeCallchainKernel,
    ExcludeCallchainUser,
    Mmap2,
    CommExec,
    UseClockid,
    ContextSwitch,
    Ksymbol = 29,
    Cgroup = 32,
}

const PRECISE_SHIFT: u32 = 15;

impl Attr {
    pub const SIZE: usize = size_of::<Self>();

    pub fn new(kind: u32, config: u64) -> Self {
        Self {
            kind,
            config,
            size: Self::SIZE as u32,
            ..Self::new_zeroed()
        }
    }

    pub fn has(&self, flag: AttrFlag) -> bool {
        self.flags >> flag as u32 & 1 != 0
    }

    pub fn set(&mut self, flag: AttrFlag, on: bool) {
        self.flags = self.flags & !(1 << flag as u32) | u64::from(on) << flag as u32;
    }

    /// The constraint on skid, from 0 to 3.
    pub fn precise_ip(&self) -> u8 {
        (self.flags >> PRECISE_SHIFT & 3) as u8
    }

    pub fn set_precise_ip(&mut self, level: u8) {
        self.flags = self.flags & !(3 << PRECISE_SHIFT) | u64::from(level & 3) << PRECISE_SHIFT;
    }
}

/// The bits of [`Attr::sample_type`].
pub mod sample {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const CGROUP: u64 = 1 << 21;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;

    /// What describes a memory access.
    pub const MEMORY: u64 = ADDR | DATA_SRC | WEIGHT | WEIGHT_STRUCT;

    /// What every event that we record has, so that all our records end in the same trailer.
    pub const COMMON: u64 = IDENTIFIER | IP | TID | TIME | CPU;
}

/// The bits of [`Attr::branch_sample_type`].
pub mod branch {
    pub const USER: u64 = 1 << 0;
    /// `USER`, `KERNEL` and `HV`.
    pub const PRIVILEGE_LEVELS: u64 = 0b111;
    pub const ANY: u64 = 1 << 3;
    pub const CALL_STACK: u64 = 1 << 11;
    pub const NO_FLAGS: u64 = 1 << 14;
    pub const NO_CYCLES: u64 = 1 << 15;
    /// A word precedes the branch entries.
    pub const HW_INDEX: u64 = 1 << 17;
    /// A word for each entry follows the entries.
    pub const COUNTERS: u64 = 1 << 19;
}

/// The bits of [`Attr::read_format`].
pub mod read {
    pub const TOTAL_TIME_ENABLED: u64 = 1 << 0;
    pub const TOTAL_TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The fixed values of [`Attr::kind`].
pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// An event's spellings, the usual one first. Its position in a table is its `config`.
pub type EventAliases = &'static [&'static str];

pub const HARDWARE_NAMES: [EventAliases; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

pub const SOFTWARE_NAMES: [EventAliases; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];
