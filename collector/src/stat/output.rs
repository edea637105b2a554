//! The file of `stat -o`.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::{StatLayout, StatOptions};
use crate::safe_path::OutputDocument;

pub struct OutputFile {
    /// The document and its first lines, until there are counts to replace the old file with.
    pending: Option<(OutputDocument, String)>,
    file: Option<File>,
}

impl OutputFile {
    /// `stop` ends the wait for a FIFO's reader.
    pub fn open(path: &Path, options: &StatOptions, stop: &AtomicBool) -> Result<Self> {
        let context = || format!("cannot write the counts to {}", path.display());
        let document = match options.append {
            true => OutputDocument::appended(path, stop),
            false => OutputDocument::writable(path, stop),
        };
        let heading = match options.layout {
            StatLayout::Json => String::new(),
            _ => format!(
                "# started on {}\n\n",
                humantime::format_rfc3339_seconds(SystemTime::now())
            ),
        };
        Ok(Self {
            pending: Some((document.with_context(context)?, heading)),
            file: None,
        })
    }

    /// Whether the heading can be written before any count, at no cost to an earlier file.
    pub fn is_stream(&self) -> bool {
        (self.pending.as_ref()).is_some_and(|(document, _)| document.is_stream())
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        if let Some((document, heading)) = self.pending.take() {
            let first = heading + text;
            self.file = Some(document.write(|file| Ok(file.write_all(first.as_bytes())?))?);
        } else if let Some(file) = &mut self.file {
            file.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}
