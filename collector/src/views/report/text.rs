//! The tables in the layout of `perf report --stdio`.

use std::io::{self, Write};

use super::collect::{Profile, Weight};
use super::graph::Shape;
use super::keys::{Cell, Key};
use super::rows::{Row, Table};
use super::{Header, Options, Style, header, is_dummy, percent};
use crate::perfdata::Reader;
use crate::text::printable;

/// Rows are not padded beyond this, or one long C++ name would widen them all.
const MAX_WIDTH: usize = 200;

pub fn print(
    out: &mut impl Write,
    reader: &Reader,
    profile: &Profile,
    tables: &[Table],
    options: &Options,
) -> io::Result<()> {
    if options.header == Header::With {
        header::text(out, reader)?;
    }
    writeln!(out, "#\n# Total Lost Samples: {}", reader.losses().total())?;
    let idle: Vec<_> = (reader.events().iter().zip(&profile.totals))
        .filter(|(event, total)| total.samples == 0 && !is_dummy(event))
        .map(|(event, _)| printable(event.name.as_bytes()))
        .collect();
    if !idle.is_empty() {
        writeln!(out, "# No samples of: {}", idle.join(", "))?;
    }
    writeln!(out, "#")?;
    for table in tables {
        Layout::new(profile, table, options).print(out)?;
    }
    Ok(())
}

/// A column that has one figure for each event.
#[derive(Clone, Copy)]
enum Figure {
    Children,
    Own(&'static str),
    Samples,
    Period,
}

impl Figure {
    /// The heading, and the width of one figure.
    fn layout(self) -> (&'static str, usize) {
        match self {
            Self::Children => ("Children", 8),
            Self::Own(heading) => (heading, 8),
            Self::Samples => ("Samples", 12),
            Self::Period => ("Period", 12),
        }
    }
}

struct KeyColumn<'a> {
    index: usize,
    heading: &'a str,
    width: usize,
    numeric: bool,
}

impl KeyColumn<'_> {
    fn pad(&self, text: &str) -> String {
        match (self.numeric, self.width) {
            (true, width) => format!("{text:>width$}"),
            (false, width) => format!("{text:width$}"),
        }
    }
}

struct Layout<'a> {
    profile: &'a Profile,
    table: &'a Table<'a>,
    options: &'a Options,
    figures: Vec<Figure>,
    keys: Vec<KeyColumn<'a>>,
}

impl<'a> Layout<'a> {
    fn new(profile: &'a Profile, table: &'a Table, options: &'a Options) -> Self {
        let mut figures = match profile.children {
            true => vec![Figure::Children, Figure::Own("Self")],
            false => vec![Figure::Own("Overhead")],
        };
        figures.extend(options.show_samples.then_some(Figure::Samples));
        figures.extend(options.show_period.then_some(Figure::Period));
        let column = |&index: &usize| {
            let key: &Key = &profile.keys[index];
            let (_, heading) = key.labels();
            let mut cells = table
                .rows
                .iter()
                .map(|row| &profile.cells[row.cells[index]]);
            let widths = cells.clone().map(|cell| cell.to_string().chars().count());
            KeyColumn {
                index,
                heading,
                width: widths.fold(heading.len(), usize::max).min(MAX_WIDTH),
                numeric: cells.any(|cell| matches!(cell, Cell::Number(_) | Cell::Pointer(_))),
            }
        };
        Self {
            profile,
            table,
            options,
            figures,
            keys: table.shown.iter().map(column).collect(),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        self.headings(out)?;
        let painter = self.table.painter(self.profile, self.options);
        for row in &self.table.rows {
            let figures = self.figures.iter().map(|&figure| self.figures(figure, row));
            let keys = self.keys.iter();
            let keys =
                keys.map(|key| key.pad(&self.profile.cells[row.cells[key.index]].to_string()));
            let line: Vec<String> = figures.chain(keys).collect();
            writeln!(out, "  {}", line.join("  ").trim_end())?;
            if self.options.graph.shape != Shape::None {
                painter.draw(out, row.paths.clone(), row.children[0])?;
            }
        }
        writeln!(out, "\n")
    }

    fn headings(&self, out: &mut impl Write) -> io::Result<()> {
        let Table { title, events, .. } = self.table;
        let mut total = Weight::default();
        events.iter().for_each(|&(_, weight)| total += weight);
        let noun = if events.len() > 1 { "events" } else { "event" };
        writeln!(
            out,
            "# Samples: {} of {noun} '{title}'",
            abridged(total.samples)
        )?;
        writeln!(out, "# Event count (approx.): {}\n#", total.period)?;
        let figures = self.figures.iter().map(|figure| {
            let (heading, width) = figure.layout();
            " ".repeat(width * events.len() - heading.len()) + heading
        });
        let keys = self.keys.iter().map(|key| key.pad(key.heading));
        let headings: Vec<String> = figures.chain(keys).collect();
        let rules: Vec<String> = headings.iter().map(|text| ".".repeat(text.len())).collect();
        writeln!(out, "# {}", headings.join("  ").trim_end())?;
        writeln!(out, "# {}\n#", rules.join("  "))
    }

    fn figures(&self, figure: Figure, row: &Row) -> String {
        let one = |(column, (_, total)): (usize, &(usize, Weight))| match figure {
            Figure::Children => self.share(percent(row.children[column], total.period)),
            Figure::Own(_) => self.share(percent(row.own[column].period, total.period)),
            Figure::Samples => format!(" {:11}", row.own[column].samples),
            Figure::Period => format!(" {:11}", row.own[column].period),
        };
        self.table.events.iter().enumerate().map(one).collect()
    }

    fn share(&self, percent: f64) -> String {
        match (self.options.style, percent) {
            (Style::Coloured, 5.0..) => format!("\x1b[31m{percent:7.2}%\x1b[m"),
            (Style::Coloured, 0.5..) => format!("\x1b[32m{percent:7.2}%\x1b[m"),
            _ => format!("{percent:7.2}%"),
        }
    }
}

/// `886 `, `12K`, `3M`.
fn abridged(mut count: u64) -> String {
    let mut unit = ' ';
    for larger in ['K', 'M', 'G'] {
        if count > 1000 {
            (count, unit) = (count / 1000, larger);
        }
    }
    format!("{count}{unit}")
}
