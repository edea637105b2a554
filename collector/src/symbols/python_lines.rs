//! Decodes the line tables of CPython's code objects.

/// Where each run of instructions on one line starts, in bytes of bytecode, and that line. Those that
/// have none stay on the line before them. `minor` is the version of Python 3 that made `table`.
pub fn decode(minor: u32, first_line: u32, table: &[u8]) -> Vec<(u32, u32)> {
    let mut lines = Lines {
        rows: Vec::new(),
        offset: 0,
        line: first_line,
    };
    match minor {
        ..=9 => lines.lnotab(table),
        10 => lines.linetable(table),
        _ => _ = lines.locations(table),
    }
    lines.rows
}

struct Lines {
    rows: Vec<(u32, u32)>,
    offset: u32,
    line: u32,
}

impl Lines {
    fn advance(&mut self, lines: i32) {
        self.line = self.line.wrapping_add_signed(lines);
    }

    /// The next `size` bytes are on the present line.
    fn cover(&mut self, size: u32) {
        let line = self.line;
        if size > 0 && self.rows.last().is_none_or(|&(_, last)| last != line) {
            self.rows.push((self.offset, line));
        }
        self.offset = self.offset.saturating_add(size);
    }

    /// 3.9: pairs of a size, and a change of line that follows those bytes.
    fn lnotab(&mut self, table: &[u8]) {
        for &[size, change] in table.as_chunks().0 {
            self.cover(size.into());
            self.advance(change.cast_signed().into());
        }
        self.cover(1);
    }

    /// 3.10: pairs of a size, and a change of line that precedes those bytes. -128 is none.
    fn linetable(&mut self, table: &[u8]) {
        for &[size, change] in table.as_chunks().0 {
            let change = Some(change.cast_signed()).filter(|&change| change != i8::MIN);
            self.advance(change.unwrap_or(0).into());
            self.cover(size.into());
        }
    }

    /// From 3.11: each entry's first byte, and no other, has its top bit set. That byte holds the
    /// entry's form, and how many two-byte code units it covers. Columns are skipped.
    fn locations(&mut self, table: &[u8]) -> Option<()> {
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let (head, rest) = entry.split_first()?;
            let form = head >> 3 & 0xf;
            self.advance(match form {
                10..=12 => i32::from(form) - 10,
                13 | 14 => signed_varint(rest)?,
                _ => 0,
            });
            self.cover(2 * u32::from((head & 7) + 1));
        }
        Some(())
    }
}

/// Six bits a byte, the lowest first, with 0x40 in all but the last. The lowest bit is the sign.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().position(|byte| byte & 0x40 == 0)?;
    let digits = bytes[..=last].iter().rev();
    let value = digits.fold(0, |value: u32, byte| value << 6 | u32::from(byte & 0x3f));
    let magnitude = (value >> 1).cast_signed();
    Some(if value & 1 == 0 {
        magnitude
    } else {
        -magnitude
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::testing::seeded;

    /// One function with a call over 200 lines, inside `try` and `finally`. The rows are those of
    /// each version's `co_lines` or `dis.findlinestarts`, less those without a line.
    #[test]
    fn each_format_gives_the_lines_that_python_does() {
        let table = b"\x00\x01\x02\x01\x04\x7f\x00\x49\x04\x80\x00\xb8\x04\x7f\x00\x4b\x06\x80\x00\
                      \xb6\x02\x7f\x00\x4b";
        let rows = [
            (0, 6),
            (2, 7),
            (6, 207),
            (10, 7),
            (14, 209),
            (20, 7),
            (22, 209),
        ];
        assert_eq!(decode(9, 5, table), rows);

        let table = b"\x02\x01\x04\x01\x00\x7f\x04\x49\x00\x81\x04\xb7\x00\x7f\x10\x4b";
        assert_eq!(decode(10, 5, table), rows[..5]);

        let table = b"\x80\x00\xf0\x02\x4b\x03\x05\x0c\xdc\x0f\x10\x90\x11\xf0\x50\x06\x00\x0d\x0e\
                      \x8f\x43\x89\x43\xf3\x51\x06\x48\x03\x10\x11\xf4\x54\x06\x00\x09\x0a\x8d\x03\
                      \xf8\x8c\x01\x8d\x03\xfa";
        let (offsets, lines): (Vec<_>, Vec<_>) = decode(14, 5, table).into_iter().unzip();
        assert_eq!(offsets, [0, 2, 4, 16, 38, 46]);
        assert_eq!(lines, [5, 6, 7, 207, 7, 209]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]
        #[test]
        fn any_bytes_give_rows_in_order(minor in 9..=11u32, first: u32, table: Vec<u8>) {
            let rows = decode(minor, first, &table);
            prop_assert!(rows.is_sorted_by(|a, b| a.0 < b.0 && a.1 != b.1));
        }
    }
}
