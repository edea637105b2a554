//! Applies a [`FrameRule`] to a frame's registers, which gives its caller's.

use super::StackEnd;
use super::table::{FrameRule, RegisterSource};
use crate::table::shared;

/// Indices in [`Registers::values`]. The lower ones are those of the words of `pt_regs`, and are known
/// only in the first frame, and in its caller's if it is [`FrameRule::FRAMELESS`].
pub mod register {
    pub const X86_AX: u8 = 10;
    pub const ZERO: u8 = 40;
    pub const CFA: u8 = 41;
    pub const SP: u8 = 42;
    pub const FP: u8 = 43;
    /// `rbx` or `x19`. Of the other callee-saved registers, it alone is the base of a CFA in practice.
    pub const BASE: u8 = 44;
    /// `x30`, on arm64.
    pub const LINK: u8 = 45;
    /// Those that a rule restores, in that order. The others' rules may depend on the frame pointer.
    pub const RESTORED: [u8; 3] = [BASE, LINK, FP];
    pub const COUNT: usize = 64;
}

use register::{BASE, CFA, COUNT, FP, LINK, RESTORED, SP, X86_AX, ZERO};

const fn bit(register: u8) -> u64 {
    1 << (register as usize % COUNT)
}

shared! {
    /// One frame's registers.
    pub struct Registers {
        /// 1 if `ip` is a return address, and 0 if the frame was interrupted there.
        pub after_call: u64,
        pub ip: u64,
        /// Not 0 if a frame record led to this frame.
        pub by_frame_pointer: u64,
        /// The number of the [`StackEnd`], once the walk has ended.
        pub end: u64,
        /// A bit for each register that is known.
        pub known: u64,
        /// A bit for each whose entry is the address that it is saved at. It is read only if needed.
        pub saved: u64,
        pub values: [u64; COUNT],
    }
}

impl Registers {
    /// Makes this the first frame, once `values` starts with a `pt_regs`.
    #[inline(always)]
    pub fn start(&mut self, is_arm64: bool) {
        let words = &self.values;
        let [ip, sp, fp, base, link] = match is_arm64 {
            false => [words[16], words[19], words[4], words[5], 0],
            true => [words[32], words[31], words[29], words[19], words[30]],
        };
        for (register, value) in [(ZERO, 0), (SP, sp), (FP, fp), (BASE, base), (LINK, link)] {
            self.values[usize::from(register)] = value;
        }
        (self.ip, self.after_call, self.end) = (ip, 0, 0);
        (self.known, self.saved, self.by_frame_pointer) = (u64::MAX, 0, 0);
    }

    /// An address inside the instruction that the frame is at.
    #[inline(always)]
    pub fn place(&self) -> u64 {
        self.ip.wrapping_sub(self.after_call)
    }

    /// The first cause stands.
    #[inline(always)]
    pub fn stop(&mut self, end: StackEnd) {
        if self.end == 0 {
            self.end = end as u64;
        }
    }

    #[inline(always)]
    fn read(&mut self, address: u64, memory: &impl Fn(u64) -> Option<u64>) -> u64 {
        memory(address).unwrap_or_else(|| {
            self.stop(StackEnd::UnreadableStack);
            0
        })
    }

    #[inline(always)]
    fn get(&mut self, register: u8, memory: &impl Fn(u64) -> Option<u64>) -> u64 {
        if self.known & bit(register) == 0 {
            self.stop(StackEnd::UnsupportedCfi);
        }
        let entry = self.values[usize::from(register) % COUNT];
        match self.saved & bit(register) {
            0 => entry,
            _ => self.read(entry, memory),
        }
    }

    /// Moves to the caller, or sets `end`. `memory` reads a word of the stack. Between its parts it calls
    /// `barrier`, so that nothing is carried over in registers and the verifier's paths merge.
    #[inline(always)]
    pub fn step(
        &mut self,
        rule: &FrameRule,
        is_arm64: bool,
        memory: impl Fn(u64) -> Option<u64>,
        barrier: impl Fn(),
    ) {
        self.end = rule.end.into();
        if rule.flags & FrameRule::AFTER_CLONE != 0 && self.get(X86_AX, &memory) == 0 {
            self.stop(StackEnd::Root);
        }
        barrier();
        if self.end != 0 {
            return;
        }
        self.find_cfa(rule, &memory, &barrier);
        barrier();
        self.ip = self.sum(rule, 0, &memory);
        barrier();
        if rule.sources[0].is_saved() {
            self.ip = self.read(self.ip, &memory);
        }
        for (index, register) in RESTORED.into_iter().enumerate() {
            barrier();
            self.restore(rule, index + 1, register, &memory);
        }
        barrier();
        self.values[usize::from(SP)] = self.values[usize::from(CFA)];
        // All bits or none, with no branch for the verifier to follow.
        let intact = (u64::from(rule.flags / FrameRule::FRAMELESS) & 1).wrapping_neg();
        self.known = self.known & (intact | bit(FP) | bit(BASE) | bit(LINK)) | bit(SP) | bit(ZERO);
        if is_arm64 {
            // Pointer authentication signs the bits above a 48-bit address.
            self.ip &= u64::MAX >> 16;
            // A frame record can be anywhere in its frame.
            self.known &= !(u64::from(rule.flags & FrameRule::BY_FRAME_POINTER != 0) << SP);
        }
        self.after_call = (rule.flags & FrameRule::SIGNAL == 0).into();
        self.by_frame_pointer = (rule.flags & FrameRule::BY_FRAME_POINTER).into();
        // Any other 0 is from a stray frame pointer, or a call of a null pointer: a frame in no code.
        if self.ip == 0 && rule.flags & (FrameRule::BY_FRAME_POINTER | FrameRule::SIGNAL) == 0 {
            self.stop(StackEnd::Root);
        }
    }

    #[inline(always)]
    fn find_cfa(
        &mut self,
        rule: &FrameRule,
        memory: &impl Fn(u64) -> Option<u64>,
        barrier: &impl Fn(),
    ) {
        let (mut base, mut offset) = (rule.base, i64::from(rule.cfa_offset));
        // Without the stack pointer, the frame pointer still says where this frame has saved the last one.
        if self.known & bit(SP) == 0
            && base == SP
            && rule.sources[3] == RegisterSource::saved_at(CFA)
        {
            (base, offset) = (FP, -i64::from(rule.offsets[3]));
        }
        let value = self.get(base, memory);
        self.values[usize::from(CFA)] = value.wrapping_add_signed(offset);
        if rule.flags & FrameRule::BY_FRAME_POINTER != 0 {
            // A 0 ends a chain of frame records. With none before it, it is just what the register held.
            if value == 0 && self.by_frame_pointer != 0 {
                self.stop(StackEnd::Root);
            } else if value == 0 || !value.is_multiple_of(8) {
                self.stop(StackEnd::BadFrame);
            }
        }
        barrier();
        if rule.flags & FrameRule::INDIRECT != 0 {
            let index = self.get(rule.index, memory).wrapping_mul(8);
            let word = self.read(self.values[usize::from(CFA)].wrapping_add(index), memory);
            self.values[usize::from(CFA)] = word.wrapping_add_signed(rule.cfa_addend.into());
        }
        self.known |= bit(CFA);
    }

    #[inline(always)]
    fn sum(&mut self, rule: &FrameRule, index: usize, memory: &impl Fn(u64) -> Option<u64>) -> u64 {
        let base = self.get(rule.sources[index].0, memory);
        base.wrapping_add_signed(rule.offsets[index].into())
    }

    #[inline(always)]
    fn restore(
        &mut self,
        rule: &FrameRule,
        index: usize,
        register: u8,
        memory: &impl Fn(u64) -> Option<u64>,
    ) {
        match rule.sources[index] {
            RegisterSource::UNCHANGED => {}
            RegisterSource::UNKNOWN => self.known &= !bit(register),
            _ => {
                self.values[usize::from(register)] = self.sum(rule, index, memory);
                self.known |= bit(register);
                self.saved &= !bit(register);
                self.saved |= u64::from(rule.sources[index].is_saved()) << register;
            }
        }
    }
}
