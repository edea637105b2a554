//! A module is one body of code with one set of symbols: a file, the kernel, a JIT's output.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use anyhow::{Context, Result, bail};

use super::elf::{self, Elf, Machine};
use super::finder::{FileProblem, ModuleProblem, SymbolOptions};
use super::table::{SymbolExtent, SymbolTable, SymbolTableBuilder};
use super::{jit, minidebuginfo, plt};
use crate::perfdata::{BuildId, GeneratedFunction};
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ModuleId(pub(super) u32);

impl ModuleId {
    /// Holds every address that no mapping covers.
    pub const UNKNOWN: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The ELF files behind a module.
pub(super) struct ModuleFiles {
    pub binary: Elf,
    pub debug: Option<Elf>,
    /// Added to the files' addresses to give the module's. Only the kernel has one.
    pub bias: u64,
}

impl ModuleFiles {
    pub fn symbols(&self) -> Result<SymbolTableBuilder> {
        let mut builder = SymbolTableBuilder::default();
        if let Some(debug) = &self.debug {
            debug.with(|parsed| elf::add_symbols(parsed, &mut builder))?;
        }
        if !self.binary.has_symtab
            && !self.debug.as_ref().is_some_and(|elf| elf.has_symtab)
            && let Some(mini) = minidebuginfo::open(&self.binary, &text(self.binary.path()))
        {
            mini.with(|parsed| elf::add_symbols(parsed, &mut builder))?;
        }
        self.binary.with(|parsed| {
            elf::add_symbols(parsed, &mut builder);
            builder.end_at(&elf::function_bounds(parsed));
            if let Some(machine) = self.binary.machine {
                plt::add_stubs(parsed, machine, &mut builder);
            }
        })?;
        builder.shift(self.bias);
        Ok(builder)
    }
}

/// What a module's addresses are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AddressKind {
    /// Those of its ELF file, wherever that was mapped.
    Linked,
    /// Those at which it ran.
    Absolute,
}

pub struct Module {
    path: String,
    name: String,
    build_id: Option<BuildId>,
    problem: Option<ModuleProblem>,
    addressing: AddressKind,
    pub(super) table: SymbolTable,
    pub(super) files: Option<ModuleFiles>,
    dwarf: OnceCell<Option<Loader>>,
}

fn text(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes()).into_owned()
}

impl Module {
    /// A module without symbols, whose addresses are those at which it ran.
    pub(super) fn bare(path: &Path, build_id: Option<BuildId>) -> Self {
        Self {
            path: text(path),
            name: text(path.file_name().map_or(path, Path::new)),
            build_id,
            problem: None,
            addressing: AddressKind::Absolute,
            table: SymbolTable::default(),
            files: None,
            dwarf: OnceCell::new(),
        }
    }

    pub(super) fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    pub(super) fn with_symbols(
        mut self,
        symbols: Result<SymbolTableBuilder, FileProblem>,
        how: &SymbolOptions,
    ) -> Self {
        match symbols {
            Ok(builder) => self.table = builder.finish(how.names),
            Err(fault) => {
                self.problem = Some(ModuleProblem {
                    path: self.path.clone(),
                    build_id: self.build_id,
                    fault,
                });
            }
        }
        self
    }

    /// The module that was mapped from `path`, whose file is `binary`.
    pub(super) fn of_file(
        path: &Path,
        recorded: Option<BuildId>,
        binary: Result<Elf, FileProblem>,
        options: &SymbolOptions,
    ) -> Self {
        let mut module = Self::bare(path, recorded);
        module.addressing = AddressKind::Linked;
        let symbols = binary.and_then(|binary| {
            module.build_id = binary.build_id;
            let complete = binary.has_symtab && binary.has_dwarf;
            let debug = (!complete).then(|| options.debug_file(path, &binary));
            let files = module.files.insert(ModuleFiles {
                binary,
                debug: debug.flatten(),
                bias: 0,
            });
            Ok(files.symbols()?)
        });
        module.with_symbols(symbols, options)
    }

    /// The code that process `pid` generated, without symbols of its own.
    pub(super) fn of_jit(pid: i32) -> Self {
        let path = PathBuf::from(format!("/tmp/perf-{pid}.map"));
        Self::bare(&path, None).named(format!("[JIT] tid {pid}"))
    }

    /// The Python functions of one source file, which is never read.
    pub(super) fn of_python(file: &[u8]) -> Self {
        let file = Self::bare(OsStr::from_bytes(file).as_ref(), None);
        Self {
            path: format!("[python] {}", file.path),
            name: format!("[python] {}", file.name),
            ..file
        }
    }

    /// With the symbols of its map as that is now. `advice` says how to get one.
    pub(super) fn with_map(self, advice: String, options: &SymbolOptions) -> Self {
        let symbols = jit::read(&options.rooted(self.path.as_ref()));
        let symbols = symbols.map_err(|error| match error.into() {
            FileProblem::Missing => FileProblem::NoMap(advice),
            problem => problem,
        });
        self.with_symbols(symbols, options)
    }

    /// Whether it is a mapping that the recorder made up, whose addresses only stand for frames.
    pub(super) fn is_made_up(&self) -> bool {
        self.addressing == AddressKind::Absolute && self.path.starts_with('[')
    }

    /// Whether no file was mapped there, so that the recording may name its addresses.
    pub(super) fn is_generated(&self) -> bool {
        self.addressing == AddressKind::Absolute
    }

    /// A function that the kernel generated. As in perf, it is a module of the same name.
    pub(super) fn of_ksymbol(function: &GeneratedFunction, options: &SymbolOptions) -> Self {
        let mut symbols = SymbolTableBuilder::default();
        let extent = SymbolExtent::Sized(function.len.into());
        symbols.add_global(&function.name, function.start, extent);
        let name = printable(&function.name);
        Self::bare(Path::new(&*name), None).with_symbols(Ok(symbols), options)
    }

    /// As recorded, and fit for a terminal.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The short name that perf shows.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn build_id(&self) -> Option<BuildId> {
        self.build_id
    }

    /// Why it has no symbols.
    pub fn problem(&self) -> Option<&ModuleProblem> {
        self.problem.as_ref()
    }

    pub fn machine(&self) -> Option<Machine> {
        self.files.as_ref()?.binary.machine
    }

    /// Perf's map-relative form of `ip`, which is at `file_offset`; and the module's own address
    /// for it, if there is one.
    pub(super) fn addresses(&self, ip: u64, file_offset: u64) -> (u64, Option<u64>) {
        let linked = || self.files.as_ref()?.binary.address_of(file_offset);
        match self.addressing {
            AddressKind::Absolute => (ip, Some(ip)),
            AddressKind::Linked => (file_offset, linked()),
        }
    }

    pub(super) fn code(&self, addresses: Range<u64>) -> Result<Vec<u8>> {
        let Some(ModuleFiles { binary, bias, .. }) = &self.files else {
            match &self.problem {
                Some(problem) => bail!("{problem}"),
                None if self.name == super::running::KERNEL => {
                    bail!("the kernel's code is not at hand; name its image with --vmlinux")
                }
                None => bail!("no file holds the code of {}", self.name),
            }
        };
        let start = addresses.start.wrapping_sub(*bias);
        let bytes = binary.bytes(start..start.saturating_add(addresses.end - addresses.start));
        bytes.with_context(|| format!("cannot read the code of {}", self.path))
    }

    /// The module's debug information, and `address` as that knows it.
    pub(super) fn dwarf(&self, address: u64, options: &SymbolOptions) -> Option<(&Loader, u64)> {
        let files = self.files.as_ref()?;
        let load = || {
            let mut candidates = files.debug.iter().chain([&files.binary]);
            let served;
            let elf = match candidates.find(|elf| elf.has_dwarf) {
                Some(elf) => elf,
                None => {
                    served =
                        options.served_debug_file(self.path.as_ref(), self.build_id.as_ref())?;
                    &served
                }
            };
            let supplement = options.supplement(elf);
            Loader::new_with_sup(elf.path(), supplement.as_ref().map(Elf::path))
                .inspect_err(|error| log::warn!("cannot read the DWARF of {}: {error}", self.path))
                .ok()
        };
        let loader = self.dwarf.get_or_init(load).as_ref()?;
        Some((loader, address.wrapping_sub(files.bias)))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::super::running;
    use super::*;
    use crate::perfdata::testing::seeded;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..seeded() })]

        #[test]
        fn a_damaged_file_gives_no_panic(damage in vec(any::<(Index, u8)>(), 1..300)) {
            let file = running::vdso().unwrap();
            let size = file.metadata().unwrap().len() as usize;
            for (place, byte) in damage {
                file.write_all_at(&[byte], place.index(size) as u64).unwrap();
            }
            let binary = Elf::from_anonymous(file).map_err(Into::into);
            let module = Module::of_file("/x".as_ref(), None, binary, &SymbolOptions::default());
            for index in 0..module.table.len() {
                prop_assert!(!module.table.name(index).contains(char::is_control));
                let code = module.code(module.table.range(index)).unwrap_or_default();
                prop_assert!(code.len() <= size);
            }
        }
    }
}
