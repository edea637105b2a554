//! Steps from a frame to its caller's, by CFI (`.eh_frame`), in a copy of the stack.
//!
//! Every module has a fixed base in a synthetic address space. So one unwinder and one cache of rules
//! serve all processes, and nothing has to follow their mappings.

use std::ops::Range;

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use object::{Object, ObjectSection};
use rustc_hash::{FxHashMap, FxHashSet};

use super::elf::{Elf, Machine, ParsedElf};
use super::module::ModuleFiles;
use super::{CodeLocation, ModuleId};

/// The address space of each module, which is all that framehop can address in one.
const SLOT: u64 = 1 << 32;

/// What a signal handler returns to: a call of `rt_sigreturn`, on x86-64 and on arm64.
const SIGRETURN: [&[u8]; 2] = [
    b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05",
    b"\x68\x11\x80\xd2\x01\x00\x00\xd4",
];

enum Registers {
    X86_64(UnwindRegsX86_64),
    Arm64(UnwindRegsAarch64),
}

fn arm_registers(lr: u64, sp: u64, fp: u64) -> Registers {
    // Pointer authentication signs the bits above a 48-bit address.
    let mask = PtrAuthMask(u64::MAX >> 16);
    Registers::Arm64(UnwindRegsAarch64::new_with_ptr_auth_mask(mask, lr, sp, fp))
}

#[derive(Clone, Copy)]
struct StackCopy<'a> {
    base: u64,
    bytes: &'a [u8],
}

impl StackCopy<'_> {
    fn word(self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(address.checked_sub(self.base)? as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }
}

/// One frame of a sample's stack.
pub struct UnwindCursor<'a> {
    ip: u64,
    /// The frame was stopped at `ip`, by the sample or by a signal. Otherwise it returns there.
    pub interrupted: bool,
    registers: Registers,
    stack: StackCopy<'a>,
}

impl<'a> UnwindCursor<'a> {
    /// `register` gives a value by perf's number for the register.
    pub fn new(
        machine: Machine,
        register: impl Fn(u32) -> Option<u64>,
        bytes: &'a [u8],
    ) -> Option<Self> {
        let (ip, base, registers) = match machine {
            Machine::X86_64 => {
                let (bp, sp, ip) = (register(6)?, register(7)?, register(8)?);
                (ip, sp, Registers::X86_64(UnwindRegsX86_64::new(ip, sp, bp)))
            }
            Machine::Arm64 => {
                let (fp, lr, sp) = (register(29)?, register(30)?, register(31)?);
                (register(32)?, sp, arm_registers(lr, sp, fp))
            }
        };
        Some(Self {
            ip,
            interrupted: true,
            registers,
            stack: StackCopy { base, bytes },
        })
    }

    /// As in perf, a caller's frame is one byte before its return address, inside the call.
    pub fn place(&self) -> u64 {
        self.ip - u64::from(!self.interrupted)
    }

    /// The frame that a signal interrupted, if the stack here could be an `rt_sigframe`.
    /// framehop cannot evaluate the CFI rules that describe one.
    fn before_signal(&self) -> Option<Self> {
        let word = |sp: u64, offset| self.stack.word(sp.checked_add(offset)?);
        // The offsets are those in `struct rt_sigframe`, whose `uc_link` is always null.
        let (ip, registers) = match &self.registers {
            Registers::X86_64(now) => {
                let saved = |offset| word(now.sp(), offset);
                saved(8).filter(|&link| link == 0)?;
                let (bp, sp, ip) = (saved(120)?, saved(160)?, saved(168)?);
                (ip, Registers::X86_64(UnwindRegsX86_64::new(ip, sp, bp)))
            }
            Registers::Arm64(now) => {
                let saved = |offset| word(now.sp(), offset);
                saved(136).filter(|&link| link == 0)?;
                let (fp, lr, sp) = (saved(544)?, saved(552)?, saved(560)?);
                (saved(568)?, arm_registers(lr, sp, fp))
            }
        };
        Some(Self {
            ip,
            interrupted: true,
            registers,
            stack: self.stack,
        })
    }
}

#[derive(Default)]
pub struct Unwinder {
    x86: (UnwinderX86_64<Vec<u8>>, CacheX86_64),
    arm: (UnwinderAarch64<Vec<u8>>, CacheAarch64),
    added: FxHashSet<ModuleId>,
    /// Whether the code at an address is [`SIGRETURN`].
    sigreturns: FxHashMap<(ModuleId, u64), bool>,
}

fn slot(module: ModuleId) -> u64 {
    (module.index() as u64 + 1) * SLOT
}

fn section(parsed: &ParsedElf, name: &str) -> (Option<Range<u64>>, Option<Vec<u8>>) {
    let Some(section) = parsed.section_by_name(name) else {
        return (None, None);
    };
    let data = section.uncompressed_data().ok().filter(|d| !d.is_empty());
    let range = section.address()..section.address().saturating_add(section.size());
    (Some(range), data.map(Into::into))
}

impl Unwinder {
    /// Moves `cursor`, which is `at` a module with these `files`, to the caller. Where there is no
    /// rule for the address, the frame pointer is followed.
    pub fn step(
        &mut self,
        cursor: &mut UnwindCursor,
        at: CodeLocation,
        files: Option<&ModuleFiles>,
    ) -> Option<()> {
        let next = at.address.saturating_add((!cursor.interrupted).into());
        if let Some(files) = files {
            if self.added.insert(at.module) {
                self.add(at.module, files);
            }
            if let Some(before) = cursor.before_signal()
                && self.is_sigreturn(at.module, &files.binary, next)
            {
                *cursor = before;
                return Some(());
            }
        }
        let place = if next < SLOT {
            slot(at.module) + next
        } else {
            1
        };
        let place = match cursor.interrupted {
            true => FrameAddress::from_instruction_pointer(place),
            false => FrameAddress::from_return_address(place)?,
        };
        let stack = cursor.stack;
        let mut read = |address| stack.word(address).ok_or(());
        let (x86, arm) = (&mut self.x86, &mut self.arm);
        let caller = match &mut cursor.registers {
            Registers::X86_64(regs) => x86.0.unwind_frame(place, regs, &mut x86.1, &mut read),
            Registers::Arm64(regs) => arm.0.unwind_frame(place, regs, &mut arm.1, &mut read),
        };
        cursor.ip = caller.ok()?.filter(|&ip| ip != 0)?;
        cursor.interrupted = false;
        Some(())
    }

    fn is_sigreturn(&mut self, module: ModuleId, binary: &Elf, address: u64) -> bool {
        *self.sigreturns.entry((module, address)).or_insert_with(|| {
            let code = binary.bytes(address..address.saturating_add(16));
            code.is_ok_and(|code| SIGRETURN.iter().any(|call| code.starts_with(call)))
        })
    }

    fn add(&mut self, module: ModuleId, ModuleFiles { binary, debug, .. }: &ModuleFiles) {
        let mut info = ExplicitModuleSectionInfo::default();
        let read = binary.with(|parsed| {
            (info.eh_frame_svma, info.eh_frame) = section(parsed, ".eh_frame");
            (info.eh_frame_hdr_svma, info.eh_frame_hdr) = section(parsed, ".eh_frame_hdr");
        });
        if let Err(error) = read {
            return log::warn!("{error:#}");
        }
        if info.eh_frame.is_none() {
            let debug_frame = |elf: &Elf| elf.with(|file| section(file, ".debug_frame").1).ok()?;
            info.debug_frame = debug_frame(binary).or_else(|| debug_frame(debug.as_ref()?));
        }
        let base = slot(module);
        let module = framehop::Module::new(String::new(), base..base + SLOT, base, info);
        match binary.machine {
            Some(Machine::X86_64) => self.x86.0.add_module(module),
            Some(Machine::Arm64) => self.arm.0.add_module(module),
            None => {}
        }
    }
}
