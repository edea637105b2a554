//! A rule as the user asked for it. The command line, the config file and the live commands all
//! build this one value, from the same words.

use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::aggregation::{Aggregation, AggregationText};
use super::filter::{self, FilterExpr};
use super::until::Until;
use super::{EventKind, EventListItem, EventSpec, LogLevel, Pattern, parse_events, parse_patterns};

/// The longest name of a channel, in bytes.
pub const MAX_CHANNEL_NAME: usize = 64;

/// The number by which `rules` shows a rule and `remove-rule` finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId(pub u32);

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// LTTng's `-k` and `-u`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TracingDomain {
    Kernel,
    User,
}

impl TracingDomain {
    /// Probes in programs are user space's, and every other event is the kernel's.
    pub fn of(event: &EventSpec) -> Self {
        match event.kind.probe_kinds() {
            [EventKind::Usdt { .. } | EventKind::Uprobe { .. }, ..] => Self::User,
            _ => Self::Kernel,
        }
    }
}

/// A filter, with its text for listings and for the kernel's own filter ioctl.
#[derive(Clone, Debug)]
pub struct Filter {
    pub text: String,
    pub expr: FilterExpr,
}

/// Spacing does not make a filter another one.
impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.expr == other.expr
    }
}

/// A rule's condition on log levels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LogLevelCondition {
    /// `--loglevel`: this severe or more.
    AtLeast(LogLevel),
    /// `--loglevel-only`
    Only(LogLevel),
}

impl LogLevelCondition {
    pub fn admits(self, level: LogLevel) -> bool {
        match self {
            Self::AtLeast(limit) => level <= limit,
            Self::Only(only) => level == only,
        }
    }
}

/// What a rule does with a hit that is in scope and passes its filter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HitAction {
    /// Writes a sample. A hit is recorded once, however many rules it passes.
    Record,
    /// Updates a row of its table. Every aggregating rule that a hit passes is updated.
    Aggregate(Box<Aggregation>),
}

/// One `-e` with the flags that bind to it, or one `enable-event`.
#[derive(Clone, Debug, PartialEq)]
pub struct RuleRequest {
    /// `User` when every event named is a probe in a program.
    pub domain: TracingDomain,
    pub items: Vec<EventListItem>,
    pub exclusions: Vec<Pattern>,
    pub filter: Option<Filter>,
    pub loglevel: Option<LogLevelCondition>,
    /// With it, each event begins a span, and the rule is on those spans.
    pub until: Option<Until>,
    pub action: HitAction,
    /// `None` is the default channel.
    pub channel: Option<String>,
}

impl RuleRequest {
    pub fn aggregation(&self) -> Option<&Aggregation> {
        match &self.action {
            HitAction::Record => None,
            HitAction::Aggregate(aggregation) => Some(aggregation),
        }
    }

    /// The rule as the `aggregate` command takes it: it counts, or times its spans, unless told otherwise.
    pub fn aggregating(self) -> Self {
        let aggregation = Aggregation {
            times_spans: true,
            ..self.aggregation().cloned().unwrap_or_default()
        };
        Self {
            action: HitAction::Aggregate(aggregation.into()),
            ..self
        }
    }
}

/// The words of a rule, not yet parsed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuleText {
    pub events: String,
    /// Each may list several patterns.
    pub exclude: Vec<String>,
    pub filter: Option<String>,
    pub loglevel: Option<String>,
    pub loglevel_only: Option<String>,
    pub aggregation: AggregationText,
    pub until: Option<String>,
    pub match_fields: Option<String>,
    pub channel: Option<String>,
}

/// The channel called `name`, where `default` is `None`.
pub fn parse_channel(name: &str) -> Result<Option<String>> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    ensure!(
        (1..=MAX_CHANNEL_NAME).contains(&name.len()) && name.chars().all(allowed),
        "a channel's name is 1 to {MAX_CHANNEL_NAME} letters, digits, '_', '-' or '.'"
    );
    Ok((name != "default").then(|| name.to_owned()))
}

fn domain_of(items: &[EventListItem]) -> TracingDomain {
    let events = items.iter().flat_map(|item| match item {
        EventListItem::Event(event) => std::slice::from_ref(event),
        EventListItem::Group(group) => &group.members,
        EventListItem::Exclude(_) => &[],
    });
    let domain = events.map(TracingDomain::of).all_equal_value();
    domain.unwrap_or(TracingDomain::Kernel)
}

impl RuleText {
    /// A rule with no conditions but its events.
    pub fn of(events: impl Into<String>) -> Self {
        Self {
            events: events.into(),
            ..Self::default()
        }
    }

    pub fn parse(&self) -> Result<RuleRequest> {
        let items = parse_events(&self.events)?;
        let mut exclusions = Vec::new();
        for list in &self.exclude {
            exclusions.extend(parse_patterns(list)?);
        }
        let filter = self
            .filter
            .clone()
            .map(|text| filter::parse(&text).map(|expr| Filter { text, expr }));
        Ok(RuleRequest {
            domain: domain_of(&items),
            until: Until::parse(&items, self.until.as_deref(), self.match_fields.as_deref())?,
            items,
            exclusions,
            filter: filter.transpose()?,
            loglevel: self.level_test()?,
            action: (self.aggregation.parse()?).map_or(HitAction::Record, |aggregation| {
                HitAction::Aggregate(aggregation.into())
            }),
            channel: self.channel.as_deref().map_or(Ok(None), parse_channel)?,
        })
    }

    fn level_test(&self) -> Result<Option<LogLevelCondition>> {
        let level = |text: &str| text.parse().map_err(|error: String| anyhow!(error));
        Ok(match (&self.loglevel, &self.loglevel_only) {
            (Some(_), Some(_)) => bail!("a rule takes loglevel or loglevel-only, not both"),
            (Some(text), None) => Some(LogLevelCondition::AtLeast(level(text)?)),
            (None, Some(text)) => Some(LogLevelCondition::Only(level(text)?)),
            (None, None) => None,
        })
    }
}
