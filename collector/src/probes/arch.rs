//! The registers of each architecture, as places in the kernel's `pt_regs`.

use object::elf;

use crate::symbols::Machine;

/// A register, as its byte offset in `pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(u16);

impl Register {
    pub fn offset(self) -> u16 {
        self.0
    }
}

/// The names of the low 8, 4, 2 and 1 bytes of x86-64's older registers, and their offsets.
const X86_64_NAMED: [([&str; 4], u16); 8] = [
    (["rbp", "ebp", "bp", "bpl"], 32),
    (["rbx", "ebx", "bx", "bl"], 40),
    (["rax", "eax", "ax", "al"], 80),
    (["rcx", "ecx", "cx", "cl"], 88),
    (["rdx", "edx", "dx", "dl"], 96),
    (["rsi", "esi", "si", "sil"], 104),
    (["rdi", "edi", "di", "dil"], 112),
    (["rsp", "esp", "sp", "spl"], 152),
];
const X86_64_SECOND_BYTES: [(&str, u16); 4] = [("bh", 41), ("ah", 81), ("ch", 89), ("dh", 97)];
const X86_64_R8_TO_R15: [u16; 8] = [72, 64, 56, 48, 24, 16, 8, 0];

impl Machine {
    /// The architecture that we run on, which is the only one that we can probe.
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::X86_64
    };

    /// Its `e_machine` in an ELF header.
    pub fn elf_machine(self) -> u16 {
        match self {
            Self::X86_64 => elf::EM_X86_64,
            Self::Arm64 => elf::EM_AARCH64,
        }
    }

    /// The general-purpose register that the assembler calls `name`, and its width in bytes.
    pub fn register(self, name: &str) -> Option<(Register, u8)> {
        let (offset, width) = match self {
            Self::X86_64 => x86_64_register(name)?,
            Self::Arm64 => arm64_register(name)?,
        };
        Some((Register(offset), width))
    }

    pub fn program_counter(self) -> Register {
        match self {
            Self::X86_64 => Register(128),
            Self::Arm64 => Register(256),
        }
    }

    /// The registers that carry a function's first integer arguments.
    pub fn argument_registers(self) -> Vec<Register> {
        self.registers(match self {
            Self::X86_64 => &["rdi", "rsi", "rdx", "rcx", "r8", "r9"],
            Self::Arm64 => &["x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"],
        })
    }

    /// The same in Go, since 1.17 on x86-64 and 1.18 on arm64.
    pub fn go_argument_registers(self) -> Vec<Register> {
        match self {
            Self::X86_64 => self.registers(&["rax", "rbx", "rcx", "rdi", "rsi", "r8"]),
            Self::Arm64 => self.argument_registers(),
        }
    }

    fn registers(self, names: &[&str]) -> Vec<Register> {
        let registers = names.iter().filter_map(|name| self.register(name));
        registers.map(|(register, _)| register).collect()
    }

    /// The register that carries an integer result.
    pub fn result_register(self) -> Register {
        match self {
            Self::X86_64 => Register(80),
            Self::Arm64 => Register(0),
        }
    }
}

fn x86_64_register(name: &str) -> Option<(u16, u8)> {
    for (names, offset) in X86_64_NAMED {
        if let Some(halvings) = names.iter().position(|&known| known == name) {
            return Some((offset, 8 >> halvings));
        }
    }
    if let Some(&(_, offset)) = X86_64_SECOND_BYTES.iter().find(|(known, _)| *known == name) {
        return Some((offset, 1));
    }
    let numbered = name.strip_prefix('r')?;
    let digits = numbered.trim_end_matches(char::is_alphabetic);
    let width = match &numbered[digits.len()..] {
        "" => 8,
        "d" => 4,
        "w" => 2,
        "b" | "l" => 1,
        _ => return None,
    };
    let number: usize = digits.parse().ok()?;
    Some((*X86_64_R8_TO_R15.get(number.checked_sub(8)?)?, width))
}

fn arm64_register(name: &str) -> Option<(u16, u8)> {
    let (number, width) = match (name, name.split_at_checked(1)?) {
        ("fp", _) => (29, 8),
        ("lr", _) => (30, 8),
        ("sp", _) => (31, 8),
        (_, ("x", number)) => (number.parse().ok().filter(|&n| n <= 30)?, 8),
        (_, ("w", number)) => (number.parse().ok().filter(|&n| n <= 30)?, 4),
        _ => return None,
    };
    Some((number * 8, width))
}
