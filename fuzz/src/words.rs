//! The parsers of one line of text.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, bail};
use perfsieve::control::{CommandLine, LineFramer, parse_line};
use perfsieve::host::pmu::Pmus;
use perfsieve::plan::counters::CounterPlan;
use perfsieve::plan::event::{Event, EventCatalog, EventDefaults, EventSource, MatchedEvent};
use perfsieve::plan::recording::{self, NewEventPolicy};
use perfsieve::plan::rules::Rules;
use perfsieve::probes::operand as operands;
use perfsieve::spec::rule::{RuleRequest, RuleText};
use perfsieve::spec::{
    CallGraph, EventListItem, Pattern, filter as filters, parse_name, parse_patterns,
};
use perfsieve::symbols::Machine;
use perfsieve::tracefmt::Format;

use crate::format::FIELDS;
use crate::harmless;

/// The value, or nothing after an error that says something and is safe to show.
#[track_caller]
fn explained<T>(result: Result<T, impl Display>) -> Option<T> {
    let check = |error| assert!(!harmless(format!("{error:#}").as_bytes()).is_empty());
    result.map_err(check).ok()
}

static DEMO: LazyLock<Arc<Format>> =
    LazyLock::new(|| Format::parse("sched", FIELDS).expect("a format").into());

/// A host on which every name means the one tracepoint that it has.
struct Host;

impl EventCatalog for Host {
    fn find(&mut self, item: &EventListItem, _: &RuleRequest) -> anyhow::Result<Vec<MatchedEvent>> {
        let EventListItem::Event(spec) = item else {
            bail!("it has no groups");
        };
        let period = EventDefaults::default().period_of(spec);
        let event = Event::with_format(
            DEMO.clone(),
            EventSource::Tracepoint,
            period,
            CallGraph::None,
        );
        Ok(vec![MatchedEvent {
            event: event.into(),
            period,
            rate: spec.terms.rate,
            by_name: true,
        }])
    }
}

/// Takes `request` as far as the tables that the kernel programs read.
fn compile(request: &RuleRequest) {
    let mut rules = Rules::new(true);
    if rules.enter(request.clone(), &mut Host).is_ok() {
        drop(recording::RecordingPlan::new(rules, NewEventPolicy::Free).compile());
    }
}

/// What `-e` and `--exclude` take, and the plan for it.
pub fn events(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for pattern in explained(parse_patterns(&text)).unwrap_or_default() {
        assert_eq!(parse_name(pattern.as_str()).as_ref(), Ok(&pattern));
        assert!(pattern.matches(pattern.as_str()) || !pattern.is_literal());
    }
    let Some(request) = explained(RuleText::of(text).parse()) else {
        return;
    };
    compile(&request);
    let tracepoints = |pattern: &Pattern| {
        let format = Some(&*DEMO).filter(|format| pattern.matches(&format.full_name()));
        Ok(vec![format.context("no such tracepoint")?.clone()])
    };
    let pmus = Pmus::default();
    if let Ok(plan) = CounterPlan::new(&[request], &pmus, &tracepoints, Default::default()) {
        assert!(plan.groups.iter().all(|group| !group.members.is_empty()));
    }
}

/// What `--filter` takes. The kernel is given the form that it displays in.
pub fn filter(input: &[u8]) {
    let rule = RuleText {
        filter: Some(String::from_utf8_lossy(input).into()),
        ..RuleText::of("sched:demo")
    };
    let Some(request) = explained(rule.parse()) else {
        return;
    };
    compile(&request);
    let expr = request.filter.expect("its filter").expr;
    assert!(expr.fields().len() <= filters::MAX_TESTS);
    match filters::parse(&expr.to_string()) {
        Ok(again) => assert_eq!(again, expr),
        // That form brackets what follows each `!`.
        Err(error) => assert!(error.message.contains("nesting"), "{error}"),
    }
}

/// The arguments of a USDT note. The kernel program trusts these bounds.
pub fn operand(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let symbol = |name: &str| {
        (name.len() > 2)
            .then_some(u64::MAX - 9)
            .context("no symbol")
    };
    for (arch, last_register) in [(Machine::X86_64, 152), (Machine::Arm64, 256)] {
        let place = operands::OperandContext {
            arch,
            address: 0x1000,
            symbol: &symbol,
        };
        for found in operands::split(&text).filter_map(|text| operands::parse(text, &place).ok()) {
            assert!(matches!(found.size, 1 | 2 | 4 | 8) && found.scale <= 3);
            let mut registers = found.base.iter().chain(&found.index);
            assert!(registers.all(|register| register.offset() <= last_register));
        }
    }
}

/// What a control client sends, however its reads fall.
pub fn control(input: &[u8]) {
    let cut = |size: usize| {
        let mut framer = LineFramer::new(true);
        let mut lines: Vec<CommandLine> = input.chunks(size).flat_map(|b| framer.push(b)).collect();
        lines.extend(framer.finish());
        lines
    };
    let lines = cut(usize::MAX);
    assert_eq!(lines, cut(7));
    for line in lines {
        if let CommandLine::Whole(line) = line {
            explained(parse_line(&line));
        }
    }
}
