//! The trait that every kind of source implements.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Result;
use collector_ebpf::table::EventSlot;

use super::context::AttachContext;
use crate::capture::ledger::LedgerRow;
use crate::host::cpus::CpuSet;
use crate::perfdata::EventDesc;
use crate::plan::recording::{RecordingPlan, RefusedEvent};

/// Resolves the rules again, and applies the difference as one change. The caller passes itself,
/// since it takes part in that change.
pub type RefreshRules<'a> =
    dyn FnMut(&mut dyn SourceKind, &mut RecordingPlan, &mut AttachContext) -> Result<()> + 'a;

/// Attaches the events of one kind, such as tracepoints. Each change of plan is prepared, and then
/// committed or aborted. The other methods with a default are for the kinds that need them.
pub trait SourceKind {
    /// Opens what `plan` wants, and returns the events that the kernel refused. Nothing that is
    /// recorded may change yet.
    fn prepare(
        &mut self,
        plan: &mut RecordingPlan,
        context: &mut AttachContext,
    ) -> Result<Vec<RefusedEvent>>;

    /// The table of `plan` has been published. Starts what was prepared, and closes what is unwanted.
    fn commit(&mut self, plan: &RecordingPlan, context: &AttachContext);

    /// The change has failed, perhaps before `prepare`. Goes back to the plan `in_force`.
    fn abort(&mut self, in_force: &RecordingPlan, context: &AttachContext) {
        self.commit(in_force, context);
    }

    /// The descriptors that are slow to close.
    fn into_descriptors(self: Box<Self>) -> Vec<OwnedFd>;

    /// How many descriptors `plan` needs, unless `prepare` checks the limit itself.
    fn descriptors_needed(&self, _plan: &RecordingPlan) -> usize {
        0
    }

    /// Adds what is known only once the event is open, such as the kernel's ids.
    fn describe(&self, _slot: EventSlot, _description: &mut EventDesc) {}

    /// The events that the prepared change opens again, with new ids from the kernel.
    fn reopened(&self) -> Vec<EventSlot> {
        Vec::new()
    }

    /// Adds to an event's row what the kernel has counted, rather than our programs.
    fn account(&self, _slot: EventSlot, _row: &mut LedgerRow) {}

    /// For each event, the samples that found perf's mmap ring full.
    fn perf_ring_losses(&self) -> Vec<(EventSlot, u64)> {
        Vec::new()
    }

    /// The command `pid` is about to call `exec`.
    fn before_exec(&mut self, _pid: u32, _context: &AttachContext) -> Result<()> {
        Ok(())
    }

    fn cpus_came_online(&mut self, _cpus: &CpuSet) {}

    /// Called about every 100 ms.
    fn tick(&mut self) {}

    /// Looks for events that have appeared or gone. Called whenever the main thread wakes.
    fn poll(&mut self, _: &mut RecordingPlan, _: &mut AttachContext, _: &mut RefreshRules) {}

    /// The longest that the next `poll` may wait.
    fn poll_timeout(&self) -> Duration {
        Duration::MAX
    }
}
