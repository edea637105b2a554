//! Makes the events of spans from the tracepoints and probes at their ends.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use collector_ebpf::span::SpanPairing;

use super::catalog::HostCatalog;
use crate::host::syscalls;
use crate::plan::event::{Event, EventDefaults, EventSource, MatchedEvent, SpanKind};
use crate::plan::recording::RecordingPlan;
use crate::plan::{span_formats, spans};
use crate::spec::rule::RuleRequest;
use crate::spec::until::Until;
use crate::spec::{AttachMode, CallGraph, EventKind, EventSpec, Pattern, Terms};
use crate::text::did_you_mean;
use crate::tracefmt::Format;

/// Format ids count down from below those of probes, and stay above those that the kernel gives out.
const IDS: std::ops::Range<u16> = 1 << 13..1 << 14;

/// The spans that are not of system calls, each with a tracepoint that it cannot do without.
const BUILT_IN: [(&str, &str); 4] = [
    ("span:block_io", "block:block_rq_issue"),
    ("span:lock", "lock:contention_begin"),
    ("span:offcpu", "sched:sched_switch"),
    ("span:runqueue", "sched:sched_wakeup"),
];

#[derive(Default)]
pub struct SpanCatalog {
    ids: HashMap<String, u16>,
    /// The spans that the output has, by name. Their formats can no longer change.
    fixed: HashMap<String, Arc<Event>>,
}

impl SpanCatalog {
    /// The spans that `spec` names, or that it begins in a rule with `--until`.
    pub fn find(
        &mut self,
        spec: &EventSpec,
        rule: &RuleRequest,
        defaults: &EventDefaults,
        host: &mut HostCatalog,
    ) -> Result<Vec<MatchedEvent>> {
        check(spec, rule, defaults)?;
        let found = match (&spec.kind, &rule.until) {
            (EventKind::Span(pattern), _) => self.built_in(pattern, host)?,
            (EventKind::FunctionSpan(kinds), _) => self.functions(spec, kinds, rule, host)?,
            (_, Some(until)) => self.pairs(spec, until, rule, host)?,
            _ => Vec::new(),
        };
        let period = defaults.period_of(spec);
        let stacks = defaults.call_graph_of(spec);
        let by_name = match &spec.kind {
            EventKind::Span(pattern) | EventKind::Tracepoint(pattern) => pattern.is_literal(),
            EventKind::FunctionSpan(kinds) => kinds[0]
                .probe_pattern()
                .is_some_and(Pattern::matches_one_name),
            other => other.probe_pattern().is_some_and(Pattern::matches_one_name),
        };
        ensure!(
            spec.terms.name.is_none() || by_name,
            "{}: a wildcard cannot take name=, since each event needs a name of its own",
            spec.text
        );
        let event = |(format, kind): (Arc<Format>, Arc<SpanKind>)| {
            let mut event = Event::with_format(format, EventSource::Span, period, stacks);
            if let Some([begin, _]) = kind
                .sites()
                .filter(|_| !matches!(spec.kind, EventKind::Span(_)))
            {
                event.alias = Some(begin.alias.clone().unwrap_or_else(|| begin.name.clone()));
                (event.probe, event.level) = (begin.probe.clone(), begin.level);
            }
            // So that an exclusion of `span:sys_fstat` also finds `span:sys_newfstat`.
            if let (SpanKind::Syscall { .. }, Some(function)) =
                (&*kind, event.name.strip_prefix("span:sys_"))
            {
                let call = syscalls::name_of_call(function);
                event.alias = (call != function).then(|| format!("span:sys_{call}"));
            }
            if let Some(own) = &spec.terms.name {
                event.alias = Some(std::mem::replace(&mut event.name, own.clone()));
            }
            event.span = Some(kind);
            if let Some(fixed) = self
                .fixed
                .get(&event.name)
                .filter(|fixed| SpanKind::is_same(fixed, &event))
            {
                (event.format, event.span) = (fixed.format.clone(), fixed.span.clone());
            }
            MatchedEvent {
                event: Arc::new(event),
                period,
                rate: spec.terms.rate,
                by_name,
            }
        };
        let found = found
            .into_iter()
            .map(|(format, kind)| (Arc::new(format), Arc::new(kind)));
        Ok(found.map(event).collect())
    }

    fn id(&mut self, name: &str) -> Result<u16> {
        let next = IDS.rev().nth(self.ids.len());
        let next = next.context("the patterns name too many spans; use narrower ones")?;
        Ok(*self.ids.entry(name.to_owned()).or_insert(next))
    }

    fn built_in(
        &mut self,
        pattern: &Pattern,
        host: &mut HostCatalog,
    ) -> Result<Vec<(Format, SpanKind)>> {
        let tracepoints = host.tracepoint_names(&"*:*".parse()?)?;
        let calls = tracepoints.iter().filter_map(|name| {
            let call = name.strip_prefix("syscalls:sys_enter_")?;
            syscalls::number(call).map(|_| format!("span:sys_{call}"))
        });
        let others = BUILT_IN
            .iter()
            .filter(|(_, needed)| tracepoints.iter().any(|name| name == needed));
        let all: Vec<String> = others
            .map(|(name, _)| (*name).to_owned())
            .chain(calls)
            .collect();
        // A call's span has the name of its tracepoints, and also answers to that of the call.
        let is_named = |name: &&String| {
            let call = name.strip_prefix("span:sys_").map(syscalls::name_of_call);
            pattern.matches(name)
                || call.is_some_and(|call| pattern.matches(&format!("span:sys_{call}")))
        };
        let names: Vec<&String> = all.iter().filter(is_named).collect();
        if names.is_empty() {
            if let Some((name, needed)) = BUILT_IN.iter().find(|(name, _)| pattern.matches(name)) {
                bail!("{name} needs the tracepoint {needed}, which this kernel lacks");
            }
            let near = did_you_mean(pattern.as_str(), all.iter().map(String::as_str));
            bail!("no span matches '{pattern}'; `perfsieve list 'span:*'` shows them{near}");
        }
        let mut make = |name: &String| {
            let (id, name) = (self.id(name)?, name.trim_start_matches("span:"));
            Ok(match name {
                "offcpu" => (span_formats::of_offcpu(id)?, SpanKind::OffCpu),
                "runqueue" => (span_formats::of_runqueue(id)?, SpanKind::RunQueue),
                "block_io" => (span_formats::of_block_io(id)?, SpanKind::BlockIo),
                "lock" => lock(id, host)?,
                _ => {
                    let call = name.strip_prefix("sys_").unwrap_or(name);
                    let enter = host.format(&format!("syscalls:sys_enter_{call}"))?;
                    let number = syscalls::number(call).context("the call has no number")?;
                    (
                        span_formats::of_syscall(name, id, &enter)?,
                        SpanKind::Syscall { number },
                    )
                }
            })
        };
        names.into_iter().map(&mut make).collect()
    }

    /// `kinds` are those of the entries and of the returns.
    fn functions(
        &mut self,
        spec: &EventSpec,
        kinds: &[EventKind; 2],
        rule: &RuleRequest,
        host: &mut HostCatalog,
    ) -> Result<Vec<(Format, SpanKind)>> {
        let entries = sites(spec, &kinds[0], &spec.terms.strings, rule, host)?;
        let mut returns: HashMap<String, Arc<Event>> = (sites(spec, &kinds[1], &[], rule, host)?
            .into_iter())
        .filter_map(|site| Some((site.name.strip_suffix("__return")?.to_owned(), site)))
        .collect();
        let mut found = Vec::new();
        for begin in entries {
            let (Some(end), Some(format)) = (returns.remove(&begin.name), &begin.format) else {
                continue;
            };
            // A function of a program is known by its file too, as its probes are.
            let name = match format.system.strip_prefix("probe_") {
                Some(file) => format!("{file}_{}", format.name),
                None => format.name.clone(),
            };
            let format =
                span_formats::of_pair(&name, self.id(&format!("span:{name}"))?, format, true)?;
            found.push((format, SpanKind::Function { begin, end }));
        }
        Ok(found)
    }

    fn pairs(
        &mut self,
        spec: &EventSpec,
        until: &Until,
        rule: &RuleRequest,
        host: &mut HostCatalog,
    ) -> Result<Vec<(Format, SpanKind)>> {
        let begins = sites(spec, &spec.kind, &spec.terms.strings, rule, host)?;
        let every_level = RuleRequest {
            loglevel: None,
            ..rule.clone()
        };
        let EventSpec { kind, terms, .. } = &until.end;
        let end = match &sites(&until.end, kind, &terms.strings, &every_level, host)?[..] {
            // A probe that is in no file yet.
            [] => return Ok(Vec::new()),
            [end] => end.clone(),
            several => bail!(
                "--until takes one event, and '{}' names {}; write out the one that ends the span",
                until.end.text,
                several.len()
            ),
        };
        let by_thread = if until.fields.is_empty() {
            SpanPairing::BY_THREAD
        } else {
            0
        };
        let mut pair = |begin: Arc<Event>| {
            let format = begin.format.clone().context("the event has no format")?;
            let own = (spec.terms.name.as_ref())
                .map(|name| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
            let name = own.unwrap_or_else(|| format.name.clone());
            let flags = by_thread | SpanPairing::SAVES_STACK;
            let kind = paired([begin, end.clone()], &until.fields, flags)?;
            let format =
                span_formats::of_pair(&name, self.id(&format!("span:{name}"))?, &format, false)?;
            Ok((format, kind))
        };
        begins.into_iter().map(&mut pair).collect()
    }

    /// Call it with the plan in force, after a change has been applied or has failed.
    pub fn forget_unused(&mut self, plan: &RecordingPlan) {
        let spans = plan
            .events()
            .map(|(_, placed)| &placed.event)
            .filter(|event| event.span.is_some());
        let by_name = spans.map(|event| (event.name.clone(), Arc::clone(event)));
        self.fixed = by_name.collect();
    }
}

fn check(spec: &EventSpec, rule: &RuleRequest, defaults: &EventDefaults) -> Result<()> {
    let text = &spec.text;
    ensure!(
        defaults.attach != AttachMode::Task,
        "{text}: a span needs the eBPF program, which --attach task does not use; use --attach auto"
    );
    ensure!(
        spec.terms.freq.is_none(),
        "{text}: a span has no frequency; use period=N or rate=N"
    );
    ensure!(
        spec.modifiers.is_empty(),
        "{text}: a span takes no modifiers; remove them"
    );
    ensure!(
        !matches!(defaults.call_graph_of(spec), CallGraph::Dwarf(_)),
        "{text}: a span cannot have DWARF stacks; use --call-graph auto, or give it /call-graph=fp/ or /call-graph=no/"
    );
    if let EventKind::Span(_) = spec.kind {
        ensure!(
            rule.loglevel.is_none(),
            "{text}: kernel events have no log level; it applies to usdt: events"
        );
        ensure!(
            spec.terms.name.is_none(),
            "{text}: this span cannot be renamed; remove name="
        );
    }
    Ok(())
}

/// The events of `kind`, as the ends of spans. Of the terms of `spec`, they take only `strings`.
fn sites(
    spec: &EventSpec,
    kind: &EventKind,
    strings: &[String],
    rule: &RuleRequest,
    host: &mut HostCatalog,
) -> Result<Vec<Arc<Event>>> {
    let bare = EventSpec {
        text: spec.text.clone(),
        kind: kind.clone(),
        terms: Terms {
            strings: strings.to_vec(),
            call_graph: Some(CallGraph::None),
            ..Terms::default()
        },
        modifiers: Default::default(),
    };
    let found = host.events(&bare, rule)?;
    Ok(found.into_iter().map(|found| found.event).collect())
}

/// A mutex begins to wait twice, first spinning and then asleep, and ends once.
fn lock(id: u16, host: &mut HostCatalog) -> Result<(Format, SpanKind)> {
    let mut site = |name| {
        let format = host.format(name)?;
        let event = Event::with_format(format, EventSource::Tracepoint, 1, CallGraph::None);
        anyhow::Ok(Arc::new(event))
    };
    let (begin, end) = (site("lock:contention_begin")?, site("lock:contention_end")?);
    let fields = [("lock_addr".to_owned(), "lock_addr".to_owned())];
    let flags = SpanPairing::BY_THREAD | SpanPairing::CONTINUES;
    let kind = paired([begin, end], &fields, flags)?;
    let format = span_formats::of_pair("lock", id, &*host.format("lock:contention_begin")?, false)?;
    Ok((format, kind))
}

fn paired([begin, end]: [Arc<Event>; 2], by: &[(String, String)], flags: u16) -> Result<SpanKind> {
    let pairing = spans::pairing(&begin, &end, by, flags)?.into();
    Ok(SpanKind::Pair {
        begin,
        end,
        pairing,
    })
}
