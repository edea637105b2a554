//! Applies each control command to a recording, and words the answer.

use std::ops::ControlFlow;

use anyhow::Result;
use serde_json::{Value, json};

use super::output_jobs::OutputJob;
use super::recording::Recording;
use crate::capture::drain::RingKind;
use crate::control::command::{Command, EvlistStyle, Reply, Request, RuleSet};
use crate::output::SnapshotCause;
use crate::plan::explain;
use crate::plan::rule::{Rule, RuleOrigin};
use crate::plan::rules::{AddRuleOutcome, Rules};
use crate::resolve::catalog::HostCatalog;
use crate::spec::Pattern;
use crate::spec::rule::{RuleId, RuleRequest};
use crate::views::evlist::{self, EvlistDetail};

impl Recording {
    /// Breaks if the command is `stop`, which is answered once the run has ended.
    pub fn dispatch(&mut self, Request { command, responder }: Request) -> ControlFlow<()> {
        let reply = match command {
            Command::Stop => return ControlFlow::Break(()),
            // Refused here, because a job would wait for the stream's reader.
            Command::Snapshot | Command::Rotate if self.is_stream => Reply::failed(
                "the output is a stream, which has no files to rotate and no snapshots; record to a file",
            ),
            Command::Snapshot | Command::Rotate => {
                let job = if command == Command::Rotate {
                    OutputJob::Rotate
                } else {
                    OutputJob::Snapshot(SnapshotCause::Request)
                };
                self.output_jobs.queue(job, Some(responder));
                return ControlFlow::Continue(());
            }
            Command::Rules => self.rules(),
            Command::Status => self.status(),
            Command::Evlist(style) => self.evlist(style),
            Command::Switch { on, name } => self.edit(|rules, _| switch(rules, on, name)),
            Command::EnableEvent(request) => {
                self.edit(|rules, events| enter(rules, request, events))
            }
            Command::DisableEvent {
                domain,
                channel,
                items,
            } => self.edit(|rules, _| {
                let (ids, changed) =
                    rules.switch_off(domain, channel.as_deref(), items.as_deref())?;
                if ids.is_empty() {
                    return Ok(Reply::ok(format!("No {domain} rule to disable")));
                }
                Ok(Reply::ok(format!(
                    "{} {}disabled",
                    list(&ids),
                    already(changed)
                )))
            }),
            Command::Exclude { patterns, within } => {
                self.edit(|rules, _| exclude(rules, &patterns, within))
            }
            Command::RemoveRule(id) => self.edit(|rules, _| {
                rules.remove(id)?;
                Ok(Reply::ok(format!("Rule {id} removed")))
            }),
            Command::Period { name, period } => self.edit(|rules, _| {
                rules.set_period(&name, period.get())?;
                Ok(Reply::ok(format!("Event {name} has the period {period}")))
            }),
            Command::Reload(requests) => self.edit(|rules, events| {
                rules.replace(RuleOrigin::Start, &requests, events)?;
                Ok(Reply::ok("Rules reloaded"))
            }),
        };
        responder.send(reply);
        ControlFlow::Continue(())
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Rules, &mut HostCatalog) -> Result<Reply>) -> Reply {
        match self.change(edit) {
            Ok((reply, warnings)) if warnings.is_empty() => reply,
            Ok((mut reply, warnings)) => {
                reply.message.extend(
                    warnings
                        .iter()
                        .map(|warning| format!("\nwarning: {warning}")),
                );
                reply.with("warnings", warnings)
            }
            Err(error) => Reply::failed(error),
        }
    }

    fn rules(&self) -> Reply {
        let text = explain::rules_as_text(&self.plan.rules);
        let text = if text.is_empty() {
            "No rules".into()
        } else {
            text
        };
        Reply::ok(text).with("rules", explain::rules_as_json(&self.plan.rules))
    }

    fn status(&self) -> Reply {
        let ledger = self.ledger();
        let channels: Vec<&str> = self.plan.channels().collect();
        let feeds = self.drain.feeds();
        let rings = feeds.iter().filter_map(|feed| {
            let RingKind::Channel(channel) = feed.kind else {
                return None;
            };
            let (size, used) = (feed.ring.size(), feed.ring.used());
            Some(json!({"channel": channels.get(channel)?, "cpu": feed.cpu, "size": size, "used": used}))
        });
        let fault = self.monitor.fault();
        let mut message = ledger.table();
        let warnings = fault.iter().cloned().chain(ledger.throttling());
        message.extend(warnings.map(|warning| format!("\nwarning: {warning}")));
        Reply::ok(message)
            .with("events", json!(ledger.events))
            .with("missed", ledger.missed)
            .with("rings", rings.collect::<Value>())
            .with("bytes", self.monitor.bytes())
            .with("output_error", fault)
    }

    fn evlist(&self, style: EvlistStyle) -> Reply {
        let declared = &self.sources.context.declared;
        let names: Value = declared.iter().map(|event| event.name.as_str()).collect();
        Reply::ok(evlist::render(declared, style.into()).trim_end()).with("events", names)
    }
}

fn already(changed: bool) -> &'static str {
    if changed { "" } else { "already " }
}

fn list(ids: &[RuleId]) -> String {
    let ids: Vec<String> = ids.iter().map(RuleId::to_string).collect();
    format!(
        "{} {}",
        if ids.len() == 1 { "Rule" } else { "Rules" },
        ids.join(", ")
    )
}

fn switch(rules: &mut Rules, on: bool, name: Option<Pattern>) -> Result<Reply> {
    let (subject, changed) = match name {
        Some(name) => (format!("Event {name}"), rules.switch(&name, on)?),
        None => ("Events".into(), rules.switch_all(on)),
    };
    let state = if on { "enabled" } else { "disabled" };
    Ok(Reply::ok(format!("{subject} {}{state}", already(changed))))
}

fn enter(rules: &mut Rules, request: RuleRequest, events: &mut HostCatalog) -> Result<Reply> {
    let (id, entered) = rules.enter(request, events)?;
    let verb = match entered {
        AddRuleOutcome::Added => "added",
        AddRuleOutcome::Restored => "enabled",
        AddRuleOutcome::AlreadyThere => "already there",
    };
    let mut message = format!("Rule {id} {verb}");
    if let Some(rule) = rules.iter().find(|rule| rule.id == id) {
        message += &format!(": {}", explain::summary(rule));
        let mut admitted = rule.admitted().peekable();
        if admitted.peek().is_some()
            && !admitted.any(|(candidate, _)| rules.is_switched_on(&candidate.event))
        {
            message += "; its events are switched off until `enable`";
        }
    }
    Ok(Reply::ok(message).with("id", id.0))
}

fn exclude(rules: &mut Rules, patterns: &[Pattern], within: Option<RuleSet>) -> Result<Reply> {
    let chosen = |rule: &RuleRequest| {
        within
            .as_ref()
            .is_none_or(|set| set.domain == rule.domain && set.channel == rule.channel)
    };
    let names = patterns
        .iter()
        .map(Pattern::as_str)
        .collect::<Vec<_>>()
        .join(",");
    let names_some = |rule: &Rule| {
        chosen(&rule.request) && patterns.iter().any(|pattern| rule.names_any(pattern))
    };
    let is_idle = !rules.iter().any(names_some);
    Ok(Reply::ok(match rules.exclude(patterns, chosen)? {
        _ if is_idle => format!("'{names}' excludes nothing so far"),
        0 => format!("'{names}' already excluded"),
        1 => format!("'{names}' excluded from 1 rule"),
        count => format!("'{names}' excluded from {count} rules"),
    }))
}

impl From<EvlistStyle> for EvlistDetail {
    fn from(style: EvlistStyle) -> Self {
        match style {
            EvlistStyle::Names => Self::Names,
            EvlistStyle::Attributes => Self::Attrs,
            EvlistStyle::Groups => Self::Groups,
            EvlistStyle::Frequency => Self::Periods,
        }
    }
}
