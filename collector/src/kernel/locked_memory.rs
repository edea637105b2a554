//! Fits perf's mmap rings into the memory that we may lock.
//!
//! The kernel charges them first to `perf_event_mlock_kb` times the online CPUs, which all of a
//! user's processes share, and then to our own `RLIMIT_MEMLOCK`. Nothing tells how much of the
//! former is left, so sizes are tried.

use std::io;

use bytesize::ByteSize;
use perf_event_open_sys::bindings::PERF_COUNT_SW_DUMMY;
use rustix::param::page_size;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::attr::kind;
use super::event::{ANY, open_idle};
use super::memory::{MmapAccess, SharedMmap};

pub const FIX: &str = "raise `ulimit -l` or kernel.perf_event_mlock_kb, or grant CAP_IPC_LOCK";

/// One ring on each of several CPUs. Sizes are powers of two.
#[derive(Clone, Copy, Debug)]
pub struct RingSet {
    pub cpus: usize,
    pub wanted: usize,
    /// The smallest size that holds the largest record.
    pub least: usize,
}

/// Rings that nothing writes to, and that count against the limit until they are dropped.
pub struct LockedMemoryReservation(#[expect(dead_code)] Vec<SharedMmap>);

#[derive(Clone, Copy, Debug)]
pub struct LockedMemory {
    /// `RLIMIT_MEMLOCK`, unless the kernel exempts us.
    pub limit: Option<u64>,
}

impl LockedMemory {
    /// Raises the soft limit to the hard one. A command that is launched later would inherit that.
    pub fn new(is_exempt: bool) -> Self {
        let maximum = getrlimit(Resource::Memlock).maximum;
        let current = maximum;
        let _ = setrlimit(Resource::Memlock, Rlimit { current, maximum });
        Self {
            limit: getrlimit(Resource::Memlock).current.filter(|_| !is_exempt),
        }
    }

    /// The largest size at which `set` takes at most half of what is free, or else its least. The
    /// other half is for later events and other collectors.
    pub fn fit(self, set: RingSet) -> usize {
        let (mut size, least) = (set.wanted, set.least.max(page_size()));
        while self.limit.is_some()
            && size > least
            && matches!(reserve(set.cpus, 2 * size), Ok(None))
        {
            size /= 2;
        }
        size
    }

    /// Has `map` make the rings at the size that fits, and returns them with that size.
    pub fn map<T>(
        self,
        set: RingSet,
        mut map: impl FnMut(usize) -> anyhow::Result<T>,
    ) -> anyhow::Result<(T, usize)> {
        let is_refusal = |error: &anyhow::Error| error.downcast_ref().is_some_and(is_over_limit);
        let mut size = self.fit(set);
        loop {
            match map(size) {
                // Another process has taken the room meanwhile.
                Err(error) if is_refusal(&error) && size > set.least.max(page_size()) => size /= 2,
                result => return result.map(|rings| (rings, size)),
            }
        }
    }
}

impl RingSet {
    /// What to say if the rings for `records` have got only `size`.
    pub fn shortfall(self, records: &str, size: usize) -> Option<String> {
        (size < self.wanted).then(|| {
            format!(
                "the locked-memory limit leaves each CPU {} and not {} for {records}, so a burst is lost sooner; {FIX}",
                ByteSize(size as u64),
                ByteSize(self.wanted as u64)
            )
        })
    }
}

/// `None` if the limit does not allow `count` rings of `size`.
pub fn reserve(count: usize, size: usize) -> io::Result<Option<LockedMemoryReservation>> {
    let mut rings = Vec::new();
    for _ in 0..count {
        let event = open_idle(kind::SOFTWARE, PERF_COUNT_SW_DUMMY.into(), 0, ANY, true)?;
        match SharedMmap::new(event, 0, page_size() + size, MmapAccess::ReadWrite) {
            Err(error) if is_over_limit(&error) => return Ok(None),
            ring => rings.push(ring?),
        }
    }
    Ok(Some(LockedMemoryReservation(rings)))
}

fn is_over_limit(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EPERM)
}
