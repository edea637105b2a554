//! Which tasks are in scope.

use crate::table::{EventSlot, shared};

/// One more than the highest pid that Linux allows.
pub const PID_LIMIT: usize = 1 << 22;
pub const MAX_CGROUPS: usize = 16;
pub const MAX_COMM_PATTERNS: usize = 8;
/// Processes and threads that can be named as targets.
pub const MAX_TARGETS: usize = 4096;

/// A task's scope flags. The programs keep one byte of them for each pid of the host.
pub mod flag {
    /// The thread was named as a target, or descends from one that was.
    pub const MEMBER: u8 = 1 << 0;
    /// On a process that was named as a target: its new threads join, whichever thread makes them.
    pub const WHOLE_PROCESS: u8 = 1 << 1;
    /// The launched command before its `exec`, at which it becomes a member.
    pub const ON_EXEC: u8 = 1 << 2;
    /// A thread of the collector.
    pub const COLLECTOR: u8 = 1 << 3;
    /// The process has a name that was asked for, or descends from one that has.
    pub const BY_COMM: u8 = 1 << 4;
    /// The process is in a cgroup that was asked for, or in the pod.
    pub const BY_CGROUP: u8 = 1 << 5;

    /// The flags that belong to a process. A thread's are a copy of its leader's.
    pub const OF_PROCESS: u8 = BY_COMM | BY_CGROUP;
    pub const IN_SCOPE: u8 = MEMBER | OF_PROCESS;
}

/// The key of a `-p` or `-t` target in the map that the task iterator reads. `pid` is of our namespace.
pub fn target_key(pid: u32, whole_process: bool) -> u64 {
    u64::from(pid) << 1 | u64::from(whole_process)
}

/// The id of a task that has none any more: -1, as in perf's records.
pub const REAPED: u32 = u32::MAX;

/// The size of the table of [`ExitedIds`]. A prime, so that aligned addresses reach them all.
pub const EXITED_ENTRIES: u32 = 16_381;

/// An exiting task's pid and tid as we see them, and whose they are. It is one word, so that a CPU
/// never reads half of what another has written.
///
/// A task is known by its address, because its host tid changes if another thread calls exec.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ExitedIds(u64);

impl ExitedIds {
    const ID_BITS: u32 = PID_LIMIT.ilog2();

    /// The task's entry in the table.
    #[inline(always)]
    pub fn index(task: u64) -> u32 {
        (task % u64::from(EXITED_ENTRIES)) as u32
    }

    /// Tells apart the tasks that share an entry. It is never 0, which an unwritten entry has.
    #[inline(always)]
    fn owner(task: u64) -> u64 {
        task / u64::from(EXITED_ENTRIES) % (u64::MAX >> (2 * Self::ID_BITS)) + 1
    }

    #[inline(always)]
    pub fn new(task: u64, pid: u32, tid: u32) -> Self {
        let append = |word: u64, id: u32| word << Self::ID_BITS | u64::from(id);
        Self(append(append(Self::owner(task), pid), tid))
    }

    /// The pid and tid, which are [`REAPED`] unless the entry is this task's.
    #[inline(always)]
    pub fn ids_of(self, task: u64) -> (u32, u32) {
        if self.0 >> (2 * Self::ID_BITS) != Self::owner(task) {
            return (REAPED, REAPED);
        }
        let id = |shift: u32| (self.0 >> shift) as u32 % PID_LIMIT as u32;
        (id(Self::ID_BITS), id(0))
    }
}

/// The FNV-1a hash of a cgroup's path from the host's root, such as `/system.slice/db.service`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathHash(pub u64);

impl PathHash {
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    #[inline(always)]
    pub fn then(self, byte: u8) -> Self {
        Self((self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
    }
}

/// The bits of [`crate::state::LoadConstants::scope`].
pub mod mode {
    pub const EVERYTHING: u32 = 1 << 0;
    pub const INHERIT: u32 = 1 << 1;
    pub const BY_COMM: u32 = 1 << 2;
    pub const BY_CGROUP: u32 = 1 << 3;
    /// Every process of our PID namespace, outside our own container.
    pub const BY_POD: u32 = 1 << 4;
    /// The collector is not in the host's PID namespace.
    pub const NAMESPACED: u32 = 1 << 5;

    /// The scopes whose targets come and go.
    pub const DYNAMIC: u32 = BY_COMM | BY_CGROUP | BY_POD;
}

shared! {
    /// The tasks, besides the current one, that a scheduler event is about.
    #[derive(Default)]
    pub struct OtherTasks {
        /// The offsets of their pids in the raw record, ended by 0.
        pub offsets: [u8; 2],
        /// 1 for a context switch. The current task's side of it counts even when the other task
        /// is the collector.
        pub is_switch: u8,
    }
}

impl OtherTasks {
    /// Those of `sched_switch` in its usual layout, which has a program of its own.
    pub const USUAL_SWITCH: Self = Self {
        offsets: [56, 0],
        is_switch: 1,
    };
    /// Those of `sched_waking` and `sched_wakeup` in their usual layout.
    pub const USUAL_WAKEUP: Self = Self {
        offsets: [24, 0],
        is_switch: 0,
    };
}

/// The attach cookie of a tracepoint. It holds all that the scope check needs, so a hit out of
/// scope reads no table.
#[derive(Clone, Copy)]
pub struct TracepointCookie(pub u64);

impl TracepointCookie {
    pub fn new(slot: EventSlot, others: OtherTasks) -> Self {
        let ([low, high], [first, second]) = (slot.0.to_le_bytes(), others.offsets);
        let bytes = [low, high, first, second, others.is_switch, 0, 0, 0];
        Self(u64::from_le_bytes(bytes))
    }

    #[inline(always)]
    pub fn slot(self) -> EventSlot {
        EventSlot(self.0 as u16)
    }

    #[inline(always)]
    pub fn others(self) -> OtherTasks {
        OtherTasks {
            offsets: [(self.0 >> 16) as u8, (self.0 >> 24) as u8],
            is_switch: (self.0 >> 32) as u8,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_answers_only_for_its_own_task() {
        let last = PID_LIMIT as u32 - 1;
        for (task, pid, tid) in [
            (0, 0, 0),
            (0xffff_8880_0412_2880, 2, 7),
            (0xffff_0000_c000_0000, last, last - 1),
        ] {
            let sharer = task + 64 * u64::from(EXITED_ENTRIES);
            assert_eq!(ExitedIds::index(sharer), ExitedIds::index(task));
            let entry = ExitedIds::new(task, pid, tid);
            assert_eq!(entry.ids_of(task), (pid, tid));
            assert_eq!(entry.ids_of(sharer), (REAPED, REAPED));
            assert_eq!(ExitedIds(0).ids_of(task), (REAPED, REAPED));
        }
    }
}
