//! The `[[rule]]` tables.

use anyhow::Result;

use super::document::{KeyLocation, TomlEntry};
use crate::spec::rule::{RuleRequest, RuleText};
use crate::spec::rule_flags::{FlagRepetition, RULE_FLAGS};

/// A rule of the file.
pub struct ConfigRule {
    pub request: RuleRequest,
    /// The rule as it stood after each key, so that a later error can name one of them.
    pub stages: Vec<(KeyLocation, RuleRequest)>,
}

/// The rule that `entries` describe. Its table starts at `header`.
pub fn read(mut entries: Vec<TomlEntry>, header: &KeyLocation) -> Result<ConfigRule> {
    let flag = |key: &str| RULE_FLAGS.iter().find(|flag| flag.name == key);
    let is_unknown = |entry: &&TomlEntry| entry.key != "events" && flag(entry.key).is_none();
    if let Some(entry) = entries.iter().find(is_unknown) {
        let flags = RULE_FLAGS.iter().map(|flag| flag.name);
        return Err(entry.unknown(["events"].into_iter().chain(flags)));
    }
    entries.sort_by_key(|entry| entry.key != "events");
    let no_events = || header.fault("a rule needs the key events");
    let mut text = RuleText::default();
    let mut stages = Vec::new();
    for entry in entries {
        match flag(entry.key) {
            None => text.events = entry.words()?.join(","),
            Some(_) if stages.is_empty() => return Err(no_events()),
            Some(flag) if flag.repetition == FlagRepetition::List => entry
                .words()?
                .into_iter()
                .for_each(|word| (flag.add)(&mut text, word)),
            Some(flag) => (flag.add)(&mut text, entry.word()?),
        }
        let request = text.parse().map_err(|error| entry.location.fault(error))?;
        stages.push((entry.location, request));
    }
    let request = stages.last().ok_or_else(no_events)?.1.clone();
    Ok(ConfigRule { request, stages })
}
