//! The non-executable mappings of a program or library, which perf needs to unwind DWARF stacks.
//!
//! With libunwind, perf takes a file's lowest mapping for its load address, and reads `.eh_frame`
//! through the mapping that holds it. perf itself records them with `mmap_data`. That reports
//! every `mmap` and `brk` of the targets, and cannot be switched on in events that children have
//! already inherited. So we work them out from the file's program headers.

use std::fs::File;

use object::elf::{FileHeader32, FileHeader64, PF_R, PF_W, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};

use crate::perfdata::Mmap;

/// No linker makes this many. It bounds the records that one mapping can bring.
const MOST_SEGMENTS: usize = 16;

/// The pages of a `PT_LOAD` segment that come from the file.
#[derive(Clone, Copy, Debug)]
struct LoadSegment {
    address: u64,
    len: u64,
    offset: u64,
    prot: u32,
}

impl LoadSegment {
    fn is_code(&self) -> bool {
        self.prot & libc::PROT_EXEC as u32 != 0
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.address < other.address + other.len && other.address < self.address + self.len
    }
}

/// How a loader maps a file. It is empty for one that is not ELF.
#[derive(Default)]
pub struct LoadSegments(Vec<LoadSegment>);

impl LoadSegments {
    pub fn read(file: &File) -> Self {
        let data = ReadCache::new(file);
        let segments = loadable::<FileHeader64<Endianness>>(&data)
            .or_else(|| loadable::<FileHeader32<Endianness>>(&data));
        Self(segments.unwrap_or_default())
    }

    /// The data mappings that a loader makes along with `code`. There are none unless `code` is
    /// exactly one of the file's segments, since a program can also map any part of it by hand.
    pub fn around<'a>(&self, code: Mmap<'a>) -> impl Iterator<Item = Mmap<'a>> {
        let is_mapped = |segment: &&LoadSegment| {
            segment.is_code() && (segment.offset, segment.len) == (code.pgoff, code.len)
        };
        let bias = (self.0.iter().find(is_mapped)).map(|s| code.start.wrapping_sub(s.address));
        let is_data = |segment: &&LoadSegment| {
            !(self.0.iter()).any(|other| other.is_code() && other.overlaps(segment))
        };
        self.0.iter().filter(is_data).filter_map(move |segment| {
            Some(Mmap {
                start: bias?.wrapping_add(segment.address),
                len: segment.len,
                pgoff: segment.offset,
                prot: segment.prot,
                ..code
            })
        })
    }
}

fn loadable<Elf: FileHeader>(data: &ReadCache<&File>) -> Option<Vec<LoadSegment>> {
    let page = rustix::param::page_size() as u64;
    let header = Elf::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let headers = header.program_headers(endian, data).ok()?.iter();
    let loaded = headers.filter(|h| h.p_type(endian) == PT_LOAD && h.p_filesz(endian).into() > 0);
    let segment = |header: &Elf::ProgramHeader| {
        let (first, (offset, size)) = (header.p_vaddr(endian).into(), header.file_range(endian));
        let end = u64::checked_add(first, size)?.checked_next_multiple_of(page)?;
        let rights = [
            (PF_R, libc::PROT_READ),
            (PF_W, libc::PROT_WRITE),
            (PF_X, libc::PROT_EXEC),
        ];
        let granted = (rights.iter()).filter(|(flag, _)| header.p_flags(endian) & flag != 0);
        let address = first - first % page;
        Some(LoadSegment {
            address,
            len: end - address,
            offset: offset - offset % page,
            prot: granted.map(|&(_, prot)| prot as u32).sum(),
        })
    };
    loaded.take(MOST_SEGMENTS).map(segment).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;
    use crate::host::process::Procfs;

    #[test]
    fn they_are_where_the_kernel_has_them_and_a_mapping_by_hand_brings_none() {
        let path = std::env::current_exe().unwrap();
        let segments = LoadSegments::read(&File::open(&path).unwrap());
        let regions = Procfs("/proc".into()).regions(std::process::id(), libc::PROT_EXEC);
        let mut regions = regions.unwrap().into_iter();
        let code = regions.find(|region| region.path == path.as_os_str().as_bytes());
        let code = code.unwrap();
        let code = Mmap {
            start: code.start,
            len: code.end - code.start,
            pgoff: code.offset,
            ..Mmap::default()
        };
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(segments.around(code).count() > 0);
        for data in segments.around(code) {
            let start = format!("{:08x}-", data.start);
            let line = maps.lines().find(|line| line.starts_with(&start)).unwrap();
            assert!(line.contains(&format!("-p {:08x} ", data.pgoff)), "{line}");
        }
        assert_eq!(segments.around(Mmap { len: 4096, ..code }).count(), 0);
    }
}
