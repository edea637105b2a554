//! Where a file's functions start and end, and where its PLT stubs lead.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use addr2line::gimli::{self, CfaRule, EhFrame, EndianSlice, LittleEndian};
use anyhow::Result;
use object::elf::STT_FUNC;

use super::branches::{self, BranchKind, Branches};
use super::functions::is_cold;
use super::image::{GotEntry, ProbeElf};
use crate::symbols::{Machine, fdes};

type UnwindEntry<'a> = gimli::FrameDescriptionEntry<EndianSlice<'a, LittleEndian>>;

/// No PLT stub is longer, and no padding between functions.
const LONGEST_STUB: u64 = 24;
const LONGEST_PADDING: u64 = 64;

/// All is by link-time address.
pub struct CodeMap<'i, 'a> {
    pub image: &'i ProbeElf<'a>,
    /// The end and the name of each function symbol that has a size, by its start.
    symbols: BTreeMap<u64, (u64, &'a str)>,
    eh_frame: EhFrame<EndianSlice<'a, LittleEndian>>,
    bases: gimli::BaseAddresses,
    /// In the order of `.eh_frame`.
    unwind_entries: Vec<UnwindEntry<'a>>,
    /// The index of each of those, by its start.
    unwind_index: BTreeMap<u64, usize>,
    plt: Vec<Range<u64>>,
    pub got: HashMap<u64, GotEntry<'a>>,
    /// Whether it has C++ or Rust code, through which exceptions and panics unwind.
    pub unwinds: bool,
    has_go: bool,
}

impl<'i, 'a> CodeMap<'i, 'a> {
    pub fn read(image: &'i ProbeElf<'a>) -> Result<Self> {
        let mut symbols = BTreeMap::new();
        for symbol in image.symbols()? {
            if symbol.kind == STT_FUNC && symbol.size > 0 {
                let extent = (symbol.address.saturating_add(symbol.size), symbol.name);
                let longest = symbols.entry(symbol.address).or_insert(extent);
                *longest = extent.max(*longest);
            }
        }
        let mut eh_frame = EhFrame::new(image.section_data(".eh_frame")?, LittleEndian);
        eh_frame.set_address_size(8);
        if Machine::NATIVE == Machine::Arm64 {
            eh_frame.set_vendor(gimli::Vendor::AArch64);
        }
        let base = image.section_range(".eh_frame").unwrap_or_default().start;
        let bases = gimli::BaseAddresses::default().set_eh_frame(base);
        let unwind_entries = Vec::from_iter(fdes(&eh_frame, &bases));
        let starts = unwind_entries.iter().map(UnwindEntry::initial_address);
        let got = image.got()?;
        let imported = got.values().map(|entry| entry.name);
        let mut names = symbols.values().map(|&(_, name)| name).chain(imported);
        let unwinding = ["_Z", "_R", "__cxa_throw", "__gxx_personality"];
        let plt = [".plt", ".plt.sec", ".plt.got", ".iplt"];
        Ok(Self {
            unwinds: names.any(|name| unwinding.iter().any(|start| name.starts_with(start))),
            unwind_index: starts.zip(0..).collect(),
            plt: Vec::from_iter(plt.iter().filter_map(|name| image.section_range(name))),
            has_go: image.has_go(),
            image,
            symbols,
            eh_frame,
            bases,
            unwind_entries,
            got,
        })
    }

    fn symbol(&self, address: u64) -> Option<(Range<u64>, &'a str)> {
        let (&start, &(end, name)) = self.symbols.range(..=address).next_back()?;
        (address < end).then_some((start..end, name))
    }

    fn unwind_entry(&self, address: u64) -> Option<(usize, &UnwindEntry<'a>)> {
        let (_, &index) = self.unwind_index.range(..=address).next_back()?;
        Some((index, &self.unwind_entries[index])).filter(|(_, entry)| entry.contains(address))
    }

    /// The function, or the cold part, that holds `address`.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        let unwound = || self.unwind_entry(address).map(|(_, entry)| extent(entry));
        self.symbol(address)
            .map(|(range, _)| range)
            .or_else(unwound)
    }

    /// The function that code runs into from `end`.
    pub fn function_after(&self, end: u64) -> Option<Range<u64>> {
        (end..end.saturating_add(LONGEST_PADDING)).find_map(|address| self.function(address))
    }

    /// The cold part of the function at `start`, which a jump table or an exception may be the only
    /// way into. Its unwind entry follows the function's. Without symbols, that is a `guess`.
    pub fn cold_part(&self, start: u64, guess: bool) -> Option<Range<u64>> {
        let next = extent(self.unwind_entries.get(self.unwind_entry(start)?.0 + 1)?);
        match self.symbol(next.start) {
            Some((range, name)) => is_cold(name).then_some(range),
            None => (guess && next.start < start).then_some(next),
        }
    }

    /// Go's own functions have a package in their names, and are not in `.eh_frame` as cgo's are.
    pub fn is_go(&self, address: u64) -> bool {
        let has_package = |(_, name): (_, &str)| name.contains('.');
        self.has_go
            && self.unwind_entry(address).is_none()
            && self.symbol(address).is_none_or(has_package)
    }

    /// Whether the stack at `address` is as it was at its function's entry, if `.eh_frame` says.
    pub fn is_frameless(&self, address: u64) -> Option<bool> {
        let (_, entry) = self.unwind_entry(address)?;
        let mut context = gimli::UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.eh_frame, &self.bases, &mut context, address);
        let (register, offset) = match Machine::NATIVE {
            Machine::X86_64 => (gimli::X86_64::RSP, 8),
            Machine::Arm64 => (gimli::AArch64::SP, 0),
        };
        Some(*row.ok()?.cfa() == CfaRule::RegisterAndOffset { register, offset })
    }

    pub fn branches(&self, code: &Range<u64>) -> Result<Branches, &'static str> {
        let bytes = self.image.bytes_at(code.start, code.end - code.start);
        let bytes = bytes.ok_or("has code that is not in the file")?;
        branches::decode(Machine::NATIVE, code.start, bytes)
    }

    /// If a PLT stub starts at `address`: where its jump is, and the GOT slot that this goes through.
    pub fn stub(&self, address: u64) -> Option<(u64, u64)> {
        let plt = self.plt.iter().find(|plt| plt.contains(&address))?;
        let mut ends = address..=plt.end.min(address.saturating_add(LONGEST_STUB));
        ends.find_map(
            |end| match *self.branches(&(address..end)).ok()?.found.first()? {
                (at, BranchKind::ThroughSlot(slot)) => Some((at, slot)),
                _ => None,
            },
        )
    }
}

fn extent(entry: &UnwindEntry) -> Range<u64> {
    entry.initial_address()..entry.initial_address().saturating_add(entry.len())
}
