//! Leaves the slow close of tracepoints to a helper process.
//!
//! Closing the last perf event of a tracepoint waits for RCU grace periods under a global lock:
//! tens of milliseconds each, and threads do not help.

use std::os::fd::{AsRawFd, OwnedFd};

/// Closes `descriptors` without waiting. A forked helper holds only these until we have closed our
/// copies. It then exits, and so takes the slow last close.
pub fn close_in_background(descriptors: Vec<OwnedFd>) {
    let Ok((wait, release)) = std::io::pipe() else {
        return;
    };
    if descriptors.is_empty() {
        return;
    }
    let mut keep: Vec<u32> = descriptors.iter().map(|fd| fd.as_raw_fd() as u32).collect();
    keep.push(wait.as_raw_fd() as u32);
    keep.sort_unstable();
    // SAFETY: the child makes only async-signal-safe system calls, and never returns.
    unsafe {
        if libc::fork() == 0 {
            let mut first = 0;
            for &kept in &keep {
                if kept > first {
                    libc::syscall(libc::SYS_close_range, first, kept - 1, 0);
                }
                first = kept + 1;
            }
            libc::syscall(libc::SYS_close_range, first, u32::MAX, 0);
            libc::setsid();
            libc::chdir(c"/".as_ptr());
            libc::prctl(libc::PR_SET_NAME, c"perfsieve-close".as_ptr());
            let mut byte = 0u8;
            libc::read(wait.as_raw_fd(), (&raw mut byte).cast(), 1);
            libc::_exit(0);
        }
    }
    // If the fork failed, these are the last references and we wait after all.
    drop(descriptors);
    drop(release);
}
