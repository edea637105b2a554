//! Applies each control command to a recording, and words the answer.

use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;

use super::output_jobs::OutputJob;
use super::recording::Recording;
use crate::control::command::{Command, Reply, Request, RuleSet};
use crate::output::SnapshotCause;
use crate::plan::explain;
use crate::plan::rule::{Rule, RuleOrigin};
use crate::plan::rules::{AddRuleOutcome, Rules};
use crate::resolve::catalog::HostCatalog;
use crate::spec::Pattern;
use crate::spec::rule::{RuleId, RuleRequest};
use crate::views::aggregate::{self, RulesJson};
use crate::views::evlist::{self, EvlistDetail};

/// How long a rule that could not expire waits for another try.
const EXPIRY_RETRY: Duration = Duration::from_secs(10);

impl Recording {
    pub(super) fn apply(&mut self, Request { command, responder }: Request) {
        let reply = match command {
            // The runner has taken these.
            Command::Stop | Command::Status => return,
            // Refused here, because a job would wait for the stream's reader.
            Command::Snapshot | Command::Rotate if self.is_stream => Reply::failed(
                "the output is a stream, which has no files to rotate and no snapshots; record to a file",
            ),
            Command::Snapshot | Command::Rotate => {
                let job = if command == Command::Rotate {
                    OutputJob::Rotate
                } else {
                    self.snapshot_job(SnapshotCause::Request)
                };
                return self.output_jobs.queue(job, Some(responder));
            }
            Command::Profile(length) => match &self.profile_jobs {
                Some(jobs) => return jobs.start(&self.plan, length, responder),
                None => Reply::failed("this run serves no profiles"),
            },
            Command::Rules => self.rules(),
            Command::Aggregates => self.aggregates().into(),
            Command::Evlist(detail) => self.evlist(detail),
            Command::Switch { on, name } => self.edit(|rules, _| switch(rules, on, name)),
            Command::EnableEvent { rule, lifetime } => {
                self.edit(|rules, events| add_rule(rules, *rule, lifetime, events))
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
                let already = if changed { "" } else { "already " };
                Ok(Reply::ok(format!("{} {already}disabled", list(&ids))))
            }),
            Command::Exclude { patterns, within } => {
                self.edit(|rules, _| exclude(rules, &patterns, within))
            }
            Command::RemoveRule(id) => self.edit(|rules, _| {
                rules.remove(id)?;
                Ok(Reply::ok(format!("Rule {id} removed")))
            }),
            Command::Period { name, period } => self.edit(|rules, _| {
                rules.set_period(&name, period)?;
                Ok(Reply::ok(format!("Event {name} has the {period}")))
            }),
            Command::Reload(requests) => self.edit(|rules, events| {
                rules.replace(RuleOrigin::Start, &requests, events)?;
                Ok(Reply::ok("Rules reloaded"))
            }),
        };
        responder.send(reply);
    }

    /// Switches off the rules whose `--for` has run out. Each is a change of its own, so that one
    /// that is refused holds up no other.
    pub(super) fn expire_rules(&mut self) {
        let now = Instant::now();
        for id in self.plan.rules.due_to_expire(now) {
            let reply = self.edit(|rules, _| {
                rules.expire(id);
                Ok(Reply::ok(format!("Rule {id} expired")))
            });
            if reply.ok {
                log::info!("{}", reply.message);
            } else {
                log::warn!("rule {id} cannot expire yet: {}", reply.message);
                self.plan.rules.set_expiry(id, Some(now + EXPIRY_RETRY));
            }
        }
    }

    /// Has `edit` change the rules, and applies the difference whole or not at all.
    fn edit(&mut self, edit: impl FnOnce(&mut Rules, &mut HostCatalog) -> Result<Reply>) -> Reply {
        match (self.sources.transaction()).change(&mut self.plan, &self.drain, edit) {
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

    fn aggregates(&mut self) -> Result<Reply> {
        let rules = self.collect_aggregates()?.totals();
        // By way of text, so that a sum beyond 64 bits is rounded rather than refused.
        let json: Value = serde_json::to_string(&RulesJson(&rules))?.parse()?;
        let text = match rules.is_empty() {
            true => "No aggregating rules".into(),
            false => aggregate::tables(&rules),
        };
        Ok(Reply::ok(text.trim_end()).with("rules", json))
    }

    fn evlist(&self, detail: EvlistDetail) -> Reply {
        let declared = &self.sources.context.declared;
        let names: Value = declared.iter().map(|event| event.name.as_str()).collect();
        Reply::ok(evlist::render(declared, detail).trim_end()).with("events", names)
    }
}

fn list(ids: &[RuleId]) -> String {
    let noun = if ids.len() == 1 { "Rule" } else { "Rules" };
    format!("{noun} {}", ids.iter().join(", "))
}

fn switch(rules: &mut Rules, on: bool, name: Option<Pattern>) -> Result<Reply> {
    let changed = match &name {
        Some(name) => rules.switch(name, on)?,
        None => rules.switch_all(on),
    };
    Ok(Reply::switched(name.as_ref(), on, changed))
}

fn add_rule(
    rules: &mut Rules,
    request: RuleRequest,
    lifetime: Option<Duration>,
    events: &mut HostCatalog,
) -> Result<Reply> {
    let expires = lifetime.map(|lifetime| Instant::now() + lifetime);
    let (id, entered) = rules.enter_until(request, expires, events)?;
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
            && !admitted.any(|candidate| rules.is_switched_on(&candidate.event))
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
    let names = patterns.iter().map(Pattern::as_str).join(",");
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
