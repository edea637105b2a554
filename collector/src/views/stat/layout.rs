//! Prints counts in perf's three layouts. None of them depends on the locale.

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Map, json};

use super::derived::{DerivedMetric, figure, topdown};
use super::summary::StatSummary;
use crate::attach::count_places::CountPlace;
use crate::attach::counters::CountRow;

/// An interval's table repeats its heading after this many intervals.
const HEADING_EVERY: usize = 25;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatLayout {
    Table,
    /// With this separator.
    Csv(String),
    Json,
}

impl StatLayout {
    /// The final result. `subject` is what was counted, as in `'make -j8'`.
    pub fn summary(&self, subject: &str, summary: &StatSummary) -> String {
        let lines = self.lines(summary, None);
        if *self != Self::Table {
            return lines;
        }
        let runs = match summary.runs {
            1 => String::new(),
            runs => format!(" ({runs} runs)"),
        };
        format!(
            "\n Performance counter stats for {subject}{runs}:\n\n{lines}\n{}\n",
            footer(summary)
        )
    }

    /// The interval with this number, from 0, which ended `at` after the start.
    pub fn interval(&self, number: usize, at: Duration, summary: &StatSummary) -> String {
        let heading = match summary.rows.first() {
            Some(first) if *self == Self::Table && number.is_multiple_of(HEADING_EVERY) => {
                let place = place_column(first, true);
                let width = unit_width(&summary.rows);
                format!(
                    "#           time {place}            counts {:>width$} events\n",
                    "unit"
                )
            }
            _ => String::new(),
        };
        heading + &self.lines(summary, Some(at))
    }

    pub fn lines(&self, summary: &StatSummary, at: Option<Duration>) -> String {
        let rows = &summary.rows;
        let unit_width = unit_width(rows);
        let mut by_place: FxHashMap<&CountPlace, Vec<&CountRow>> = FxHashMap::default();
        for row in rows {
            by_place.entry(&row.place).or_default().push(row);
        }
        let mut text = String::new();
        for row in rows {
            let neighbours = &by_place[&row.place];
            let count = (None, figure(row, neighbours, summary.times.elapsed));
            let shares = topdown(row, neighbours).into_iter();
            let shares = shares.map(|(level, share)| (Some(level), Some(share)));
            for (topdown_level, figure) in [count].into_iter().chain(shares) {
                let line = StatLine {
                    row,
                    at,
                    figure,
                    topdown_level,
                };
                text += &match self {
                    Self::Table => line.table(unit_width),
                    Self::Csv(separator) => line.csv(separator),
                    Self::Json => line.json(),
                };
                text.push('\n');
            }
        }
        text
    }
}

/// A row's place as the table has it, or with `row` only for its kind, the heading over that.
fn place_column(row: &CountRow, is_heading: bool) -> String {
    let (heading, width) = match row.place {
        CountPlace::All => return String::new(),
        CountPlace::Cpu(_) => ("CPU", 10),
        CountPlace::Core(_) => ("core", 12),
        CountPlace::Socket(_) => ("socket", 6),
        CountPlace::Thread { .. } => ("comm-tid", 23),
    };
    let (place, cpus) = match is_heading {
        true => (heading.to_owned(), "cpus".to_owned()),
        false => (row.place.to_string(), row.cpus.to_string()),
    };
    match row.place.has_cpus() {
        true => format!("{place:width$} {cpus:>4} "),
        false => format!("{place:width$} "),
    }
}

/// `text` as a field between `separator`s.
fn quoted(text: &str, separator: &str) -> String {
    match text.contains(separator) || text.contains('"') {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.to_owned(),
    }
}

fn unit_width(rows: &[CountRow]) -> usize {
    rows.iter()
        .map(|row| row.counter.unit.name.len())
        .fold("unit".len(), usize::max)
}

struct StatLine<'a> {
    row: &'a CountRow,
    at: Option<Duration>,
    figure: Option<DerivedMetric>,
    /// If it has one, the line has no count: its figure is a topdown share, in the place of `row`.
    topdown_level: Option<u8>,
}

impl StatLine<'_> {
    fn time(&self) -> Option<String> {
        self.at
            .map(|at| format!("{:6}.{:09}", at.as_secs(), at.subsec_nanos()))
    }

    /// A whole count is printed from the integer, so it stays exact beyond 2^53.
    fn value(&self, whole_decimals: &str, decimals: usize) -> String {
        let (counter, scale) = (&self.row.counter, self.row.counter.unit.scale);
        match self.row.scaled() {
            None if counter.unsupported.is_some() => "<not supported>".to_owned(),
            None => "<not counted>".to_owned(),
            Some(count) if scale.fract() == 0.0 => {
                format!("{}{whole_decimals}", u128::from(count) * scale as u128)
            }
            Some(count) => format!("{:.decimals$}", count as f64 * scale),
        }
    }

    fn table(&self, unit_width: usize) -> String {
        let row = self.row;
        let time = self.time().map(|time| time + " ").unwrap_or_default();
        let place = place_column(row, false);
        if let (Some(level), Some(share)) = (self.topdown_level, self.figure) {
            let (value, name, indent) = (share.value, share.unit, 2 * usize::from(level - 1));
            return format!(
                "{time}{place}{value:18.1} {:unit_width$} {:indent$}{name}",
                "%", ""
            );
        }
        let figure = self.figure.map(
            |DerivedMetric {
                 value,
                 decimals,
                 is_percent,
                 unit,
             }| match (is_percent, decimals) {
                (true, _) => format!(" # {value:7.decimals$}% {unit}"),
                (false, 2) => format!(" # {value:7.2}  {unit}"),
                (false, _) => format!(" # {value:8.decimals$} {unit}"),
            },
        );
        let noise = row.noise.filter(|&noise| noise > 0.0).map(noise_note);
        let share = row.percent_running();
        let share = (share < 100.0).then(|| format!("  ({share:.2}%)"));
        let line = format!(
            "{time}{place}{:>18} {:unit_width$} {:32}{:35}{}{}",
            self.value("", 2),
            row.counter.unit.name,
            row.name(),
            figure.unwrap_or_default(),
            noise.unwrap_or_default(),
            share.unwrap_or_default()
        );
        line.trim_end().to_owned()
    }

    fn csv(&self, separator: &str) -> String {
        let row = self.row;
        // A share's line has the same fields as a count's, and leaves the count's own empty.
        let own = |field: String| match self.topdown_level {
            Some(_) => String::new(),
            None => field,
        };
        let place = match row.place {
            CountPlace::All => None,
            // A thread's name can hold anything.
            CountPlace::Thread { .. } => Some(quoted(&row.place.to_string(), separator)),
            _ => Some(row.place.to_string()),
        };
        let figure = self
            .figure
            .map(|figure| format!("{:.*}", figure.decimals, figure.value));
        let fields = [
            self.time(),
            place,
            row.place.has_cpus().then(|| row.cpus.to_string()),
            Some(own(self.value("", 2))),
            Some(own(row.counter.unit.name.clone())),
            Some(own(quoted(row.name(), separator))),
            row.noise.map(|noise| own(format!("{noise:.2}%"))),
            Some(own(row.reading.running.to_string())),
            Some(own(format!("{:.2}", row.percent_running()))),
            Some(figure.unwrap_or_default()),
            Some(self.figure.map_or("", |figure| figure.unit).to_owned()),
        ];
        fields
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(separator)
    }

    fn json(&self) -> String {
        let row = self.row;
        let rounded = |value: f64, unit: f64| json!((value * unit).round() / unit);
        let (kind, label) = row.place.label().unzip();
        let place = [
            ("interval", self.at.map(|at| json!(at.as_secs_f64()))),
            ("cpu", row.place.cpu().map(|cpu| json!(cpu.to_string()))),
            (kind.unwrap_or_default(), label.map(|label| json!(label))),
            ("counters", row.place.has_cpus().then(|| json!(row.cpus))),
        ];
        let count = [
            ("counter-value", Some(json!(self.value(".000000", 6)))),
            ("unit", Some(json!(row.counter.unit.name))),
            ("event", Some(json!(row.name()))),
            ("variance", row.noise.map(|noise| rounded(noise, 1e2))),
            ("event-runtime", Some(json!(row.reading.running))),
            ("pcnt-running", Some(rounded(row.percent_running(), 1e2))),
        ];
        let figure = [
            (
                "metric-value",
                Some(rounded(self.figure.map_or(0.0, |figure| figure.value), 1e6)),
            ),
            (
                "metric-unit",
                Some(json!(self.figure.map_or("", |figure| figure.unit))),
            ),
        ];
        let count = count.into_iter().filter(|_| self.topdown_level.is_none());
        let present = (place.into_iter().chain(count).chain(figure))
            .filter_map(|(key, value)| Some((key.to_owned(), value?)));
        json!(present.collect::<Map<_, _>>()).to_string()
    }
}

fn noise_note(noise: f64) -> String {
    format!("  ( +-{noise:6.2}% )")
}

fn footer(summary: &StatSummary) -> String {
    let elapsed = summary.times.elapsed.as_secs_f64();
    let mut footer = match summary.noise {
        None => format!(" {elapsed:17.9} seconds time elapsed\n"),
        Some(noise) => {
            let error = elapsed * noise / 100.0;
            let decimals = (2.0 - error.log10().floor()).clamp(2.0, 9.0) as usize;
            format!(
                " {elapsed:17.decimals$} +- {error:.decimals$} seconds time elapsed{}\n",
                noise_note(noise)
            )
        }
    };
    if let Some([user, system]) = summary
        .times
        .command
        .map(|times| times.map(|time| time.as_secs_f64()))
    {
        footer += &format!("\n {user:17.9} seconds user\n {system:17.9} seconds sys\n");
    }
    footer + &causes(&summary.rows)
}

/// Why events are not supported: each cause once, with its events.
fn causes(rows: &[CountRow]) -> String {
    let mut causes: Vec<(&str, Vec<&str>)> = Vec::new();
    for row in rows {
        let Some(cause) = row.counter.unsupported.as_deref() else {
            continue;
        };
        match causes.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, names)) => names.push(row.name()),
            None => causes.push((cause, vec![row.name()])),
        }
    }
    causes
        .iter()
        .map(|(cause, names)| format!("\n {}: {cause}\n", names.join(", ")))
        .collect()
}
