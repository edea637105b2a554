//! Remembers the ids that exiting tasks have in our PID namespace.
//!
//! A task can be reaped before it has left its CPU. From then on the kernel knows it only by the
//! host's ids, yet it is still sampled, frees memory and switches out.

use collector_ebpf::scope::{ExitedIds, REAPED};

use crate::maps::{EXITS, entry, volatile};
use crate::task::{BtfPointer, TaskAddress, TaskIds};

/// `sched_process_exit`, in the task. One outside our namespace writes an entry too, which replaces
/// that of an earlier task at its address.
#[inline(always)]
pub fn save() -> Option<()> {
    let TaskAddress(task) = TaskAddress::current();
    let TaskIds { pid, tid } = BtfPointer::current().visible_ids();
    *entry(&EXITS, ExitedIds::index(task))? = ExitedIds::new(task, pid, tid);
    Some(())
}

/// The ids that a task had before it was reaped.
#[inline(always)]
pub fn saved(TaskAddress(task): TaskAddress) -> TaskIds {
    let (pid, tid) = entry(&EXITS, ExitedIds::index(task))
        .map_or((REAPED, REAPED), |saved| volatile(saved).ids_of(task));
    TaskIds { pid, tid }
}
