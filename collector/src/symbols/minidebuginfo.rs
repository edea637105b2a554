//! MiniDebugInfo: the symbols that `.dynsym` lacks, as an xz-compressed ELF file in the section
//! `.gnu_debugdata`. Fedora and RHEL leave it in every binary that they strip.

use std::fs::File;
use std::io::{self, Cursor, Read};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use object::{Object, ObjectSection};
use rustix::fs::{MemfdFlags, memfd_create};
use xz4rust::XzReader;

use super::elf::Elf;

/// Several times the symbols of a web browser.
const MAX_SIZE: u64 = 512 << 20;

/// The file inside `binary`, if it has one that can be read. Its users know `binary` as `path`.
pub fn open(binary: &Elf, path: &str) -> Option<Elf> {
    unpack(binary)
        .inspect_err(|error| log::warn!("cannot read the .gnu_debugdata of {path}: {error:#}"))
        .ok()?
}

fn unpack(binary: &Elf) -> Result<Option<Elf>> {
    let packed = binary.with(|parsed| {
        let section = parsed.section_by_name(".gnu_debugdata")?;
        Some(section.data().map(<[u8]>::to_vec))
    })?;
    let Some(packed) = packed.transpose()? else {
        return Ok(None);
    };
    let mut file = File::from(memfd_create("minidebuginfo", MemfdFlags::CLOEXEC)?);
    let mut unpacked = XzReader::new(Cursor::new(packed)).take(MAX_SIZE);
    let size = io::copy(&mut unpacked, &mut file)?;
    ensure!(size < MAX_SIZE, "it exceeds {}", ByteSize(MAX_SIZE));
    Elf::from_anonymous(file).map(Some)
}
