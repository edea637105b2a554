//! Commands that run with few capabilities, as in a container.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::ptr::null;

use crate::{Cmd, Scratch};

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

    /// Has this command alone get `EACCES` for the file `path`, as from a security module. Call it
    /// after [`Cmd::with_only`], which gives the command its own mounts.
    pub fn forbidding(self, dir: &Scratch, path: &str) -> Self {
        let cover = dir.write("forbidden", "");
        fs::set_permissions(&cover, Permissions::from_mode(0o000)).expect("our own file");
        let [cover, path] = [cover.as_os_str().as_bytes(), path.as_bytes()]
            .map(|path| CString::new(path).expect("a path"));
        let mount = move || {
            let (cover, path) = (cover.as_ptr(), path.as_ptr());
            // SAFETY: the paths are terminated, and a bind mount reads no other pointer.
            match unsafe { libc::mount(cover, path, null(), libc::MS_BIND, null()) } {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        };
        // SAFETY: the closure only makes a system call.
        self.with(|command| unsafe { command.pre_exec(mount) })
    }
}
