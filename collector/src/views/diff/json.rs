//! The tables as one JSON object. `docs/diff.md` describes it.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::DiffOptions;
use super::rows::{DiffRow, DiffTable};
use crate::perfdata::Reader;
use crate::text::harmless_json;

pub fn print(
    out: &mut impl Write,
    readers: &[Reader; 2],
    tables: &[DiffTable],
    options: &DiffOptions,
) -> io::Result<()> {
    let [old, new] = (readers.each_ref())
        .map(|reader| json!({"lost": reader.losses().total(), "warnings": reader.warnings()}));
    let tables = Value::from_iter(tables.iter().map(table));
    let all = json!({"children": options.children, "old": old, "new": new, "tables": tables});
    writeln!(out, "{}", harmless_json(all))
}

fn table(table: &DiffTable) -> Value {
    let [old, new] = [0, 1].map(|side| {
        let total = table.totals[side].weight;
        json!({"event": table.events[side], "samples": total.samples, "period": total.period})
    });
    json!({"old": old, "new": new, "rows": Value::from_iter(table.rows.iter().map(row))})
}

fn row(row: &DiffRow) -> Value {
    let [old, new] = [0, 1].map(|side| {
        let (percent, sum) = (row.share.shares[side], row.sums[side].weight);
        json!({"percent": percent, "samples": sum.samples, "period": sum.period})
    });
    json!({
        "symbol": row.function.name,
        "kernel": row.function.kernel,
        "dsos": row.function.modules,
        "old": old,
        "new": new,
        "change": row.share.change(),
        "noise": row.share.noise,
        "significant": row.share.is_significant(),
    })
}
