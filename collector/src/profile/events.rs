//! What a recording's events hold, and which of them are shown together.

use anyhow::{Result, bail};

use crate::perfdata::EventDesc;
use crate::perfdata::attr::{kind, sample};
use crate::text::{did_you_mean, printable};
use crate::tracefmt::{Field, Format, SPAN_SYSTEM};

/// Each row holds a figure for every column, so a larger group is shown one event at a time.
const MAX_COLUMNS: usize = 256;

/// Whether `event` is there only to carry names and mappings.
pub fn is_dummy(event: &EventDesc) -> bool {
    const DUMMY: u64 = 9;
    event.attr.kind == kind::SOFTWARE && event.attr.config == DUMMY
}

/// Whether `event` is a span, whose samples have their durations as their periods.
pub fn is_span(event: &EventDesc) -> bool {
    (event.format.as_ref()).is_some_and(|format| format.system == SPAN_SYSTEM)
}

/// The field that marks a span which was still open when it was written.
pub(super) fn unfinished_field(event: &EventDesc) -> Option<Field> {
    let format = event.format.as_ref().filter(|_| is_span(event))?;
    let format = Format::parse(&format.system, &format.text).ok()?;
    format.field("unfinished").cloned()
}

pub fn has_stacks(event: &EventDesc) -> bool {
    event.attr.sample_type & (sample::CALLCHAIN | sample::STACK_USER) != 0
}

/// Refuses a name that none of `events` has.
pub fn check_events<'a>(
    wanted: &[String],
    events: impl Iterator<Item = &'a EventDesc> + Clone,
) -> Result<()> {
    let names = events.map(|event| event.name.as_str());
    let is_unknown = |wanted: &&String| !names.clone().any(|name| name == *wanted);
    if let Some(wanted) = wanted.iter().find(is_unknown) {
        let near = did_you_mean(wanted, names);
        let fault = format!("the recording has no event {wanted}{near}");
        bail!("{}", printable(fault.as_bytes()));
    }
    Ok(())
}

/// The events that share a table, under perf's title for them.
pub fn groups(events: &[EventDesc], wish: Option<bool>) -> Vec<(String, Vec<usize>)> {
    let names = |members: &[usize]| {
        let names: Vec<&str> = members.iter().map(|&e| events[e].name.as_str()).collect();
        names.join(", ")
    };
    let fits = |columns: usize| {
        if columns > MAX_COLUMNS {
            log::warn!(
                "a table is limited to {MAX_COLUMNS} events; these {columns} are shown one at a time"
            );
        }
        columns <= MAX_COLUMNS
    };
    if wish == Some(true) && events.iter().all(|event| event.group.is_none()) {
        let all: Vec<usize> = (0..events.len())
            .filter(|&e| !is_dummy(&events[e]))
            .collect();
        if fits(all.len()) {
            return vec![(names(&all), all)];
        }
    }
    let mut groups = Vec::new();
    let mut next = 0;
    while let Some(leader) = events.get(next) {
        let group = leader.group.as_ref();
        let group = group.filter(|group| group.size > 1 && wish != Some(false));
        let group = group.filter(|group| fits(group.size as usize));
        let size = group.map_or(1, |group| group.size as usize);
        let members: Vec<usize> = (next..events.len()).take(size).collect();
        let title = group.map_or(leader.name.clone(), |group| {
            let name = group.name.as_deref().unwrap_or("anon group");
            format!("{name} {{ {} }}", names(&members))
        });
        next += members.len();
        groups.push((title, members));
    }
    groups
}
