//! The tables as one JSON object. `docs/report.md` describes it.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::graph::{GraphKind, GraphPrinter};
use super::input::ReportInput;
use super::rows::{ReportRow, ReportTable};
use super::{HeaderMode, ReportOptions, header};
use crate::perfdata::Reader;
use crate::profile::{KeyValue, ProfileUnit, SortKey, percent};
use crate::text::harmless_json;

pub fn print(
    out: &mut impl Write,
    reader: &Reader,
    input: &ReportInput,
    tables: &[ReportTable],
    options: &ReportOptions,
) -> io::Result<()> {
    let (mut warnings, symbols) = (reader.warnings(), &input.profile.symbols);
    let problems = symbols
        .modules()
        .filter_map(|id| symbols.module(id).problem());
    warnings.extend(problems.map(ToString::to_string));
    write!(out, r#"{{"lost":{},"#, reader.losses().total())?;
    write!(out, r#""warnings":{},"#, harmless_json(json!(warnings)))?;
    if options.header == HeaderMode::With {
        write!(out, r#""header":{},"#, harmless_json(header::json(reader)))?;
    }
    // Rows are written one at a time: as values, they would take many times the profile's memory.
    write!(out, r#""tables":["#)?;
    for (index, table) in tables.iter().enumerate() {
        let events = table.events.iter().map(|&(event, total)| {
            let name = &reader.events()[event].name;
            json!({"name": name, "samples": total.samples, "period": total.period})
        });
        let events = harmless_json(Value::from_iter(events));
        write!(out, r#"{}{{"events":{events},"rows":["#, comma(index))?;
        let graphs = table.graphs(input, options);
        for (index, row) in table.rows.iter().enumerate() {
            let mut object = describe(row, table, input, &graphs);
            if options.unit == ProfileUnit::Branches {
                object["mispredicted"] = row.mispredicted.into();
            }
            let row = harmless_json(object);
            write!(out, "{}\n{row}", comma(index))?;
        }
        write!(out, "]}}")?;
    }
    writeln!(out, "]}}")
}

fn comma(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}

fn describe(
    row: &ReportRow,
    table: &ReportTable,
    input: &ReportInput,
    graphs: &GraphPrinter,
) -> Value {
    let mut object = Map::new();
    for &index in &table.shown {
        add_cell(
            &mut object,
            &input.keys[index],
            &input.profile.values[row.cells[index]],
        );
    }
    let mut object = Value::Object(object);
    let figures = |of: &dyn Fn(usize, u64) -> Value| -> Value {
        let totals = table.events.iter().map(|(_, total)| total.period);
        totals
            .enumerate()
            .map(|(column, total)| of(column, total))
            .collect()
    };
    object["percent"] = figures(&|column, total| percent(row.own[column].period, total).into());
    object["samples"] = figures(&|column, _| row.own[column].samples.into());
    object["period"] = figures(&|column, _| row.own[column].period.into());
    if input.children {
        object["children_percent"] = figures(&|c, total| percent(row.children[c], total).into());
        object["children_period"] = figures(&|column, _| row.children[column].into());
    }
    if table.of_spans {
        object["unfinished"] = row.unfinished.into();
    }
    if graphs.options.shape != GraphKind::None && !row.paths.is_empty() {
        let stacks = graphs.distinct(row.paths.clone()).into_iter().map(|path| {
            let frames =
                Value::from_iter(path.frames.iter().map(|&f| input.profile.values.frame(f)));
            json!({"frames": frames, "samples": path.samples, "period": path.period})
        });
        object["stacks"] = stacks.collect();
    }
    object
}

fn add_cell(object: &mut Map<String, Value>, key: &SortKey, cell: &KeyValue) {
    let value = match cell {
        KeyValue::Absent => Value::Null,
        &KeyValue::Number(number) => {
            i64::try_from(number).map_or(json!(number as u64), Value::from)
        }
        &KeyValue::Pointer(address) => address.into(),
        &KeyValue::Cpu(cpu) => cpu.into(),
        KeyValue::Text(text) => text.as_str().into(),
        KeyValue::Task { id, comm } => {
            object.entry("comm").or_insert(comm.as_str().into());
            (*id).into()
        }
        KeyValue::Function(function) => {
            // The ends of a branch, and data, each have a flag of their own.
            let flag = match key {
                SortKey::BranchMemory(_) => format!("{}_kernel", key.labels().0),
                _ => "kernel".into(),
            };
            object.insert(flag, function.kernel.into());
            function.frame().into()
        }
    };
    // A field has an object of its own, since it may be called `period` or `comm`.
    match key {
        SortKey::Field(name) => object.entry("fields").or_insert(json!({}))[name] = value,
        _ => _ = object.insert(key.labels().0.into(), value),
    }
}
