//! The rules and switches of a recording, and the changes that commands make to them.
//!
//! A change is made to a copy, so one that fails leaves nothing behind.

mod by_event;
mod expiry;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::event::{Event, EventCatalog, EventDefaults, SampleDetails};
use super::period::PeriodOrFreq;
use super::rule::{Rule, RuleOrigin, normalize};
use crate::spec::rule::{RuleId, RuleRequest, TracingDomain};
use crate::spec::{EventListItem, Pattern};
use crate::text::did_you_mean;

pub const MAX_RULES: usize = 256;
pub const MAX_EXCLUSIONS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    last_id: u32,
    /// Whether a rule may exclude all its events, so that a stream only declares them.
    pub may_reserve: bool,
    /// Whether every rule aggregates, as in the `aggregate` command.
    pub only_aggregates: bool,
    /// The state of every switch that is not in `switches`.
    switched_on: bool,
    switches: FxHashMap<String, bool>,
    /// What `period` and `freq` have set for sampling events. The kernel holds one for all their rules.
    periods: FxHashMap<String, PeriodOrFreq>,
    /// What the last change has to say besides its result.
    warnings: Vec<String>,
}

/// What entering a rule did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddRuleOutcome {
    Added,
    /// An identical rule was off, or had gained exclusions or periods.
    Restored,
    AlreadyThere,
}

impl Rules {
    pub fn new(switched_on: bool) -> Self {
        Self {
            switched_on,
            ..Self::default()
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// A warning for each of the flags behind `defaults` that some of the events do not heed.
    pub fn unheeded_flags(&self, defaults: &EventDefaults) -> Vec<&'static str> {
        // Spans are left out, so that `-F 99 --off-cpu` draws no warning.
        let mut events = self.iter().flat_map(Rule::admitted).map(|it| &it.event);
        let has_tracepoint = events.any(|event| event.format.is_some() && event.span.is_none());
        let mut warnings = Vec::new();
        if has_tracepoint && defaults.frequency.is_some() {
            warnings
                .push("-F does not apply to tracepoints and probes; -c, period=N and rate=N do");
        }
        if has_tracepoint && defaults.details != SampleDetails::default() {
            warnings
                .push("-b, -j, -d and -W apply to sampling events, not to tracepoints and probes");
        }
        warnings
    }

    pub fn is_switched_on(&self, event: &Event) -> bool {
        *self.switches.get(&event.name).unwrap_or(&self.switched_on)
    }

    /// The period or frequency that a command has given a sampling event.
    pub fn period_of(&self, event: &Event) -> Option<PeriodOrFreq> {
        self.periods.get(&event.name).copied()
    }

    fn normalize(&self, all: impl IntoIterator<Item = RuleRequest>) -> Result<Vec<RuleRequest>> {
        let requests = normalize(all)?;
        Ok(match self.only_aggregates {
            true => requests.into_iter().map(RuleRequest::aggregating).collect(),
            false => requests,
        })
    }

    /// Makes `requests` the rules of `origin`. One that is there already stays as it is.
    pub fn replace(
        &mut self,
        origin: RuleOrigin,
        requests: &[RuleRequest],
        catalog: &mut dyn EventCatalog,
    ) -> Result<()> {
        let (mut old, others) = self
            .rules
            .drain(..)
            .partition::<Vec<_>, _>(|rule| rule.origin == origin);
        let mut fresh = Vec::new();
        for request in self.normalize(requests.iter().cloned())? {
            if let Some(index) = old.iter().position(|rule| *rule.request == request) {
                self.rules.push(old.remove(index));
            } else if self.rules.iter().all(|rule| *rule.request != request) {
                fresh.push(self.add(request, origin, catalog)?);
            }
        }
        self.rules.extend(others);
        self.check_limits()?;
        self.warn_of_idle_exclusions(&fresh);
        Ok(())
    }

    /// `enable-event`
    pub fn enter(
        &mut self,
        request: RuleRequest,
        catalog: &mut dyn EventCatalog,
    ) -> Result<(RuleId, AddRuleOutcome)> {
        let Some(request) = self.normalize([request])?.pop() else {
            bail!("a rule needs an event");
        };
        let identical =
            |rule: &&mut Rule| rule.origin != RuleOrigin::Trigger && *rule.request == request;
        if let Some(rule) = self.rules.iter_mut().find(identical) {
            let changed = rule.reset_periods(&self.periods) || !rule.on || !rule.added.is_empty();
            (rule.on, rule.added) = (true, Vec::new());
            return Ok(match changed {
                true => (rule.id, AddRuleOutcome::Restored),
                false => (rule.id, AddRuleOutcome::AlreadyThere),
            });
        }
        let id = self.add(request, RuleOrigin::Live, catalog)?;
        self.warn_of_idle_exclusions(&[id]);
        Ok((id, AddRuleOutcome::Added))
    }

    fn add(
        &mut self,
        request: RuleRequest,
        origin: RuleOrigin,
        catalog: &mut dyn EventCatalog,
    ) -> Result<RuleId> {
        self.last_id += 1;
        let id = RuleId(self.last_id);
        let mut rule = Rule::new(id, request, origin, catalog)?;
        rule.reset_periods(&self.periods);
        self.rules.push(rule);
        for warning in catalog.take_warnings() {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        let stale = catalog.take_stale();
        if stale {
            self.refresh(catalog)?;
        }
        let changed = |rule: &&Rule| rule.id == id || stale && rule.names_probes();
        self.iter()
            .filter(changed)
            .try_for_each(|rule| rule.check(self.may_reserve))?;
        self.warnings
            .extend(self.rules.last().and_then(Rule::why_idle));
        self.check_limits()?;
        Ok(id)
    }

    fn check_limits(&self) -> Result<()> {
        let mut names = FxHashMap::default();
        for rule in self.iter() {
            if let Some(name) = rule.layout.as_ref().and_then(|layout| layout.name.as_ref())
                && let Some(first) = names.insert(name, rule.id)
            {
                bail!("rule {first} has the name {name} already; give each metric its own --name");
            }
        }
        ensure!(
            self.rules.len() <= MAX_RULES,
            "a recording is limited to {MAX_RULES} rules; remove one, or join patterns with commas"
        );
        ensure!(
            self.iter()
                .all(|rule| rule.exclusions().count() <= MAX_EXCLUSIONS),
            "a rule is limited to {MAX_EXCLUSIONS} exclusions; use wildcards"
        );
        Ok(())
    }

    fn warn_of_idle_exclusions(&mut self, ids: &[RuleId]) {
        let rules = || self.rules.iter().filter(|rule| ids.contains(&rule.id));
        for pattern in rules().flat_map(Rule::exclusions) {
            let mut holders = rules().filter(|rule| rule.exclusions().any(|own| own == pattern));
            // A rule that waits for its probes cannot tell yet.
            if holders.any(|rule| rule.named.is_empty() || rule.names_any(pattern)) {
                continue;
            }
            let names = rules().flat_map(Rule::events).map(|e| e.name.as_str());
            let near = did_you_mean(pattern.as_str(), names);
            let warning = format!("the exclusion '{pattern}' matches no event of its rule{near}");
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    /// Resolves again the rules that name probes, for the files that have appeared since.
    pub fn refresh(&mut self, catalog: &mut dyn EventCatalog) -> Result<()> {
        loop {
            let mut rules = self.rules.iter_mut().filter(|rule| rule.names_probes());
            rules.try_for_each(|rule| rule.refresh(catalog))?;
            // Their authors have had these already.
            catalog.take_warnings();
            if !catalog.take_stale() {
                return Ok(());
            }
        }
    }

    /// `disable-event`. Returns the rules that it found, and whether any was on.
    pub fn switch_off(
        &mut self,
        domain: TracingDomain,
        channel: Option<&str>,
        items: Option<&[EventListItem]>,
    ) -> Result<(Vec<RuleId>, bool)> {
        let same = |a: &EventListItem, b: &EventListItem| match (a, b) {
            (EventListItem::Event(a), EventListItem::Event(b)) => a.kind == b.kind,
            _ => a == b,
        };
        let (mut found, mut changed) = (Vec::new(), false);
        for rule in self
            .rules
            .iter_mut()
            .filter(|rule| rule.origin != RuleOrigin::Trigger)
        {
            let request = &rule.request;
            let named = match items {
                Some(items) => request
                    .items
                    .iter()
                    .all(|own| items.iter().any(|item| same(own, item))),
                None => request.domain == domain,
            };
            if named
                && channel
                    .is_none_or(|name| request.channel.as_deref().unwrap_or("default") == name)
            {
                changed |= std::mem::replace(&mut rule.on, false);
                rule.expires = None;
                found.push(rule.id);
            }
        }
        ensure!(
            !found.is_empty() || items.is_none(),
            "no {domain} rule has just these patterns; `rules` lists them, and `exclude PATTERN` cuts events out of a wider rule"
        );
        Ok((found, changed))
    }

    /// Adds exclusions to the rules that `within` picks. Returns how many rules gained one.
    pub fn exclude(
        &mut self,
        patterns: &[Pattern],
        within: impl Fn(&RuleRequest) -> bool,
    ) -> Result<usize> {
        let chosen = |rule: &Rule| rule.origin != RuleOrigin::Trigger && within(&rule.request);
        ensure!(
            self.iter().any(chosen),
            "there is no rule to add the exclusion to; add one with enable-event first"
        );
        for pattern in patterns {
            if !self
                .rules
                .iter()
                .any(|rule| chosen(rule) && rule.names_any(pattern))
            {
                self.warnings.push(format!(
                    "the exclusion '{pattern}' matches no event of any rule"
                ));
            }
        }
        let mut changed = 0;
        for rule in self.rules.iter_mut().filter(|rule| chosen(rule)) {
            let before = rule.added.len();
            for pattern in patterns {
                if rule.exclusions().all(|own| own != pattern) {
                    rule.added.push(pattern.clone());
                }
            }
            changed += usize::from(rule.added.len() != before);
        }
        self.check_limits()?;
        Ok(changed)
    }

    pub fn remove(&mut self, id: RuleId) -> Result<()> {
        let Some(index) = self.iter().position(|rule| rule.id == id) else {
            bail!("there is no rule {id}; `rules` lists them");
        };
        self.rules.remove(index);
        Ok(())
    }
}
