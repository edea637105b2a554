//! The source text that goes between instructions.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::symbols::{SourceLine, Symbolizer};
use crate::text::printable;

/// The most lines that are shown before one with code, such as a function's signature.
const CONTEXT: u32 = 5;
/// A larger file is taken to be missing.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// A line of source, safe to print.
#[derive(Debug, PartialEq, Eq)]
pub struct SourceText {
    pub number: u32,
    pub text: String,
}

#[derive(Default)]
struct SourceFile {
    lines: Vec<String>,
    /// The lines that have their place in the present listing, by their code or as context.
    placed: FxHashSet<u32>,
}

/// Reads each file once.
#[derive(Default)]
pub struct SourceFiles(FxHashMap<String, SourceFile>);

impl SourceFiles {
    /// Begins a listing in which these lines have code.
    pub fn start_listing(&mut self, lines: Vec<&SourceLine>, symbols: &Symbolizer) {
        self.0.values_mut().for_each(|file| file.placed.clear());
        for at in lines {
            let read =
                || SourceFile::new(&read(&symbols.source_path(&at.file)).unwrap_or_default());
            let file = self.0.entry(at.file.clone()).or_insert_with(read);
            file.placed.insert(at.line);
        }
    }

    /// The line `at`, after those just above it that have no other place. There are none if the
    /// file is missing.
    pub fn up_to(&mut self, at: &SourceLine) -> Vec<SourceText> {
        self.0
            .get_mut(&at.file)
            .map_or(Vec::new(), |file| file.up_to(at.line))
    }
}

/// The path comes from the binary, so it may name a device or a FIFO.
fn read(path: &Path) -> Option<Vec<u8>> {
    let status = fs::metadata(path).ok()?;
    let fits = status.is_file() && (1..=MAX_FILE_BYTES).contains(&status.len());
    fits.then(|| fs::read(path).ok())?
}

impl SourceFile {
    fn new(bytes: &[u8]) -> Self {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let clean = |line: &[u8]| {
            let pieces = line.trim_ascii().split(|&byte| byte == b'\t');
            pieces.map(printable).join(" ")
        };
        let lines = bytes
            .split_inclusive(|&byte| byte == b'\n')
            .map(clean)
            .collect();
        Self {
            lines,
            placed: FxHashSet::default(),
        }
    }

    fn up_to(&mut self, last: u32) -> Vec<SourceText> {
        if last == 0 || last as usize > self.lines.len() {
            return Vec::new();
        }
        let line = |number: u32| &self.lines[number as usize - 1];
        // What is above a blank line belongs to other code.
        let above = (last.saturating_sub(CONTEXT).max(1)..last).rev();
        let context =
            above.take_while(|&number| !line(number).is_empty() && self.placed.insert(number));
        let shown = context.last().unwrap_or(last)..=last;
        shown
            .map(|number| SourceText {
                number,
                text: line(number).clone(),
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(file: &mut SourceFile, line: u32) -> Vec<String> {
        let texts = file.up_to(line).into_iter();
        texts
            .map(|line| format!("{} {}", line.number, line.text))
            .collect()
    }

    #[test]
    fn context_is_shown_once_and_stops_at_a_blank_line_or_at_code() {
        let mut file = SourceFile::new(b"other();\n\nint f()\n{\n\ta();\n\tb();\n");
        file.placed.extend([4, 5, 6]);
        assert_eq!(shown(&mut file, 4), ["3 int f()", "4 {"]);
        assert_eq!(shown(&mut file, 6), ["6 b();"]);
        assert_eq!(shown(&mut file, 4), ["4 {"]);
        assert!(shown(&mut file, 0).is_empty() && shown(&mut file, 7).is_empty());
    }

    #[test]
    fn marks_and_control_characters_do_not_reach_the_terminal() {
        let mut file = SourceFile::new(b"\xef\xbb\xbfa\tb\r\n\x1b[2J\r\n");
        assert_eq!(shown(&mut file, 2), ["1 a b", r"2 \x1b[2J"]);
    }

    #[test]
    fn a_device_is_not_read() {
        assert_eq!(read("/dev/zero".as_ref()), None);
    }
}
