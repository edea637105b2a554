//! Turns a row of CFI into the [`FrameRule`] that the kernel program can follow.

use collector_ebpf::unwind::StackEnd;
use collector_ebpf::unwind::step::register::{BASE, CFA, FP, LINK, SP};
use collector_ebpf::unwind::table::{FrameRule, RegisterSource};
use gimli::{CfaRule, EhFrame, Operation, Register, RegisterRule, UnwindExpression};

use super::Bytes;
use crate::symbols::elf::Machine;

type Cie<'a> = gimli::CommonInformationEntry<Bytes<'a>>;
type CfiRow = gimli::UnwindTableRow<usize>;

/// The longest expression of those that are understood.
const MOST_OPERATIONS: usize = 9;

pub(super) enum RowRule {
    One(FrameRule),
    /// GNU ld's one row for a whole PLT. Each stub has pushed a word from this offset on.
    LazyPlt {
        pushed_at: u64,
    },
}

pub(super) fn of_row<'a>(
    machine: Machine,
    section: &EhFrame<Bytes<'a>>,
    cie: &Cie<'a>,
    row: &CfiRow,
) -> RowRule {
    let reader = RowReader {
        machine,
        section,
        cie,
    };
    reader
        .rule(row)
        .unwrap_or(RowRule::One(FrameRule::ending(StackEnd::UnsupportedCfi)))
}

struct RowReader<'r, 'a> {
    machine: Machine,
    section: &'r EhFrame<Bytes<'a>>,
    cie: &'r Cie<'a>,
}

impl<'a> RowReader<'_, 'a> {
    fn rule(&self, row: &CfiRow) -> Option<RowRule> {
        let return_address = row.register(self.cie.return_address_register());
        if return_address == Some(RegisterRule::Undefined) {
            return Some(RowRule::One(FrameRule::ending(StackEnd::Root)));
        }
        let mut rule = match self.cfa(row.cfa())? {
            RowRule::One(rule) => rule,
            plt => return Some(plt),
        };
        (rule.sources[0], rule.offsets[0]) = match self.source(return_address)? {
            (RegisterSource::UNCHANGED, _) if self.machine == Machine::X86_64 => return None,
            (RegisterSource::UNCHANGED, _) => {
                let register = self.register(self.cie.return_address_register())?;
                (RegisterSource::value_of(register), 0)
            }
            saved => saved,
        };
        let [base, fp] = match self.machine {
            Machine::X86_64 => [gimli::X86_64::RBX, gimli::X86_64::RBP],
            Machine::Arm64 => [gimli::AArch64::X19, gimli::AArch64::X29],
        };
        for (index, register) in [(1, base), (3, fp)] {
            (rule.sources[index], rule.offsets[index]) =
                (self.source(row.register(register))).unwrap_or((RegisterSource::UNKNOWN, 0));
        }
        rule.sources[2] = RegisterSource::UNKNOWN;
        // OpenSSL's AES-GCM keeps its CFA in `rax` while it calls such a function.
        let link = self.cie.return_address_register();
        if rule == at_entry(self.machine, 0) && row.registers().all(|&(saved, _)| saved == link) {
            rule.flags |= FrameRule::FRAMELESS;
        }
        Some(RowRule::One(match self.cie.is_signal_trampoline() {
            true => sigreturn(self.machine),
            false => rule,
        }))
    }

    fn cfa(&self, cfa: &CfaRule<usize>) -> Option<RowRule> {
        use Operation::{And, Deref, Ge, Mul, Plus, PlusConstant, Shl};
        use Operation::{RegisterOffset as Breg, UnsignedConstant as Literal};
        let at = |register, offset: i64| {
            Some(FrameRule::with_cfa(
                self.register(register)?,
                offset.try_into().ok()?,
            ))
        };
        let operations = match cfa {
            &CfaRule::RegisterAndOffset { register, offset } => {
                return at(register, offset).map(RowRule::One);
            }
            CfaRule::Expression(expression) => self.operations(expression)?,
        };
        let (
            &Breg {
                register, offset, ..
            },
            mut rest,
        ) = operations.split_first()?
        else {
            return None;
        };
        let mut rule = at(register, offset)?;
        match *rest {
            [] => return Some(RowRule::One(rule)),
            [
                Breg { .. },
                Literal { value: 15 },
                And,
                Literal {
                    value: pushed_at @ 1..16,
                },
                Ge,
                Literal { value: 3 },
                Shl,
                Plus,
            ] => {
                return Some(RowRule::LazyPlt { pushed_at });
            }
            // OpenSSL's big numbers keep the stack pointer after an array.
            [
                Breg {
                    register,
                    offset: 0,
                    ..
                },
                Literal { value: 8 },
                Mul,
                Plus,
                ..,
            ] => {
                (rule.index, rest) = (self.register(register)?, &rest[4..]);
            }
            _ => {}
        }
        rule.flags |= FrameRule::INDIRECT;
        rule.cfa_addend = match *rest {
            [Deref { size: 8, .. }] => 0,
            [Deref { size: 8, .. }, PlusConstant { value }] => value.try_into().ok()?,
            _ => return None,
        };
        Some(RowRule::One(rule))
    }

    fn source(&self, rule: Option<RegisterRule<usize>>) -> Option<(RegisterSource, i32)> {
        let (source, offset) = match rule.unwrap_or(RegisterRule::SameValue) {
            RegisterRule::SameValue => (RegisterSource::UNCHANGED, 0),
            RegisterRule::Offset(offset) => (RegisterSource::saved_at(CFA), offset),
            RegisterRule::ValOffset(offset) => (RegisterSource::value_of(CFA), offset),
            RegisterRule::Register(other) => (RegisterSource::value_of(self.register(other)?), 0),
            // As in a function that has realigned its stack.
            RegisterRule::Expression(expression) => match self.operations(&expression)?[..] {
                [
                    Operation::RegisterOffset {
                        register, offset, ..
                    },
                ] => (RegisterSource::saved_at(self.register(register)?), offset),
                _ => return None,
            },
            _ => return None,
        };
        Some((source, offset.try_into().ok()?))
    }

    fn operations(
        &self,
        expression: &UnwindExpression<usize>,
    ) -> Option<Vec<Operation<Bytes<'a>>>> {
        let mut parsed = expression
            .get(self.section)
            .ok()?
            .operations(self.cie.encoding());
        let mut operations = Vec::new();
        while let Some(operation) = parsed.next().ok()? {
            if operations.len() == MOST_OPERATIONS {
                return None;
            }
            operations.push(operation);
        }
        Some(operations)
    }

    /// The program's number for a DWARF register.
    fn register(&self, Register(number): Register) -> Option<u8> {
        /// The words of `pt_regs`, in DWARF's order: ax, dx, cx, bx, si, di, bp, sp, r8 to r15.
        const X86: [u8; 16] = [10, 12, 11, BASE, 13, 14, FP, SP, 9, 8, 7, 6, 3, 2, 1, 0];
        match (self.machine, number) {
            (Machine::X86_64, _) => X86.get(usize::from(number)).copied(),
            (Machine::Arm64, 19) => Some(BASE),
            (Machine::Arm64, 29) => Some(FP),
            (Machine::Arm64, 30) => Some(LINK),
            (Machine::Arm64, 31) => Some(SP),
            (Machine::Arm64, ..29) => Some(number as u8),
            (Machine::Arm64, _) => None,
        }
    }
}

/// The rule at a function's first instruction, when the caller has pushed `words` more.
pub(super) fn at_entry(machine: Machine, words: i32) -> FrameRule {
    let (size, source, offset) = match machine {
        Machine::X86_64 => (8, RegisterSource::saved_at(CFA), -8),
        Machine::Arm64 => (0, RegisterSource::value_of(LINK), 0),
    };
    let mut rule = FrameRule::with_cfa(SP, size + 8 * words);
    (rule.sources[0], rule.offsets[0]) = (source, offset);
    rule.sources[2] = RegisterSource::UNKNOWN;
    rule
}

/// The rule of the code that a signal handler returns to. The offsets are those in `struct rt_sigframe`.
pub(super) fn sigreturn(machine: Machine) -> FrameRule {
    let (sp, offsets) = match machine {
        Machine::X86_64 => (160, [168, 128, 0, 120]),
        Machine::Arm64 => (560, [568, 464, 552, 544]),
    };
    FrameRule {
        flags: FrameRule::SIGNAL | FrameRule::INDIRECT,
        sources: [RegisterSource::saved_at(SP); 4],
        offsets,
        ..FrameRule::with_cfa(SP, sp)
    }
}
