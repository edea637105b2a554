//! Lists the events that a rule would record.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

use crate::host::pmu::Pmus;
use crate::host::tracefs::Tracefs;
use crate::perfdata::attr::kind;
use crate::plan::counters;
use crate::spec::generic::Generic;
use crate::spec::rule::RuleRequest;
use crate::spec::{Item, Kind, Pattern};
use crate::text::{did_you_mean, printable};
use crate::tracefmt::{Field, Format, Printer};

/// Where the events are looked up. tracefs is opened only for a tracepoint.
pub struct Host<'a> {
    pub tracefs: Option<&'a Path>,
    pub sysfs: &'a Path,
    pub procfs: &'a Path,
}

/// One event, under a name that `-e` takes.
pub struct Entry {
    name: String,
    kind: &'static str,
    format: Option<Arc<Format>>,
}

impl Entry {
    fn counter(name: String) -> Self {
        let (kind, format) = ("counter", None);
        Self { name, kind, format }
    }

    /// As in LTTng, a pattern with no colon may leave out the system.
    fn is_matched_by(&self, pattern: &Pattern) -> bool {
        let short = self
            .name
            .split_once(':')
            .filter(|_| !pattern.as_str().contains(':'));
        pattern.matches(&self.name) || short.is_some_and(|(_, name)| pattern.matches(name))
    }

    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.format.iter().flat_map(|format| format.own_fields())
    }
}

/// The events of `request`, in its order, without those that it excludes. `all_counters`
/// puts every named counter before them.
pub fn select(request: &RuleRequest, all_counters: bool, host: &Host) -> Result<Vec<Entry>> {
    let mut exclusions: Vec<&Pattern> = request.exclusions.iter().collect();
    let mut entries = match all_counters {
        true => named_counters(&Pmus::load(host.sysfs)?),
        false => Vec::new(),
    };
    for item in &request.items {
        match item {
            Item::Exclude(pattern) => exclusions.push(pattern),
            Item::Event(event) if !event.kind.is_counter() => {
                let Kind::Tracepoint(pattern) = &event.kind else {
                    bail!(
                        "{}: only tracepoints and counters can be listed",
                        event.text
                    );
                };
                entries.extend(host.tracepoints(pattern)?.into_iter().map(|format| Entry {
                    name: format.full_name(),
                    kind: "tracepoint",
                    format: Some(format),
                }));
            }
            _ => entries.extend(host.counters(request, item)?),
        }
    }
    for pattern in &exclusions {
        if !entries.iter().any(|entry| entry.is_matched_by(pattern)) {
            log::warn!("the exclusion '{pattern}' matches no event of its rule");
        }
    }
    let mut seen = FxHashSet::default();
    entries.retain(|entry| {
        !exclusions
            .iter()
            .any(|pattern| entry.is_matched_by(pattern))
            && seen.insert(entry.name.clone())
    });
    ensure!(
        !entries.is_empty(),
        "the exclusions leave nothing; narrow them, or name more events"
    );
    Ok(entries)
}

impl Host<'_> {
    fn tracepoints(&self, pattern: &Pattern) -> Result<Vec<Arc<Format>>> {
        let tracefs = Tracefs::open(self.tracefs, self.procfs)?;
        let names = tracefs.names()?;
        let matching = names.iter().filter(|name| pattern.matches(name));
        let formats = matching
            .map(|name| tracefs.format(name))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            !formats.is_empty(),
            "no tracepoint matches '{pattern}'{}",
            did_you_mean(pattern.as_str(), names.iter().map(String::as_str))
        );
        Ok(formats)
    }

    /// What the planner makes of one counter or group of `request`.
    fn counters(&self, request: &RuleRequest, item: &Item) -> Result<Vec<Entry>> {
        let items = vec![item.clone()];
        let alone = RuleRequest {
            items,
            exclusions: Vec::new(),
            ..request.clone()
        };
        let tracepoints = |pattern: &Pattern| self.tracepoints(pattern);
        let pmus = Pmus::load(self.sysfs)?;
        let plan = counters::Plan::new(&[alone], &pmus, &tracepoints, Default::default())?;
        let entries = plan.counters().map(|counter| Entry {
            format: counter.format().cloned(),
            ..Entry::counter(counter.name.clone())
        });
        Ok(entries.collect())
    }
}

/// Every counter that has a name here. The generic hardware ones need a CPU with a PMU.
fn named_counters(pmus: &Pmus) -> Vec<Entry> {
    let hardware = pmus.cores().next().is_some();
    let generic = Generic::all().into_iter();
    let generic = generic.filter(|(_, event)| hardware || event.kind == kind::SOFTWARE);
    let aliases = pmus.all.iter().flat_map(|pmu| {
        let names = pmu.aliases.keys();
        names.map(|alias| format!("{}/{alias}/", pmu.name))
    });
    let names = generic.map(|(name, _)| name).chain(aliases);
    names.map(Entry::counter).collect()
}

/// One name a line, with its `fields` indented under it.
pub fn text(entries: &[Entry], fields: bool) -> String {
    let mut lines = Vec::new();
    for entry in entries {
        lines.push(printable(entry.name.as_bytes()).into_owned());
        for Field { name, c_type, .. } in entry.fields().filter(|_| fields) {
            lines.push(format!("    {name:<23} {}", printable(c_type.as_bytes())));
        }
    }
    lines.join("\n")
}

pub fn json(entries: &[Entry], fields: bool) -> Value {
    let field = |field: &Field| {
        json!({
            "name": field.name,
            "type": field.c_type,
            "offset": field.offset,
            "size": field.size,
            "signed": field.signed,
        })
    };
    let describe = |entry: &Entry| {
        let mut value = json!({"name": entry.name, "kind": entry.kind});
        if let Some(format) = entry.format.as_ref().filter(|_| fields) {
            value["fields"] = entry.fields().map(field).collect();
            value["fallback"] = json!(Printer::new(format).fallback_reason());
        }
        value
    };
    entries.iter().map(describe).collect()
}
