//! The host's events, looked up for the planner.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::probes::ProbeCatalog;
use super::sampling::SamplingCatalog;
use super::spans::SpanCatalog;
use super::vendor_wildcards;
use crate::host::pmu::{PerfSysctls, Pmus};
use crate::host::raw_tracepoints::RawSupport;
use crate::host::tracefs::Tracefs;
use crate::host::vendor_events::VendorEvents;
use crate::host::{HostRoots, syscalls};
use crate::plan::attach_method::{self, AttachChoice};
use crate::plan::counters::CounterPlan;
use crate::plan::event::{
    Event, EventCatalog, EventDefaults, EventSource, MatchedEvent, SyscallSide,
};
use crate::plan::probes::{self, Breakpoint};
use crate::plan::recording::RecordingPlan;
use crate::plan::scope::Scope;
use crate::spec::rule::RuleRequest;
use crate::spec::{AttachMode, CallGraph, EventKind, EventListItem, EventSpec, Modifiers, Pattern};
use crate::text::did_you_mean;
use crate::tracefmt::Format;

/// Opens tracefs only when a tracepoint is asked for, and reads each format once.
pub struct HostCatalog {
    pub probes: ProbeCatalog,
    roots: HostRoots,
    pub sampled: SamplingCatalog,
    defaults: EventDefaults,
    tracefs: Option<Arc<Tracefs>>,
    names: Vec<String>,
    formats: FxHashMap<String, Arc<Format>>,
    raw_support: Option<RawSupport>,
    spans: SpanCatalog,
    vendor_events: Arc<VendorEvents>,
}

impl HostCatalog {
    pub fn new(roots: &HostRoots, defaults: EventDefaults) -> Self {
        Self {
            probes: ProbeCatalog::new(roots),
            roots: roots.clone(),
            sampled: SamplingCatalog::default(),
            defaults,
            tracefs: None,
            names: Vec::new(),
            formats: FxHashMap::default(),
            raw_support: None,
            spans: SpanCatalog::default(),
            vendor_events: Arc::new(VendorEvents::of_host(roots)),
        }
    }

    /// All that a recording of `scope` can name.
    pub fn of_recording(roots: &HostRoots, defaults: EventDefaults, scope: &Scope) -> Self {
        let mut events = Self::new(roots, defaults);
        events.sampled = SamplingCatalog::new(defaults, scope, PerfSysctls::load(&roots.procfs));
        events.probes.set_scope(scope);
        events
    }

    /// Call it with the plan in force, after a change has been applied or has failed.
    pub fn forget_unused(&mut self, plan: &RecordingPlan) {
        self.sampled.forget_unused(plan);
        self.spans.forget_unused(plan);
        self.probes.forget_unused(plan);
    }

    /// For `--dry-run`: gives `plan` the warnings that attaching would, and returns the groups that
    /// would be opened as perf opens them. Their warnings have been logged.
    pub fn preview(&self, plan: &mut RecordingPlan) -> Result<CounterPlan> {
        let breakpoints = probes::breakpoints(plan, &self.probes.found)?;
        let warnings = BTreeSet::from_iter(breakpoints.values().flat_map(Breakpoint::warnings));
        warnings.into_iter().for_each(|warning| plan.warn(warning));
        let sampled = &self.sampled;
        let mut groups = sampled.plan(sampled.groups(), |name| plan.wanted_event(name).is_some());
        groups.warnings = sampled.warnings.clone();
        Ok(groups)
    }

    pub fn tracefs(&mut self) -> Result<Arc<Tracefs>> {
        let tracefs = match self.tracefs.take() {
            Some(tracefs) => tracefs,
            None => Arc::new(Tracefs::open(
                self.roots.tracefs.as_deref(),
                &self.roots.procfs,
            )?),
        };
        Ok(Arc::clone(self.tracefs.insert(tracefs)))
    }

    pub fn format(&mut self, name: &str) -> Result<Arc<Format>> {
        if let Some(format) = self.formats.get(name) {
            return Ok(Arc::clone(format));
        }
        let format = self.tracefs()?.format(name)?;
        self.formats.insert(name.to_owned(), Arc::clone(&format));
        Ok(format)
    }

    /// How `event` is attached on this host, if it is a tracepoint.
    pub fn attach_choice(&mut self, event: &Event) -> Option<AttachChoice> {
        attach_method::choose(self.defaults.attach, event, move || self.raw_support())
    }

    pub fn raw_support(&mut self) -> &RawSupport {
        let (sysfs, procfs) = (self.roots.sysfs.clone(), self.roots.procfs.clone());
        let known = self.raw_support.take();
        let support =
            known.unwrap_or_else(|| RawSupport::examine(&sysfs, &procfs, |name| self.format(name)));
        self.raw_support.insert(support)
    }

    /// The names of the tracepoints that `pattern` matches. It is an error if there are none.
    pub fn tracepoint_names(&mut self, pattern: &Pattern) -> Result<Vec<String>> {
        // The list is read again before giving up, since a module may have been loaded.
        if !self.names.iter().any(|name| pattern.matches(name)) {
            self.names = self.tracefs()?.names()?;
        }
        let names: Vec<String> = self
            .names
            .iter()
            .filter(|name| pattern.matches(name))
            .cloned()
            .collect();
        if !names.is_empty() {
            return Ok(names);
        }
        if pattern.as_str().starts_with("ftrace:") {
            bail!("{pattern} belongs to ftrace, and the kernel does not let BPF attach to it");
        }
        bail!(
            "no tracepoint matches '{pattern}'{}",
            self.suggestion(pattern)
        )
    }

    pub fn formats(&mut self, pattern: &Pattern) -> Result<Vec<Arc<Format>>> {
        let names = self.tracepoint_names(pattern)?;
        names.iter().map(|name| self.format(name)).collect()
    }

    /// Plans an item that the counters' planner takes. Exclusions and filters are left to its rule.
    fn find_sampled(
        &mut self,
        item: &EventListItem,
        rule: &RuleRequest,
        pmus: &Pmus,
    ) -> Result<Vec<MatchedEvent>> {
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
        let options = self.sampled.options.clone();
        let events = RefCell::new(&mut *self);
        let tracepoints = |pattern: &Pattern| events.borrow_mut().formats(pattern);
        let plan = CounterPlan::new(&[bare], pmus, &tracepoints, options)?;
        if !self.probes.only_lists {
            plan.check_topdown()?;
        }
        self.sampled.admit(plan, item, rule)
    }

    fn suggestion(&self, pattern: &Pattern) -> String {
        // `perf trace` takes the bare names of system calls.
        if let Some(("*" | "syscalls", call)) = pattern.as_str().split_once(':')
            && let Ok(entry) = Pattern::parse(&format!("syscalls:sys_enter_{call}"))
            && self.names.iter().any(|name| entry.matches(name))
        {
            return format!("; did you mean {entry}?");
        }
        // The vendors' events have dots in their names, and no system of tracepoints has.
        if let Some((event, rest)) = pattern.as_str().split_once(':')
            && event.contains('.')
        {
            return format!(
                "; if {event} is an event of the CPU, '{rest}' is no modifier: those are {}, and \
                 other settings are terms, as in cpu/{event},cmask=1/",
                Modifiers::LETTERS
            );
        }
        // A name without its system is held against the others without theirs.
        if let Some(bare) = pattern.as_str().strip_prefix("*:") {
            let names = self
                .names
                .iter()
                .filter_map(|name| Some((name, name.split_once(':')?.1)));
            let near = names.filter(|&(_, short)| !did_you_mean(bare, [short]).is_empty());
            if let Some((name, _)) =
                near.min_by_key(|(_, short)| strsim::damerau_levenshtein(bare, short))
            {
                return format!("; did you mean {name}?");
            }
        }
        let mut names = self.names.clone();
        if !pattern.is_literal() {
            names = names
                .iter()
                .filter_map(|name| Some(format!("{}:*", name.split_once(':')?.0)))
                .collect();
        }
        match did_you_mean(pattern.as_str(), names.iter().map(String::as_str)) {
            near if near.is_empty() => "; `perfsieve list` shows the events".into(),
            near => near,
        }
    }

    fn tracepoints(&mut self, spec: &EventSpec, pattern: &Pattern) -> Result<Vec<MatchedEvent>> {
        let text = &spec.text;
        ensure!(
            spec.terms.freq.is_none(),
            "{text}: a tracepoint has no frequency; use period=N or rate=N"
        );
        ensure!(
            spec.terms.name.is_none() || pattern.is_literal(),
            "{text}: a wildcard cannot take name=, since each event needs a name of its own"
        );
        ensure!(
            !spec.modifiers.narrow_the_kernel(),
            "{text}: a tracepoint on its own takes no modifiers that leave out hits (u, h, G, I); remove them, or put it in a group"
        );
        let stacks = self.defaults.call_graph_of(spec);
        let period = self.defaults.period_of(spec);
        let mut candidates = Vec::new();
        for name in self.tracepoint_names(pattern)? {
            let format = self
                .format(&name)
                .with_context(|| format!("cannot use {name}"))?;
            let source = source(&format);
            let mut event = Event::with_format(format, source, period, stacks);
            if let Some(own) = &spec.terms.name {
                ensure!(
                    source == EventSource::Tracepoint,
                    "{text}: a system call's event cannot be renamed; remove name="
                );
                event.alias = Some(std::mem::replace(&mut event.name, own.clone()));
            }
            candidates.push(MatchedEvent {
                event: Arc::new(event),
                period,
                rate: spec.terms.rate,
                by_name: pattern.is_literal(),
            });
        }
        Ok(candidates)
    }

    /// The events that `spec` names for the eBPF program.
    pub(super) fn events(
        &mut self,
        spec: &EventSpec,
        rule: &RuleRequest,
    ) -> Result<Vec<MatchedEvent>> {
        if let Some(pattern) = spec.kind.probe_pattern() {
            ensure!(
                self.defaults.attach != AttachMode::Task,
                "{}: a probe needs the eBPF program, which --attach task does not use; use --attach auto",
                spec.text
            );
            let (root, procfs) = (self.roots.tracefs.as_deref(), &self.roots.procfs);
            let traceable = || {
                Tracefs::open(root, procfs)
                    .ok()?
                    .read("available_filter_functions")
                    .ok()
            };
            return self
                .probes
                .candidates((spec, pattern), rule, &self.defaults, traceable);
        }
        match &spec.kind {
            EventKind::Tracepoint(pattern) => {
                ensure!(
                    rule.loglevel.is_none(),
                    "{}: kernel events have no log level; it applies to usdt: events",
                    spec.text
                );
                self.tracepoints(spec, pattern)
            }
            _ => bail!("{} cannot be recorded", spec.text),
        }
    }

    /// The PMUs as they are now, with their vendor events. The files of `--event-dir` are read even if no event needs them, so that a bad one is noticed.
    pub fn pmus(&self) -> Result<Pmus> {
        let pmus = Pmus {
            vendor: Arc::clone(&self.vendor_events),
            ..Pmus::load(&self.roots.sysfs)?
        };
        if !self.roots.event_dirs.is_empty() {
            pmus.vendor_tables()?;
        }
        Ok(pmus)
    }

    /// `None` if the tracepoints cannot be listed.
    pub(super) fn has_tracepoint(&mut self, pattern: &Pattern) -> Option<bool> {
        let has_any = self.tracepoint_names(pattern).is_ok();
        (!self.names.is_empty()).then_some(has_any)
    }
}

fn source(format: &Format) -> EventSource {
    let sides = [
        ("sys_enter_", SyscallSide::Enter),
        ("sys_exit_", SyscallSide::Exit),
    ];
    let dispatched = sides.into_iter().find_map(|(prefix, side)| {
        let function = format
            .name
            .strip_prefix(prefix)
            .filter(|_| format.system == "syscalls")?;
        Some(EventSource::Syscall(side, syscalls::number(function)?))
    });
    dispatched.unwrap_or(EventSource::Tracepoint)
}

impl EventCatalog for HostCatalog {
    fn find(&mut self, item: &EventListItem, rule: &RuleRequest) -> Result<Vec<MatchedEvent>> {
        if rule.until.is_none()
            && let Some(items) = vendor_wildcards::expand(item, self)?
        {
            let (pmus, mut found) = (self.pmus()?, Vec::new());
            for item in &items {
                found.extend(self.find_sampled(item, rule, &pmus)?);
            }
            return Ok(found);
        }
        let is_span = |spec: &EventSpec| {
            rule.until.is_some()
                || matches!(spec.kind, EventKind::Span(_) | EventKind::FunctionSpan(_))
        };
        if let EventListItem::Event(spec) = item {
            ensure!(
                spec.kind.is_counter() || self.defaults.call_graph_of(spec) != CallGraph::Lbr,
                "{}: only a hardware event has LBR call stacks; give it /call-graph=fp/ or /call-graph=no/",
                spec.text
            );
        }
        match item {
            EventListItem::Event(spec) if is_span(spec) => {
                let (mut spans, defaults) = (std::mem::take(&mut self.spans), self.defaults);
                let found = spans.find(spec, rule, &defaults, self);
                self.spans = spans;
                found
            }
            EventListItem::Event(spec) if !self.sampled.options.takes(item) => {
                self.events(spec, rule)
            }
            _ => self.find_sampled(item, rule, &self.pmus()?),
        }
    }

    fn take_warnings(&mut self) -> Vec<String> {
        self.probes.take_warnings()
    }

    fn take_stale(&mut self) -> bool {
        self.probes.formats.take_stale()
    }
}
