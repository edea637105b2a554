//! The tables as text. As in a report, every line that is no row starts with `#`.

use std::io::{self, Write};

use super::DiffOptions;
use super::rows::{DiffRow, DiffTable};
use crate::profile::Weight;
use crate::views::report::OutputStyle;

const MODULE_HEADING: &str = "Shared Object";
/// A longer name, as of a BPF program, moves the symbol of its own row alone.
const MAX_MODULE_WIDTH: usize = 40;

pub fn print(out: &mut impl Write, tables: &[DiffTable], options: &DiffOptions) -> io::Result<()> {
    for table in tables {
        heading(out, table, options)?;
        let modules: Vec<String> = table.rows.iter().map(modules).collect();
        let widths = modules.iter().map(|it| it.chars().count());
        let width = widths.filter(|&width| width <= MAX_MODULE_WIDTH).max();
        let width = width.unwrap_or(0).max(MODULE_HEADING.len());
        writeln!(
            out,
            "#    Old      New   Change     Noise  {MODULE_HEADING:width$}  Symbol"
        )?;
        for (row, modules) in table.rows.iter().zip(modules) {
            let [old, new] = [0, 1].map(|side| match row.sums[side].weight.samples {
                0 => "-".into(),
                _ => format!("{:.1}%", row.share.shares[side]),
            });
            let (change, significant) = (row.share.change(), row.share.is_significant());
            let (colour, plain) = match options.style == OutputStyle::Coloured {
                true if !significant => ("\x1b[2m", "\x1b[0m"),
                true if change > 0.0 => ("\x1b[31m", "\x1b[0m"),
                true => ("\x1b[34m", "\x1b[0m"),
                false => ("", ""),
            };
            let mark = if significant { ' ' } else { '~' };
            let level = if row.function.kernel { 'k' } else { '.' };
            writeln!(
                out,
                "{old:>8} {new:>8} {colour}{change:>+7.1}% {mark}{plain} {:>6.1}%  {modules:width$}  [{level}] {}",
                row.share.noise, row.function.name
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn heading(out: &mut impl Write, table: &DiffTable, options: &DiffOptions) -> io::Result<()> {
    for (side, label) in ["Old", "New"].iter().enumerate() {
        let (event, Weight { period, samples }) = (&table.events[side], table.totals[side].weight);
        let unit = if table.of_spans { " ns" } else { "" };
        writeln!(
            out,
            "# {label}: {samples} samples of '{event}', with a total period of {period}{unit}"
        )?;
    }
    let of = match options.children {
        true => "with its children",
        false => "by itself",
    };
    writeln!(
        out,
        "# Each function's share of its recording, {of}. ~ marks a change within sampling noise."
    )?;
    if !table.has_significant_change {
        writeln!(out, "# No significant change.")?;
    }
    writeln!(out, "#")
}

/// Two names are usually those of the two builds.
fn modules(row: &DiffRow) -> String {
    let names: Vec<&str> = row.function.modules.iter().map(String::as_str).collect();
    match names[..] {
        [first, _, _, ..] => format!("{first} and {} more", names.len() - 1),
        _ => names.join(", "),
    }
}
