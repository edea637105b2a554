//! Where `stat` writes: standard error, or the file of `-o`.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::safe_path::OutputDocument;

pub struct StatDestination {
    /// `None` is standard error.
    pub path: Option<PathBuf>,
    pub append: bool,
    /// Whether the file begins with the time.
    pub has_heading: bool,
    /// Whether a write may wait for the reader of standard error.
    pub may_block: bool,
}

pub struct StatOutput {
    to: StatDestination,
    stopping: Arc<AtomicBool>,
    /// The document and its first lines, until there are counts to replace the old file with.
    pending: Option<(OutputDocument, String)>,
    file: Option<File>,
    /// Whether a write has failed with `EPIPE`.
    pub is_closed: bool,
}

impl StatOutput {
    pub fn new(to: StatDestination, stopping: Arc<AtomicBool>) -> Self {
        Self {
            to,
            stopping,
            pending: None,
            file: None,
            is_closed: false,
        }
    }

    /// Opens the file, unless an earlier run has. A stop ends the wait for a FIFO's reader.
    pub fn open(&mut self) -> Result<()> {
        let (Some(path), None, None) = (&self.to.path, &self.pending, &self.file) else {
            return Ok(());
        };
        let document = match self.to.append {
            true => OutputDocument::appended(path, &self.stopping),
            false => OutputDocument::in_place(path, &self.stopping),
        };
        let document =
            document.with_context(|| format!("cannot write the counts to {}", path.display()))?;
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let heading = match self.to.has_heading {
            false => String::new(),
            true => format!("# started on {now}\n\n"),
        };
        // A stream has no earlier contents to keep, so its heading need not wait.
        let is_stream = document.is_stream();
        self.pending = Some((document, heading));
        if is_stream { self.write("") } else { Ok(()) }
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        match self.try_write(text) {
            // With no reader left there is nothing to count for.
            Err(error)
                if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) =>
            {
                self.is_closed = true;
                self.stopping.store(true, SeqCst);
                Ok(())
            }
            Err(error) if self.to.path.is_some() && !text.is_empty() => {
                crate::stderr::write(text)?;
                Err(error.context("cannot write the counts to their file, so they are above"))
            }
            written => written.context("cannot write the counts"),
        }
    }

    fn try_write(&mut self, text: &str) -> Result<()> {
        if let Some((document, heading)) = self.pending.take() {
            let first = heading + text;
            self.file = Some(document.write_bytes(first.as_bytes())?);
            return Ok(());
        }
        Ok(match &mut self.file {
            Some(file) => file.write_all(text.as_bytes()),
            None if self.to.path.is_some() => Ok(()),
            None if self.to.may_block => io::stderr().write_all(text.as_bytes()),
            // Control commands must be answered even if nobody reads standard error.
            None => crate::stderr::write(text),
        }?)
    }
}
