//! How many BPF programs, anybody's, a tracepoint already runs.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use perf_event_open_sys::bindings::perf_event_query_bpf;
use perf_event_open_sys::ioctls;

use super::event::PerfEvent;

/// The most programs that the kernel lets one tracepoint have.
pub const MAX_PROGRAMS: u32 = 64;

/// The number of programs on the tracepoint that `event` was opened for.
pub fn programs(event: &PerfEvent) -> io::Result<u32> {
    let mut query = perf_event_query_bpf::default();
    // SAFETY: `ids_len` is 0, so the kernel writes only the count, which is inside `query`.
    match unsafe { ioctls::QUERY_BPF(event.as_fd().as_raw_fd(), &raw mut query) } {
        0 => Ok(query.prog_cnt),
        _ => Err(io::Error::last_os_error()),
    }
}
