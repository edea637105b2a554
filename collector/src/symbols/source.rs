//! Source lines and inlined calls, from DWARF.

use addr2line::Loader;

use super::demangle::{NameStyle, readable};

/// A line of source. The path is as the compiler wrote it, so it is not yet safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

/// One of the functions that an address is in: several, where calls were inlined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    /// Demangled and safe to print.
    pub function: Option<String>,
    /// Not yet safe to print.
    pub file: Option<String>,
    pub line: Option<u32>,
}

pub fn line(dwarf: &Loader, address: u64) -> Option<SourceLine> {
    let location = dwarf.find_location(address).ok()??;
    Some(SourceLine {
        file: location.file?.to_owned(),
        line: location.line?,
    })
}

/// Innermost first.
pub fn frames(dwarf: &Loader, address: u64, names: NameStyle) -> Vec<SourceFrame> {
    let Ok(mut found) = dwarf.find_frames(address) else {
        return Vec::new();
    };
    std::iter::from_fn(|| found.next().ok()?)
        .map(|frame| {
            let raw = frame.function.as_ref().and_then(|f| f.raw_name().ok());
            let location = frame.location.as_ref();
            SourceFrame {
                function: raw.map(|raw| readable(raw.as_bytes(), names).into_owned()),
                file: location.and_then(|at| at.file).map(str::to_owned),
                line: location.and_then(|at| at.line),
            }
        })
        .collect()
}
