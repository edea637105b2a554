//! One rule, resolved against the host's events.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::aggregation::{self, BoundAggregation, TableLayout};
use super::event::{Event, EventCatalog, EventSource, MatchedEvent};
use super::filter::BoundFilter;
use super::period::PeriodOrFreq;
use super::transport::SampleTransport;
use crate::spec::rule::{LogLevelCondition, RuleId, RuleRequest};
use crate::spec::{EventKind, EventListItem, Pattern};

/// Who entered a rule, and for what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleOrigin {
    /// The command line or the config file. A reload replaces it.
    Start,
    /// A control command.
    Live,
    /// `--snapshot-on`. A hit that it keeps also asks for a snapshot.
    Trigger,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub id: RuleId,
    /// The rule as first entered, with its action. It is the rule's identity.
    pub request: Arc<RuleRequest>,
    pub origin: RuleOrigin,
    pub on: bool,
    /// When it is to be switched off, under `--for`.
    pub expires: Option<Instant>,
    /// Exclusions added since.
    pub added: Vec<Pattern>,
    /// Periods and frequencies set since, by event.
    pub periods: BTreeMap<String, PeriodOrFreq>,
    /// The events that its patterns name, excluded or not.
    pub named: Arc<[RuleMatch]>,
    /// What its rows hold, if it aggregates.
    pub layout: Option<Arc<TableLayout>>,
}

/// An event that a rule's patterns name.
#[derive(Debug)]
pub struct RuleMatch {
    pub candidate: MatchedEvent,
    /// The rule's filter on this event, or why it does not fit.
    pub filter: Result<BoundFilter, String>,
    /// Likewise for the keys and values of an aggregating rule.
    pub aggregation: Option<Result<BoundAggregation, String>>,
}

/// What a rule makes of an event that it names.
#[derive(Debug)]
pub enum RuleVerdict<'a> {
    Admitted(&'a BoundFilter),
    Excluded(&'a Pattern),
    OtherLevel,
    FilterDoesNotFit(&'a str),
    AggregationDoesNotFit(&'a str),
}

impl Rule {
    pub fn new(
        id: RuleId,
        request: RuleRequest,
        origin: RuleOrigin,
        catalog: &mut dyn EventCatalog,
    ) -> Result<Self> {
        let mut named = resolve(&request, catalog)?;
        Ok(Self {
            id,
            layout: bind_aggregation(&request, &mut named)?,
            named: named.into(),
            request: Arc::new(request),
            origin,
            on: true,
            expires: None,
            added: Vec::new(),
            periods: BTreeMap::new(),
        })
    }

    /// Asks `catalog` again, for events that have appeared since.
    pub fn refresh(&mut self, catalog: &mut dyn EventCatalog) -> Result<()> {
        let mut named = resolve(&self.request, catalog)?;
        let layout = bind_aggregation(&self.request, &mut named)?;
        // While its file is away, its rows keep their keys and units.
        if !named.is_empty() {
            self.layout = layout;
        }
        self.named = named.into();
        Ok(())
    }

    /// Forgets its periods, but for those that its events have `in_kernel`. Says whether any changed.
    pub fn reset_periods(&mut self, in_kernel: &FxHashMap<String, PeriodOrFreq>) -> bool {
        let names = self.events().map(|event| &event.name);
        let kept = names.filter_map(|name| Some((name.clone(), *in_kernel.get(name)?)));
        let kept = kept.collect();
        let old = std::mem::replace(&mut self.periods, kept);
        old != self.periods
    }

    pub fn exclusions(&self) -> impl Iterator<Item = &Pattern> {
        self.request.exclusions.iter().chain(&self.added)
    }

    pub fn verdict<'a>(&'a self, named: &'a RuleMatch) -> RuleVerdict<'a> {
        let event = named.event();
        if let Some(pattern) = self
            .exclusions()
            .find(|pattern| event.is_matched_by(pattern))
        {
            return RuleVerdict::Excluded(pattern);
        }
        if self
            .request
            .loglevel
            .is_some_and(|test| !test.admits(event.level))
        {
            return RuleVerdict::OtherLevel;
        }
        match (&named.filter, &named.aggregation) {
            (Err(why), _) => RuleVerdict::FilterDoesNotFit(why),
            (_, Some(Err(why))) => RuleVerdict::AggregationDoesNotFit(why),
            (Ok(filter), _) => RuleVerdict::Admitted(filter),
        }
    }

    /// What it makes of the event called `name`, if it names that.
    pub fn verdict_on(&self, name: &str) -> Option<RuleVerdict<'_>> {
        let named = self.named.iter().find(|named| named.event().name == name);
        named.map(|named| self.verdict(named))
    }

    /// The events that it names, admitted or not.
    pub fn events(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.named.iter().map(RuleMatch::event)
    }

    /// The events that it admits while it is on.
    pub fn admitted(&self) -> impl Iterator<Item = &MatchedEvent> {
        self.bindings().map(|(candidate, ..)| candidate)
    }

    /// The events that it admits, each with its filter and its aggregation, if it has one.
    pub fn bindings(
        &self,
    ) -> impl Iterator<Item = (&MatchedEvent, &BoundFilter, Option<BoundAggregation>)> {
        self.named.iter().filter_map(|named| {
            let RuleVerdict::Admitted(filter) = self.verdict(named) else {
                return None;
            };
            let aggregation = named.aggregation.iter().flatten().next();
            Some((&named.candidate, filter, aggregation.copied()))
        })
    }

    pub fn names_any(&self, pattern: &Pattern) -> bool {
        self.events().any(|event| event.is_matched_by(pattern))
    }

    /// The entries of its event list that name probes.
    pub fn probe_kinds(&self) -> impl Iterator<Item = &EventKind> {
        let specs = self.request.items.iter().filter_map(|item| match item {
            EventListItem::Event(spec) => Some(spec),
            _ => None,
        });
        let end = self.request.until.iter().map(|until| &until.end);
        specs.chain(end).flat_map(|spec| spec.kind.probe_kinds())
    }

    /// Whether any of its events has `--call-graph auto`.
    pub fn unwinds(&self) -> bool {
        self.admitted().any(|candidate| candidate.event.unwinds)
    }

    pub fn names_probes(&self) -> bool {
        self.probe_kinds().next().is_some()
    }

    fn is_all_excluded(&self) -> bool {
        let is_excluded = |named| matches!(self.verdict(named), RuleVerdict::Excluded(_));
        !self.named.is_empty() && self.named.iter().all(is_excluded)
    }

    /// Fails for a new rule that cannot be what its author meant.
    pub fn check(&self, may_reserve: bool) -> Result<()> {
        let verdicts = || self.named.iter().map(|named| (named, self.verdict(named)));
        let admits_none = self.admitted().next().is_none();
        let unfit = verdicts().find_map(|(named, verdict)| match verdict {
            _ if !admits_none && !named.candidate.by_name => None,
            RuleVerdict::FilterDoesNotFit(why) => Some((named, "filter", why)),
            RuleVerdict::AggregationDoesNotFit(why) => Some((named, "aggregation", why)),
            _ => None,
        });
        match unfit {
            Some((named, part, why)) if named.candidate.by_name => {
                bail!("the {part} does not fit {}: {why}", named.event().name)
            }
            Some((named, part, why)) => bail!(
                "the {part} fits no event of '{}'. For {}: {why}",
                self.events_text(),
                named.event().name
            ),
            None => {}
        }
        ensure!(
            may_reserve || !self.is_all_excluded(),
            "the exclusions leave nothing of '{}'; narrow them, or drop the rule",
            self.events_text()
        );
        Ok(())
    }

    /// A complaint if it has passed [`Rule::check`] and yet admits nothing. A later file may have
    /// probes of other levels.
    pub fn why_idle(&self) -> Option<String> {
        if self.is_all_excluded() {
            return Some(format!(
                "the exclusions leave nothing of '{}' to record until enable-event admits it",
                self.events_text()
            ));
        }
        let is_other = |named: &&RuleMatch| matches!(self.verdict(named), RuleVerdict::OtherLevel);
        let event = self.named.iter().find(is_other)?.event();
        self.admitted().next().is_none().then(|| {
            format!(
                "the log level leaves nothing of '{}': {} has the level {}",
                self.events_text(),
                event.name,
                event.level
            )
        })
    }

    /// Its event list, without exclusions.
    pub fn events_text(&self) -> String {
        let texts = self.request.items.iter().map(|item| match item {
            EventListItem::Event(spec) => spec.text.clone(),
            EventListItem::Group(group) => group.text.clone(),
            EventListItem::Exclude(pattern) => format!("!{pattern}"),
        });
        texts.collect::<Vec<_>>().join(",")
    }
}

impl RuleMatch {
    pub fn event(&self) -> &Arc<Event> {
        &self.candidate.event
    }
}

/// The rule in the words of the command line.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "'{}'", self.events_text())?;
        if let Some(until) = &self.request.until {
            write!(f, " {until}")?;
        }
        for pattern in self.exclusions() {
            write!(f, " --exclude '{pattern}'")?;
        }
        if let Some(filter) = &self.request.filter {
            write!(f, " --filter '{}'", filter.text)?;
        }
        match self.request.loglevel {
            Some(LogLevelCondition::AtLeast(level)) => write!(f, " --loglevel {level}")?,
            Some(LogLevelCondition::Only(level)) => write!(f, " --loglevel-only {level}")?,
            None => {}
        }
        if let Some(aggregation) = self.request.aggregation() {
            write!(f, "{aggregation}")?;
        }
        match &self.request.channel {
            Some(channel) => write!(f, " --channel {channel}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for RuleVerdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Admitted(_) => write!(f, "admits it"),
            Self::Excluded(pattern) => write!(f, "excludes it by '{pattern}'"),
            Self::OtherLevel => write!(f, "wants another log level"),
            Self::FilterDoesNotFit(why) => {
                let cause = why.split(';').next().unwrap_or(why);
                write!(f, "does not match it, because of its filter: {cause}")
            }
            Self::AggregationDoesNotFit(why) => {
                let cause = why.split([';', '\n']).next().unwrap_or(why);
                write!(f, "cannot aggregate it: {cause}")
            }
        }
    }
}

fn resolve(request: &RuleRequest, catalog: &mut dyn EventCatalog) -> Result<Vec<RuleMatch>> {
    let mut seen = FxHashSet::default();
    let mut named = Vec::new();
    for item in &request.items {
        for candidate in catalog.find(item, request)? {
            if !seen.insert(candidate.event.name.clone()) {
                continue;
            }
            // A member that its group only reads has no hits to filter.
            let filter = request
                .filter
                .as_ref()
                .filter(|_| candidate.event.attr.sample_period != 0);
            let filter = filter.map_or(Ok(BoundFilter::Always), |filter| {
                BoundFilter::new(&filter.expr, candidate.event.format.as_deref())
            });
            named.push(RuleMatch {
                candidate,
                filter,
                aggregation: None,
            });
        }
    }
    Ok(named)
}

fn bind_aggregation(
    request: &RuleRequest,
    named: &mut [RuleMatch],
) -> Result<Option<Arc<TableLayout>>> {
    let Some(spec) = request.aggregation() else {
        return Ok(None);
    };
    ensure!(
        request.channel.is_none(),
        "an aggregating rule writes to no ring, so it takes no channel; remove --channel"
    );
    let events: Vec<&Event> = named.iter().map(|named| &**named.event()).collect();
    for event in events.iter().filter(|e| e.source == EventSource::Sampling) {
        match SampleTransport::of(&event.attr) {
            SampleTransport::BpfRing | SampleTransport::PerfRingAfterProgram => {}
            SampleTransport::PerfRing => bail!(
                "cannot aggregate {}: that needs the eBPF program, which a tracepoint lacks under --attach task, in a group, with :S or with DWARF stacks; name it without those",
                event.name
            ),
            SampleTransport::GroupRead => bail!(
                "cannot aggregate {}: its group only reads it, so it has no hits; name it outside the group",
                event.name
            ),
        }
    }
    let (layout, bound) = aggregation::bind(spec, &events);
    for (named, bound) in named.iter_mut().zip(bound) {
        named.aggregation = Some(bound);
    }
    Ok(Some(layout.into()))
}

/// Gives each request one spelling: its `!pattern`s join its exclusions, in order of their text.
/// A request that has nothing else adds its exclusions to every earlier one, and goes.
pub fn normalize(requests: impl IntoIterator<Item = RuleRequest>) -> Result<Vec<RuleRequest>> {
    let mut rules: Vec<RuleRequest> = Vec::new();
    for mut request in requests {
        for item in std::mem::take(&mut request.items) {
            match item {
                EventListItem::Exclude(pattern) => request.exclusions.push(pattern),
                item => request.items.push(item),
            }
        }
        if !request.items.is_empty() {
            rules.push(request);
            continue;
        }
        let list: Vec<&str> = request.exclusions.iter().map(Pattern::as_str).collect();
        let list = list.join(",!");
        ensure!(
            !rules.is_empty(),
            "'!{list}' has no earlier rule to exclude from; put one first, such as -e '*:*'"
        );
        ensure!(
            request.filter.is_none()
                && request.until.is_none()
                && request.loglevel.is_none()
                && request.channel.is_none(),
            "'!{list}' only excludes, so it takes no filter, log level or channel; put them after the rule they belong to"
        );
        ensure!(
            request.aggregation().is_none(),
            "'!{list}' only excludes, so it aggregates nothing; put the flags after the rule they belong to"
        );
        for rule in &mut rules {
            rule.exclusions.extend_from_slice(&request.exclusions);
        }
    }
    for rule in &mut rules {
        rule.exclusions.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        rule.exclusions.dedup();
    }
    Ok(rules)
}
