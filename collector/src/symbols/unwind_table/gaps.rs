//! Rules for the code that no FDE covers, judged by its instructions.

use std::ops::Range;

use collector_ebpf::unwind::StackEnd;
use collector_ebpf::unwind::table::FrameRule;
use memchr::memmem;
use object::ReadRef;

use super::cfi_rules::{at_entry, sigreturn};
use super::rows::TableRows;
use super::{CodeSegment, UnwindSource};
use crate::symbols::elf::Machine;
use crate::symbols::frameless::{self, INSTRUCTION_SIZE};

/// A longer gap is taken to be code that has only frame pointers, such as Go's or V8's built-ins.
const LONGEST_JUDGED: u64 = 16 << 10;
/// The longest gap that is read, and the most that is read of all.
const LONGEST_READ: u64 = 1 << 20;
const MOST_READ: u64 = 16 << 20;
const FUNCTION_ALIGNMENT: u64 = 16;
/// The dynamic loader's entry point has no CFI, and is no longer than this.
const LONGEST_ENTRY: u64 = 128;
const PLT_STUB: u64 = 16;

/// `syscall; test %rax,%rax`. glibc ends the CFI of `clone` before them, since it is wrong for the child.
const CLONE: &[u8] = b"\x0f\x05\x48\x85\xc0";

/// A call of `rt_sigreturn`.
fn sigreturn_code(machine: Machine) -> &'static [u8] {
    match machine {
        Machine::X86_64 => b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05",
        Machine::Arm64 => b"\x68\x11\x80\xd2\x01\x00\x00\xd4",
    }
}

/// Whether some function in `code` sets the frame pointer.
fn sets_frame_pointer(machine: Machine, code: &[u8]) -> bool {
    match machine {
        // `mov %rsp,%rbp`
        Machine::X86_64 => memmem::find(code, b"\x48\x89\xe5").is_some(),
        // `add x29, sp, #N`
        Machine::Arm64 => (code.as_chunks().0.iter())
            .any(|&word| u32::from_le_bytes(word) & 0xffc0_03ff == 0x9100_03fd),
    }
}

pub(super) struct GapReader<'s, 'a, R: ReadRef<'a>> {
    source: &'s UnwindSource<'a, R>,
    read: u64,
}

impl<'s, 'a, R: ReadRef<'a>> GapReader<'s, 'a, R> {
    pub fn new(source: &'s UnwindSource<'a, R>) -> Self {
        Self { source, read: 0 }
    }

    /// Nothing, if there is too much.
    fn code(&mut self, offset: u64, size: u64) -> &'a [u8] {
        if size > LONGEST_READ || self.read > MOST_READ {
            return &[];
        }
        self.read += size;
        (self.source.file.data.read_bytes_at(offset, size)).unwrap_or_default()
    }

    pub fn add_gap(&mut self, segment: &CodeSegment, gap: Range<u64>, rows: &mut TableRows) {
        let (machine, start, size) = (
            self.source.file.machine,
            segment.offset_of(gap.start),
            gap.end - gap.start,
        );
        // Padding never runs, so it needs no row. On arm64 the vDSO's trampoline can be as short.
        let is_padding = size < FUNCTION_ALIGNMENT && gap.end.is_multiple_of(FUNCTION_ALIGNMENT);
        if size == 0 || is_padding && machine == Machine::X86_64 {
            return;
        }
        let code = self.code(start, size);
        let mut rule = FrameRule::ending(StackEnd::NoCfi);
        if machine == Machine::X86_64 && code.starts_with(CLONE) {
            rule = rows.last_rule();
            rule.flags |= FrameRule::AFTER_CLONE;
        } else if size > LONGEST_JUDGED || sets_frame_pointer(machine, code) {
            rule = FrameRule::FRAME_POINTER;
        }
        if !is_padding {
            rows.push(start, rule);
        }
        let entry = self.source.file.entry;
        if gap.contains(&entry) && entry != 0 && rule.end != 0 {
            rows.push(segment.offset_of(entry), FrameRule::ending(StackEnd::Root));
            if gap.end - entry > LONGEST_ENTRY {
                rows.push(segment.offset_of(entry + LONGEST_ENTRY), rule);
            }
        }
        let mut known = Vec::new();
        if machine == Machine::Arm64 && gap == segment.addresses && size <= LONGEST_JUDGED {
            let functions = self.source.file.exported_functions();
            let found = frameless::addresses(code, gap.start, functions).into_iter();
            let offsets = found.map(|address| segment.offset_of(address));
            known.extend(offsets.map(|at| (at..at + INSTRUCTION_SIZE, at_entry(machine, 0))));
        }
        let trampoline = sigreturn_code(machine);
        if let Some(at) = memmem::find(code, trampoline) {
            // Its address is a return address, so the byte before it is looked up.
            let at = start + at as u64;
            let offsets = at.saturating_sub(1)..at + trampoline.len() as u64 + 1;
            known.retain(|(other, _)| !(at..offsets.end - 1).contains(&other.start));
            known.push((offsets, sigreturn(machine)));
        }
        known.sort_by_key(|(offsets, _)| offsets.start);
        for (offsets, known) in known {
            rows.replace_from(offsets.start, known);
            if offsets.end <= start + size {
                rows.push(offsets.end, rule);
            }
        }
    }

    /// A PLT without CFI, as lld and mold make it, and as every linker does on arm64.
    pub fn add_plt(&mut self, segment: &CodeSegment, plt: Range<u64>, rows: &mut TableRows) {
        let (machine, start) = (self.source.file.machine, segment.offset_of(plt.start));
        let code = self.code(start, (plt.end - plt.start).min(4 * PLT_STUB));
        // The header, which calls the dynamic loader, starts by pushing something.
        let header = match (machine, code) {
            (Machine::X86_64, [0xff, 0x35, ..]) => PLT_STUB,
            // mold's starts with `endbr64; push %r11`.
            (Machine::X86_64, [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x53, ..]) => 2 * PLT_STUB,
            // `stp x16, x30, [sp, #-16]!`, perhaps after `bti c`.
            (
                Machine::Arm64,
                [0xf0, 0x7b, 0xbf, 0xa9, ..] | [_, _, _, _, 0xf0, 0x7b, 0xbf, 0xa9, ..],
            ) => 2 * PLT_STUB,
            _ => 0,
        };
        rows.push(start, FrameRule::ending(StackEnd::NoCfi));
        let stubs = plt.start.saturating_add(header)..plt.end;
        // A lazy stub has a `push` after its `jmp`, or after `endbr64`.
        match (machine, code.get(header as usize..).unwrap_or_default()) {
            _ if stubs.is_empty() => {}
            (Machine::X86_64, [0xff, 0x25, _, _, _, _, 0x68, ..]) => {
                add_lazy_plt(segment, stubs, 11, rows)
            }
            (Machine::X86_64, [0xf3, 0x0f, 0x1e, 0xfa, 0x68, ..]) => {
                add_lazy_plt(segment, stubs, 9, rows)
            }
            _ => rows.push(start + header, at_entry(machine, 0)),
        }
    }
}

/// The stubs of x86-64, each of which has pushed a word from its byte `pushed_at` on.
pub(super) fn add_lazy_plt(
    segment: &CodeSegment,
    stubs: Range<u64>,
    pushed_at: u64,
    rows: &mut TableRows,
) {
    let offsets = segment.offset_of(stubs.start)..segment.offset_of(stubs.end);
    for stub in offsets.clone().step_by(PLT_STUB as usize) {
        if rows.is_full() {
            return;
        }
        rows.push(stub, at_entry(Machine::X86_64, 0));
        if stub + pushed_at < offsets.end {
            rows.push(stub + pushed_at, at_entry(Machine::X86_64, 1));
        }
    }
}
