//! Expands a wildcard such as `l1d.*` into the vendor events that it matches.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::catalog::HostCatalog;
use crate::plan::counters::{lacking_vendor_event, names_pmu};
use crate::spec::{EventKind, EventListItem, EventSpec, GroupSpec, Pattern, parse_events};

/// The items that `item` stands for, if it has a wildcard that matches only vendor events.
pub fn expand(item: &EventListItem, host: &mut HostCatalog) -> Result<Option<Vec<EventListItem>>> {
    Ok(match item {
        EventListItem::Exclude(_) => None,
        EventListItem::Event(event) => matching(event, host)?
            .map(|events| events.into_iter().map(EventListItem::Event).collect()),
        EventListItem::Group(group) => {
            let mut members = Vec::new();
            for member in &group.members {
                members.extend(matching(member, host)?.unwrap_or_else(|| vec![member.clone()]));
            }
            (members != group.members).then(|| {
                vec![EventListItem::Group(GroupSpec {
                    members,
                    ..group.clone()
                })]
            })
        }
    })
}

/// Each event has the terms and modifiers that follow the wildcard.
fn matching(event: &EventSpec, host: &mut HostCatalog) -> Result<Option<Vec<EventSpec>>> {
    let text = &event.text;
    let (head, rest) = text.split_at(text.find(['/', ':']).unwrap_or(text.len()));
    // `*` alone never means them, even where no tracepoint can be listed.
    let is_wildcard = |pattern: &Pattern| {
        !pattern.is_literal() && head.contains(|c: char| c.is_ascii_alphanumeric() || c == '.')
    };
    let pattern = Pattern::parse(&head.to_ascii_lowercase()).ok();
    let Some(pattern) = pattern.filter(is_wildcard) else {
        return Ok(None);
    };
    let is_taken = match &event.kind {
        EventKind::Tracepoint(tracepoints) => host.has_tracepoint(tracepoints),
        EventKind::Pmu(pmus) => {
            Some((host.pmus()?.all.iter()).any(|pmu| names_pmu(pmus, &pmu.name)))
        }
        _ => Some(true),
    };
    if is_taken == Some(true) {
        return Ok(None);
    }
    let pmus = host.pmus()?;
    let mut names = BTreeSet::from_iter(pmus.countable_vendor_events()?);
    names.retain(|name| pattern.matches(name));
    // In `l1d*:miss` the rest is a tracepoint's name, and no modifier.
    let with_rest = |name: &str| match parse_events(&format!("{name}{rest}")).ok()?.pop()? {
        EventListItem::Event(event) if event.kind.is_counter() => Some(event),
        _ => None,
    };
    let events: Vec<EventSpec> = names.into_iter().filter_map(with_rest).collect();
    if events.is_empty() {
        let error = lacking_vendor_event(head, &pmus);
        return error.map_or(Ok(None), Err).with_context(|| text.clone());
    }
    ensure!(
        event.terms.name.is_none(),
        "{text}: a wildcard cannot take name=, since each event needs a name of its own"
    );
    if is_taken.is_none() && !head.contains('.') {
        log::warn!(
            "tracepoints cannot be listed, so {head} is matched against vendor events alone"
        );
    }
    Ok(Some(events))
}
