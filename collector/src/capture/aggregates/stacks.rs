//! Names the frames of the call chains in keys, while their processes' mappings are known.

use std::sync::Arc;

use collector_ebpf::record::{CONTEXT_KERNEL, CONTEXT_USER};
use rustc_hash::FxHashSet;

use crate::perfdata::{
    ClockData, CodeNameSource, CodeNames, CpuMode, Metadata, Record, UnalignedWords, wire,
};
use crate::profile::broken_stacks::BrokenStacks;
use crate::symbols::{CodeLocation, ModuleId, NameStyle, SymbolOptions, Symbolizer};

/// When the symbols that have been read take this much, they are dropped, and read again as needed.
const MOST_SYMBOL_BYTES: usize = 128 << 20;

pub(super) struct StackNames {
    symbolizer: Symbolizer,
    /// Each name once, however many rows have it.
    names: FxHashSet<Arc<str>>,
    observed: u64,
    /// Until the user has been told of them.
    broken: Option<BrokenStacks>,
}

impl StackNames {
    pub fn new(code_names: CodeNames, names: NameStyle) -> Self {
        let metadata = Metadata {
            code_names: CodeNameSource::Recorder(code_names),
            ..Metadata::of_this_host()
        };
        let mut options = SymbolOptions {
            names,
            ..SymbolOptions::default()
        };
        options.set_online(false);
        Self {
            symbolizer: Symbolizer::new(options, &metadata),
            names: FxHashSet::default(),
            observed: ClockData::now().time,
            broken: Some(BrokenStacks::default()),
        }
    }

    /// Takes whole rounds of the side band.
    pub fn observe(&mut self, side_band: &[u8]) {
        if self.symbolizer.size_of_modules() > MOST_SYMBOL_BYTES {
            self.symbolizer.forget_modules();
            self.names.retain(|name| Arc::strong_count(name) > 1);
        }
        let mut records = Vec::from_iter(wire::records(side_band).filter_map(Record::side_band));
        records.sort_by_key(Record::time);
        (records.iter()).for_each(|record| self.symbolizer.observe(record));
        // Keys have no time, but their hits came since the last call.
        let before = std::mem::replace(&mut self.observed, ClockData::now().time);
        self.symbolizer.advance(before.midpoint(self.observed));
    }

    /// Warns once, if many of the stacks so far are broken.
    pub fn warn_of_broken(&mut self) {
        if let Some(fault) = self.broken.and_then(BrokenStacks::fault) {
            log::warn!("{fault}; use --call-graph auto");
            self.broken = None;
        }
    }

    /// `callchain` starts with a `PERF_SAMPLE_CALLCHAIN` of the process `pid`.
    pub fn frames(&mut self, pid: u32, callchain: &[u8], hits: u64) -> Box<[Arc<str>]> {
        let mut words = UnalignedWords::new(callchain).iter();
        let (depth, mut mode) = (words.next().unwrap_or(0), CpuMode::Unknown);
        let addresses = words.take(depth as usize).filter_map(|word| {
            mode = match word {
                CONTEXT_KERNEL => CpuMode::Kernel,
                CONTEXT_USER => CpuMode::User,
                _ => return Some((mode, word)),
            };
            None
        });
        let mut frames = Vec::new();
        (self.symbolizer).push_callchain(pid as i32, addresses, &mut frames);
        if let Some(broken) = &mut self.broken {
            broken.add(&frames, hits);
        }
        // Code without frame pointers leaves words that are no addresses, and would split its rows.
        frames.dedup_by(|a, b| a.module == ModuleId::UNKNOWN && b.module == ModuleId::UNKNOWN);
        frames.into_iter().map(|at| self.name(at)).collect()
    }

    /// The function, or else its file in brackets.
    fn name(&mut self, at: CodeLocation) -> Arc<str> {
        let file;
        let name = match at.symbol {
            Some(symbol) => self.symbolizer.symbol(symbol).name,
            None => {
                let module = self.symbolizer.module(at.module).name();
                file = format!("[{}]", module.trim_matches(['[', ']']));
                &file
            }
        };
        if let Some(known) = self.names.get(name) {
            return Arc::clone(known);
        }
        let name: Arc<str> = name.into();
        self.names.insert(Arc::clone(&name));
        name
    }
}
