//! How to get a caller's registers from a frame's: a row of CFI, or what stands in for one.

use std::sync::LazyLock;

use super::expression::CfiExpression;
use crate::symbols::elf::Machine;

/// Registers have their DWARF numbers. Those from this one on hold no addresses, and are not tracked.
pub const REGISTERS: usize = 33;

/// The numbers of the registers that every step uses.
#[derive(Clone, Copy)]
pub struct RegisterNumbers {
    pub sp: u8,
    pub fp: u8,
    pub ip: u8,
    /// The column of the return address.
    pub link: u8,
}

impl RegisterNumbers {
    pub const fn of(machine: Machine) -> Self {
        let [sp, fp, ip, link] = match machine {
            Machine::X86_64 => [7, 6, 16, 16],
            Machine::Arm64 => [31, 29, 32, 30],
        };
        Self { sp, fp, ip, link }
    }
}

/// The canonical frame address, which is the caller's stack pointer.
#[derive(Clone)]
pub enum CfaRule {
    Offset { register: u8, offset: i64 },
    Expression(CfiExpression),
}

/// Where the caller's value of a register is.
#[derive(Clone)]
pub enum RegisterRule {
    Unknown,
    /// In memory, at this distance from the CFA.
    SavedAt(i64),
    CfaPlus(i64),
    In(u8),
    SavedAtExpression(CfiExpression),
    Expression(CfiExpression),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    Call,
    /// The caller was interrupted, and has all its registers.
    Signal,
    /// Nothing is known of it but its frame record.
    FramePointer,
}

#[derive(Clone)]
pub struct FrameRules {
    pub kind: FrameKind,
    pub cfa: CfaRule,
    /// The others keep their values.
    pub registers: Vec<(u8, RegisterRule)>,
    /// The register that has the caller's address once the rules are applied.
    pub return_address: u8,
}

impl FrameRules {
    pub fn by_frame_pointer(machine: Machine) -> &'static Self {
        static RULES: LazyLock<[FrameRules; 2]> = LazyLock::new(|| {
            [Machine::X86_64, Machine::Arm64].map(|machine| {
                let RegisterNumbers { fp, link, .. } = RegisterNumbers::of(machine);
                FrameRules::saved(
                    FrameKind::FramePointer,
                    (fp, 16),
                    link,
                    [(fp, -16), (link, -8)],
                )
            })
        });
        &RULES[usize::from(machine == Machine::Arm64)]
    }

    /// For code that has not touched the stack since it was called.
    pub fn at_entry(machine: Machine) -> Self {
        let RegisterNumbers { sp, link, .. } = RegisterNumbers::of(machine);
        match machine {
            Machine::X86_64 => Self::saved(FrameKind::Call, (sp, 8), link, [(link, -8)]),
            Machine::Arm64 => Self::saved(FrameKind::Call, (sp, 0), link, []),
        }
    }

    /// For the call of `rt_sigreturn`, whose stack pointer is at the rest of a `struct rt_sigframe`.
    pub fn of_sigreturn(machine: Machine) -> Self {
        const X86_SIGCONTEXT: [u8; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
        let RegisterNumbers { sp, ip, .. } = RegisterNumbers::of(machine);
        let (order, first) = match machine {
            Machine::X86_64 => (X86_SIGCONTEXT.to_vec(), 40),
            Machine::Arm64 => ((0..=ip).collect(), 312),
        };
        let saved = order.into_iter().zip((first..).step_by(8));
        Self::saved(FrameKind::Signal, (sp, 0), ip, saved)
    }

    fn saved(
        kind: FrameKind,
        (register, offset): (u8, i64),
        return_address: u8,
        saved: impl IntoIterator<Item = (u8, i64)>,
    ) -> Self {
        let rule = |(register, offset)| (register, RegisterRule::SavedAt(offset));
        Self {
            kind,
            cfa: CfaRule::Offset { register, offset },
            registers: saved.into_iter().map(rule).collect(),
            return_address,
        }
    }

    pub fn rule_of(&self, wanted: u8) -> Option<&RegisterRule> {
        let mut rules = self.registers.iter();
        rules.find_map(|(register, rule)| (*register == wanted).then_some(rule))
    }

    /// Whether the return address is still in its register, and nowhere else.
    pub fn keeps_return_address(&self) -> bool {
        self.rule_of(self.return_address).is_none()
    }
}
