//! The tracepoints that have a raw tracepoint program (`tp_btf`), and the records that those build.
//!
//! The kernel hands such a program the tracepoint's arguments, and builds no record. So a program
//! serves only the one layout below, and the collector compares it with the format file first.

use crate::state::CLASSIC_LEVEL;

/// Each has a program of its own, because the kernel skips a raw program that interrupts itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RawTracepoint {
    SysEnter,
    SysExit,
    SchedSwitch,
    SchedWaking,
    SchedWakeup,
    /// Every `syscalls:sys_enter_*` event, by the call's number.
    SyscallEnter,
    /// Every `syscalls:sys_exit_*` event.
    SyscallExit,
    /// The two ends of `span:sys_*`.
    SpanSysEnter,
    SpanSysExit,
    /// For `span:offcpu` and `span:runqueue`.
    SpanSwitch,
    SpanWakeup,
    SpanWakeupNew,
    /// For `span:block_io`.
    SpanGetRq,
    SpanIssue,
    SpanComplete,
}

/// A field after the common ones: its name, offset and size.
pub type RawField = (&'static str, usize, usize);

impl RawTracepoint {
    /// Those that are one event each, whose slots are in [`crate::table::RuleTable::raw_slots`].
    pub const EVENTS: [Self; 5] = [
        Self::SysEnter,
        Self::SysExit,
        Self::SchedSwitch,
        Self::SchedWaking,
        Self::SchedWakeup,
    ];

    pub const SPANS: [Self; 8] = [
        Self::SpanSysEnter,
        Self::SpanSysExit,
        Self::SpanSwitch,
        Self::SpanWakeup,
        Self::SpanWakeupNew,
        Self::SpanGetRq,
        Self::SpanIssue,
        Self::SpanComplete,
    ];

    /// Our other programs can interrupt a raw one, so each has a nesting level to itself.
    pub const fn level(self) -> usize {
        CLASSIC_LEVEL + 1 + self as usize
    }

    /// The system and the name of the kernel's tracepoint.
    pub const fn tracepoint(self) -> (&'static str, &'static str) {
        match self {
            Self::SysEnter | Self::SyscallEnter | Self::SpanSysEnter => {
                ("raw_syscalls", "sys_enter")
            }
            Self::SysExit | Self::SyscallExit | Self::SpanSysExit => ("raw_syscalls", "sys_exit"),
            Self::SchedSwitch | Self::SpanSwitch => ("sched", "sched_switch"),
            Self::SchedWaking => ("sched", "sched_waking"),
            Self::SchedWakeup | Self::SpanWakeup => ("sched", "sched_wakeup"),
            Self::SpanWakeupNew => ("sched", "sched_wakeup_new"),
            Self::SpanGetRq => ("block", "block_getrq"),
            Self::SpanIssue => ("block", "block_rq_issue"),
            Self::SpanComplete => ("block", "block_rq_complete"),
        }
    }

    /// How many arguments the tracepoint has.
    pub const fn arguments(self) -> usize {
        match self {
            Self::SchedSwitch | Self::SpanSwitch => 4,
            Self::SpanComplete => 3,
            Self::SysEnter | Self::SyscallEnter | Self::SpanSysEnter => 2,
            Self::SysExit | Self::SyscallExit | Self::SpanSysExit => 2,
            _ => 1,
        }
    }

    /// For one of [`Self::EVENTS`], the fields that its format file must have.
    pub const fn fields(self) -> &'static [RawField] {
        match self {
            Self::SysEnter => &[("id", 8, 8), ("args", 16, 48)],
            Self::SysExit => &[("id", 8, 8), ("ret", 16, 8)],
            Self::SchedSwitch => &[
                ("prev_comm", 8, 16),
                ("prev_pid", 24, 4),
                ("prev_prio", 28, 4),
                ("prev_state", 32, 8),
                ("next_comm", 40, 16),
                ("next_pid", 56, 4),
                ("next_prio", 60, 4),
            ],
            Self::SchedWaking | Self::SchedWakeup => &[
                ("comm", 8, 16),
                ("pid", 24, 4),
                ("prio", 28, 4),
                ("target_cpu", 32, 4),
            ],
            _ => &[],
        }
    }

    /// The length of its record.
    pub const fn size(self) -> usize {
        let fields = self.fields();
        let (_, offset, size) = fields[fields.len() - 1];
        offset + size
    }
}

/// The `prev_state` of `sched_switch`: one bit, which its format prints as a letter, or none for R.
/// `state` and `exit_state` are the outgoing task's.
#[inline(always)]
pub fn reported_state(preempted: bool, state: u32, exit_state: u32) -> u32 {
    const UNINTERRUPTIBLE: u32 = 0x2;
    const REPORTED: u32 = 0x7f;
    const IDLE: u32 = UNINTERRUPTIBLE | 0x400;
    const RTLOCK_WAIT_OR_FROZEN: u32 = 0x1000 | 0x8000;
    const REPORT_IDLE: u32 = REPORTED + 1;
    if preempted {
        return REPORT_IDLE << 1;
    }
    if state & RTLOCK_WAIT_OR_FROZEN != 0 {
        return UNINTERRUPTIBLE;
    }
    if state & IDLE == IDLE {
        return REPORT_IDLE;
    }
    // The highest bit that is set.
    let mut bits = (state | exit_state) & REPORTED;
    for shift in [1, 2, 4] {
        bits |= bits >> shift;
    }
    bits ^ bits >> 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_reported_as_one_bit() {
        for (name, state, exit_state, reported) in [
            ("running", 0, 0, 0),
            ("sleeping", 0x1, 0, 0x1),
            ("sleeping and freezable", 0x2001, 0, 0x1),
            ("killable", 0x102, 0, 0x2),
            ("stopped", 0x104, 0, 0x4),
            ("dead and reaped", 0x80, 0x10, 0x10),
            ("zombie", 0x80, 0x20, 0x20),
            ("idle", 0x402, 0, 0x80),
            ("frozen", 0x8000, 0, 0x2),
        ] {
            assert_eq!(reported_state(false, state, exit_state), reported, "{name}");
            assert_eq!(reported_state(true, state, exit_state), 0x100, "{name}");
        }
    }
}
