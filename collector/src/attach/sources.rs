//! Takes every kind of source through each change of plan, whole or not at all.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Result;
use collector_ebpf::table::EventSlot;

use super::context::AttachContext;
use super::description;
use super::probes::Probes;
use super::samplers::Samplers;
use super::source::SourceKind;
use super::spans::Spans;
use super::tracepoints::Tracepoints;
use crate::capture::drain::Drain;
use crate::capture::ledger::Ledger;
use crate::perfdata::EventDesc;
use crate::plan::compiled::CompiledRules;
use crate::plan::recording::RecordingPlan;
use crate::plan::rules::Rules;
use crate::resolve::catalog::HostCatalog;

/// Everything that a recording has open in the kernel.
pub struct AttachedSources {
    pub context: AttachContext,
    kinds: Vec<Box<dyn SourceKind>>,
}

impl AttachedSources {
    /// Opens the side band. No event is attached yet.
    pub fn new(mut context: AttachContext, plan: &RecordingPlan) -> Result<Self> {
        let kinds: Vec<Box<dyn SourceKind>> = vec![
            Box::new(Tracepoints::new()),
            Box::new(Spans::new(&context)),
            Box::new(Samplers::new(&context)),
            Box::new(Probes::new(&mut context)),
        ];
        let needed = kinds.iter().map(|kind| kind.descriptors_needed(plan));
        context.check_descriptors(plan, needed.sum())?;
        context.open_side_band(&context.online.clone())?;
        Ok(Self { context, kinds })
    }

    /// For the first plan, whose output is opened between `prepare` and `commit`.
    pub fn transaction(&mut self) -> SourceTransaction<'_> {
        SourceTransaction {
            kinds: self.kinds.iter_mut().map(|kind| &mut **kind as _).collect(),
            context: &mut self.context,
        }
    }

    /// Has each kind look for events that have appeared or gone, which may change `plan`.
    pub fn poll(&mut self, plan: &mut RecordingPlan, drain: &Drain) {
        for index in 0..self.kinds.len() {
            let (before, rest) = self.kinds.split_at_mut(index);
            let (polled, after) = rest.split_at_mut(1);
            polled[0].poll(plan, &mut self.context, &mut |polled, plan, context| {
                let others = before.iter_mut().chain(&mut *after);
                let mut kinds: Vec<&mut dyn SourceKind> = others.map(|k| &mut **k as _).collect();
                kinds.insert(index, polled);
                let ((), warnings) = SourceTransaction { kinds, context }.change(
                    plan,
                    drain,
                    |rules, catalog| rules.refresh(catalog),
                )?;
                warnings.iter().for_each(|warning| log::warn!("{warning}"));
                Ok(())
            });
        }
    }

    pub fn poll_timeout(&self) -> Duration {
        let timeouts = self.kinds.iter().map(|kind| kind.poll_timeout());
        timeouts.min().unwrap_or(Duration::MAX)
    }

    /// Call it just before the command `pid` is released.
    pub fn before_exec(&mut self, pid: u32) -> Result<()> {
        (self.kinds.iter_mut()).try_for_each(|kind| kind.before_exec(pid, &self.context))
    }

    /// Follows cgroups and CPU hotplug. Call it about every 100 ms.
    pub fn tick(&mut self, drain: &Drain) -> Result<()> {
        self.kinds.iter_mut().for_each(|kind| kind.tick());
        self.context.bpf.flush_log();
        self.context.unwind_tables.tick();
        self.context.follow_cgroups()?;
        if let Some(cpus) = self.context.newly_online() {
            let added = self.context.add_cpus(&cpus, drain);
            if !matches!(added, Ok(false)) {
                (self.kinds.iter_mut()).for_each(|kind| kind.cpus_came_online(&cpus));
            }
            added?;
        }
        self.context.hand_over_rings(drain)
    }

    pub fn ledger(&self, plan: &RecordingPlan, drain: &Drain) -> Ledger {
        let (bpf, written) = (&self.context.bpf, &drain.mailbox().delivered);
        let spans = self.context.open_spans.counts();
        Ledger::read(plan, bpf.counts(), written, bpf.missed(), |slot, row| {
            if let Some(counts) = spans.get(&slot) {
                row.open = row.open.map(|_| counts.open);
                row.unpaired = row.unpaired.map(|unpaired| unpaired + counts.abandoned);
            }
            self.kinds.iter().for_each(|kind| kind.account(slot, row))
        })
    }

    /// For each event, the samples that found perf's mmap ring full.
    pub fn perf_ring_losses(&self) -> Vec<(EventSlot, u64)> {
        Vec::from_iter(self.kinds.iter().flat_map(|kind| kind.perf_ring_losses()))
    }

    /// The descriptors that are slow to close.
    pub fn into_descriptors(self) -> Vec<OwnedFd> {
        let own = self.kinds.into_iter().flat_map(|k| k.into_descriptors());
        let side_band = self.context.side_band.into_iter().map(OwnedFd::from);
        own.chain(side_band).collect()
    }
}

/// One change of plan, across all kinds of source.
pub struct SourceTransaction<'a> {
    kinds: Vec<&'a mut dyn SourceKind>,
    context: &'a mut AttachContext,
}

impl SourceTransaction<'_> {
    /// Has `edit` change the rules of `plan`, and applies the difference whole or not at all.
    /// Returns its result, and the warnings.
    pub fn change<T>(
        mut self,
        plan: &mut RecordingPlan,
        drain: &Drain,
        edit: impl FnOnce(&mut Rules, &mut HostCatalog) -> Result<T>,
    ) -> Result<(T, Vec<String>)> {
        let mut next = plan.clone();
        let changed = edit(&mut next.rules, &mut self.context.catalog).and_then(|result| {
            let compiled = self.prepare(&mut next)?;
            self.context.hand_over_rings(drain)?;
            let added = self.declare(&next, plan.events().len());
            drain.mailbox().declare(added);
            (drain.mailbox()).declare(description::reopened(&next, &self.kinds));
            self.commit(&next, &compiled, drain)?;
            let warnings = next.take_warnings();
            *plan = next;
            Ok((result, warnings))
        });
        if changed.is_err() {
            self.context.catalog.forget_unused(plan);
            for kind in &mut self.kinds {
                kind.abort(plan, self.context);
            }
        }
        changed
    }

    /// Attaches what `plan` wants, and takes out of it what the kernel refuses, with a warning.
    /// Nothing takes effect until the commit.
    pub fn prepare(&mut self, plan: &mut RecordingPlan) -> Result<CompiledRules> {
        let mut compiled = plan.compile()?;
        let descriptors = self.descriptors_needed(plan);
        if descriptors > self.context.descriptors_in_use {
            self.context.check_descriptors(plan, descriptors)?;
        }
        let mut refused = Vec::new();
        for kind in &mut self.kinds {
            refused.extend(kind.prepare(plan, self.context)?);
        }
        if !refused.is_empty() {
            plan.refuse(&refused)?;
            compiled = plan.compile()?;
        }
        self.context.bpf.release_btf();
        self.context.allocate_for(plan)?;
        Ok(compiled)
    }

    /// Describes the events from the slot `first` on, which the output must know before their hits.
    pub fn declare(&mut self, plan: &RecordingPlan, first: usize) -> Vec<(EventSlot, EventDesc)> {
        let events = description::events(plan, first, &self.kinds);
        (self.context.declared).extend(events.iter().map(|(_, event)| event.clone()));
        events
    }

    /// When it returns, every later hit meets `compiled`, and every earlier one is in its ring.
    pub fn commit(
        &mut self,
        plan: &RecordingPlan,
        compiled: &CompiledRules,
        drain: &Drain,
    ) -> Result<()> {
        self.context.hand_over_rings(drain)?;
        self.context.bpf.publish(|table| compiled.write(table))?;
        (self.context.aggregates).commit(plan, &mut self.context.bpf, drain)?;
        self.context.catalog.forget_unused(plan);
        for kind in &mut self.kinds {
            kind.commit(plan, self.context);
        }
        self.context.descriptors_in_use = self.descriptors_needed(plan);
        Ok(())
    }

    fn descriptors_needed(&self, plan: &RecordingPlan) -> usize {
        self.kinds.iter().map(|k| k.descriptors_needed(plan)).sum()
    }
}
