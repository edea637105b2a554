//! `export`: a recording in the forms that other tools read.
//!
//! A format is a module with a `write`, which asks for a profile and renders it through `deliver`.

mod flamegraph;
mod folded;
mod options;
pub mod pprof;
mod stacks;
mod timeline;

use anyhow::{Result, bail};

use crate::perfdata::Reader;
use crate::text::{did_you_mean, printable};
pub use options::{ExportFormat, ExportOptions, StackWeight};

/// Reads the whole recording and writes it out.
pub fn write(mut reader: Reader, options: &ExportOptions) -> Result<()> {
    for wanted in &options.events {
        let names = || reader.events().iter().map(|event| event.name.as_str());
        if !names().any(|name| name == wanted) {
            let fault = format!(
                "the recording has no event {wanted}{}",
                did_you_mean(wanted, names())
            );
            bail!("{}", printable(fault.as_bytes()));
        }
    }
    match options.format {
        ExportFormat::Folded => folded::write(&mut reader, options),
        ExportFormat::Flamegraph => flamegraph::write(&mut reader, options),
        ExportFormat::Pprof => pprof::write(&mut reader, options),
        ExportFormat::Timeline => timeline::write(&mut reader, options),
    }?;
    let lost = reader.losses().total();
    if lost > 0 {
        log::warn!("{lost} events were lost while recording; the export is of the rest");
    }
    Ok(())
}
