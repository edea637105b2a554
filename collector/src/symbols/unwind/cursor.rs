//! One frame of a sample's stack, with those of its registers that are known.

use super::expression::CfiExpression;
use super::rules::{CfaRule, FrameKind, FrameRules, REGISTERS, RegisterNumbers, RegisterRule};
use crate::symbols::elf::Machine;

/// perf's number for each of x86-64's registers, in DWARF's order. On arm64 the two agree.
const PERF_NUMBERS: [u32; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];

/// How far below the stack pointer a popped register can have been.
const RED_ZONE: u64 = 128;

/// On arm64, pointer authentication signs the bits above a 48-bit address.
pub fn without_signature(address: u64) -> u64 {
    address & u64::MAX >> 16
}

#[derive(Clone, Copy)]
struct KnownRegisters {
    values: [u64; REGISTERS],
    /// A bit for each.
    known: u64,
}

impl KnownRegisters {
    #[inline]
    fn get(&self, number: impl Into<usize>) -> Option<u64> {
        let number = number.into();
        let value = self.values.get(number)?;
        (self.known >> number & 1 != 0).then_some(*value)
    }

    #[inline]
    fn set(&mut self, number: u8, value: Option<u64>) {
        self.values[usize::from(number)] = value.unwrap_or(0);
        self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
    }
}

pub struct UnwindCursor<'a> {
    pub(super) machine: Machine,
    ip: u64,
    /// The frame was stopped at `ip`, by the sample or by a signal. Otherwise it returns there.
    pub interrupted: bool,
    registers: KnownRegisters,
    /// Its stack pointer, or the least that this can be.
    lowest: u64,
    /// The copy of the stack, and the address of its first byte.
    stack: &'a [u8],
    base: u64,
}

impl<'a> UnwindCursor<'a> {
    /// `register` gives a value by perf's number for the register.
    pub fn new(
        machine: Machine,
        register: impl Fn(u32) -> Option<u64>,
        stack: &'a [u8],
    ) -> Option<Self> {
        let numbers = RegisterNumbers::of(machine);
        let mut registers = KnownRegisters {
            values: [0; REGISTERS],
            known: 0,
        };
        for number in 0..=numbers.ip {
            let sampled = register(match machine {
                Machine::X86_64 => PERF_NUMBERS[usize::from(number)],
                Machine::Arm64 => number.into(),
            });
            registers.set(number, sampled);
        }
        Some(Self {
            machine,
            ip: registers.get(numbers.ip)?,
            interrupted: true,
            lowest: registers.get(numbers.sp)?,
            base: registers.get(numbers.sp)?,
            registers,
            stack,
        })
    }

    /// As in perf, a caller's frame is one byte before its return address, inside the call.
    pub fn place(&self) -> u64 {
        self.ip - u64::from(!self.interrupted)
    }

    /// Moves to the caller.
    pub(super) fn step(&mut self, rules: &FrameRules) -> Option<()> {
        let RegisterNumbers { sp, ip, link, .. } = RegisterNumbers::of(self.machine);
        let (cfa, mut caller) = (self.cfa(rules)?, self.registers);
        let is_arm64 = self.machine == Machine::Arm64;
        caller.set(sp, Some(cfa));
        if rules.kind == FrameKind::FramePointer {
            // On arm64 a frame record can be anywhere in its frame.
            caller.known = u64::from(!is_arm64) << sp;
        }
        for (register, rule) in &rules.registers {
            caller.set(*register, self.value(*register, rule, cfa));
        }
        let address = caller.get(rules.return_address)?;
        let address = if is_arm64 {
            without_signature(address)
        } else {
            address
        };
        if rules.kind != FrameKind::Signal {
            // A handler may have a stack of its own. Any other caller's frame is further up.
            if cfa < self.lowest || cfa == self.lowest && !self.interrupted {
                return None;
            }
            caller.set(link, None);
        }
        caller.set(ip, Some(address));
        (self.registers, self.interrupted) = (caller, rules.kind == FrameKind::Signal);
        (self.ip, self.lowest) = (address, caller.get(sp).unwrap_or(cfa));
        (address != 0).then_some(())
    }

    fn cfa(&self, rules: &FrameRules) -> Option<u64> {
        let RegisterNumbers { sp, fp, .. } = RegisterNumbers::of(self.machine);
        let (register, offset) = match &rules.cfa {
            &CfaRule::Offset { register, offset } => (register, offset),
            CfaRule::Expression(expression) => return self.evaluate(expression, None),
        };
        if let Some(base) = self.registers.get(register) {
            return base.checked_add_signed(offset);
        }
        // Without the stack pointer, the frame pointer still says where the last one is saved.
        match rules
            .rule_of(fp)
            .filter(|_| register == sp && rules.kind == FrameKind::Call)?
        {
            &RegisterRule::SavedAt(at) => self.registers.get(fp)?.checked_sub_signed(at),
            _ => None,
        }
    }

    #[inline]
    fn value(&self, register: u8, rule: &RegisterRule, cfa: u64) -> Option<u64> {
        let address = match rule {
            RegisterRule::Unknown => return None,
            &RegisterRule::CfaPlus(offset) => return cfa.checked_add_signed(offset),
            &RegisterRule::In(other) => return self.registers.get(other),
            RegisterRule::Expression(expression) => return self.evaluate(expression, Some(cfa)),
            &RegisterRule::SavedAt(offset) => cfa.checked_add_signed(offset)?,
            RegisterRule::SavedAtExpression(expression) => self.evaluate(expression, Some(cfa))?,
        };
        // An epilogue pops a register without ending its rule, and the copy starts above its slot.
        let is_popped = self.interrupted
            && (self.base.saturating_sub(RED_ZONE)..self.base).contains(&address)
            && register != RegisterNumbers::of(self.machine).ip;
        match is_popped {
            true => self.registers.get(register),
            false => self.word(address),
        }
    }

    fn evaluate(&self, expression: &CfiExpression, initial: Option<u64>) -> Option<u64> {
        let memory = |address, size: u8| {
            let unused = 64u32.checked_sub(8 * u32::from(size))?;
            Some(self.word(address)? & u64::MAX.checked_shr(unused)?)
        };
        expression.evaluate(initial, |number| self.registers.get(number), memory)
    }

    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let rest = self.stack.get(address.checked_sub(self.base)? as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    const BASE: u64 = 0x7000;

    /// On arm64, with each other register holding its own number.
    fn arm64(stack: &[u64], fp: u64, link: u64) -> UnwindCursor<'_> {
        let register = |number| {
            Some(match number {
                29 => fp,
                30 => link,
                31 => BASE,
                other => other.into(),
            })
        };
        UnwindCursor::new(Machine::Arm64, register, stack.as_bytes()).unwrap()
    }

    #[test]
    fn a_leaf_returns_by_its_signed_link_register_and_only_once() {
        let (mut cursor, leaf) = (
            arm64(&[], 0, 0xab << 48 | 0x500),
            FrameRules::at_entry(Machine::Arm64),
        );
        assert_eq!(cursor.step(&leaf).map(|()| cursor.place()), Some(0x4ff));
        assert_eq!(cursor.step(&leaf), None);
    }

    #[test]
    fn cfi_resumes_after_a_frame_record_in_the_middle_of_its_frame() {
        let stack = [BASE + 32, 0x500, 1, 2, 0, 0x600];
        let mut cursor = arm64(&stack, BASE, 0);
        cursor
            .step(FrameRules::by_frame_pointer(Machine::Arm64))
            .unwrap();
        let rules = FrameRules {
            cfa: CfaRule::Offset {
                register: 31,
                offset: 48,
            },
            registers: vec![
                (29, RegisterRule::SavedAt(-48)),
                (30, RegisterRule::SavedAt(-40)),
            ],
            ..FrameRules::at_entry(Machine::Arm64)
        };
        cursor.step(&rules).unwrap();
        assert_eq!(
            (cursor.ip, cursor.registers.get(31u8)),
            (0x600, Some(BASE + 80))
        );
    }

    #[test]
    fn a_signal_frame_gives_every_register() {
        let stack = Vec::from_iter((0..80u64).map(|word| word * 8));
        let mut cursor = arm64(&stack, 0, 0);
        cursor
            .step(&FrameRules::of_sigreturn(Machine::Arm64))
            .unwrap();
        let values = [19u8, 29, 30, 31].map(|number| cursor.registers.get(number));
        assert_eq!(values, [464, 544, 552, 560].map(Some));
        assert_eq!(cursor.place(), 568);
    }
}
