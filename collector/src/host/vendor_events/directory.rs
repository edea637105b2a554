//! A directory of `--event-dir`: one CPU's JSON files, or a tree whose `mapfile.csv` says which are whose.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::cpuid::CpuId;
use super::event::EventsByName;
use super::json::{EventFile, JsonEntry, read_text};
use crate::text::printable;

const MAP_FILE: &str = "mapfile.csv";

/// The events of `cpuid` on its core PMU `pmu`.
pub(super) fn read(directory: &Path, cpuid: &CpuId, pmu: Option<&str>) -> Result<EventsByName> {
    let is_tree = directory.join(MAP_FILE).exists();
    let files = match is_tree {
        true => read_all(mapped_files(directory, cpuid, pmu)?)?,
        false => read_all(json_files(directory)?)?,
    };
    let standard = standard_events(directory, &files)?;
    let mut events = EventsByName::new();
    let mut origins = BTreeMap::new();
    for file in &files {
        for (written, entry) in named_events(file, &standard)? {
            let name = written.trim().to_ascii_lowercase();
            let is_word = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
            if name.is_empty() || !name.chars().all(is_word) {
                return Err(file.fault(&written, "a name is letters, digits, '_', '.' and '-'"));
            }
            let no_code = || file.fault(&written, "it has no \"EventCode\"");
            let mut event = entry.event(&name).ok_or_else(no_code)?;
            match entry.unit.as_deref() {
                None | Some("cpu" | "default_core") => {}
                Some(unit) if unit.starts_with("cpu_") && Some(unit) != pmu => continue,
                Some(unit) if Some(unit) == pmu => {}
                // One of the core's may have the same name.
                Some(_) if events.contains_key(&name) => continue,
                Some(unit) => {
                    event.terms = Err(format!(
                        "it is an event of the unit {}, and only those of the cores have names; write its fields, as in PMU/event=N,umask=N/",
                        printable(unit.as_bytes())
                    ));
                }
            }
            let other = origins.insert(name.clone(), &file.path);
            let old = events.get(&name).map(|old| &old.terms);
            if let Some(other) = other.filter(|&other| !is_tree && *other != file.path)
                && old.is_some_and(|old| old.is_ok() && *old != event.terms)
            {
                let message = format!(
                    "{} gives it another code; keep only one kind of core's files, or add a {MAP_FILE}",
                    other.display()
                );
                return Err(file.fault(&written, message));
            }
            events.insert(name, event);
        }
    }
    ensure!(
        is_tree || !events.is_empty(),
        "{} has no {MAP_FILE}, and no *.json with events of this CPU's cores; give --event-dir a directory with lists such as [{{\"EventName\": \"A.B\", \"EventCode\": \"0x51\"}}]",
        directory.display()
    );
    Ok(events)
}

fn read_all(paths: Vec<PathBuf>) -> Result<Vec<EventFile>> {
    paths.iter().map(|path| EventFile::read(path)).collect()
}

/// Sorted, and without the hidden files that editors and archives leave.
fn json_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let list = || {
        let entries = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
        entries.collect::<std::io::Result<Vec<_>>>()
    };
    let mut names =
        list().with_context(|| format!("cannot list the events in {}", directory.display()))?;
    names.retain(|name| {
        let name = name.as_encoded_bytes().to_ascii_lowercase();
        name.ends_with(b".json") && !name.starts_with(b".")
    });
    names.sort();
    Ok(names.iter().map(|name| directory.join(name)).collect())
}

/// A row is `CPUID,VERSION,PATH,TYPE`. Intel's go on with a hybrid CPU's core type, model and role, and
/// give a file each; perf's give a directory. The first pattern that matches decides.
fn mapped_files(root: &Path, cpuid: &CpuId, pmu: Option<&str>) -> Result<Vec<PathBuf>> {
    let map = root.join(MAP_FILE);
    let text = read_text(&map)?;
    let (mut files, mut chosen) = (Vec::new(), None);
    for (number, line) in (1..).zip(text.lines()) {
        let at = || format!("{}:{number}", map.display());
        let row = line.split(',').map(|field| field.trim().trim_matches('"'));
        let row: Vec<&str> = row.collect();
        if row.iter().all(|field| field.is_empty()) || row[0].starts_with('#') {
            continue;
        }
        ensure!(row.len() >= 4, "{}: expected CPUID,VERSION,PATH,TYPE", at());
        let matches = match chosen {
            Some(pattern) => pattern == row[0],
            None => cpuid.matches(row[0]).with_context(at)?,
        };
        if !matches {
            continue;
        }
        chosen = Some(row[0]);
        let is_wanted = match (row[3], row.get(6).copied()) {
            ("core", _) => true,
            ("hybridcore", Some("Core")) => pmu != Some("cpu_atom") && pmu != Some("cpu_lowpower"),
            ("hybridcore", Some("Atom")) => pmu == Some("cpu_atom"),
            ("hybridcore", Some("LowPower_Atom")) => pmu == Some("cpu_lowpower"),
            _ => false,
        };
        let path = root.join(row[2].trim_start_matches('/'));
        if is_wanted && path.is_dir() {
            files.extend(json_files(&path).with_context(at)?);
        } else if is_wanted {
            ensure!(path.exists(), "{}: there is no {}", at(), path.display());
            files.push(path);
        }
    }
    if chosen.is_none() {
        log::warn!("{} has no row for this CPU, {cpuid}", map.display());
    }
    Ok(files)
}

/// What `ArchStdEvent` can name, in lower case. perf's tree keeps those beside its `mapfile.csv`, one or two
/// levels above a CPU's files.
fn standard_events(directory: &Path, files: &[EventFile]) -> Result<BTreeMap<String, JsonEntry>> {
    let mut entries = files.iter().flat_map(|file| &file.entries);
    if entries.all(|entry| entry.arch_std_event.is_none()) {
        return Ok(BTreeMap::new());
    }
    let roots = [".", "..", "../.."].map(|up| directory.join(up));
    let root = roots.iter().find(|root| root.join(MAP_FILE).exists());
    let shared = read_all(root.map_or(Ok(Vec::new()), |root| json_files(root))?)?;
    let named = |entry: &JsonEntry| {
        let name = entry.event_name.as_ref().or(entry.metric_name.as_ref())?;
        Some((name.to_ascii_lowercase(), entry.clone()))
    };
    let entries = files.iter().chain(&shared).flat_map(|file| &file.entries);
    let own = entries.filter(|entry| entry.arch_std_event.is_none());
    Ok(own.filter_map(named).collect())
}

/// The entries that are events, each with its name as it was written.
fn named_events(
    file: &EventFile,
    standard: &BTreeMap<String, JsonEntry>,
) -> Result<Vec<(String, JsonEntry)>> {
    let mut events = Vec::new();
    for entry in (file.entries.iter()).filter(|entry| entry.metric_expr.is_none()) {
        let entry = match &entry.arch_std_event {
            None => entry.clone(),
            Some(name) => {
                entry.over(standard.get(&name.to_ascii_lowercase()).ok_or_else(|| {
                    let advice = "no file defines it; give --event-dir the whole of arch/arm64";
                    file.fault(name, advice)
                })?)
            }
        };
        // Intel keeps old names such as `OFFCORE_RESPONSE:request=…`, which no `-e` can spell.
        let name = entry.event_name.clone().filter(|name| !name.contains(':'));
        events.extend(name.map(|name| (name, entry)));
    }
    Ok(events)
}
