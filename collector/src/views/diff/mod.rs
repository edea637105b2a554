//! `diff`: how each function's share changed between two recordings.

mod json;
mod rows;
mod text;

use std::io::Write;

use anyhow::Result;

use super::report::{OutputStyle, finish};
use crate::perfdata::Reader;
use crate::profile::{
    EventProfile, ProfileOptions, SampleSelection, StacksKept, TimeWindow, check_events, read_both,
};
use crate::symbols::SymbolOptions;

#[derive(Clone, Debug, Default)]
pub struct DiffOptions {
    /// A function is charged with what it calls too.
    pub children: bool,
    /// An empty list admits all.
    pub events: Vec<String>,
    /// The old and the new.
    pub times: [Option<TimeWindow>; 2],
    /// Rows whose change is smaller than this are left out.
    pub percent_limit: f64,
    pub style: OutputStyle,
    pub symbols: SymbolOptions,
}

/// Reads the old and the new recording, and prints a table for each event that both have.
pub fn print(mut readers: [Reader; 2], out: &mut impl Write, options: &DiffOptions) -> Result<()> {
    check_events(&options.events, readers.iter().flat_map(Reader::events))?;
    let wanted = options.times.clone().map(|time| ProfileOptions {
        only: SampleSelection {
            events: options.events.clone(),
            time,
            ..SampleSelection::default()
        },
        leaf: true,
        stacks: match options.children {
            true => StacksKept::Recorded,
            false => StacksKept::None,
        },
        merge_unnamed: true,
        symbols: options.symbols.clone(),
        ..ProfileOptions::default()
    });
    let profiles = read_both(readers.each_mut(), wanted)?;
    let sides = [0, 1].map(|side| EventProfile {
        profile: &profiles[side],
        events: readers[side].events(),
    });
    let tables = rows::tables(sides, options)?;
    for ((side, reader), profile) in ["old", "new"].iter().zip(&readers).zip(&profiles) {
        let lost = reader.losses().total();
        if lost > 0 {
            log::warn!("the {side} recording lost {lost} events; its shares are of the rest");
        }
        if options.children && !profile.has_callers {
            log::warn!("the {side} recording has no callers for --children; record with -g");
        }
    }
    let printed = match options.style {
        OutputStyle::Json => json::print(out, &readers, &tables, options),
        _ => text::print(out, &tables, options),
    };
    finish(printed, out)
}
