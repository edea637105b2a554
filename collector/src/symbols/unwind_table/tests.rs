use collector_ebpf::unwind::step::{Registers, register};
use proptest::prelude::*;

use super::*;
use crate::perfdata::testing::seeded;

fn numbered(number: i32) -> FrameRule {
    FrameRule::with_cfa(0, number)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..seeded() })]

    #[test]
    fn the_tree_gives_the_last_row_at_or_before_an_offset(
        count in prop_oneof![0..600u32, Just(70_000)],
        stride in 1..50_000u32,
        offsets in prop::collection::vec(any::<u32>(), 50),
    ) {
        let mut rows = TableRows::starting_with(numbered(0));
        for row in 1..=count {
            rows.push((row * stride).into(), numbered(row as i32 % 300));
        }
        let table = rows.finish(TableHeader::new_zeroed());
        for offset in offsets.into_iter().map(|offset| offset % ((count + 2) * stride)) {
            for offset in [offset, offset / stride * stride, (offset / stride * stride).saturating_sub(1)] {
                let row = (offset / stride).min(count);
                prop_assert_eq!(table.rule(offset), Some(&numbered(row as i32 % 300)));
            }
        }
    }
}

#[test]
fn a_file_without_section_headers_gives_the_same_rules_where_it_has_cfi() {
    let mut bytes = std::fs::read("/bin/sh").unwrap();
    let source = UnwindSource::parse(&bytes[..]).unwrap();
    let (_, text) = source.file.place_of(".text").unwrap();
    let whole = source.build(usize::MAX >> 1).unwrap();
    // `e_shoff`, and then `e_shnum` and `e_shstrndx`.
    bytes[40..48].fill(0);
    bytes[60..64].fill(0);
    let bare = UnwindSource::parse(&bytes[..])
        .unwrap()
        .build(usize::MAX >> 1)
        .unwrap();
    let offsets = text.0 as u32..(text.0 + text.1) as u32;
    let has_cfi = |&offset: &u32| {
        whole
            .rule(offset)
            .is_some_and(|rule| rule.end == 0 && rule.flags & !FrameRule::FRAMELESS == 0)
    };
    let with_cfi = Vec::from_iter(offsets.filter(has_cfi));
    assert!(with_cfi.len() as u64 > text.1 / 2);
    assert!(
        with_cfi
            .into_iter()
            .all(|offset| whole.rule(offset) == bare.rule(offset))
    );
}

/// The rule of an x86-64 function after these `instructions` of CFI.
fn rule_after(instructions: &[u8]) -> FrameRule {
    let cie = b"\x0e\0\0\0\0\0\0\0\x01\0\x01\x78\x10\x0c\x07\x08\x90\x01";
    let header = [20 + instructions.len() as u32, 22, 0x100, 0, 1, 0].map(u32::to_le_bytes);
    let bytes = [cie, header.as_flattened(), instructions].concat();
    let (section, bases) = (EhFrame::new(&bytes, LittleEndian), BaseAddresses::default());
    let fde = (section.fde_for_address(&bases, 0x100, EhFrame::cie_from_offset)).unwrap();
    let mut context = UnwindContext::new();
    let row = (fde.unwind_info_for_address(&section, &bases, &mut context, 0x100)).unwrap();
    match cfi_rules::of_row(Machine::X86_64, &section, fde.cie(), row) {
        RowRule::One(rule) => rule,
        RowRule::LazyPlt { .. } => panic!("the rule of a PLT"),
    }
}

#[test]
fn a_cfa_in_a_scratch_register_is_known_only_across_a_function_that_has_saved_nothing() {
    let in_rax = rule_after(b"\x0d\x00");
    let walk = |callee: &[u8]| {
        let mut registers = Registers::new_zeroed();
        registers.values[usize::from(register::X86_AX)] = 0x7000;
        registers.start(false);
        for rule in [rule_after(callee), in_rax] {
            registers.step(&rule, false, |address| Some(address + 1), || {});
        }
        (registers.end == 0).then_some(registers.ip)
    };
    assert_eq!(walk(b""), Some(0x7001));
    // A frame of 16 bytes, and `r12` in the red zone.
    assert_eq!(walk(b"\x0e\x10"), None);
    assert_eq!(walk(b"\x8c\x02"), None);
}

#[test]
fn a_table_that_would_pass_the_budget_is_refused() {
    let bytes = std::fs::read("/bin/sh").unwrap();
    let error = UnwindSource::parse(&bytes[..])
        .unwrap()
        .build(1024)
        .err()
        .unwrap();
    assert!(error.to_string().contains("--unwind-memory"), "{error}");
}

#[test]
fn arm64s_vdso_has_rules_for_its_leaves_its_frames_and_its_trampoline() {
    let machine = Machine::Arm64;
    let (leaf, signal) = (
        cfi_rules::at_entry(machine, 0),
        cfi_rules::sigreturn(machine),
    );
    let code = [
        (0xd400_0001, leaf),                     // svc #0
        (0xd65f_03c0, leaf),                     // ret
        (0xd503_201f, FrameRule::FRAME_POINTER), // nop
        (0xd280_1168, signal),                   // mov x8, #139
        (0xd400_0001, signal),                   // svc #0
        (0xa9b8_7bfd, leaf),                     // stp x29, x30, [sp, #-128]!
        (0x9100_03fd, FrameRule::FRAME_POINTER), // mov x29, sp
        (0x97ff_fff9, FrameRule::FRAME_POINTER), // bl 0x100
        (0x97ff_fffd, FrameRule::FRAME_POINTER), // bl 0x114
    ];
    let file = crate::symbols::frameless::tests::library(&code.map(|(word, _)| word));
    let table = (UnwindSource::parse(&file[..]).unwrap().build(1 << 20)).unwrap();
    for (offset, (_, rule)) in (0x100..).step_by(4).zip(code) {
        assert_eq!(table.rule(offset), Some(&rule), "{offset:#x}");
    }
    // A handler returns to the trampoline.
    assert_eq!(table.rule(0x10c - 1), Some(&signal));
}
