//! A function's instructions, each with its figures and the source that it came from.

use anyhow::{Context, Result};

use super::PercentType;
use super::disassemble::{BranchTarget, Instruction, disassemble};
use super::source::{SourceFiles, SourceText};
use crate::perfdata::{BuildId, EventDesc};
use crate::profile::{Weight, percent};
use crate::symbols::{ModuleId, SourceLine, SymbolId, Symbolizer};
use crate::text::printable;

/// All its text is safe to print, but for the path in [`InstructionRow::line`].
pub struct Listing {
    pub symbol: String,
    pub dso: String,
    pub path: String,
    pub build_id: Option<BuildId>,
    pub start: u64,
    pub columns: Vec<EventColumn>,
    pub rows: Vec<InstructionRow>,
}

/// An event.
pub struct EventColumn {
    pub name: String,
    /// Its samples in this function.
    pub local: Weight,
    /// Its samples in the recording.
    pub global: Weight,
}

/// An instruction.
#[derive(Default)]
pub struct InstructionRow {
    pub address: u64,
    pub text: String,
    /// The name of what it calls, jumps to or refers to.
    pub target: Option<String>,
    pub line: Option<SourceLine>,
    /// What to show above it: nothing unless it starts the code of another line.
    pub source: Vec<SourceText>,
    /// One for each column.
    pub weights: Vec<Weight>,
}

impl EventColumn {
    pub fn percent(&self, part: Weight, of: PercentType) -> f64 {
        match of {
            PercentType::LocalPeriod => percent(part.period, self.local.period),
            PercentType::LocalHits => percent(part.samples, self.local.samples),
            PercentType::GlobalPeriod => percent(part.period, self.global.period),
            PercentType::GlobalHits => percent(part.samples, self.global.samples),
        }
    }
}

impl Listing {
    /// `global` is all of the event's samples. A sample inside an instruction, as after a jump over
    /// a prefix, counts for that instruction.
    pub fn add_column(&mut self, event: &EventDesc, by_address: &[(u64, Weight)], global: Weight) {
        let (column, mut local) = (self.columns.len(), Weight::default());
        for row in &mut self.rows {
            row.weights.push(Weight::default());
        }
        for &(address, weight) in by_address {
            local += weight;
            let after = self.rows.partition_point(|row| row.address <= address);
            if let Some(row) = self.rows[..after].last_mut() {
                row.weights[column] += weight;
            }
        }
        self.columns.push(EventColumn {
            name: printable(event.name.as_bytes()).into_owned(),
            local,
            global,
        });
    }

    pub fn clear_columns(&mut self) {
        self.columns.clear();
        self.rows.iter_mut().for_each(|row| row.weights.clear());
    }

    pub fn percents<'a>(
        &'a self,
        row: &'a InstructionRow,
        of: PercentType,
    ) -> impl Iterator<Item = f64> + 'a {
        let cells = self.columns.iter().zip(&row.weights);
        cells.map(move |(column, &weight)| column.percent(weight, of))
    }
}

pub struct ListingBuilder<'a> {
    symbols: &'a Symbolizer,
    sources: Option<SourceFiles>,
}

impl<'a> ListingBuilder<'a> {
    pub fn new(symbols: &'a Symbolizer, with_source: bool) -> Self {
        let sources = with_source.then(SourceFiles::default);
        Self { symbols, sources }
    }

    /// The listing has no columns yet.
    pub fn list(&mut self, function: SymbolId) -> Result<Listing> {
        let symbols = self.symbols;
        let symbol = symbols.symbol(function);
        let module = symbols.module(symbol.module);
        let code = symbols.code(function)?;
        let machine = module.machine();
        let machine =
            machine.with_context(|| format!("{} is neither x86-64 nor arm64", module.path()))?;
        let instructions = disassemble(machine, &code, symbol.start).into_iter();
        let mut rows: Vec<InstructionRow> =
            instructions.map(|i| self.row(i, symbol.module)).collect();
        self.add_source(&mut rows, symbol.module);
        Ok(Listing {
            symbol: symbol.name.to_owned(),
            dso: module.name().to_owned(),
            path: module.path().to_owned(),
            build_id: module.build_id(),
            start: symbol.start,
            columns: Vec::new(),
            rows,
        })
    }

    fn row(&self, instruction: Instruction, module: ModuleId) -> InstructionRow {
        let (mut text, target) = (instruction.text, instruction.target);
        if let Some(BranchTarget::Data(to)) = target {
            text += &format!("        # {to:x}");
        }
        let target = target
            .and_then(|(BranchTarget::Code(to) | BranchTarget::Data(to))| self.name(module, to));
        if let Some(name) = &target {
            text += &format!(" <{name}>");
        }
        InstructionRow {
            address: instruction.address,
            text,
            target,
            ..InstructionRow::default()
        }
    }

    fn name(&self, module: ModuleId, address: u64) -> Option<String> {
        let symbols = self.symbols;
        let symbol = symbols.symbol(symbols.symbol_at(module, address)?);
        Some(match address - symbol.start {
            0 => symbol.name.to_owned(),
            offset => format!("{}+{offset:#x}", symbol.name),
        })
    }

    fn add_source(&mut self, rows: &mut [InstructionRow], module: ModuleId) {
        let Some(sources) = &mut self.sources else {
            return;
        };
        let symbols = self.symbols;
        for row in &mut *rows {
            row.line = symbols.source_line(module, row.address);
        }
        sources.start_listing(rows.iter().flat_map(|row| &row.line).collect(), symbols);
        let mut previous = None;
        for row in rows {
            if let Some(line) = row.line.as_ref().filter(|&line| Some(line) != previous) {
                row.source = sources.up_to(line);
                previous = Some(line);
            }
        }
    }
}
