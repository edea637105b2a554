//! Cuts a client's bytes into command lines, in bounded memory.

/// The longest command, in bytes.
pub const MAX_LINE: usize = 64 * 1024;

/// What a client sent as one command.
#[derive(Debug, PartialEq, Eq)]
pub enum CommandLine {
    Whole(Vec<u8>),
    /// Reported once, as soon as the limit is passed. The rest of that line is skipped.
    Overlong,
}

/// The part of a line that has come so far.
pub struct LineFramer {
    /// perf's clients often send a C string with its NUL, and no newline.
    nul_ends_line: bool,
    partial: Vec<u8>,
    skipping: bool,
}

impl LineFramer {
    pub fn new(nul_ends_line: bool) -> Self {
        Self {
            nul_ends_line,
            partial: Vec::new(),
            skipping: false,
        }
    }

    /// The lines that `bytes` complete. Blank ones are no commands.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<CommandLine> {
        let mut lines = Vec::new();
        for &byte in bytes {
            if byte == b'\n' || byte == 0 && self.nul_ends_line {
                lines.extend(self.finish());
            } else if self.partial.len() == MAX_LINE {
                self.partial = Vec::new();
                self.skipping = true;
                lines.push(CommandLine::Overlong);
            } else if !self.skipping {
                self.partial.push(byte);
            }
        }
        lines
    }

    /// The unfinished line, if one has begun.
    pub fn partial(&self) -> Option<&[u8]> {
        (self.skipping || !self.partial.is_empty()).then_some(&self.partial)
    }

    /// Ends the present line as a newline would.
    pub fn finish(&mut self) -> Option<CommandLine> {
        self.skipping = false;
        let line = std::mem::take(&mut self.partial);
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let text = text.trim_ascii();
        (!text.is_empty()).then(|| CommandLine::Whole(text.to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::perfdata::testing::seeded;

    fn whole(text: &str) -> CommandLine {
        CommandLine::Whole(text.into())
    }

    #[test]
    fn line_ends_of_every_client_give_one_command_each() {
        let lines = LineFramer::new(true).push(b"\xef\xbb\xbfa\r\nb\0c\n\0\n  \r\nd");
        assert_eq!(lines, [whole("a"), whole("b"), whole("c")]);
    }

    #[test]
    fn an_overlong_line_is_refused_at_once_and_once() {
        let mut framer = LineFramer::new(false);
        assert_eq!(framer.push(&[b'x'; MAX_LINE]), []);
        assert_eq!(framer.push(b"x"), [CommandLine::Overlong]);
        assert_eq!(framer.push(&[b'x'; 3 * MAX_LINE]), []);
        assert_eq!(framer.push(b"\nping\n"), [whole("ping")]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

        #[test]
        fn where_the_reads_fall_changes_nothing(text in "[ab \r\n\0]{0,40}", size in 1..8usize) {
            let mut framer = LineFramer::new(true);
            let pieces = text.as_bytes().chunks(size);
            let lines: Vec<CommandLine> = pieces.flat_map(|piece| framer.push(piece)).collect();
            prop_assert_eq!(lines, LineFramer::new(true).push(text.as_bytes()));
        }
    }
}
