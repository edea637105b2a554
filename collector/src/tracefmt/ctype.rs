//! C's integer types, as a 64-bit kernel has them.

use super::field::{read_unsigned, sign_extend};
use super::{Field, FieldKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerType {
    /// 1, 2, 4 or 8 bytes.
    pub size: usize,
    pub signed: bool,
}

impl IntegerType {
    pub const BYTE: Self = Self::unsigned(1);
    pub const INT: Self = Self::signed(4);
    pub const UNSIGNED_LONG: Self = Self::unsigned(8);

    pub const fn unsigned(size: usize) -> Self {
        let signed = false;
        Self { size, signed }
    }

    pub const fn signed(size: usize) -> Self {
        let signed = true;
        Self { size, signed }
    }

    /// The type that `words` name, if it is one of C's or one of the kernel's common typedefs.
    pub fn named<'a>(words: impl IntoIterator<Item = &'a str>) -> Option<Self> {
        let (mut base, mut signed) = (None, None);
        for word in words {
            match word.trim_start_matches('_') {
                "const" | "volatile" | "data_loc" | "rel_loc" => {}
                "unsigned" => signed = Some(false),
                "signed" => signed = Some(true),
                "int" => base = base.or(Some(Self::INT)),
                word => base = Some(Self::basic(word)?),
            }
        }
        let base = base.or(signed.map(|_| Self::INT))?;
        let signed = signed.unwrap_or(base.signed);
        Some(Self { signed, ..base })
    }

    fn basic(word: &str) -> Option<Self> {
        Some(match word {
            "char" | "bool" | "u8" | "uint8_t" => Self::BYTE,
            "u16" | "uint16_t" | "le16" | "be16" | "ushort" => Self::unsigned(2),
            "u32" | "uint32_t" | "le32" | "be32" | "uint" => Self::unsigned(4),
            "u64" | "uint64_t" | "le64" | "be64" | "ulong" | "size_t" => Self::unsigned(8),
            "s8" | "int8_t" => Self::signed(1),
            "s16" | "int16_t" | "short" => Self::signed(2),
            "s32" | "int32_t" | "pid_t" => Self::INT,
            "s64" | "int64_t" | "long" | "ssize_t" | "loff_t" => Self::signed(8),
            _ => return None,
        })
    }

    /// The type of an integer field, or of an array's elements. Those of an unknown type are bytes.
    pub fn of(field: &Field) -> Self {
        let (size, signed) = (field.size, field.signed);
        if field.kind == FieldKind::Integer {
            return Self { size, signed };
        }
        let (element, bound) = field.c_type.split_once('[').unwrap_or((&field.c_type, ""));
        let count = bound.strip_suffix(']').and_then(|n| n.parse().ok());
        match count.and_then(|count| size.checked_div(count)) {
            Some(size @ (1 | 2 | 4 | 8)) => Self { size, signed },
            _ => Self::named(element.split_whitespace()).unwrap_or(Self::BYTE),
        }
    }

    /// The type in which C computes an operation on `self` and `other`.
    pub fn common(self, other: Self) -> Self {
        let size = self.size.max(other.size).max(4);
        let signed = [self, other].iter().all(|t| t.signed || t.size < size);
        Self { size, signed }
    }

    /// All the bits that the type has.
    #[inline]
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - 8 * self.size)
    }

    /// `value` converted to this type, and widened again.
    #[inline]
    pub fn convert(self, value: u64) -> u64 {
        if self.signed {
            sign_extend(value, self.size)
        } else {
            value & self.mask()
        }
    }

    #[inline]
    pub fn read(self, bytes: &[u8], offset: usize) -> Option<u64> {
        Some(self.convert(read_unsigned(bytes, offset, self.size)?))
    }

    /// `bytes` as an array of this type.
    pub fn elements(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        let elements = bytes.chunks_exact(self.size);
        elements.filter_map(move |element| self.read(element, 0))
    }
}
