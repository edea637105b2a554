//! Changes two distant places of a file in one system call, which no SIGKILL can split.
//!
//! No call writes to two offsets. But `preadv` scatters into memory, and that memory can be a shared
//! mapping of the file. Only the kernel touches it, so a truncated file gives an error, not SIGBUS.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::mm::{Advice, madvise};

use super::memory::{MmapAccess, SharedMmap};

/// Maps the pages that hold `range` of `file` for writing, and says where the range is in them.
fn map(file: &File, range: &Range<u64>) -> io::Result<(SharedMmap, libc::iovec)> {
    let lead = range.start as usize % rustix::param::page_size();
    let (start, len) = (
        range.start as usize - lead,
        (range.end - range.start) as usize,
    );
    let pages = SharedMmap::new(file, start, lead + len, MmapAccess::ReadWrite)?;
    let first = pages.pointer::<u8>(0, lead + len);
    // A page fault can fail or be killed, so the faults are taken before anything changes.
    // SAFETY: the pages are ours, and their contents stay as they are.
    unsafe { madvise(first.cast(), lead + len, Advice::LinuxPopulateWrite)? };
    let range = libc::iovec {
        iov_base: first.wrapping_add(lead).cast(),
        iov_len: len,
    };
    Ok((pages, range))
}

/// Fills `targets`, in order, with the bytes of `file` that start at `source`.
///
/// It fails where the file cannot be mapped for writing, as on some FUSE file systems.
pub fn copy_within(file: &File, source: u64, targets: [Range<u64>; 2]) -> io::Result<()> {
    let windows = [map(file, &targets[0])?, map(file, &targets[1])?];
    let ranges = windows.each_ref().map(|&(_, range)| range);
    // SAFETY: both ranges lie in mappings that outlive the call and that Rust never reads.
    let copied =
        unsafe { libc::preadv(file.as_raw_fd(), ranges.as_ptr(), 2, source as libc::off_t) };
    match usize::try_from(copied) {
        Ok(len) if len == ranges[0].iov_len + ranges[1].iov_len => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn both_targets_change_or_neither() {
        let (file, mut bytes) = (tempfile::tempfile().unwrap(), vec![0; 70_000]);
        bytes[100..106].copy_from_slice(b"abcdef");
        file.write_all_at(&bytes, 0).unwrap();
        let contents = || {
            let mut found = vec![0; 70_000];
            file.read_exact_at(&mut found, 0).map(|()| found).unwrap()
        };
        assert!(copy_within(&file, 100, [0..2, 1 << 20..(1 << 20) + 4]).is_err());
        assert!(contents() == bytes);

        copy_within(&file, 100, [65_534..65_538, 0..2]).unwrap();
        bytes[65_534..65_538].copy_from_slice(b"abcd");
        bytes[..2].copy_from_slice(b"ef");
        assert!(contents() == bytes);
    }
}
