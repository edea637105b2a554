//! Listings in the layout of `perf annotate --stdio`.

use std::io::{self, Write};

use itertools::Itertools;

use super::listing::{EventColumn, InstructionRow, Listing};
use super::{AnnotateOptions, ColumnValue};
use crate::text::printable;
use crate::views::report::OutputStyle;

/// The percentages from which perf colours a line, with their colours: red, and green.
const HEAT: [(f64, &str); 2] = [(5.0, "\x1b[31m"), (0.5, "\x1b[32m")];
const SOURCE_COLOUR: &str = "\x1b[34m";
const RESET: &str = "\x1b[m";

pub fn print(
    out: &mut impl Write,
    listings: &[Listing],
    options: &AnnotateOptions,
) -> io::Result<()> {
    listings
        .iter()
        .try_for_each(|listing| ListingPrinter::new(listing, options).print(out))
}

struct ListingPrinter<'a> {
    listing: &'a Listing,
    options: &'a AnnotateOptions,
    /// Of one column, with the space before it.
    width: usize,
    address_width: usize,
}

impl<'a> ListingPrinter<'a> {
    fn new(listing: &'a Listing, options: &'a AnnotateOptions) -> Self {
        let weights = listing.rows.iter().flat_map(|row| &row.weights);
        let (least, largest) = match options.figure {
            ColumnValue::Percent => (8, None),
            ColumnValue::Samples => (8, weights.map(|weight| weight.samples).max()),
            ColumnValue::Period => (12, weights.map(|weight| weight.period).max()),
        };
        let width = least.max(largest.unwrap_or(0).to_string().len() + 1);
        let last = listing.rows.last().map_or(0, |row| row.address);
        Self {
            listing,
            options,
            width,
            address_width: format!("{last:x}").len(),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Listing { start, symbol, .. } = self.listing;
        let margin = " ".repeat(self.width * self.listing.columns.len());
        let header = self.header(margin.len());
        writeln!(out, "{header}\n{}", "-".repeat(header.chars().count()))?;
        writeln!(out, "{margin} :\n{margin} :      {start:016x} <{symbol}>:")?;
        let mut file = None;
        for row in &self.listing.rows {
            if let Some(line) = row.line.as_ref().filter(|_| !row.source.is_empty())
                && file.replace(&line.file) != Some(&line.file)
            {
                writeln!(out, "{margin} :      {}:", printable(line.file.as_bytes()))?;
            }
            for line in &row.source {
                let (on, off) = self.paint(Some(SOURCE_COLOUR));
                writeln!(out, "{margin} : {on}{:<4} {}{off}", line.number, line.text)?;
            }
            self.instruction(out, row)?;
        }
        Ok(())
    }

    fn header(&self, margin: usize) -> String {
        let percent = self.options.percent_type;
        let events = match &self.listing.columns[..] {
            [only] => format!(
                "{} ({} samples, percent: {percent})",
                only.name, only.local.samples
            ),
            columns => {
                let each = |c: &EventColumn| format!("{} ({} samples)", c.name, c.local.samples);
                let columns = columns.iter().map(each).join(", ");
                format!("{columns} (percent: {percent})")
            }
        };
        let figure = self.options.figure;
        let dso = &self.listing.dso;
        format!(" {figure:<margin$}|\tSource code & Disassembly of {dso} for {events}")
    }

    fn instruction(&self, out: &mut impl Write, row: &InstructionRow) -> io::Result<()> {
        let (width, address_width) = (self.width, self.address_width);
        let mut hottest = 0.0_f64;
        let percents = self.listing.percents(row, self.options.percent_type);
        for (percent, weight) in percents.zip(&row.weights) {
            hottest = hottest.max(percent);
            let (on, off) = self.paint(heat(percent));
            match self.options.figure {
                ColumnValue::Percent => write!(out, "{on}{percent:width$.2}{off}"),
                ColumnValue::Samples => write!(out, "{on}{:width$}{off}", weight.samples),
                ColumnValue::Period => write!(out, "{on}{:width$}{off}", weight.period),
            }?;
        }
        let (on, off) = self.paint(heat(hottest));
        writeln!(
            out,
            " :   {on}{:address_width$x}:   {}{off}",
            row.address, row.text
        )
    }

    /// What goes before and after text in `colour`.
    fn paint(&self, colour: Option<&'static str>) -> (&'static str, &'static str) {
        let colour = colour.filter(|_| self.options.style == OutputStyle::Coloured);
        colour.map_or(("", ""), |colour| (colour, RESET))
    }
}

fn heat(percent: f64) -> Option<&'static str> {
    HEAT.into_iter()
        .find_map(|(least, colour)| (percent >= least).then_some(colour))
}
