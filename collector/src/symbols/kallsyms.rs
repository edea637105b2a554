//! Turns a kallsyms list into symbol tables: one for the kernel image and one for each module.

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::table::{SymbolBinding, SymbolExtent, SymbolTableBuilder};
use crate::host::kallsyms::{self, KallsymsLine};

const PAGE: u64 = 4096;
/// No gap inside one image is this wide, so the symbol before such a gap is the last of its part.
const MAX_SYMBOL: u64 = 16 << 20;
/// They mark where code ends, and name none.
const END_MARKS: [&[u8]; 2] = [b"_etext", b"_einittext"];

/// The symbols of the kernel image or of one module.
#[derive(Default)]
pub struct KallsymsPart {
    /// The address, the type letter and where the name is in the text.
    symbols: Vec<(u64, u8, std::ops::Range<usize>)>,
}

pub struct Kallsyms {
    text: Vec<u8>,
    /// Those of all parts, in order. No symbol reaches past the next.
    addresses: Vec<u64>,
    image: KallsymsPart,
    /// By name, in brackets.
    modules: FxHashMap<Vec<u8>, KallsymsPart>,
}

impl Kallsyms {
    pub fn parse(text: Vec<u8>) -> Result<Self> {
        let mut image = KallsymsPart::default();
        let mut modules: FxHashMap<Vec<u8>, KallsymsPart> = FxHashMap::default();
        for line in kallsyms::parse(&text).filter(is_wanted) {
            let start = line.name.as_ptr().addr() - text.as_ptr().addr();
            let part = match line.module {
                [] => &mut image,
                module => modules.entry(module.to_vec()).or_default(),
            };
            let name = start..start + line.name.len();
            part.symbols.push((line.address, line.kind, name));
        }
        ensure!(
            !image.symbols.is_empty(),
            "it shows this user no addresses (kernel.kptr_restrict); read as root, as in \
             `sudo perfsieve report`, or with CAP_SYSLOG"
        );
        let symbols = [&image]
            .into_iter()
            .chain(modules.values())
            .flat_map(|part| &part.symbols);
        let mut addresses = Vec::from_iter(symbols.map(|&(address, ..)| address));
        addresses.sort();
        Ok(Self {
            text,
            addresses,
            image,
            modules,
        })
    }

    pub fn shows_addresses(text: &[u8]) -> bool {
        kallsyms::parse(text).any(|line| is_wanted(&line))
    }

    /// The address of a symbol of the image.
    pub fn address_of(&self, wanted: &[u8]) -> Option<u64> {
        let mut symbols = self.image.symbols.iter();
        let found = symbols.find(|(_, _, name)| self.text[name.clone()] == *wanted);
        found.map(|&(address, ..)| address)
    }

    /// The image's symbols, moved by `shift`.
    pub fn image(&self, shift: u64) -> SymbolTableBuilder {
        self.builder(&self.image, shift)
    }

    /// The symbols of `[name]`, provided that its code starts in the page at `start`. Modules move
    /// independently, so a list from another boot says nothing about them.
    pub fn module(&self, name: &[u8], start: u64) -> Option<SymbolTableBuilder> {
        let part = self.modules.get(name)?;
        let at_start = |&(address, kind, _): &(u64, u8, _)| {
            kind.eq_ignore_ascii_case(&b't') && address.wrapping_sub(start) < PAGE
        };
        (part.symbols.iter().any(at_start)).then(|| self.builder(part, 0))
    }

    fn builder(&self, part: &KallsymsPart, shift: u64) -> SymbolTableBuilder {
        let mut builder = SymbolTableBuilder::default();
        let mut own = Vec::from_iter(part.symbols.iter().map(|&(address, ..)| address));
        own.sort();
        let (mut in_all, mut in_own) = (0, 0);
        for (address, kind, name) in &part.symbols {
            if !b"TtWwDdBb".contains(kind) || END_MARKS.contains(&&self.text[name.clone()]) {
                continue;
            }
            let size = match gap_after(*address, &self.addresses, &mut in_all) {
                gap if gap < MAX_SYMBOL && gap == gap_after(*address, &own, &mut in_own) => gap,
                gap => gap.min(2 * PAGE),
            };
            let address = address.wrapping_add(shift);
            let limit = address.saturating_add(size);
            let binding = match kind {
                b'W' => SymbolBinding::Weak,
                b'A'..=b'Z' => SymbolBinding::Global,
                _ => SymbolBinding::Local,
            };
            let name = &self.text[name.clone()];
            builder.add(name, address, SymbolExtent::Until(limit), binding);
        }
        builder
    }
}

/// The distance from `address` to the next of `sorted`, whose index is left in `last`. The kernel
/// lists its image in order, so that is nearly always just after the last one.
fn gap_after(address: u64, sorted: &[u64], last: &mut usize) -> u64 {
    *last = match sorted.get(*last..*last + 2) {
        Some(&[this, next]) if (this..next).contains(&address) => *last + 1,
        _ => sorted.partition_point(|&other| other <= address),
    };
    sorted.get(*last).map_or(u64::MAX, |next| next - address)
}

/// Code and data with a visible address, but not arm64's mapping symbols (`$x`, `$d`).
fn is_wanted(line: &KallsymsLine) -> bool {
    line.address != 0 && b"TtWwDdBbRr".contains(&line.kind) && !line.name.starts_with(b"$")
}

#[cfg(test)]
mod tests {
    use super::super::demangle::NameStyle;
    use super::*;

    const TEXT: &str = "ffffffff81000000 T _text\r\nffffffff81000000 T startup\n\n\
        ffffffff81000100 t second\nffffffff81000180 r constant\n\
        ffffffffc0001040 t xfs_b\t[xfs]\nffffffffc0001000 t xfs_a\t[xfs]";

    fn name_at(builder: SymbolTableBuilder, address: u64) -> Option<String> {
        let table = builder.finish(NameStyle::Mangled);
        table.find(address).map(|index| table.name(index).into())
    }

    #[test]
    fn the_image_moves_as_one_and_the_last_alias_names_an_address() {
        let list = Kallsyms::parse(TEXT.into()).unwrap();
        assert_eq!(list.address_of(b"_text"), Some(0xffff_ffff_8100_0000));
        let at = |address| name_at(list.image(0x1000), address);
        assert_eq!(at(0xffff_ffff_8100_1001).as_deref(), Some("startup"));
        assert_eq!(at(0xffff_ffff_8100_117f).as_deref(), Some("second"));
        assert_eq!(at(0xffff_ffff_8100_1190), None);
        assert_eq!(at(0xffff_ffff_c000_1000), None);
    }

    #[test]
    fn a_module_is_named_only_where_it_was_loaded() {
        let list = Kallsyms::parse(TEXT.into()).unwrap();
        let xfs = list.module(b"[xfs]", 0xffff_ffff_c000_1000).unwrap();
        assert_eq!(name_at(xfs, 0xffff_ffff_c000_1044).unwrap(), "xfs_b");
        assert!(list.module(b"[xfs]", 0xffff_ffff_c000_0000).is_none());
    }

    #[test]
    fn no_symbol_reaches_past_the_text_or_into_another_module() {
        let text = "1000 T _text\n1100 T _etext\n9000 t a\t[a]\n9800 t b\t[b]\nf000 d c\t[a]";
        let list = Kallsyms::parse(text.into()).unwrap();
        assert_eq!(name_at(list.image(0), 0x1100), None);
        let in_a = |address| name_at(list.module(b"[a]", 0x9000).unwrap(), address);
        assert_eq!((in_a(0x97ff), in_a(0x9800)), (Some("a".into()), None));
    }

    #[test]
    fn hidden_addresses_are_explained() {
        let error = Kallsyms::parse("0000000000000000 T _text\n".into()).err();
        let error = error.unwrap().to_string();
        assert!(error.contains("kptr_restrict") && error.contains("sudo perfsieve"));
    }
}
