//! The tables in the layout of `perf report --stdio`.

use std::io::{self, Write};

use super::columns::{FigureColumn, ReportColumn};
use super::graph::GraphKind;
use super::input::ReportInput;
use super::rows::{ReportRow, ReportTable};
use super::{HeaderMode, OutputStyle, ReportOptions, header};
use crate::perfdata::Reader;
use crate::profile::{KeyValue, ProfileUnit, SortKey, Weight, is_dummy, percent};
use crate::text::printable;
use crate::tracefmt::put;

/// Rows are not padded beyond this, or one long C++ name would widen them all.
const MAX_WIDTH: usize = 200;
/// How many of the events without a table are named. A wildcard leaves hundreds.
const MAX_NAMES: usize = 5;

pub fn print(
    out: &mut impl Write,
    reader: &Reader,
    input: &ReportInput,
    tables: &[ReportTable],
    options: &ReportOptions,
) -> io::Result<()> {
    if options.header == HeaderMode::With {
        header::text(out, reader)?;
    }
    writeln!(out, "#\n# Total Lost Samples: {}", reader.losses().total())?;
    let mut has_table = vec![false; reader.events().len()];
    for &(event, _) in tables.iter().flat_map(|table| &table.events) {
        has_table[event] = true;
    }
    let (mut idle, mut keyless) = (Vec::new(), Vec::new());
    for (index, event) in reader.events().iter().enumerate() {
        match input.profile.total(index).samples {
            0 if !is_dummy(event) => idle.push(event.name.as_str()),
            1.. if !has_table[index] => keyless.push(event.name.as_str()),
            _ => {}
        }
    }
    name_events(out, "No samples of", &idle)?;
    name_events(out, "No field to sort by in", &keyless)?;
    writeln!(out, "#")?;
    for table in tables {
        print_table(out, input, table, options)?;
    }
    Ok(())
}

pub fn print_table(
    out: &mut impl Write,
    input: &ReportInput,
    table: &ReportTable,
    options: &ReportOptions,
) -> io::Result<()> {
    ReportLayout::new(input, table, options).print(out)
}

fn name_events(out: &mut impl Write, label: &str, names: &[&str]) -> io::Result<()> {
    let (named, others) = names.split_at(names.len().min(MAX_NAMES));
    let named = named.join(", ");
    let named = printable(named.as_bytes());
    match others.len() {
        _ if names.is_empty() => Ok(()),
        0 => writeln!(out, "# {label}: {named}"),
        more => writeln!(out, "# {label}: {named} and {more} more"),
    }
}

/// The columns in their order, each once.
fn columns(input: &ReportInput, table: &ReportTable, options: &ReportOptions) -> Vec<ReportColumn> {
    let usual = !options.columns.replace;
    let figures = [
        (FigureColumn::Children, usual && input.children),
        (FigureColumn::Own, usual),
        (FigureColumn::Time, usual && table.of_spans),
        (FigureColumn::Samples, options.show_samples),
        (FigureColumn::Period, options.show_period),
    ];
    let figures =
        (figures.into_iter()).filter_map(|(it, on)| on.then_some(ReportColumn::Figure(it)));
    let (chosen, keys) = (options.columns.list.iter().cloned(), input.keys.iter());
    let keys = keys.cloned().map(ReportColumn::Key);
    let all: Vec<ReportColumn> = match usual {
        true => figures.chain(chosen).chain(keys).collect(),
        false => chosen.chain(figures).chain(keys).collect(),
    };
    let is_first = |(at, column): &(usize, &ReportColumn)| !all[..*at].contains(column);
    let firsts = all.iter().enumerate().filter(is_first);
    firsts.map(|(_, column)| column.clone()).collect()
}

enum PlacedColumn<'a> {
    Figure(FigureColumn),
    Key(SortKeyColumn<'a>),
}

struct SortKeyColumn<'a> {
    index: usize,
    heading: &'a str,
    width: usize,
    numeric: bool,
}

impl SortKeyColumn<'_> {
    fn pad(&self, text: &str) -> String {
        match (self.numeric, self.width) {
            (true, width) => format!("{text:>width$}"),
            (false, width) => format!("{text:width$}"),
        }
    }
}

struct ReportLayout<'a> {
    input: &'a ReportInput<'a>,
    table: &'a ReportTable<'a>,
    options: &'a ReportOptions,
    columns: Vec<PlacedColumn<'a>>,
}

impl<'a> ReportLayout<'a> {
    fn new(input: &'a ReportInput<'a>, table: &'a ReportTable, options: &'a ReportOptions) -> Self {
        let column = |&index: &usize| {
            let key: &SortKey = &input.keys[index];
            let (_, heading) = key.labels();
            let mut cells = table
                .rows
                .iter()
                .map(|row| &input.profile.values[row.cells[index]]);
            let widths = cells.clone().map(|cell| cell.to_string().chars().count());
            SortKeyColumn {
                index,
                heading,
                width: widths.fold(heading.len(), usize::max).min(MAX_WIDTH),
                numeric: cells
                    .any(|cell| matches!(cell, KeyValue::Number(_) | KeyValue::Pointer(_))),
            }
        };
        let lay = |chosen| match chosen {
            ReportColumn::Figure(figure) => Some(PlacedColumn::Figure(figure)),
            ReportColumn::Key(key) => {
                let index = table.shown.iter().find(|&&at| input.keys[at] == key);
                index.map(column).map(PlacedColumn::Key)
            }
        };
        Self {
            input,
            table,
            options,
            columns: columns(input, table, options)
                .into_iter()
                .filter_map(lay)
                .collect(),
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        self.headings(out)?;
        let graphs = self.table.graphs(self.input, self.options);
        for row in &self.table.rows {
            let cell = |column: &PlacedColumn| match column {
                &PlacedColumn::Figure(figure) => self.figures(figure, row),
                PlacedColumn::Key(key) => {
                    key.pad(&self.input.profile.values[row.cells[key.index]].to_string())
                }
            };
            let line: Vec<String> = self.columns.iter().map(cell).collect();
            write!(out, "  {}", line.join("  ").trim_end())?;
            match (row.unfinished, row.mispredicted) {
                (0, 0) => writeln!(out)?,
                (0, branches) => writeln!(out, "  ({branches} mispredicted)")?,
                (spans, _) => writeln!(out, "  ({spans} unfinished)")?,
            }
            if self.options.graph.shape != GraphKind::None {
                graphs.draw(out, row.paths.clone(), row.children[0])?;
            }
        }
        writeln!(out, "\n")
    }

    fn headings(&self, out: &mut impl Write) -> io::Result<()> {
        let ReportTable { title, events, .. } = self.table;
        let mut total = Weight::default();
        events.iter().for_each(|&(_, weight)| total += weight);
        let noun = if events.len() > 1 { "events" } else { "event" };
        writeln!(
            out,
            "# Samples: {} of {noun} '{title}'",
            abridged(total.samples)
        )?;
        match self.table.of_spans {
            _ if self.options.unit == ProfileUnit::MemoryAccesses => {
                writeln!(out, "# Total weight : {}\n#", total.period)?
            }
            true => writeln!(out, "# Total time: {}\n#", duration(total.period))?,
            false => writeln!(out, "# Event count (approx.): {}\n#", total.period)?,
        }
        let heading = |column: &PlacedColumn| {
            let (heading, width) = match column {
                PlacedColumn::Key(key) => return key.pad(key.heading),
                PlacedColumn::Figure(FigureColumn::Children) => ("Children", 8),
                PlacedColumn::Figure(FigureColumn::Own) if self.input.children => ("Self", 8),
                PlacedColumn::Figure(FigureColumn::Own) => ("Overhead", 8),
                PlacedColumn::Figure(FigureColumn::Samples) => ("Samples", 12),
                PlacedColumn::Figure(FigureColumn::Period) => ("Period", 12),
                PlacedColumn::Figure(FigureColumn::Time) => ("Time", 12),
            };
            " ".repeat(width * events.len() - heading.len()) + heading
        };
        let headings: Vec<String> = self.columns.iter().map(heading).collect();
        let rules: Vec<String> = headings.iter().map(|text| ".".repeat(text.len())).collect();
        writeln!(out, "# {}", headings.join("  ").trim_end())?;
        writeln!(out, "# {}\n#", rules.join("  "))
    }

    fn figures(&self, figure: FigureColumn, row: &ReportRow) -> String {
        let one = |(column, (_, total)): (usize, &(usize, Weight))| match figure {
            FigureColumn::Children => self.share(percent(row.children[column], total.period)),
            FigureColumn::Own => self.share(percent(row.own[column].period, total.period)),
            FigureColumn::Samples => format!(" {:11}", row.own[column].samples),
            FigureColumn::Period => format!(" {:11}", row.own[column].period),
            FigureColumn::Time => format!(" {:>11}", duration(row.children[column])),
        };
        self.table.events.iter().enumerate().map(one).collect()
    }

    fn share(&self, percent: f64) -> String {
        match (self.options.style, percent) {
            (OutputStyle::Coloured, 5.0..) => format!("\x1b[31m{percent:7.2}%\x1b[m"),
            (OutputStyle::Coloured, 0.5..) => format!("\x1b[32m{percent:7.2}%\x1b[m"),
            _ => format!("{percent:7.2}%"),
        }
    }
}

pub fn duration(nanoseconds: u64) -> String {
    let mut text = Vec::new();
    put::duration(&mut text, nanoseconds);
    String::from_utf8_lossy(&text).into_owned()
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
