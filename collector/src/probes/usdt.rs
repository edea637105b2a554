//! USDT probes, from the notes that `<sys/sdt.h>` leaves in a file.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use object::LittleEndian as LE;
use object::elf::{PF_W, PF_X};
use object::read::elf::SectionHeader;

use super::image::{ElfSymbol, ProbeElf};
use super::operand::{self, OperandContext};
use super::{
    MAX_ARGUMENTS, Probe, ProbeArgument, ProbeLocation, ProbeSite, ProbedFile, UsdtSemaphore,
    cpython, identifier,
};
use crate::kernel::probe::optimizes_nop10;
use crate::symbols::Machine;
use crate::text::printable;

const NT_STAPSDT: u32 = 3;
/// x86-64's `nop`, and then its `cs nopw 0(%rax,%rax,1)`.
const NOP_AND_NOP10: &[u8] = b"\x90\x66\x2e\x0f\x1f\x84\0\0\0\0\0";

/// One site, as the linker saw it.
struct UsdtNote<'a> {
    address: u64,
    /// Where `.stapsdt.base` was. If that has moved since, as by prelinking, so has the rest.
    base: u64,
    semaphore: u64,
    provider: &'a [u8],
    name: &'a [u8],
    arguments: &'a [u8],
}

impl<'a> UsdtNote<'a> {
    fn parse(description: &'a [u8]) -> Option<Self> {
        let (address, rest) = description.split_first_chunk()?;
        let (base, rest) = rest.split_first_chunk()?;
        let (semaphore, rest) = rest.split_first_chunk()?;
        let mut strings = rest.split(|&byte| byte == 0);
        Some(Self {
            address: u64::from_le_bytes(*address),
            base: u64::from_le_bytes(*base),
            semaphore: u64::from_le_bytes(*semaphore),
            provider: strings.next()?,
            name: strings.next()?,
            arguments: strings.next().unwrap_or_default(),
        })
    }
}

/// The file's USDT probes, sorted by name.
pub fn probes(binary: &ProbedFile) -> Result<Vec<Probe>> {
    binary.inspect(|image| {
        let symbols = LazyCell::new(|| image.symbols().unwrap_or_default());
        let symbol = |name: &str| only_address(&symbols, name);
        let mut sites: BTreeMap<_, Vec<ProbeSite>> = BTreeMap::new();
        for description in image.notes("stapsdt", NT_STAPSDT)? {
            let note = UsdtNote::parse(description).context("a probe's note is cut short")?;
            if let Some(site) = site(image, &note, &symbol) {
                let name = (printable(note.provider), printable(note.name));
                sites.entry(name).or_default().push(site);
            }
        }
        let probes = sites.into_iter().map(|((provider, name), mut sites)| {
            // Folding identical code leaves several notes on one instruction.
            sites.sort_by_key(|site| site.location.clone());
            sites.dedup_by(|a, b| a.location == b.location);
            Probe {
                event: format!("sdt_{}:{}", identifier(&provider), identifier(&name)),
                name: format!("{provider}:{name}"),
                sites,
            }
        });
        let mut probes: Vec<Probe> = probes.collect();
        cpython::mend(image, &mut probes);
        Ok(probes)
    })
}

/// The site of a note, unless the linker dropped its code.
fn site(
    image: &ProbeElf,
    note: &UsdtNote,
    symbol: &dyn Fn(&str) -> Result<u64>,
) -> Option<ProbeSite> {
    let moved = match image.section(".stapsdt.base") {
        Some(section) if note.base != 0 => section.sh_addr(LE).wrapping_sub(note.base),
        _ => 0,
    };
    let address = note.address.wrapping_add(moved);
    let offset = image.offset(address, PF_X).filter(|_| note.address != 0)?;
    let skip = u64::from(has_nop10(image, offset) && optimizes_nop10());
    let (address, offset) = (address.wrapping_add(skip), offset + skip);
    let semaphore = image.offset(note.semaphore.wrapping_add(moved), PF_W);
    let semaphore = semaphore.filter(|_| note.semaphore != 0);
    let place = OperandContext {
        arch: Machine::NATIVE,
        address,
        symbol,
    };
    let arguments = printable(note.arguments);
    let arguments = operand::split(&arguments).take(MAX_ARGUMENTS).zip(1..);
    Some(ProbeSite {
        location: ProbeLocation::File {
            offset,
            semaphore: semaphore.map(|offset| UsdtSemaphore {
                offset,
                distance: note.semaphore.wrapping_add(moved).wrapping_sub(address),
                shadowed: image.writable_views(offset) > 1,
            }),
        },
        arguments: arguments
            .map(|(text, number)| ProbeArgument {
                name: format!("arg{number}"),
                text: text.to_owned(),
                operand: operand::parse(text, &place).map_err(|error| error.to_string()),
            })
            .collect(),
        is_entry: false,
        call: None,
        only_for_semaphore: None,
        semaphore_out_of_reach: note.semaphore != 0 && semaphore.is_none(),
    })
}

/// Whether a ten-byte nop follows the site's own. The kernel refuses one that crosses a page.
fn has_nop10(image: &ProbeElf, offset: u64) -> bool {
    let page = |offset: u64| offset / rustix::param::page_size() as u64;
    image.holds(offset, NOP_AND_NOP10) && page(offset + 1) == page(offset + 10)
}

fn only_address(symbols: &[ElfSymbol], name: &str) -> Result<u64> {
    let named = symbols.iter().filter(|symbol| symbol.name == name);
    match named.map(|symbol| symbol.address).all_equal_value() {
        Ok(address) => Ok(address),
        Err(None) => bail!("the file has no symbol {name}; it may be stripped"),
        Err(Some(_)) => bail!("several symbols are called {name}"),
    }
}

#[cfg(test)]
mod tests {
    use object::elf;
    use proptest::prelude::*;

    use super::super::functions::FunctionTable;
    use super::super::lttng::LttngTracepoints;
    use super::*;
    use crate::perfdata::testing::seeded;

    /// Little-endian fields, each as its value and its width.
    fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
        let bytes = |&(value, width): &(u64, usize)| value.to_le_bytes().into_iter().take(width);
        fields.iter().flat_map(bytes).collect()
    }

    fn note(address: u64, semaphore: u64, strings: &str) -> Vec<u8> {
        let size = 24 + strings.len() as u64;
        let mut note = fields(&[(8, 4), (size, 4), (NT_STAPSDT.into(), 4)]);
        note.extend(b"stapsdt\0");
        note.extend(fields(&[(address, 8), (0x1_0000, 8), (semaphore, 8)]));
        note.extend(strings.bytes());
        note.resize(note.len().next_multiple_of(4), 0);
        note
    }

    /// A library that was linked at 0x10000 and moved to 0x50000 since. Its code is at offset
    /// 0x100, and its two writable segments share a page.
    fn library() -> Vec<u8> {
        let notes = [
            note(0x1_0020, 0x2_0004, "app\0hit\0-4@nowhere 8@\0"),
            note(0x1_0010, 0, "app\0hit\0\0"),
            note(0, 0, "app\0discarded\0\0"),
        ];
        let (notes, names) = (notes.concat(), b"\0.stapsdt.base\0");
        let load = |flags: u32, offset, address| {
            let place = [offset, address, address, 0x40, 0x40, 0x1000].map(|value| (value, 8));
            [fields(&[(1, 4), (flags.into(), 4)]), fields(&place)].concat()
        };
        let section = |name, kind: u32, address, offset, size: usize| {
            let place = [0, address, offset, size as u64, 0, 4, 0].map(|value| (value, 8));
            [fields(&[(name, 4), (kind.into(), 4)]), fields(&place)].concat()
        };
        let machine = Machine::NATIVE.elf_machine().into();
        let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        file.extend(fields(&[
            (3, 2),
            (machine, 2),
            (1, 4),
            (0, 8),
            (64, 8),
            (0x200, 8),
            (0, 4),
        ]));
        file.extend(fields(&[64, 56, 3, 64, 4, 3].map(|value| (value, 2))));
        file.extend(load(PF_X, 0x100, 0x5_0000));
        file.extend(load(PF_W, 0x140, 0x5_8000));
        file.extend(load(PF_W, 0x180, 0x6_0000));
        file.resize(0x240, 0);
        file.extend(section(1, elf::SHT_PROGBITS, 0x5_0000, 0x100, 1));
        file.extend(section(0, elf::SHT_NOTE, 0, 0x310, notes.len()));
        file.extend(section(0, elf::SHT_STRTAB, 0, 0x300, names.len()));
        file.extend(names);
        file.resize(0x310, 0);
        file.extend(notes);
        file
    }

    fn open(bytes: &[u8]) -> Result<ProbedFile> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        ProbedFile::open(file.path())
    }

    #[test]
    fn addresses_follow_the_base_section_and_the_program_headers() {
        let probes = probes(&open(&library()).unwrap()).unwrap();
        let [probe] = &probes[..] else {
            panic!("{probes:?}")
        };
        assert_eq!((&*probe.name, &*probe.event), ("app:hit", "sdt_app:hit"));
        let semaphore = UsdtSemaphore {
            offset: 0x184,
            distance: 0xffe4,
            shadowed: true,
        };
        let expected = [(0x110, None), (0x120, Some(semaphore))];
        let expected =
            expected.map(|(offset, semaphore)| ProbeLocation::File { offset, semaphore });
        assert!(probe.sites.iter().map(|site| &site.location).eq(&expected));
        let undecoded = probe.sites[1]
            .arguments
            .iter()
            .filter(|a| a.operand.is_err());
        assert_eq!(undecoded.count(), 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

        #[test]
        fn a_damaged_file_gives_an_error_or_sites_inside_it(
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..12),
        ) {
            let mut bytes = library();
            for (index, byte) in damage {
                *index.get_mut(&mut bytes) = byte;
            }
            let Ok(binary) = open(&bytes) else { return Ok(()) };
            drop((LttngTracepoints::read(&binary), FunctionTable::of_file(&binary)));
            for site in probes(&binary).unwrap_or_default().iter().flat_map(|p| &p.sites) {
                let size = bytes.len() as u64;
                let inside = matches!(site.location, ProbeLocation::File { offset, .. } if offset < size);
                prop_assert!(inside);
            }
        }
    }
}
