//! The plan of a recording: its rules, and the places in the kernel that they have been given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use collector_ebpf::aggregate::MAX_AGGREGATES;
use collector_ebpf::span::{MAX_SPAN_TABLES, SpanTableId};
use collector_ebpf::state::MAX_LIMITERS;
use collector_ebpf::table::{EventSlot, MAX_CHANNELS, MAX_EVENTS, RuleAction};
use rustc_hash::FxHashMap;

use super::aggregation::TableLayout;
use super::compiled::{CompiledRules, EventRules};
use super::event::{Event, EventSource, MatchedEvent, SpanKind};
use super::rule::{Rule, RuleOrigin, RuleVerdict};
use super::rules::Rules;
use crate::spec::rule::{HitAction, RuleId};

/// Whether the output can take events that it did not start with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NewEventPolicy {
    #[default]
    Free,
    /// A stream that has not begun. It declares every event that a pattern names.
    DeclaringAll,
    /// A stream that has begun.
    Closed,
}

/// An event that has a slot.
#[derive(Clone, Debug)]
pub struct PlannedEvent {
    pub event: Arc<Event>,
    pub state: EventState,
    /// How far into its record the filters and keys read, as last compiled.
    pub reach: u16,
    /// Whether a rule aggregates it by stack, as last compiled.
    has_stack_key: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventState {
    /// Only declared, in case a later rule admits it.
    Declared,
    /// A rule that is on admits it, so it must be attached.
    Wanted,
    /// It was wanted once, and keeps its line in the ledger.
    Retired,
    /// The kernel would not attach it.
    Refused,
}

/// An event that the kernel would not attach, and why.
pub type RefusedEvent = (EventSlot, String);

/// One rule's period and rate on one event. A change of either starts a new count.
type LimiterKey = (RuleId, EventSlot, u64, u32);

/// The tables of the aggregating rules that are on, by their index in the kernel.
pub type AggregateTables = BTreeMap<u16, (RuleId, Arc<TableLayout>)>;

#[derive(Clone, Debug, Default)]
pub struct RecordingPlan {
    pub rules: Rules,
    pub growth: NewEventPolicy,
    /// Whether every sample ends in `PERF_SAMPLE_CGROUP`.
    pub samples_cgroups: bool,
    /// By slot.
    events: Vec<PlannedEvent>,
    slots: FxHashMap<String, EventSlot>,
    /// The names of the channels, by number. The default one is `None`.
    channels: Vec<Option<String>>,
    /// Each limiter's place, and its owner's serial number.
    limiters: BTreeMap<LimiterKey, (u16, u32)>,
    last_owner: u32,
    aggregate_tables: AggregateTables,
    /// Whether any rule has aggregated, now or earlier.
    has_aggregated: bool,
    /// The table of each span that must be attached.
    span_tables: BTreeMap<EventSlot, SpanTableId>,
    warnings: Vec<String>,
}

impl RecordingPlan {
    pub fn new(rules: Rules, growth: NewEventPolicy) -> Self {
        Self {
            rules,
            growth,
            samples_cgroups: false,
            channels: vec![None],
            ..Self::default()
        }
    }

    pub fn events(&self) -> impl ExactSizeIterator<Item = (EventSlot, &PlannedEvent)> {
        self.events
            .iter()
            .enumerate()
            .map(|(index, placed)| (EventSlot(index as u16), placed))
    }

    /// The events that must be attached.
    pub fn wanted(&self) -> impl Iterator<Item = (EventSlot, &Arc<Event>)> {
        let wanted = self
            .events()
            .filter(|(_, placed)| placed.state == EventState::Wanted);
        wanted.map(|(slot, placed)| (slot, &placed.event))
    }

    /// The wanted events that are not opened through a `CounterPlan`.
    pub fn ungrouped(&self) -> impl Iterator<Item = &Arc<Event>> {
        let events = self.wanted().map(|(_, event)| event);
        events.filter(|event| event.source != EventSource::Sampling)
    }

    /// The spans that must be attached.
    pub fn spans(&self) -> impl Iterator<Item = (EventSlot, &Arc<Event>, &SpanKind)> {
        (self.wanted()).filter_map(|(slot, event)| Some((slot, event, event.span.as_deref()?)))
    }

    /// The events that are, begin or end at a `uretprobe:`. It notes the calls of a function that
    /// has tail calls in the table of function spans.
    pub fn call_noting_slots(&self) -> impl Iterator<Item = EventSlot> {
        let is_uretprobe = |event: &Arc<Event>| event.probe.iter().any(|p| p.is_uretprobe());
        self.wanted().filter_map(move |(slot, event)| {
            let sites = event.span.iter().filter_map(|kind| kind.sites()).flatten();
            sites.chain([event]).any(is_uretprobe).then_some(slot)
        })
    }

    pub fn span_table(&self, slot: EventSlot) -> Option<SpanTableId> {
        self.span_tables.get(&slot).copied()
    }

    /// Whether any rule takes the stacks of the event in `slot`.
    pub fn needs_stacks(&self, slot: EventSlot) -> bool {
        (self.placed(slot)).is_some_and(|placed| placed.event.has_stacks() || placed.has_stack_key)
    }

    /// Whether a recording rule's filter keeps the hit of `event` that is in `staged`.
    pub fn records_hit(&self, event: &Event, staged: &[u8]) -> bool {
        let records = |rule: &&Rule| rule.on && rule.request.action == HitAction::Record;
        let passes = |rule: &Rule| match rule.verdict_on(&event.name) {
            Some(RuleVerdict::Admitted(filter)) => filter.holds(staged),
            _ => false,
        };
        self.records(&event.name) && self.rules.iter().filter(records).any(passes)
    }

    pub fn slot_of(&self, name: &str) -> Option<EventSlot> {
        self.slots.get(name).copied()
    }

    pub fn placed(&self, slot: EventSlot) -> Option<&PlannedEvent> {
        self.events.get(slot.index())
    }

    /// The event of this name, if it must be attached.
    pub fn wanted_event(&self, name: &str) -> Option<&Arc<Event>> {
        let placed = self.placed(self.slot_of(name)?)?;
        (placed.state == EventState::Wanted).then_some(&placed.event)
    }

    /// Whether the event of this name is wanted, and its switch is on.
    pub fn records(&self, name: &str) -> bool {
        self.wanted_event(name)
            .is_some_and(|event| self.rules.is_switched_on(event))
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn channels(&self) -> impl ExactSizeIterator<Item = &str> {
        self.channels
            .iter()
            .map(|name| name.as_deref().unwrap_or("default"))
    }

    /// One more than the highest index of a limiter.
    pub fn limiters(&self) -> usize {
        let ends = self
            .limiters
            .values()
            .map(|&(index, _)| usize::from(index) + 1);
        ends.max().unwrap_or(0)
    }

    pub fn aggregate_tables(&self) -> &AggregateTables {
        &self.aggregate_tables
    }

    pub fn has_aggregated(&self) -> bool {
        self.has_aggregated
    }

    /// Gives the present rules their slots, channels and limiters, and compiles them.
    pub fn compile(&mut self) -> Result<CompiledRules> {
        let rules = self.rules.clone();
        self.place_events(&rules)?;
        self.place_channels(&rules)?;
        self.place_aggregates(&rules)?;
        self.place_spans()?;

        // The first rule that passes decides. Triggers come first, and then the named channels.
        let mut order: Vec<&Rule> = rules.iter().filter(|rule| rule.on).collect();
        order.sort_by_key(|rule| {
            (
                rule.origin != RuleOrigin::Trigger,
                rule.request.channel.is_none(),
            )
        });
        let mut chains = vec![EventRules::default(); self.events.len()];
        let old_limiters = std::mem::take(&mut self.limiters);
        let taken: BTreeSet<u16> = old_limiters.values().map(|&(place, _)| place).collect();
        let mut free = (0..MAX_LIMITERS as u16).filter(|place| !taken.contains(place));
        for rule in order {
            let mut tables = self.aggregate_tables.iter();
            let tables = tables.find_map(|(&index, (id, _))| (*id == rule.id).then_some(index));
            for (candidate, filter, aggregation) in rule.bindings() {
                let slot = self.slots[&candidate.event.name];
                let mut action = self.action(rule, candidate);
                if action.period > 1 || action.rate != 0 {
                    let key = (rule.id, slot, action.period, action.rate);
                    (action.limiter, action.owner) = self.limiter(key, &old_limiters, &mut free)?;
                }
                let chain = &mut chains[slot.index()];
                match aggregation.zip(tables) {
                    Some((mut bound, tables)) => {
                        bound.aggregator.tables = tables;
                        chain.aggregating.push((filter, action, bound));
                    }
                    None => chain.recording.push((filter, action)),
                }
            }
        }

        for (placed, chain) in self.events.iter_mut().zip(&chains) {
            placed.reach = chain.reach();
            placed.has_stack_key =
                (chain.aggregating.iter()).any(|(.., bound)| bound.aggregator.stacks != 0);
        }
        let mut compiled = CompiledRules::default();
        for ((slot, placed), chain) in self.events().zip(chains) {
            let on = placed.state == EventState::Wanted && rules.is_switched_on(&placed.event);
            compiled.add(
                slot,
                &placed.event,
                &if on { chain } else { EventRules::default() },
            )?;
        }
        if self.samples_cgroups {
            compiled.sample_cgroups();
        }
        if self.call_noting_slots().next().is_some() {
            compiled.add_call_notes();
        }
        for (slot, _, kind) in self.spans() {
            compiled.add_span(slot, kind, self.span_tables[&slot]);
        }
        Ok(compiled)
    }

    fn action(&self, rule: &Rule, candidate: &MatchedEvent) -> RuleAction {
        let changed = (rule.periods.get(&candidate.event.name)).and_then(|it| it.period());
        let channel = self
            .channels
            .iter()
            .position(|name| *name == rule.request.channel);
        RuleAction {
            period: changed
                .filter(|_| candidate.event.source != EventSource::Sampling)
                .unwrap_or(candidate.period),
            rate: candidate
                .rate
                .map_or(0, |rate| rate.try_into().unwrap_or(u32::MAX)),
            kind: match rule.request.action {
                HitAction::Record => RuleAction::RECORD,
                HitAction::Aggregate(_) => RuleAction::AGGREGATE,
            },
            owner: 0,
            limiter: 0,
            channel: channel.unwrap_or(0) as u16,
            trigger: (rule.origin == RuleOrigin::Trigger).into(),
        }
    }

    /// A limiter that the last table had keeps its place, and so its count.
    fn limiter(
        &mut self,
        key: LimiterKey,
        old: &BTreeMap<LimiterKey, (u16, u32)>,
        free: &mut impl Iterator<Item = u16>,
    ) -> Result<(u16, u32)> {
        let limiter = match old.get(&key) {
            Some(&limiter) => limiter,
            None => {
                let Some(place) = free.next() else {
                    bail!(
                        "a recording is limited to {MAX_LIMITERS} periods and rates, one for each rule and event; put them on fewer events"
                    );
                };
                self.last_owner = self.last_owner.checked_add(1).unwrap_or(1);
                (place, self.last_owner)
            }
        };
        self.limiters.insert(key, limiter);
        Ok(limiter)
    }

    fn place_events(&mut self, rules: &Rules) -> Result<()> {
        for placed in &mut self.events {
            if placed.state == EventState::Wanted {
                placed.state = EventState::Retired;
            }
        }
        for rule in rules.iter().filter(|rule| rule.on) {
            if self.growth == NewEventPolicy::DeclaringAll {
                (rule.events()).try_for_each(|event| self.place(event).map(drop))?;
            }
            for candidate in rule.admitted() {
                let placed = self.place(&candidate.event)?;
                let name = &placed.event.name;
                ensure!(
                    (placed.event.source == EventSource::Sampling)
                        == (candidate.event.source == EventSource::Sampling),
                    "{name} is named both for the eBPF program and for a group or DWARF stacks; exclude one, or rename the one in the group or with DWARF stacks by /name=…/"
                );
                ensure!(
                    placed.event.has_stacks() || !candidate.event.has_stacks(),
                    "{name} is recorded without stacks already, and an event has one layout; give each of its rules the same call-graph"
                );
                let text = |event: &Event| event.format.as_ref().map(|format| format.text.clone());
                ensure!(
                    placed.event.span.is_none() && candidate.event.span.is_none()
                        || text(&placed.event) == text(&candidate.event)
                            && SpanKind::is_same(&placed.event, &candidate.event),
                    "{name} is in the recording already as another event; give this one a name by /name=…/"
                );
                match placed.state {
                    EventState::Refused => {
                        ensure!(!candidate.by_name, "the kernel has refused {name}")
                    }
                    _ => placed.state = EventState::Wanted,
                }
            }
        }
        Ok(())
    }

    fn place(&mut self, event: &Arc<Event>) -> Result<&mut PlannedEvent> {
        if let Some(slot) = self.slot_of(&event.name) {
            return Ok(&mut self.events[slot.index()]);
        }
        ensure!(
            self.growth != NewEventPolicy::Closed,
            "a stream cannot gain the event {}; record to a file, or reserve it at the start with -e EVENTS --exclude EVENTS",
            event.name
        );
        let index = self.events.len();
        ensure!(
            index < MAX_EVENTS,
            "a recording is limited to {MAX_EVENTS} events; use narrower patterns"
        );
        self.slots
            .insert(event.name.clone(), EventSlot(index as u16));
        self.events.push(PlannedEvent {
            event: Arc::clone(event),
            state: EventState::Declared,
            reach: 0,
            has_stack_key: false,
        });
        Ok(&mut self.events[index])
    }

    /// A span keeps its table, and a new one takes none that the last generation used.
    fn place_spans(&mut self) -> Result<()> {
        let own = (SpanTableId::FIRST_PAIR.0..MAX_SPAN_TABLES as u8).map(SpanTableId);
        let mut free = own
            .clone()
            .filter(|id| !self.span_tables.values().any(|used| used == id));
        let mut tables = BTreeMap::new();
        for (slot, _, kind) in self.spans() {
            let Some(table) = kind
                .shared_table()
                .or(self.span_table(slot))
                .or_else(|| free.next())
            else {
                bail!(
                    "a recording is limited to {} events with --until; use narrower patterns",
                    own.len()
                );
            };
            tables.insert(slot, table);
        }
        self.span_tables = tables;
        Ok(())
    }

    /// A rule keeps its tables while their layout stays. A new one gets none that the last plan had,
    /// since the programs write to those until this plan is published.
    fn place_aggregates(&mut self, rules: &Rules) -> Result<()> {
        let old = std::mem::take(&mut self.aggregate_tables);
        let mut free = (0..MAX_AGGREGATES as u16).filter(|index| !old.contains_key(index));
        for rule in rules.iter().filter(|rule| rule.on) {
            let Some(layout) = &rule.layout else { continue };
            let table = (rule.id, Arc::clone(layout));
            let kept = (old.iter()).find_map(|(&index, old)| (*old == table).then_some(index));
            let Some(index) = kept.or_else(|| free.next()) else {
                bail!(
                    "a run is limited to {MAX_AGGREGATES} aggregating rules, those that a change replaces included; remove one"
                );
            };
            self.aggregate_tables.insert(index, table);
            self.has_aggregated = true;
        }
        Ok(())
    }

    fn place_channels(&mut self, rules: &Rules) -> Result<()> {
        let used: Vec<&Option<String>> = rules.iter().map(|rule| &rule.request.channel).collect();
        for &name in &used {
            if self.channels.contains(name) {
                continue;
            }
            // Rings are never freed, so a new channel takes over those that no rule has any more.
            let unused = self
                .channels
                .iter_mut()
                .skip(1)
                .find(|old| !used.contains(&&**old));
            match unused {
                Some(unused) => unused.clone_from(name),
                None => self.channels.push(name.clone()),
            }
        }
        ensure!(
            self.channels.len() <= MAX_CHANNELS,
            "a recording is limited to {} named channels; let rules share one",
            MAX_CHANNELS - 1
        );
        Ok(())
    }

    /// Takes the kernel's refusals. A wildcard goes on without such events, with a warning; for a
    /// rule that asks for one by name, or has nothing else, the cause is the error.
    pub fn refuse(&mut self, refused: &[RefusedEvent]) -> Result<()> {
        for (slot, _) in refused {
            self.events[slot.index()].state = EventState::Refused;
        }
        let name = |slot: &EventSlot| self.events[slot.index()].event.name.as_str();
        let causes =
            BTreeMap::from_iter(refused.iter().map(|(slot, why)| (name(slot), why.as_str())));
        let is_refused = |event: &Event| {
            self.slot_of(&event.name)
                .is_some_and(|slot| self.events[slot.index()].state == EventState::Refused)
        };
        for rule in self.rules.iter().filter(|rule| rule.on) {
            let has_nothing = rule.admitted().all(|it| is_refused(&it.event));
            for candidate in rule.admitted().filter(|it| it.by_name || has_nothing) {
                let name = &candidate.event.name;
                if let Some(cause) = causes.get(name.as_str()) {
                    bail!("cannot record {name}: {cause}");
                }
            }
        }
        let mut names: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, cause) in causes {
            names.entry(cause).or_default().push(name);
        }
        let warning =
            |(cause, names): (&str, Vec<&str>)| format!("left out {}: {cause}", names.join(", "));
        self.warnings.extend(names.into_iter().map(warning));
        Ok(())
    }

    /// What the last change has to say besides its result.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = self.rules.take_warnings();
        warnings.append(&mut self.warnings);
        warnings
    }
}
