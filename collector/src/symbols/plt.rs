//! Names for the PLT stubs through which a file calls other files.
//!
//! Linkers disagree on the order, size and section of the stubs. So each stub is decoded, to find
//! the GOT slot that it jumps through, and takes its name from that slot's relocation.

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::elf::{Machine, ParsedElf};
use super::table::{SymbolExtent, SymbolTableBuilder};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const STUB_SIZE: u64 = 16;

struct PltStub {
    address: u64,
    slot: u64,
}

pub fn add_stubs(parsed: &ParsedElf, machine: Machine, builder: &mut SymbolTableBuilder) {
    let slots: FxHashMap<u64, _> = parsed.dynamic_relocations().into_iter().flatten().collect();
    let name_of = |slot| {
        let relocation = slots.get(&slot)?;
        let RelocationTarget::Symbol(index) = relocation.target() else {
            // The target is whatever the resolver at this address returns.
            return Some(format!("*ABS*+{:#x}@plt", relocation.addend()).into_bytes());
        };
        let symbol = parsed.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
        Some([symbol.name_bytes().ok()?, b"@plt"].concat())
    };
    for section in SECTIONS.iter().filter_map(|&s| parsed.section_by_name(s)) {
        let (base, code) = (section.address(), section.data().unwrap_or_default());
        let stubs = match machine {
            Machine::X86_64 => x86_stubs(base, code),
            Machine::Arm64 => arm_stubs(base, code),
        };
        let end = base.saturating_add(section.size());
        for stub in stubs {
            if let Some(name) = name_of(stub.slot) {
                let limit = end.min(stub.address.saturating_add(STUB_SIZE));
                builder.add_global(&name, stub.address, SymbolExtent::Until(limit));
            }
        }
    }
}

/// A stub is `jmp *slot(%rip)` at a multiple of 8, perhaps after `endbr64`, mold's
/// `mov $index,%r11d` and a `bnd` prefix.
fn x86_stubs(base: u64, code: &[u8]) -> Vec<PltStub> {
    let mut stubs = Vec::new();
    let mut at = 0;
    while let Some(mut rest) = code.get(at..) {
        for (prefix, size) in [
            (&b"\xf3\x0f\x1e\xfa"[..], 4),
            (b"\x41\xbb", 6),
            (b"\xf2", 1),
        ] {
            if rest.starts_with(prefix) {
                rest = rest.get(size..).unwrap_or_default();
            }
        }
        let [0xff, 0x25, a, b, c, d, ..] = *rest else {
            at += 8;
            continue;
        };
        let next = code.len() - rest.len() + 6;
        let distance = i32::from_le_bytes([a, b, c, d]).into();
        stubs.push(PltStub {
            address: base.wrapping_add(at as u64),
            slot: base.wrapping_add(next as u64).wrapping_add_signed(distance),
        });
        at = next.next_multiple_of(8);
    }
    stubs
}

/// A stub is `adrp x16, page` and `ldr x17, [x16, offset]`, perhaps after `bti c`.
fn arm_stubs(base: u64, code: &[u8]) -> Vec<PltStub> {
    const BTI_C: u32 = 0xd503_245f;
    let words = code.as_chunks().0.iter();
    let words: Vec<u32> = words.map(|&word| u32::from_le_bytes(word)).collect();
    let stub = |(index, &[adrp, ldr]): (usize, &[u32; 2])| {
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let address = base.wrapping_add(4 * index as u64);
        let pages = ((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) << 11;
        let page = (address & !0xfff).wrapping_add_signed(i64::from(pages as i32) << 1);
        let guarded = index > 0 && words[index - 1] == BTI_C;
        Some(PltStub {
            address: address.wrapping_sub(if guarded { 4 } else { 0 }),
            slot: page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8),
        })
    };
    words.array_windows().enumerate().filter_map(stub).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(stubs: Vec<PltStub>) -> Vec<(u64, u64)> {
        stubs.iter().map(|s| (s.address, s.slot)).collect()
    }

    #[test]
    fn x86_stubs_of_each_shape_lead_to_their_slots() {
        let plain = b"\xff\x25\x00\x01\x00\x00\x66\x90";
        let guarded = b"\xf3\x0f\x1e\xfa\xf2\xff\x25\x00\x01\x00\x00\x0f\x1f\x44\x00\x00";
        let mold = b"\xf3\x0f\x1e\xfa\x41\xbb\x01\x00\x00\x00\xff\x25\xf0\xff\xff\xff";
        assert_eq!(
            pairs(x86_stubs(0x1000, &[&plain[..], guarded, mold].concat())),
            [(0x1000, 0x1106), (0x1008, 0x1113), (0x1018, 0x1018)]
        );
    }

    #[test]
    fn an_arm_stub_leads_to_its_slot() {
        // adrp x16, 0x20000; ldr x17, [x16, #8]; add x16, x16, #8; br x17
        let words: [u32; 4] = [0x9000_0110, 0xf940_0611, 0x9100_2210, 0xd61f_0220];
        let code = words.map(u32::to_le_bytes).concat();
        assert_eq!(pairs(arm_stubs(0x610, &code)), [(0x610, 0x20008)]);
    }
}
