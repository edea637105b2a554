//! Unwinding a user stack in the kernel, for `--call-graph auto`.
//!
//! For each frame the program finds the VMA that holds its address, and makes a [`FileKey`] of the
//! VMA's inode. The key leads to that file's [`table`], whose rule says how to [`step`] to the caller.
//! Nothing is kept for a process, so `fork`, `exec` and `dlclose` can leave nothing stale.

pub mod step;
pub mod table;

use self::step::Registers;
use self::table::FrameRule;
use crate::record::{CAPTURED_STACKS, MAX_FRAMES};
use crate::table::shared;

/// The most frames in an unwound stack, before the mark of its truncation.
pub const MAX_USER_FRAMES: usize = 320;
/// The largest `PERF_SAMPLE_CALLCHAIN` with such a stack: the count, and two stacks with their markers.
pub const UNWOUND_CALLCHAIN_SIZE: usize = 8 * (1 + (1 + MAX_FRAMES) + (2 + MAX_USER_FRAMES));
const _: () = assert!(CAPTURED_STACKS + UNWOUND_CALLCHAIN_SIZE < 4096);

/// The most files that have a table at once.
pub const MAX_FILES: usize = 8192;
/// The mappings that one walk remembers.
pub const CACHED_MAPPINGS: usize = 4;
pub const MAX_REQUESTS: usize = 64;
/// A power of two above the number of any [`StackEnd`].
pub const STACK_ENDS: usize = 16;

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub enum StackEnd {
    /// It reached the thread's first function.
    Root = 1,
    /// The file's table is not built yet, did not fit, or the file cannot be opened.
    NoTable,
    DamagedTable,
    /// Code that has neither CFI nor frame pointers.
    NoCfi,
    /// The CFI needs an expression or a register that the program lacks.
    UnsupportedCfi,
    /// A page of the stack is not resident.
    UnreadableStack,
    /// A return address is in no executable mapping, or a frame pointer is misaligned or null.
    BadFrame,
    TooDeep,
}

impl StackEnd {
    /// All but [`Self::Root`].
    pub const TRUNCATIONS: [Self; 7] = [
        Self::NoTable,
        Self::DamagedTable,
        Self::NoCfi,
        Self::UnsupportedCfi,
        Self::UnreadableStack,
        Self::BadFrame,
        Self::TooDeep,
    ];
    /// No address of a task is this high, and no `PERF_CONTEXT_` marker this low.
    pub const FIRST_MARK: u64 = 0x0ff0_0000_0000_0000;
    pub const MARK_SIZE: u64 = 16;

    /// The address that ends a stack which was truncated for the cause of this number.
    #[inline(always)]
    pub fn mark(number: u64) -> u64 {
        Self::FIRST_MARK + number * Self::MARK_SIZE + Self::MARK_SIZE / 2
    }

    /// Its name in JSON, in metrics and in the frame that marks it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::NoTable => "no_table",
            Self::DamagedTable => "damaged_table",
            Self::NoCfi => "no_cfi",
            Self::UnsupportedCfi => "unsupported_cfi",
            Self::UnreadableStack => "unreadable_stack",
            Self::BadFrame => "bad_frame",
            Self::TooDeep => "too_deep",
        }
    }
}

shared! {
    /// A hash of a mapped file's superblock, inode number, generation, size and time of modification.
    /// Only a program can work it out: under overlayfs and btrfs, `stat` gives other numbers.
    #[derive(Default)]
    pub struct FileKey(pub u64);
}

impl FileKey {
    /// Anonymous and shared memory, which holds generated code.
    pub const GENERATED: Self = Self(0);
}

shared! {
    /// A VMA.
    pub struct CodeMapping {
        pub start: u64,
        pub size: u64,
        /// The address that the file's first byte would have.
        pub file_start: u64,
        pub key: FileKey,
    }
}

shared! {
    /// Working memory for a search of a task's VMAs.
    pub struct MappingSearch {
        /// A `struct maple_node`.
        pub node: [u64; 32],
        /// The tree's entry that the search has reached.
        pub entry: u64,
        /// Its `vm_flags`, or 0 if there is no VMA.
        pub flags: u64,
        pub found: CodeMapping,
    }
}

shared! {
    /// Working memory for one walk. The verifier does not track map memory, so it checks one step for all.
    pub struct UnwindState {
        /// The address of the scratch buffer that this is in, which the collector writes.
        pub own_address: u64,
        /// Where the next frame goes in the staged record, and how many there are.
        pub next: u64,
        pub frames: u64,
        /// How many mappings have been searched for.
        pub searches: u64,
        pub registers: Registers,
        /// The current frame's.
        pub rule: FrameRule,
        pub mapping: CodeMapping,
        /// The mapping of the first CPython that the walk has met. Its size is 0 until then.
        pub interpreter: CodeMapping,
        pub cached: [CodeMapping; CACHED_MAPPINGS],
        pub search: MappingSearch,
    }
}

shared! {
    /// Asks for the table of the file that the process `pid` has at `address`.
    pub struct TableRequest {
        /// 0 while the entry is free.
        pub pid: u64,
        pub address: u64,
        pub key: FileKey,
    }
}

shared! {
    /// What the unwinder and the thread that builds its tables tell each other.
    pub struct UnwindControl {
        pub requests: [TableRequest; MAX_REQUESTS],
        /// An address of the collector's own, for which `identify_file` fills `search`.
        pub address: u64,
        pub search: MappingSearch,
    }
}
