//! A tracepoint's format file, a NUL, and a record to print by it.

use perfsieve::text::until_nul;
use perfsieve::tracefmt::{ConstantStrings, Format, KernelAddresses, TracepointPrinter};

use crate::{harmless, json};

/// A format with a field of each kind, up to its print format.
pub const FIELDS: &str = "name: demo\nID: 1\nformat:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:short delta;\toffset:2;\tsize:2;\tsigned:1;
\tfield:int n;\toffset:4;\tsize:4;\tsigned:1;
\tfield:unsigned long at;\toffset:8;\tsize:8;\tsigned:0;
\tfield:u8 ip[16];\toffset:16;\tsize:16;\tsigned:0;
\tfield:char comm[4];\toffset:32;\tsize:4;\tsigned:0;
\tfield:__data_loc char[] name;\toffset:36;\tsize:4;\tsigned:0;
\tfield:__rel_loc u8[] mask;\toffset:40;\tsize:4;\tsigned:0;
print fmt: ";

/// A record of [`FIELDS`].
pub fn record(name: &[u8]) -> Vec<u8> {
    let name_at = (name.len() as u32 + 1) << 16 | 52;
    let parts: [&[u8]; 9] = [
        &[1, 0, 0xfe, 0xff, 13, 0, 0, 0],
        &0x1010u64.to_le_bytes(),
        &[2, 0, 0, 80, 10, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0xab, 0xcd],
        b"s\x1bh\0",
        &name_at.to_le_bytes(),
        &(8u32 << 16).to_le_bytes(),
        &[0x0f, 1, 0, 0, 2, 0, 0, 0],
        name,
        &[0],
    ];
    parts.concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let print_formats = include_str!("../seeds/format.txt").lines();
    let seed = |text| [format!("{FIELDS}{text}\n\0").into(), record(b"sh")].concat();
    print_formats.map(seed).collect()
}

struct Strings(ConstantStrings);

impl KernelAddresses for Strings {
    fn symbol(&mut self, address: u64) -> Option<(&str, u64)> {
        Some(("start", address.checked_sub(0x1000)?))
    }

    fn string(&self, address: u64) -> Option<&str> {
        self.0.get(address)
    }
}

pub fn run(input: &[u8]) {
    let text = until_nul(input);
    let record = input.get(text.len() + 1..).unwrap_or_default();
    let Ok(format) = Format::parse("demo", &String::from_utf8_lossy(text)) else {
        return;
    };
    let printer = TracepointPrinter::new(&format);
    let mut kernel = Strings(ConstantStrings::parse("0x1010 : \"St\x1bart\\n\"\n"));
    let (mut line, mut object) = (Vec::new(), Vec::new());
    printer.print(record, &mut kernel, &mut line);
    assert!(!harmless(&line).contains('\n'));
    printer.json(record, &mut object);
    assert!(json(&object).is_object());
}
