//! The results as text: a sorted table for each rule, and then its histograms.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use crate::capture::aggregates::{RowKey, RowTotals, RuleAggregate};
use crate::plan::aggregation::{KeyColumn, KeyKind, TableLayout, ValueUnit};
use crate::text::printable;

const PERCENTILES: [u8; 3] = [50, 90, 99];
/// Only the first rows get a histogram.
const MOST_HISTOGRAMS: usize = 10;
const BAR_WIDTH: u128 = 40;

/// The tables of `rules`. It ends in a newline unless there are none.
pub fn tables(rules: &[Arc<RuleAggregate>]) -> String {
    Vec::from_iter(rules.iter().map(|rule| table(rule))).join("\n")
}

/// `value` in the largest unit that fits, to three digits. A plain number stays exact.
pub fn readable(value: i128, unit: ValueUnit) -> String {
    let (step, names): (f64, &[&str]) = match unit {
        ValueUnit::Plain => return value.to_string(),
        ValueUnit::Nanoseconds => (1000.0, &["ns", "us", "ms", "s"]),
        ValueUnit::Bytes => (1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]),
    };
    let (mut scaled, mut index) = (value as f64, 0);
    while scaled.abs().round() >= step && index + 1 < names.len() {
        (scaled, index) = (scaled / step, index + 1);
    }
    let decimals = match scaled.abs() {
        _ if index == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{scaled:.decimals$} {}", names[index])
}

fn table(rule: &RuleAggregate) -> String {
    let (layout, rows) = (&*rule.layout, rule.sorted_rows());
    let mut text = format!("rule {}: {}", rule.id, printable(rule.text.as_bytes()));
    if let Some(value) = layout.value.as_ref().filter(|_| layout.has_histogram)
        && !rule.text.contains(" --hist ")
    {
        let _ = write!(text, " --hist {}", value.name);
    }
    if rows.is_empty() && rule.overflow == 0 {
        return text + "\nno hits\n";
    }
    text.push('\n');

    let mut heading = Vec::from_iter(numbers(layout, &RowTotals::default()).map(|cell| cell.0));
    let number_columns = heading.len();
    let columns = || layout.keys.iter().filter(|key| key.kind != KeyKind::Stack);
    heading.extend(columns().map(|key| key.name.clone()));
    let mut lines = vec![(heading, &[][..])];
    for &(key, totals) in &rows {
        let keys = (layout.keys.iter().zip(key)).filter_map(|(column, part)| cell(column, part));
        let cells = numbers(layout, totals).map(|cell| cell.1).chain(keys);
        lines.push((cells.collect(), key));
    }
    if rule.overflow > 0 {
        let mut cells = vec![rule.overflow.to_string()];
        cells.resize(number_columns, "-".into());
        cells.push("[overflow]".into());
        lines.push((cells, &[]));
    }
    let width = |column| {
        let cells = lines.iter().filter_map(|(cells, _)| cells.get(column));
        cells.map(|cell: &String| cell.chars().count()).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    for (cells, key) in &lines {
        let mut line = String::new();
        for (column, (cell, &width)) in cells.iter().zip(&widths).enumerate() {
            let _ = match column < number_columns {
                true => write!(line, "{cell:>width$}  "),
                false => write!(line, "{cell:width$}  "),
            };
        }
        let _ = writeln!(text, "{}", line.trim_end());
        for frame in frames(key) {
            let _ = writeln!(text, "{:1$}{frame}", "", widths[0] + 4);
        }
    }
    if layout.has_histogram {
        for &(key, totals) in rows.iter().take(MOST_HISTOGRAMS) {
            histogram(&mut text, layout, key, totals);
        }
        if rows.len() > MOST_HISTOGRAMS {
            let _ = writeln!(
                text,
                "\nThese are the first {MOST_HISTOGRAMS} of {} histograms; --json has them all.",
                rows.len()
            );
        }
    }
    text
}

/// The heading and the text of each of a row's numbers.
fn numbers(layout: &TableLayout, totals: &RowTotals) -> impl Iterator<Item = (String, String)> {
    let mut cells = vec![("count".into(), totals.count.to_string())];
    if let Some((value, summed)) = layout.value.as_ref().zip(layout.summed.as_ref()) {
        let sum = match value == summed {
            true => "sum".into(),
            false => format!("sum({})", summed.name),
        };
        cells.push((sum, readable(totals.sum, summed.unit)));
        let mut add = |heading: String, number| cells.push((heading, readable(number, value.unit)));
        add("min".into(), totals.min);
        for percent in PERCENTILES.into_iter().filter(|_| layout.has_histogram) {
            let percentile = totals.percentile(percent).unwrap_or(0);
            add(format!("p{percent}"), percentile);
        }
        add("max".into(), totals.max);
    }
    cells.into_iter()
}

/// A stack has lines of its own instead.
fn cell(column: &KeyColumn, part: &RowKey) -> Option<String> {
    match part {
        RowKey::Number(number) if column.kind == KeyKind::Address => Some(format!("{number:#x}")),
        RowKey::Number(number) => Some(number.to_string()),
        RowKey::Text(bytes) if bytes.is_empty() => Some("\"\"".into()),
        RowKey::Text(bytes) => Some(printable(bytes).into()),
        RowKey::Stack(_) => None,
    }
}

fn frames(key: &[RowKey]) -> impl Iterator<Item = &Arc<str>> {
    key.iter().flat_map(|part| match part {
        RowKey::Stack(frames) => &frames[..],
        _ => &[],
    })
}

/// The place of `value` among the powers of two: 0 for 0, 1 for 1, 2 for 2 and 3, and so on.
fn octave(value: i128) -> i32 {
    (i128::BITS - value.abs().leading_zeros()) as i32 * value.signum() as i32
}

/// The least value of an octave.
fn octave_start(octave: i32) -> i128 {
    match octave {
        1.. => 1 << (octave - 1),
        _ => 1 - (1 << -octave),
    }
}

/// A bar for each power of two.
fn histogram(text: &mut String, layout: &TableLayout, key: &[RowKey], totals: &RowTotals) {
    let Some(value) = &layout.value else { return };
    let mut counts: BTreeMap<i32, u64> = BTreeMap::new();
    for (values, count) in totals.buckets() {
        *counts.entry(octave(values.start)).or_default() += count;
    }
    let parts = (layout.keys.iter().zip(key)).map(|(column, part)| {
        let stack = || Vec::from_iter(frames(key).take(3).map(|name| &**name)).join(" < ");
        let shown = cell(column, part).unwrap_or_else(stack);
        format!(", {} {shown}", column.name)
    });
    let _ = writeln!(text, "\n{}{}:", value.name, parts.collect::<String>());

    let octaves = octave(totals.min)..=octave(totals.max);
    let bound = |octave| readable(octave_start(octave), value.unit);
    let lines = octaves.map(|at| {
        (
            format!("[{}, {})", bound(at), bound(at + 1)),
            counts.get(&at),
        )
    });
    let lines = Vec::from_iter(lines);
    let most = counts.values().copied().max().unwrap_or(1);
    let labels = lines.iter().map(|line| line.0.len()).max().unwrap_or(0);
    let digits = most.to_string().len();
    for (label, count) in lines {
        let count = count.copied().unwrap_or(0);
        let bar = "#".repeat((u128::from(count) * BAR_WIDTH).div_ceil(most.into()) as usize);
        let _ = writeln!(text, "  {label:>labels$}  {count:>digits$} |{bar}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_has_three_digits_in_the_largest_unit_that_fits() {
        for (value, unit, text) in [
            (999, ValueUnit::Nanoseconds, "999 ns"),
            (1216, ValueUnit::Nanoseconds, "1.22 us"),
            (999_999, ValueUnit::Nanoseconds, "1.00 ms"),
            (-25_000_000, ValueUnit::Nanoseconds, "-25.0 ms"),
            (7_200_000_000_000, ValueUnit::Nanoseconds, "7200 s"),
            (4096, ValueUnit::Bytes, "4.00 KiB"),
            (1 << 64, ValueUnit::Plain, "18446744073709551616"),
        ] {
            assert_eq!(readable(value, unit), text);
        }
    }

    #[test]
    fn every_value_is_within_its_bar() {
        for value in (-70..70).chain([i64::MIN.into(), u64::MAX.into()]) {
            let at = octave(value);
            assert!((octave_start(at)..octave_start(at + 1)).contains(&value));
        }
    }
}
