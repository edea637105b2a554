//! Listings as one JSON object.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::AnnotateOptions;
use super::listing::{InstructionRow, Listing};
use crate::text::harmless_json;

/// Only one listing at a time is held as JSON values.
pub fn print(
    out: &mut impl Write,
    listings: &[Listing],
    lost: u64,
    options: &AnnotateOptions,
) -> io::Result<()> {
    let percent_type = options.percent_type;
    write!(
        out,
        r#"{{"lost":{lost},"percent_type":"{percent_type}","symbols":["#
    )?;
    for (index, listing) in listings.iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        write!(out, "{comma}{}", harmless_json(symbol(listing, options)))?;
    }
    writeln!(out, "]}}")
}

fn symbol(listing: &Listing, options: &AnnotateOptions) -> Value {
    let events = listing.columns.iter().map(|column| {
        json!({"name": column.name, "samples": column.local.samples, "period": column.local.period})
    });
    let instructions = listing
        .rows
        .iter()
        .map(|row| instruction(listing, row, options));
    json!({
        "symbol": listing.symbol,
        "dso": listing.dso,
        "path": listing.path,
        "build_id": listing.build_id.map(|id| id.to_string()),
        "events": Value::from_iter(events),
        "instructions": Value::from_iter(instructions),
    })
}

/// The address is text, because a kernel's is more than a JavaScript number holds.
fn instruction(listing: &Listing, row: &InstructionRow, options: &AnnotateOptions) -> Value {
    json!({
        "address": format!("{:#x}", row.address),
        "offset": row.address.wrapping_sub(listing.start),
        "text": row.text,
        "target": row.target,
        "file": row.line.as_ref().map(|line| &line.file),
        "line": row.line.as_ref().map(|line| line.line),
        "source": row.source.last().map(|line| &line.text),
        "percent": Value::from_iter(listing.percents(row, options.percent_type)),
        "samples": Value::from_iter(row.weights.iter().map(|weight| weight.samples)),
        "period": Value::from_iter(row.weights.iter().map(|weight| weight.period)),
    })
}
