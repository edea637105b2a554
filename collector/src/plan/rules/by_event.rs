//! The commands that name events and not rules: switches, periods and frequencies.

use std::sync::Arc;

use anyhow::{Result, ensure};
use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Rules;
use crate::plan::event::{Event, EventSource};
use crate::plan::period::PeriodOrFreq;
use crate::plan::rule::{Rule, RuleVerdict};
use crate::spec::Pattern;

impl Rules {
    fn events(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.iter().flat_map(Rule::events)
    }

    /// The events that are opened as perf opens them, whether or not a rule is on and admits them.
    pub fn sampling_event_names(&self) -> FxHashSet<&str> {
        let sampled = self.events().filter(|e| e.source == EventSource::Sampling);
        sampled.map(|event| event.name.as_str()).collect()
    }

    /// The events that some rule names and `name` matches.
    fn events_called(&self, name: &Pattern) -> Result<Vec<Arc<Event>>> {
        let named = self.events().filter(|event| event.is_matched_by(name));
        let events: Vec<_> = named.unique_by(|event| &event.name).cloned().collect();
        // perf's words, which its clients may look for.
        ensure!(!events.is_empty(), "can't find '{name}' event");
        Ok(events)
    }

    /// A bare `enable` or `disable`. Says whether any switch changed.
    pub fn switch_all(&mut self, on: bool) -> bool {
        let changed = match self.events().next() {
            Some(_) => self.events().any(|event| self.is_switched_on(event) != on),
            None => self.switched_on != on,
        };
        self.switched_on = on;
        self.switches.clear();
        changed
    }

    /// `enable NAME` or `disable NAME`. Says whether any switch changed.
    pub fn switch(&mut self, name: &Pattern, on: bool) -> Result<bool> {
        let events = self.events_called(name)?;
        let changed = events.iter().any(|event| self.is_switched_on(event) != on);
        self.switches
            .extend(events.iter().map(|event| (event.name.clone(), on)));
        if on {
            self.warn_of_unadmitted(&events);
        }
        Ok(changed)
    }

    fn warn_of_unadmitted(&mut self, events: &[Arc<Event>]) {
        let admitted: FxHashSet<&str> = (self.rules.iter().filter(|rule| rule.on))
            .flat_map(Rule::admitted)
            .map(|candidate| candidate.event.name.as_str())
            .collect();
        let mut left = events
            .iter()
            .filter(|event| !admitted.contains(event.name.as_str()));
        let Some(first) = left.next() else {
            return;
        };
        let cause = self.iter().find_map(|rule| {
            Some(match rule.verdict_on(&first.name)? {
                RuleVerdict::Admitted(_) => format!("its rule {} is off", rule.id),
                RuleVerdict::Excluded(pattern) => {
                    format!("it stays excluded from rule {} by '{pattern}'", rule.id)
                }
                verdict => format!("rule {} {verdict}", rule.id),
            })
        });
        let others = match left.count() {
            0 => String::new(),
            count => format!(" (nor are {count} more)"),
        };
        self.warnings.push(format!(
            "{} is not recorded{others}: {}; enable-event can admit it",
            first.name,
            cause.unwrap_or_default()
        ));
    }

    /// `period NAME N` or `freq NAME HZ`, for the rules that there are. A frequency passes by the
    /// events that are not sampling events, as `-F` does.
    pub fn set_period(&mut self, name: &Pattern, period: PeriodOrFreq) -> Result<()> {
        let mut events = self.events_called(name)?;
        if period.freq().is_some() {
            events.retain(|event| event.source == EventSource::Sampling && event.format.is_none());
            ensure!(
                !events.is_empty(),
                "'{name}' is no sampling event, so it has no frequency; `period` keeps one hit in N"
            );
        }
        let names: FxHashSet<&String> = events.iter().map(|event| &event.name).collect();
        for rule in &mut self.rules {
            let own = rule.named.iter().map(|named| &named.event().name);
            let own = own.filter(|name| names.contains(name));
            rule.periods.extend(own.map(|name| (name.clone(), period)));
        }
        let sampled = events
            .iter()
            .filter(|event| event.source == EventSource::Sampling);
        self.periods
            .extend(sampled.map(|event| (event.name.clone(), period)));
        Ok(())
    }
}
