//! Chooses the ring of each event that is opened as perf opens it.

use crate::perfdata::Attr;
use crate::perfdata::attr::{kind, sample};

/// How an event's samples reach the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SampleTransport {
    /// The program builds them, and writes them to its own ring.
    BpfRing,
    /// The program decides, and the kernel writes them to perf's ring.
    PerfRingAfterProgram,
    /// A tracepoint with no program. The kernel filters it, and writes to perf's ring.
    PerfRing,
    /// It has none: another member of its group reads it.
    GroupRead,
}

impl SampleTransport {
    pub fn of(attr: &Attr) -> Self {
        match attr.kind {
            _ if attr.sample_period == 0 => Self::GroupRead,
            kind::TRACEPOINT => Self::PerfRing,
            _ if needs_the_kernel(attr) => Self::PerfRingAfterProgram,
            _ => Self::BpfRing,
        }
    }
}

/// Whether samples hold what a program cannot get: a group's counts, a copy of the stack, or the
/// details of branches and memory accesses.
pub fn needs_the_kernel(attr: &Attr) -> bool {
    attr.sample_type & (sample::READ | sample::STACK_USER | sample::BRANCH_STACK | sample::MEMORY)
        != 0
}
