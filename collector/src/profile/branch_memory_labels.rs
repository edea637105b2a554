//! The values of branches and memory accesses under their sort keys.

use rustc_hash::FxHashMap;

use super::branch_memory::{AddressDetail, AddressRole, BranchMemoryKey};
use super::keys::{Function, FunctionName, KeyValue, KeyValueId, KeyValues};
use crate::perfdata::{Branch, Sample};
use crate::symbols::{CodeLocation, ModuleId, SourceFrame, SymbolId, Symbolizer};

/// Reads one key. Its values are made once, since a recording can have millions of branches.
pub struct BranchMemoryReader {
    key: BranchMemoryKey,
    /// By as much of an address as the key shows.
    addresses: FxHashMap<(ModuleId, Option<SymbolId>, u64), KeyValueId>,
    sources: FxHashMap<u64, KeyValueId>,
}

impl BranchMemoryReader {
    pub fn new(key: BranchMemoryKey) -> Self {
        Self {
            key,
            addresses: FxHashMap::default(),
            sources: FxHashMap::default(),
        }
    }

    pub fn read(
        &mut self,
        sample: &Sample,
        branch: Option<&Branch>,
        symbols: &mut Symbolizer,
        values: &mut KeyValues,
    ) -> KeyValueId {
        use BranchMemoryKey::*;
        let number = |number: u64| KeyValue::Number(number.into());
        let mark = |on, mark: &'static str| if on { mark } else { "." };
        let text = match (self.key, branch) {
            (Address(AddressRole::Data, detail), _) => {
                let at = symbols.locate_data(sample.pid, sample.addr);
                return self.address(at, detail, symbols, values);
            }
            (DataSource(part), _) => {
                let source = sample.data_source;
                let known = self.sources.entry(source.0);
                let make = || values.text(source.describe(part).trim_end().as_bytes());
                return *known.or_insert_with(make);
            }
            (Weight, _) => return values.intern(number(sample.latencies().weight)),
            (InstructionLatency, _) => {
                return values.intern(number(sample.latencies().instruction.into()));
            }
            (RetireLatency, _) => {
                return values.intern(number(sample.latencies().retirement.into()));
            }
            (_, None) => return values.intern(KeyValue::Absent),
            (Address(role, detail), Some(branch)) => {
                let address = match role {
                    AddressRole::Source => branch.source(),
                    _ => branch.target(),
                };
                let at = symbols.locate_anywhere(sample.pid, address);
                return self.address(at, detail, symbols, values);
            }
            (Cycles, Some(branch)) => {
                return values.intern(match branch.cycles() {
                    0 => KeyValue::Absent,
                    cycles => number(cycles.into()),
                });
            }
            (Mispredict, Some(branch)) => match branch.mispredicted() {
                None => "N/A",
                Some(true) => "Y",
                Some(false) => "N",
            },
            (InTransaction, Some(branch)) => mark(branch.in_transaction(), "T"),
            (Abort, Some(branch)) => mark(branch.aborts_transaction(), "A"),
        };
        values.text(text.as_bytes())
    }

    fn address(
        &mut self,
        at: CodeLocation,
        detail: AddressDetail,
        symbols: &mut Symbolizer,
        values: &mut KeyValues,
    ) -> KeyValueId {
        const CACHE_LINE: u64 = 64;
        let is_data = matches!(self.key, BranchMemoryKey::Address(AddressRole::Data, _));
        // What perf shows for an address without a name.
        let unnamed = if is_data { at.ip } else { at.offset };
        let place = match (detail, at.symbol) {
            (AddressDetail::CacheLine, _) => {
                return values.intern(KeyValue::Pointer(at.ip & !(CACHE_LINE - 1)));
            }
            (AddressDetail::Dso, _) => (at.module, None, 0),
            (AddressDetail::Symbol, Some(_)) => (at.module, at.symbol, 0),
            (_, Some(_)) => (at.module, at.symbol, at.address),
            (_, None) => (at.module, None, unnamed),
        };
        let make = || address_value(at, detail, unnamed, symbols, values);
        *self.addresses.entry(place).or_insert_with(make)
    }
}

fn address_value(
    at: CodeLocation,
    detail: AddressDetail,
    unnamed: u64,
    symbols: &mut Symbolizer,
    values: &mut KeyValues,
) -> KeyValueId {
    let source = (detail == AddressDetail::Line).then(|| symbols.inlined(at));
    let (module, symbol) = (
        symbols.module(at.module),
        at.symbol.map(|id| symbols.symbol(id)),
    );
    let offset = symbol.map_or(0, |symbol| at.address.wrapping_sub(symbol.start));
    let name = match (detail, symbol) {
        (AddressDetail::Dso, _) => return values.text(module.name().as_bytes()),
        (AddressDetail::Line, _) => {
            let source = source.as_deref().and_then(<[_]>::first);
            return values.text(
                source_line(
                    source,
                    symbol.map(|it| (it.name, offset)),
                    module.name(),
                    at.offset,
                )
                .as_bytes(),
            );
        }
        (_, None) => FunctionName::Unknown(unnamed),
        (AddressDetail::Offset, Some(symbol)) => {
            FunctionName::Known(format!("{}+{offset:#x}", symbol.name))
        }
        (_, Some(symbol)) => FunctionName::Known(symbol.name.into()),
    };
    values.intern(KeyValue::Function(Function {
        name,
        kernel: at.kernel,
        inlined: false,
        start: (at.module.index(), symbol.map_or(0, |symbol| symbol.start)),
    }))
}

/// `FILE:LINE`, or else the offset in a function, or else that in a module.
pub fn source_line(
    source: Option<&SourceFrame>,
    function: Option<(&str, u64)>,
    module: &str,
    offset: u64,
) -> String {
    let file = source.and_then(|source| source.file.as_deref()?.rsplit('/').next());
    match (file.zip(source.and_then(|source| source.line)), function) {
        (Some((file, line)), _) => format!("{file}:{line}"),
        (None, Some((name, offset))) => format!("{name}+{offset}"),
        (None, None) => format!("{module}[{offset:x}]"),
    }
}
