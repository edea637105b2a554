//! The symbols of generated code, from the names that a recording holds.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::demangle::{NameStyle, readable};
use super::{ModuleId, SourceFrame, Symbol};
use crate::perfdata::{CodeName, CodeNameSource, CodeNames, Reader, Record, Tasks};

/// How often, in nanoseconds of the recording, a stream's reader frees the names that have ended.
const EXPIRY_INTERVAL: u64 = 10_000_000_000;

struct GeneratedSymbol {
    name: Arc<CodeName>,
    readable: Box<str>,
    module: ModuleId,
}

pub struct GeneratedSymbols {
    source: CodeNameSource,
    names: CodeNames,
    /// `names` has all that there are, so records add nothing.
    is_complete: bool,
    style: NameStyle,
    /// Those that have been hit.
    symbols: Vec<GeneratedSymbol>,
    /// Their indices, by the module and the address of the name, which they keep alive.
    indices: FxHashMap<(ModuleId, usize), u32>,
    /// The time of the sample in hand.
    now: u64,
    /// What has been looked up may have another name from this time on.
    next_change: u64,
    next_expiry: u64,
}

impl GeneratedSymbols {
    pub fn new(source: &CodeNameSource, style: NameStyle) -> Self {
        let shared = match source {
            CodeNameSource::Recorder(names) => Some(names.clone()),
            _ => None,
        };
        Self {
            source: source.clone(),
            is_complete: shared.is_some(),
            names: shared.unwrap_or_default(),
            style,
            symbols: Vec::new(),
            indices: FxHashMap::default(),
            now: 0,
            next_change: u64::MAX,
            next_expiry: 0,
        }
    }

    pub fn is_recorders(&self) -> bool {
        matches!(self.source, CodeNameSource::Recorder(_))
    }

    pub fn observe(&mut self, record: &Record, tasks: &Tasks) {
        if self.is_complete {
            return;
        }
        let mut names = self.names.lock();
        names.observe(record);
        if self.now >= self.next_expiry {
            self.next_expiry = self.now.saturating_add(EXPIRY_INTERVAL);
            names.expire(self.now, |pid| tasks.mappings(pid).next().is_some());
        }
    }

    /// Moves on to `time`, and tells whether earlier answers may no longer hold.
    #[inline]
    pub fn advance(&mut self, time: u64) -> bool {
        self.now = time;
        let has_changed = time >= self.next_change;
        if has_changed {
            self.next_change = u64::MAX;
        }
        has_changed
    }

    /// A file is searched for its names only when the first is wanted.
    fn names(&mut self) -> &CodeNames {
        if let CodeNameSource::File(file) = &self.source {
            match Reader::code_names_in(file) {
                Ok(names) => (self.names, self.is_complete) = (names, true),
                Err(error) => log::warn!("some generated code may be unnamed: {error:#}"),
            }
            self.source = CodeNameSource::Records;
        }
        &self.names
    }

    pub fn has_names(&mut self, pid: i32) -> bool {
        self.names().lock().has_names(pid)
    }

    /// The name that `address` has now.
    pub fn find(&mut self, pid: i32, address: u64) -> Option<Arc<CodeName>> {
        let now = self.now;
        let found = (self.names().lock().find(pid, address, now))
            .map(|timed| (timed.name.clone(), timed.until));
        // The recorder's names change without a record.
        let changes = match self.is_recorders() {
            true => now.saturating_add(1),
            false => found.as_ref().map_or(u64::MAX, |&(_, until)| until),
        };
        self.next_change = self.next_change.min(changes);
        Some(found?.0)
    }

    /// As [`GeneratedSymbols::find`], for an address that nothing maps. Most such are garbage from a
    /// broken stack, so only a recording that has shown a name is searched for them.
    pub fn find_unmapped(&mut self, pid: i32, address: u64) -> Option<Arc<CodeName>> {
        let has_names = !self.names.lock().is_empty();
        has_names.then(|| self.find(pid, address))?
    }

    /// The index of the symbol that `name` is in `module`.
    pub fn intern(&mut self, module: ModuleId, name: Arc<CodeName>) -> u32 {
        let key = (module, Arc::as_ptr(&name).addr());
        *self.indices.entry(key).or_insert_with(|| {
            self.symbols.push(GeneratedSymbol {
                readable: readable(&name.function, self.style).into(),
                name,
                module,
            });
            self.symbols.len() as u32 - 1
        })
    }

    pub fn symbol(&self, index: u32) -> Symbol<'_> {
        let symbol = &self.symbols[index as usize];
        Symbol {
            name: &symbol.readable,
            module: symbol.module,
            start: symbol.name.addresses.start,
            end: symbol.name.addresses.end,
        }
    }

    pub fn source(&self, index: u32, address: u64) -> Option<SourceFrame> {
        let GeneratedSymbol { name, readable, .. } = &self.symbols[index as usize];
        (!name.file.is_empty()).then(|| SourceFrame {
            function: Some(readable.to_string()),
            file: Some(String::from_utf8_lossy(&name.file).into_owned()),
            line: name.line_at(address),
        })
    }
}
