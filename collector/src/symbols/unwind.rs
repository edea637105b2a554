//! Steps from a frame to its caller's, by call frame information, in a copy of the stack.
//!
//! Every module has one place in a made-up address space. So one unwinder and one cache of rules
//! serve all processes, and nothing has to follow their mappings.

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use object::{Object, ObjectSection};

use super::ModuleId;
use super::elf::{Elf, Machine, Parsed};

/// The room that each module has, which is all that framehop can address in one.
const SLOT: u64 = 1 << 32;

pub enum Registers {
    X86_64(UnwindRegsX86_64),
    Arm64(UnwindRegsAarch64),
}

/// The registers at a sample, and the stack as it was then.
pub struct Cursor<'a> {
    pub ip: u64,
    registers: Registers,
    stack_base: u64,
    stack: &'a [u8],
}

impl<'a> Cursor<'a> {
    /// `register` gives a value by perf's number for the register.
    pub fn new(
        machine: Machine,
        register: impl Fn(u32) -> Option<u64>,
        stack: &'a [u8],
    ) -> Option<Self> {
        let (ip, sp, registers) = match machine {
            Machine::X86_64 => {
                let (bp, sp, ip) = (register(6)?, register(7)?, register(8)?);
                (ip, sp, Registers::X86_64(UnwindRegsX86_64::new(ip, sp, bp)))
            }
            Machine::Arm64 => {
                let (fp, lr, sp, ip) = (register(29)?, register(30)?, register(31)?, register(32)?);
                // Pointer authentication signs the bits above a 48-bit address.
                let mask = PtrAuthMask(u64::MAX >> 16);
                let registers = UnwindRegsAarch64::new_with_ptr_auth_mask(mask, lr, sp, fp);
                (ip, sp, Registers::Arm64(registers))
            }
        };
        Some(Self {
            ip,
            registers,
            stack_base: sp,
            stack,
        })
    }
}

#[derive(Default)]
pub struct Unwinder {
    x86: (UnwinderX86_64<Vec<u8>>, CacheX86_64),
    arm: (UnwinderAarch64<Vec<u8>>, CacheAarch64),
}

fn slot(module: ModuleId) -> u64 {
    (module.index() as u64 + 1) * SLOT
}

fn section(parsed: &Parsed, name: &str) -> (Option<std::ops::Range<u64>>, Option<Vec<u8>>) {
    let Some(section) = parsed.section_by_name(name) else {
        return (None, None);
    };
    let data = section.uncompressed_data().ok().filter(|d| !d.is_empty());
    let range = section.address()..section.address().saturating_add(section.size());
    (Some(range), data.map(Into::into))
}

impl Unwinder {
    pub fn add(&mut self, module: ModuleId, binary: &Elf, debug: Option<&Elf>) {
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
            info.debug_frame = debug_frame(binary).or_else(|| debug_frame(debug?));
        }
        let base = slot(module);
        let module = framehop::Module::new(String::new(), base..base + SLOT, base, info);
        match binary.machine {
            Some(Machine::X86_64) => self.x86.0.add_module(module),
            Some(Machine::Arm64) => self.arm.0.add_module(module),
            None => {}
        }
    }

    /// Moves `cursor`, which is at `address` of `module`, to the caller. Where the module has no
    /// rule for the address, the frame pointer is followed.
    pub fn step(
        &mut self,
        cursor: &mut Cursor,
        module: ModuleId,
        address: u64,
        innermost: bool,
    ) -> Option<()> {
        let place = if address < SLOT {
            slot(module) + address
        } else {
            1
        };
        let place = match innermost {
            true => FrameAddress::from_instruction_pointer(place),
            false => FrameAddress::from_return_address(place + 1)?,
        };
        let (base, stack) = (cursor.stack_base, cursor.stack);
        let mut read = |at: u64| {
            let word = at.checked_sub(base).and_then(|at| stack.get(at as usize..));
            let word = word.and_then(<[u8]>::first_chunk).ok_or(())?;
            Ok(u64::from_le_bytes(*word))
        };
        let (x86, arm) = (&mut self.x86, &mut self.arm);
        let caller = match &mut cursor.registers {
            Registers::X86_64(regs) => x86.0.unwind_frame(place, regs, &mut x86.1, &mut read),
            Registers::Arm64(regs) => arm.0.unwind_frame(place, regs, &mut arm.1, &mut read),
        };
        cursor.ip = caller.ok()?.filter(|&ip| ip != 0)?;
        Some(())
    }
}
