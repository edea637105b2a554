//! Remembers the ids that exiting tasks have in our PID namespace.
//!
//! A task can be reaped before it has left its CPU. From then on the kernel knows it only by the
//! host's ids, yet it is still sampled, frees memory and switches out.

use collector_ebpf::scope::{ExitNote, REAPED};

use crate::maps::{EXITS, entry, volatile};
use crate::task::{Ids, Task};

/// `sched_process_exit`, in the task. One outside our namespace leaves a note too, which replaces
/// that of an earlier task at its address.
#[inline(always)]
pub fn note() -> Option<()> {
    let Task(task) = Task::current();
    let Ids { pid, tid } = Ids::current().as_we_see_them();
    *entry(&EXITS, ExitNote::index(task))? = ExitNote::new(task, pid, tid);
    Some(())
}

/// The ids that the current task had before it was reaped.
#[inline(always)]
pub fn recall() -> Ids {
    let Task(task) = Task::current();
    let (pid, tid) = entry(&EXITS, ExitNote::index(task))
        .map_or((REAPED, REAPED), |note| volatile(note).ids_of(task));
    Ids { pid, tid }
}
