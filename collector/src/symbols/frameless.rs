//! Finds the arm64 instructions that run before their function has a frame.
//!
//! arm64's vDSO has no CFI, and its clock functions are leaves, which no frame record shows.

use std::collections::BTreeSet;

pub const INSTRUCTION_SIZE: u64 = 4;
const SP: u32 = 31;

/// Whether `word` is one of the instructions with which compilers move the stack pointer.
fn writes_stack_pointer(word: u32) -> bool {
    let is = |mask, value| word & mask == value;
    // A load or a store with writeback, of a pair or of one register.
    let writes_base = is(0x3a80_0000, 0x2880_0000) || is(0x3b20_0400, 0x3800_0400);
    // `add` and `sub`, of an immediate or an extended register.
    let is_sum = is(0x3f80_0000, 0x1100_0000) || is(0x3fe0_0000, 0x0b20_0000);
    writes_base && word >> 5 & 31 == SP || is_sum && word & 31 == SP
}

/// Where the branch at `address` leads, if its distance is in `bits` bits of `word` from `lowest`.
fn target(address: u64, word: u32, lowest: u32, bits: u32) -> u64 {
    let distance = (word << (32 - lowest - bits)).cast_signed() >> (32 - bits);
    address.wrapping_add_signed(i64::from(distance) * INSTRUCTION_SIZE.cast_signed())
}

/// The addresses in `code`, which is at `start`, at which the stack pointer and `x30` are still the
/// caller's. Its functions are those at `entries`, and any that it calls.
pub fn addresses(code: &[u8], start: u64, entries: impl Iterator<Item = u64>) -> BTreeSet<u64> {
    let word_at = |address: u64| {
        let rest = code.get(address.checked_sub(start)? as usize..)?;
        Some(u32::from_le_bytes(*rest.first_chunk()?))
    };
    let is_bl = |word: u32| word & 0xfc00_0000 == 0x9400_0000;
    let all = (start..start.saturating_add(code.len() as u64)).step_by(INSTRUCTION_SIZE as usize);
    let called = all.filter_map(|at| Some(target(at, word_at(at).filter(|&it| is_bl(it))?, 0, 26)));
    let (mut waiting, mut found) = (Vec::from_iter(entries.chain(called)), BTreeSet::new());
    while let Some(address) = waiting.pop() {
        let Some(word) = word_at(address) else {
            continue;
        };
        let (is, next) = (
            |mask, value| word & mask == value,
            address.wrapping_add(INSTRUCTION_SIZE),
        );
        // `bl` and `blr` overwrite `x30`.
        if is_bl(word) || is(0xfeff_0000, 0xd63f_0000) || !found.insert(address) {
            continue;
        }
        if is(0xfc00_0000, 0x1400_0000) {
            // `b`
            waiting.push(target(address, word, 0, 26));
        } else if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) {
            // `b.cond`, `cbz` and `cbnz`
            waiting.extend([next, target(address, word, 5, 19)]);
        } else if is(0x7e00_0000, 0x3600_0000) {
            // `tbz` and `tbnz`
            waiting.extend([next, target(address, word, 5, 14)]);
        } else if !is(0xfe00_0000, 0xd600_0000) && !writes_stack_pointer(word) {
            // Anything but `ret` and `br`.
            waiting.push(next);
        }
    }
    found
}

#[cfg(test)]
pub mod tests {
    use object::elf;
    use zerocopy::IntoBytes;

    use super::*;

    /// An arm64 library with one segment of `code` at 0x100, no CFI, and no section headers.
    pub fn library(code: &[u32]) -> Vec<u8> {
        let size = 0x100 + size_of_val(code) as u64;
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\xb7\0\x01\0\0\0".to_vec();
        file.extend([0u64, 64, 0].as_bytes());
        file.extend([0u16, 0, 64, 56, 1, 0, 0, 0].as_bytes());
        file.extend([elf::PT_LOAD, elf::PF_X].as_bytes());
        file.extend([0, 0, 0, size, size, 8].as_bytes());
        file.resize(0x100, 0);
        file.extend(code.as_bytes());
        file
    }

    #[test]
    fn a_leaf_has_no_frame_and_another_function_has_none_until_it_makes_one() {
        let code = [
            (0xb400_0060u32, true), // cbz x0, +12
            (0x8b24_63e4, true),    // add x4, sp, x4
            (0xd65f_03c0, true),    // ret
            (0x3607_ffc0, true),    // tbz w0, #0, -8
            (0x17ff_fffd, true),    // b -12
            (0xd503_201f, false),   // nop
            (0xd503_233f, true),    // paciasp: the second entry
            (0xa9b8_7bfd, true),    // stp x29, x30, [sp, #-128]!
            (0x9100_03fd, false),   // mov x29, sp
            (0x9400_0002, false),   // bl +8
            (0xd65f_03c0, false),   // ret
            (0xd100_43ff, true),    // sub sp, sp, #16
            (0xd65f_03c0, false),   // ret
        ];
        let words = code.map(|(word, _)| word);
        let found = addresses(words.as_bytes(), 0x100, [0x100, 0x118, 0x900].into_iter());
        let expected = (0x100..).step_by(4).zip(code);
        let expected = expected.filter_map(|(at, (_, is_frameless))| is_frameless.then_some(at));
        assert_eq!(found, expected.collect());
    }
}
