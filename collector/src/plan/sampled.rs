//! Gives rules the events that are opened as perf opens them: sampling events, the members of
//! groups, and tracepoints that copy the user's stack.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::counters::{
    Counter, CounterGroup, CounterOptions, CounterPlan, SamplingOptions, TracepointLookup,
};
use super::event::{Event, EventDefaults, EventSource, MatchedEvent};
use super::recording;
use super::rules::Rules;
use super::scope::Scope;
use crate::host::pmu::{PerfSysctls, Pmus};
use crate::perfdata::Attr;
use crate::perfdata::attr::{kind, sample};
use crate::spec::rule::RuleRequest;
use crate::spec::{CallGraph, EventKind, EventListItem, LogLevel};

/// How an event's samples reach the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleTransport {
    /// The program builds them, and writes them to its own ring.
    BpfRing,
    /// The program decides, and the kernel writes them to perf's ring.
    PerfRingAfterProgram,
    /// A tracepoint with no program. The kernel filters it, and writes to perf's ring.
    PerfRing,
    /// It has none: another member of its group reads it.
    GroupRead,
}

impl SampleTransport {
    pub fn of(attr: &Attr) -> Self {
        match attr.kind {
            _ if attr.sample_period == 0 => Self::GroupRead,
            kind::TRACEPOINT => Self::PerfRing,
            _ if needs_the_kernel(attr) => Self::PerfRingAfterProgram,
            _ => Self::BpfRing,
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
        .filter(|event| event.source == EventSource::Sampling)
        .map(|event| event.name.as_str())
        .collect()
}

/// A group, or an event on its own, before the kernel has had its say.
struct KnownGroup {
    /// With the names that its events have in the recording.
    group: CounterGroup,
    /// As it was resolved, by which a later rule finds it again.
    written: Vec<(String, Attr)>,
    events: Vec<Arc<Event>>,
}

/// Every such event that a rule has named.
#[derive(Default)]
pub struct SamplingCatalog {
    pub options: CounterOptions,
    known: Vec<KnownGroup>,
    warnings: Vec<String>,
}

impl SamplingCatalog {
    pub fn new(defaults: EventDefaults, scope: &Scope, limits: PerfSysctls) -> Self {
        let EventDefaults {
            period,
            frequency: freq,
            call_graph,
        } = defaults;
        let options = CounterOptions {
            sampling: Some(SamplingOptions {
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

    pub fn groups(&self) -> impl Iterator<Item = &CounterGroup> {
        self.known.iter().map(|known| &known.group)
    }

    /// The plan of `groups`, cut down to the events that `wanted` picks by name.
    pub fn plan<'a>(
        &self,
        groups: impl IntoIterator<Item = &'a CounterGroup>,
        wanted: impl Fn(&str) -> bool,
    ) -> CounterPlan {
        let groups = groups.into_iter().cloned().collect();
        let mut plan = CounterPlan {
            groups,
            warnings: Vec::new(),
            options: self.options.clone(),
        };
        plan.retain(|counter| wanted(&counter.name));
        plan
    }

    /// Forgets the groups that `plan` has neither placed nor a rule for, such as those of a change
    /// that failed. Their names and terms are then free for later rules.
    pub fn forget_unused(&mut self, plan: &recording::RecordingPlan) {
        let named = named_by(&plan.rules);
        let is_placed = |name: &str| {
            let placed = plan.slot_of(name).and_then(|slot| plan.placed(slot));
            placed.is_some_and(|placed| placed.event.source == EventSource::Sampling)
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

    /// Plans an item that [`CounterOptions::takes`]. Exclusions and filters are left to its rule.
    pub fn resolve(
        item: &EventListItem,
        rule: &RuleRequest,
        pmus: &Pmus,
        tracepoints: TracepointLookup,
        options: CounterOptions,
    ) -> Result<CounterPlan> {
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
        CounterPlan::new(&[bare], pmus, tracepoints, options)
    }

    /// The events of an item's plan.
    pub fn admit(
        &mut self,
        mut plan: CounterPlan,
        item: &EventListItem,
        rule: &RuleRequest,
    ) -> Result<Vec<MatchedEvent>> {
        plan.warnings
            .retain(|warning| !self.warnings.contains(warning));
        plan.log_warnings(0);
        self.warnings.append(&mut plan.warnings);
        let by_name = match item {
            EventListItem::Event(event) if let EventKind::Tracepoint(pattern) = &event.kind => {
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
                rule.channel.is_none()
                    || SampleTransport::of(&event.attr) == SampleTransport::BpfRing,
                "{} travels by perf's own ring, so it cannot have a channel; remove the channel",
                event.name
            );
            Ok(MatchedEvent {
                event,
                period: 1,
                rate: None,
                by_name,
            })
        };
        events.into_iter().map(candidate).collect()
    }

    fn learn(&mut self, mut group: CounterGroup) -> Vec<Arc<Event>> {
        let written: Vec<_> = group
            .members
            .iter()
            .map(|c| (c.name.clone(), c.attr))
            .collect();
        // A lone tracepoint is one event on whatever terms: its first rule supplies them.
        let is_same = |known: &&KnownGroup| match (&known.written[..], &group.members[..]) {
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
        self.known.push(KnownGroup {
            group,
            written,
            events: events.clone(),
        });
        events
    }

    fn event(&self, counter: &Counter) -> Event {
        let mut attr = counter.attr;
        if SampleTransport::of(&attr) == SampleTransport::BpfRing {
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
            source: EventSource::Sampling,
            format: counter.format().cloned(),
            level: LogLevel::DEFAULT,
            attr,
        }
    }
}
