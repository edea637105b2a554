//! Folded stacks: `command;outer;inner WEIGHT`, one a line.

use anyhow::{Result, ensure};

use super::options::{ExportOptions, deliver};
use super::stacks::{FlameStacks, OWN, read_profile};
use crate::perfdata::Reader;
use crate::text::UsageError;

pub fn write(reader: &mut Reader, options: &ExportOptions) -> Result<()> {
    let profile = read_profile(reader, options)?;
    // The format has no room for an event's name, and the weights of two events do not add up.
    let fault = "folded stacks hold one event; give --event once";
    ensure!(options.events.len() < 2, UsageError(fault.into()));
    let stacks = FlameStacks::new(&profile, reader.events(), options);
    let count = stacks.graphs.len();
    let Some(event) = stacks.graphs.first() else {
        return Ok(());
    };
    let name = &event.name;
    if count > 1 {
        log::warn!(
            "these are the stacks of {name}, the first of {count} events; --event chooses another"
        );
    }
    if event.is_timed(options.measure) {
        log::info!("The weights are nanoseconds in {name}");
    }
    let frames = stacks.frames.iter();
    let names: Vec<String> = frames.map(|frame| frame.name.replace(';', ":")).collect();
    deliver(options, |out| {
        for (path, sums) in stacks.paths(event) {
            let weight = sums[OWN].weight;
            let path: Vec<&str> = path.iter().map(|&frame| &*names[frame]).collect();
            writeln!(out, "{} {}", path.join(";"), options.measure.of(weight))?;
        }
        Ok(())
    })
}
