//! An event that a rule can admit, and where the planner gets such events from.

use std::sync::Arc;

use anyhow::Result;
use collector_ebpf::span::SpanPairing;

use super::probe_selector::ProbeSelector;
use crate::perfdata::attr::{kind, sample};
use crate::perfdata::{Attr, AttrFlag};
use crate::spec::rule::RuleRequest;
use crate::spec::{
    AttachMode, BranchFilter, CallGraph, EventListItem, EventSpec, LogLevel, Pattern,
};
use crate::tracefmt::Format;

/// How an event's hits reach the programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSource {
    Tracepoint,
    /// Dispatched from `raw_syscalls` by its number.
    Syscall(SyscallSide, u16),
    /// A USDT probe, a uprobe or a kprobe.
    Probe,
    /// The end of what began earlier. [`Event::span`] says of what.
    Span,
    /// The overflow of a counter. The kernel applies its period.
    Sampling,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyscallSide {
    Enter,
    Exit,
}

/// What a span measures.
#[derive(Debug)]
pub enum SpanKind {
    Syscall {
        number: u16,
    },
    OffCpu,
    RunQueue,
    BlockIo,
    /// From a function's entry to its return, which are the events of two probes.
    Function {
        begin: Arc<Event>,
        end: Arc<Event>,
    },
    /// From any tracepoint or probe to another.
    Pair {
        begin: Arc<Event>,
        end: Arc<Event>,
        pairing: Box<SpanPairing>,
    },
}

#[derive(Clone, Debug)]
pub struct Event {
    /// Its name in the file and the ledger. Two events with one name are the same event.
    pub name: String,
    /// Another name that exclusions and switches know it by, such as a probe's `provider:name`.
    pub alias: Option<String>,
    /// They also know a probe by the words that select it.
    pub probe: Option<ProbeSelector>,
    pub source: EventSource,
    pub span: Option<Arc<SpanKind>>,
    /// The layout of its raw record, if it has one.
    pub format: Option<Arc<Format>>,
    pub level: LogLevel,
    /// What the file says of it.
    pub attr: Attr,
    /// Whether the programs unwind its user stacks by tables: `--call-graph auto`.
    pub unwinds: bool,
}

impl Event {
    pub fn new(name: String, source: EventSource, attr: Attr) -> Self {
        Self {
            name,
            alias: None,
            probe: None,
            span: None,
            unwinds: false,
            source,
            format: None,
            level: LogLevel::DEFAULT,
            attr,
        }
    }

    /// An event whose samples the programs build around a raw record of this format.
    pub fn with_format(
        format: Arc<Format>,
        source: EventSource,
        period: u64,
        call_graph: CallGraph,
    ) -> Self {
        let mut attr = Attr::new(kind::TRACEPOINT, format.id.into());
        attr.sample_period = period;
        attr.sample_type = sample::COMMON | sample::PERIOD | sample::RAW;
        if call_graph != CallGraph::None {
            attr.sample_type |= sample::CALLCHAIN;
        }
        set_clock(&mut attr);
        Self {
            format: Some(Arc::clone(&format)),
            unwinds: call_graph == CallGraph::Auto,
            ..Self::new(format.full_name(), source, attr)
        }
    }

    /// As in LTTng, a pattern with no colon may leave out the system.
    pub fn is_matched_by(&self, pattern: &Pattern) -> bool {
        let short = self.name.split_once(':').map(|(_, short)| short);
        let short = short.filter(|_| !pattern.as_str().contains(':'));
        let mut names = [Some(self.name.as_str()), self.alias.as_deref(), short]
            .into_iter()
            .flatten();
        names.any(|name| pattern.as_str() == name || pattern.matches(name))
            || self.probe.iter().any(|probe| probe.is_named_by(pattern))
    }

    pub fn has_stacks(&self) -> bool {
        self.attr.sample_type & sample::CALLCHAIN != 0
    }
}

/// Has every record of the event carry its time, on the clock that the programs read.
pub fn set_clock(attr: &mut Attr) {
    attr.set(AttrFlag::SampleIdAll, true);
    attr.set(AttrFlag::UseClockid, true);
    attr.clockid = libc::CLOCK_MONOTONIC;
}

/// What the command line says for the events that have no term of their own.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventDefaults {
    /// `-c`
    pub period: Option<u64>,
    /// `-F`
    pub frequency: Option<u64>,
    /// `-g` or `--call-graph`
    pub call_graph: Option<CallGraph>,
    /// `--attach`
    pub attach: AttachMode,
    /// `--all-cgroups`, which is for every event.
    pub cgroups: bool,
    pub details: SampleDetails,
}

/// What the samples of sampling events hold of branches and memory accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleDetails {
    /// `-b` or `-j`
    pub branches: Option<BranchFilter>,
    /// `-d`
    pub data: bool,
    /// `-W`
    pub weight: bool,
}

impl EventDefaults {
    /// The period that the programs apply to an event written as `spec`.
    pub fn period_of(&self, spec: &EventSpec) -> u64 {
        spec.terms.period.or(self.period).unwrap_or(1)
    }

    pub fn call_graph_of(&self, spec: &EventSpec) -> CallGraph {
        spec.terms
            .call_graph
            .or(self.call_graph)
            .unwrap_or(CallGraph::None)
    }
}

/// An event that an entry of an event list names.
#[derive(Clone, Debug)]
pub struct MatchedEvent {
    pub event: Arc<Event>,
    /// The programs keep one hit in this many. It is 1 where the kernel applies the period.
    pub period: u64,
    /// The most hits to keep in a second on one CPU.
    pub rate: Option<u64>,
    /// Whether the entry has no wildcard. Then a fault of this event is an error, not a skip.
    pub by_name: bool,
}

/// The host's events, as the planner asks for them. Tests supply their own.
pub trait EventCatalog {
    /// The events that `item` of `rule` names, in order. It fails if there are none and can be none
    /// later.
    fn find(&mut self, item: &EventListItem, rule: &RuleRequest) -> Result<Vec<MatchedEvent>>;

    /// What the entries found since the last call should tell their author.
    fn take_warnings(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Whether the fields of a probe have changed since the last call, so that the rules which
    /// name it must be resolved again.
    fn take_stale(&mut self) -> bool {
        false
    }
}
