//! Print formats and records in, text out.

use proptest::prelude::*;

use super::*;
use crate::perfdata::testing::seeded;

const FIELDS: &str = "name: demo\nID: 1\nformat:
    field:unsigned short common_type; offset:0; size:2; signed:0;
    field:short delta; offset:2; size:2; signed:1;
    field:int n; offset:4; size:4; signed:1;
    field:unsigned long at; offset:8; size:8; signed:0;
    field:u8 ip[16]; offset:16; size:16; signed:0;
    field:u16 pair[2]; offset:32; size:4; signed:0;
    field:__data_loc char[] name; offset:36; size:4; signed:0;
    field:__rel_loc u8[] mask; offset:40; size:4; signed:0;
print fmt: ";

fn record(name: &[u8]) -> Vec<u8> {
    let name_at = (name.len() as u32) << 16 | 52;
    [
        &[1, 0][..],
        &(-2i16).to_ne_bytes(),
        &13i32.to_ne_bytes(),
        &0x1_0000_1010u64.to_ne_bytes(),
        &[2, 0, 0, 80, 10, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0xab, 0xcd],
        &[7, 0, 0, 1],
        &name_at.to_ne_bytes(),
        &(8u32 << 16).to_ne_bytes(),
        &[0x0f, 1, 0, 0, 2, 0, 0, 0],
        name,
    ]
    .concat()
}

struct FakeKernel(ConstantStrings);

impl KernelAddresses for FakeKernel {
    fn symbol(&mut self, address: u64) -> Option<(&str, u64)> {
        Some(("start", address.checked_sub(0x1_0000_1000)?))
    }

    fn string(&self, address: u64) -> Option<&str> {
        self.0.get(address)
    }
}

fn printer(print_fmt: &str) -> TracepointPrinter {
    TracepointPrinter::new(&Format::parse("test", &format!("{FIELDS}{print_fmt}")).unwrap())
}

fn fallback_reason(print_fmt: &str) -> String {
    printer(print_fmt).fallback_reason().unwrap().to_owned()
}

fn print(print_fmt: &str, record: &[u8]) -> String {
    let mut kernel = FakeKernel(ConstantStrings::parse("0x100001010 : \"Start\\n\"\n"));
    let mut out = Vec::new();
    printer(print_fmt).print(record, &mut kernel, &mut out);
    String::from_utf8(out).unwrap()
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (print_fmt, expected) in cases {
        assert_eq!(print(print_fmt, &record(b"sh\0")), *expected, "{print_fmt}");
    }
}

#[test]
fn integers_are_laid_out_as_by_printf() {
    check(&[
        (
            r#""%d %u %x", REC->delta, REC->delta, -1"#,
            "-2 65534 ffffffff",
        ),
        (
            r#""%x %lx %zu", REC->at, REC->at, REC->at"#,
            "1010 100001010 4294971408",
        ),
        (
            r#""%5d|%-5d|%05d|%+d", 13, 13, -13, 13"#,
            "   13|13   |-0013|+13",
        ),
        (
            r#""%#x %#x %#06x %04X", 0, 26, 26, 26"#,
            "0 0x1a 0x001a 001A",
        ),
        (
            r#""%o %#o 0%03o %.3d|%.0d|", 8, 8, 0, 5, 0"#,
            "10 010 0000 005||",
        ),
        (r#""%hhd %*d %c%c 5%%\n", 255, 3, 1, 'a', 0"#, "-1   1 a 5%"),
    ]);
}

#[test]
fn expressions_follow_c() {
    check(&[
        (r#""%d", REC->ent.type"#, "1"),
        (
            r#""%d %d", 1 + REC->n * 2 - 3 - 4, REC->n & 6 | 1 << 4 ^ 1"#,
            "20 21",
        ),
        (r#""%d %d", REC->delta < 0, (u32)REC->delta == -2"#, "1 1"),
        (
            r#""%d %d %d", REC->delta / 2, REC->delta >> 1, REC->n / 0"#,
            "-1 -1 0",
        ),
        (
            r#""%d %d", (u8)~REC->n, (gfp_t)(REC->n) + sizeof(u64)"#,
            "242 21",
        ),
        (r#""%s", !REC->n ? "a" : REC->n > 20 ? "b" : "c" "d""#, "cd"),
        (r#""%d %d", REC->pair[1], ((u8 *)REC->pair)[3]"#, "256 1"),
        (r#""%p", ((struct page *)vmemmap_base) + (REC->n)"#, "0xd"),
    ]);
}

#[test]
fn helpers_name_flags_and_show_arrays() {
    check(&[
        (
            r#""%s", __print_flags(REC->n, "|", {3, "X"}, {1, "A"}, {4, "C"})"#,
            "A|C|0x8",
        ),
        (
            r#""%s", __print_flags(REC->n, "|", {1 << LOST, "A"}, {0, ((void *)0)})"#,
            "0xd",
        ),
        (
            r#""%s", __print_symbolic(REC->delta, {1, "one"}, {-2, "ENOENT"})"#,
            "ENOENT",
        ),
        (r#""%s", __print_symbolic(REC->n, {1, "one"}, { })"#, "0xd"),
        (
            r#""%-4s|%.*s|%s", __get_str(name), 1, __get_str(name), REC->at"#,
            "sh  |s|Start",
        ),
        (
            r#""%s %s", __print_hex(REC->ip, 2), __print_hex_str(REC->pair, 99)"#,
            "02 00 07000001",
        ),
        (r#""%s", __print_array(REC->pair, 2, sizeof(u16))"#, "7 256"),
        (r#""%s", __print_dynamic_array(name, 1)"#, "73 68 00"),
        (r#""%s", __get_rel_bitmask(mask)"#, "00000002,0000010f"),
    ]);
}

#[test]
fn pointers_have_the_kernels_notations() {
    check(&[
        (
            r#""%ps %pS %pS %p", REC->at, (void *)REC->at, 16, 0"#,
            "start start+0x10 0x10 (nil)",
        ),
        (
            r#""%pI4 %pi4 %pI4h", REC->ip, REC->ip, &REC->n"#,
            "2.0.0.80 002.000.000.080 0.0.0.13",
        ),
        (
            r#""%pI6c %pISpc", REC->ip, REC->ip"#,
            "200:50:a00:1::abcd 10.0.0.1:80",
        ),
        (
            r#""%pI6", REC->ip"#,
            "0200:0050:0a00:0001:0000:0000:0000:abcd",
        ),
        (
            r#""%pM %pmR", REC->ip, REC->ip"#,
            "02:00:00:50:0a:00 000a50000002",
        ),
        (r#""%pU", REC->ip"#, "02000050-0a00-0001-0000-00000000abcd"),
        (r#""%pUL", REC->ip"#, "50000002-000A-0100-0000-00000000ABCD"),
        (
            r#""%*phC %*pbl", 2, REC->ip, 64, __get_rel_dynamic_array(mask)"#,
            "02:00 0-3,8,33",
        ),
    ]);
}

#[test]
fn what_cannot_be_evaluated_prints_as_fields() {
    let call = r#""%u", jiffies_to_msecs(REC->n)"#;
    assert!(fallback_reason(call).contains("jiffies_to_msecs"));
    let text = print(call, &record(b"sh\0"));
    assert!(text.starts_with("delta=-2 n=13 at=0x100001010 ip=[2,0,"));
    assert!(text.contains(" pair=[7,256] name=sh "));
    assert_eq!(
        print(r#""%lu", REC->at"#, &record(b"")[..9]),
        "delta=-2 n=13"
    );
}

#[test]
fn oversized_formats_are_refused() {
    for print_fmt in [
        format!("\"%d\", {}1", "(".repeat(100_000)),
        format!("\"%d\", {}1", "-".repeat(100_000)),
        format!("\"%d\", {}1", "1?1:".repeat(100_000)),
        format!("\"%d\", {}1", "REC->n+".repeat(100_000)),
        format!("\"{}\"{}", "%d".repeat(1000), ",1".repeat(1000)),
        "\"%99999999999999999999999d\", 1".to_owned(),
    ] {
        assert!(fallback_reason(&print_fmt).contains("limit"));
    }
}

const PIECES: &[&str] = &[
    "REC->n",
    "REC->at",
    "REC->ip",
    "__get_str(name)",
    "__print_hex(",
    "__print_array(",
    "__print_flags(",
    "sizeof(",
    "(u8)",
    "(long *)",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ",",
    "?",
    ":",
    "-",
    "/",
    "<<",
    "*",
    "&",
    "0",
    "1",
    "0x8000000000000000",
    "\"é\\x1b\"",
    "'",
    "\\",
    " ",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn digits_are_those_of_core_fmt(value: u64, shift in 0..64, width in 0usize..30) {
        let (value, mut out) = (value >> shift, Vec::new());
        put::decimal(&mut out, value, width);
        put::hex(&mut out, value, width);
        prop_assert_eq!(out, format!("{value:0width$}{value:0width$x}").into_bytes());
    }

    #[test]
    fn any_format_and_record_give_one_safe_line(
        template in r"(%[-#0]?[*3]?(\.[*1])?l?(d|x|o|c|s|p|pS|pISpc|pU|pbl|ph) ){1,2}",
        arguments in prop::collection::vec(prop::sample::select(PIECES), 1..6),
        record in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..80),
    ) {
        let print_fmt = format!("\"{template}\", {}, REC->n, REC->ip", arguments.concat());
        prop_assert!(!print(&print_fmt, &record).contains(char::is_control));
    }

    #[test]
    fn any_text_gives_valid_json(name in prop::collection::vec(1u8.., 0..20)) {
        let mut out = Vec::new();
        printer("").json(&record(&name), &mut out);
        let fields: serde_json::Value = serde_json::from_slice(&out).unwrap();
        prop_assert_eq!(&fields["name"], &*String::from_utf8_lossy(&name));
        prop_assert_eq!(&fields["delta"], -2);
    }
}
