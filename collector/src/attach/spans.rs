//! Gives spans their tables, and attaches the programs to the tracepoints that begin and end them.
//! Their probes are set with all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use collector_ebpf::raw::RawTracepoint::{self, *};
use collector_ebpf::span::SpanTableId;

use super::context::AttachContext;
use super::links::LinkTable;
use super::source::SourceKind;
use super::tracepoints::{link_classic, link_raw};
use crate::capture::open_spans::OpenSpans;
use crate::kernel::bpf::{BpfLink, BpfProgram};
use crate::plan::attach_method::AttachMethod;
use crate::plan::event::{Event, SpanKind};
use crate::plan::recording::{RecordingPlan, RefusedEvent};
use crate::plan::spans::CALL_TABLE;

/// One of our programs on a tracepoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SpanLink {
    /// On a system call tracepoint, it may be the classic program after all.
    Shared(RawTracepoint),
    /// For all the spans that end at the tracepoint with this id.
    End(u32),
    Begin(u32),
}

pub struct Spans {
    links: LinkTable<SpanLink>,
    open: Arc<OpenSpans>,
    warned: BTreeSet<String>,
}

/// The links that a span needs.
fn links_of(kind: &SpanKind) -> Vec<SpanLink> {
    let shared =
        |programs: &[RawTracepoint]| programs.iter().copied().map(SpanLink::Shared).collect();
    match kind {
        SpanKind::Syscall { .. } => shared(&[SpanSysExit, SpanSysEnter]),
        SpanKind::OffCpu => shared(&[SpanSwitch]),
        SpanKind::RunQueue => shared(&[SpanSwitch, SpanWakeup, SpanWakeupNew]),
        SpanKind::BlockIo => shared(&[SpanComplete, SpanIssue, SpanGetRq]),
        SpanKind::Function { .. } => Vec::new(),
        // The end comes first, so that one tracepoint can end a span and begin the next.
        SpanKind::Pair { pairing, .. } => {
            let [begin, end] = pairing.tracepoints.map(|id| Some(id).filter(|&id| id != 0));
            let links = [end.map(SpanLink::End), begin.map(SpanLink::Begin)];
            links.into_iter().flatten().collect()
        }
    }
}

fn wanted(plan: &RecordingPlan) -> BTreeSet<SpanLink> {
    let links = plan.spans().flat_map(|(.., kind)| links_of(kind));
    links.collect()
}

impl Spans {
    pub fn new(context: &AttachContext) -> Self {
        Self {
            links: LinkTable::new(Duration::ZERO),
            open: Arc::clone(&context.open_spans),
            warned: BTreeSet::new(),
        }
    }
}

fn link(
    context: &mut AttachContext,
    link: SpanLink,
    event: &Event,
    warnings: &mut Vec<String>,
) -> Result<Result<BpfLink, String>> {
    let raw = match link {
        SpanLink::Shared(raw) => raw,
        SpanLink::End(id) => {
            return link_classic(context, BpfProgram::SpanEnd, id.into(), id.into());
        }
        SpanLink::Begin(id) => {
            return link_classic(context, BpfProgram::SpanBegin, id.into(), id.into());
        }
    };
    let choice = context.catalog.attach_choice(event);
    warnings.extend(choice.as_ref().and_then(|choice| choice.warning.clone()));
    let (system, name) = raw.tracepoint();
    let program = match (raw, choice.map(|choice| choice.method)) {
        (SpanSysEnter, Some(AttachMethod::Classic)) => BpfProgram::SpanSyscallEnter,
        (SpanSysExit, Some(AttachMethod::Classic)) => BpfProgram::SpanSyscallExit,
        _ if !context.catalog.raw_support().span_programs.contains(&raw) => {
            return Ok(Err(format!(
                "this kernel's {name} does not have the arguments that we read"
            )));
        }
        _ => return link_raw(context, raw),
    };
    let id = context.catalog.format(&format!("{system}:{name}"))?.id;
    link_classic(context, program, id.into(), 0)
}

impl SourceKind for Spans {
    /// Until the plan's table is published, the programs touch none of the new tables.
    fn prepare(
        &mut self,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<Vec<RefusedEvent>> {
        let (mut refused, mut warnings) = (BTreeMap::new(), Vec::new());
        if plan.call_noting_slots().next().is_some() {
            (context.bpf).add_span_table(SpanTableId::FUNCTIONS, CALL_TABLE)?;
        }
        for (slot, event, kind) in plan.spans() {
            let table = plan.span_table(slot).zip(event.format.as_deref());
            let (table, format) = table.context("a span has no table")?;
            context.bpf.add_span_table(table, kind.table_size(format))?;
            if kind.saves_stack() && plan.needs_stacks(slot) {
                context.bpf.add_saved_stacks()?;
            }
            context.spans_can_end_anywhere = true;
            for key in links_of(kind) {
                let linked = self
                    .links
                    .want(key, || link(context, key, event, &mut warnings));
                if let Err(cause) =
                    linked.with_context(|| format!("cannot attach to {}", event.name))?
                {
                    refused.insert(slot, cause);
                }
            }
        }
        warnings.retain(|warning| self.warned.insert(warning.clone()));
        warnings.into_iter().for_each(|warning| plan.warn(warning));
        Ok(refused.into_iter().collect())
    }

    fn commit(&mut self, plan: &RecordingPlan, _: &AttachContext) {
        let wanted = wanted(plan);
        self.links.settle(|link| wanted.contains(link), |_| false);
        self.open.follow(plan);
    }

    fn into_descriptors(self: Box<Self>) -> Vec<OwnedFd> {
        self.links.into_open().map(|(_, link)| link).collect()
    }

    fn descriptors_needed(&self, plan: &RecordingPlan) -> usize {
        wanted(plan).len()
    }

    fn tick(&mut self) {
        self.links.close_idle();
        self.open.release_abandoned_if_due();
    }
}
