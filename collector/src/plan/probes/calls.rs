//! What the programs must know of each site of a function, and what its user should.

use std::collections::{BTreeMap, BTreeSet};

use collector_ebpf::span::{SpanRole, SpanTableId};

use super::Breakpoint;
use crate::probes::{CallStep, MatchedProbe, ProbeSite};

/// The flags of [`SpanRole`] for `site`, in an event whose spans are in `table`. There are none if
/// the event has no use for the site.
pub fn flags(found: &MatchedProbe, site: &ProbeSite, table: Option<SpanTableId>) -> Option<u8> {
    let flag = |flag, is_set| if is_set { flag } else { 0 };
    let place = flag(SpanRole::AFTER_RETURN, found.is_return_probe(site))
        | flag(SpanRole::AT_ENTRY, site.is_entry);
    let Some(call) = &site.call else {
        return Some(place);
    };
    let flags = place | flag(SpanRole::SHARED, call.shared) | flag(SpanRole::GOROUTINE, call.is_go);
    let is_entry = |site: &ProbeSite| site.step() == Some(CallStep::Entry);
    match (found.on_return, table, is_entry(site)) {
        (false, ..) => Some(flags),
        // A function's span has a beginning of its own.
        (true, Some(SpanTableId::FUNCTIONS), is_entry) => (!is_entry).then_some(flags),
        (true, _, true) => Some(flags | SpanRole::NOTES_CALL),
        (true, _, false) => {
            let is_noted = found.probe.sites.iter().any(is_entry);
            Some(flags | SpanRole::RETURNS | flag(SpanRole::TAKES_NOTE, is_noted))
        }
    }
}

/// How many of `sites` count against the limit. The returns of one function count as one.
pub fn count<'a, K: Ord>(sites: impl Iterator<Item = (K, &'a ProbeSite)>) -> usize {
    let mut functions = BTreeSet::new();
    let counted = sites.map(|(event, site)| {
        (site.call.as_ref()).is_none_or(|call| functions.insert((event, call.function)))
    });
    counted.filter(|&counts| counts).count()
}

/// One warning for each way in which some returns are not seen at a `ret`.
pub fn warnings<'a>(breakpoints: impl Iterator<Item = &'a Breakpoint<'a>>) -> Vec<String> {
    let mut by_step = BTreeMap::<_, BTreeMap<_, _>>::new();
    for Breakpoint { found, site, .. } in breakpoints {
        if let Some((call, file)) = site.call.as_ref().zip(found.file.as_ref())
            && let Some(reason) = &call.reason
        {
            let functions = by_step.entry(call.step).or_default();
            functions.insert((&found.probe.name, file.id()), (file, reason));
        }
    }
    let warnings = by_step.into_iter().filter_map(|(step, functions)| {
        let ((name, _), (file, reason)) = functions.first_key_value()?;
        let effect = match step {
            CallStep::TailCall => {
                "which may throw, so such a call is taken to end at that jump, with a retval of 0"
            }
            _ => {
                "so the kernel's return probe is used there, in the targets alone. It aborts a C++ \
                 exception that passes through it, cuts stacks, and stops at a depth of 64"
            }
        };
        let others = match functions.len() - 1 {
            0 => String::new(),
            1 => ". So it is with 1 more function".into(),
            more => format!(". So it is with {more} more functions"),
        };
        Some(format!("{name} in {file} {reason}, {effect}{others}"))
    });
    warnings.collect()
}
