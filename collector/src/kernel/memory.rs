//! Memory that is shared with the kernel.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use rustix::mm::{self, MapFlags, ProtFlags};

/// Hands the allocator's free memory back to the kernel. Loading leaves much, from parsing BTF.
pub fn release_free_heap() {
    // SAFETY: it frees nothing that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Writes what this process has at `addresses`. With file capabilities it may not open `/proc/self/mem`.
pub fn write_own_memory(to: impl AsFd, addresses: Range<u64>) -> io::Result<()> {
    let start = ptr::without_provenance(addresses.start as usize);
    let size = addresses.end.saturating_sub(addresses.start) as usize;
    // SAFETY: only the kernel reads there, and it gives `EFAULT` where nothing is mapped.
    match usize::try_from(unsafe { libc::write(to.as_fd().as_raw_fd(), start, size) }) {
        Ok(written) if written == size => Ok(()),
        Ok(_) => Err(io::ErrorKind::WriteZero.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum MmapAccess {
    Read,
    ReadWrite,
    /// Of a file, only to have it among our VMAs.
    Private,
}

/// A shared mapping of a descriptor. Every offset is checked against its length.
pub struct SharedMmap {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the safe methods give out only atomics.
unsafe impl Send for SharedMmap {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedMmap {}

impl SharedMmap {
    pub fn new(
        of: impl AsFd,
        offset: usize,
        length: usize,
        access: MmapAccess,
    ) -> io::Result<Self> {
        let (protection, flags) = match access {
            MmapAccess::Read => (ProtFlags::READ, MapFlags::SHARED),
            MmapAccess::ReadWrite => (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED),
            MmapAccess::Private => (ProtFlags::READ, MapFlags::PRIVATE),
        };
        let (anywhere, offset) = (ptr::null_mut(), offset as u64);
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mm::mmap(anywhere, length, protection, flags, of, offset) }?;
        // A child that we fork must not keep a ring or a map alive.
        // SAFETY: the range is the new mapping, and no child of ours reads it.
        let _ = unsafe { mm::madvise(start, length, mm::Advice::LinuxDontFork) };
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { start, length })
    }

    pub fn address(&self) -> u64 {
        self.start.addr().get() as u64
    }

    pub(super) fn pointer<T>(&self, offset: usize, count: usize) -> *mut T {
        assert!(offset.is_multiple_of(align_of::<T>()));
        assert!(offset + count * size_of::<T>() <= self.length);
        self.start.as_ptr().wrapping_add(offset).cast()
    }

    pub fn u64(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: it is in bounds and aligned, and an atomic may change under us.
        unsafe { &*self.pointer(offset, 1) }
    }

    pub fn u32(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as in `u64`.
        unsafe { &*self.pointer(offset, 1) }
    }

    pub fn u8(&self, offset: usize) -> &AtomicU8 {
        // SAFETY: as in `u64`.
        unsafe { &*self.pointer(offset, 1) }
    }

    /// # Safety
    ///
    /// The kernel must not write these bytes while they are borrowed.
    pub unsafe fn bytes(&self, offset: usize, length: usize) -> &[u8] {
        // SAFETY: they are in bounds, and the caller knows that they do not change.
        unsafe { slice::from_raw_parts(self.pointer(offset, length), length) }
    }

    /// # Safety
    ///
    /// The kernel must not use these bytes while they are borrowed.
    pub unsafe fn bytes_mut(&mut self, offset: usize, length: usize) -> &mut [u8] {
        // SAFETY: they are in bounds, and the caller knows that they are ours alone.
        unsafe { slice::from_raw_parts_mut(self.pointer(offset, length), length) }
    }
}

impl Drop for SharedMmap {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the mapping any more.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.length) };
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn a_mapping_is_shared_and_gives_only_aligned_words_inside_it() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(64).unwrap();
        let map = |access| SharedMmap::new(&file, 0, 64, access).unwrap();
        let (writer, reader) = (map(MmapAccess::ReadWrite), map(MmapAccess::Read));
        writer.u8(57).store(1, Relaxed);
        let read = |at| catch_unwind(|| reader.u64(at).load(Relaxed)).ok();
        assert_eq!([56, 52, 64].map(read), [Some(256), None, None]);
    }
}
