//! Gives rules the events that are opened as perf opens them: sampling events, the members of
//! groups, and tracepoints that copy the user's stack.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::counters::{Counter, Group, Options, Plan, Sampling, Tracepoints};
use super::event::{Candidate, Defaults, Event, Source};
use super::recording;
use super::rules::Rules;
use super::scope::Scope;
use crate::host::pmu::{Limits, Pmus};
use crate::perfdata::Attr;
use crate::perfdata::attr::{kind, sample};
use crate::spec::rule::RuleRequest;
use crate::spec::{CallGraph, Item, Kind, LogLevel};

/// How an event's samples reach the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// The program builds them, and writes them to its own ring.
    Program,
    /// The program decides, and the kernel writes them to perf's ring.
    Gated,
    /// A tracepoint with no program. The kernel filters it, and writes to perf's ring.
    Native,
    /// It has none: another member of its group reads it.
    Read,
}

impl Way {
    pub fn of(attr: &Attr) -> Self {
        match attr.kind {
            _ if attr.sample_period == 0 => Self::Read,
            kind::TRACEPOINT => Self::Native,
            _ if needs_the_kernel(attr) => Self::Gated,
            _ => Self::Program,
        }
    }
}

/// Whether samples hold what a program cannot get: a group's counts, or a copy of the stack.
pub fn needs_the_kernel(attr: &Attr) -> bool {
    attr.sample_type & (sample::READ | sample::STACK_USER) != 0
}

/// The names of such events in `rules`, whether or not a rule is on and admits them.
pub fn named_by(rules: &Rules) -> FxHashSet<&str> {
    let events = rules
        .iter()
        .flat_map(|rule| rule.named.iter())
        .map(|named| named.event());
    events
        .filter(|event| event.source == Source::Sampling)
        .map(|event| event.name.as_str())
        .collect()
}

/// A group, or an event on its own, before the kernel has had its say.
struct Known {
    /// With the names that its events have in the recording.
    group: Group,
    /// As it was resolved, by which a later rule finds it again.
    written: Vec<(String, Attr)>,
    events: Vec<Arc<Event>>,
}

/// Every such event that a rule has named.
#[derive(Default)]
pub struct Sampled {
    pub options: Options,
    known: Vec<Known>,
    warnings: Vec<String>,
}

impl Sampled {
    pub fn new(defaults: Defaults, scope: &Scope, limits: Limits) -> Self {
        let Defaults {
            period,
            frequency: freq,
            call_graph,
        } = defaults;
        let options = Options {
            sampling: Some(Sampling {
                period,
                freq,
                call_graph,
            }),
            per_task: !scope.is_per_cpu(),
            cpus: scope.cpus.clone(),
            inherit: scope.inherits(),
            enable_on_exec: scope.is_command(),
            defaults: false,
            limits,
        };
        Self {
            options,
            ..Self::default()
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.known.iter().map(|known| &known.group)
    }

    /// The plan of `groups`, cut down to the events that `wanted` picks by name.
    pub fn plan<'a>(
        &self,
        groups: impl IntoIterator<Item = &'a Group>,
        wanted: impl Fn(&str) -> bool,
    ) -> Plan {
        let groups = groups.into_iter().cloned().collect();
        let mut plan = Plan {
            groups,
            warnings: Vec::new(),
            options: self.options.clone(),
        };
        plan.retain(|counter| wanted(&counter.name));
        plan
    }

    /// Forgets the groups that `plan` has neither placed nor a rule for, such as those of a change
    /// that failed. Their names and terms are then free for later rules.
    pub fn forget_unused(&mut self, plan: &recording::Plan) {
        let named = named_by(&plan.rules);
        let is_placed = |name: &str| {
            let placed = plan.slot_of(name).and_then(|slot| plan.placed(slot));
            placed.is_some_and(|placed| placed.event.source == Source::Sampling)
        };
        self.known.retain(|known| {
            let mut names = known.events.iter().map(|event| event.name.as_str());
            names.any(|name| is_placed(name) || named.contains(name))
        });
    }

    /// What planning has had to say. It has been logged.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Plans an item that [`Options::takes`]. Exclusions and filters are left to its rule.
    pub fn resolve(
        item: &Item,
        rule: &RuleRequest,
        pmus: &Pmus,
        tracepoints: Tracepoints,
        options: Options,
    ) -> Result<Plan> {
        ensure!(
            rule.loglevel.is_none(),
            "sampling events and groups have no log level; it applies to usdt: events"
        );
        let bare = RuleRequest {
            items: vec![item.clone()],
            exclusions: Vec::new(),
            filter: None,
            ..rule.clone()
        };
        Plan::new(&[bare], pmus, tracepoints, options)
    }

    /// The events of an item's plan.
    pub fn admit(
        &mut self,
        mut plan: Plan,
        item: &Item,
        rule: &RuleRequest,
    ) -> Result<Vec<Candidate>> {
        plan.warnings
            .retain(|warning| !self.warnings.contains(warning));
        plan.log_warnings(0);
        self.warnings.append(&mut plan.warnings);
        let by_name = match item {
            Item::Event(event) if let Kind::Tracepoint(pattern) = &event.kind => {
                pattern.is_literal()
            }
            _ => true,
        };
        let events: Vec<_> = plan
            .groups
            .into_iter()
            .flat_map(|group| self.learn(group))
            .collect();
        let candidate = |event: Arc<Event>| {
            ensure!(
                rule.channel.is_none() || Way::of(&event.attr) == Way::Program,
                "{} travels by perf's own ring, so it cannot have a channel; remove the channel",
                event.name
            );
            Ok(Candidate {
                event,
                period: 1,
                rate: None,
                by_name,
            })
        };
        events.into_iter().map(candidate).collect()
    }

    fn learn(&mut self, mut group: Group) -> Vec<Arc<Event>> {
        let written: Vec<_> = group
            .members
            .iter()
            .map(|c| (c.name.clone(), c.attr))
            .collect();
        // A lone tracepoint is one event on whatever terms: its first rule supplies them.
        let is_same = |known: &&Known| match (&known.written[..], &group.members[..]) {
            ([(name, _)], [new]) if new.format().is_some() => *name == new.name,
            _ => known.written == written,
        };
        if let Some(known) = self.known.iter().find(is_same) {
            return known.events.clone();
        }
        let mut events: Vec<Arc<Event>> = Vec::new();
        for counter in &mut group.members {
            let all = || {
                self.known
                    .iter()
                    .flat_map(|known| &known.events)
                    .chain(&events)
            };
            let numbered = (2..).map(|number| format!("{}#{number}", counter.name));
            let mut names = std::iter::once(counter.name.clone()).chain(numbered);
            counter.name = names
                .find(|name| all().all(|event| event.name != *name))
                .unwrap_or_default();
            events.push(Arc::new(self.event(counter)));
        }
        self.known.push(Known {
            group,
            written,
            events: events.clone(),
        });
        events
    }

    fn event(&self, counter: &Counter) -> Event {
        let mut attr = counter.attr;
        if Way::of(&attr) == Way::Program {
            let call_graph = counter
                .terms
                .call_graph
                .or(self.options.sampling.and_then(|s| s.call_graph));
            let stacks = if call_graph == Some(CallGraph::FramePointer) {
                sample::CALLCHAIN
            } else {
                0
            };
            attr.sample_type = sample::COMMON | sample::PERIOD | stacks;
        }
        Event {
            name: counter.name.clone(),
            alias: counter.plain_name(),
            probe: None,
            source: Source::Sampling,
            format: counter.format().cloned(),
            level: LogLevel::DEFAULT,
            attr,
        }
    }
}
