//! Turns event lists into groups of counters, as they were written.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::encode::{EncodedEvent, encode};
use super::{Counter, CounterGroup, CounterOptions, CounterRole, TracepointLookup, armv8};
use crate::host::pmu::{PmuKind, Pmus};
use crate::perfdata::Attr;
use crate::perfdata::attr::kind;
use crate::plan::native_filter;
use crate::spec::rule::RuleRequest;
use crate::spec::{
    AttachMode, CallGraph, EventKind, EventListItem, EventSpec, GroupSpec, Modifiers, Pattern,
};
use crate::tracefmt::Format;

/// The fields that the kernel's filters have for every event.
const IMPLICIT_FIELDS: [&str; 5] = ["comm", "COMM", "cpu", "CPU", "common_cpu"];

/// AMD's core PMU says that it has no precision, and hands precise events on to IBS, which has this much.
const IBS_MAX_PRECISE: u8 = 2;

pub(super) struct CounterResolver<'a> {
    pmus: &'a Pmus,
    tracepoints: TracepointLookup<'a>,
    options: &'a CounterOptions,
    /// How many totals have been handed out.
    totals: usize,
    pub warnings: Vec<String>,
}

/// The `-e` being resolved.
struct CurrentRule<'a> {
    index: usize,
    request: &'a RuleRequest,
    exclusions: Vec<&'a Pattern>,
}

impl CurrentRule<'_> {
    fn admits(&self, name: &str) -> bool {
        let bare = name.split_once(':').map_or(name, |(_, bare)| bare);
        let hits = |pattern: &&Pattern| {
            pattern.matches(name) || !pattern.as_str().contains(':') && pattern.matches(bare)
        };
        !self.exclusions.iter().any(hits)
    }
}

fn inline_exclusions(request: &RuleRequest) -> impl Iterator<Item = &Pattern> {
    request.items.iter().filter_map(|item| match item {
        EventListItem::Exclude(pattern) => Some(pattern),
        _ => None,
    })
}

impl CounterOptions {
    /// Whether an item is this planner's. The others are left to the rules.
    pub fn takes(&self, item: &EventListItem) -> bool {
        match (item, self.sampling) {
            (EventListItem::Exclude(_), _) => false,
            (EventListItem::Group(_), _) | (_, None) => true,
            (EventListItem::Event(event), Some(sampling)) => {
                let call_graph = event.terms.call_graph.or(sampling.call_graph);
                let copies_stack = matches!(call_graph, Some(CallGraph::Dwarf(_)));
                let is_native = sampling.attach == AttachMode::Task
                    || copies_stack
                    || event.modifiers.sample_read;
                event.kind.is_counter()
                    || is_native && matches!(event.kind, EventKind::Tracepoint(_))
            }
        }
    }
}

impl<'a> CounterResolver<'a> {
    pub fn new(
        pmus: &'a Pmus,
        tracepoints: TracepointLookup<'a>,
        options: &'a CounterOptions,
    ) -> Self {
        Self {
            pmus,
            tracepoints,
            options,
            totals: 0,
            warnings: Vec::new(),
        }
    }

    pub fn groups(&mut self, requests: &[RuleRequest]) -> Result<Vec<CounterGroup>> {
        let only_excludes =
            |later: &&RuleRequest| inline_exclusions(later).count() == later.items.len();
        let mut groups = Vec::new();
        for (index, request) in requests.iter().enumerate() {
            let later = requests[index + 1..].iter().filter(only_excludes);
            let inline = later.chain([request]).flat_map(inline_exclusions);
            let exclusions = inline.chain(&request.exclusions).collect();
            let rule = CurrentRule {
                index,
                request,
                exclusions,
            };
            let first = groups.len();
            for item in request.items.iter().filter(|item| self.options.takes(item)) {
                match item {
                    EventListItem::Event(event) => self.add_alone(&rule, event, &mut groups)?,
                    EventListItem::Group(group) => groups.extend(self.group(&rule, group)?),
                    EventListItem::Exclude(_) => {}
                }
            }
            self.check_filter(request, &groups[first..])?;
        }
        Ok(groups)
    }

    /// A tracepoint that several rules admit on the same conditions is opened once.
    fn add_alone(
        &mut self,
        rule: &CurrentRule,
        event: &EventSpec,
        groups: &mut Vec<CounterGroup>,
    ) -> Result<()> {
        for counter in self.counters(rule, event, Modifiers::default())? {
            let repeats = |group: &CounterGroup| {
                matches!(&group.members[..], [old] if old.base == counter.base
                    && (&old.filter, &old.terms) == (&counter.filter, &counter.terms)
                    && old.modifiers == counter.modifiers)
            };
            if counter.format().is_none() || !groups.iter().any(repeats) {
                groups.push(CounterGroup::alone(counter));
            }
        }
        Ok(())
    }

    /// The kernel allows one hardware PMU in a group. So where a member stands for an event on each
    /// of several PMUs, there is a group for each.
    fn group(&mut self, rule: &CurrentRule, spec: &GroupSpec) -> Result<Vec<CounterGroup>> {
        let (mut members, mut pmus) = (Vec::new(), Vec::new());
        for event in &spec.members {
            let counters = self.counters(rule, event, spec.modifiers)?;
            for counter in counters
                .iter()
                .filter(|c| counters.len() > 1 && c.pmu.is_some())
            {
                if !pmus
                    .iter()
                    .any(|on_pmu: &Counter| on_pmu.pmu == counter.pmu)
                {
                    pmus.push(counter.clone());
                }
            }
            members.extend(counters);
        }
        let tools: Vec<_> = members
            .extract_if(.., |c| matches!(c.role, CounterRole::Tool(_)))
            .collect();
        let lists = match pmus.is_empty() {
            true => vec![members],
            false => split_by_pmu(&members, &pmus),
        };
        let lists = lists.into_iter().filter(|members| !members.is_empty());
        let groups = lists.map(|mut members| {
            members[0].modifiers.pinned |= spec.modifiers.pinned;
            members[0].modifiers.exclusive |= spec.modifiers.exclusive;
            let name = spec.name.clone().filter(|_| members.len() > 1);
            CounterGroup { name, members }
        });
        Ok(groups
            .chain(tools.into_iter().map(CounterGroup::alone))
            .collect())
    }

    fn counters(
        &mut self,
        rule: &CurrentRule,
        event: &EventSpec,
        group: Modifiers,
    ) -> Result<Vec<Counter>> {
        let counters = self
            .expand(rule, event)
            .with_context(|| event.text.clone())?;
        let shared = Modifiers {
            pinned: false,
            exclusive: false,
            ..group
        };
        let with_group = |counter: Counter| Counter {
            modifiers: counter.modifiers.merged(shared),
            ..counter
        };
        Ok(counters.into_iter().map(with_group).collect())
    }

    fn expand(&mut self, rule: &CurrentRule, event: &EventSpec) -> Result<Vec<Counter>> {
        ensure!(
            event.terms.rate.is_none(),
            "rate is enforced by the eBPF program, which stat, groups, DWARF stacks and --attach task do not use; remove the term"
        );
        let mut counters = match &event.kind {
            EventKind::Tracepoint(pattern) => self.tracepoints(rule, event, pattern)?,
            kind if kind.is_counter() => self
                .on_pmus(rule, event)
                .map_err(|error| self.as_tracepoint(kind).unwrap_or(error))?,
            EventKind::Span(_) | EventKind::FunctionSpan(_) => bail!(
                "a span cannot be counted by stat or join a group; `perfsieve aggregate` counts it"
            ),
            _ => bail!(
                "a probe cannot be counted by stat or join a group; `record --summary` counts its hits"
            ),
        };
        if self.options.sampling.is_some() {
            let is_tool = |counter: &Counter| matches!(counter.role, CounterRole::Tool(_));
            ensure!(!counters.iter().any(is_tool), "only stat can measure it");
        }
        if let Some(wanted) = &self.options.cpus {
            counters.retain_mut(|counter| counter.restrict_to(wanted));
            ensure!(
                !counters.is_empty(),
                "its PMU has none of the CPUs {wanted}"
            );
        }
        counters.retain(|counter| {
            let mut names = [&counter.name].into_iter().chain(&counter.vendor_name);
            names.all(|name| rule.admits(name))
        });
        Ok(counters)
    }

    /// The error for a bare word that is a tracepoint's name without its system, or a system call's.
    fn as_tracepoint(&self, kind: &EventKind) -> Option<Error> {
        let EventKind::Named(name) = kind else {
            return None;
        };
        let find = |prefix| (self.tracepoints)(&format!("{prefix}{name}").parse().ok()?).ok();
        let formats = find("*:").or_else(|| find("syscalls:sys_enter_"))?;
        let name = formats.first()?.full_name();
        Some(anyhow!("there is no such event; did you mean {name}?"))
    }

    fn tracepoints(
        &mut self,
        rule: &CurrentRule,
        event: &EventSpec,
        pattern: &Pattern,
    ) -> Result<Vec<Counter>> {
        let mut formats = (self.tracepoints)(pattern)?;
        formats.retain(|format| rule.admits(&format.full_name()));
        if let Some(filter) = &rule.request.filter {
            let fields = filter.expr.fields();
            let lacking: Vec<_> = formats
                .extract_if(.., |f| missing(f, &fields).is_some())
                .collect();
            match (lacking.first(), formats.is_empty()) {
                (Some(format), true) => bail!(unknown_field(format, &fields)),
                (Some(_), false) => self.warnings.push(format!(
                    "{pattern}: left out {} events that lack a field of the filter",
                    lacking.len()
                )),
                (None, _) => {}
            }
        }
        let counter = |format: std::sync::Arc<Format>| {
            let name = event
                .terms
                .name
                .clone()
                .unwrap_or_else(|| format.full_name());
            let attr = Attr::new(kind::TRACEPOINT, format.id.into());
            self.totals += 1;
            let encoded = EncodedEvent::new(attr, CounterRole::Tracepoint(format), None);
            self.counter(rule, event, encoded, name)
        };
        Ok(formats.into_iter().map(counter).collect())
    }

    /// Instances of an uncore PMU are added up. Kinds of core are kept apart.
    fn on_pmus(&mut self, rule: &CurrentRule, event: &EventSpec) -> Result<Vec<Counter>> {
        let all = encode(&event.kind, &event.terms.pmu, self.pmus)?;
        let written = event.terms.name.as_ref().unwrap_or(&event.text);
        let is_spread = all.len() > 1 && event.terms.name.is_none();
        self.totals += 1;
        let counter = |encoded: EncodedEvent| {
            let name = match encoded.pmu {
                Some(pmu) if is_spread => name_on(&pmu.name, event),
                _ => written.clone(),
            };
            let mut counter = self.counter(rule, event, encoded, name);
            if counter.place != PmuKind::Core {
                counter.total.1 = written.clone();
            }
            counter
        };
        Ok(all.into_iter().map(counter).collect())
    }

    fn counter(
        &self,
        rule: &CurrentRule,
        event: &EventSpec,
        encoded: EncodedEvent,
        name: String,
    ) -> Counter {
        let EncodedEvent {
            attr,
            role,
            pmu,
            unit,
            vendor_name,
        } = encoded;
        let uses_ibs = pmu.is_some_and(|pmu| pmu.place == PmuKind::Core) && self.pmus.has_ibs();
        let own_event = match (&role, pmu) {
            (CounterRole::Generic(event), Some(pmu))
                if attr.kind != pmu.kind && attr.config >> 32 != 0 =>
            {
                armv8::own_config(*event, pmu).map(|config| (pmu.kind, config))
            }
            _ => None,
        };
        let takes_filter =
            matches!(role, CounterRole::Tracepoint(_)) || self.options.sampling.is_some();
        let mut filter = rule.request.filter.clone().filter(|_| takes_filter);
        if let (Some(filter), CounterRole::Tracepoint(format)) = (&mut filter, &role) {
            filter.expr = native_filter::rewrite(&filter.expr, format);
        }
        Counter {
            total: (self.totals, name.clone()),
            name,
            attr,
            base: super::attrs::base(attr, event.modifiers, pmu),
            role,
            pmu: pmu.map(|pmu| pmu.name.clone()),
            place: pmu.map_or(PmuKind::Other, |pmu| pmu.place),
            cpus: pmu.map_or(&self.pmus.online, |pmu| &pmu.cpus).clone(),
            unit,
            modifiers: event.modifiers,
            terms: event.terms.clone(),
            filter,
            request: rule.index,
            unsupported: None,
            max_precise: match pmu.and_then(|pmu| pmu.max_precise) {
                _ if uses_ibs => IBS_MAX_PRECISE,
                most => most.unwrap_or(Modifiers::MAX_PRECISE),
            },
            topdown: None,
            vendor_name,
            uses_ibs,
            own_event,
        }
    }

    fn check_filter(&mut self, request: &RuleRequest, groups: &[CounterGroup]) -> Result<()> {
        let counters = groups.iter().flat_map(|group| &group.members);
        let (filtered, others): (Vec<_>, Vec<_>) = counters.partition(|c| c.filter.is_some());
        if let (Some(_), Some(other)) = (&request.filter, others.first()) {
            let message = format!("{}: stat can filter only tracepoints", other.name);
            ensure!(!filtered.is_empty(), message);
            self.warnings
                .push(format!("{message}, so it is counted whole"));
        }
        Ok(())
    }
}

impl Counter {
    /// Applies `-C`, and says whether anything is left. An uncore PMU is read through its own CPUs.
    fn restrict_to(&mut self, wanted: &crate::host::cpus::CpuSet) -> bool {
        let both = self.cpus.intersection(wanted);
        if !both.is_empty() || self.place != PmuKind::Uncore {
            self.cpus = both;
        }
        !self.cpus.is_empty()
    }
}

/// One list of members for each PMU in `pmus`. A software event joins each kind of core, on those
/// cores' CPUs; any event of another PMU joins the first list.
fn split_by_pmu(members: &[Counter], pmus: &[Counter]) -> Vec<Vec<Counter>> {
    let list = |(position, on_pmu): (usize, &Counter)| {
        let place = |member: &Counter| {
            if member.pmu.is_none() && on_pmu.place == PmuKind::Core {
                let cpus = on_pmu.cpus.clone();
                return Some(Counter {
                    cpus,
                    ..member.clone()
                });
            }
            let home = pmus.iter().position(|on_pmu| on_pmu.pmu == member.pmu);
            (home.unwrap_or(0) == position).then(|| member.clone())
        };
        members.iter().filter_map(place).collect()
    };
    pmus.iter().enumerate().map(list).collect()
}

/// The event as it would be written for one PMU: `cycles:u` is `cpu_core/cycles/u`.
fn name_on(pmu: &str, event: &EventSpec) -> String {
    let text = &event.text;
    let (head, rest) = text.split_at(text.find(['/', ':']).unwrap_or(text.len()));
    match (&event.kind, rest.strip_prefix('/')) {
        (EventKind::Pmu(_), _) => format!("{pmu}{rest}"),
        (_, Some(terms)) if !terms.starts_with('/') => format!("{pmu}/{head},{terms}"),
        _ => format!("{pmu}/{head}/{}", rest.trim_start_matches(['/', ':'])),
    }
}

fn missing<'f>(format: &Format, fields: &[&'f str]) -> Option<&'f str> {
    let has = |field: &str| IMPLICIT_FIELDS.contains(&field) || format.field(field).is_some();
    fields.iter().copied().find(|field| !has(field))
}

fn unknown_field(format: &Format, fields: &[&str]) -> String {
    let own: Vec<&str> = format
        .own_fields()
        .map(|field| field.name.as_str())
        .collect();
    format!(
        "the filter's field '{}' is not in {}, which has {}, and comm, common_pid and cpu",
        missing(format, fields).unwrap_or_default(),
        format.full_name(),
        own.join(", ")
    )
}
