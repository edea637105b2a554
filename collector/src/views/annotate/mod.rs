//! `annotate`: which instructions of a function a recording's events fell on.
//!
//! `hits` sorts the profile by function, `choose` picks the functions, `listing` joins the counts
//! to the code and its source, and `text` and `json` print the listings.

mod choose;
mod disassemble;
mod hits;
mod json;
mod listing;
mod source;
mod text;

use std::io::Write;

use anyhow::{Result, anyhow};
use rustc_hash::FxHashSet;

use super::report::{OutputStyle, finish};
use crate::perfdata::Reader;
use crate::profile::TimeWindow;
use crate::symbols;
use hits::SampledFunctions;
pub(super) use listing::{Listing, ListingBuilder};

#[derive(Clone, Debug)]
pub struct AnnotateOptions {
    /// The function to show. Without one, the hottest are shown.
    pub symbol: Option<String>,
    /// The binaries to look in; an empty list admits all.
    pub dsos: Vec<String>,
    /// `Some(true)` also joins events that were not recorded as a group.
    pub group: Option<bool>,
    /// The share of some event that a function needs to be among the hottest.
    pub percent_limit: f64,
    pub figure: ColumnValue,
    pub percent_type: PercentType,
    pub with_source: bool,
    pub time: Option<TimeWindow>,
    pub style: OutputStyle,
    pub symbols: symbols::SymbolOptions,
}

/// What the columns hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum ColumnValue {
    Percent,
    Samples,
    Period,
}

/// What a percentage is a share of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
pub enum PercentType {
    /// The function's events
    #[strum(to_string = "local period")]
    LocalPeriod,
    /// The function's samples
    #[strum(to_string = "local hits")]
    LocalHits,
    /// All events
    #[strum(to_string = "global period")]
    GlobalPeriod,
    /// All samples
    #[strum(to_string = "global hits")]
    GlobalHits,
}

/// Reads the whole recording and prints its listings.
pub fn print(mut reader: Reader, out: &mut impl Write, options: &AnnotateOptions) -> Result<()> {
    let hits = SampledFunctions::read(&mut reader, options)?;
    let lost = reader.losses().total();
    if lost > 0 {
        log::warn!("{lost} events were lost while recording; the figures are of the rest");
    }
    let listings = listings(&hits, &reader, options)?;
    let printed = match options.style {
        OutputStyle::Json => json::print(out, &listings, lost, options),
        _ => text::print(out, &listings, options),
    };
    finish(printed, out)
}

/// A binary whose code cannot be had is named once, and fails the run only if nothing is left.
fn listings(
    hits: &SampledFunctions,
    reader: &Reader,
    options: &AnnotateOptions,
) -> Result<Vec<Listing>> {
    let mut lister = ListingBuilder::new(&hits.profile.symbols, options.with_source);
    let (mut listings, mut faults) = (Vec::new(), Vec::new());
    let mut failed = FxHashSet::default();
    for choice in choose::functions(hits, reader.events(), options)? {
        let symbol = hits.profile.symbols.symbol(choice.symbol);
        match lister.list(choice.symbol) {
            Ok(mut listing) => {
                for event in choice.events {
                    let weights = &hits.histogram(choice.symbol, event).by_address;
                    listing.add_column(&reader.events()[event], weights, hits.profile.total(event));
                }
                listings.push(listing);
            }
            Err(error) if failed.insert(symbol.module) => {
                faults.push(format!("cannot annotate {}: {error:#}", symbol.name));
            }
            Err(_) => {}
        }
    }
    if listings.is_empty() {
        return Err(anyhow!(faults.join("\n")));
    }
    for fault in faults {
        log::warn!("{fault}");
    }
    Ok(listings)
}
