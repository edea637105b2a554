//! `enable-event` and `disable-event`: LTTng's flags, turned into the words of our own rules.

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, Parser};

use super::command::{Command, RuleSet};
use crate::spec::rule::{RuleText, TracingDomain};
use crate::spec::{EventKind, EventListItem, parse_events, split_list};

/// Which events a command is about.
#[derive(Args)]
struct EventSelection {
    #[arg(short, long, conflicts_with = "userspace")]
    kernel: bool,
    #[arg(short, long)]
    userspace: bool,
    #[arg(short, long, alias = "all-events")]
    all: bool,
    #[arg(short, long)]
    channel: Option<String>,
    #[arg(long)]
    tracepoint: bool,
    patterns: Vec<String>,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct EnableEvent {
    #[command(flatten)]
    selection: EventSelection,
    #[arg(short = 'x', long)]
    exclude: Vec<String>,
    #[arg(short, long)]
    filter: Option<String>,
    #[arg(long)]
    loglevel: Option<String>,
    #[arg(long)]
    loglevel_only: Option<String>,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct DisableEvent {
    #[command(flatten)]
    selection: EventSelection,
}

fn flags<T: Parser>(arguments: &[&str]) -> Result<T> {
    T::try_parse_from(arguments).map_err(|error| {
        // The rest is a usage text for a program, which this is not.
        let text = error.to_string();
        anyhow!(
            "{}",
            text.lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
        )
    })
}

/// Under `-u`, `provider:name` is what `-e` writes as `usdt:provider:name`.
fn in_user_space(piece: &str) -> String {
    let is_term = piece
        .split('/')
        .next()
        .is_some_and(|head| head.contains('='));
    let is_whole = ["!", "usdt:", "uprobe:", "uretprobe:"]
        .iter()
        .any(|prefix| piece.starts_with(prefix));
    match is_term || is_whole {
        true => piece.to_owned(),
        false => format!("usdt:{piece}"),
    }
}

/// LTTng names a tracepoint without its system, which to `-e` would be an event of some PMU.
fn in_kernel(item: EventListItem) -> EventListItem {
    match &item {
        EventListItem::Event(event)
            if matches!(event.kind, EventKind::Named(_) | EventKind::Pmu(_)) =>
        {
            let tracepoint = parse_events(&format!("*:{}", event.text)).ok();
            tracepoint.and_then(|mut items| items.pop()).unwrap_or(item)
        }
        _ => item,
    }
}

impl EventSelection {
    fn domain(&self) -> TracingDomain {
        if self.userspace {
            TracingDomain::User
        } else {
            TracingDomain::Kernel
        }
    }

    /// The events as `-e` would take them.
    fn events(&self) -> Result<String> {
        let list = match (self.all, self.patterns.is_empty()) {
            (true, true) => "*".to_owned(),
            (false, false) => self.patterns.join(","),
            (true, false) => bail!("give -a or patterns, not both"),
            (false, true) => bail!("name the events, or give -a for all of them"),
        };
        Ok(match self.domain() {
            TracingDomain::Kernel => list,
            TracingDomain::User => {
                let pieces: Vec<String> = split_list(&list)
                    .into_iter()
                    .map(|piece| in_user_space(piece.trim()))
                    .collect();
                pieces.join(",")
            }
        })
    }
}

pub fn enable_event(arguments: &[&str]) -> Result<Command> {
    let EnableEvent {
        selection,
        exclude,
        filter,
        loglevel,
        loglevel_only,
    } = flags(arguments)?;
    let (events, channel) = (selection.events()?, selection.channel.clone());
    let mut rule = RuleText {
        events,
        exclude,
        filter,
        loglevel,
        loglevel_only,
        channel,
    }
    .parse()?;
    ensure!(
        !selection.kernel || rule.domain == TracingDomain::Kernel,
        "probes in programs are enabled with -u, not -k"
    );
    let lone_exclusion = |item: &EventListItem| match item {
        EventListItem::Exclude(pattern) => Some(pattern.clone()),
        _ => None,
    };
    let Some(mut patterns) = rule
        .items
        .iter()
        .map(lone_exclusion)
        .collect::<Option<Vec<_>>>()
    else {
        rule.items = rule.items.into_iter().map(in_kernel).collect();
        return Ok(Command::EnableEvent(rule));
    };
    ensure!(
        rule.filter.is_none() && rule.loglevel.is_none(),
        "an exclusion alone names no events, so it takes no filter or log level"
    );
    patterns.extend(rule.exclusions);
    let within = Some(RuleSet {
        domain: selection.domain(),
        channel: rule.channel,
    });
    Ok(Command::Exclude { patterns, within })
}

pub fn disable_event(arguments: &[&str]) -> Result<Command> {
    let DisableEvent { selection } = flags(arguments)?;
    let rule = RuleText::of(selection.events()?).parse()?;
    Ok(Command::DisableEvent {
        domain: rule.domain,
        channel: selection.channel,
        items: (!selection.all).then(|| rule.items.into_iter().map(in_kernel).collect()),
    })
}
