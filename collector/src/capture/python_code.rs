//! Turns the code objects that the programs send into names of generated code.

use bytes::BytesMut;
use collector_ebpf::python::{CODE_SPAN, CodePart, CodeRecord, FRAME_ADDRESSES};
use zerocopy::FromBytes;

use crate::kernel::bpf::UnwindMaps;
use crate::kernel::ring::{DrainProgress, Ring};
use crate::perfdata::{ClockData, CodeName, CodeNames, CodeOwner, LineEntry};
use crate::symbols::python_lines;

/// Adds all that `ring` holds to `names`. A code object is sent before any stack that has it.
pub(super) fn take(ring: &Ring, names: &CodeNames) {
    let (head, mut record) = (ring.head(), BytesMut::new());
    loop {
        record.clear();
        let progress = ring.take(head, &mut record, 1);
        for name in decode(&record).unwrap_or_default() {
            names.add_region(name.owner, FRAME_ADDRESSES);
            names.add(name);
        }
        if progress != DrainProgress::Some {
            return;
        }
    }
}

/// Nothing tells us when a code object is freed, so a process that keeps compiling would use up the
/// room for names. Before then its names are ended, and those that are in use come again.
pub(super) fn make_room(maps: &UnwindMaps, names: &CodeNames) {
    if names.lock().shed(FRAME_ADDRESSES, ClockData::now().time) {
        maps.resend_python_code();
        log::debug!("the names of Python's functions are collected anew");
    }
}

/// One name, or several in a row for a function with more lines than a name can have.
fn decode(record: &[u8]) -> Option<Vec<CodeName>> {
    let (code, _) = CodeRecord::read_from_prefix(record).ok()?;
    let bytes = |part: CodePart| {
        record
            .get(part.offset as usize..)?
            .get(..part.size as usize)
    };
    let [function, file, table] = code.parts;
    let text = |part: CodePart| Some(utf8(bytes(part)?, part.width));
    let (function, file) = (text(function)?, text(file)?);
    let mut rows = python_lines::decode(code.minor, code.first_line, bytes(table)?);
    rows.retain(|&(offset, _)| u64::from(offset) < CODE_SPAN);
    if rows.is_empty() {
        rows.push((0, 0));
    }
    let function = if function.is_empty() {
        b"[unknown]"
    } else {
        &function[..]
    };
    let mut end = code.address + CODE_SPAN;
    let name = |rows: &[(u32, u32)]| {
        let first = rows[0].0;
        let start = code.address + u64::from(first);
        let addresses = start..std::mem::replace(&mut end, start);
        let entry = |&(offset, line)| LineEntry {
            offset: offset - first,
            line,
        };
        let owner = CodeOwner::Process(code.pid.cast_signed());
        CodeName {
            file: file[..].into(),
            lines: rows.iter().map(entry).collect(),
            ..CodeName::new(owner, addresses, code.time_ns, function)
        }
    };
    Some(rows.chunks(CodeName::LONGEST).rev().map(name).collect())
}

/// A string's characters are code points of `width` bytes each.
fn utf8(characters: &[u8], width: u32) -> Vec<u8> {
    let mut text = Vec::with_capacity(characters.len());
    for character in characters.chunks_exact(width.clamp(1, 4) as usize) {
        let point = (character.iter().rev()).fold(0, |point, &byte| point << 8 | u32::from(byte));
        match point {
            // `surrogateescape`, for a byte of a file's name that is not UTF-8.
            0xdc80..=0xdcff => text.push(point as u8),
            _ => {
                let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_each_width_become_utf8() {
        assert_eq!(utf8(b"Gr\xf6\xdfe", 1), "Größe".as_bytes());
        assert_eq!(
            utf8(b"a\0\x24\x50\xff\xdc\0\xd8", 2),
            b"a\xe5\x80\xa4\xff\xef\xbf\xbd"
        );
        // The last character was cut.
        assert_eq!(utf8(b"\x0d\xf4\x01\0a\0", 4), "🐍".as_bytes());
    }
}
