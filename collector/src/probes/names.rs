//! The names of a file's code beyond its own function symbols: all that `report` could print.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use iced_x86::{Decoder, DecoderOptions};
use object::elf::PF_X;

use super::functions::{EntryOrReturn, FunctionTable, is_cold};
use super::{Probe, ProbedFile};
use crate::spec::Pattern;
use crate::symbols::Machine;
use crate::symbols::{CodeKind, FileCode, NameStyle, readable};

/// The longest instruction of x86-64, in bytes.
const LONGEST_INSTRUCTION: u64 = 15;

#[derive(Debug)]
pub struct OtherNames {
    /// The functions of the file and of its debug file, by symbol.
    symbols: Arc<FunctionTable>,
    demangled: Arc<FunctionTable>,
    /// `name@plt` and `name@VERSION`.
    suffixed: Arc<FunctionTable>,
    /// Labels and `.cold` parts, which are jumped to and so have no return address.
    labels: Arc<FunctionTable>,
    /// The offsets at which a function starts.
    entries: BTreeSet<u64>,
    /// Those, and other offsets at which an instruction starts.
    boundaries: BTreeSet<u64>,
}

impl OtherNames {
    /// `own` has the functions in the tables of `binary`. A debug file may be under `roots`.
    pub fn read(binary: &ProbedFile, own: &FunctionTable, roots: &[PathBuf]) -> Result<Self> {
        let code = FileCode::read(&binary.proc_fd_path(), binary.path(), roots);
        let code = code.with_context(|| format!("cannot read the symbols of {binary}"))?;
        binary.inspect(|image| Ok(Self::new(&code, own, |at| image.offset(at, PF_X))))
    }

    fn new(code: &FileCode, own: &FunctionTable, offset_of: impl Fn(u64) -> Option<u64>) -> Self {
        let offsets = |addresses: &[u64]| {
            BTreeSet::from_iter(addresses.iter().filter_map(|&at| offset_of(at)))
        };
        let (mut entries, mut boundaries) =
            (offsets(&code.function_bounds), offsets(&code.sections));
        let [mut symbols, mut demangled, mut suffixed, mut labels] =
            [(); 4].map(|()| own.emptied());
        let (mut parts, mut cold) = (Vec::new(), Vec::new());
        for symbol in &code.symbols {
            let Some(offset) = offset_of(symbol.address) else {
                continue;
            };
            boundaries.insert(offset);
            let shown = readable(symbol.name.as_bytes(), NameStyle::Demangled);
            let [bare, bare_shown] = [&*symbol.name, &*shown].map(without_suffix);
            match symbol.kind {
                CodeKind::Ifunc => {
                    symbols.add_ifunc(bare);
                    demangled.add_ifunc(bare_shown);
                }
                CodeKind::Label => labels.add(&shown, offset),
                CodeKind::Function if is_cold(bare) => {
                    labels.add(&symbol.name, offset);
                    labels.add(&shown, offset);
                    cold.push(offset);
                }
                CodeKind::Function => {
                    entries.insert(offset);
                    if bare != symbol.name {
                        suffixed.add(&shown, offset);
                        suffixed.add(&symbol.name, offset);
                    }
                    if symbol.name.ends_with("@plt") {
                        continue;
                    }
                    symbols.add(bare, offset);
                    match bare_shown != bare {
                        true if bare.contains(".part.") => {
                            parts.push((bare_shown.to_owned(), offset))
                        }
                        true => demangled.add(bare_shown, offset),
                        false => {}
                    }
                }
            }
        }
        // A function calls its own `.part`, so a probe on both would count one call twice.
        parts.retain(|(name, _)| !demangled.has(name));
        parts.iter().for_each(|(name, at)| demangled.add(name, *at));
        boundaries.extend(&entries);
        cold.iter().for_each(|offset| _ = entries.remove(offset));
        let symbols = Arc::new(symbols);
        let beside = |table: FunctionTable| Arc::new(table.beside(&symbols));
        Self {
            demangled: beside(demangled),
            suffixed: beside(suffixed),
            labels: beside(labels),
            symbols,
            entries,
            boundaries,
        }
    }

    /// The tables to try for `pattern`, in order. The first that it matches in decides.
    pub fn tables(
        &self,
        pattern: &Pattern,
        edge: EntryOrReturn,
    ) -> impl Iterator<Item = &Arc<FunctionTable>> {
        let suffixed = pattern.as_str().contains('@').then_some(&self.suffixed);
        let labels =
            (pattern.matches_one_name() && edge == EntryOrReturn::Entry).then_some(&self.labels);
        let always = [&self.symbols, &self.demangled];
        always.into_iter().chain(suffixed).chain(labels)
    }

    pub fn has_label(&self, pattern: &Pattern) -> bool {
        pattern.matches_one_name() && self.labels.names().any(|name| pattern.matches(name))
    }

    /// The probe at `address`, which was written as `name`. A breakpoint inside an instruction, or
    /// a return probe where the stack has no return address, would corrupt the program.
    pub fn probe_at(
        &self,
        binary: &ProbedFile,
        name: &str,
        address: u64,
        edge: EntryOrReturn,
    ) -> Result<Probe> {
        // `report` prints a file offset for code that has no name.
        let offset = binary.inspect(|image| {
            let as_offset = Some(address).filter(|&offset| image.address(offset).is_some());
            Ok(image.offset(address, PF_X).or(as_offset))
        })?;
        let start = offset.and_then(|offset| self.boundaries.range(..=offset).next_back());
        let (offset, &start) = (offset.zip(start)).with_context(|| {
            format!("{binary} has no code at {name}; give an address as nm or objdump shows it")
        })?;
        let inside = offset - instruction_at(binary, start, offset)?;
        ensure!(
            inside == 0,
            "{name} is inside an instruction of {binary}, which starts at {:#x}",
            address.wrapping_sub(inside)
        );
        let probe = self.symbols.probe_at(name, address, offset, edge);
        let probe =
            probe.filter(|_| edge == EntryOrReturn::Entry || self.entries.contains(&offset));
        probe.with_context(|| {
            format!("no function that returns is known to start at {name} in {binary}; use uprobe: instead")
        })
    }
}

fn without_suffix(name: &str) -> &str {
    name.split('@').next().unwrap_or(name)
}

/// The offset of the instruction that holds `offset`, given that one starts at `start`.
fn instruction_at(binary: &ProbedFile, start: u64, offset: u64) -> Result<u64> {
    if Machine::NATIVE == Machine::Arm64 {
        return Ok(offset & !3);
    }
    let bytes = binary.bytes(start..offset + LONGEST_INSTRUCTION)?;
    let instructions = Decoder::with_ip(64, &bytes, start, DecoderOptions::NONE).into_iter();
    let starts = instructions.map(|instruction| instruction.ip());
    Ok(starts
        .take_while(|&at| at <= offset)
        .last()
        .unwrap_or(start))
}
