//! What the programs need to walk CPython's frames, and what they tell the collector of its code.
//!
//! An **evaluation** is one native call of `_PyEval_EvalFrameDefault`. It runs one Python frame up
//! to 3.10, and any number from 3.11. In a call chain, a Python frame is a made-up address:
//!
//! ```text
//! | 0 1 | hash of the code object: 43 bits | offset in its bytecode: 19 bits |
//! ```

pub mod interleave;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use self::interleave::TwoStacks;
use crate::table::shared;

/// No pointer has this bit set and the one above it clear, and no `PERF_CONTEXT_` marker.
pub const FRAME_BIT: u64 = 1 << 62;
pub const FRAME_ADDRESSES: core::ops::Range<u64> = FRAME_BIT..2 * FRAME_BIT;
/// How many addresses each code object has.
pub const CODE_SPAN: u64 = 1 << 19;
/// The programs remember this many buckets of code objects that they have sent.
pub const SENT_BUCKETS: u32 = 16384;
pub const SENT_WAYS: usize = 4;
/// The size of the ring that they are sent through.
pub const CODE_RING_SIZE: u32 = 1 << 20;

/// The first address of the code object with this hash.
#[inline(always)]
pub fn code_address(hash: u64) -> u64 {
    FRAME_BIT | hash & (FRAME_BIT - CODE_SPAN)
}

shared! {
    /// How a version links its frames, and shows where an evaluation's frames end.
    #[derive(Default)]
    pub struct FrameKind(pub u16);
}

impl FrameKind {
    /// 3.9 and 3.10: each `PyFrameObject` has an evaluation of its own.
    pub const OBJECT: Self = Self(1);
    /// 3.11: an evaluation has a `_PyCFrame` on the native stack, and its first frame `is_entry`.
    pub const MARKED: Self = Self(2);
    /// 3.12: it has a `_PyCFrame` too, and its frames end with an entry frame, which runs no code.
    pub const ENTRY_BY_CFRAME: Self = Self(3);
    /// From 3.13: it has only the entry frame, which is on the native stack.
    pub const ENTRY: Self = Self(4);

    #[inline(always)]
    pub fn has_cframes(self) -> bool {
        self == Self::MARKED || self == Self::ENTRY_BY_CFRAME
    }
}

/// A code object's name, file and line table, in this order.
pub const CODE_PARTS: usize = 3;

shared! {
    /// Offsets in one version's structures. Those that it lacks are 0.
    #[derive(Default)]
    pub struct PythonLayout {
        pub kind: FrameKind,
        pub minor: u16,
        /// `interpreters.head` of `_PyRuntimeState`.
        pub runtime_interpreters: u16,
        pub interpreter_next: u16,
        pub interpreter_threads: u16,
        /// `thread_id` of `PyThreadState`: what `pthread_self` gives.
        pub thread_id: u16,
        /// `frame`, `cframe` or `current_frame`.
        pub thread_frame: u16,
        pub cframe_frame: u16,
        pub cframe_previous: u16,
        /// How many bytes of a frame hold the fields below.
        pub frame_size: u16,
        pub frame_previous: u16,
        pub frame_code: u16,
        /// `f_lasti`, `prev_instr` or `instr_ptr`.
        pub frame_instruction: u16,
        pub frame_owner: u16,
        pub frame_is_entry: u16,
        /// How many bytes of a `PyCodeObject` hold the fields below, but for its bytecode.
        pub code_size: u16,
        pub code_first_line: u16,
        /// `co_qualname` or `co_name`, `co_filename`, and `co_linetable` or `co_lnotab`.
        pub code_parts: [u16; CODE_PARTS],
        pub code_first_traceable: u16,
        pub code_bytecode: u16,
        /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`, which their characters follow.
        pub ascii_data: u16,
        pub unicode_data: u16,
    }
}

shared! {
    /// Where one of the interpreter's variables is.
    #[derive(Default)]
    pub struct PythonGlobal {
        pub address: u64,
        /// 1 if `address` is that of a slot of the GOT, which holds the variable's.
        pub is_got_slot: u64,
    }
}

shared! {
    /// The interpreter in a file. All zeroes is none.
    #[derive(Default)]
    pub struct PythonInterpreter {
        /// The offset in the file and the size of the segment that holds the evaluator. The other
        /// addresses are counted from where that segment's mapping would have the file's first byte.
        pub segment: [u64; 2],
        /// `_PyRuntime` and `PyCode_Type`.
        pub runtime: PythonGlobal,
        pub code_type: PythonGlobal,
        /// The start and the size of `_PyEval_EvalFrameDefault`, and those of its cold part.
        pub evaluator: [[u64; 2]; 2],
        pub layout: PythonLayout,
    }
}

impl PythonInterpreter {
    /// Adds `bias` to its addresses.
    #[inline(always)]
    pub fn load_at(&mut self, bias: u64) {
        let [[hot, _], [cold, _]] = &mut self.evaluator;
        for address in [
            &mut self.runtime.address,
            &mut self.code_type.address,
            hot,
            cold,
        ] {
            *address = address.wrapping_add(bias);
        }
    }
}

shared! {
    /// Where a part of a code object is in its [`CodeRecord`].
    #[derive(Default)]
    pub struct CodePart {
        pub offset: u32,
        pub size: u32,
        /// The bytes in each of a string's characters: 1, 2 or 4.
        pub width: u32,
    }
}

shared! {
    /// Starts the record that tells the collector of a code object.
    #[derive(Default)]
    pub struct CodeRecord {
        /// What [`code_address`] gave.
        pub address: u64,
        pub time_ns: u64,
        pub pid: u32,
        pub first_line: u32,
        /// Of Python 3, which says how the line table is encoded.
        pub minor: u32,
        pub parts: [CodePart; CODE_PARTS],
    }
}

/// No more of a structure is read at once.
pub const OBJECT_LIMIT: usize = 256;

shared! {
    /// The characters of a string, or the contents of a `bytes`, in the task's memory.
    pub struct ObjectData {
        pub address: u64,
        pub size: u32,
        pub width: u32,
    }
}

/// Working memory for a walk of one thread's Python frames.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct PythonWalk {
    /// The interpreter that the native stack has passed through, if any.
    pub file: PythonInterpreter,
    /// The process's id as we see it, and a hash that is new after each `fork` and `exec`.
    pub pid: u64,
    pub process_hash: u64,
    pub thread_pointer: u64,
    /// The next of each to be read, or 0.
    pub interpreter: u64,
    pub thread: u64,
    pub frame: u64,
    pub cframe: u64,
    /// The current frame of that `_PyCFrame`.
    pub outer_frame: u64,
    /// One more than the index in `stacks.python` of the evaluation that has not ended yet, or 0.
    pub evaluation: u64,
    /// How many evaluations have been found, and how many native frames are in the evaluator.
    pub evaluations: u64,
    pub evaluators: u64,
    /// If the first native frame is in the evaluator's prologue: from its CFA to that of the next one
    /// in the evaluator. Otherwise 0.
    pub evaluator_distance: u64,
    /// 1 if the thread's state may be another thread's.
    pub is_guessed: u64,
    /// Of the code object in hand.
    pub hash: u64,
    pub first_line: u64,
    pub parts: [ObjectData; CODE_PARTS],
    /// The structure in hand, with room to read a word at the last offset.
    pub object: [u64; OBJECT_LIMIT / 8 + 1],
    pub stacks: TwoStacks,
}
