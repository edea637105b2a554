//! The layout of the buffer in which a hit is staged, filtered and made into a sample.
//!
//! ```text
//! | generic fields | key | stacks as captured | room for header and stacks | raw size | raw record | cgroup |
//! ```
//!
//! The raw record has a fixed place. The rest of the sample is built backwards from it, so that
//! one copy puts a finished `PERF_RECORD_SAMPLE` in the ring.

use crate::table::shared;

/// The number of the CPU, as a `u32`.
pub const CPU: usize = 0;
/// The name of the task.
pub const COMM: usize = 8;
pub const COMM_SIZE: usize = 16;
/// The ids of the process and the thread, as `u32`s.
pub const PID: usize = 24;
pub const TID: usize = 28;
/// The id of the task's cgroup, the event's slot, and a sampling event's period, as `u64`s.
pub const CGROUP: usize = 32;
pub const EVENT: usize = 40;
pub const PERIOD: usize = 48;
/// A word that is never written.
pub const ZERO: usize = 56;
/// Room for a hash while it is worked out.
pub const HASH: usize = 64;
/// Laid out by [`crate::key`].
pub const KEY: usize = 72;
/// A sample with no raw record is sent from here, with its head just before.
pub const CAPTURED_STACKS: usize = KEY + crate::key::MAX_KEY_SIZE + size_of::<SampleHead>();
/// The most frames in a kernel stack, and in a user stack. It is the kernel's default limit.
pub const MAX_FRAMES: usize = 127;
/// The size of the raw record, as a `u32`.
pub const RAW_SIZE: usize = 8192;
pub const RAW: usize = RAW_SIZE + 4;
/// A raw record is shorter than this.
pub const RAW_LIMIT: usize = 16384;
/// Every offset into the buffer is below this.
pub const SPAN: usize = 32768;

/// The longest string that is copied from a traced program, with its NUL.
pub const MAX_STRING: usize = 4096;
/// The most bytes that are copied from a buffer that a system call is given.
pub const MAX_BUFFER: usize = 63;

pub const PERF_RECORD_SAMPLE: u32 = 9;
pub const MISC_KERNEL: u16 = 1;
pub const MISC_USER: u16 = 2;
pub const CONTEXT_KERNEL: u64 = -128i64 as u64;
pub const CONTEXT_USER: u64 = -512i64 as u64;

shared! {
    /// The start of every sample: `IDENTIFIER | IP | TID | TIME | CPU | PERIOD`.
    pub struct SampleHead {
        pub kind: u32,
        pub misc: u16,
        pub size: u16,
        pub id: u64,
        pub ip: u64,
        pub pid: u32,
        pub tid: u32,
        pub time_ns: u64,
        pub cpu: u64,
        pub period: u64,
    }
}
