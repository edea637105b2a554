//! Builds a file's table for the unwinder in the kernel, from its `.eh_frame`.

mod cfi_rules;
mod gaps;
mod headers;
mod rows;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use collector_ebpf::python::PythonInterpreter;
use collector_ebpf::unwind::StackEnd;
use collector_ebpf::unwind::table::{FrameRule, TableBlock, TableHeader};
use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, LittleEndian};
use gimli::{UnwindContext, UnwindSection};
use object::read::elf::ProgramHeader;
use object::{LittleEndian as LE, ReadRef, elf};
use zerocopy::{FromZeros, transmute, transmute_mut, transmute_ref};

use self::cfi_rules::RowRule;
use self::headers::ElfHeaders;
use self::rows::TableRows;
use super::elf::Machine;

/// The largest `.eh_frame` that is read. Chromium's is a quarter of it.
const LARGEST_EH_FRAME: u64 = 128 << 20;
/// A CIE's instructions run again for each of its FDEs. Real ones take a few bytes.
const LARGEST_CIE: usize = 1024;
/// A table is damaged if more than one FDE in this many cannot be read.
const FDES_PER_FAULT: usize = 100;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

/// The blocks of the BPF array that `collector_ebpf::unwind::table` describes.
pub struct UnwindTable {
    pub blocks: Vec<TableBlock>,
}

impl UnwindTable {
    /// One rule for a whole file.
    fn uniform(rule: FrameRule) -> Self {
        TableRows::starting_with(rule).finish(TableHeader::new_zeroed())
    }

    /// Ends every stack that reaches its file.
    pub fn damaged() -> Self {
        Self::uniform(FrameRule::ending(StackEnd::DamagedTable))
    }

    /// For a mapped file that is no program of this machine's.
    pub fn by_frame_pointers() -> Self {
        Self::uniform(FrameRule::FRAME_POINTER)
    }

    /// The rule that the kernel finds for the code at `offset` of the file.
    pub fn rule(&self, offset: u32) -> Option<&FrameRule> {
        let block = |index| self.blocks.get(index as usize);
        collector_ebpf::unwind::table::find_rule(transmute_ref!(block(0)?), block, offset, |word| {
            word
        })
    }

    /// Has the kernel add Python's frames to the stacks that pass through this file.
    pub fn set_python(&mut self, interpreter: PythonInterpreter) {
        let header: &mut TableHeader = transmute_mut!(&mut self.blocks[0]);
        header.python = interpreter;
    }

    fn set_header(&mut self, header: TableHeader) {
        self.blocks[0] = transmute!(header);
    }
}

/// An executable `PT_LOAD`.
#[derive(Hash)]
struct CodeSegment {
    addresses: Range<u64>,
    offset: u64,
}

impl CodeSegment {
    fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.addresses.start)
    }
}

/// An ELF file, of which only the headers have been read.
pub struct UnwindSource<'a, R: ReadRef<'a>> {
    file: ElfHeaders<'a, R>,
    /// In the order of their offsets, all of which fit in 32 bits.
    code: Vec<CodeSegment>,
}

/// Code that one FDE covers, or a PLT that none does.
struct CodeRange {
    addresses: Range<u64>,
    fde: Option<gimli::EhFrameOffset>,
}

impl<'a, R: ReadRef<'a>> UnwindSource<'a, R> {
    /// Gives `None` unless `data` is a 64-bit ELF file for x86-64 or arm64.
    pub fn parse(data: R) -> Option<Self> {
        let file = ElfHeaders::parse(data)?;
        let code = file.segments.iter().filter_map(|header| {
            let (start, (offset, size)) = (header.p_vaddr(LE), header.file_range(LE));
            let addresses = start..start.checked_add(size)?;
            let is_code = header.p_type(LE) == elf::PT_LOAD && header.p_flags(LE) & elf::PF_X != 0;
            (is_code && offset.checked_add(size)? < u32::MAX.into())
                .then_some(CodeSegment { addresses, offset })
        });
        let mut code = Vec::from_iter(code.take(16));
        code.sort_by_key(|segment| segment.offset);
        Some(Self { file, code })
    }

    /// Equal for two copies of one build. The build id alone is whatever the file claims.
    pub fn identity(&self, hasher: &RandomState) -> u64 {
        hasher.hash_one((self.file.notes(), &self.code, self.eh_frame().ok()))
    }

    /// The address and the bytes of `.eh_frame`, which are empty if there is none.
    fn eh_frame(&self) -> Result<(u64, &'a [u8])> {
        let (address, (offset, size)) = (self.file.place_of(".eh_frame"))
            .or_else(|| self.eh_frame_by_program_header())
            .unwrap_or_default();
        ensure!(
            size <= LARGEST_EH_FRAME,
            "its .eh_frame is larger than {} MiB",
            LARGEST_EH_FRAME >> 20
        );
        let bytes = self.file.data.read_bytes_at(offset, size).ok();
        Ok((
            address,
            bytes.context("its .eh_frame lies outside the file")?,
        ))
    }

    /// For a file without section headers. The section reaches no further than its segment.
    fn eh_frame_by_program_header(&self) -> Option<(u64, (u64, u64))> {
        let headers = self.file.segments;
        let index = (headers.iter()).find(|header| header.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
        let bytes = self.file.data.read_bytes_at(index.p_offset(LE), 12).ok()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.p_vaddr(LE));
        let parsed = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?;
        let address = parsed.eh_frame_ptr().direct().ok()?;
        let mut loaded = (headers.iter()).filter(|header| header.p_type(LE) == elf::PT_LOAD);
        loaded.find_map(|header| {
            let (skip, (offset, size)) = (
                address.checked_sub(header.p_vaddr(LE))?,
                header.file_range(LE),
            );
            Some((
                address,
                (offset.checked_add(skip)?, size.checked_sub(skip)?),
            ))
        })
    }

    /// Fails if `.eh_frame` is damaged, or if the table would take more than `most_bytes`.
    pub fn build(&self, most_bytes: usize) -> Result<UnwindTable> {
        let (address, bytes) = self.eh_frame()?;
        let mut section = EhFrame::new(bytes, LittleEndian);
        section.set_address_size(8);
        if self.file.machine == Machine::Arm64 {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        let bases = BaseAddresses::default().set_eh_frame(address);
        let (ranges, mut faults) = self.code_ranges(&section, &bases)?;

        let mut rows = TableRows::starting_with(FrameRule::ending(StackEnd::NoCfi));
        let (mut context, mut gaps) = (UnwindContext::new(), gaps::GapReader::new(self));
        for segment in &self.code {
            let mut covered = segment.addresses.start;
            for CodeRange { addresses, fde } in &ranges {
                if addresses.start < covered || addresses.end > segment.addresses.end {
                    continue;
                }
                gaps.add_gap(segment, covered..addresses.start, &mut rows);
                covered = addresses.end;
                let Some(offset) = *fde else {
                    gaps.add_plt(segment, addresses.clone(), &mut rows);
                    continue;
                };
                let fde = section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset)?;
                let table = fde.rows(&section, &bases, &mut context);
                if table
                    .and_then(|table| self.add_fde(&fde, &section, table, segment, &mut rows))
                    .is_err()
                {
                    faults += 1;
                    let start = segment.offset_of(addresses.start);
                    rows.replace_from(start, FrameRule::ending(StackEnd::UnsupportedCfi));
                }
                ensure!(
                    rows.bytes() <= most_bytes,
                    "its unwind table is larger than all of --unwind-memory; raise that"
                );
            }
            gaps.add_gap(segment, covered..segment.addresses.end, &mut rows);
        }
        ensure!(
            faults * FDES_PER_FAULT <= ranges.len(),
            "its .eh_frame is damaged: {faults} of its entries cannot be read"
        );
        Ok(rows.finish(TableHeader::new_zeroed()))
    }

    /// In the order of their addresses, and how many FDEs are faulty.
    fn code_ranges(
        &self,
        section: &EhFrame<Bytes<'a>>,
        bases: &BaseAddresses,
    ) -> Result<(Vec<CodeRange>, usize)> {
        let (mut entries, mut ranges, mut faults) = (section.entries(bases), Vec::new(), 0);
        while let Some(entry) = entries.next().context("its .eh_frame is damaged")? {
            let CieOrFde::Fde(partial) = entry else {
                continue;
            };
            let is_sound = |fde: &Fde| {
                let holds = |segment: &CodeSegment| {
                    let room = segment.addresses.end.saturating_sub(fde.initial_address());
                    segment.addresses.contains(&fde.initial_address()) && fde.len() <= room
                };
                fde.cie().entry_len() <= LARGEST_CIE && self.code.iter().any(holds)
            };
            match partial.parse(EhFrame::cie_from_offset) {
                // What a linker leaves of a function that it has dropped.
                Ok(fde) if fde.len() == 0 || fde.initial_address() == 0 => {}
                Ok(fde) if is_sound(&fde) => ranges.push(CodeRange {
                    addresses: fde.initial_address()..fde.end_address(),
                    fde: Some(fde.offset().into()),
                }),
                _ => faults += 1,
            }
        }
        for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
            if let Some(addresses) = self.file.addresses_of(name)
                && !(ranges.iter()).any(|range| addresses.contains(&range.addresses.start))
            {
                ranges.push(CodeRange {
                    addresses,
                    fde: None,
                });
            }
        }
        ranges.sort_unstable_by_key(|range| range.addresses.start);
        Ok((ranges, faults))
    }

    fn add_fde(
        &self,
        fde: &Fde<'a>,
        section: &EhFrame<Bytes<'a>>,
        mut table: gimli::UnwindTable<Bytes<'a>>,
        segment: &CodeSegment,
        rows: &mut TableRows,
    ) -> gimli::Result<()> {
        while let Some(row) = table.next_row()? {
            let (start, end) = (
                row.start_address(),
                row.end_address().min(fde.end_address()),
            );
            if start < fde.initial_address() || start >= end {
                continue;
            }
            match cfi_rules::of_row(self.file.machine, section, fde.cie(), row) {
                RowRule::One(rule) => rows.push(segment.offset_of(start), rule),
                RowRule::LazyPlt { pushed_at } => {
                    gaps::add_lazy_plt(segment, start..end, pushed_at, rows);
                }
            }
        }
        Ok(())
    }
}
