//! Machine code to text, in the syntax that perf shows: AT&T for x86-64, Arm's own for arm64.

use iced_x86::{DecoderOptions, FlowControl, Formatter, GasFormatter, OpKind, Register};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, Opcode, Operand};

use crate::symbols::Machine;

/// The width of the mnemonic's column, with the space after it.
const MNEMONIC_WIDTH: usize = 7;

/// An address that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchTarget {
    /// Where a call or jump goes. The instruction's text ends with this address.
    Code(u64),
    /// What an operand relative to the instruction pointer refers to.
    Data(u64),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    pub target: Option<BranchTarget>,
}

/// Decodes `code`, which lies at `start`. What is not an instruction is shown as data.
pub fn disassemble(machine: Machine, code: &[u8], start: u64) -> Vec<Instruction> {
    match machine {
        Machine::X86_64 => x86_64(code, start),
        Machine::Arm64 => arm64(code, start),
    }
}

fn att_formatter() -> GasFormatter {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_first_operand_char_index(MNEMONIC_WIDTH as u32);
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_rip_relative_addresses(true);
    options.set_show_zero_displacements(true);
    formatter
}

fn x86_64(code: &[u8], start: u64) -> Vec<Instruction> {
    let mut formatter = att_formatter();
    let mut instructions = Vec::new();
    let mut offset = 0;
    let mut decoder = iced_x86::Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    while decoder.set_position(offset).is_ok() && decoder.can_decode() {
        let address = start.wrapping_add(offset as u64);
        decoder.set_ip(address);
        let decoded = decoder.decode();
        // Going on from the next byte finds the instructions again soonest.
        let (length, (text, target)) = if decoded.is_invalid() {
            (1, (format!(".byte  {:#04x}", code[offset]), None))
        } else {
            (decoded.len(), x86_text(&mut formatter, &decoded))
        };
        instructions.push(Instruction {
            address,
            text,
            target,
        });
        offset += length;
    }
    instructions
}

fn x86_text(
    formatter: &mut GasFormatter,
    decoded: &iced_x86::Instruction,
) -> (String, Option<BranchTarget>) {
    let mut text = String::new();
    if decoded.flow_control() != FlowControl::Next && decoded.op0_kind() == OpKind::NearBranch64 {
        formatter.format_mnemonic(decoded, &mut text);
        let to = decoded.near_branch64();
        return (
            aligned(&text, &format!("{to:x}")),
            Some(BranchTarget::Code(to)),
        );
    }
    // With no index, the option would leave a comma in the place of one.
    let has_index = decoded.memory_index() != Register::None;
    formatter.options_mut().set_always_show_scale(has_index);
    formatter.format(decoded, &mut text);
    let data = decoded
        .is_ip_rel_memory_operand()
        .then(|| decoded.ip_rel_memory_address());
    (text, data.map(BranchTarget::Data))
}

fn arm64(code: &[u8], start: u64) -> Vec<Instruction> {
    let decoder = a64::InstDecoder::default();
    let (words, _) = code.as_chunks::<4>();
    let decode = |(index, word): (usize, &[u8; 4])| {
        let address = start.wrapping_add(4 * index as u64);
        let (text, target) = match decoder.decode(&mut U8Reader::new(word)) {
            Ok(decoded) if decoded.opcode != Opcode::Invalid => arm_text(&decoded, address),
            _ => (format!(".inst  {:#010x}", u32::from_le_bytes(*word)), None),
        };
        Instruction {
            address,
            text,
            target,
        }
    };
    words.iter().enumerate().map(decode).collect()
}

fn arm_text(decoded: &a64::Instruction, address: u64) -> (String, Option<BranchTarget>) {
    let mut text = decoded.to_string();
    let mut target = None;
    for operand in &decoded.operands {
        let Operand::PCOffset(offset) = *operand else {
            continue;
        };
        // `adrp` counts from the start of its page, and yields a page, which has no name.
        let is_page = decoded.opcode == Opcode::ADRP;
        let to = if is_page { address & !0xfff } else { address }.wrapping_add_signed(offset);
        text = text.replace(&operand.to_string(), &format!("{to:x}"));
        target = (!is_page).then_some(BranchTarget::Code(to));
    }
    match text.split_once(' ') {
        Some((mnemonic, operands)) => (aligned(mnemonic, operands), target),
        None => (text, target),
    }
}

fn aligned(mnemonic: &str, operands: &str) -> String {
    format!("{mnemonic:<0$} {operands}", MNEMONIC_WIDTH - 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::BranchTarget::{Code, Data};
    use super::*;

    #[track_caller]
    fn check(found: Vec<Instruction>, expected: &[(&str, Option<BranchTarget>)]) {
        let line = |i: &Instruction| (format!("{:x}: {}", i.address, i.text), i.target);
        let owned = |&(text, target): &(&str, _)| (text.to_owned(), target);
        itertools::assert_equal(found.iter().map(line), expected.iter().map(owned));
    }

    #[test]
    fn x86_is_in_att_syntax_with_targets_and_survives_bad_bytes() {
        let code = b"\x48\x8b\x0d\x51\x2e\0\0\x48\xf7\xf1\x75\xf4\x06\xe8\x10\0\0\0\x48";
        let expected = [
            ("11c8: mov    0x2e51(%rip),%rcx", Some(Data(0x4020))),
            ("11cf: div    %rcx", None),
            ("11d2: jne    11c8", Some(Code(0x11c8))),
            ("11d4: .byte  0x06", None),
            ("11d5: call   11ea", Some(Code(0x11ea))),
            ("11da: .byte  0x48", None),
        ];
        check(disassemble(Machine::X86_64, code, 0x11c8), &expected);
    }

    #[test]
    fn arm64_has_absolute_targets_and_shows_unknown_words_raw() {
        let words = [
            0x9ac2_0820_u32,
            0x97ff_fffe,
            0x5400_0041,
            0xb000_0000,
            0xffff_ffff,
        ];
        let expected = [
            ("1234: udiv   x0, x1, x2", None),
            ("1238: bl     1230", Some(Code(0x1230))),
            ("123c: b.ne   1244", Some(Code(0x1244))),
            ("1240: adrp   x0, 2000", None),
            ("1244: .inst  0xffffffff", None),
        ];
        let code = words.map(u32::to_le_bytes).concat();
        check(disassemble(Machine::Arm64, &code, 0x1234), &expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn any_bytes_decode_from_their_start(code in any::<[[u8; 32]; 16]>(), start: u64) {
            for machine in [Machine::X86_64, Machine::Arm64] {
                let instructions = disassemble(machine, code.as_flattened(), start);
                prop_assert_eq!(instructions[0].address, start);
                prop_assert!(instructions.iter().all(|i| !i.text.is_empty()));
            }
        }
    }
}
