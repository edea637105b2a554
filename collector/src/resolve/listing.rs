//! Finds the events that a rule would record, for `list`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::host::HostRoots;
use crate::host::pmu::Pmus;
use crate::host::vendor_events::VendorEvent;
use crate::perfdata::Attr;
use crate::perfdata::attr::kind;
use crate::plan::counters::why_no_vendor_events;
use crate::plan::event::{Event, EventCatalog, EventSource, MatchedEvent};
use crate::plan::probes::fields;
use crate::plan::rule::{Rule, RuleOrigin};
use crate::plan::rules::Rules;
use crate::plan::scope::Scope;
use crate::probes::MatchedProbe;
use crate::resolve::catalog::HostCatalog;
use crate::spec::generic::GenericEvent;
use crate::spec::rule::RuleRequest;
use crate::spec::{EventKind, EventListItem, EventSpec, LogLevel, parse_events};
use crate::tracefmt::{Field, Format};

/// One event, under the name that it is recorded as.
pub struct ListedEvent {
    pub name: String,
    pub kind: &'static str,
    pub format: Option<Arc<Format>>,
    pub probe: Option<ListedProbe>,
    pub vendor: Option<VendorEvent>,
}

pub struct ListedProbe {
    /// As its file calls it.
    pub name: String,
    /// What `report` calls its function, if its event's name does not say so.
    pub function: Option<String>,
    /// Those that can be recorded, each with its type where that is known.
    pub arguments: Vec<String>,
    pub level: LogLevel,
    pub files: Vec<String>,
    pub sites: usize,
}

impl ListedProbe {
    /// `found` is the probe in each file that has it.
    fn new(found: &[&MatchedProbe], format: &Format) -> Self {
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
        let (probe, demangled) = (&found[0].probe, &found[0].demangled);
        let function = demangled.as_ref().map_or(&probe.name, |own| &own.name);
        let is_plain = probe.event.starts_with("sdt_") || format.name.starts_with(function);
        Self {
            name: probe.name.clone(),
            function: (!is_plain).then(|| function.clone()),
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

impl ListedEvent {
    /// `probes` holds the places of each probe, by the name of its event.
    fn new(event: &Event, probes: &FxHashMap<&str, Vec<&MatchedProbe>>) -> Self {
        let probe = event.format.as_ref().and_then(|format| {
            let found = probes.get(&*format.full_name())?;
            Some(ListedProbe::new(found, format))
        });
        Self {
            name: event.name.clone(),
            kind: match (&probe, &event.format) {
                _ if event.span.is_some() => "span",
                (Some(_), _) => "probe",
                (_, Some(_)) => "tracepoint",
                _ => "counter",
            },
            format: event.format.clone(),
            probe,
            vendor: None,
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> {
        self.format.iter().flat_map(|format| format.own_fields())
    }
}

/// The recorder's catalog, in which a probe must be there now and not only later.
struct ExistingProbesCatalog {
    events: HostCatalog,
    /// Whether every counter comes before the events of the rule, which are then all tracepoints.
    all_counters: bool,
}

impl ExistingProbesCatalog {
    /// The counters that `wanted` picks by their class and name.
    fn counters(&self, wanted: impl Fn(&str, &str) -> bool) -> Result<Vec<MatchedEvent>> {
        let all = named_counters(&self.events.pmus()?).into_iter();
        let picked = all.filter(|(class, name)| wanted(class, name));
        Ok(picked.map(|(_, name)| counter(name)).collect())
    }

    /// The vendor events that have `part` in their names.
    fn vendor_events(&self, part: &str) -> Result<Vec<MatchedEvent>> {
        let (pmus, part) = (self.events.pmus()?, part.to_ascii_lowercase());
        let names = pmus.countable_vendor_events()?.into_iter();
        let picked = names.filter(|name| name.contains(&part));
        Ok(picked.map(|name| counter(name.to_owned())).collect())
    }

    fn tracepoints(
        &mut self,
        pattern: &str,
        spec: &EventSpec,
        rule: &RuleRequest,
    ) -> Result<Vec<MatchedEvent>> {
        let kind = EventKind::Tracepoint(pattern.parse()?);
        self.events.find(
            &EventListItem::Event(EventSpec {
                kind,
                ..spec.clone()
            }),
            rule,
        )
    }

    fn spans(&mut self, rule: &RuleRequest) -> Result<Vec<MatchedEvent>> {
        self.events.find(&parse_events("span:*")?[0], rule)
    }

    /// As in perf, a bare word is a class of events, or else an event or a part of names.
    fn by_word(
        &mut self,
        word: &str,
        spec: &EventSpec,
        rule: &RuleRequest,
    ) -> Result<Vec<MatchedEvent>> {
        let class = match word {
            "tracepoint" => return self.tracepoints("*:*", spec, rule),
            "span" => return self.spans(rule),
            "vendor" => {
                if let Some(why) = why_no_vendor_events(&self.events.pmus()?) {
                    log::warn!("{why}");
                }
                return self.vendor_events("");
            }
            "hw" | "hardware" => "hw",
            "sw" | "software" => "sw",
            "cache" | "hwcache" => "cache",
            "pmu" => "pmu",
            _ => {
                return self
                    .events
                    .find(&EventListItem::Event(spec.clone()), rule)
                    .or_else(|error| {
                        let mut found = self.counters(|_, name| name.contains(word))?;
                        found.extend(
                            self.tracepoints(&format!("*{word}*"), spec, rule)
                                .unwrap_or_default(),
                        );
                        if found.is_empty() {
                            found = self.vendor_events(word)?;
                        }
                        if found.is_empty() {
                            Err(error)
                        } else {
                            Ok(found)
                        }
                    });
            }
        };
        self.counters(|own, _| own == class)
    }
}

impl EventCatalog for ExistingProbesCatalog {
    fn find(&mut self, item: &EventListItem, rule: &RuleRequest) -> Result<Vec<MatchedEvent>> {
        if self.all_counters {
            let mut all = self.counters(|_, _| true)?;
            all.extend(self.vendor_events("")?);
            match self.events.find(item, rule) {
                Ok(tracepoints) => all.extend(
                    tracepoints
                        .into_iter()
                        .chain(self.spans(rule).unwrap_or_default()),
                ),
                Err(error) => log::warn!("tracepoints are left out: {error:#}"),
            }
            return Ok(all);
        }
        if let EventListItem::Event(spec) = item
            && let EventKind::Named(word) = &spec.kind
        {
            return self.by_word(word, spec, rule);
        }
        let found = self.events.find(item, rule)?;
        if let EventListItem::Event(spec) = item
            && let Some(pattern) = spec.kind.probe_pattern()
        {
            ensure!(
                !found.is_empty(),
                "no probe matches '{}'{}; name its file as in usdt:PATH:PROVIDER:NAME, or add -p PID or -- COMMAND",
                spec.text,
                self.events.probes.files().suggest(pattern.as_str())
            );
        }
        Ok(found)
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.events.take_warnings()
    }

    fn take_stale(&mut self) -> bool {
        self.events.take_stale()
    }
}

/// A counter of which only the name is needed.
fn counter(name: String) -> MatchedEvent {
    let event = Event::new(name, EventSource::Sampling, Attr::new(0, 0));
    MatchedEvent {
        event: event.into(),
        period: 1,
        rate: None,
        by_name: false,
    }
}

/// The events that the planner admits for `request`, in its order. `all_counters` puts every named
/// counter before them. Probes are looked for in the files of `scope`.
pub fn select(
    request: RuleRequest,
    all_counters: bool,
    roots: &HostRoots,
    scope: &Scope,
) -> Result<Vec<ListedEvent>> {
    let mut catalog = ExistingProbesCatalog {
        events: HostCatalog::of_recording(roots, Default::default(), scope),
        all_counters,
    };
    catalog.events.probes.only_lists = true;
    let mut rules = Rules::new(true);
    rules.replace(RuleOrigin::Start, &[request], &mut catalog)?;
    for warning in rules.take_warnings() {
        log::warn!("{warning}");
    }
    let mut probes: FxHashMap<&str, Vec<&MatchedProbe>> = FxHashMap::default();
    for found in catalog.events.probes.found.values().flatten() {
        let places = probes.entry(&found.probe.event).or_default();
        // Two patterns may have found the same one.
        let file = |found: &MatchedProbe| found.file.as_ref().map(ToString::to_string);
        if places.iter().all(|place| file(place) != file(found)) {
            places.push(found);
        }
    }
    let admitted = || rules.iter().flat_map(Rule::admitted).map(|it| &it.event);
    let is_counter = |event: &Arc<Event>| event.source == EventSource::Sampling;
    let pmus = match admitted().any(is_counter) {
        true => catalog.events.pmus()?,
        false => Pmus::default(),
    };
    let tables = pmus.vendor_tables()?;
    let entry = |event: &Arc<Event>| {
        let name = event.alias.as_ref().unwrap_or(&event.name);
        ListedEvent {
            vendor: tables.iter().find_map(|table| table.get(name)).cloned(),
            ..ListedEvent::new(event, &probes)
        }
    };
    Ok(admitted().map(entry).collect())
}

/// Every counter that has a name here, after its class. The generic hardware ones need a CPU with a PMU.
fn named_counters(pmus: &Pmus) -> Vec<(&'static str, String)> {
    let hardware = pmus.cores().next().is_some();
    let generic = GenericEvent::all().into_iter();
    let generic = generic.filter(|(_, event)| hardware || event.kind == kind::SOFTWARE);
    let aliases = pmus.all.iter().flat_map(|pmu| {
        let names = pmu.aliases.keys();
        names.map(|alias| ("pmu", format!("{}/{alias}/", pmu.name)))
    });
    let class = |event: GenericEvent| match event.kind {
        kind::SOFTWARE => "sw",
        kind::HW_CACHE => "cache",
        _ => "hw",
    };
    generic
        .map(|(name, event)| (class(event), name))
        .chain(aliases)
        .collect()
}
