//! A file's unwind table: the rows of its `.eh_frame`, by offset in the file.
//!
//! It is a BPF array of blocks: a [`TableHeader`], the distinct [`FrameRule`]s, and then a B-tree of
//! three levels, which leads from an offset to the number of its rule.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute_ref};

use super::StackEnd;
use super::step::register;
use crate::python::PythonInterpreter;
use crate::table::shared;

pub const FANOUT: usize = 256;
pub const TREE_LEVELS: usize = 3;
pub const RULES_PER_BLOCK: usize = size_of::<TableBlock>() / size_of::<FrameRule>();
pub const FIRST_RULE_BLOCK: u32 = 1;

/// A node of the tree. The other blocks have its size.
#[repr(C, align(8))]
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct TableBlock {
    /// In order, and then `u32::MAX`. Each entry holds from its offset to the next one's.
    pub offsets: [u32; FANOUT],
    /// The index of a block or, in a leaf, the number of a rule.
    pub values: [u32; FANOUT],
}

shared! {
    /// Block 0.
    pub struct TableHeader {
        /// A program sets it, and the collector clears it, to find the tables that are not in use.
        pub used: u64,
        /// The index of the tree's root.
        pub root: u64,
        pub python: PythonInterpreter,
        pub spare: [u64; FANOUT - 2 - size_of::<PythonInterpreter>() / 8],
    }
}

shared! {
    /// Where a caller's register is: in the upper two bits how it is found, and below them from
    /// which [`register`], to which the rule's offset is added.
    #[derive(Default)]
    pub struct RegisterSource(pub u8);
}

impl RegisterSource {
    pub const UNCHANGED: Self = Self(0);
    pub const UNKNOWN: Self = Self(3 << 6);

    /// The sum is the address at which it is saved.
    pub const fn saved_at(base: u8) -> Self {
        Self(1 << 6 | base)
    }

    /// The sum is its value.
    pub const fn value_of(base: u8) -> Self {
        Self(2 << 6 | base)
    }

    #[inline(always)]
    pub fn is_saved(self) -> bool {
        self.0 >> 6 == 1
    }
}

shared! {
    /// How to get from a frame to its caller's. The CFA is `base + cfa_offset`. With
    /// [`FrameRule::INDIRECT`] it is the word `8 * index` bytes after that, plus `cfa_addend`.
    pub struct FrameRule {
        /// The number of the [`StackEnd`] if there is no caller to get to, or 0.
        pub end: u8,
        pub flags: u8,
        pub base: u8,
        pub index: u8,
        pub cfa_offset: i32,
        pub cfa_addend: i32,
        /// For the return address, and then for each of [`register::RESTORED`].
        pub sources: [RegisterSource; 4],
        pub offsets: [i32; 4],
    }
}

impl FrameRule {
    pub const INDIRECT: u8 = 1 << 0;
    /// A signal's trampoline. The frame outside it was interrupted, and made no call.
    pub const SIGNAL: u8 = 1 << 1;
    /// There is no CFI, and the frame pointer is followed.
    pub const BY_FRAME_POINTER: u8 = 1 << 2;
    /// Just after the `clone` system call on x86-64. The child, whose result is 0, has no caller.
    pub const AFTER_CLONE: u8 = 1 << 3;
    /// The function has saved nothing, so any register that its caller needs after the call is intact.
    pub const FRAMELESS: u8 = 1 << 4;

    /// Both architectures' frame records are the caller's frame pointer and the return address.
    pub const FRAME_POINTER: Self = Self {
        flags: Self::BY_FRAME_POINTER,
        sources: [
            RegisterSource::saved_at(register::CFA),
            RegisterSource::UNKNOWN,
            RegisterSource::UNKNOWN,
            RegisterSource::saved_at(register::CFA),
        ],
        offsets: [-8, 0, 0, -16],
        ..Self::with_cfa(register::FP, 16)
    };

    /// A rule that restores nothing yet.
    pub const fn with_cfa(base: u8, cfa_offset: i32) -> Self {
        Self {
            end: 0,
            flags: 0,
            base,
            index: register::ZERO,
            cfa_offset,
            cfa_addend: 0,
            sources: [RegisterSource::UNCHANGED; 4],
            offsets: [0; 4],
        }
    }

    pub const fn ending(end: StackEnd) -> Self {
        Self {
            end: end as u8,
            ..Self::with_cfa(register::ZERO, 0)
        }
    }
}

impl TableBlock {
    /// The value of the last entry at or below `offset`. The search has no branch, so the verifier has
    /// one path to check; `opaque` keeps the compiler from making any.
    #[inline(always)]
    fn search(&self, offset: u32, opaque: impl Fn(u64) -> u64) -> u32 {
        let (mut at, after) = (0, u64::from(offset) + 1);
        // Linux 6.1 knows no bound for the `|` of two variables, so each index is masked anew.
        for bit in (0..FANOUT.ilog2()).rev() {
            let middle = u64::from(self.offsets[opaque(at | 1 << bit) as usize % FANOUT]);
            at |= (opaque(middle.wrapping_sub(after)) >> 63) << bit;
        }
        self.values[opaque(at) as usize % FANOUT]
    }
}

/// The rule for the code at `offset`, in the table whose blocks `block` gives.
#[inline(always)]
pub fn find_rule<'a>(
    header: &TableHeader,
    block: impl Fn(u32) -> Option<&'a TableBlock>,
    offset: u32,
    opaque: impl Fn(u64) -> u64 + Copy,
) -> Option<&'a FrameRule> {
    let mut value = header.root as u32;
    for _ in 0..TREE_LEVELS {
        value = block(value)?.search(offset, opaque);
    }
    let rules: &[FrameRule; RULES_PER_BLOCK] =
        transmute_ref!(block(FIRST_RULE_BLOCK + value / RULES_PER_BLOCK as u32)?);
    Some(&rules[opaque(value.into()) as usize % RULES_PER_BLOCK])
}
