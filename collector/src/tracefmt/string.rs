//! The expressions that `%s` prints.

use super::ctype::Integer;
use super::number::Number;
use super::put::{self, Snippet};
use super::{Field, Kernel};
use crate::text::until_nul;

/// The names of `__print_flags` or `__print_symbolic`, in the order given.
pub type Names = Vec<(u64, Snippet)>;

#[derive(Clone, Debug)]
pub enum Text {
    Literal(Snippet),
    /// A field's bytes, up to a NUL.
    Field(Field),
    /// The address of one of the kernel's constant strings.
    Pointer(Number),
    Choice(Number, Box<[Text; 2]>),
    Flags {
        value: Number,
        separator: Snippet,
        names: Names,
    },
    Symbolic(Number, Names),
    Hex {
        data: Field,
        len: Number,
        separator: &'static [u8],
    },
    Array {
        data: Field,
        count: Number,
        element: Integer,
    },
    Bitmask(Field),
}

impl Text {
    /// Appends up to `limit` bytes of the text, or gives `None` if it needs bytes that `record`
    /// does not have.
    pub fn put(
        &self,
        out: &mut Vec<u8>,
        record: &[u8],
        kernel: &dyn Kernel,
        limit: usize,
    ) -> Option<()> {
        let start = out.len();
        match self {
            Self::Literal(text) => text.put(out),
            Self::Field(field) => {
                // The limit is on the field's own bytes, not on their escapes.
                let bytes = field.bytes(record)?;
                put::text(out, until_nul(&bytes[..limit.min(bytes.len())]));
                return Some(());
            }
            Self::Pointer(address) => {
                let address = address.eval(record)?;
                match kernel.string(address) {
                    Some(text) => put::text(out, text.as_bytes()),
                    None => put::hex(out, address, 1),
                }
            }
            Self::Choice(condition, texts) => {
                let text = &texts[usize::from(condition.eval(record)? == 0)];
                return text.put(out, record, kernel, limit);
            }
            Self::Flags {
                value,
                separator,
                names,
            } => flags(
                out,
                value.eval(record)? & value.kind.mask(),
                separator,
                names,
            ),
            Self::Symbolic(value, names) => {
                let (value, mask) = (value.eval(record)?, value.kind.mask());
                let mut names = names.iter();
                match names.find(|(named, _)| *named == value || *named == value & mask) {
                    Some((_, name)) => name.put(out),
                    None => put::address(out, value & mask),
                }
            }
            Self::Hex {
                data,
                len,
                separator,
            } => put::hex_bytes(
                out,
                at_most(data.bytes(record)?, len.eval(record)?),
                separator,
            ),
            Self::Array {
                data,
                count,
                element,
            } => {
                let len = count.eval(record)?.saturating_mul(element.size as u64);
                let elements = element.elements(at_most(data.bytes(record)?, len));
                put::joined(out, elements, b" ", |out, n| put::decimal(out, n, 1));
            }
            Self::Bitmask(field) => bitmask(out, field.bytes(record)?),
        }
        if out.len() - start > limit {
            let whole = str::from_utf8(&out[start..])
                .ok()?
                .floor_char_boundary(limit);
            out.truncate(start + whole);
        }
        Some(())
    }
}

/// The first `len` of `bytes`, or all there are. A negative length is none.
pub fn at_most(bytes: &[u8], len: u64) -> &[u8] {
    &bytes[..(len as i64).clamp(0, bytes.len() as i64) as usize]
}

fn flags(out: &mut Vec<u8>, all: u64, separator: &Snippet, names: &Names) {
    let mut left = all;
    for (bits, name) in names {
        if left == 0 {
            return;
        }
        if *bits != 0 && left & bits == *bits {
            if left != all {
                separator.put(out);
            }
            name.put(out);
            left &= !bits;
        }
    }
    if left != 0 {
        if left != all {
            separator.put(out);
        }
        put::address(out, left);
    }
}

/// Hexadecimal with the highest bit first, and a comma every 32 bits.
pub fn bitmask(out: &mut Vec<u8>, bytes: &[u8]) {
    put::joined(out, bytes.chunks(4).rev(), b",", |out, word| {
        for &byte in word.iter().rev() {
            put::hex(out, byte.into(), 2);
        }
    });
}
