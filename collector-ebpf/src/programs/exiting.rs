//! Remembers the ids that exiting tasks have in our PID namespace.
//!
//! A task can be reaped before it has left its CPU. From then on the kernel knows it only by the
//! host's ids, yet it is still sampled, frees memory and switches out.

use collector_ebpf::scope::{EXIT_NOTES, ExitNote, REAPED};

use crate::maps::{EXITS, entry, volatile};
use crate::task::Ids;

/// `sched_process_exit`, in the task. One outside our namespace leaves a note too, which replaces
/// that of an earlier task with its tid.
#[inline(always)]
pub fn note() -> Option<()> {
    let host = Ids::current();
    let Ids { pid, tid } = host.as_we_see_them();
    *entry(&EXITS, host.tid % EXIT_NOTES)? = ExitNote::new(host.tid, pid, tid);
    Some(())
}

/// The ids that a reaped task had.
#[inline(always)]
pub fn recall(host: Ids) -> Ids {
    let (pid, tid) = entry(&EXITS, host.tid % EXIT_NOTES)
        .map_or((REAPED, REAPED), |note| volatile(note).ids_of(host.tid));
    Ids { pid, tid }
}
