//! Makes events of probes, and finds the breakpoints that a plan needs.

pub mod calls;
mod events;
pub mod fields;

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use collector_ebpf::span::SpanRole;
use collector_ebpf::table::EventSlot;

pub use events::ProbeFormats;

use super::probe_selector::ProbeSelector;
use super::recording::{EventState, RecordingPlan};
use crate::probes::{CallStep, InodeId, MatchedProbe, ProbeLocation, ProbeSite};
use crate::spec::rule::RuleRequest;
use crate::spec::{EventKind, EventSpec};
use crate::tracefmt::Format;

/// Without `uprobe_multi`, each site takes a descriptor, and tens of milliseconds of the kernel's time to remove.
pub const MAX_SITES: usize = 4096;

/// One site of one event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BreakpointKey {
    pub slot: EventSlot,
    pub file: Option<InodeId>,
    pub location: ProbeLocation,
    /// What it does for a span, if its event is one.
    pub role: Option<SpanRole>,
    pub step: Option<CallStep>,
}

/// What it takes to set the breakpoint at a [`BreakpointKey`].
pub struct Breakpoint<'a> {
    pub found: &'a MatchedProbe,
    pub site: &'a ProbeSite,
    pub format: &'a Format,
    /// The flags of [`SpanRole`] that depend on the site.
    pub flags: u8,
}

impl Breakpoint<'_> {
    /// What the user should know of it, such as each argument that cannot be recorded.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let dropped = self.site.arguments.iter().filter_map(|argument| {
            let (name, probe, why) = (
                &argument.name,
                &self.found.probe.name,
                argument.operand.as_ref().err()?,
            );
            // A file that came after the event's fields were fixed.
            let fate = self
                .format
                .field(name)
                .map_or("is dropped", |_| "reads as 0 at one site");
            Some(format!(
                "{name} of {probe} {fate}: cannot decode '{}', since {why}",
                argument.text
            ))
        });
        let file = self.found.file.as_ref();
        let unraised = file.filter(|_| self.site.semaphore_out_of_reach).map(|file| {
            format!(
                "the semaphore of {} in {file} is not raised, so the probe does not fire where the \
                 program tests it: the kernel raises only one that the file holds, and not one in \
                 .bss. Define it with __attribute__((section(\".probes\")))",
                self.found.probe.name
            )
        });
        (dropped.chain(unraised)).chain(self.site.only_for_semaphore.map(str::to_owned))
    }
}

/// The sites of the probes that some rule admits, in the files that this rule names. `found` has
/// what each entry of a rule names.
pub fn breakpoints<'a>(
    plan: &'a RecordingPlan,
    found: &'a HashMap<EventKind, Vec<MatchedProbe>>,
) -> Result<BTreeMap<BreakpointKey, Breakpoint<'a>>> {
    let placed = LazyCell::new(|| Vec::from_iter(plan.events()));
    let mut breakpoints = BTreeMap::<_, Breakpoint>::new();
    for rule in plan
        .rules
        .iter()
        .filter(|rule| rule.on && rule.names_probes())
    {
        // By the event of a probe: the slots that its hits are for, each with its format and role.
        let mut users = HashMap::<String, Vec<_>>::new();
        for slot in (rule.admitted()).filter_map(|it| plan.slot_of(&it.event.name)) {
            let (_, placed) = placed[slot.index()];
            let sites = placed.event.span.as_ref().and_then(|kind| kind.sites());
            let events = match sites.zip(plan.span_table(slot)) {
                _ if placed.state != EventState::Wanted => continue,
                Some(([begin, end], table)) => {
                    let role = |flags| Some(SpanRole { table, flags });
                    vec![(begin, role(0)), (end, role(SpanRole::END))]
                }
                None => vec![(&placed.event, None)],
            };
            for (format, role) in events
                .into_iter()
                .filter_map(|(event, role)| Some((event.format.as_deref()?, role)))
            {
                users
                    .entry(format.full_name())
                    .or_default()
                    .push((slot, format, role));
            }
        }
        for found in rule
            .probe_kinds()
            .filter_map(|kind| found.get(kind))
            .flatten()
        {
            for &(slot, format, role) in users.get(&found.probe.event).into_iter().flatten() {
                for site in &found.probe.sites {
                    let Some(flags) = calls::flags(found, site, role.map(|role| role.table)) else {
                        continue;
                    };
                    let point = BreakpointKey {
                        slot,
                        file: found.file.as_ref().map(|file| file.id()),
                        location: site.location.clone(),
                        role,
                        step: site.step(),
                    };
                    // One overload's own return may be shared with another, which jumps to it.
                    if (breakpoints.get(&point)).is_none_or(|old| old.flags & SpanRole::SHARED != 0)
                    {
                        let breakpoint = Breakpoint {
                            found,
                            site,
                            format,
                            flags,
                        };
                        breakpoints.insert(point, breakpoint);
                    }
                }
            }
        }
    }
    let sites = (breakpoints.iter()).map(|(at, point)| ((at.slot, at.file, at.role), point.site));
    check_sites("the rules", calls::count(sites))?;
    Ok(breakpoints)
}

/// Refuses a pattern such as `kprobe:*` at once, before an event is made of all that it has `found`.
pub fn check_early(found: &[MatchedProbe], spec: &EventSpec, rule: &RuleRequest) -> Result<()> {
    let is_excluded = |found: &MatchedProbe| {
        let (probe, selector) = (&found.probe, ProbeSelector::new(&spec.kind, &[found]));
        (rule.exclusions.iter())
            .any(|p| p.matches(&probe.name) || p.matches(&probe.event) || selector.is_named_by(p))
    };
    let included = found.iter().filter(|found| !is_excluded(found));
    let count =
        |found: &MatchedProbe| calls::count(found.probe.sites.iter().map(|site| ((), site)));
    check_sites(&spec.text, included.map(count).sum())
}

fn check_sites(what: &str, count: usize) -> Result<()> {
    ensure!(
        count <= MAX_SITES,
        "{what} would need {count} probe sites, and the limit is {MAX_SITES}; use narrower \
         patterns, or exclude more"
    );
    Ok(())
}
