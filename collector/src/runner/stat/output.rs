//! Where `stat` writes: standard error, or the file of `-o`.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::options::StatOptions;
use crate::control::command::CommandReceiver;
use crate::safe_path::OutputDocument;
use crate::views::stat::StatLayout;

pub struct StatOutput<'a> {
    options: &'a StatOptions,
    stopping: Arc<AtomicBool>,
    /// The document and its first lines, until there are counts to replace the old file with.
    pending: Option<(OutputDocument, String)>,
    file: Option<File>,
    /// Whether a write has failed with `EPIPE`.
    pub is_closed: bool,
}

impl<'a> StatOutput<'a> {
    pub fn new(options: &'a StatOptions, commands: &CommandReceiver) -> Self {
        Self {
            options,
            stopping: Arc::clone(&commands.stopping),
            pending: None,
            file: None,
            is_closed: false,
        }
    }

    /// Opens the file, unless an earlier run has. A stop ends the wait for a FIFO's reader.
    pub fn open(&mut self) -> Result<()> {
        let (Some(path), None, None) = (self.options.output(), &self.pending, &self.file) else {
            return Ok(());
        };
        let document = match self.options.append {
            true => OutputDocument::appended(path, &self.stopping),
            false => OutputDocument::in_place(path, &self.stopping),
        };
        let document =
            document.with_context(|| format!("cannot write the counts to {}", path.display()))?;
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let heading = match self.options.layout() {
            StatLayout::Json => String::new(),
            _ => format!("# started on {now}\n\n"),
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
            Err(error) if self.options.output().is_some() && !text.is_empty() => {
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
            None if self.options.output().is_some() => Ok(()),
            None if self.options.control.endpoints.is_empty() => {
                io::stderr().write_all(text.as_bytes())
            }
            // Control commands must be answered even if nobody reads standard error.
            None => crate::stderr::write(text),
        }?)
    }
}
