//! Suspending a program that has taken Ctrl-Z and SIGTSTP for itself.

/// Who stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SuspendScope {
    Process,
    /// As for a terminal's Ctrl-Z: also `sudo`, and a command that we launched.
    ProcessGroup,
}

/// Stops by the default action of SIGTSTP, and returns after SIGCONT. Unlike SIGSTOP, that does
/// nothing in an orphaned process group, which no shell would continue.
pub fn suspend(scope: SuspendScope) {
    // SAFETY: all zeros is a valid `sigaction`, and the action that is put back is the one read.
    unsafe {
        let mut ours: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGTSTP, std::ptr::null(), &mut ours);
        if scope == SuspendScope::ProcessGroup {
            // Our own copy could go to another thread, and stop this one too late.
            libc::signal(libc::SIGTSTP, libc::SIG_IGN);
            libc::kill(0, libc::SIGTSTP);
        }
        libc::signal(libc::SIGTSTP, libc::SIG_DFL);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &ours, std::ptr::null_mut());
    }
}
