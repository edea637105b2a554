use proptest::prelude::*;

use super::*;
use crate::perfdata::testing::seeded;

const PROBE: u64 = 0x1000;
const COUNTER: u64 = 0x4_2010;

fn decode(arch: Machine, text: &str) -> Result<UsdtOperand> {
    let symbol = |name: &str| (name == "counter").then_some(COUNTER).context("no symbol");
    let place = OperandContext {
        arch,
        address: PROBE,
        symbol: &symbol,
    };
    parse(text, &place)
}

/// An operand as `TYPE [constant + rOFFSET + rOFFSET<<scale]`.
fn shown(arch: Machine, text: &str) -> String {
    let operand = decode(arch, text).unwrap();
    let mut sum = operand.constant.to_string();
    if let Some(base) = operand.base {
        sum += &format!("+r{}", base.offset());
    }
    if let Some(index) = operand.index {
        sum += &format!("+r{}<<{}", index.offset(), operand.scale);
    }
    let sign = if operand.signed { 's' } else { 'u' };
    match operand.in_memory {
        true => format!("{sign}{} [{sum}]", operand.size * 8),
        false => format!("{sign}{} {sum}", operand.size * 8),
    }
}

#[test]
fn x86_64_forms() {
    for (text, expected) in [
        ("8@%rdi", "u64 0+r112"),
        ("-4@%r12d", "s32 0+r24"),
        ("8@%eax", "u32 0+r80"),
        ("-2@%r8w", "s16 0+r72"),
        ("1@%sil", "u8 0+r104"),
        ("1@%ah", "u8 0+r81"),
        ("%rbx", "u64 0+r40"),
        ("-4@$-7", "s32 -7"),
        ("8@$0xffffffffffffffff", "u64 -1"),
        ("4@(%rax)", "u32 [0+r80]"),
        ("8f@-24(%rbp)", "u64 [-24+r32]"),
        ("-8@16(%rsp,%rcx,8)", "s64 [16+r152+r88<<3]"),
        ("4@(,%rdx,4)", "u32 [0+r96<<2]"),
        ("-4@40+counter(%rip)", "s32 [266296+r128]"),
        ("-4@counter-4(%rip)", "s32 [266252+r128]"),
        ("4@counter(,%rax,4)", "u32 [266256+r128+r80<<2]"),
        ("1@counter(%rax)", "u8 [266256+r128+r80<<0]"),
        ("8@$counter", "u64 266256+r128"),
    ] {
        assert_eq!(shown(Machine::X86_64, text), expected, "{text}");
    }
}

#[test]
fn arm64_forms() {
    for (text, expected) in [
        ("-4@x19", "s32 0+r152"),
        ("8@w1", "u32 0+r8"),
        ("8@sp", "u64 0+r248"),
        ("8@xzr", "u64 0"),
        ("-4@-5", "s32 -5"),
        ("2@#12", "u16 12"),
        ("8@[x0]", "u64 [0+r0]"),
        ("-4@[sp, 28]", "s32 [28+r248]"),
        ("8@[x29, #-8]", "u64 [-8+r232]"),
        ("1@[x1, x2]", "u8 [0+r8+r16<<0]"),
        ("8@[x1, x2, lsl 3]", "u64 [0+r8+r16<<3]"),
        ("4@[x3, #:lo12:counter+4]", "u32 [20+r24]"),
    ] {
        assert_eq!(shown(Machine::Arm64, text), expected, "{text}");
    }
}

#[test]
fn what_the_kernel_cannot_evaluate_says_why() {
    for (arch, text, why) in [
        (Machine::X86_64, "8f@%xmm0", "general-purpose"),
        (Machine::X86_64, "16@(%rax)", "width"),
        (Machine::X86_64, "4@%fs:tls@tpoff", "segment"),
        (Machine::X86_64, "8@counter@GOTPCREL(%rip)", "relocation"),
        (Machine::X86_64, "4@8(%rip)", "instruction"),
        (Machine::X86_64, "4@gone(%rip)", "no symbol"),
        (Machine::X86_64, "4@(%eax)", "64-bit"),
        (Machine::X86_64, "4@counter(%rax,%rbx)", "too many"),
        (Machine::X86_64, "4@", "not a sum"),
        (Machine::Arm64, "8@x31", "general-purpose"),
        (Machine::Arm64, "4@[x0, w1, sxtw 2]", "extended"),
    ] {
        let error = decode(arch, text).unwrap_err().to_string();
        assert!(error.contains(why), "{text}: {error}");
    }
}

#[test]
fn spaces_inside_brackets_do_not_part_operands() {
    let operands: Vec<&str> = split("8@[sp, 16]  -4@x0 8@[x1, x2, lsl 3]").collect();
    assert_eq!(operands, ["8@[sp, 16]", "-4@x0", "8@[x1, x2, lsl 3]"]);
    assert_eq!(split("").count(), 0);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

    #[test]
    fn an_address_means_the_same_in_both_syntaxes(
        displacement: i32, base in 8..16_u16, index in 8..16_u16, scale in 0..4_u8,
        size in prop::sample::select(vec![1_i8, 2, 4, 8, -1, -2, -4, -8]),
    ) {
        let expected = |constant, base, index| UsdtOperand {
            constant, base, index, scale,
            in_memory: true,
            size: size.unsigned_abs(),
            signed: size < 0,
        };
        let named = |arch: Machine, name: String| arch.register(&name).map(|(register, _)| register);

        let text = format!("{size}@{displacement}(%r{base},%r{index},{})", 1 << scale);
        let [b, i] = [base, index].map(|n| named(Machine::X86_64, format!("r{n}")));
        prop_assert_eq!(decode(Machine::X86_64, &text).unwrap(), expected(displacement.into(), b, i));

        let text = format!("{size}@[x{base}, x{index}, lsl #{scale}]");
        let [b, i] = [base, index].map(|n| named(Machine::Arm64, format!("x{n}")));
        prop_assert_eq!(decode(Machine::Arm64, &text).unwrap(), expected(0, b, i));
    }

    #[test]
    fn any_text_gives_an_error_or_an_operand_within_bounds(
        text in r"(-?[0-9]f?@)?([-+$%#,()\[\] é:]|[0-9]{1,21}|0x|%rax|%ah|%rip|x[0-9]{1,3}|lsl |:lo12:|counter){0,8}",
    ) {
        for arch in [Machine::X86_64, Machine::Arm64] {
            for operand in split(&text).filter_map(|text| decode(arch, text).ok()) {
                prop_assert!(operand.size.is_power_of_two() && operand.size <= 8);
                prop_assert!(operand.scale <= 3);
                prop_assert!(operand.base.iter().chain(&operand.index).all(|r| r.offset() <= 256));
            }
        }
    }
}
