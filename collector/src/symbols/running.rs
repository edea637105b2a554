//! The two binaries that have no file: the running kernel and its vDSO.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use object::LittleEndian as LE;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;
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

fn noted_build_id(notes: &[u8]) -> Option<BuildId> {
    let notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, notes).ok()?;
    let mut gnu = notes.flatten().filter(|note| note.name() == ELF_NOTE_GNU);
    let note = gnu.find(|note| note.n_type(LE) == NT_GNU_BUILD_ID)?;
    Some(BuildId::new(note.desc()))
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
