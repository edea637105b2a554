//! What every format shares: its options, and where its output goes.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::profile::{SampleSelection, SortKey, TimeWindow, Weight};
use crate::safe_path::{OutputDocument, ReadPermission};
use crate::symbols;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    /// One line for each distinct stack, with its weight
    Folded,
    /// One web page, with zoom and search
    Flamegraph,
    /// A gzipped profile for `go tool pprof`, Parca or Pyroscope
    Pprof,
    /// A trace that Perfetto opens
    Timeline,
}

/// What a stack counts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StackWeight {
    /// The events that its samples stand for, as in `report`
    Period,
    /// The number of its samples
    Samples,
}

impl StackWeight {
    pub(super) fn of(self, weight: Weight) -> u64 {
        match self {
            Self::Period => weight.period,
            Self::Samples => weight.samples,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ExportOptions {
    pub format: ExportFormat,
    /// `None` is standard output.
    pub output: Option<PathBuf>,
    /// The events to take; an empty list admits all.
    pub events: Vec<String>,
    pub time: Option<TimeWindow>,
    pub measure: StackWeight,
    pub title: Option<String>,
    /// The labels of pprof's samples; an empty list gives the usual ones.
    pub labels: Vec<SortKey>,
    /// By default only unwound stacks show inlined calls, as in perf.
    pub inline: Option<bool>,
    pub symbols: symbols::SymbolOptions,
}

impl ExportOptions {
    pub(super) fn selection(&self) -> SampleSelection {
        SampleSelection {
            events: self.events.clone(),
            time: self.time.clone(),
            ..SampleSelection::default()
        }
    }
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn deliver(
    options: &ExportOptions,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        write(&mut out).and_then(|()| Ok(out.flush()?))
    };
    let (name, written) = match &options.output {
        Some(path) => {
            let name = path.display().to_string();
            let document = OutputDocument::new(path, ReadPermission::Inherited)
                .with_context(|| format!("cannot create {name}"))?;
            (name, document.write(|file| buffered(file)).map(drop))
        }
        None => ("the output".into(), buffered(&mut io::stdout().lock())),
    };
    let Err(error) = written else {
        return Ok(());
    };
    // The reader's errors have a context above theirs; only the output's are bare.
    match error
        .chain()
        .next()
        .and_then(|top| top.downcast_ref::<io::Error>())
    {
        Some(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
        Some(_) => Err(error.context(format!("cannot write {name}"))),
        None => Err(error),
    }
}
