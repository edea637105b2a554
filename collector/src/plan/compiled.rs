//! Compiles the rules on each event into the table that the programs read.

use anyhow::{Result, ensure};
use collector_ebpf::aggregate::{Aggregator, MAX_AGGREGATORS};
use collector_ebpf::raw::RawTracepoint;
use collector_ebpf::record::RAW_SIZE;
use collector_ebpf::span::{SpanPairing, SpanTableId};
use collector_ebpf::table::{
    EventSlot, FilterJump, FilterTest, MAX_ACTIONS, MAX_GLOBS, MAX_SYSCALLS, RecordTemplate,
    RuleAction, RuleTable,
};

use super::aggregation::BoundAggregation;
use super::event::{Event, EventSource, SpanKind};
use super::filter::{self, BoundFilter};
use super::graph::{FilterGraph, Interner};
use super::{attach_method, template};
use crate::spec::PatternToken;

/// One for each bit of [`RecordTemplate::unconditional`].
const MAX_EVENT_AGGREGATORS: usize = 16;

/// The rules that admit one event.
#[derive(Clone, Default)]
pub(super) struct EventRules<'a> {
    /// In the order that they are tried.
    pub recording: Vec<(&'a BoundFilter, RuleAction)>,
    pub aggregating: Vec<(&'a BoundFilter, RuleAction, BoundAggregation)>,
}

impl EventRules<'_> {
    /// How far into the raw record they read.
    pub fn reach(&self) -> u16 {
        let recording = self.recording.iter().map(|(filter, _)| filter.reach());
        let aggregating =
            (self.aggregating.iter()).map(|(filter, _, bound)| filter.reach().max(bound.reach));
        recording.chain(aggregating).max().unwrap_or(0)
    }
}

/// The contents of one [`RuleTable`].
#[derive(Default)]
pub struct CompiledRules {
    /// By slot.
    templates: Vec<RecordTemplate>,
    syscalls: Vec<(usize, usize, EventSlot)>,
    syscall_spans: Vec<(usize, EventSlot)>,
    spans: Vec<(SpanTableId, SpanPairing)>,
    raw_slots: Vec<(RawTracepoint, EventSlot)>,
    actions: Interner<RuleAction>,
    aggregators: Vec<Aggregator>,
    tests: FilterGraph,
    globs: Interner<Vec<PatternToken>>,
}

impl CompiledRules {
    /// Adds the event in the next slot, with its rules.
    pub(super) fn add(
        &mut self,
        slot: EventSlot,
        event: &Event,
        EventRules {
            recording: rules,
            aggregating,
        }: &EventRules,
    ) -> Result<()> {
        if rules.is_empty() && aggregating.is_empty() {
            self.templates.push(RecordTemplate::default());
            return Ok(());
        }
        let mut template = template::of(event)?;
        // Nothing after a rule with no filter can be reached.
        let last = rules
            .iter()
            .position(|(filter, _)| **filter == BoundFilter::Always);
        template.start = FilterJump::REJECT;
        for (filter, action) in rules[..last.map_or(rules.len(), |last| last + 1)]
            .iter()
            .rev()
        {
            template.start = self.add_rule(filter, action, template.start, &mut template)?;
        }
        template.start = self.tests.finish(template.start)?;
        self.add_aggregators(event, aggregating, &mut template)?;
        self.templates.push(template);
        if let EventSource::Syscall(side, number) = event.source {
            self.syscalls
                .push((side as usize, usize::from(number) % MAX_SYSCALLS, slot));
        } else if let Some(raw) = attach_method::raw_program(event) {
            self.raw_slots.push((raw, slot));
        }
        Ok(())
    }

    /// Lets the programs use the table of a span, also while its switch is off, so that they go on
    /// taking out the spans that end.
    pub(super) fn add_span(&mut self, slot: EventSlot, kind: &SpanKind, table: SpanTableId) {
        self.spans.push((table, kind.pairing(slot)));
        if let SpanKind::Syscall { number } = *kind {
            self.syscall_spans
                .push((usize::from(number) % MAX_SYSCALLS, slot));
        }
    }

    /// Has the samples of the events so far end in their cgroups.
    pub(super) fn sample_cgroups(&mut self) {
        for template in &mut self.templates {
            template.flags |= RecordTemplate::SAMPLES_CGROUP;
        }
    }

    pub(super) fn add_call_notes(&mut self) {
        let pairing = SpanPairing {
            flags: SpanPairing::ACTIVE,
            ..SpanPairing::default()
        };
        self.spans.push((SpanTableId::FUNCTIONS, pairing));
    }

    /// Returns the start of tests that lead to `action` if the filter holds, and else to `fail`.
    fn add_rule(
        &mut self,
        filter: &BoundFilter,
        action: &RuleAction,
        fail: FilterJump,
        template: &mut RecordTemplate,
    ) -> Result<FilterJump> {
        let index = self
            .actions
            .index(*action, MAX_ACTIONS, "periods and rates")?;
        template.reach = template.reach.max(filter.reach());
        if filter.has_test(&|test| usize::from(test.offset) < RAW_SIZE) {
            template.flags |= RecordTemplate::READS_GENERIC;
        }
        if filter.has_test(&|test| test.kind == FilterTest::DATA_LOC_TEXT) {
            template.flags |= RecordTemplate::FILTERS_USER;
        }
        self.link(filter, FilterJump::action(index), fail)
    }

    fn add_aggregators(
        &mut self,
        event: &Event,
        rules: &[(&BoundFilter, RuleAction, BoundAggregation)],
        template: &mut RecordTemplate,
    ) -> Result<()> {
        ensure!(
            rules.len() <= MAX_EVENT_AGGREGATORS,
            "an event is limited to {MAX_EVENT_AGGREGATORS} aggregating rules, and {} has more; remove one",
            event.name
        );
        ensure!(
            self.aggregators.len() + rules.len() <= MAX_AGGREGATORS,
            "the aggregating rules are limited to {MAX_AGGREGATORS} events in all; use narrower patterns"
        );
        template.first_aggregator = self.aggregators.len() as u16;
        template.aggregator_count = rules.len() as u16;
        for (index, (filter, action, bound)) in rules.iter().enumerate() {
            let start = self.add_rule(filter, action, FilterJump::REJECT, template)?;
            let start = self.tests.finish(start)?;
            self.aggregators.push(Aggregator {
                start,
                ..bound.aggregator
            });
            template.reach = template.reach.max(bound.reach);
            template.flags |= bound.flags;
            template.key_stacks |= bound.aggregator.stacks;
            if **filter == BoundFilter::Always && action.owner == 0 {
                template.unconditional |= 1 << index;
                template.unconditional_stacks |= bound.aggregator.stacks;
            }
        }
        Ok(())
    }

    /// Returns the start of tests that lead to `pass` if the filter holds, and else to `fail`.
    fn link(
        &mut self,
        filter: &BoundFilter,
        pass: FilterJump,
        fail: FilterJump,
    ) -> Result<FilterJump> {
        let test = match filter {
            BoundFilter::Always => return Ok(pass),
            BoundFilter::Not(inner) => return self.link(inner, fail, pass),
            BoundFilter::And(left, right) => {
                let right = self.link(right, pass, fail)?;
                return self.link(left, right, fail);
            }
            BoundFilter::Or(left, right) => {
                let right = self.link(right, pass, fail)?;
                return self.link(left, pass, right);
            }
            BoundFilter::Number(test) => *test,
            BoundFilter::Text(test, tokens) => FilterTest {
                low: self
                    .globs
                    .index(tokens.clone(), MAX_GLOBS, "strings in filters")?
                    .into(),
                ..*test
            },
        };
        self.tests.draft(FilterTest { pass, fail, ..test })
    }

    /// Overwrites as much of `table` as this generation can reach.
    pub fn write(&self, table: &mut RuleTable) {
        table.templates[..self.templates.len()].copy_from_slice(&self.templates);
        table.syscalls = [[0; MAX_SYSCALLS]; 2];
        for &(side, number, slot) in &self.syscalls {
            table.syscalls[side][number] = slot.0 + 1;
        }
        table.syscall_spans.fill(0);
        for &(number, slot) in &self.syscall_spans {
            table.syscall_spans[number] = slot.0 + 1;
        }
        table.spans.fill(SpanPairing::default());
        for &(id, pairing) in &self.spans {
            table.spans[id.index()] = pairing;
        }
        table.pair_tables.fill(0);
        let pairs = (self.spans.iter()).filter(|(_, pairing)| pairing.tracepoints != [0; 2]);
        for (place, (id, _)) in table.pair_tables.iter_mut().zip(pairs) {
            *place = id.0;
        }
        table.raw_slots.fill(0);
        for &(raw, slot) in &self.raw_slots {
            table.raw_slots[raw as usize] = slot.0 + 1;
        }
        table.aggregators[..self.aggregators.len()].copy_from_slice(&self.aggregators);
        let (actions, tests) = (self.actions.values(), self.tests.finished());
        table.actions[..actions.len()].copy_from_slice(actions);
        table.tests[1..=tests.len()].copy_from_slice(tests);
        for (glob, tokens) in table.globs.iter_mut().zip(self.globs.values()) {
            *glob = filter::glob(tokens);
        }
    }
}
