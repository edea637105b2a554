//! Appends numbers and text to a line. It stands in for `core::fmt`, which would cost several
//! times the rest of printing an event.

use crate::text::printable;

/// Short constant text, kept so that appending it is one fixed-size copy instead of a call.
#[derive(Clone, Debug, Default)]
pub struct ShortText {
    padded: [u8; 32],
    text: Box<[u8]>,
}

impl ShortText {
    pub fn new(text: &[u8]) -> Self {
        Self {
            padded: std::array::from_fn(|i| text.get(i).copied().unwrap_or(0)),
            text: text.into(),
        }
    }

    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        if self.text.len() <= self.padded.len() {
            prefix(out, &self.padded, self.text.len());
        } else {
            out.extend_from_slice(&self.text);
        }
    }
}

/// The first `len` of `bytes`.
#[inline]
fn prefix<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// `value` in decimal, with zeros in front up to `min_digits`.
#[inline]
pub fn decimal(out: &mut Vec<u8>, value: u64, min_digits: usize) {
    const BLOCK: u64 = 100_000_000;
    if value < 10 && min_digits <= 1 {
        return out.push(b'0' + value as u8);
    }
    if value >= BLOCK || min_digits > 8 {
        decimal_head(out, value / BLOCK, min_digits.saturating_sub(8));
        out.extend_from_slice(&(eight_digits(value % BLOCK) | ZEROS).to_le_bytes());
        return;
    }
    let digits = eight_digits(value);
    let len = (8 - digits.trailing_zeros() as usize / 8).max(min_digits.max(1));
    let text = (digits | ZEROS) >> (8 * (8 - len));
    prefix(out, &text.to_le_bytes(), len);
}

/// A time in the largest unit that it fills, as in `441ns`, `9.006us` or `1.500s`. It is rounded down.
pub fn duration(out: &mut Vec<u8>, nanoseconds: u64) {
    let (thousandths, unit) = match nanoseconds {
        ..1_000 => {
            decimal(out, nanoseconds, 1);
            return out.extend_from_slice(b"ns");
        }
        1_000..1_000_000 => (nanoseconds, "us"),
        1_000_000..1_000_000_000 => (nanoseconds / 1_000, "ms"),
        _ => (nanoseconds / 1_000_000, "s"),
    };
    decimal(out, thousandths / 1000, 1);
    out.push(b'.');
    decimal(out, thousandths % 1000, 3);
    out.extend_from_slice(unit.as_bytes());
}

#[inline(never)]
fn decimal_head(out: &mut Vec<u8>, value: u64, min_digits: usize) {
    out.resize(out.len() + min_digits.saturating_sub(20), b'0');
    decimal(out, value, min_digits.min(20));
}

const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);

/// The digits of a number below 10⁸, one a byte and the first in the lowest. Each step divides
/// every lane at once, by multiplying with a reciprocal.
#[inline]
fn eight_digits(value: u64) -> u64 {
    let fours = (value / 10_000) | ((value % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | ((fours - hundreds * 100) << 16);
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((twos - tens * 10) << 8)
}

#[inline]
pub fn signed(out: &mut Vec<u8>, value: i64) {
    if value < 0 {
        out.push(b'-');
    }
    decimal(out, value.unsigned_abs(), 1);
}

/// `value` in lower-case hexadecimal, with zeros in front up to `min_digits`.
#[inline(always)]
pub fn hex(out: &mut Vec<u8>, value: u64, min_digits: usize) {
    // Many fields are flags, small counts or unused.
    if value < 16 && min_digits <= 1 {
        return out.push(b"0123456789abcdef"[value as usize]);
    }
    if min_digits > 16 {
        out.resize(out.len() + min_digits - 16, b'0');
    }
    let len = ((value | 1).ilog2() as usize / 4 + 1).max(min_digits.min(16));
    let aligned = value << (4 * (16 - len));
    // The halves go out one by one: a wide load of two fresh stores would stall.
    prefix(out, &eight_nibbles((aligned >> 32) as u32), len.min(8));
    if len > 8 {
        prefix(out, &eight_nibbles(aligned as u32), len - 8);
    }
}

/// Spreads the nibbles one to a byte, and turns them all into digits at once.
#[inline]
fn eight_nibbles(value: u32) -> [u8; 8] {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let mut lanes = u64::from(value);
    lanes = (lanes | (lanes << 16)) & 0x0000_ffff_0000_ffff;
    lanes = (lanes | (lanes << 8)) & 0x00ff_00ff_00ff_00ff;
    lanes = (lanes | (lanes << 4)) & (0x0f * ONES);
    let letters = ((lanes + 6 * ONES) >> 4) & ONES;
    (lanes + ZEROS + letters * u64::from(b'a' - b'0' - 10)).to_be_bytes()
}

/// `0x` and `value`.
pub fn address(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(b"0x");
    hex(out, value, 1);
}

/// Each of `items` as `put` writes it, with `separator` between them.
pub fn joined<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    separator: &[u8],
    mut put: impl FnMut(&mut Vec<u8>, T),
) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(separator);
        }
        put(out, item);
    }
}

/// Two hexadecimal digits a byte, with `separator` between bytes.
pub fn hex_bytes(out: &mut Vec<u8>, bytes: &[u8], separator: &[u8]) {
    joined(out, bytes, separator, |out, &byte| hex(out, byte.into(), 2));
}

/// Text from a traced program, in a form that cannot break the line or steer a terminal.
#[inline]
pub fn text(out: &mut Vec<u8>, bytes: &[u8]) {
    if bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        out.extend_from_slice(bytes);
    } else {
        out.extend_from_slice(printable(bytes).as_bytes());
    }
}

/// A JSON string with no raw control character. Invalid UTF-8 becomes U+FFFD.
pub fn json_string(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    let plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
    if bytes.iter().all(plain) {
        out.extend_from_slice(bytes);
    } else {
        for c in String::from_utf8_lossy(bytes).chars() {
            match c {
                '"' | '\\' => out.extend_from_slice(&[b'\\', c as u8]),
                c if crate::text::steers(c) => {
                    out.extend_from_slice(b"\\u");
                    hex(out, c.into(), 4);
                }
                c => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
    }
    out.push(b'"');
}

/// Pads what was appended since `start` to `width`, with spaces in front.
#[inline]
pub fn align_right(out: &mut Vec<u8>, start: usize, width: usize) {
    let end = out.len();
    if end < start + width {
        let gap = start + width - end;
        out.resize(start + width, b' ');
        out.copy_within(start..end, start + gap);
        out[start..start + gap].fill(b' ');
    }
}

/// Pads what was appended since `start` to `width`, with spaces behind.
#[inline]
pub fn align_left(out: &mut Vec<u8>, start: usize, width: usize) {
    if out.len() < start + width {
        out.resize(start + width, b' ');
    }
}
