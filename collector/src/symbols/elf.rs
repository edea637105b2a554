//! One ELF file: its identity, its layout in memory, its symbols and its bytes.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, UnwindSection};
use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use object::{
    Architecture, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SectionFlags,
    SegmentFlags, SymbolFlags, elf,
};

use super::table::{SymbolBinding, SymbolExtent, SymbolTableBuilder};
use crate::perfdata::BuildId;
use crate::safe_path::fd_path;

/// A parsed file, of which only the parts asked for are read.
pub type ParsedElf<'a> = object::File<'a, &'a ReadCache<File>>;

/// An instruction set that we can probe, unwind and disassemble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    X86_64,
    Arm64,
}

impl Machine {
    /// By the name that `uname -m` prints. A recording that gives none is taken to be from here.
    pub fn named(arch: &str) -> Option<Self> {
        match arch {
            "" => Self::named(std::env::consts::ARCH),
            "x86_64" => Some(Self::X86_64),
            "aarch64" => Some(Self::Arm64),
            _ => None,
        }
    }
}

struct ElfSegment {
    offsets: Range<u64>,
    address: u64,
    executable: bool,
}

/// What is kept of an ELF file. It is reopened for each use, since a recording can name more
/// files than a process may hold open.
pub struct Elf {
    path: PathBuf,
    /// An image without a name lives as long as its descriptor.
    _anonymous: Option<File>,
    segments: Vec<ElfSegment>,
    pub build_id: Option<BuildId>,
    pub machine: Option<Machine>,
    pub has_symtab: bool,
    pub has_dwarf: bool,
}

/// Opens a path that a recording named, which could as well be a FIFO or a device.
pub fn open_regular(path: &Path) -> Result<File> {
    ensure!(fs::metadata(path)?.is_file(), "not a regular file");
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    ensure!(file.metadata()?.is_file(), "not a regular file");
    Ok(file)
}

fn parse<T>(file: File, read: impl FnOnce(&ParsedElf) -> T) -> Result<T> {
    let data = ReadCache::new(file);
    let parsed = object::File::parse(&data).context("not a valid ELF file")?;
    Ok(read(&parsed))
}

fn build_id(parsed: &ParsedElf) -> Option<BuildId> {
    Some(BuildId::new(parsed.build_id().ok()??))
}

/// The build id of an open file, if it is an ELF file that has one.
pub fn build_id_of(file: &File) -> Option<BuildId> {
    parse(file.try_clone().ok()?, build_id).ok()?
}

/// Whether two build ids name one build. Old recorders pad a short id with zeros.
pub fn same_build(a: &BuildId, b: &BuildId) -> bool {
    a.padded() == b.padded()
}

impl Elf {
    pub fn open(path: &Path) -> Result<Self> {
        parse(open_regular(path)?, |parsed| Self {
            path: path.to_owned(),
            _anonymous: None,
            segments: segments(parsed),
            build_id: build_id(parsed),
            machine: match parsed.architecture() {
                Architecture::X86_64 => Some(Machine::X86_64),
                Architecture::Aarch64 => Some(Machine::Arm64),
                _ => None,
            },
            has_symtab: parsed.symbols().next().is_some(),
            has_dwarf: parsed.has_debug_symbols(),
        })
    }

    pub fn from_anonymous(file: File) -> Result<Self> {
        let path = fd_path(&file);
        Ok(Self {
            _anonymous: Some(file),
            ..Self::open(&path)?
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn reopen(&self) -> Result<File> {
        let file = open_regular(&self.path)?;
        ensure!(
            build_id_of(&file) == self.build_id,
            "it was replaced while being read"
        );
        Ok(file)
    }

    pub fn with<T>(&self, read: impl FnOnce(&ParsedElf) -> T) -> Result<T> {
        self.reopen()
            .and_then(|file| parse(file, read))
            .with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// The link-time address of the byte at `offset`. Only the program headers can tell: lld and
    /// mold give each segment its own distance between the two.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments
            .iter()
            .filter(|segment| segment.offsets.contains(&offset))
            .max_by_key(|segment| segment.executable)
            .map(|segment| segment.address.wrapping_add(offset - segment.offsets.start))
    }

    /// The bytes at these link-time addresses, cut at the end of their segment.
    pub fn bytes(&self, addresses: Range<u64>) -> Result<Vec<u8>> {
        let offsets = self.segments.iter().find_map(|segment| {
            let skip = addresses.start.checked_sub(segment.address)?;
            let start = segment.offsets.start.checked_add(skip)?;
            (start < segment.offsets.end).then_some(start..segment.offsets.end)
        });
        let offsets = offsets.context("the file holds no code at that address")?;
        let file = self.reopen()?;
        let end = offsets.end.min(file.metadata()?.len());
        let size = end.saturating_sub(offsets.start);
        let mut bytes = vec![0; size.min(addresses.end - addresses.start) as usize];
        file.read_exact_at(&mut bytes, offsets.start)?;
        Ok(bytes)
    }
}

fn segments(parsed: &ParsedElf) -> Vec<ElfSegment> {
    let describe = |segment: object::Segment<_>| {
        let (offset, size) = segment.file_range();
        ElfSegment {
            offsets: offset..offset.saturating_add(size),
            address: segment.address(),
            executable: matches!(segment.flags(), SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0),
        }
    };
    let mut segments: Vec<ElfSegment> = parsed.segments().map(describe).collect();
    // The files of `perf inject --jit` have no program header before perf 6.1, and then a wrong one.
    if let Some(text) = parsed.section_by_name(".text")
        && let Some((offset, size)) = text.file_range()
        && let end = offset.saturating_add(size)
        && !(segments.iter()).any(|s| s.offsets.start <= offset && end <= s.offsets.end)
    {
        segments = vec![ElfSegment {
            offsets: offset..end,
            address: text.address(),
            executable: true,
        }];
    }
    segments
}

/// The addresses at which `.eh_frame` has a function start or end, in order. Stripping keeps them.
pub fn function_bounds(parsed: &ParsedElf) -> Vec<u64> {
    let Some(section) = parsed.section_by_name(".eh_frame") else {
        return Vec::new();
    };
    let mut frames = gimli::EhFrame::new(section.data().unwrap_or_default(), gimli::LittleEndian);
    frames.set_address_size(if parsed.is_64() { 8 } else { 4 });
    let bases = gimli::BaseAddresses::default().set_eh_frame(section.address());
    let bounds = fdes(&frames, &bases).flat_map(|fde| [fde.initial_address(), fde.end_address()]);
    bounds.sorted_unstable().collect()
}

/// The FDEs of `section` that can be parsed, in its order.
pub fn fdes<R: gimli::Reader, S: UnwindSection<R>>(
    section: &S,
    bases: &gimli::BaseAddresses,
) -> impl Iterator<Item = gimli::FrameDescriptionEntry<R>> {
    let mut entries = section.entries(bases);
    std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| match entry {
        gimli::CieOrFde::Fde(partial) => partial.parse(S::cie_from_offset).ok(),
        gimli::CieOrFde::Cie(_) => None,
    })
}

/// Adds the functions, variables and labels of both symbol tables.
pub fn add_symbols(parsed: &ParsedElf, builder: &mut SymbolTableBuilder) {
    for_each_symbol(parsed, |name, symbol| {
        if let Some(extent) = extent(parsed, symbol) {
            builder.add(name, symbol.address(), extent, binding(symbol));
        }
    });
}

/// Visits the symbols of both tables, each with its name.
pub fn for_each_symbol<'a>(
    parsed: &ParsedElf<'a>,
    mut visit: impl FnMut(&[u8], &object::Symbol<'a, '_, &'a ReadCache<File>>),
) {
    let strings = |name| {
        let section = parsed.section_by_name(name);
        section.and_then(|section| section.data().ok())
    };
    // Reading the names in one piece saves a system call for each of them.
    let tables = [
        (parsed.symbols(), strings(".strtab")),
        (parsed.dynamic_symbols(), strings(".dynstr")),
    ];
    for (dynamic, (symbols, strings)) in tables.into_iter().enumerate() {
        for symbol in symbols {
            let name = name_offset(parsed, dynamic == 1, symbol.index())
                .and_then(|offset| strings?.get(offset..))
                .map(crate::text::until_nul)
                .or_else(|| symbol.name_bytes().ok());
            if let Some(name) = name
                // Names that start with a dollar mark the kind of code on Arm.
                && !matches!(name, [] | [b'$', _] | [b'$', _, b'.', ..])
            {
                visit(name, &symbol);
            }
        }
    }
}

fn name_offset(parsed: &ParsedElf, dynamic: bool, index: object::SymbolIndex) -> Option<usize> {
    let object::File::Elf64(file) = parsed else {
        return None;
    };
    let table = match dynamic {
        true => file.elf_dynamic_symbol_table(),
        false => file.elf_symbol_table(),
    };
    Some(table.symbol(index).ok()?.st_name.get(file.endian()) as usize)
}

fn binding<'a>(symbol: &impl ObjectSymbol<'a>) -> SymbolBinding {
    match (symbol.is_weak(), symbol.is_local()) {
        (true, _) => SymbolBinding::Weak,
        (_, true) => SymbolBinding::Local,
        _ => SymbolBinding::Global,
    }
}

/// How far `symbol` reaches, or `None` if it names nothing in memory.
fn extent<'a>(parsed: &ParsedElf, symbol: &impl ObjectSymbol<'a>) -> Option<SymbolExtent> {
    let SymbolFlags::Elf { st_info, st_other } = symbol.flags() else {
        return None;
    };
    let named = match st_info & 0xf {
        elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT => true,
        elf::STT_NOTYPE => !matches!(st_other & 3, elf::STV_HIDDEN | elf::STV_INTERNAL),
        _ => false,
    };
    let section = parsed.section_by_index(symbol.section_index()?).ok()?;
    let loaded = matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & u64::from(elf::SHF_ALLOC) != 0);
    let section_end = section.address().saturating_add(section.size());
    (named && loaded && symbol.address() < section_end).then(|| match symbol.size() {
        0 => SymbolExtent::Until(section_end),
        size => SymbolExtent::Sized(size),
    })
}

#[cfg(test)]
mod tests {
    use super::super::demangle::NameStyle;
    use super::*;

    #[test]
    fn our_own_functions_are_found_with_their_code() {
        let elf = Elf::open(Path::new("/proc/self/exe")).unwrap();
        let mut builder = SymbolTableBuilder::default();
        elf.with(|parsed| add_symbols(parsed, &mut builder))
            .unwrap();
        let table = builder.finish(NameStyle::Mangled);
        let main = (0..table.len()).find(|&i| table.name(i) == "main").unwrap();
        let range = table.range(main);
        assert_eq!(table.find(range.end - 1), Some(main));
        let code = elf.bytes(range.clone()).unwrap();
        assert_eq!(code.len() as u64, range.end - range.start);
    }

    #[test]
    fn what_is_no_elf_file_is_refused_without_blocking() {
        let dir = tempfile::tempdir().unwrap();
        let (fifo, text) = (dir.path().join("fifo"), dir.path().join("text"));
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
        fs::write(&text, "\x7fELF and no more").unwrap();
        let error = |path| Elf::open(path).err().unwrap().to_string();
        assert_eq!(error(&fifo), "not a regular file");
        assert_eq!(error(&text), "not a valid ELF file");
    }
}
