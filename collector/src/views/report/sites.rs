//! A site is an address as a report sees it. Addresses that look the same are one site.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::RowFilter;
use super::keys::{Cell, CellId, Cells, Function, Name, SortKey};
use crate::symbols::{CodeLocation, ModuleId, SourceFrame, Symbolizer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: CellId,
    dso: CellId,
    line: CellId,
    file: CellId,
    /// Whether `--dsos` and `--symbols` admit it.
    pub admitted: bool,
}

impl Site {
    pub fn cell(&self, key: &SortKey) -> Option<CellId> {
        match key {
            SortKey::Dso => Some(self.dso),
            SortKey::Symbol => Some(self.function),
            SortKey::SrcLine => Some(self.line),
            SortKey::SrcFile => Some(self.file),
            _ => None,
        }
    }
}

/// What the sites of a location depend on: its module and address, and three flags.
type Question = (ModuleId, u64, [bool; 3]);

pub struct Sites<'a> {
    /// A site's id is its index here.
    pub list: Vec<Site>,
    ids: FxHashMap<Site, u32>,
    answers: FxHashMap<Question, Box<[u32]>>,
    with_source: bool,
    only: &'a RowFilter,
}

pub fn admits(list: &[String], name: &str) -> bool {
    list.is_empty() || list.iter().any(|listed| listed == name)
}

impl<'a> Sites<'a> {
    pub fn new(keys: &[SortKey], only: &'a RowFilter) -> Self {
        Self {
            list: Vec::new(),
            ids: FxHashMap::default(),
            answers: FxHashMap::default(),
            with_source: keys.contains(&SortKey::SrcLine) || keys.contains(&SortKey::SrcFile),
            only,
        }
    }

    /// The site of `at`. With `inline`, those of the calls inlined there come before it.
    #[inline]
    pub fn of(
        &mut self,
        at: CodeLocation,
        inline: bool,
        symbols: &mut Symbolizer,
        cells: &mut Cells,
    ) -> &[u32] {
        let question = (at.module, at.address, [at.kernel, at.after_call, inline]);
        let entry = match self.answers.entry(question) {
            Entry::Occupied(known) => return known.into_mut(),
            Entry::Vacant(entry) => entry,
        };
        let source = (inline || self.with_source).then(|| symbols.inlined(at));
        let source = source.as_deref().unwrap_or_default();
        let (calls, own) = match source.split_last() {
            Some((outermost, calls)) if inline => (calls, Some(outermost)),
            _ => (&[][..], source.first()),
        };
        let mut describer = Describer {
            at,
            symbols,
            cells,
            only: self.only,
            with_source: self.with_source,
        };
        let calls = calls
            .iter()
            .filter_map(|call| Some((Some(call.function.as_deref()?), Some(call))));
        let ids = calls.chain([(None, own)]).map(|(inlined, source)| {
            let site = describer.site(inlined, source);
            *self.ids.entry(site).or_insert_with(|| {
                self.list.push(site);
                self.list.len() as u32 - 1
            })
        });
        entry.insert(ids.collect())
    }
}

struct Describer<'a> {
    at: CodeLocation,
    symbols: &'a Symbolizer,
    cells: &'a mut Cells,
    only: &'a RowFilter,
    with_source: bool,
}

impl Describer<'_> {
    fn site(&mut self, inlined: Option<&str>, source: Option<&SourceFrame>) -> Site {
        let at = self.at;
        let module = self.symbols.module(at.module);
        let symbol = at.symbol.map(|id| self.symbols.symbol(id));
        let name = inlined.or(symbol.map(|symbol| symbol.name));
        // The copies of an inlined function are one function, wherever they are.
        let start = symbol.filter(|_| inlined.is_none()).map_or(0, |s| s.start);
        let function = Function {
            name: name.map_or(Name::Unknown(at.offset), |name| Name::Known(name.into())),
            kernel: at.kernel,
            inlined: inlined.is_some(),
            place: (at.module.index(), start),
        };
        let file = source.and_then(|source| source.file.as_deref()?.rsplit('/').next());
        let line = match (file.zip(source.and_then(|source| source.line)), symbol) {
            _ if !self.with_source => String::new(),
            (Some((file, line)), _) => format!("{file}:{line}"),
            (None, Some(symbol)) => format!("{}+{}", symbol.name, at.address - symbol.start),
            (None, None) => format!("{}[{:x}]", module.name(), at.offset),
        };
        let file = file.filter(|_| self.with_source).unwrap_or_default();
        let RowFilter { dsos, symbols, .. } = self.only;
        Site {
            function: self.cells.intern(Cell::Function(function)),
            dso: self.cells.text(module.name().as_bytes()),
            line: self.cells.text(line.as_bytes()),
            file: self.cells.text(file.as_bytes()),
            admitted: (admits(dsos, module.name()) || admits(dsos, module.path()))
                && admits(symbols, name.unwrap_or_default()),
        }
    }
}
