//! What an LTTng-UST program says about its tracepoints, beyond their USDT notes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::ProbedFile;
use crate::spec::LogLevel;

/// Precedes `PROVIDER___NAME` in the symbol of a tracepoint's level, even when C++ mangles it.
const LEVEL_SYMBOL: &str = "_loglevel_value___";
/// The section that names a file's tracepoints, since version 2.13 and before it.
const NAME_SECTIONS: [&str; 2] = ["lttng_ust_tracepoints_strings", "__tracepoints_strings"];

/// The LTTng-UST tracepoints that one file defines. Their sites may be in other files.
#[derive(Clone, Debug, Default)]
pub struct LttngTracepoints {
    /// The names of providers and of tracepoints.
    words: BTreeSet<String>,
    levels: BTreeMap<String, LogLevel>,
    stripped: bool,
}

impl LttngTracepoints {
    pub fn read(binary: &ProbedFile) -> Result<Self> {
        // The tracer's own libraries have tracepoints too, which are not the user's to rebuild.
        if binary.stem().starts_with("liblttng-ust") {
            return Ok(Self::default());
        }
        binary.inspect(|image| {
            let mut found = Self::default();
            for section in NAME_SECTIONS {
                let text = String::from_utf8_lossy(image.section_data(section)?);
                let words = text.split(['\0', ':']).filter(|word| !word.is_empty());
                found.words.extend(words.map(str::to_owned));
            }
            // A provider built as a library of its own has levels, and no names.
            let libraries = image.dynamic_strings(object::elf::DT_NEEDED)?;
            let mut libraries = libraries.iter().map(|name| name.to_string_lossy());
            if found.words.is_empty() && !libraries.any(|name| name.starts_with("liblttng-ust")) {
                return Ok(found);
            }
            found.stripped = image.is_stripped();
            let levels = image.symbols()?.into_iter().filter_map(|symbol| {
                let (_, name) = symbol.name.split_once(LEVEL_SYMBOL)?;
                // Link-time optimisation adds a suffix.
                let name = name.split('.').next()?;
                let number = image.int_at(symbol.address)?.try_into().ok()?;
                Some((name.to_owned(), LogLevel::new(number)?))
            });
            found.levels = levels.collect();
            Ok(found)
        })
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty() && self.levels.is_empty()
    }

    /// The level that the file gives to `provider:name`.
    pub fn level(&self, probe: &str) -> Option<LogLevel> {
        self.levels.get(&probe.replacen(':', "___", 1)).copied()
    }

    /// Whether the file's levels went with its symbol table.
    pub fn lost_levels(&self) -> bool {
        self.stripped
    }

    /// Whether the file has tracepoints, and none is among the `provider:name` that have notes.
    pub fn lacks_notes<'a>(&self, mut noted: impl Iterator<Item = &'a str>) -> bool {
        let ours = |probe: &str| probe.split(':').all(|word| self.words.contains(word));
        !self.words.is_empty() && !noted.any(ours)
    }
}
