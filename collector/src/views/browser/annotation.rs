//! A function's instructions and source, with the samples that fell on each.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::cursor::PaneCursor;
use super::snapshot::FunctionRef;
use super::style::{self, BAR_WIDTH, FAINT, HEADING, SOURCE};
use crate::profile::RecentProfile;
use crate::text::printable;
use crate::views::annotate::{ColumnValue, Listing, ListingBuilder, PercentType};

/// A line, by the index of its instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ListingLine {
    File(usize),
    Source(usize, usize),
    Instruction(usize),
}

pub struct Annotation {
    function: FunctionRef,
    listing: Listing,
    /// The event of each column.
    events: Vec<usize>,
    /// The column that decides what is hot.
    column: usize,
    figure: ColumnValue,
    with_source: bool,
    search: String,
    lines: Vec<ListingLine>,
    cursor: PaneCursor,
}

impl Annotation {
    /// With the cursor on the hottest instruction.
    pub fn open(
        function: FunctionRef,
        recent: &RecentProfile,
        events: Vec<usize>,
        column: usize,
    ) -> Result<Self> {
        let symbols = &recent.profile.symbols;
        let symbol = function
            .find(symbols)
            .context("no file holds its code, or it has no recent samples")?;
        let mut annotation = Self {
            listing: ListingBuilder::new(symbols, true).list(symbol)?,
            function,
            events,
            column,
            figure: ColumnValue::Percent,
            with_source: true,
            search: String::new(),
            lines: Vec::new(),
            cursor: PaneCursor::default(),
        };
        annotation.count(recent);
        annotation.lay_out();
        annotation.press(KeyCode::Char('H'));
        Ok(annotation)
    }

    /// Takes the figures anew.
    pub fn count(&mut self, recent: &RecentProfile) {
        let symbol = self.function.find(&recent.profile.symbols);
        self.listing.clear_columns();
        for &event in &self.events {
            let weights = symbol.map_or(Vec::new(), |symbol| recent.instructions(symbol, event));
            let total = recent.profile.total(event);
            (self.listing).add_column(&recent.events[event], &weights, total);
        }
    }

    fn lay_out(&mut self) {
        self.lines.clear();
        let mut file = None;
        for (index, row) in self.listing.rows.iter().enumerate() {
            if self.with_source && !row.source.is_empty() {
                let own = row.line.as_ref().map(|line| &line.file);
                if std::mem::replace(&mut file, own) != own {
                    self.lines.push(ListingLine::File(index));
                }
                let source = (0..row.source.len()).map(|at| ListingLine::Source(index, at));
                self.lines.extend(source);
            }
            self.lines.push(ListingLine::Instruction(index));
        }
    }

    fn selected(&self) -> Option<usize> {
        use ListingLine::{File, Instruction, Source};
        let (File(row) | Source(row, _) | Instruction(row)) =
            self.lines.get(self.cursor.selected)?;
        Some(*row)
    }

    fn select(&mut self, row: Option<usize>) {
        let wanted = row.map(ListingLine::Instruction);
        if let Some(line) = self.lines.iter().position(|&line| Some(line) == wanted) {
            self.cursor.centre(line);
        }
    }

    fn period(&self, row: usize) -> u64 {
        self.listing.rows[row].weights[self.column].period
    }

    /// The instructions that have samples, the hottest first.
    fn hottest(&self) -> Vec<usize> {
        let mut rows = Vec::from_iter((0..self.listing.rows.len()).filter(|&r| self.period(r) > 0));
        rows.sort_by_key(|&row| Reverse(self.period(row)));
        rows
    }

    pub fn press(&mut self, key: KeyCode) {
        let selected = self.selected();
        match key {
            KeyCode::Char('H') => self.select(self.hottest().first().copied()),
            KeyCode::Tab | KeyCode::BackTab => {
                let mut rows = self.hottest();
                if key == KeyCode::BackTab {
                    rows.reverse();
                }
                let after = rows.iter().skip_while(|&&row| Some(row) != selected).nth(1);
                self.select(after.or(rows.first()).copied());
            }
            KeyCode::Char('s') => {
                self.with_source ^= true;
                self.lay_out();
                self.select(selected);
            }
            KeyCode::Char('t') => {
                self.figure = match self.figure {
                    ColumnValue::Percent => ColumnValue::Samples,
                    ColumnValue::Samples => ColumnValue::Period,
                    ColumnValue::Period => ColumnValue::Percent,
                }
            }
            KeyCode::Char('n') => self.find_from(self.cursor.selected + 1),
            _ => self.cursor.press(key, self.lines.len()),
        }
    }

    pub fn set_search(&mut self, text: &str) {
        text.clone_into(&mut self.search);
        self.find_from(self.cursor.selected);
    }

    fn find_from(&mut self, start: usize) {
        let has_text = |&at: &usize| style::matches(&self.text(self.lines[at]), &self.search);
        let found = (start..self.lines.len())
            .chain(0..start.min(self.lines.len()))
            .find(has_text);
        if let Some(line) = found.filter(|_| !self.search.is_empty()) {
            self.cursor.centre(line);
        }
    }

    fn text(&self, line: ListingLine) -> String {
        let rows = &self.listing.rows;
        let width = rows
            .last()
            .map_or(0, |row| format!("{:x}", row.address).len().max(5));
        match line {
            ListingLine::File(row) => {
                let file = rows[row].line.as_ref().map_or("", |line| &line.file);
                printable(file.as_bytes()).into_owned()
            }
            ListingLine::Source(row, at) => {
                let source = &rows[row].source[at];
                format!("{:>width$}  {}", source.number, source.text)
            }
            ListingLine::Instruction(row) => {
                format!("{:width$x}:   {}", rows[row].address, rows[row].text)
            }
        }
    }

    pub fn title(&self) -> Vec<Span<'static>> {
        let column = &self.listing.columns[self.column];
        let share = column.percent(column.local, PercentType::GlobalPeriod);
        let samples = style::count(column.local.samples);
        vec![
            Span::styled(
                style::fit(&self.listing.symbol, 48).trim_end().to_owned(),
                HEADING,
            ),
            Span::raw(format!(
                "  {share:.2}% of {}  {samples} samples",
                column.name
            )),
        ]
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer) {
        let columns = &self.listing.columns;
        let (figure, least) = match self.figure {
            ColumnValue::Percent => ("Percent", 0),
            ColumnValue::Samples => ("Samples", 0),
            ColumnValue::Period => ("Period", 15),
        };
        let width = |name| style::figure_width(name, columns.len()).max(least);
        let widths = Vec::from_iter(columns.iter().map(|column| width(&column.name)));
        let names = columns.iter().zip(&widths).map(|(column, &width)| {
            style::right(
                if columns.len() > 1 {
                    &column.name
                } else {
                    figure
                },
                width,
            )
        });
        let has_bars = area.width >= 72;
        let bar_space = " ".repeat(if has_bars { BAR_WIDTH + 2 } else { 0 });
        let heading = format!(
            "{}{bar_space} │ {}",
            String::from_iter(names),
            self.listing.path
        );
        let hottest = (0..self.listing.rows.len())
            .map(|row| self.period(row))
            .max();

        let mut cursor = std::mem::take(&mut self.cursor);
        let line = |index: usize| {
            let mut line = Line::default();
            let style = if let ListingLine::Instruction(row) = self.lines[index] {
                line.extend(self.figures(row, &widths));
                let percents = self
                    .listing
                    .percents(&self.listing.rows[row], PercentType::LocalPeriod);
                let heat = style::heat(percents.fold(0.0, f64::max));
                let bar = style::bar(self.period(row), 0, hottest.unwrap_or(0), heat);
                line.extend(bar.into_iter().filter(|_| has_bars));
                heat
            } else {
                line.push_span(" ".repeat(widths.iter().sum()) + &bar_space);
                SOURCE
            };
            line.push_span(Span::styled(" │ ", FAINT));
            line.push_span(Span::styled(self.text(self.lines[index]), style));
            line
        };
        let headings = vec![Line::styled(heading, HEADING)];
        cursor.draw((area, buffer), headings, self.lines.len(), line);
        self.cursor = cursor;
    }

    fn figures(&self, row: usize, widths: &[usize]) -> Vec<Span<'static>> {
        let row = &self.listing.rows[row];
        let percents = self.listing.percents(row, PercentType::LocalPeriod);
        let cells = percents.zip(&row.weights).zip(widths);
        Vec::from_iter(cells.map(|((percent, weight), &width)| {
            let text = match self.figure {
                _ if weight.samples == 0 => String::new(),
                ColumnValue::Percent => format!("{percent:.2}%"),
                ColumnValue::Samples => weight.samples.to_string(),
                ColumnValue::Period => weight.period.to_string(),
            };
            Span::styled(format!(" {text:>0$}", width - 1), style::heat(percent))
        }))
    }
}
