//! A descriptor from `perf_event_open`.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings, ioctls};
use zerocopy::IntoBytes;

use super::attr::{Attr, AttrFlag};

/// As a pid, every task. As a CPU, every CPU.
pub const ANY: i32 = -1;
/// A flag of [`PerfEvent::open`]: the pid is the descriptor of a cgroup's directory.
pub const PID_IS_CGROUP: u64 = bindings::PERF_FLAG_PID_CGROUP as u64;

/// The most programs that the kernel lets one tracepoint have.
pub const MAX_PROGRAMS: u32 = 64;

#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

impl PerfEvent {
    /// The descriptor is closed on exec. Pointers in `attr`, such as a probe's path, are read by
    /// the kernel during the call.
    pub fn open(
        attr: &Attr,
        pid: i32,
        cpu: i32,
        group: Option<&Self>,
        flags: u64,
    ) -> io::Result<Self> {
        let mut attr = Attr {
            size: Attr::SIZE as u32,
            ..*attr
        };
        let group = group.map_or(-1, Self::raw);
        let flags = flags | u64::from(bindings::PERF_FLAG_FD_CLOEXEC);
        // SAFETY: `Attr` has the layout of the start of `perf_event_attr`, and the kernel touches
        // no more than the `size` bytes that it has.
        let fd = check(unsafe {
            perf_event_open_sys::perf_event_open((&raw mut attr).cast(), pid, cpu, group, flags)
        })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// The id in this event's records and group reads.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the call writes one u64 to `id`.
        check(unsafe { ioctls::ID(self.raw(), &mut id) })?;
        Ok(id)
    }

    /// Starts or stops the event and its inherited copies. A leader takes its enabled members along.
    pub fn switch(&self, on: bool) -> io::Result<()> {
        let call = if on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither call takes a pointer.
        check(unsafe { call(self.raw(), 0) }).map(drop)
    }

    /// Sends this event's records to the ring of `owner`, which must be mapped already.
    pub fn set_output(&self, owner: impl AsFd) -> io::Result<()> {
        // SAFETY: the call takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.raw(), owner.as_fd().as_raw_fd()) }).map(drop)
    }

    /// Gives a tracepoint event a filter that the kernel interprets.
    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the kernel only reads the string, which ends in a NUL and outlives the call.
        check(unsafe { ioctls::SET_FILTER(self.raw(), filter.as_ptr().cast_mut()) }).map(drop)
    }

    /// Changes the period, or the frequency of an event that has one. Copies that children have
    /// already inherited keep the old value.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: the call reads one u64 from `period`.
        check(unsafe { libc::ioctl(self.raw(), bindings::PERIOD as _, &raw const period) })
            .map(drop)
    }

    /// Runs a BPF program on each hit or overflow, until the event is closed.
    pub fn set_program(&self, program: impl AsFd) -> io::Result<()> {
        let program = program.as_fd().as_raw_fd() as u32;
        // SAFETY: the call takes no pointer.
        check(unsafe { ioctls::SET_BPF(self.raw(), program) }).map(drop)
    }

    /// How many BPF programs, anybody's, its tracepoint runs.
    pub fn programs(&self) -> io::Result<u32> {
        let mut query = bindings::perf_event_query_bpf::default();
        // SAFETY: `ids_len` is 0, so the kernel writes only the count, which is inside `query`.
        check(unsafe { ioctls::QUERY_BPF(self.raw(), &raw mut query) })?;
        Ok(query.prog_cnt)
    }

    /// Reads the words that `read_format` asks for, and returns those that were filled. A pinned
    /// event that lost the PMU gives none.
    pub fn read<'a>(&self, words: &'a mut [u64]) -> io::Result<&'a [u64]> {
        let bytes = rustix::io::read(self, words.as_mut_bytes())?;
        Ok(&words[..bytes / size_of::<u64>()])
    }

    fn raw(&self) -> i32 {
        self.0.as_raw_fd()
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<PerfEvent> for OwnedFd {
    fn from(event: PerfEvent) -> Self {
        event.0
    }
}

/// Opens an event that is never switched on, and so observes nothing.
pub fn open_idle(
    kind: u32,
    config: u64,
    pid: i32,
    cpu: i32,
    user_only: bool,
) -> io::Result<PerfEvent> {
    let mut attr = Attr::new(kind, config);
    attr.set(AttrFlag::Disabled, true);
    attr.set(AttrFlag::ExcludeKernel, user_only);
    PerfEvent::open(&attr, pid, cpu, None, 0)
}

fn check(result: i32) -> io::Result<i32> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}
