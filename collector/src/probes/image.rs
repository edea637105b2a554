//! The parts of an ELF file that probes are found in.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::read::{ReadCache, ReadRef, StringTable};
use object::{LittleEndian as LE, SymbolIndex};

/// Reads instead of mapping, so that a file cut short under us is an error and not a signal.
pub type ElfReadCache<'a> = ReadCache<&'a File>;
type Header = FileHeader64<LE>;

pub struct ProbeElf<'a> {
    data: &'a ElfReadCache<'a>,
    header: &'a Header,
    segments: &'a [ProgramHeader64<LE>],
    sections: SectionTable<'a, Header, &'a ElfReadCache<'a>>,
}

/// A symbol that the file defines.
pub struct ElfSymbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
    /// Its `STT_` type.
    pub kind: u8,
}

/// What the loader puts in a slot of the GOT.
#[derive(Clone, Copy, Default)]
pub struct GotEntry<'a> {
    /// Empty if the relocation has no symbol.
    pub name: &'a str,
    /// The file's own function, unless that is weak or an ifunc.
    pub definition: Option<u64>,
}

impl<'a> ProbeElf<'a> {
    pub fn parse(data: &'a ElfReadCache<'a>) -> Result<Self> {
        let header = Header::parse(data)?;
        let segments = header.program_headers(LE, data)?;
        let length = data.len().unwrap_or(0);
        let mut ends = segments.iter().map(|segment| {
            let (offset, size) = segment.file_range(LE);
            offset.saturating_add(size)
        });
        ensure!(ends.all(|end| end <= length), "a segment ends after it");
        Ok(Self {
            data,
            header,
            segments,
            sections: header.sections(LE, data)?,
        })
    }

    pub fn entry(&self) -> u64 {
        self.header.e_entry(LE)
    }

    pub fn section(&self, name: &str) -> Option<&'a SectionHeader64<LE>> {
        let found = self.sections.section_by_name(LE, name.as_bytes());
        found.map(|(_, section)| section)
    }

    /// The addresses of a section.
    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        let section = self.section(name)?;
        Some(section.sh_addr(LE)..section.sh_addr(LE).saturating_add(section.sh_size(LE)))
    }

    pub fn has_go(&self) -> bool {
        self.section(".gopclntab").is_some() || self.section(".go.buildinfo").is_some()
    }

    /// The contents of a section, or nothing if there is none of that name.
    pub fn section_data(&self, name: &str) -> Result<&'a [u8]> {
        match self.section(name) {
            Some(section) => Ok(section.data(LE, self.data)?),
            None => Ok(&[]),
        }
    }

    /// The descriptions of the notes of one owner and type.
    pub fn notes(&self, owner: &str, kind: u32) -> Result<Vec<&'a [u8]>> {
        let mut found = Vec::new();
        for section in self.sections.iter() {
            for note in section.notes(LE, self.data)?.into_iter().flatten() {
                let note = note?;
                if note.name() == owner.as_bytes() && note.n_type(LE) == kind {
                    found.push(note.desc());
                }
            }
        }
        Ok(found)
    }

    /// The loaded segments that have all of the `PF_` bits in `flags`.
    fn loads(&self, flags: u32) -> impl Iterator<Item = &'a ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| {
            segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE) & flags == flags
        })
    }

    /// Where the file holds `address`, if a segment with `flags` loads it from there.
    pub fn offset(&self, address: u64, flags: u32) -> Option<u64> {
        self.loads(flags).find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr(LE))?;
            (inside < segment.p_filesz(LE)).then(|| segment.p_offset(LE) + inside)
        })
    }

    /// The address of the code at `offset`.
    pub fn address(&self, offset: u64) -> Option<u64> {
        self.loads(elf::PF_X).find_map(|segment| {
            let inside = offset.checked_sub(segment.p_offset(LE))?;
            (inside < segment.p_filesz(LE)).then(|| segment.p_vaddr(LE).wrapping_add(inside))
        })
    }

    /// The offset in the file and the size of the executable segment that loads `address`.
    pub fn code_segment(&self, address: u64) -> Option<[u64; 2]> {
        self.loads(elf::PF_X).find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr(LE))?;
            (inside < segment.p_filesz(LE)).then(|| segment.file_range(LE).into())
        })
    }

    /// How many writable segments map the page of the file that holds `offset`.
    pub fn writable_views(&self, offset: u64) -> usize {
        let page = |offset: u64| offset / rustix::param::page_size() as u64;
        let views = self.loads(elf::PF_W).filter(|segment| {
            let (start, size) = segment.file_range(LE);
            size > 0 && (page(start)..=page(start + size - 1)).contains(&page(offset))
        });
        views.count()
    }

    /// Whether the file holds `bytes` at `offset`.
    pub fn holds(&self, offset: u64, bytes: &[u8]) -> bool {
        self.data.read_bytes_at(offset, bytes.len() as u64) == Ok(bytes)
    }

    /// The bytes that the file holds for `address`.
    pub fn bytes_at(&self, address: u64, size: u64) -> Option<&'a [u8]> {
        self.data.read_bytes_at(self.offset(address, 0)?, size).ok()
    }

    /// The `int` that the file holds for `address`.
    pub fn int_at(&self, address: u64) -> Option<i32> {
        Some(i32::from_le_bytes(
            *self.bytes_at(address, 4)?.first_chunk()?,
        ))
    }

    /// Whether the file has lost its full symbol table.
    pub fn is_stripped(&self) -> bool {
        self.section(".symtab").is_none()
    }

    /// The symbols of both tables. An exported symbol may come twice.
    pub fn symbols(&self) -> Result<Vec<ElfSymbol<'a>>> {
        let mut symbols = Vec::new();
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            let table = self.sections.symbols(LE, self.data, kind)?;
            if table.is_empty() {
                continue;
            }
            let names = self.sections.section(table.string_section())?;
            let names = strings(names.data(LE, self.data)?);
            let defined = table.iter().filter(|symbol| !symbol.is_undefined(LE));
            symbols.extend(defined.filter_map(|symbol| {
                let versioned = str::from_utf8(symbol.name(LE, names).ok()?).ok()?;
                Some(ElfSymbol {
                    name: versioned.split('@').next()?,
                    address: symbol.st_value(LE),
                    size: symbol.st_size(LE),
                    kind: symbol.st_type(),
                })
            }));
        }
        Ok(symbols)
    }

    /// The slots of the GOT that have a relocation, by address.
    pub fn got(&self) -> Result<HashMap<u64, GotEntry<'a>>> {
        let got = [".got", ".got.plt"].map(|name| self.section_range(name).unwrap_or_default());
        let symbols = self.sections.symbols(LE, self.data, elf::SHT_DYNSYM)?;
        let names = strings(self.section_data(".dynstr")?);
        let mut entries = HashMap::new();
        for section in [".rela.dyn", ".rela.plt"]
            .iter()
            .filter_map(|name| self.section(name))
        {
            for relocation in section.rela(LE, self.data)?.map_or(&[][..], |(all, _)| all) {
                let slot = relocation.r_offset.get(LE);
                if !got.iter().any(|range| range.contains(&slot)) {
                    continue;
                }
                let mut entry = GotEntry::default();
                let index = SymbolIndex(relocation.r_sym(LE, false) as usize);
                if let Ok(symbol) = symbols.symbol(index) {
                    entry.name = str::from_utf8(symbol.name(LE, names)?).unwrap_or_default();
                    let is_own = !symbol.is_undefined(LE)
                        && (symbol.st_bind(), symbol.st_type()) == (elf::STB_GLOBAL, elf::STT_FUNC);
                    entry.definition = is_own.then(|| symbol.st_value(LE));
                } else if let elf::R_X86_64_RELATIVE | elf::R_AARCH64_RELATIVE =
                    relocation.r_type(LE, false)
                {
                    entry.definition = Some(relocation.r_addend.get(LE) as u64);
                }
                entries.insert(slot, entry);
            }
        }
        Ok(entries)
    }

    /// The dynamic loader that the file asks for.
    pub fn interpreter(&self) -> Option<&'a OsStr> {
        let mut segments = self.segments.iter();
        let path = segments.find_map(|segment| segment.interpreter(LE, self.data).ok()?);
        path.map(OsStr::from_bytes)
    }

    /// The strings of the dynamic entries with one `DT_` tag.
    pub fn dynamic_strings(&self, tag: i64) -> Result<Vec<&'a OsStr>> {
        let mut entries: &[_] = &[];
        for segment in self.segments {
            entries = segment.dynamic(LE, self.data)?.unwrap_or(entries);
        }
        let values = |tag: i64| {
            let live = entries.iter().take_while(|e| e.tag(LE) != elf::DT_NULL);
            live.filter(move |e| e.tag(LE) == tag).map(|e| e.val(LE))
        };
        let table = values(elf::DT_STRTAB).find_map(|address| self.offset(address, 0));
        let string = |at: u64| {
            let range = table?.checked_add(at)?..self.data.len().ok()?;
            self.data.read_bytes_at_until(range, 0).ok()
        };
        values(tag)
            .map(|at| string(at).map(OsStr::from_bytes))
            .collect::<Option<_>>()
            .context("a dynamic entry points outside the file")
    }
}

fn strings(table: &[u8]) -> StringTable<'_> {
    StringTable::new(table, 0, table.len() as u64)
}
