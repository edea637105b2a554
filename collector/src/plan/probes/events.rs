//! Gives each probe an event, with one format however many rules and files it is in.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::fields;
use crate::plan::event::{Event, EventDefaults, EventSource, MatchedEvent};
use crate::plan::probe_selector::ProbeSelector;
use crate::plan::recording::RecordingPlan;
use crate::probes::{InodeId, MatchedProbe, ProbeLocation, ProbeSite};
use crate::spec::{CallGraph, EventSpec, Pattern};
use crate::tracefmt::Format;

/// Format ids count down from the top, so they stay clear of those that the kernel gives out.
const LOWEST_ID: u16 = 1 << 14;

#[derive(Debug, Default)]
pub struct ProbeFormats {
    ids: HashMap<String, u16>,
    /// The formats that the output has. They can no longer change.
    fixed: HashMap<String, Arc<Format>>,
    drafts: HashMap<String, PendingFormat>,
    /// Whether a draft has changed after a rule was resolved against it.
    stale: bool,
}

/// What all the rules have asked of an event that the output does not have yet.
#[derive(Debug, Default)]
struct PendingFormat {
    sites: BTreeMap<(Option<InodeId>, ProbeLocation), ProbeSite>,
    strings: BTreeSet<String>,
    format: Option<Arc<Format>>,
}

impl ProbeFormats {
    /// The events of `found`, which is what `spec` names. `pattern` is the one in `spec`.
    pub fn candidates(
        &mut self,
        found: &[MatchedProbe],
        (spec, pattern): (&EventSpec, &Pattern),
        defaults: &EventDefaults,
    ) -> Result<Vec<MatchedEvent>> {
        check_terms(spec, pattern)?;
        let mut by_event: BTreeMap<&str, Vec<&MatchedProbe>> = BTreeMap::new();
        for found in found {
            by_event.entry(&found.probe.event).or_default().push(found);
        }
        let period = defaults.period_of(spec);
        ensure!(
            !matches!(defaults.call_graph_of(spec), CallGraph::Dwarf(_)),
            "{}: a probe cannot have DWARF stacks; use --call-graph auto, or give it /call-graph=fp/ or /call-graph=no/",
            spec.text
        );
        let stacks = defaults.call_graph_of(spec);
        let candidates = by_event.into_iter().map(|(name, found)| {
            let format = self.format(name, &found, &spec.terms.strings)?;
            let mut event = Event::with_format(format, EventSource::Probe, period, stacks);
            event.name = spec.terms.name.clone().unwrap_or(event.name);
            event.alias = Some(found[0].probe.name.clone());
            event.probe = Some(ProbeSelector::new(&spec.kind, &found));
            event.level = found[0].level;
            Ok(MatchedEvent {
                event: Arc::new(event),
                period,
                rate: spec.terms.rate,
                by_name: pattern.matches_one_name(),
            })
        });
        candidates.collect()
    }

    fn format(
        &mut self,
        event: &str,
        found: &[&MatchedProbe],
        wanted: &[String],
    ) -> Result<Arc<Format>> {
        if let Some(format) = self.fixed.get(event) {
            return Ok(Arc::clone(format));
        }
        let next = u16::try_from(self.ids.len()).map_or(0, |taken| u16::MAX - taken);
        ensure!(
            next >= LOWEST_ID,
            "the patterns name too many probes; use narrower ones"
        );
        let id = *self.ids.entry(event.to_owned()).or_insert(next);
        let draft = self.drafts.entry(event.to_owned()).or_default();
        draft.strings.extend(wanted.iter().cloned());
        for found in found {
            let file = found.file.as_ref().map(|file| file.id());
            let entry = |site: &ProbeSite| ((file, site.location.clone()), site.clone());
            draft.sites.extend(found.probe.sites.iter().map(entry));
        }
        let sites = Vec::from_iter(draft.sites.values());
        let format = Arc::new(fields::format(event, id, &sites, &draft.strings)?);
        let old = draft.format.replace(Arc::clone(&format));
        self.stale |= old.is_some_and(|old| old.text != format.text);
        Ok(format)
    }

    /// Fails unless each argument in the `str=` of `spec` is a string in those of `candidates` that
    /// have it, and one has.
    pub fn check_strings(spec: &EventSpec, candidates: &[MatchedEvent]) -> Result<()> {
        let formats = || candidates.iter().filter_map(|c| c.event.format.as_deref());
        let Some(first) = formats().next() else {
            return Ok(());
        };
        for name in &spec.terms.strings {
            let field = |format| fields::arguments(format).find(|field| field.name == *name);
            formats().find_map(field).with_context(|| {
                let known: Vec<&str> = fields::arguments(first).map(|f| &*f.name).collect();
                let known = if known.is_empty() {
                    "none".into()
                } else {
                    known.join(", ")
                };
                format!(
                    "{}: there is no {name}; {} has {known}",
                    spec.text,
                    first.full_name()
                )
            })?;
            for format in formats() {
                ensure!(
                    field(format).is_none_or(|field| field.is_string()),
                    "{} is in the recording already, with {name} as a number; give str= the first \
                     time that a rule names it",
                    format.full_name()
                );
            }
        }
        Ok(())
    }

    /// Forgets the sites in `files`.
    pub fn forget(&mut self, files: &[InodeId]) {
        for draft in self.drafts.values_mut() {
            (draft.sites).retain(|(file, _), _| file.is_none_or(|file| !files.contains(&file)));
        }
    }

    pub fn is_fixed(&self, event: &Event) -> bool {
        (event.format.iter()).any(|format| self.fixed.contains_key(&format.full_name()))
    }

    /// Whether the rules must be resolved again to agree on their formats. It says so once.
    pub fn take_stale(&mut self) -> bool {
        std::mem::take(&mut self.stale)
    }

    /// Call it with the plan in force, after a change has been applied or has failed.
    pub fn settle(&mut self, plan: &RecordingPlan) {
        let probes = plan
            .events()
            .filter(|(_, placed)| placed.event.source == EventSource::Probe);
        let formats = probes.filter_map(|(_, placed)| placed.event.format.clone());
        self.fixed = formats.map(|format| (format.full_name(), format)).collect();
        // What a change that failed asked for is forgotten.
        let mut old = std::mem::take(&mut self.drafts);
        let rules = plan.rules.iter().filter(|rule| rule.names_probes());
        let named = rules.flat_map(|rule| rule.events());
        for format in named.filter_map(|event| event.format.as_ref()) {
            if let Some((event, mut draft)) = old.remove_entry(&format.full_name())
                && !self.fixed.contains_key(&event)
            {
                let strings = fields::arguments(format).filter(|field| field.is_string());
                draft.strings = strings.map(|field| field.name.clone()).collect();
                draft.format = Some(Arc::clone(format));
                self.drafts.insert(event, draft);
            }
        }
        self.stale = false;
    }
}

fn check_terms(spec: &EventSpec, pattern: &Pattern) -> Result<()> {
    let (text, terms) = (&spec.text, &spec.terms);
    ensure!(
        terms.freq.is_none(),
        "{text}: a probe has no frequency; use period=N or rate=N"
    );
    ensure!(
        spec.modifiers.is_empty(),
        "{text}: a probe takes no modifiers; remove them"
    );
    ensure!(
        terms.name.is_none() || pattern.matches_one_name(),
        "{text}: a wildcard cannot take name=, since each event needs a name of its own"
    );
    Ok(())
}
