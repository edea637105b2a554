//! Breakpoints, through the `uprobe` and `kprobe` PMUs. Nothing is defined in tracefs, so a
//! breakpoint goes when its descriptor is closed, however we end.

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::attr::{Attr, AttrFlag};
use super::event::{ANY, PerfEvent};

/// In `config`, for both PMUs.
const ON_RETURN: u64 = 1;
const SEMAPHORE_SHIFT: u32 = 32;
/// The same on x86-64 and arm64. The `libc` crate lacks it.
const F_SETSIG: i32 = 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ProbeLocation {
    File {
        offset: u64,
        semaphore: Option<UsdtSemaphore>,
    },
    KernelSymbol(String),
    KernelAddress(u64),
}

impl ProbeLocation {
    pub fn semaphore(&self) -> Option<UsdtSemaphore> {
        match self {
            Self::File { semaphore, .. } => *semaphore,
            _ => None,
        }
    }
}

/// The counter that a program tests before it prepares a probe's arguments. The kernel raises it
/// for as long as the probe is attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct UsdtSemaphore {
    /// Its offset in the file.
    pub offset: u64,
    /// What to add to the address of the site to get its own.
    pub distance: u64,
    /// Whether an earlier writable segment maps the same page of the file, as lld and mold
    /// arrange. In a process that starts after the attachment, the kernel raises that copy.
    pub shadowed: bool,
}

/// The type of the `uprobe` or the `kprobe` PMU.
#[derive(Clone, Copy, Debug)]
pub struct ProbePmu(u32);

impl ProbePmu {
    pub fn uprobe(sysfs: &Path) -> Result<Self> {
        Self::named(sysfs, "uprobe")
            .context("this kernel has no uprobes; it needs CONFIG_UPROBE_EVENTS")
    }

    pub fn kprobe(sysfs: &Path) -> Result<Self> {
        Self::named(sysfs, "kprobe")
            .context("this kernel has no kprobes; it needs CONFIG_KPROBE_EVENTS")
    }

    fn named(sysfs: &Path, name: &str) -> Option<Self> {
        let path = sysfs.join(format!("bus/event_source/devices/{name}/type"));
        fs::read_to_string(path).ok()?.trim().parse().ok().map(Self)
    }

    /// Sets a breakpoint in the process `pid`, or in [`ANY`]. The event records nothing itself.
    pub fn open(
        self,
        file: Option<PathBuf>,
        location: &ProbeLocation,
        on_return: bool,
        pid: i32,
    ) -> io::Result<PerfEvent> {
        let mut attr = Attr::new(self.0, if on_return { ON_RETURN } else { 0 });
        attr.set(AttrFlag::Disabled, true);
        let name = match location {
            ProbeLocation::File { offset, semaphore } => {
                let semaphore = semaphore.map_or(0, |semaphore| semaphore.offset);
                attr.config |= u64::from(u32::try_from(semaphore).map_err(io::Error::other)?)
                    << SEMAPHORE_SHIFT;
                attr.config2 = *offset;
                file
            }
            ProbeLocation::KernelSymbol(name) => Some(name.into()),
            ProbeLocation::KernelAddress(address) => {
                attr.config2 = *address;
                None
            }
        };
        open_named(attr, name, pid)
    }

    /// Has the kernel stop the process `pid` with `SIGSTOP` when it gets to `offset` in `file`.
    pub fn stop_at(self, file: PathBuf, offset: u64, pid: i32) -> io::Result<PerfEvent> {
        let mut attr = Attr::new(self.0, 0);
        (attr.config2, attr.sample_period, attr.wakeup_events) = (offset, 1, 1);
        let event = open_named(attr, Some(file), pid)?;
        for (command, value) in [
            (libc::F_SETOWN, pid),
            (F_SETSIG, libc::SIGSTOP),
            (libc::F_SETFL, libc::O_ASYNC),
        ] {
            // SAFETY: each of these commands takes an integer, and the descriptor is open.
            if unsafe { libc::fcntl(event.as_fd().as_raw_fd(), command, value) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(event)
    }
}

/// Whether the kernel turns a breakpoint on a ten-byte nop into a call of the `uprobe` system
/// call, which is faster than a trap. Such a kernel answers a stray call with `EPROTO`.
pub fn optimizes_nop10() -> bool {
    const SYS_UPROBE: libc::c_long = 336;
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        // A seccomp filter may kill whoever makes a call that it does not know, so a child asks.
        // SAFETY: the child makes only async-signal-safe system calls, and never returns.
        let child = unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::syscall(SYS_UPROBE);
                libc::_exit(*libc::__errno_location());
            }
            child
        };
        let wait = |child| retry_on_intr(|| waitpid(Some(child), WaitOptions::empty())).ok()?;
        let ended = Pid::from_raw(child.max(0)).and_then(wait);
        ended.is_some_and(|(_, status)| status.exit_status() == Some(libc::EPROTO))
    });
    cfg!(target_arch = "x86_64") && *ANSWER
}

fn open_named(mut attr: Attr, name: Option<PathBuf>, pid: i32) -> io::Result<PerfEvent> {
    let name = name.map(|name| CString::new(name.into_os_string().into_vec()));
    let name = name.transpose()?;
    attr.config1 = name.as_ref().map_or(0, |name| name.as_ptr() as u64);
    // An event needs a task or a CPU, though its program runs on every CPU.
    let cpu = match pid {
        ANY => rustix::thread::sched_getcpu() as i32,
        _ => ANY,
    };
    PerfEvent::open(&attr, pid, cpu, None, 0)
}
