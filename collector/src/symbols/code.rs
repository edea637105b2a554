//! Every name that a report could give to the code of one file, for those who look up by name.

use std::path::{Path, PathBuf};

use anyhow::Result;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolFlags, elf};

use super::demangle::NameStyle;
use super::elf::{Elf, ParsedElf, function_bounds};
use super::finder::SymbolOptions;
use super::table::SymbolTableBuilder;
use super::{minidebuginfo, plt};
use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// A function, or a PLT stub.
    Function,
    Ifunc,
    /// A symbol with no type, which may stand in the middle of a function.
    Label,
}

#[derive(Debug)]
pub struct CodeSymbol {
    /// Mangled, with its version if it has one, and safe to print.
    pub name: String,
    pub address: u64,
    pub kind: CodeKind,
}

/// What is known of a file's code, by link-time address.
#[derive(Debug, Default)]
pub struct FileCode {
    /// Aliases are all there, and a symbol may come twice.
    pub symbols: Vec<CodeSymbol>,
    /// Where `.eh_frame` has a function start or end.
    pub function_bounds: Vec<u64>,
    /// Where the sections of code start.
    pub sections: Vec<u64>,
}

impl FileCode {
    /// Reads the file at `open_path`, which its users know as `path`. Its debug file may be on this
    /// machine, or under one of `roots`.
    pub fn read(open_path: &Path, path: &Path, roots: &[PathBuf]) -> Result<Self> {
        let binary = Elf::open(open_path)?;
        let mut code = Self::default();
        let mut trees = roots.iter().cloned().map(Some).chain([None]);
        let debug = trees.find_map(|symfs| {
            let options = SymbolOptions {
                symfs,
                ..SymbolOptions::default()
            };
            options
                .debug_file(path, &binary)
                .filter(|elf| elf.has_symtab)
        });
        let mini = || minidebuginfo::open(&binary, &printable(path.as_os_str().as_encoded_bytes()));
        if let Some(stripped) = debug.or_else(mini) {
            stripped.with(|parsed| code.add_symbols(parsed))?;
        }
        binary.with(|parsed| {
            code.add_symbols(parsed);
            code.add_stubs(parsed, &binary);
            code.function_bounds = function_bounds(parsed);
            let text = parsed.sections().filter(|s| s.kind() == SectionKind::Text);
            code.sections = text.map(|section| section.address()).collect();
        })?;
        Ok(code)
    }

    fn add_symbols(&mut self, parsed: &ParsedElf) {
        super::elf::for_each_symbol(parsed, |name, symbol| {
            let SymbolFlags::Elf { st_info, .. } = symbol.flags() else {
                return;
            };
            let kind = match st_info & 0xf {
                elf::STT_FUNC => CodeKind::Function,
                elf::STT_GNU_IFUNC => CodeKind::Ifunc,
                elf::STT_NOTYPE => CodeKind::Label,
                _ => return,
            };
            if symbol.section_index().is_some() {
                self.symbols.push(CodeSymbol {
                    name: printable(name).into_owned(),
                    address: symbol.address(),
                    kind,
                });
            }
        });
    }

    fn add_stubs(&mut self, parsed: &ParsedElf, binary: &Elf) {
        let mut stubs = SymbolTableBuilder::default();
        if let Some(machine) = binary.machine {
            plt::add_stubs(parsed, machine, &mut stubs);
        }
        let stubs = stubs.finish(NameStyle::Mangled);
        self.symbols
            .extend((0..stubs.len()).map(|index| CodeSymbol {
                name: stubs.name(index).to_owned(),
                address: stubs.range(index).start,
                kind: CodeKind::Function,
            }));
    }
}
