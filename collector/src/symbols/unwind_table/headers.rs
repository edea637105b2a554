//! An ELF file's headers. The file may be anybody's, and sparse, so each read has a limit.

use std::ops::Range;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, ReadRef};

use crate::symbols::elf::Machine;

/// Of segments, and of sections. A linked file has a few dozen.
const MOST_HEADERS: usize = 1024;
/// Of the notes, and of the symbols.
const MOST_BYTES: u64 = 4096;

type Header = FileHeader64<LE>;

pub(super) struct ElfHeaders<'a, R: ReadRef<'a>> {
    pub data: R,
    pub machine: Machine,
    pub entry: u64,
    pub segments: &'a [ProgramHeader64<LE>],
    /// Empty if it is damaged, which does not keep the file from running.
    sections: SectionTable<'a, Header, R>,
}

impl<'a, R: ReadRef<'a>> ElfHeaders<'a, R> {
    /// Gives `None` unless `data` is a 64-bit ELF file for x86-64 or arm64.
    pub fn parse(data: R) -> Option<Self> {
        let header = Header::parse(data).ok()?;
        let machine = match header.e_machine(LE) {
            elf::EM_X86_64 => Machine::X86_64,
            elf::EM_AARCH64 => Machine::Arm64,
            _ => return None,
        };
        let is_few = |count: u16| (1..=MOST_HEADERS).contains(&count.into());
        let segments = is_few(header.e_phnum(LE)).then(|| header.program_headers(LE, data));
        let sections = is_few(header.e_shnum(LE)).then(|| header.sections(LE, data));
        Some(Self {
            data,
            machine,
            entry: header.e_entry(LE),
            segments: segments?.ok()?,
            sections: sections.and_then(Result::ok).unwrap_or_default(),
        })
    }

    fn section(&self, name: &str) -> Option<&'a SectionHeader64<LE>> {
        Some(self.sections.section_by_name(LE, name.as_bytes())?.1)
    }

    /// A section's address, and its offset and size in the file.
    pub fn place_of(&self, name: &str) -> Option<(u64, (u64, u64))> {
        let section = self.section(name)?;
        Some((section.sh_addr(LE), section.file_range(LE)?))
    }

    pub fn addresses_of(&self, name: &str) -> Option<Range<u64>> {
        let (address, (_, size)) = self.place_of(name)?;
        Some(address..address.saturating_add(size)).filter(|addresses| !addresses.is_empty())
    }

    /// The start of each `PT_NOTE`, and of the section of the build id, which Go leaves out of those.
    pub fn notes(&self) -> Vec<&'a [u8]> {
        let notes = (self.segments.iter()).filter(|header| header.p_type(LE) == elf::PT_NOTE);
        let build_id = self.place_of(".note.gnu.build-id").map(|(_, range)| range);
        (notes.map(|header| header.file_range(LE)).chain(build_id))
            .filter_map(|(offset, size)| self.data.read_bytes_at(offset, size.min(MOST_BYTES)).ok())
            .collect()
    }

    /// The addresses of the functions that it exports, if they are few.
    pub fn exported_functions(&self) -> impl Iterator<Item = u64> + use<'a, R> {
        let section = (self.section(".dynsym")).filter(|it| it.sh_size(LE) <= MOST_BYTES);
        let symbols: Option<&[elf::Sym64<LE>]> =
            section.and_then(|section| section.data_as_array(LE, self.data).ok());
        (symbols.unwrap_or_default().iter())
            .filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE))
            .map(|symbol| symbol.st_value(LE))
    }
}
