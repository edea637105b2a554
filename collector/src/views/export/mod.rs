//! `export`: a recording in the forms that other tools read.
//!
//! A format is a module with a `write`, which asks for a profile and renders it through `deliver`.

mod flamegraph;
mod folded;
mod options;
pub mod pprof;
mod stacks;
mod timeline;

use anyhow::Result;

use crate::perfdata::Reader;
use crate::profile::{TimeWindow, check_events};
pub use options::{ExportFormat, ExportOptions, StackWeight};

/// Reads the whole recording and writes it out.
pub fn write(mut reader: Reader, options: &ExportOptions) -> Result<()> {
    check_events(&options.events, reader.events().iter())?;
    match options.format {
        ExportFormat::Folded => folded::write(&mut reader, options),
        ExportFormat::Flamegraph => flamegraph::write(&mut reader, options),
        ExportFormat::Pprof => pprof::write(&mut reader, options),
        ExportFormat::Timeline => timeline::write(&mut reader, options),
    }?;
    warn_of_losses(&reader);
    Ok(())
}

/// Writes the flame graph of how the recording differs from `base`, within `base_time`.
pub fn write_changes(
    mut reader: Reader,
    (mut base, base_time): (Reader, Option<TimeWindow>),
    options: &ExportOptions,
) -> Result<()> {
    check_events(&options.events, reader.events().iter().chain(base.events()))?;
    flamegraph::write_changes(&mut reader, (&mut base, base_time), options)?;
    [&base, &reader].into_iter().for_each(warn_of_losses);
    Ok(())
}

fn warn_of_losses(reader: &Reader) {
    let lost = reader.losses().total();
    if lost > 0 {
        log::warn!("{lost} events were lost while recording; the export is of the rest");
    }
}
