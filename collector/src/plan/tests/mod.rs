//! Plans for a small host, and hits that go through the decision code that the kernel runs.

mod model;
mod semantics;

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use collector_ebpf::aggregate::Aggregator;
use collector_ebpf::decide::{FilterState, Limiter, RecordFields};
use collector_ebpf::record::{COMM, CPU, RAW, SPAN};
use collector_ebpf::state::MAX_LIMITERS;
use collector_ebpf::table::{FilterJump, RecordTemplate, RuleTable};
use zerocopy::{FromBytes, IntoBytes};

use super::event::{Event, EventCatalog, EventSource, MatchedEvent};
use super::recording::{NewEventPolicy, RecordingPlan};
use super::rule::RuleOrigin;
use super::rules::Rules;
use crate::spec::rule::{RuleRequest, RuleText};
use crate::spec::{EventKind, EventListItem};
use crate::tracefmt::Format;

/// The events of `net` lack the field `path`.
const NAMES: [&str; 5] = [
    "disk:read",
    "disk:write",
    "disk:write_back",
    "net:read",
    "net:send",
];
/// The name, offset, size and sign of each number.
const NUMBERS: [(&str, usize, usize, bool); 4] = [
    ("tiny", 8, 1, true),
    ("port", 10, 2, false),
    ("delta", 12, 4, true),
    ("bytes", 16, 8, false),
];
const TAG_AT: usize = 24;
const PATH_AT: usize = 28;

struct Host;

impl EventCatalog for Host {
    fn find(&mut self, item: &EventListItem, _: &RuleRequest) -> Result<Vec<MatchedEvent>> {
        let EventListItem::Event(spec) = item else {
            bail!("a group")
        };
        let EventKind::Tracepoint(pattern) = &spec.kind else {
            bail!("no tracepoint")
        };
        let period = spec.terms.period.unwrap_or(1);
        let candidate = |name| MatchedEvent {
            event: Arc::new(Event::with_format(
                format(name),
                EventSource::Tracepoint,
                period,
                crate::spec::CallGraph::None,
            )),
            period,
            rate: spec.terms.rate,
            by_name: pattern.is_literal(),
        };
        let found: Vec<_> = NAMES
            .into_iter()
            .filter(|name| pattern.matches(name))
            .map(candidate)
            .collect();
        ensure!(!found.is_empty(), "no match");
        Ok(found)
    }
}

fn format(name: &str) -> Arc<Format> {
    let (system, name) = name.split_once(':').unwrap();
    let line = |declaration: &str, offset, size, signed: bool| {
        format!(
            "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{};\n",
            u8::from(signed)
        )
    };
    let mut text = format!(
        "name: {name}\nID: 7\nformat:\n{}\n",
        line("int common_pid", 4, 4, true)
    );
    for (name, offset, size, signed) in NUMBERS {
        text += &line(
            &format!("{}{} {name}", if signed { 's' } else { 'u' }, size * 8),
            offset,
            size,
            signed,
        );
    }
    text += &line("char tag[4]", TAG_AT, 4, false);
    if system == "disk" {
        text += &line("__data_loc char[] path", PATH_AT, 4, false);
    }
    Arc::new(Format::parse(system, &(text + "\nprint fmt: \"\"\n")).unwrap())
}

#[derive(Clone, Debug, Default)]
struct Hit {
    event: &'static str,
    /// In the order of [`NUMBERS`].
    numbers: [i128; 4],
    /// It may fill its field, with no NUL.
    tag: String,
    path: String,
    comm: String,
    now_ns: u64,
}

impl Hit {
    fn of(event: &'static str) -> Self {
        Self {
            event,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    /// Not counted at all.
    Off,
    Filtered,
    Kept {
        channel: u16,
    },
}

const KEPT: Fate = Fate::Kept { channel: 0 };

struct Staged(Vec<u8>);

impl RecordFields for Staged {
    fn word(&self, offset: u32) -> u64 {
        u64::from_le_bytes(*self.0[offset as usize..].first_chunk().unwrap())
    }
}

impl Staged {
    /// Where the tests from `start` lead.
    fn follow(&self, table: &RuleTable, start: FilterJump) -> FilterJump {
        let mut walk = FilterState::default();
        walk.begin(start);
        while walk.at.is_test() {
            walk.step(table, self);
        }
        walk.at
    }

    fn new(hit: &Hit, template: &RecordTemplate) -> Self {
        // What the last hit left must not matter.
        let mut bytes = vec![b'a'; SPAN];
        let mut put = |at: usize, value: &[u8]| bytes[at..at + value.len()].copy_from_slice(value);
        put(CPU, &[0; 4]);
        if template.flags & RecordTemplate::READS_GENERIC != 0 {
            put(COMM, format!("{}\0", hit.comm).as_bytes());
        }
        for ((_, offset, size, _), value) in NUMBERS.into_iter().zip(hit.numbers) {
            put(RAW + offset, &value.to_le_bytes()[..size]);
        }
        put(RAW + TAG_AT, &format!("{}\0bbb", hit.tag).as_bytes()[..4]);
        let start = PATH_AT + 4;
        put(
            RAW + PATH_AT,
            &(((hit.path.len() + 1) << 16 | start) as u32).to_le_bytes(),
        );
        put(RAW + start, format!("{}\0", hit.path).as_bytes());
        // The kernel may stage no more than this before it decides.
        bytes[SPAN.min(RAW + usize::from(template.reach))..].fill(b'a');
        Self(bytes)
    }
}

/// A plan, and the maps that it has been published to.
struct Kernel {
    plan: RecordingPlan,
    /// The words of a [`RuleTable`].
    table: Vec<u64>,
    limiters: Vec<Limiter>,
}

impl Kernel {
    fn new(growth: NewEventPolicy) -> Self {
        Self {
            plan: RecordingPlan::new(Rules::new(true), growth),
            table: vec![0; size_of::<RuleTable>() / 8],
            limiters: vec![Limiter::default(); MAX_LIMITERS],
        }
    }

    fn change<T>(&mut self, edit: impl FnOnce(&mut Rules) -> Result<T>) -> Result<T> {
        let mut plan = self.plan.clone();
        let result = edit(&mut plan.rules)?;
        plan.compile()?
            .write(RuleTable::mut_from_bytes(self.table.as_mut_bytes()).unwrap());
        self.plan = plan;
        Ok(result)
    }

    /// The tables that the hit is added to, each with its first key and its value.
    fn aggregate(&self, hit: &Hit) -> Vec<(u16, u64, u64)> {
        let table = RuleTable::ref_from_bytes(self.table.as_bytes()).unwrap();
        let Some(slot) = self.plan.slot_of(hit.event) else {
            return Vec::new();
        };
        let template = &table.templates[slot.index()];
        let staged = Staged::new(hit, template);
        let own = &table.aggregators[template.first_aggregator.into()..];
        let passing = (0..template.aggregator_count)
            .zip(own)
            .filter(|(index, aggregator)| {
                template.unconditional >> index & 1 != 0
                    || staged.follow(table, aggregator.start) != FilterJump::REJECT
            });
        let read = |(_, it): (_, &Aggregator)| {
            (
                it.tables,
                it.key.numbers[0].read(&staged),
                it.value.read(&staged),
            )
        };
        passing.map(read).collect()
    }

    fn hit(&mut self, hit: &Hit) -> Fate {
        let table = RuleTable::ref_from_bytes(self.table.as_bytes()).unwrap();
        let template = self
            .plan
            .slot_of(hit.event)
            .map(|slot| table.templates[slot.index()]);
        let Some(template) = template.filter(|template| template.start != FilterJump::OFF) else {
            return Fate::Off;
        };
        let end = Staged::new(hit, &template).follow(table, template.start);
        if end == FilterJump::REJECT {
            return Fate::Filtered;
        }
        let action = &table.actions[end.action_index()];
        let increment = |counter: &mut u64| {
            *counter += 1;
            *counter
        };
        match action.owner == 0
            || self.limiters[usize::from(action.limiter)].admits(action, || hit.now_ns, increment)
        {
            true => Fate::Kept {
                channel: action.channel,
            },
            false => Fate::Filtered,
        }
    }
}

#[test]
fn a_rule_that_replaces_another_gets_other_tables() {
    let mut kernel = Kernel::new(NewEventPolicy::Free);
    for (key, tables) in [("tiny", 0), ("tiny", 0), ("port", 1), ("delta", 0)] {
        let mut text = RuleText::of("net:send");
        text.aggregation.by.push(key.into());
        let requests = [text.parse().unwrap()];
        kernel
            .change(|rules| rules.replace(RuleOrigin::Start, &requests, &mut Host))
            .unwrap();
        assert_eq!(kernel.aggregate(&Hit::of("net:send"))[0].0, tables);
    }
}

fn rule(events: &str) -> RuleRequest {
    RuleText::of(events).parse().unwrap()
}
