//! Commands that run with few capabilities, as in a container.

use std::io;
use std::os::unix::process::CommandExt;
use std::ptr::null;

use crate::Cmd;

/// The kernel's numbers for the capabilities that perfsieve can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    Setgid = 6,
    Setuid = 7,
    SysPtrace = 19,
    SysAdmin = 21,
    Syslog = 34,
    Perfmon = 38,
    Bpf = 39,
}

impl Cmd {
    /// Runs as uid 0 with `kept` and no other capability, and with a read-only tracefs.
    pub fn with_only(self, kept: &[Capability]) -> Self {
        let kept: u64 = kept
            .iter()
            .fold(0, |set, &capability| set | 1 << capability as u32);
        let confine = move || {
            let flags = libc::MS_REMOUNT | libc::MS_BIND | libc::MS_RDONLY;
            let tracefs = c"/sys/kernel/tracing".as_ptr();
            // SAFETY: the path is terminated, and a remount reads no other pointer.
            if unsafe { libc::mount(null(), tracefs, null(), flags, null()) } < 0 {
                return Err(io::Error::last_os_error());
            }
            for number in (0..64 as libc::c_ulong).filter(|number| kept >> number & 1 == 0) {
                // SAFETY: the call takes no pointer. It fails for the numbers that are no capability.
                unsafe { libc::prctl(libc::PR_CAPBSET_DROP, number) };
            }
            Ok(())
        };
        // SAFETY: the closure only makes system calls. It runs after the one that makes the mount
        // namespace private.
        self.with_tracefs()
            .with(|command| unsafe { command.pre_exec(confine) })
    }
}
