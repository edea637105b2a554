//! The compiled rules, as the programs read them. A table never changes while it is published.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::aggregate::{Aggregator, MAX_AGGREGATORS};
use crate::span::{MAX_SPAN_TABLES, SpanPairing};

pub const MAX_EVENTS: usize = 8192;
pub const MAX_TESTS: usize = 32768;
pub const MAX_ACTIONS: usize = 8192;
pub const MAX_GLOBS: usize = 128;
/// System calls with a higher number are not dispatched.
pub const MAX_SYSCALLS: usize = 1024;
pub const MAX_DYNAMIC_FIELDS: usize = 8;
pub const MAX_USER_FIELDS: usize = 3;
/// Channels, the default one among them.
pub const MAX_CHANNELS: usize = 8;
/// A program may load straight from a record, which is cheaper than a copy, only if the record is
/// never shorter than its furthest load. So there is a program for each of these lengths.
pub const DIRECT_LENGTHS: [usize; 5] = [8, 16, 24, 32, 64];
pub const GLOB_WORDS: usize = 4;

/// Defines a struct that can lie in a map.
macro_rules! shared {
    ($(#[$meta:meta])* pub struct $($body:tt)*) => {
        $(#[$meta])*
        #[repr(C)]
        #[derive(
            Clone,
            Copy,
            Debug,
            PartialEq,
            Eq,
            Hash,
            zerocopy::FromBytes,
            zerocopy::IntoBytes,
            zerocopy::Immutable,
            zerocopy::KnownLayout,
        )]
        pub struct $($body)*
    };
}
pub(crate) use shared;

shared! {
    /// An event's index in a recording's tables. It never changes, and is never given to another event.
    #[derive(Default, PartialOrd, Ord)]
    pub struct EventSlot(pub u16);
}

impl EventSlot {
    /// Above any id that the kernel gives to a perf event.
    const FIRST_SAMPLE_ID: u64 = 1 << 48;

    #[inline(always)]
    pub fn index(self) -> usize {
        usize::from(self.0) % MAX_EVENTS
    }

    /// The id that the programs write in this event's samples.
    #[inline(always)]
    pub fn sample_id(self) -> u64 {
        Self::FIRST_SAMPLE_ID | u64::from(self.0)
    }

    pub fn of_sample_id(id: u64) -> Option<Self> {
        u16::try_from(id ^ Self::FIRST_SAMPLE_ID).ok().map(Self)
    }
}

shared! {
    /// Where filtering goes next: to a test, to a rule's action, or to a rejection.
    #[derive(Default)]
    pub struct FilterJump(u16);
}

impl FilterJump {
    /// The switch is off, or no rule names the event. The hit is not counted.
    pub const OFF: Self = Self(0);
    /// No rule's filter passed.
    pub const REJECT: Self = Self(u16::MAX);
    const ACTION: u16 = 1 << 15;

    /// Test 0 is unused, so that a table of zeroes is off.
    pub fn test(index: u16) -> Self {
        Self(index)
    }

    pub fn action(index: u16) -> Self {
        Self(Self::ACTION | index)
    }

    #[inline(always)]
    pub fn is_test(self) -> bool {
        self.0 & Self::ACTION == 0
    }

    #[inline(always)]
    pub fn test_index(self) -> usize {
        usize::from(self.0) % MAX_TESTS
    }

    #[inline(always)]
    pub fn action_index(self) -> usize {
        usize::from(self.0) % MAX_ACTIONS
    }
}

shared! {
    /// One comparison of a filter. Tests link into a graph without cycles, so `&&`, `||`, `!` and
    /// the order of rules cost nothing but the links.
    pub struct FilterTest {
        /// For a number: the test holds when `(field - low) & mask <= span`. That one form covers
        /// every operator, width and sign. For text: the index of the glob.
        pub low: u64,
        pub mask: u64,
        /// For fixed text: the size of the field.
        pub span: u64,
        /// Where the field is in the staged record.
        pub offset: u16,
        pub kind: u16,
        pub pass: FilterJump,
        pub fail: FilterJump,
    }
}

impl FilterTest {
    pub const NUMBER: u16 = 0;
    pub const FIXED_TEXT: u16 = 1;
    pub const DATA_LOC_TEXT: u16 = 2;
    pub const REL_LOC_TEXT: u16 = 3;
}

shared! {
    /// A wildcard pattern as an automaton that takes one step a byte and never backtracks. Bit
    /// `i` of a state says that the first `i` tokens, stars aside, have matched.
    pub struct GlobAutomaton {
        /// For each byte, the states that it advances.
        pub advance: [[u64; GLOB_WORDS]; 256],
        /// The states at a star, which any byte keeps.
        pub stars: [u64; GLOB_WORDS],
        pub accept: [u64; GLOB_WORDS],
    }
}

shared! {
    /// What a rule does with a hit that passed its filter.
    pub struct RuleAction {
        /// Keep one hit in this many.
        pub period: u64,
        /// Keep at most this many a second on each CPU, or 0 for no limit.
        pub rate: u32,
        /// Tells this rule's use of its limiter from an earlier use. 0 when there is no limiter.
        pub owner: u32,
        pub limiter: u16,
        pub channel: u16,
        /// 1 if the hit asks for a snapshot.
        pub trigger: u16,
        /// What is done with a hit that the period and the rate keep.
        pub kind: u16,
    }
}

impl RuleAction {
    /// Write a sample to the channel's ring.
    pub const RECORD: u16 = 0;
    /// Update the tables of the [`Aggregator`] whose filter led here.
    pub const AGGREGATE: u16 = 1;
}

shared! {
    /// A system call's field that is filled from the caller's memory. Offsets count from the
    /// start of the raw record.
    #[derive(Default)]
    pub struct UserMemoryField {
        /// The `__data_loc` to fill, or 0 to end the list.
        pub location: u8,
        /// The argument that holds the address, or 0 to leave the field empty.
        pub address: u8,
        /// The argument that holds the length, or 0 if a NUL ends the data.
        pub length: u8,
        /// 1 if the field is text, and so ends in a NUL.
        pub text: u8,
    }
}

shared! {
    /// How to build an event's record, and where its decision starts.
    #[derive(Default)]
    pub struct RecordTemplate {
        pub start: FilterJump,
        pub flags: u16,
        /// The `ID` of the event's format.
        pub format_id: u16,
        /// The end of the fixed fields.
        pub size: u16,
        /// The offsets of the dynamic fields, ended by 0. [`RecordTemplate::RELATIVE`] marks a `__rel_loc`.
        pub dynamic: [u16; MAX_DYNAMIC_FIELDS],
        pub user: [UserMemoryField; MAX_USER_FIELDS],
        /// Where a system call's number is. Its arguments start 8 bytes later.
        pub number_at: u16,
        /// How far into the raw record the filters and the keys read.
        pub reach: u16,
        /// The end of the fixed fields in the kernel's record. A span adds its own after them.
        pub kernel_size: u16,
        /// Where a span's `duration` is, and its result: `ret` or `retval`. Else 0.
        pub duration_at: u16,
        pub result_at: u16,
        /// Its aggregating rules, in [`RuleTable::aggregators`]. There are at most 16.
        pub first_aggregator: u16,
        pub aggregator_count: u16,
        /// A bit for each of those that has no filter, period or rate.
        pub unconditional: u16,
        /// The flags for the stacks that those have in their keys, and that any has.
        pub unconditional_stacks: u16,
        pub key_stacks: u16,
    }
}

impl RecordTemplate {
    pub const RELATIVE: u16 = 1 << 15;

    pub const KERNEL_STACK: u16 = 1 << 0;
    pub const USER_STACK: u16 = 1 << 1;
    /// A filter or a key reads one of the fields that every event has.
    pub const READS_GENERIC: u16 = 1 << 2;
    /// A filter or a key reads a field in [`RecordTemplate::user`], so those are fetched before the decision.
    pub const FILTERS_USER: u16 = 1 << 3;
    /// The kernel writes a kept sample to perf's mmap ring. The program only decides.
    pub const NATIVE: u16 = 1 << 4;
    /// A key reads the task's cgroup.
    pub const READS_CGROUP: u16 = 1 << 5;
    /// The span of `exit` or `exit_group`.
    pub const NEVER_RETURNS: u16 = 1 << 6;
    /// The span of `execve` or `execveat`, whose path is gone by its end.
    pub const REPLACES_MEMORY: u16 = 1 << 7;
    /// Its user stack is unwound by tables, and not by frame pointers.
    pub const UNWINDS: u16 = 1 << 8;
    /// On arm64, a `PERF_SAMPLE_REGS_USER` with the link register follows its call chain.
    pub const LINK_REGISTER: u16 = 1 << 13;
    /// Its samples end in `PERF_SAMPLE_CGROUP`.
    pub const SAMPLES_CGROUP: u16 = 1 << 12;
    /// Its site is in the kernel's code for spin locks, which runs while a ring's lock is held.
    pub const IN_SPIN_LOCK: u16 = 1 << 14;
}

/// All the rules in force at one time.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct RuleTable {
    /// For entries and then exits, by the call's number: its slot plus one, or 0.
    pub syscalls: [[u16; MAX_SYSCALLS]; 2],
    /// For each of [`crate::raw::RawTracepoint::EVENTS`]: its slot plus one, or 0.
    pub raw_slots: [u16; 64],
    /// Likewise by the call's number, for `span:sys_*`.
    pub syscall_spans: [u16; MAX_SYSCALLS],
    pub spans: [SpanPairing; MAX_SPAN_TABLES],
    /// The ids of the tables whose spans begin or end at a tracepoint, and then zeroes.
    pub pair_tables: [u8; MAX_SPAN_TABLES],
    pub aggregators: [Aggregator; MAX_AGGREGATORS],
    pub templates: [RecordTemplate; MAX_EVENTS],
    pub actions: [RuleAction; MAX_ACTIONS],
    pub tests: [FilterTest; MAX_TESTS],
    pub globs: [GlobAutomaton; MAX_GLOBS],
}
