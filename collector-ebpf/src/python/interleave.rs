//! Puts each evaluation's Python frames just inside its native frame.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::FRAME_BIT;
use crate::unwind::MAX_USER_FRAMES as MAX;

/// Stands for an address on the stack where none is known. The evaluation is then the next native
/// frame that is in the evaluator's code.
pub const BY_CODE: u64 = 0;

/// Both stacks of a thread, innermost first, and how far their merging has come.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct TwoStacks {
    /// As in [`super::PythonInterpreter::evaluator`].
    pub evaluator: [[u64; 2]; 2],
    pub native_count: u64,
    pub python_count: u64,
    pub next_native: u64,
    pub next_python: u64,
    /// The first native frame that can still be an evaluation's.
    pub first_free: u64,
    /// 1 if the native stack ends early, so that what is left of Python's follows it.
    pub appends: u64,
    /// Each frame's address and stack pointer.
    pub native: [[u64; 2]; MAX],
    /// For each evaluation, an address in its native frame or [`BY_CODE`], and then its frames.
    pub python: [u64; MAX],
}

/// What [`TwoStacks::step`] gives when it has no frame to give this time, and when it has no more.
pub const NO_FRAME: u64 = u64::MAX;
pub const END: u64 = u64::MAX - 1;

impl TwoStacks {
    #[inline(always)]
    pub fn set_native(&mut self, index: u64, ip: u64, stack_pointer: u64) {
        if let Some(frame) = self.native.get_mut(index as usize) {
            *frame = [ip, stack_pointer];
        }
    }

    #[inline(always)]
    pub fn native(&self, index: u64) -> Option<[u64; 2]> {
        (self.native.get(index as usize).copied()).filter(|_| index < self.native_count)
    }

    /// Whether the native frame `index` is in `_PyEval_EvalFrameDefault`.
    #[inline(always)]
    pub fn is_evaluator(&self, index: u64) -> bool {
        self.native(index).is_some_and(|[ip, _]| {
            // A return address can be just past its function.
            let ip = ip.wrapping_sub(index.min(1));
            (self.evaluator.iter()).any(|&[start, size]| ip.wrapping_sub(start) < size)
        })
    }

    /// Whether the native frame `index` is that of the evaluation with `address`.
    #[inline(always)]
    pub fn holds(&self, index: u64, address: u64) -> bool {
        if address == BY_CODE {
            return self.is_evaluator(index);
        }
        self.native(index).is_some_and(|[_, own]| own <= address)
            && (self.native(index + 1)).is_some_and(|[_, callers]| address < callers)
    }

    /// The next frame of the merged stack, [`NO_FRAME`] or [`END`].
    #[inline(always)]
    pub fn step(&mut self) -> u64 {
        let index = self.next_native;
        let native = self.native(index).map(|[ip, _]| ip);
        if let Some(&word) = self.python.get(self.next_python as usize)
            && self.next_python < self.python_count
        {
            if word & FRAME_BIT != 0 {
                self.next_python += 1;
                return word;
            }
            let is_here = match native {
                Some(_) => index >= self.first_free && self.holds(index, word),
                None => self.appends != 0,
            };
            if is_here {
                self.next_python += 1;
                self.first_free = index + 1;
                return NO_FRAME;
            }
        }
        self.next_native = index + 1;
        native.unwrap_or(END)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use zerocopy::FromZeros;

    use super::*;

    const EVALUATOR: u64 = 0x5010;
    const COLD: u64 = 0x1020;
    const A: u64 = FRAME_BIT + 1;
    const B: u64 = FRAME_BIT + 2;
    const C: u64 = FRAME_BIT + 3;

    /// The native frames are 100 bytes each, from 1000.
    fn merged(ips: &[u64], python: &[u64], appends: bool) -> Vec<u64> {
        let mut stacks = TwoStacks::new_zeroed();
        stacks.evaluator = [[0x5000, 0x100], [0x1000, 0x20]];
        for (index, &ip) in (0..).zip(ips) {
            stacks.set_native(index, ip, 1000 + 100 * index);
        }
        stacks.python[..python.len()].copy_from_slice(python);
        (stacks.native_count, stacks.python_count) = (ips.len() as u64, python.len() as u64);
        stacks.appends = appends.into();
        let steps = core::iter::repeat_with(|| stacks.step()).take_while(|&step| step != END);
        steps.filter(|&step| step != NO_FRAME).collect()
    }

    #[test]
    fn an_evaluation_is_placed_by_its_address_on_the_stack_or_else_by_code() {
        let by_address = merged(&[1, 2, 3, 4, 5], &[1100, A, B, 1399, C], false);
        assert_eq!(by_address, [1, A, B, 2, 3, C, 4, 5]);
        let by_code = merged(&[1, EVALUATOR, COLD, 4], &[BY_CODE, A, BY_CODE, B], false);
        assert_eq!(by_code, [1, A, EVALUATOR, B, COLD, 4]);
    }

    #[test]
    fn frames_with_no_native_frame_follow_only_a_stack_that_ends_early() {
        let python = [1050, A, 9000, B, 9500, C];
        assert_eq!(merged(&[1, 2], &python, true), [A, 1, 2, B, C]);
        assert_eq!(merged(&[1, 2], &python, false), [A, 1, 2]);
    }
}
