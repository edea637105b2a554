//! What `--dry-run` says of the rules: which admits or excludes each event.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::{Value, json};

use super::attach_method::AttachChoice;
use super::period::PeriodOrFreq;
use super::rule::{Rule, RuleVerdict};
use super::rules::Rules;
use crate::spec::Pattern;

/// How each recorded tracepoint is attached, by its name.
pub type AttachChoices = BTreeMap<String, AttachChoice>;

/// Each event that a rule names, with what every such rule makes of it.
fn verdicts(rules: &Rules) -> BTreeMap<&str, Vec<(&Rule, RuleVerdict<'_>)>> {
    let mut events: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for rule in rules.iter() {
        for named in rule.named.iter() {
            events
                .entry(&named.event().name)
                .or_default()
                .push((rule, rule.verdict(named)));
        }
    }
    events
}

fn is_recorded(verdicts: &[(&Rule, RuleVerdict)]) -> bool {
    verdicts
        .iter()
        .any(|(_, verdict)| matches!(verdict, RuleVerdict::Admitted(_)))
}

fn time_left(rule: &Rule) -> Option<Duration> {
    rule.expires
        .map(|time| time.saturating_duration_since(Instant::now()))
}

/// A rule, how many events it admits, the periods that commands have given them, and its time left.
pub fn summary(rule: &Rule) -> String {
    let state = match (rule.on, rule.named.is_empty(), rule.admitted().count()) {
        (false, ..) => "off".into(),
        (_, true, _) => "waiting for its events".into(),
        (_, _, 1) => "1 event".into(),
        (_, _, count) => format!("{count} events"),
    };
    let mut events: BTreeMap<PeriodOrFreq, Vec<&str>> = BTreeMap::new();
    for (name, &period) in &rule.periods {
        events.entry(period).or_default().push(name);
    }
    let periods = events.iter().map(|(period, names)| {
        let (what, value) = period.parts();
        match names[..] {
            [name] => format!("; {what} now {value} for {name}"),
            _ => format!("; {what} now {value} for {} events", names.len()),
        }
    });
    let expiry = time_left(rule).map(|left| {
        let seconds = Duration::from_secs(left.as_secs() + u64::from(left.subsec_nanos() > 0));
        format!("; expires in {}", humantime::format_duration(seconds))
    });
    format!(
        "{rule} ({state}{})",
        String::from_iter(periods.chain(expiry))
    )
}

/// The rules, one a line.
pub fn rules_as_text(rules: &Rules) -> String {
    let line = |rule: &Rule| format!("rule {}: {}", rule.id, summary(rule));
    rules.iter().map(line).join("\n")
}

pub fn rules_as_json(rules: &Rules) -> Value {
    let describe = |rule: &Rule| {
        let set = |value: fn(PeriodOrFreq) -> Option<u64>| {
            let all = rule.periods.iter();
            BTreeMap::from_iter(all.filter_map(|(name, &it)| Some((name, value(it)?))))
        };
        json!({
            "id": rule.id.0,
            "enabled": rule.on,
            "domain": rule.request.domain.to_string(),
            "events": rule.events_text(),
            "exclusions": rule.exclusions().map(Pattern::as_str).collect::<Vec<_>>(),
            "filter": rule.request.filter.as_ref().map(|filter| &filter.text),
            "channel": rule.request.channel.as_deref().unwrap_or("default"),
            "periods": set(PeriodOrFreq::period),
            "frequencies": set(PeriodOrFreq::freq),
            "expires_in_ms": time_left(rule).map(|left| left.as_millis() as u64),
            "admitted": rule.admitted().count(),
            "text": rule.to_string(),
        })
    };
    rules.iter().map(describe).collect()
}

/// The events, one a line, marked `+` if they are recorded and `-` if not.
pub fn events_as_text(rules: &Rules, choices: &AttachChoices) -> String {
    let events = verdicts(rules);
    let width = events.keys().map(|name| name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for (name, verdicts) in &events {
        let mark = if is_recorded(verdicts) { '+' } else { '-' };
        let reason = |(rule, verdict): &(&Rule, _)| format!("rule {} {verdict}", rule.id);
        let reasons = verdicts.iter().map(reason).join("; ");
        let choice = choices.get(*name);
        let attach = choice.map(|choice| format!(" [{}: {}]", choice.method.mode(), choice.reason));
        let attach = attach.unwrap_or_default();
        let _ = writeln!(text, "{mark} {name:width$}  {reasons}{attach}");
    }
    text
}

pub fn events_as_json(rules: &Rules, choices: &AttachChoices) -> Value {
    let reason = |(rule, verdict): &(&Rule, RuleVerdict)| {
        let admits = matches!(verdict, RuleVerdict::Admitted(_));
        json!({"id": rule.id.0, "admits": admits, "reason": verdict.to_string()})
    };
    let describe = |(name, verdicts): (&&str, &Vec<(&Rule, RuleVerdict)>)| {
        let rules: Vec<Value> = verdicts.iter().map(reason).collect();
        let mut event = json!({"name": name, "recorded": is_recorded(verdicts), "rules": rules});
        if let Some(choice) = choices.get(*name) {
            event["attach"] = choice.method.mode().to_string().into();
            event["attach_reason"] = choice.reason.as_str().into();
        }
        event
    };
    verdicts(rules).iter().map(describe).collect()
}
