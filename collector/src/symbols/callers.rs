//! Which function a return address belongs to.
//!
//! It is that of the call before it. After a call that never returns, that is not the function at
//! the address itself. But a call chain also holds addresses that no call left there.

use super::elf::Machine;
use super::{CodeLocation, ModuleId, Symbolizer};

/// The longest call instruction without its prefixes, on x86-64.
const LONGEST_CALL: u64 = 7;

/// The starts of the names of kernel functions at which a task or a probed function is made to
/// resume, by a forged return address.
const KERNEL_TRAMPOLINES: [&str; 5] = [
    "ret_from_fork",
    "return_to_handler",
    "arch_rethook_trampoline",
    "__kretprobe_trampoline",
    "kretprobe_trampoline",
];

/// The starts of the names of the kernel's interrupt and exception entries, on x86-64 and arm64.
const INTERRUPT_ENTRIES: [&str; 3] = ["asm_", "el1h_64_", "el1t_64_"];

/// A frame of a call chain other than the first.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub location: CodeLocation,
    /// The address is just past the end of the function that `location` names.
    pub past_end: bool,
}

impl From<CodeLocation> for Caller {
    fn from(location: CodeLocation) -> Self {
        Self {
            location,
            past_end: false,
        }
    }
}

impl Symbolizer {
    pub(super) fn search_caller(&mut self, pid: i32, kernel: bool, ip: u64) -> Caller {
        let at = self.search(pid, kernel, ip);
        if !kernel && at.module != ModuleId::UNKNOWN && self.module(at.module).is_made_up() {
            return at.into();
        }
        let before = self.search(pid, kernel, ip.wrapping_sub(1));
        let past_end = (before.module, before.symbol) != (at.module, at.symbol);
        if past_end && !self.is_call(before, at) {
            return at.into();
        }
        let location = CodeLocation {
            ip,
            address: before.address.wrapping_add(1),
            offset: before.offset.wrapping_add(1),
            after_call: true,
            ..before
        };
        Caller { location, past_end }
    }

    /// Whether the frame outside `inner` was interrupted, and so is at its own instruction.
    pub(super) fn is_interrupt_entry(&self, inner: CodeLocation) -> bool {
        self.is_kernel_function(inner, &INTERRUPT_ENTRIES)
    }

    fn is_kernel_function(&self, at: CodeLocation, prefixes: &[&str]) -> bool {
        let name = at
            .symbol
            .filter(|_| at.kernel)
            .map(|id| self.symbol(id).name);
        name.is_some_and(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
    }

    /// Whether a call ends with the byte at `last`, which `next` follows. None does before the
    /// return address of a signal handler, or of a function that `makecontext` started.
    fn is_call(&self, last: CodeLocation, next: CodeLocation) -> bool {
        let module = self.module(last.module);
        if let Some(machine) = module.machine().filter(|_| !last.kernel)
            && let end = last.address.saturating_add(1)
            && let Ok(code) = module.code(end.saturating_sub(LONGEST_CALL)..end)
        {
            return ends_in_call(machine, &code);
        }
        (last.module == next.module || next.symbol.is_none() && last.symbol.is_some())
            && !self.is_kernel_function(next, &KERNEL_TRAMPOLINES)
    }
}

fn ends_in_call(machine: Machine, code: &[u8]) -> bool {
    match machine {
        Machine::X86_64 => (0..code.len()).any(|start| {
            let bytes = &code[start..];
            let instruction = iced_x86::Decoder::new(64, bytes, 0).decode();
            instruction.mnemonic() == iced_x86::Mnemonic::Call && instruction.len() == bytes.len()
        }),
        Machine::Arm64 => code.last_chunk().is_some_and(|&word| {
            // BL; or BLR, with or without pointer authentication.
            let word = u32::from_le_bytes(word);
            word >> 26 == 0b10_0101 || word & 0xfeff_f000 == 0xd63f_0000
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_told_from_other_instructions() {
        let x86 = |code: &[u8]| ends_in_call(Machine::X86_64, code);
        assert!(x86(b"\x90\x90\xe8\x01\x02\x03\x04"));
        assert!(x86(b"\x90\xff\x15\x01\x02\x03\x04"));
        assert!(x86(b"\x90\x41\xff\xd3"));
        assert!(!x86(b"\xe8\x01\x02\x03\x04\xc3"));
        assert!(!x86(b"\x90\xff\xe0"));
        let arm = |word: u32| ends_in_call(Machine::Arm64, &word.to_le_bytes());
        assert!(arm(0x97ff_fff0) && arm(0xd63f_0020) && arm(0xd73f_0822));
        assert!(!arm(0x17ff_fff0) && !arm(0xd65f_03c0) && !arm(0xd503_201f));
    }
}
