//! The two binaries that have no file: the running kernel and its vDSO.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::host::maps::{self, MapsEntry};
use crate::kernel::memory::write_own_memory;
use crate::perfdata::BuildId;

/// The names under which perf knows them.
pub const KERNEL: &str = "[kernel.kallsyms]";
pub const VDSO: &str = "[vdso]";

pub fn kernel_build_id(sysfs: &Path) -> Option<BuildId> {
    noted_build_id(&fs::read(sysfs.join("kernel/notes")).ok()?)
}

pub fn module_build_id(sysfs: &Path, module: &str) -> Option<BuildId> {
    let notes = sysfs.join(format!("module/{module}/notes/.note.gnu.build-id"));
    noted_build_id(&fs::read(notes).ok()?)
}

fn noted_build_id(mut notes: &[u8]) -> Option<BuildId> {
    loop {
        let (header, rest) = notes.split_at_checked(12)?;
        let word = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]);
        let (name_size, size) = (word(0) as usize, word(1) as usize);
        let (name, rest) = rest.split_at_checked(name_size.next_multiple_of(4))?;
        if name == b"GNU\0" && word(2) == object::elf::NT_GNU_BUILD_ID {
            return rest.get(..size).map(BuildId::new);
        }
        notes = rest.get(size.next_multiple_of(4)..)?;
    }
}

/// Where this process has its vDSO.
pub fn vdso_addresses() -> Result<Range<u64>> {
    let text = fs::read("/proc/self/maps")?;
    let vdso = maps::parse(&text, libc::PROT_EXEC).find(|entry| entry.path == VDSO.as_bytes());
    let MapsEntry { start, end, .. } = vdso.context("this process has no vDSO")?;
    Ok(start..end)
}

/// A copy of this process's vDSO, which every 64-bit process under this kernel shares.
pub fn vdso() -> Result<File> {
    let copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    write_own_memory(&copy, vdso_addresses()?)?;
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_build_id_is_found_among_other_notes() {
        let xen = b"\x04\0\0\0\x01\0\0\0\x03\0\0\0Xen\0x\0\0\0";
        let gnu = b"\x04\0\0\0\x02\0\0\0\x03\0\0\0GNU\0\xab\xcd\0\0";
        let id = noted_build_id(&[&xen[..], gnu].concat());
        assert_eq!(id.unwrap().to_string(), "abcd");
        assert_eq!(noted_build_id(xen), None);
    }
}
