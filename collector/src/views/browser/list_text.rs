//! Draws the list of rows.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::list::RowList;
use super::snapshot::{ReportSnapshot, SnapshotCell, SnapshotRow, SnapshotTable, Zoom};
use super::style::{self, ACCENT, BAR_WIDTH, FAINT, HEADING, KERNEL, NOTICE};
use super::tree::{Expansion, LineContent, ListLine};
use crate::profile::{SortKey, percent};
use crate::views::report::{FigureColumn, ReportOptions, duration};

/// A narrower window has no bars.
const WIDE: u16 = 96;
/// The rows from the top that decide the widths of the columns, which would else keep changing.
const MEASURED_ROWS: usize = 200;

impl RowList {
    /// The events of the table, and their samples.
    pub fn title(&self) -> Vec<Span<'static>> {
        let Some(table) = self.table() else {
            return vec![Span::raw("no samples")];
        };
        let names = Vec::from_iter(table.events.iter().map(|event| &*event.name));
        let samples = table.events.iter().map(|event| event.total.samples).sum();
        let place = match self.snapshot.tables.len() {
            1 => String::new(),
            tables => format!(" ({} of {tables}, Tab)", self.table_index() + 1),
        };
        vec![
            Span::styled(names.join(", "), HEADING),
            Span::raw(format!("{place}  {} samples", style::count(samples))),
        ]
    }

    /// The zooms and the search, and the share of the samples that they leave.
    fn narrowing(&self) -> Option<Line<'static>> {
        let zooms = self.query.zooms.iter().map(|zoom| match zoom {
            Zoom::Task(key, value) => format!("{} {}", key.labels().0, value.to_string().trim()),
            Zoom::Dso(name) => format!("dso {name}"),
            Zoom::Kernel => "kernel".into(),
        });
        let search = (!self.search.is_empty()).then(|| format!("/{}", self.search));
        let parts = Vec::from_iter(zooms.chain(search));
        let share = self.table().filter(|_| !parts.is_empty()).map(|table| {
            let rows = self
                .lines
                .iter()
                .filter(|it| matches!(it.content, LineContent::Row));
            let own = rows.map(|line| table.rows[line.row].own[self.column].period);
            let total = table.events[self.column].total.period;
            percent(own.fold(0, u64::saturating_add), total)
        });
        let share = share.unwrap_or(0.0);
        (!parts.is_empty()).then(|| {
            Line::from(vec![
                Span::styled(format!(" Only {}", parts.join(" › ")), NOTICE),
                Span::styled(format!("  {share:.2}% of the whole; Esc goes back"), FAINT),
            ])
        })
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, options: &ReportOptions) {
        let mut headings = Vec::from_iter(self.narrowing());
        let table = self.snapshot.tables.get(self.table_index());
        let Some(table) = table else {
            return (self.cursor).draw((area, buffer), headings, 0, |_| Line::default());
        };
        let layout = ListLayout::new(&self.snapshot, table, self.column, area.width, options);
        headings.extend(layout.headings());
        let line = |index: usize| layout.line(&self.lines[index]);
        (self.cursor).draw((area, buffer), headings, self.lines.len(), line);
    }
}

struct ListLayout<'a> {
    snapshot: &'a ReportSnapshot,
    table: &'a SnapshotTable,
    /// The event that the rows are sorted by.
    column: usize,
    figures: Vec<FigureColumn>,
    /// The period that fills a bar, if there is room for bars.
    full_bar: Option<u64>,
    /// The index of each key that is shown, and its width. The last has no limit.
    keys: Vec<(usize, Option<usize>)>,
}

impl<'a> ListLayout<'a> {
    fn new(
        snapshot: &'a ReportSnapshot,
        table: &'a SnapshotTable,
        column: usize,
        screen: u16,
        options: &ReportOptions,
    ) -> Self {
        let figures = [
            (FigureColumn::Children, snapshot.children),
            (FigureColumn::Own, true),
            (FigureColumn::Time, table.of_spans),
            (FigureColumn::Samples, options.show_samples),
            (FigureColumn::Period, options.show_period),
        ];
        let width = |index: usize| {
            let (key, rows) = (&snapshot.keys[index], table.rows.iter().take(MEASURED_ROWS));
            let widths = rows.map(|row| style::width(&snapshot.cells[&row.cells[index]].text));
            let most = usize::from(screen) / if *key == SortKey::Symbol { 2 } else { 5 };
            widths
                .fold(key.labels().1.len(), usize::max)
                .min(most.max(4))
        };
        let key = |at: &usize| (*at, (Some(at) != table.shown.last()).then(|| width(*at)));
        let heaviest = table.rows.iter().map(|row| row.children[column]).max();
        Self {
            snapshot,
            table,
            column,
            figures: (figures.into_iter())
                .filter_map(|(figure, on)| on.then_some(figure))
                .collect(),
            full_bar: heaviest.filter(|_| screen >= WIDE),
            keys: table.shown.iter().map(key).collect(),
        }
    }

    /// Each column of figures: what it holds, for which event, and its width.
    fn figure_columns(&self) -> impl Iterator<Item = (FigureColumn, usize, usize)> {
        let events = &self.table.events;
        self.figures.iter().flat_map(move |&figure| {
            let least = match figure {
                FigureColumn::Children | FigureColumn::Own => 0,
                FigureColumn::Samples | FigureColumn::Time => 11,
                FigureColumn::Period => 15,
            };
            let width = move |name| style::figure_width(name, events.len()).max(least);
            let events = events.iter().enumerate();
            events.map(move |(column, event)| (figure, column, width(&event.name)))
        })
    }

    /// A group has a line with the names of its events.
    fn headings(&self) -> Vec<Line<'a>> {
        let (mut events, mut names) = (Line::raw("  "), Line::raw("  ").style(HEADING));
        for (figure, column, width) in self.figure_columns() {
            let name = match figure {
                FigureColumn::Children => "Children",
                FigureColumn::Own if self.snapshot.children => "Self",
                FigureColumn::Own => "Overhead",
                FigureColumn::Samples => "Samples",
                FigureColumn::Period => "Period",
                FigureColumn::Time => "Time",
            };
            let is_sorted = figure == self.figures[0] && column == self.column;
            let style = if is_sorted { ACCENT } else { Style::new() };
            let event = &self.table.events[column].name;
            events.push_span(Span::styled(style::right(event, width), style));
            names.push_span(Span::styled(style::right(name, width), style));
        }
        names.extend(self.full_bar.map(|_| Span::raw(" ".repeat(BAR_WIDTH + 2))));
        for &(index, width) in &self.keys {
            names.push_span(key_text(self.snapshot.keys[index].labels().1, width));
        }
        let events = (self.table.events.len() > 1).then_some(events);
        events.into_iter().chain([names]).collect()
    }

    fn line(&self, line: &'a ListLine) -> Line<'a> {
        let marker = line.expansion.map(|expansion| match expansion {
            Expansion::Closed => "▸",
            _ => "▾",
        });
        match &line.content {
            LineContent::Row => self.row(&self.table.rows[line.row], marker.unwrap_or(" ")),
            LineContent::Heading(heading) => {
                let mut text = self.call_figures(None);
                text.push_span(Span::styled(format!("  {heading}"), ACCENT));
                text
            }
            LineContent::Call {
                function,
                guides,
                periods,
            } => {
                let (cell, mut text) = (
                    &self.snapshot.cells[function],
                    self.call_figures(Some(periods)),
                );
                let is_fork = guides.ends_with(['├', '└']);
                let marker = marker.unwrap_or(if is_fork { "─" } else { " " });
                let name = cell.text.split_once(' ').map_or("", |(_, name)| name);
                // A call names its binary only if the row does not.
                let dso = cell
                    .dso
                    .filter(|dso| !self.table.rows[line.row].cells.contains(dso));
                let dso = dso.map_or("", |dso| &self.snapshot.cells[&dso].text);
                text.extend([
                    Span::styled(format!("  {guides}{marker} "), FAINT),
                    Span::styled(name, cell_style(cell)),
                    Span::styled(format!("  {dso}"), FAINT),
                ]);
                text
            }
        }
    }

    fn share(&self, period: u64, column: usize) -> f64 {
        percent(period, self.table.events[column].total.period)
    }

    fn row(&self, row: &SnapshotRow, marker: &str) -> Line<'a> {
        let mut line = Line::from(Span::styled(format!(" {marker}"), FAINT));
        for (figure, column, width) in self.figure_columns() {
            let (own, children) = (row.own[column], row.children[column]);
            let plain = |text: String| Span::raw(format!(" {text:>0$}", width - 1));
            line.push_span(match figure {
                FigureColumn::Children => style::percentage(self.share(children, column), width),
                FigureColumn::Own => style::percentage(self.share(own.period, column), width),
                FigureColumn::Samples => plain(own.samples.to_string()),
                FigureColumn::Period => plain(own.period.to_string()),
                FigureColumn::Time => plain(duration(children)),
            });
        }
        if let Some(full) = self.full_bar {
            let (own, whole) = (row.own[self.column].period, row.children[self.column]);
            let heat = style::heat(self.share(own, self.column));
            line.extend(style::bar(own, whole, full, heat));
        }
        for &(index, width) in &self.keys {
            let cell = &self.snapshot.cells[&row.cells[index]];
            line.push_span(Span::styled(key_text(&cell.text, width), cell_style(cell)));
        }
        if row.unfinished > 0 {
            line.push_span(Span::styled(
                format!("  ({} unfinished)", row.unfinished),
                NOTICE,
            ));
        }
        line
    }

    /// The left part of a line under a row: a call's shares and times, or as much space.
    fn call_figures(&self, periods: Option<&[u64]>) -> Line<'a> {
        let mut line = Line::raw("  ");
        for (figure, column, width) in self.figure_columns() {
            line.push_span(match periods.map(|periods| periods[column]) {
                Some(period) if figure == self.figures[0] => {
                    style::percentage(self.share(period, column), width).patch_style(FAINT)
                }
                Some(period) if figure == FigureColumn::Time => {
                    Span::styled(style::right(&duration(period), width), FAINT)
                }
                _ => Span::raw(" ".repeat(width)),
            });
        }
        let period = periods.map_or(0, |periods| periods[self.column]);
        let bar = self.full_bar.map(|full| style::bar(0, period, full, FAINT));
        line.extend(bar.into_iter().flatten());
        line
    }
}

fn key_text(text: &str, width: Option<usize>) -> String {
    width.map_or(format!("  {text}"), |it| {
        format!("  {}", style::fit(text, it))
    })
}

fn cell_style(cell: &SnapshotCell) -> Style {
    if cell.is_kernel() {
        KERNEL
    } else {
        Style::new()
    }
}
