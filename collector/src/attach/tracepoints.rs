//! Attaches the programs to the tracepoints that a plan wants, and lets go of the rest.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use collector_ebpf::raw::RawTracepoint;
use collector_ebpf::scope::{OtherTasks, TracepointCookie};
use collector_ebpf::table::{DIRECT_LENGTHS, EventSlot};

use super::context::AttachContext;
use super::links::LinkTable;
use super::source::SourceKind;
use crate::host::privilege::PrivilegedAction;
use crate::kernel::bpf::{BpfLink, BpfProgram};
use crate::kernel::event::{ANY, open_idle};
use crate::perfdata::attr::kind;
use crate::plan::attach_method::AttachMethod;
use crate::plan::event::{Event, EventSource, SyscallSide};
use crate::plan::recording::{RecordingPlan, RefusedEvent};
use crate::plan::template;
use crate::tracefmt::Format;

/// An unwanted tracepoint stays attached for this long, so that turning it back on is quick.
const LINGER: Duration = Duration::from_secs(2);

/// A tracepoint with one of our programs on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum AttachPoint {
    Event(EventSlot),
    Syscalls(SyscallSide),
}

pub struct Tracepoints {
    links: LinkTable<AttachPoint>,
    /// What has been said of the choices between raw and classic programs.
    warned: BTreeSet<String>,
}

fn point(slot: EventSlot, event: &Event) -> Option<AttachPoint> {
    match event.source {
        EventSource::Tracepoint => Some(AttachPoint::Event(slot)),
        EventSource::Syscall(side, _) => Some(AttachPoint::Syscalls(side)),
        EventSource::Probe | EventSource::Span | EventSource::Sampling => None,
    }
}

/// Any of the programs that fit an event records it alike. This is the quickest for its filters.
fn program(event: &Event, others: OtherTasks, reach: u16) -> BpfProgram {
    let size = event.format.as_deref().map_or(0, Format::fixed_size);
    let fits = |length: &usize| (usize::from(reach)..=size).contains(length);
    match others {
        OtherTasks::USUAL_SWITCH if size >= 64 => BpfProgram::ContextSwitch,
        OtherTasks {
            offsets: [0, _], ..
        } => BpfProgram::Tracepoint(DIRECT_LENGTHS.into_iter().find(fits).unwrap_or(8)),
        _ => BpfProgram::Scheduler,
    }
}

fn points(plan: &RecordingPlan) -> BTreeSet<AttachPoint> {
    plan.wanted()
        .filter_map(|(slot, event)| point(slot, event))
        .collect()
}

impl Tracepoints {
    pub fn new() -> Self {
        Self {
            links: LinkTable::new(LINGER),
            warned: BTreeSet::new(),
        }
    }
}

/// The outer error would meet any event. The inner one is this event's own.
fn link(
    context: &mut AttachContext,
    point: AttachPoint,
    event: &Event,
    reach: u16,
) -> Result<Result<BpfLink, String>> {
    let (program, name) = match point {
        AttachPoint::Event(slot) => {
            let others = event.format.as_deref().map(template::others);
            let others = others.unwrap_or_default();
            let cookie = TracepointCookie::new(slot, others).0;
            let program = program(event, others, reach);
            return link_classic(context, program, event.attr.config, cookie);
        }
        AttachPoint::Syscalls(SyscallSide::Enter) => {
            (BpfProgram::SyscallEnter, "raw_syscalls:sys_enter")
        }
        AttachPoint::Syscalls(SyscallSide::Exit) => {
            (BpfProgram::SyscallExit, "raw_syscalls:sys_exit")
        }
    };
    let id = context.catalog.format(name)?.id;
    link_classic(context, program, id.into(), 0)
}

/// Attaches a raw tracepoint's program. The inner error is the kernel's refusal.
pub(super) fn link_raw(
    context: &mut AttachContext,
    raw: RawTracepoint,
) -> Result<Result<BpfLink, String>> {
    context.needs.raw.insert(raw);
    let link = context.bpf.attach_raw(raw)?;
    Ok(link.map_err(|error| format!("the kernel refuses it: {error}")))
}

/// Attaches `program` to a perf event of the tracepoint `id`. The inner error is the kernel's refusal.
pub(super) fn link_classic(
    context: &mut AttachContext,
    program: BpfProgram,
    id: u64,
    cookie: u64,
) -> Result<Result<BpfLink, String>> {
    // The program runs on every CPU. Its perf event only has to be somewhere.
    let anchor_cpu = context.online.iter().next().unwrap_or(0);
    let attached = match open_idle(kind::TRACEPOINT, id, ANY, anchor_cpu as i32, false) {
        Ok(anchor) => context.bpf.attach(program, anchor, cookie)?,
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
            return Err(context.refusals.explain(error, PrivilegedAction::CpuEvents));
        }
        _ => format!("the kernel refuses it: {error}"),
    }))
}

impl SourceKind for Tracepoints {
    /// Until the plan's table is published, the programs ignore the new events.
    fn prepare(
        &mut self,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<Vec<RefusedEvent>> {
        let (mut refused, mut warnings) = (Vec::new(), Vec::new());
        for (slot, event) in plan.wanted() {
            let Some(point) = point(slot, event) else {
                continue;
            };
            let reach = plan.placed(slot).map_or(0, |placed| placed.reach);
            let open = || {
                let choice = context.catalog.attach_choice(event);
                warnings.extend(choice.as_ref().and_then(|choice| choice.warning.clone()));
                match choice.map(|choice| choice.method) {
                    Some(AttachMethod::Raw(raw)) => link_raw(context, raw),
                    _ => link(context, point, event, reach),
                }
            };
            let linked = self.links.want(point, open);
            if let Err(cause) =
                linked.with_context(|| format!("cannot attach to {}", event.name))?
            {
                refused.push((slot, cause));
            }
        }
        warnings.retain(|warning| self.warned.insert(warning.clone()));
        warnings.into_iter().for_each(|warning| plan.warn(warning));
        Ok(refused)
    }

    fn commit(&mut self, plan: &RecordingPlan, _: &AttachContext) {
        let wanted = points(plan);
        let slots = plan.events().len();
        // A failed change took such a slot, and another event will get it.
        let is_void = |point: &AttachPoint| matches!(point, AttachPoint::Event(slot) if slot.index() >= slots);
        self.links.settle(|point| wanted.contains(point), is_void);
    }

    fn into_descriptors(self: Box<Self>) -> Vec<OwnedFd> {
        self.links.into_open().map(|(_, link)| link).collect()
    }

    fn descriptors_needed(&self, plan: &RecordingPlan) -> usize {
        points(plan).len()
    }

    fn tick(&mut self) {
        self.links.close_idle();
    }
}
