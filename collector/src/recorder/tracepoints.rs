//! Attaches the programs to the tracepoints that a plan wants, and lets go of the rest.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use collector_ebpf::scope::{Others, TracepointCookie};
use collector_ebpf::table::{DIRECT_LENGTHS, Slot};

use super::links::Links;
use super::refusal::Refusals;
use crate::host::events::Events;
use crate::host::privilege::Need;
use crate::kernel::bpf::{Bpf, Link, Program};
use crate::kernel::event::{ANY, PerfEvent};
use crate::perfdata::attr::kind;
use crate::perfdata::{Attr, Flag};
use crate::plan::event::{Event, Side, Source};
use crate::plan::recording::{Plan, Refused};
use crate::plan::route;

/// An unwanted tracepoint stays attached for this long, so that turning it back on is quick.
const LINGER: Duration = Duration::from_secs(2);

/// A tracepoint with one of our programs on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Point {
    Event(Slot),
    Syscalls(Side),
}

pub struct Tracepoints {
    /// The programs run on every CPU. Their perf events only have to be somewhere.
    anchor_cpu: u32,
    links: Links<Point>,
}

fn point(slot: Slot, event: &Event) -> Option<Point> {
    match event.source {
        Source::Tracepoint => Some(Point::Event(slot)),
        Source::Syscall(side, _) => Some(Point::Syscalls(side)),
        Source::Probe | Source::Sampling => None,
    }
}

/// Any of the programs that fit an event records it alike. This is the quickest for its filters.
fn program(event: &Event, others: Others, reach: u16) -> Program {
    let size = event
        .format
        .as_ref()
        .map_or(0, |format| format.fixed_size());
    let fits = |length: &usize| (usize::from(reach)..=size).contains(length);
    match others {
        Others::USUAL_SWITCH if size >= 64 => Program::ContextSwitch,
        Others {
            offsets: [0, _], ..
        } => Program::Tracepoint(DIRECT_LENGTHS.into_iter().find(fits).unwrap_or(8)),
        _ => Program::Scheduler,
    }
}

fn points(plan: &Plan) -> BTreeSet<Point> {
    plan.wanted()
        .filter_map(|(slot, event)| point(slot, event))
        .collect()
}

impl Tracepoints {
    pub fn new(anchor_cpu: u32) -> Self {
        Self {
            anchor_cpu,
            links: Links::new(LINGER),
        }
    }

    /// How many descriptors `plan` needs.
    pub fn count(plan: &Plan) -> usize {
        points(plan).len()
    }

    /// How many it holds for the plan in force.
    pub fn len(&self) -> usize {
        self.links.wanted()
    }

    /// Attaches what `plan` wants. Until its table is published, the programs ignore the new events.
    pub fn attach(
        &mut self,
        plan: &Plan,
        bpf: &mut Bpf,
        events: &mut Events,
        refusals: &Refusals,
    ) -> Result<Vec<Refused>> {
        let mut refused = Vec::new();
        for (slot, event) in plan.wanted() {
            let Some(point) = point(slot, event) else {
                continue;
            };
            let reach = plan.placed(slot).map_or(0, |placed| placed.reach);
            let open = || Self::link(self.anchor_cpu, point, event, reach, bpf, events, refusals);
            let linked = self.links.want(point, open);
            if let Err(cause) =
                linked.with_context(|| format!("cannot attach to {}", event.name))?
            {
                refused.push((slot, cause));
            }
        }
        Ok(refused)
    }

    /// The outer error would meet any event. The inner one is this event's own.
    fn link(
        anchor_cpu: u32,
        point: Point,
        event: &Event,
        reach: u16,
        bpf: &mut Bpf,
        events: &mut Events,
        refusals: &Refusals,
    ) -> Result<Result<Link, String>> {
        let (program, id, cookie) = match point {
            Point::Event(slot) => {
                let others = event
                    .format
                    .as_deref()
                    .map(route::others)
                    .unwrap_or_default();
                (
                    program(event, others, reach),
                    event.attr.config,
                    TracepointCookie::new(slot, others).0,
                )
            }
            Point::Syscalls(Side::Enter) => (
                Program::SyscallEnter,
                events.format("raw_syscalls:sys_enter")?.id.into(),
                0,
            ),
            Point::Syscalls(Side::Exit) => (
                Program::SyscallExit,
                events.format("raw_syscalls:sys_exit")?.id.into(),
                0,
            ),
        };
        let mut attr = Attr::new(kind::TRACEPOINT, id);
        attr.set(Flag::Disabled, true);
        let attached = match PerfEvent::open(&attr, ANY, anchor_cpu as i32, None, 0) {
            Ok(anchor) => bpf.attach(program, anchor, cookie)?,
            Err(error) => Err(error),
        };
        let error = match attached {
            Ok(link) => return Ok(Ok(link)),
            Err(error) => error,
        };
        Ok(Err(match error.raw_os_error() {
            Some(libc::E2BIG) => {
                "it has the kernel's limit of 64 BPF programs already; stop another tracer".into()
            }
            Some(libc::EINVAL) => "the kernel does not let BPF attach to it".into(),
            Some(libc::ENOENT | libc::ENODEV) => "it is gone, or its device is absent".into(),
            Some(libc::EACCES | libc::EMFILE | libc::ENFILE | libc::ENOMEM) => {
                return Err(refusals.explain(error, Need::CpuEvents));
            }
            _ => format!("the kernel refuses it: {error}"),
        }))
    }

    /// Call it with the plan in force, after a change has been applied or has failed.
    pub fn settle(&mut self, plan: &Plan) {
        let wanted = points(plan);
        let slots = plan.events().len();
        // A failed change took such a slot, and another event will get it.
        let is_void = |point: &Point| matches!(point, Point::Event(slot) if slot.index() >= slots);
        self.links.settle(|point| wanted.contains(point), is_void);
    }

    /// Has a thread detach what has been unwanted for a while, since each takes a grace period.
    pub fn detach_idle(&mut self) {
        self.links.close_idle();
    }

    pub fn into_links(self) -> impl Iterator<Item = Link> {
        self.links.into_open().map(|(_, link)| link)
    }
}
