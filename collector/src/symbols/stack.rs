//! From a sample to its stack.

use super::elf::Machine;
use super::unwind::{UnwindCursor, without_signature};
use super::{CodeLocation, ModuleId, Symbolizer};
use crate::perfdata::{Branch, CpuMode, Sample};

/// The deepest stack that is given. Its outer frames are cut.
const MAX_FRAMES: usize = 1024;
const ARM64_LINK_REGISTER: u32 = 30;

impl Symbolizer {
    /// Replaces `frames` with the stack of `sample`, leaf first: its call chain, and then what its
    /// copy of the user stack unwinds to, or what its LBR call stack holds. A sample with neither has one frame.
    pub fn stack(&mut self, sample: &Sample, frames: &mut Vec<CodeLocation>) {
        frames.clear();
        self.advance(sample.time);
        let copied = self.machine.filter(|_| !sample.regs_32_bit);
        let cursor = copied
            .filter(|_| !sample.stack.is_empty())
            .and_then(|machine| UnwindCursor::new(machine, |n| sample.user_reg(n), sample.stack));
        let walks_user = cursor.is_none() && !sample.branches_are_calls;
        let chain = (sample.frames()).take_while(|&(mode, _)| mode != CpuMode::User || walks_user);
        self.push_callchain(sample.pid, chain, frames);
        if let Some(cursor) = cursor {
            self.unwind(sample.pid, cursor, frames);
        } else if sample.branches_are_calls {
            self.push_lbr_stack(sample, frames);
        } else if copied == Some(Machine::Arm64) {
            self.insert_leafs_caller(sample, frames);
        }
        if frames.is_empty() {
            frames.push(self.sample(sample));
        }
    }

    /// Appends the frames of a call chain of `pid`, given its addresses and their modes.
    #[inline]
    pub fn push_callchain(
        &mut self,
        pid: i32,
        chain: impl Iterator<Item = (CpuMode, u64)>,
        frames: &mut Vec<CodeLocation>,
    ) {
        let mut previous = None;
        for (mode, ip) in chain.take(MAX_FRAMES) {
            let returns = previous.replace(mode) == Some(mode)
                && matches!(mode, CpuMode::Kernel | CpuMode::User);
            frames.push(match frames.last() {
                Some(&inner) if returns => self.locate_caller(pid, inner, ip),
                _ => self.locate_in(pid, mode, ip),
            });
        }
    }

    /// An arm64 function that calls no other makes no frame record, so a walk of those skips its
    /// caller. That is in the link register, if the sample has it and the function's CFI says so.
    fn insert_leafs_caller(&mut self, sample: &Sample, frames: &mut Vec<CodeLocation>) {
        if let Some(link) = sample.user_reg(ARM64_LINK_REGISTER)
            && let Some(index) = frames.iter().position(|at| !at.kernel)
            && let CodeLocation {
                module, address, ..
            } = frames[index]
            && let Some(files) = &self.modules[module.index()].files
            && self
                .unwinder
                .returns_by_link_register((module, address), files)
        {
            let caller = self.locate_caller(sample.pid, frames[index], without_signature(link));
            if caller.module != ModuleId::UNKNOWN {
                frames.insert(index + 1, caller);
            }
        }
    }

    /// Appends where the task was in user space, and then the call instructions that led there.
    /// The rest of the call chain is a walk of frame pointers, which the code need not keep.
    fn push_lbr_stack(&mut self, sample: &Sample, frames: &mut Vec<CodeLocation>) {
        let Some((_, ip)) = sample.frames().find(|&(mode, _)| mode == CpuMode::User) else {
            return;
        };
        let calls = sample.branches.iter().map(Branch::source);
        let addresses = std::iter::once(ip).chain(calls.filter(|&call| call != 0));
        for address in addresses.take(MAX_FRAMES.saturating_sub(frames.len())) {
            frames.push(self.locate(sample.pid, false, address));
        }
    }

    fn unwind(&mut self, pid: i32, mut cursor: UnwindCursor, frames: &mut Vec<CodeLocation>) {
        while frames.len() < MAX_FRAMES {
            let at = self.locate(pid, false, cursor.place());
            if at.module == ModuleId::UNKNOWN && !cursor.interrupted {
                return;
            }
            frames.push(at);
            let files = self.modules[at.module.index()].files.as_ref();
            if self
                .unwinder
                .step(&mut cursor, (at.module, at.address), files)
                .is_none()
            {
                return;
            }
        }
    }
}
