//! System calls that carry a string, or any number.

use std::fs::File;
use std::path::Path;

pub fn open(path: &Path, count: u64) {
    for _ in 0..count {
        drop(File::open(path));
    }
}

/// It fails with `EBADF`.
pub fn seek(offset: i64) {
    // SAFETY: it takes no pointer.
    unsafe { libc::lseek(-1, offset, libc::SEEK_SET) };
}
