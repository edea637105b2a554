//! One field of a tracepoint's record: its declaration, and where its bytes are.

use anyhow::{Context, Result, ensure};

use super::ctype::IntegerType;

/// A record's length has 16 bits, so no field lies beyond this.
const MAX_RECORD: usize = u16::MAX as usize;

/// How a field is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// An integer or pointer of 1, 2, 4 or 8 bytes.
    Integer,
    /// `char name[N]`.
    String,
    /// Any other fixed array, or a structure. Of size 0, it runs to the end of the record.
    Array,
    /// A `u32` with a length in its high half, and an offset from the record's start in its low.
    DataLoc { string: bool },
    /// The same, with the offset counted from the end of the `u32`.
    RelLoc { string: bool },
}

/// A `field:` line of a format file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    /// The C type, with any array bounds at its end: `pid_t`, `char[16]`, `__data_loc u8[]`.
    pub c_type: String,
    pub offset: usize,
    pub size: usize,
    pub signed: bool,
    /// Whether it is in the header that every event has.
    pub common: bool,
    pub kind: FieldKind,
}

impl Field {
    /// Parses `DECLARATION; offset:N; size:N; signed:N;`.
    pub(super) fn parse(line: &str) -> Result<Self> {
        let (declaration, rest) = line.split_once(';').context("it has no `;`")?;
        let number = |key: &str| -> Result<usize> {
            rest.split(';')
                .find_map(|part| part.trim().strip_prefix(key)?.trim().parse().ok())
                .with_context(|| format!("it has no number after `{key}`"))
        };
        let (offset, size) = (number("offset:")?, number("size:")?);
        ensure!(
            offset.saturating_add(size) <= MAX_RECORD,
            "it ends beyond the {MAX_RECORD} bytes that a record can hold"
        );
        let (name, c_type) = split_declaration(declaration.trim()).context("it has no name")?;
        Ok(Self {
            kind: FieldKind::of(&c_type, size),
            common: name.starts_with("common_"),
            name: name.to_owned(),
            c_type,
            offset,
            size,
            signed: number("signed:").is_ok_and(|signed| signed != 0),
        })
    }

    /// Whether the field holds text, wherever that is stored.
    pub fn is_string(&self) -> bool {
        use FieldKind::{DataLoc, RelLoc, String};
        matches!(
            self.kind,
            String | DataLoc { string: true } | RelLoc { string: true }
        )
    }

    /// Whether the field only says where in the record its data is.
    pub fn is_dynamic(&self) -> bool {
        matches!(
            self.kind,
            FieldKind::DataLoc { .. } | FieldKind::RelLoc { .. }
        )
    }

    /// The field as an integer, sign-extended if it is signed.
    pub fn integer(&self, record: &[u8]) -> Option<u64> {
        let Self { size, signed, .. } = *self;
        IntegerType { size, signed }.read(record, self.offset)
    }

    /// The field's data, or `None` if it lies outside `record`.
    pub fn bytes<'a>(&self, record: &'a [u8]) -> Option<&'a [u8]> {
        let base = match self.kind {
            FieldKind::DataLoc { .. } => 0,
            FieldKind::RelLoc { .. } => self.offset + self.size,
            _ if self.size == 0 => return record.get(self.offset..),
            _ => return record.get(self.offset..self.offset + self.size),
        };
        let location = read_unsigned(record, self.offset, 4)? as usize;
        let start = base + (location & 0xffff);
        record.get(start..start + (location >> 16))
    }
}

impl FieldKind {
    fn of(c_type: &str, size: usize) -> Self {
        let (element, bounds) = c_type.split_at(c_type.find('[').unwrap_or(c_type.len()));
        let mut words = element.split_whitespace().filter(|&word| word != "const");
        let place = words.clone().next();
        let string = words.all(|word| matches!(word, "char" | "__data_loc" | "__rel_loc"));
        match place {
            Some("__data_loc") if size == 4 => Self::DataLoc { string },
            Some("__rel_loc") if size == 4 => Self::RelLoc { string },
            _ if string && (!bounds.is_empty() || size == 0) => Self::String,
            _ if bounds.is_empty() && matches!(size, 1 | 2 | 4 | 8) => Self::Integer,
            _ => Self::Array,
        }
    }
}

/// Splits `char comm[16]` into `comm` and `char[16]`.
fn split_declaration(declaration: &str) -> Option<(&str, String)> {
    let mut head = declaration;
    while head.ends_with(']') {
        head = &head[..head.rfind('[')?];
    }
    let element = head.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let (name, bounds) = (&head[element.len()..], &declaration[head.len()..]);
    (!name.is_empty()).then(|| (name, format!("{}{bounds}", element.trim_end())))
}

/// The unsigned integer of `size` bytes at `offset`.
#[inline]
pub(super) fn read_unsigned(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let bytes = bytes.get(offset..)?;
    Some(match size {
        8 => u64::from_ne_bytes(*bytes.first_chunk()?),
        4 => u32::from_ne_bytes(*bytes.first_chunk()?).into(),
        2 => u16::from_ne_bytes(*bytes.first_chunk()?).into(),
        1 => (*bytes.first()?).into(),
        _ => return None,
    })
}

/// `bits` with the sign of its low `size` bytes, where `size` is from 1 to 8.
#[inline]
pub(super) fn sign_extend(bits: u64, size: usize) -> u64 {
    let shift = 64 - 8 * size as u32;
    ((bits << shift) as i64 >> shift) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(declaration: &str, size: usize) -> Field {
        Field::parse(&format!(
            "{declaration};\toffset:4;\tsize:{size};\tsigned:1;"
        ))
        .unwrap()
    }

    #[test]
    fn declarations_give_name_type_and_kind() {
        use FieldKind::*;
        let text = DataLoc { string: true };
        let blob = DataLoc { string: false };
        for (declaration, size, c_type, kind) in [
            ("pid_t x", 4, "pid_t", Integer),
            ("const char *x", 8, "const char *", Integer),
            ("char x", 1, "char", Integer),
            ("char x[16]", 16, "char[16]", String),
            ("u8 x[4]", 4, "u8[4]", Array),
            ("u8 x[sizeof(struct a)]", 28, "u8[sizeof(struct a)]", Array),
            ("struct a x", 12, "struct a", Array),
            ("__data_loc char[] x", 4, "__data_loc char[]", text),
            ("__data_loc cpumask_t x", 4, "__data_loc cpumask_t", blob),
        ] {
            let field = field(declaration, size);
            assert_eq!((&*field.name, &*field.c_type), ("x", c_type));
            assert_eq!(field.kind, kind, "{declaration}");
        }
    }

    #[test]
    fn data_is_found_inside_the_record_or_not_at_all() {
        let record =
            |location: u32| [&[0; 4], &location.to_ne_bytes(), b"abcd".as_slice()].concat();
        let absolute = field("__data_loc char[] x", 4);
        let relative = field("__rel_loc char[] x", 4);
        assert_eq!(absolute.bytes(&record(2 << 16 | 9)).unwrap(), b"bc");
        assert_eq!(relative.bytes(&record(2 << 16 | 2)).unwrap(), b"cd");
        assert_eq!(absolute.bytes(&record(5 << 16 | 8)), None);
        assert_eq!(field("int x", 4).integer(&record(!1)), Some(-2i64 as u64));
    }
}
