//! `enable-event` and `disable-event`: LTTng's flags, turned into the words of our own rules.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::ContextKind;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser};

use super::command::{Command, RuleSet};
use crate::spec::rule::{RuleText, TracingDomain};
use crate::spec::rule_flags::{FlagRepetition, RULE_FLAGS, RuleFlag};
use crate::spec::{EventKind, EventListItem, parse_events, split_list};

/// The longest `--for`. It also keeps `5M`, which is five months, from passing for five minutes.
const MAX_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// Which events a command is about, and for how long.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct EventSelection {
    #[arg(short, long, conflicts_with = "userspace")]
    kernel: bool,
    #[arg(short, long)]
    userspace: bool,
    #[arg(short, long, alias = "all-events")]
    all: bool,
    #[arg(long)]
    tracepoint: bool,
    #[arg(long = "for", value_name = "TIME")]
    lifetime: Option<String>,
    patterns: Vec<String>,
}

/// The term that does for one event what `flag` of `record` does for all.
fn term_for(flag: &str) -> Option<&'static str> {
    match flag {
        "--call-graph" => Some("call-graph=auto"),
        "-g" => Some("call-graph=fp"),
        "-F" | "--freq" => Some("freq=N"),
        "--count" => Some("period=N"),
        _ => None,
    }
}

/// Parses the words of a command that takes those rule flags for which `takes` holds.
fn parse_words(
    words: &[&str],
    takes: fn(&&RuleFlag) -> bool,
) -> Result<(EventSelection, RuleText)> {
    let flags = || RULE_FLAGS.iter().filter(takes);
    let args = flags().map(|flag| {
        flag.arg()
            .short(flag.lttng_short)
            .action(match flag.repetition {
                FlagRepetition::List => ArgAction::Append,
                _ => ArgAction::Set,
            })
    });
    let matches = EventSelection::command()
        .args(args)
        .try_get_matches_from(words);
    let matches = matches.map_err(|error| {
        // The other lines are a usage text for a program, which this is not.
        let text = error.to_string();
        let first_line = text.lines().next().unwrap_or_default();
        let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
        let advice = (flag.as_deref().and_then(term_for))
            .map(|term| format!("; give it as a term of the event, as in EVENT/{term}/"));
        let fault = first_line.trim_start_matches("error: ");
        anyhow!("{fault}{}", advice.unwrap_or_default())
    })?;
    let selection = EventSelection::from_arg_matches(&matches)?;
    let mut rule = RuleText::of(selection.events()?);
    for flag in flags() {
        for value in matches.get_many::<String>(flag.name).into_iter().flatten() {
            (flag.add)(&mut rule, value.clone());
        }
    }
    Ok((selection, rule))
}

/// Under `-u`, `provider:name` is what `-e` writes as `usdt:provider:name`.
fn in_user_space(piece: &str) -> String {
    let is_term = piece.chars().find(|c| "/=".contains(*c)) == Some('=');
    let is_whole = ["!", "usdt:", "uprobe:", "uretprobe:"]
        .iter()
        .any(|prefix| piece.starts_with(prefix));
    match is_term || is_whole {
        true => piece.to_owned(),
        false => format!("usdt:{piece}"),
    }
}

fn list_in_user_space(list: &str) -> String {
    let mut events: Vec<String> = Vec::new();
    // A comma in a template's arguments starts no event. The parser will ask for quotes.
    let is_in_template = |event: &str| {
        event.matches('<').count() > event.matches('>').count() && !event.contains("operator")
    };
    for piece in split_list(list) {
        match events.last_mut().filter(|event| is_in_template(event)) {
            Some(event) => event.extend([",", piece]),
            None => events.push(in_user_space(piece.trim())),
        }
    }
    events.join(",")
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

    fn lifetime(&self) -> Result<Option<Duration>> {
        let parse = |text| {
            let time = humantime::parse_duration(text).ok();
            time.filter(|time| !time.is_zero() && *time <= MAX_LIFETIME)
                .context("--for takes a time such as 30s, 5m or 2h, of at most 30 days")
        };
        self.lifetime.as_deref().map(parse).transpose()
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
            TracingDomain::User => list_in_user_space(&list),
        })
    }
}

pub fn enable_event(arguments: &[&str]) -> Result<Command> {
    let (selection, text) = parse_words(arguments, |_| true)?;
    let (mut rule, lifetime) = (text.parse()?, selection.lifetime()?);
    ensure!(
        !selection.kernel || rule.domain == TracingDomain::Kernel,
        "probes in programs are enabled with -u, not -k"
    );
    let lone_exclusion = |item: &EventListItem| match item {
        EventListItem::Exclude(pattern) => Some(pattern.clone()),
        _ => None,
    };
    let exclusions: Option<Vec<_>> = rule.items.iter().map(lone_exclusion).collect();
    let Some(mut patterns) = exclusions else {
        rule.items = rule.items.into_iter().map(in_kernel).collect();
        let rule = rule.into();
        return Ok(Command::EnableEvent { rule, lifetime });
    };
    ensure!(
        rule.filter.is_none() && rule.loglevel.is_none() && rule.aggregation().is_none(),
        "an exclusion alone names no events, so it takes no filter or log level, and aggregates nothing"
    );
    ensure!(
        lifetime.is_none(),
        "an exclusion does not expire; --for goes with a rule"
    );
    patterns.extend(rule.exclusions);
    let within = Some(RuleSet {
        domain: selection.domain(),
        channel: rule.channel,
    });
    Ok(Command::Exclude { patterns, within })
}

pub fn disable_event(arguments: &[&str]) -> Result<Command> {
    let (selection, mut text) = parse_words(arguments, |flag| flag.name == "channel")?;
    ensure!(
        selection.lifetime.is_none(),
        "only enable-event takes --for"
    );
    let channel = text.channel.take();
    let rule = text.parse()?;
    Ok(Command::DisableEvent {
        domain: rule.domain,
        channel,
        items: (!selection.all).then(|| rule.items.into_iter().map(in_kernel).collect()),
    })
}
