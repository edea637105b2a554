//! The symbols of generated code, from the names that a recording holds.

use std::cell::OnceCell;
use std::fs::File;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::demangle::{NameStyle, readable};
use super::{ModuleId, SourceFrame, Symbol};
use crate::perfdata::{CodeName, CodeNameSource, CodeNames, NextFile, Reader, Record, Tasks};

/// How often, in nanoseconds of the recording, a stream's reader frees the names that have ended.
const EXPIRY_INTERVAL: u64 = 10_000_000_000;

struct GeneratedSymbol {
    name: Arc<CodeName>,
    readable: Box<str>,
    module: ModuleId,
}

/// One of several files that are read as one. It is searched for its names when the first is wanted.
struct FileNames {
    /// It is gone once the file has been read.
    file: Weak<File>,
    shift: u64,
    names: OnceCell<Option<CodeNames>>,
}

impl FileNames {
    fn names(&self) -> Option<&CodeNames> {
        let file = self.file.upgrade()?;
        self.names.get_or_init(|| names_in(&file)).as_ref()
    }
}

fn names_in(file: &File) -> Option<CodeNames> {
    let warn = |error: &_| log::warn!("some generated code may be unnamed: {error:#}");
    Reader::code_names_in(file).inspect_err(warn).ok()
}

/// The name that `address` has at `now`, and until when. Both are `shift` after the times of `names`.
fn find_in(
    (names, shift): (&CodeNames, u64),
    (pid, address): (i32, u64),
    now: u64,
) -> Option<(Arc<CodeName>, u64)> {
    let names = names.lock();
    let timed = names.find(pid, address, now.wrapping_sub(shift))?;
    let until = match timed.until {
        u64::MAX => u64::MAX,
        until => until.wrapping_add(shift),
    };
    Some((timed.name.clone(), until))
}

#[derive(Default)]
pub struct GeneratedSymbols {
    source: CodeNameSource,
    names: CodeNames,
    /// `names` has all that there are, so records add nothing.
    is_complete: bool,
    files: Vec<FileNames>,
    style: NameStyle,
    /// Those that have been hit.
    symbols: Vec<GeneratedSymbol>,
    /// Their indices, by module and start. Each file of a recording has its own copy of a name.
    indices: FxHashMap<(ModuleId, u64), Vec<u32>>,
    /// The answers of `first_like`, by a hash of the function and the file.
    firsts: FxHashMap<u64, Vec<Arc<CodeName>>>,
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
            next_change: u64::MAX,
            ..Self::default()
        }
    }

    pub fn is_recorders(&self) -> bool {
        matches!(self.source, CodeNameSource::Recorder(_))
    }

    pub fn begin_file(&mut self, next: &NextFile) {
        self.source = CodeNameSource::Records;
        if next.new_boot {
            self.names = CodeNames::default();
        }
        self.files.retain(|it| it.file.strong_count() > 0);
        if let CodeNameSource::File(file) = &next.metadata.code_names {
            self.files.push(FileNames {
                file: Arc::downgrade(file),
                shift: next.shift,
                names: OnceCell::new(),
            });
        }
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
            if let Some(names) = names_in(file) {
                (self.names, self.is_complete) = (names, true);
            }
            self.source = CodeNameSource::Records;
        }
        &self.names
    }

    /// Whether the recording names a function for which `is_wanted` holds, sampled or not.
    pub fn has_function(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        let in_file = match &self.source {
            CodeNameSource::File(file) => names_in(file),
            _ => None,
        };
        let names = in_file.as_ref().unwrap_or(&self.names).lock();
        let mut all = names.added_from(Default::default());
        all.any(|timed| is_wanted(&readable(&timed.name.function, self.style)))
    }

    pub fn has_names(&mut self, pid: i32) -> bool {
        let has_names = |names: &CodeNames| names.lock().has_names(pid);
        has_names(self.names())
            || self
                .files
                .iter()
                .filter_map(FileNames::names)
                .any(has_names)
    }

    /// The name that `address` has now.
    pub fn find(&mut self, pid: i32, address: u64) -> Option<Arc<CodeName>> {
        let now = self.now;
        if self.is_recorders() {
            self.names.lock().inherit(pid, address);
        }
        let files = (self.files.iter()).filter_map(|file| Some((file.names()?, file.shift)));
        let mut in_files = files.filter_map(|names| find_in(names, (pid, address), now));
        // Where two files overlap the earlier counts, since the later one's name may be yet to come.
        let found = in_files
            .next()
            .or_else(|| find_in((self.names(), 0), (pid, address), now));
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

    /// The first name that was asked about with the function, the file and the lines of `name`.
    pub fn first_like(&mut self, name: Arc<CodeName>) -> Arc<CodeName> {
        let hash = FxBuildHasher.hash_one((&name.function, &name.file, name.lines.len()));
        let known = self.firsts.entry(hash).or_default();
        let is_like = |other: &&Arc<CodeName>| {
            (&other.lines, &other.function, &other.file)
                == (&name.lines, &name.function, &name.file)
        };
        known.iter().find(is_like).cloned().unwrap_or_else(|| {
            known.push(Arc::clone(&name));
            name
        })
    }

    /// The index of the symbol that `name` is in `module`.
    pub fn intern(&mut self, module: ModuleId, name: Arc<CodeName>) -> u32 {
        let known = self
            .indices
            .entry((module, name.addresses.start))
            .or_default();
        let is_same = |&index: &u32| self.symbols[index as usize].name.is_like(&name);
        known.iter().copied().rfind(is_same).unwrap_or_else(|| {
            known.push(self.symbols.len() as u32);
            self.symbols.push(GeneratedSymbol {
                readable: readable(&name.function, self.style).into(),
                name,
                module,
            });
            self.symbols.len() as u32 - 1
        })
    }

    pub fn symbol_count(&self) -> usize {
        self.symbols.len()
    }

    /// Keeps the names, which get new indices as they are hit.
    pub fn forget_symbols(&mut self) {
        self.symbols.clear();
        self.indices.clear();
        self.firsts.clear();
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
