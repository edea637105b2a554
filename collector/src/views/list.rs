//! Lists the events that a rule would record.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use crate::host::Roots;
use crate::host::events::Events;
use crate::host::pmu::Pmus;
use crate::host::probes::Found;
use crate::host::tracefs::Tracefs;
use crate::perfdata::attr::kind;
use crate::plan::counters;
use crate::plan::event::{Candidate, Catalog};
use crate::plan::probes::fields;
use crate::plan::scope::Scope;
use crate::spec::generic::Generic;
use crate::spec::rule::RuleRequest;
use crate::spec::{EventSpec, Item, Kind, LogLevel, Pattern};
use crate::text::{did_you_mean, printable};
use crate::tracefmt::{Field, Format, Printer};

/// Where the events are looked up. tracefs is opened only for a tracepoint.
pub struct Host<'a> {
    pub tracefs: Option<&'a Path>,
    pub sysfs: &'a Path,
    pub procfs: &'a Path,
    /// Whose files are searched for probes.
    pub scope: &'a Scope,
}

/// One event, under the name that it is recorded as.
pub struct Entry {
    name: String,
    kind: &'static str,
    format: Option<Arc<Format>>,
    probe: Option<Probe>,
}

struct Probe {
    /// As its file calls it.
    name: String,
    /// Those that can be recorded, each with its type where that is known.
    arguments: Vec<String>,
    level: LogLevel,
    files: Vec<String>,
    sites: usize,
}

impl Probe {
    /// `found` is the probe in each file that has it.
    fn new(found: &[&Found], format: &Format) -> Self {
        let sites = || found.iter().flat_map(|found| &found.probe.sites);
        let argument = |field: &Field| {
            let all = sites().flat_map(|site| &site.arguments);
            let noted =
                all.filter(|argument| argument.name == field.name && !argument.text.is_empty());
            let size = noted
                .filter_map(|argument| Some(argument.operand.as_ref().ok()?.size))
                .max();
            let sign = if field.signed { 's' } else { 'u' };
            match size {
                _ if field.is_string() => format!("string {}", field.name),
                Some(size) => format!("{sign}{} {}", u32::from(size) * 8, field.name),
                None => field.name.clone(),
            }
        };
        Self {
            name: found[0].probe.name.clone(),
            arguments: fields::arguments(format).map(argument).collect(),
            level: found[0].level,
            files: found
                .iter()
                .filter_map(|found| Some(found.file.as_ref()?.to_string()))
                .collect(),
            sites: sites().count(),
        }
    }
}

/// What follows its event's name.
impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, " ({})", self.arguments.join(", "))?;
        if self.level != LogLevel::DEFAULT {
            write!(f, " {}", self.level)?;
        }
        Ok(())
    }
}

impl Entry {
    fn counter(name: String) -> Self {
        let (kind, format) = ("counter", None);
        Self {
            name,
            kind,
            format,
            probe: None,
        }
    }

    /// As in LTTng, a pattern with no colon may leave out the system.
    fn is_matched_by(&self, pattern: &Pattern) -> bool {
        let short = self
            .name
            .split_once(':')
            .filter(|_| !pattern.as_str().contains(':'));
        let is_probe = self
            .probe
            .as_ref()
            .is_some_and(|probe| pattern.matches(&probe.name));
        is_probe
            || pattern.matches(&self.name)
            || short.is_some_and(|(_, name)| pattern.matches(name))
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
            Item::Event(EventSpec {
                kind: Kind::Tracepoint(pattern),
                ..
            }) => {
                entries.extend(host.tracepoints(pattern)?.into_iter().map(|format| Entry {
                    name: format.full_name(),
                    kind: "tracepoint",
                    format: Some(format),
                    probe: None,
                }));
            }
            Item::Event(spec) if !spec.kind.is_counter() => {
                entries.extend(host.probes(request, item, spec)?)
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

    /// The probes of `item`, which is `spec`.
    fn probes(&self, request: &RuleRequest, item: &Item, spec: &EventSpec) -> Result<Vec<Entry>> {
        let roots = Roots {
            tracefs: self.tracefs.map(Path::to_owned),
            sysfs: self.sysfs.to_owned(),
            procfs: self.procfs.to_owned(),
        };
        let mut events = Events::new(&roots, Default::default());
        events.probes.aim(self.scope);
        events.probes.only_lists = true;
        let candidates = events.find(item, request)?;
        events
            .take_warnings()
            .iter()
            .for_each(|warning| log::warn!("{warning}"));
        ensure!(
            !candidates.is_empty(),
            "no probe matches '{}'{}; name its file as in usdt:PATH:PROVIDER:NAME, or add -p PID or -- COMMAND",
            spec.text,
            spec.kind
                .probe_pattern()
                .map_or(String::new(), |pattern| events
                    .probes
                    .catalog()
                    .suggest(pattern.as_str()))
        );
        let mut by_event: FxHashMap<&str, Vec<&Found>> = FxHashMap::default();
        for found in &events.probes.found[&spec.kind] {
            by_event.entry(&found.probe.event).or_default().push(found);
        }
        let entries = candidates
            .into_iter()
            .filter_map(|Candidate { event, .. }| {
                let format = event.format.clone()?;
                Some(Entry {
                    name: event.name.clone(),
                    kind: "probe",
                    probe: Some(Probe::new(by_event.get(&*format.full_name())?, &format)),
                    format: Some(format),
                })
            });
        Ok(entries.collect())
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
        let probe = entry.probe.as_ref().map_or(String::new(), Probe::to_string);
        lines.push(format!("{}{probe}", printable(entry.name.as_bytes())));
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
        if let Some(probe) = &entry.probe {
            value["probe"] = json!(probe.name);
            value["arguments"] = json!(probe.arguments);
            value["level"] = json!(probe.level.to_string());
            value["files"] = json!(probe.files);
            value["sites"] = json!(probe.sites);
        }
        if let Some(format) = entry.format.as_ref().filter(|_| fields) {
            value["fields"] = entry.fields().map(field).collect();
            value["fallback"] = json!(Printer::new(format).fallback_reason());
        }
        value
    };
    entries.iter().map(describe).collect()
}
