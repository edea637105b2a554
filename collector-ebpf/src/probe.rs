//! Where the arguments of a probe's site are.
//!
//! A probe's raw record has the 8-byte common header, the probe's address, one 8-byte field for
//! each argument, and then the strings. A string's field starts with its `__data_loc`.

use crate::table::{EventSlot, shared};

pub const MAX_OPERANDS: usize = 12;
/// Distinct layouts in a recording. Sites whose arguments lie alike share one.
pub const MAX_LAYOUTS: usize = 4096;
pub const IP_OFFSET: usize = 8;
pub const FIRST_ARGUMENT_OFFSET: usize = 16;

shared! {
    /// `constant + base + (index << scale)`, or the memory at that address.
    pub struct ProbeOperand {
        pub constant: i64,
        /// A byte offset in `pt_regs`, or [`ProbeOperand::NO_REGISTER`]. The value is the rest of the
        /// register from there, so `%ah` is the offset of `rax` plus one.
        pub base: u16,
        pub index: u16,
        pub scale: u8,
        /// The value's width in bytes, from 1 to 8.
        pub size: u8,
        pub flags: u16,
    }
}

impl ProbeOperand {
    pub const NO_REGISTER: u16 = u16::MAX;

    pub const MEMORY: u16 = 1 << 0;
    pub const SIGNED: u16 = 1 << 1;
    /// The value is the address of a string, which is recorded in its place.
    pub const STRING: u16 = 1 << 2;

    /// Cuts `value` to the operand's width, and extends it by its sign.
    #[inline(always)]
    pub fn extend(&self, value: u64) -> u64 {
        let unused = 64u32.wrapping_sub(u32::from(self.size) * 8) % 64;
        if self.flags & Self::SIGNED != 0 {
            ((value << unused) as i64 >> unused) as u64
        } else {
            value << unused >> unused
        }
    }
}

shared! {
    pub struct ArgumentLayout {
        pub count: u32,
        /// How many of the operands are strings.
        pub strings: u32,
        pub operands: [ProbeOperand; MAX_OPERANDS],
    }
}

/// The attach cookie of a probe's site.
#[derive(Clone, Copy)]
pub struct ProbeCookie(pub u64);

impl ProbeCookie {
    pub fn new(slot: EventSlot, layout: u16) -> Self {
        Self(u64::from(slot.0) | u64::from(layout) << 16)
    }

    #[inline(always)]
    pub fn slot(self) -> EventSlot {
        EventSlot(self.0 as u16)
    }

    #[inline(always)]
    pub fn layout(self) -> u16 {
        (self.0 >> 16) as u16
    }
}
