//! The expressions that `%s` prints.

use super::ctype::IntegerType;
use super::number::IntegerExpr;
use super::put::{self, ShortText};
use super::{Field, KernelAddresses};
use crate::text::until_nul;

/// The names of `__print_flags` or `__print_symbolic`, in the order given.
pub type FlagNames = Vec<(u64, ShortText)>;

#[derive(Clone, Debug)]
pub enum StringExpr {
    Literal(ShortText),
    /// A field's bytes, up to a NUL.
    Field(Field),
    /// The address of one of the kernel's constant strings.
    Pointer(IntegerExpr),
    Choice(IntegerExpr, Box<[StringExpr; 2]>),
    /// A value, what goes between its flags, and their names.
    Flags(IntegerExpr, ShortText, FlagNames),
    Symbolic(IntegerExpr, FlagNames),
    /// So many bytes of a field, and what goes between them.
    Hex(Field, IntegerExpr, &'static [u8]),
    /// So many elements of a field, of this type.
    Array(Field, IntegerExpr, IntegerType),
    Bitmask(Field),
}

impl StringExpr {
    /// Appends up to `limit` bytes of the text, or gives `None` if it needs bytes that `record`
    /// does not have.
    pub fn put(
        &self,
        out: &mut Vec<u8>,
        record: &[u8],
        kernel: &dyn KernelAddresses,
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
            Self::Flags(value, separator, names) => {
                let bits = value.eval(record)? & value.kind.mask();
                flags(out, bits, separator, names);
            }
            Self::Symbolic(value, names) => {
                let (value, mask) = (value.eval(record)?, value.kind.mask());
                let mut names = names.iter();
                match names.find(|(named, _)| *named == value || *named == value & mask) {
                    Some((_, name)) => name.put(out),
                    None => put::address(out, value & mask),
                }
            }
            Self::Hex(data, len, separator) => {
                let bytes = at_most(data.bytes(record)?, len.eval(record)?);
                put::hex_bytes(out, bytes, separator);
            }
            Self::Array(data, count, element) => {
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

fn flags(out: &mut Vec<u8>, all: u64, separator: &ShortText, names: &FlagNames) {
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
