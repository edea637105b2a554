//! Attaches the programs to the tracepoints that a plan wants, and lets go of the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use collector_ebpf::scope::TracepointCookie;
use collector_ebpf::table::Slot;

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

/// The lock is held while the link closes, so the program is never on its tracepoint twice.
type Attachment = Arc<Mutex<State>>;

#[derive(Default)]
struct State {
    link: Option<Link>,
    wanted: bool,
}

pub struct Tracepoints {
    /// The programs run on every CPU. Their perf events only have to be somewhere.
    anchor_cpu: u32,
    attachments: BTreeMap<Point, Attachment>,
    wanted: BTreeSet<Point>,
    idle_since: BTreeMap<Point, Instant>,
    closer: Option<Sender<Attachment>>,
}

fn point(slot: Slot, event: &Event) -> Option<Point> {
    match event.source {
        Source::Tracepoint => Some(Point::Event(slot)),
        Source::Syscall(side, _) => Some(Point::Syscalls(side)),
        Source::Probe | Source::Sampling => None,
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
            attachments: BTreeMap::new(),
            wanted: BTreeSet::new(),
            idle_since: BTreeMap::new(),
            closer: None,
        }
    }

    /// How many descriptors `plan` needs.
    pub fn count(plan: &Plan) -> usize {
        points(plan).len()
    }

    /// How many it holds for the plan in force.
    pub fn len(&self) -> usize {
        self.wanted.len()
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
            let Some(point) = point(slot, event).filter(|point| !self.wanted.contains(point))
            else {
                continue;
            };
            let attachment = Arc::clone(self.attachments.entry(point).or_default());
            let mut state = lock(&attachment);
            if state.link.is_none() {
                match self
                    .link(point, event, bpf, events, refusals)
                    .with_context(|| format!("cannot attach to {}", event.name))?
                {
                    Ok(link) => state.link = Some(link),
                    Err(cause) => {
                        refused.push((slot, cause));
                        continue;
                    }
                }
            }
            state.wanted = true;
            self.wanted.insert(point);
            self.idle_since.remove(&point);
        }
        Ok(refused)
    }

    /// The outer error would meet any event. The inner one is this event's own.
    fn link(
        &self,
        point: Point,
        event: &Event,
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
                    Program::Tracepoint,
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
        let attached = match PerfEvent::open(&attr, ANY, self.anchor_cpu as i32, None, 0) {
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
        for point in self.wanted.extract_if(.., |point| !wanted.contains(point)) {
            let mut state = lock(&self.attachments[&point]);
            state.wanted = false;
            match point {
                // A failed change took this slot, and another event will get it.
                Point::Event(slot) if slot.index() >= slots => state.link = None,
                _ => drop(self.idle_since.insert(point, Instant::now())),
            }
        }
    }

    /// Has a thread detach what has been unwanted for a while, since each takes a grace period.
    pub fn detach_idle(&mut self) {
        for (point, _) in self
            .idle_since
            .extract_if(.., |_, since| since.elapsed() >= LINGER)
        {
            let closer = self.closer.get_or_insert_with(start_closer);
            // Without the thread the event stays attached, and off.
            let _ = closer.send(Arc::clone(&self.attachments[&point]));
        }
    }

    pub fn into_links(self) -> Vec<Link> {
        self.attachments
            .values()
            .filter_map(|attachment| lock(attachment).link.take())
            .collect()
    }
}

fn start_closer() -> Sender<Attachment> {
    let (sender, idle) = mpsc::channel::<Attachment>();
    let _ = std::thread::Builder::new()
        .name("perfsieve-close".into())
        .spawn(move || {
            for attachment in idle {
                let mut state = lock(&attachment);
                if !state.wanted {
                    state.link = None;
                }
            }
        });
    sender
}

fn lock(attachment: &Attachment) -> MutexGuard<'_, State> {
    attachment.lock().unwrap_or_else(PoisonError::into_inner)
}
