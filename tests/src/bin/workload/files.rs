//! System calls that carry a string.

use std::fs::File;
use std::path::Path;

pub fn open(path: &Path, count: u64) {
    for _ in 0..count {
        drop(File::open(path));
    }
}
