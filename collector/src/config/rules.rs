//! The `[[rule]]` tables.

use anyhow::Result;

use super::document::{KeyLocation, TomlEntry};
use crate::spec::rule::{RuleRequest, RuleText};

const KEYS: [&str; 6] = [
    "events",
    "exclude",
    "filter",
    "loglevel",
    "loglevel-only",
    "channel",
];

/// A rule of the file.
pub struct ConfigRule {
    pub request: RuleRequest,
    /// The rule as it stood after each key, so that a fault found later can be laid on one of them.
    pub stages: Vec<(KeyLocation, RuleRequest)>,
}

/// The rule that `entries` describe. Its table starts at `header`.
pub fn read(mut entries: Vec<TomlEntry>, header: &KeyLocation) -> Result<ConfigRule> {
    if let Some(entry) = entries.iter().find(|entry| !KEYS.contains(&entry.key)) {
        return Err(entry.unknown(KEYS));
    }
    entries.sort_by_key(|entry| entry.key != "events");
    let no_events = || header.fault("a rule needs the key events");
    let mut text = RuleText::default();
    let mut stages = Vec::new();
    for entry in entries {
        match entry.key {
            "events" => text.events = entry.words()?.join(","),
            _ if stages.is_empty() => return Err(no_events()),
            "exclude" => text.exclude = entry.words()?,
            "filter" => text.filter = Some(entry.word()?),
            "loglevel" => text.loglevel = Some(entry.word()?),
            "loglevel-only" => text.loglevel_only = Some(entry.word()?),
            _ => text.channel = Some(entry.word()?),
        }
        let request = text.parse().map_err(|error| entry.origin.fault(error))?;
        stages.push((entry.origin, request));
    }
    let request = stages.last().ok_or_else(no_events)?.1.clone();
    Ok(ConfigRule { request, stages })
}
