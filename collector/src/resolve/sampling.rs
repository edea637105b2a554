//! Looks up the events that are opened as perf opens them: sampling events, the members of
//! groups, and tracepoints that copy the user's stack.

use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::host::pmu::PerfSysctls;
use crate::perfdata::Attr;
use crate::perfdata::attr::sample;
use crate::plan::counters::{Counter, CounterGroup, CounterOptions, CounterPlan};
use crate::plan::event::{Event, EventDefaults, EventSource, MatchedEvent};
use crate::plan::recording::RecordingPlan;
use crate::plan::scope::Scope;
use crate::plan::transport::SampleTransport;
use crate::spec::rule::RuleRequest;
use crate::spec::{CallGraph, EventKind, EventListItem};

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
    /// Those that have been logged.
    pub(super) warnings: Vec<String>,
}

impl SamplingCatalog {
    pub fn new(defaults: EventDefaults, scope: &Scope, limits: PerfSysctls) -> Self {
        let options = CounterOptions {
            sampling: Some(defaults),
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
    pub fn forget_unused(&mut self, plan: &RecordingPlan) {
        let named = plan.rules.sampling_event_names();
        let is_placed = |name: &str| {
            let placed = plan.slot_of(name).and_then(|slot| plan.placed(slot));
            placed.is_some_and(|placed| placed.event.source == EventSource::Sampling)
        };
        self.known.retain(|known| {
            let mut names = known.events.iter().map(|event| event.name.as_str());
            names.any(|name| is_placed(name) || named.contains(name))
        });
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
        log_warnings(&plan.warnings);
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
            let is_ours = SampleTransport::of(&event.attr) == SampleTransport::BpfRing;
            ensure!(
                is_ours || !event.unwinds,
                "the kernel itself writes the samples of {}, as with :S, a tracepoint in a group, -b, -d, -W or --attach task, so --call-graph auto cannot unwind them; use dwarf or fp",
                event.name
            );
            ensure!(
                is_ours || rule.channel.is_none(),
                "{} travels by perf's own ring, as with a group, DWARF stacks, -b, -d, -W or --attach task, so it cannot have a channel; remove the channel",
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
        let default = self.options.sampling.and_then(|s| s.call_graph);
        let call_graph = counter
            .terms
            .call_graph
            .or(default)
            .unwrap_or(CallGraph::None);
        let transport = SampleTransport::of(&attr);
        if transport == SampleTransport::BpfRing {
            // The program also writes arm64's link register.
            attr.sample_type &= sample::REGS_USER;
            attr.sample_type |= sample::COMMON | sample::PERIOD;
            if call_graph != CallGraph::None {
                attr.sample_type |= sample::CALLCHAIN;
            }
        }
        Event {
            alias: counter.plain_name(),
            format: counter.format().cloned(),
            unwinds: call_graph == CallGraph::Auto && transport != SampleTransport::GroupRead,
            ..Event::new(counter.name.clone(), EventSource::Sampling, attr)
        }
    }
}

/// Logs the warnings of a [`CounterPlan`]. One in perf's words has its own prefix.
pub fn log_warnings(warnings: &[String]) {
    for warning in warnings {
        match warning.starts_with("WARNING:") {
            true => log::info!("{warning}"),
            false => log::warn!("{warning}"),
        }
    }
}
