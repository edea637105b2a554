//! The system calls that the harness makes itself.

use std::ffi::CStr;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::time::Duration;

/// Where perf looks for libtraceevent's plugins, which print some events in a layout of their own.
const PLUGINS: [&CStr; 3] = [
    c"/usr/lib/traceevent/plugins",
    c"/usr/lib/x86_64-linux-gnu/traceevent/plugins",
    c"/usr/lib/aarch64-linux-gnu/traceevent/plugins",
];

fn check(result: libc::c_int) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

fn mount(kind: &CStr, target: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    // SAFETY: the strings are terminated, and no data is passed.
    check(unsafe { libc::mount(kind.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, null()) })
}

fn allow(errno: libc::c_int, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.raw_os_error() == Some(errno) {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// Gives `command` a mount namespace of its own, with tracefs and without perf's plugins.
pub(crate) fn mount_tracefs_for(command: &mut Command) {
    let prepare = || {
        // SAFETY: the call takes no pointer.
        check(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
        mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE)?;
        allow(libc::EBUSY, mount(c"tracefs", c"/sys/kernel/tracing", 0))?;
        PLUGINS
            .iter()
            .try_for_each(|dir| allow(libc::ENOENT, mount(c"tmpfs", dir, 0)))
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Sends `signal` to a process, or to a process group if `pid` is negative.
pub(crate) fn kill(pid: i32, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::kill(pid, signal) })
}

/// Sets the soft limit alone, so that it can be raised again.
pub(crate) fn limit_descriptors(pid: i32, limit: u64) -> io::Result<()> {
    let mut limits = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limits` is valid for both calls, and the other pointer may be null.
    unsafe {
        check(libc::prlimit(pid, libc::RLIMIT_NOFILE, null(), &mut limits))?;
        limits.rlim_cur = limit;
        check(libc::prlimit(pid, libc::RLIMIT_NOFILE, &limits, null_mut()))
    }
}

/// The time on the clock of recordings.
pub fn monotonic() -> Duration {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    Duration::new(now.tv_sec.cast_unsigned(), now.tv_nsec as u32)
}

/// Something that the kernel holds for BPF, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BpfObject {
    Program(u32),
    Map(u32),
    Link(u32),
}

impl BpfObject {
    /// Asks for the next id after the one before, which takes no reference to the object.
    pub(crate) fn exists(&self) -> bool {
        let (get_next_id, id) = match *self {
            Self::Program(id) => (11, id),
            Self::Map(id) => (12, id),
            Self::Link(id) => (31, id),
        };
        let mut ids = [id - 1, 0];
        // SAFETY: the call reads the first id and writes the second.
        unsafe { libc::syscall(libc::SYS_bpf, get_next_id, &raw mut ids, size_of_val(&ids)) };
        ids[1] == id
    }
}

/// Makes a pipe or FIFO hold `bytes`, so that a write of that size reaches its reader in one piece.
pub fn enlarge_pipe(pipe: &impl AsRawFd, bytes: libc::c_int) {
    // SAFETY: the command takes a number, and touches no memory of ours.
    check(unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, bytes) }).unwrap();
}

/// Whether a write to `pipe` would have to wait for its reader.
pub(crate) fn is_full(pipe: &impl AsRawFd) -> bool {
    let mut request = libc::pollfd {
        fd: pipe.as_raw_fd(),
        events: libc::POLLOUT,
        revents: 0,
    };
    // SAFETY: `request` is the one entry that the call is told of.
    unsafe { libc::poll(&mut request, 1, 0) == 0 }
}

/// The first CPU on which we may run. In a cpuset that need not be CPU 0.
pub fn first_cpu() -> usize {
    // SAFETY: all zeroes is an empty set, the call gets its true size, and the numbers are within it.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        check(libc::sched_getaffinity(0, size_of_val(&set), &mut set)).expect("our affinity");
        let mut cpus = 0..libc::CPU_SETSIZE as usize;
        cpus.find(|&cpu| libc::CPU_ISSET(cpu, &set)).expect("a CPU")
    }
}
