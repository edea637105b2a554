//! The functions that a pattern selects, in a file or in the kernel.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};

use super::functions::{DemangledName, EntryOrReturn, FunctionTable};
use super::names::OtherNames;
use super::{MatchedProbe, Probe, ProbedFile};
use crate::spec::{LogLevel, Pattern};
use crate::text::{nearest, suggest};

/// Names that are this much longer than a pattern are no help, and slow to compare with it.
const LONGEST_SURPLUS: usize = 100;

pub fn in_kernel(
    functions: &Arc<FunctionTable>,
    pattern: &Pattern,
    edge: EntryOrReturn,
) -> Result<Vec<MatchedProbe>> {
    let found = matching(functions, None, pattern, edge);
    match found.is_empty() {
        true => Err(none_in("the kernel", &[functions], pattern)),
        false => Ok(found),
    }
}

/// A pattern that matches one of the file's `own` symbols means only those. For any other,
/// `others` reads the remaining names.
pub fn in_file<'a>(
    file: &Arc<ProbedFile>,
    own: &Arc<FunctionTable>,
    others: impl FnOnce() -> Result<&'a OtherNames>,
    pattern: &Pattern,
    edge: EntryOrReturn,
) -> Result<Vec<MatchedProbe>> {
    let select = |table| Some(matching(table, Some(file), pattern, edge)).filter(|f| !f.is_empty());
    if let Some(found) = select(own) {
        return Ok(found);
    }
    let others = others()?;
    if let Some(address) = address(pattern) {
        let probe = others.probe_at(file, pattern.as_str(), address, edge)?;
        return Ok(vec![found(probe, Some(file), edge)]);
    }
    let tables = Vec::from_iter(others.tables(pattern, edge));
    if let Some(found) = tables.iter().copied().find_map(select) {
        return Ok(found);
    }
    ensure!(
        !others.has_label(pattern),
        "{pattern} in {file} is a label or a cold part, which may have no return address; use \
         uprobe: instead"
    );
    Err(none_in(&file.to_string(), &tables, pattern))
}

fn address(pattern: &Pattern) -> Option<u64> {
    u64::from_str_radix(pattern.as_str().strip_prefix("0x")?, 16).ok()
}

fn found(probe: Probe, file: Option<&Arc<ProbedFile>>, edge: EntryOrReturn) -> MatchedProbe {
    MatchedProbe {
        probe,
        file: file.cloned(),
        demangled: None,
        on_return: edge == EntryOrReturn::Return,
        level: LogLevel::DEFAULT,
    }
}

fn matching(
    table: &Arc<FunctionTable>,
    file: Option<&Arc<ProbedFile>>,
    pattern: &Pattern,
    edge: EntryOrReturn,
) -> Vec<MatchedProbe> {
    let mut named = Vec::from_iter(table.names().filter(|name| pattern.matches(name)));
    // Aliases of one function would each record every call, so only the simplest name is kept.
    named.sort_by_key(|name| (name.starts_with('_'), name.len()));
    let all = named.into_iter().filter_map(|name| {
        Some(MatchedProbe {
            demangled: DemangledName::of(name, table).map(Arc::new),
            ..found(table.probe(name, edge)?, file, edge)
        })
    });
    let mut seen = BTreeSet::new();
    let places = |found: &MatchedProbe| {
        Vec::from_iter(found.probe.sites.iter().map(|site| site.location.clone()))
    };
    all.filter(|found| seen.insert(places(found))).collect()
}

/// Why `pattern` selects nothing in the `tables` of `owner`.
fn none_in(owner: &str, tables: &[&Arc<FunctionTable>], pattern: &Pattern) -> Error {
    if let Some(why) = tables.iter().find_map(|table| table.ifuncs_in(pattern)) {
        return anyhow!("cannot probe {pattern} in {owner}: {why}");
    }
    let hint = match tables[0].names().next() {
        Some(_) => suggestion(tables, pattern.as_str().trim_matches(['"', '\''])),
        None => "; it is stripped of its symbols, so install its debug file or give an address. A \
                 file from debuginfod serves once `report` has fetched it, if DEBUGINFOD_URLS is set \
                 here too (sudo unsets it)"
            .into(),
    };
    anyhow!("{owner} has no function {pattern} that can be probed{hint}")
}

fn suggestion(tables: &[&Arc<FunctionTable>], wrong: &str) -> String {
    let names = || tables.iter().flat_map(|table| table.names());
    let has_parameters = |name: &&str| wrong.strip_prefix(name).is_some_and(|s| s.starts_with('('));
    if let Some(name) = names().filter(has_parameters).max_by_key(|name| name.len()) {
        return format!("; names have no parameters{}", suggest(&[quoted(name)]));
    }
    let short = names().filter(|name| name.len() <= wrong.len() + LONGEST_SURPLUS);
    let mut near = nearest(wrong, short);
    if let Some(scope_end) = wrong.rfind("::") {
        // The same function in another class or namespace.
        let others = names().filter(|name| name.ends_with(&wrong[scope_end..]));
        near.extend(Vec::from_iter(
            others.filter(|name| !near.contains(name)).take(3),
        ));
    }
    suggest(&Vec::from_iter(near.into_iter().map(quoted)))
}

/// `name` as an event must have it.
fn quoted(name: &str) -> String {
    if name.contains('"') {
        format!("'{name}'")
    } else if name.contains([' ', ',', '{', '}', '*', '?', '[', '\\', '\'']) {
        format!("\"{name}\"")
    } else {
        name.to_owned()
    }
}
