//! Decodes a function's machine code into the instructions by which control can leave it.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::symbols::Machine;

/// How far before an indirect jump its register is looked for.
const LOOK_BACK: usize = 8;
const HOLDS_DATA: &str = "keeps data among its instructions";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchKind {
    Return,
    Jump(u64),
    ConditionalJump(u64),
    /// A jump to the address that is stored at this one, as in a PLT stub.
    ThroughSlot(u64),
    /// A jump to an address in the array at this one: the cases of a `switch`, or functions.
    ThroughTable(u64),
    /// A jump by a table of offsets, which only a `switch` has.
    Switch,
    Indirect,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Branches {
    /// By address. Direct jumps within the code are left out.
    pub found: Vec<(u64, BranchKind)>,
    /// Whether it can run on past its end.
    pub falls_through: bool,
}

/// The branches of `code`, which is at `start`. The error says why breakpoints in it are unsafe.
pub fn decode(arch: Machine, start: u64, code: &[u8]) -> Result<Branches, &'static str> {
    let mut branches = match arch {
        Machine::X86_64 => x86_64(start, code)?,
        Machine::Arm64 => arm64(start, code)?,
    };
    branches.found.retain(|(_, branch)| match branch {
        BranchKind::Jump(to) | BranchKind::ConditionalJump(to) => {
            to.wrapping_sub(start) >= code.len() as u64
        }
        _ => true,
    });
    Ok(branches)
}

fn x86_64(start: u64, code: &[u8]) -> Result<Branches, &'static str> {
    const UNDECODABLE: &str = "has code that cannot be decoded";
    let all = Vec::from_iter(Decoder::with_ip(64, code, start, DecoderOptions::NONE));
    let is_inside = |address: u64| address.wrapping_sub(start) < code.len() as u64;
    // glibc jumps over `lock` prefixes.
    let starts_instruction = |address: u64| {
        let holder = all[..all.partition_point(|i| i.ip() <= address)].last();
        holder.is_some_and(|i| address - i.ip() <= u64::from(i.has_lock_prefix()))
    };
    // A computed goto takes the addresses of its labels.
    let has_labels = (all.iter()).any(|i| i.flow_control() == FlowControl::IndirectBranch);
    let mut branches = Branches::default();
    for (index, instruction) in all.iter().enumerate() {
        let operand = instruction.ip_rel_memory_address();
        if instruction.is_ip_rel_memory_operand()
            && is_inside(operand)
            && operand != start
            && !(has_labels && instruction.mnemonic() == Mnemonic::Lea)
        {
            return Err(HOLDS_DATA);
        }
        let target = instruction.near_branch_target();
        let is_local = instruction.op0_kind() == OpKind::NearBranch64 && is_inside(target);
        // Data among the code shows as one of these, and a breakpoint would corrupt it.
        if instruction.is_invalid() || is_local && !starts_instruction(target) {
            return Err(UNDECODABLE);
        }
        let flow = instruction.flow_control();
        if !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
            branches.falls_through = instruction.mnemonic() != Mnemonic::Hlt
                && matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
        }
        let branch = match flow {
            FlowControl::Call if is_local && target != start => {
                return Err("calls into its own code, as a retpoline does");
            }
            FlowControl::Return => BranchKind::Return,
            FlowControl::UnconditionalBranch => BranchKind::Jump(target),
            FlowControl::ConditionalBranch => BranchKind::ConditionalJump(target),
            FlowControl::IndirectBranch => x86_64_indirect(instruction, &all[..index]),
            _ => continue,
        };
        branches.found.push((instruction.ip(), branch));
    }
    Ok(branches)
}

fn x86_64_indirect(jump: &Instruction, before: &[Instruction]) -> BranchKind {
    // The prefix is `notrack`.
    if jump.segment_prefix() == Register::DS {
        return BranchKind::Switch;
    }
    if jump.op0_kind() == OpKind::Memory {
        return match (jump.memory_base(), jump.memory_index()) {
            (Register::RIP, _) => BranchKind::ThroughSlot(jump.memory_displacement64()),
            (Register::None, index) if index != Register::None => {
                BranchKind::ThroughTable(jump.memory_displacement64())
            }
            _ => BranchKind::Indirect,
        };
    }
    let mut recent = before.iter().rev().take(LOOK_BACK);
    let is_sum = |writer: &Instruction| match writer.mnemonic() {
        Mnemonic::Add => writer.op1_kind() == OpKind::Register,
        Mnemonic::Lea => writer.memory_index() != Register::None,
        _ => false,
    };
    match recent.find(|i| i.op0_register() == jump.op0_register()) {
        Some(writer) if is_sum(writer) => BranchKind::Switch,
        _ => BranchKind::Indirect,
    }
}

fn arm64(start: u64, code: &[u8]) -> Result<Branches, &'static str> {
    const NOP: u32 = 0xd503_201f;
    let words = code.as_chunks().0.iter();
    let words = Vec::from_iter(words.map(|&bytes| u32::from_le_bytes(bytes)));
    let mut branches = Branches::default();
    for (index, &word) in words.iter().enumerate() {
        let at = start.wrapping_add(4 * index as u64);
        let target = |low, bits| at.wrapping_add_signed(4 * signed(word >> low, bits));
        // LDR from a literal pool.
        if word & 0x3b00_0000 == 0x1800_0000
            && target(5, 19).wrapping_sub(start) < code.len() as u64
        {
            return Err(HOLDS_DATA);
        }
        let branch = match word {
            0xd65f_03c0 => Some(BranchKind::Return),
            0xd65f_0bff | 0xd65f_0fff => {
                return Err("returns by retaa or retab, which the kernel cannot probe");
            }
            // B; B.cond, CBZ and CBNZ; TBZ and TBNZ.
            _ if word >> 26 == 0b00_0101 => Some(BranchKind::Jump(target(0, 26))),
            _ if word >> 24 == 0x54 || word & 0x7e00_0000 == 0x3400_0000 => {
                Some(BranchKind::ConditionalJump(target(5, 19)))
            }
            _ if word & 0x7e00_0000 == 0x3600_0000 => {
                Some(BranchKind::ConditionalJump(target(5, 14)))
            }
            // BR, with or without pointer authentication, and RET to another register than x30.
            _ if word & 0xfebf_f000 == 0xd61f_0000 => {
                Some(arm64_indirect(word >> 5 & 31, at, &words[..index]))
            }
            _ => None,
        };
        // BL, BLR, BRK and UDF.
        let stops = word >> 26 == 0b10_0101
            || word & 0xfeff_f000 == 0xd63f_0000
            || word >> 21 == 0x6a1
            || word >> 16 == 0;
        if word != NOP {
            branches.falls_through =
                !stops && matches!(branch, None | Some(BranchKind::ConditionalJump(_)));
        }
        branches.found.extend(branch.map(|branch| (at, branch)));
    }
    Ok(branches)
}

/// A jump to `register`, at the address `at`.
fn arm64_indirect(register: u32, at: u64, before: &[u32]) -> BranchKind {
    // A PLT stub: `adrp x16, PAGE; ldr x17, [x16, OFFSET]; add x16, x16, OFFSET; br x17`.
    if let Some(&[adrp, ldr, _]) = before.last_chunk()
        && (register, adrp & 0x9f00_001f, ldr & 0xffc0_03ff) == (17, 0x9000_0010, 0xf940_0211)
    {
        let pages = signed(adrp >> 5 << 2 | adrp >> 29 & 3, 21);
        let page = (at.wrapping_sub(12) & !0xfff).wrapping_add_signed(pages << 12);
        return BranchKind::ThroughSlot(page + 8 * u64::from(ldr >> 10 & 0xfff));
    }
    let mut recent = before.iter().rev().take(LOOK_BACK);
    match recent.find(|&word| word & 31 == register) {
        // ADD of two registers.
        Some(writer) if writer >> 24 == 0x8b => BranchKind::Switch,
        _ => BranchKind::Indirect,
    }
}

/// The low `bits` of `field`, extended by their sign.
fn signed(field: u32, bits: u32) -> i64 {
    ((field << (32 - bits)) as i32 >> (32 - bits)).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::BranchKind::*;
    use super::*;
    use crate::perfdata::testing::seeded;

    fn found(arch: Machine, code: &[u8]) -> Vec<BranchKind> {
        let branches = decode(arch, 0x1000, code).unwrap().found;
        branches.into_iter().map(|(_, branch)| branch).collect()
    }

    #[test]
    fn x86_64_branches_are_told_apart() {
        for (code, expected) in [
            // A `ret` byte in an immediate, a local jump, and `rep ret`.
            (&b"\xb0\xc3\x74\x00\xf3\xc3"[..], &[Return][..]),
            (
                b"\x75\x10\xeb\x20",
                &[ConditionalJump(0x1012), Jump(0x1024)],
            ),
            (b"\xff\x25\x10\0\0\0", &[ThroughSlot(0x1016)]),
            (b"\xff\x24\xc5\0\x20\0\0", &[ThroughTable(0x2000)]),
            (b"\x48\x01\xd0\xff\xe0", &[Switch]),
            (b"\x3e\xff\xe0", &[Switch]),
            (b"\x48\x8b\x07\xff\xe0\xff\x60\x10", &[Indirect, Indirect]),
            (b"\x74\x01\xf0\x0f\xb1\x17\xc3", &[Return]),
        ] {
            assert_eq!(found(Machine::X86_64, code), expected, "{code:x?}");
        }
    }

    #[test]
    fn code_that_is_not_what_it_seems_is_refused() {
        // An invalid opcode, a cut instruction, a jump into one, and a retpoline.
        for code in [
            &b"\x06\xc3"[..],
            b"\xc3\xb8\0",
            b"\xeb\x01\xb0\xc3",
            b"\xe8\0\0\0\0\xc3",
        ] {
            assert!(decode(Machine::X86_64, 0x1000, code).is_err(), "{code:x?}");
        }
        assert!(decode(Machine::Arm64, 0, &0xd65f_0bff_u32.to_le_bytes()).is_err());
    }

    #[test]
    fn arm64_branches_are_told_apart() {
        let stub = [0xd000_0010, 0xf940_0611, 0x9100_2210, 0xd61f_0220];
        for (words, expected) in [
            (&[0x9400_0010, 0x1400_0001, 0xd65f_03c0][..], &[Return][..]),
            (&[0x17ff_ffff], &[Jump(0xffc)]),
            (&[0x5400_0081], &[ConditionalJump(0x1010)]),
            (&[0xb4ff_ffe0], &[ConditionalJump(0xffc)]),
            (&[0x3708_0040], &[ConditionalJump(0x1008)]),
            (&stub, &[ThroughSlot(0x3008)]),
            (&[0x8b20_8820, 0xd61f_0000], &[Switch]),
            (&[0xaa01_03f0, 0xd61f_0200], &[Indirect]),
        ] {
            let code = Vec::from_iter(words.iter().flat_map(|word: &u32| word.to_le_bytes()));
            assert_eq!(found(Machine::Arm64, &code), expected, "{words:x?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

        #[test]
        fn any_bytes_give_branches_inside_them(code: Vec<u8>, start in 0..1u64 << 48) {
            for arch in [Machine::X86_64, Machine::Arm64] {
                for (at, _) in decode(arch, start, &code).unwrap_or_default().found {
                    prop_assert!(at - start < code.len() as u64);
                }
            }
        }
    }

    #[test]
    fn a_constant_that_decodes_as_returns_is_not_probed() {
        // A load of the word after the `ret`, which holds the bytes of `ret`.
        let x86_64 = [0x8b, 0x05, 1, 0, 0, 0, 0xc3, 0xc3, 0xc3, 0xc3, 0xc3];
        let arm64 = [0x1800_0040u32, 0xd65f_03c0, 0xd65f_03c0].map(u32::to_le_bytes);
        assert_eq!(decode(Machine::X86_64, 64, &x86_64), Err(HOLDS_DATA));
        assert_eq!(
            decode(Machine::Arm64, 64, arm64.as_flattened()),
            Err(HOLDS_DATA)
        );
    }
}
