//! The name of a function that no file holds, and the record that carries it.
//!
//! perf 6.1 refuses a type of record that it does not know. So the name follows the entries of a
//! `PERF_RECORD_ID_INDEX` that has none, which other readers pass over. `docs/files.md` has the layout.

use std::ops::Range;

use bytes::{BufMut, BytesMut};

use super::cursor::ByteCursor;
use super::encode::framed;
use super::wire::{self, kind};

/// The number of entries in the index, and the mark of this layout.
const OPENING: &[u8; 16] = b"\0\0\0\0\0\0\0\0CODENAME";

/// Whose addresses a name is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeOwner {
    All,
    Process(i32),
}

/// The source line of the code from `offset` in its function to the next entry. 0 is no line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineEntry {
    pub offset: u32,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CodeName {
    pub owner: CodeOwner,
    pub addresses: Range<u64>,
    /// From this time on it replaces the names that it overlaps.
    pub since: u64,
    pub function: Box<[u8]>,
    /// Empty if it is not known.
    pub file: Box<[u8]>,
    /// By offset.
    pub lines: Box<[LineEntry]>,
}

impl CodeName {
    /// A record has room for this many bytes of the function and of the file, and this many lines.
    pub const LONGEST: usize = 4096;

    /// One without a source.
    pub fn new(owner: CodeOwner, addresses: Range<u64>, since: u64, function: &[u8]) -> Self {
        Self {
            owner,
            addresses,
            since,
            function: cut(function).into(),
            file: Box::default(),
            lines: Box::default(),
        }
    }

    pub fn line_at(&self, address: u64) -> Option<u32> {
        let offset = address.checked_sub(self.addresses.start)?;
        let after = (self.lines).partition_point(|entry| u64::from(entry.offset) <= offset);
        Some(self.lines[..after].last()?.line).filter(|&line| line != 0)
    }

    /// Whether the two differ at most in their time.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.addresses, &self.function) == (&other.addresses, &other.function)
            && (&self.file, &self.lines) == (&other.file, &other.lines)
    }

    pub fn encode(&self, out: &mut BytesMut) {
        framed(out, kind::ID_INDEX, 0, |out| {
            out.put_slice(OPENING);
            out.put_u64_le(self.since);
            out.put_u64_le(self.addresses.start);
            out.put_u64_le(self.addresses.end);
            out.put_i32_le(match self.owner {
                CodeOwner::All => -1,
                CodeOwner::Process(pid) => pid,
            });
            out.put_u32_le(cut(&self.lines).len() as u32);
            for (count, entry) in (1..).zip(cut(&self.lines)) {
                let is_cut_here = count == Self::LONGEST && count < self.lines.len();
                out.put_u32_le(entry.offset);
                out.put_u32_le(if is_cut_here { 0 } else { entry.line });
            }
            for text in [cut(&self.function), cut(&self.file)] {
                out.put_u32_le(text.len() as u32);
                out.put_slice(text);
            }
        });
    }
}

fn cut<T>(items: &[T]) -> &[T] {
    &items[..items.len().min(CodeName::LONGEST)]
}

/// A [`CodeName`] as it is in a recording.
#[derive(Clone, Copy, Debug)]
pub struct CodeNameRecord<'a>(&'a [u8]);

impl<'a> CodeNameRecord<'a> {
    /// `record`, if it is one.
    #[inline]
    pub(super) fn of(record: &'a [u8]) -> Option<Self> {
        let body = record.get(wire::HEADER_LEN..)?;
        (wire::kind_of(record) == kind::ID_INDEX).then(|| body.strip_prefix(OPENING).map(Self))?
    }

    pub fn decode(self) -> Option<CodeName> {
        let mut body = ByteCursor(self.0);
        let (since, addresses) = (body.u64()?, body.u64()?..body.u64()?);
        let owner = match body.i32()? {
            -1 => CodeOwner::All,
            pid => CodeOwner::Process(pid),
        };
        let lines = (0..body.u32()?).map(|_| {
            let (offset, line) = (body.u32()?, body.u32()?);
            Some(LineEntry { offset, line })
        });
        Some(CodeName {
            owner,
            addresses,
            since,
            lines: lines.collect::<Option<_>>()?,
            function: body.sized32()?.into(),
            file: body.sized32()?.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_name_is_read_back_whole_or_not_at_all(
            (pid, start, end, since) in (-1..9, any::<u64>(), any::<u64>(), any::<u64>()),
            (function, file) in (vec(any::<u8>(), 0..40), vec(any::<u8>(), 0..40)),
            lines in vec(any::<(u32, u32)>(), 0..5),
        ) {
            let owner = if pid < 0 { CodeOwner::All } else { CodeOwner::Process(pid) };
            let name = CodeName {
                file: file.into(),
                lines: lines.into_iter().map(|(offset, line)| LineEntry { offset, line }).collect(),
                ..CodeName::new(owner, start..end, since, &function)
            };
            let mut record = BytesMut::new();
            name.encode(&mut record);
            let read = |len| CodeNameRecord::of(&record[..len]).and_then(CodeNameRecord::decode);
            prop_assert_eq!(read(record.len()), Some(name));
            prop_assert!((0..=record.len() - 8).all(|len| read(len).is_none()));
        }
    }
}
