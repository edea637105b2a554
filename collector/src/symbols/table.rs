//! A sorted table of named address ranges, whatever they were read from.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::OnceLock;

use super::demangle::{NameStyle, readable};

/// How widely a symbol is visible. Among aliases the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolBinding {
    Weak,
    Local,
    Global,
}

/// How far a symbol reaches.
#[derive(Clone, Copy, Debug)]
pub enum SymbolExtent {
    Sized(u64),
    /// To the next symbol, but never past this address.
    Until(u64),
}

struct UnsortedSymbol {
    start: u64,
    extent: SymbolExtent,
    binding: SymbolBinding,
    name: Range<usize>,
}

/// Collects symbols in any order.
#[derive(Default)]
pub struct SymbolTableBuilder {
    candidates: Vec<UnsortedSymbol>,
    text: Vec<u8>,
}

impl SymbolTableBuilder {
    pub fn add(&mut self, name: &[u8], start: u64, extent: SymbolExtent, binding: SymbolBinding) {
        let at = self.text.len();
        self.text.extend_from_slice(name);
        self.candidates.push(UnsortedSymbol {
            start,
            extent,
            binding,
            name: at..self.text.len(),
        });
    }

    /// For code that has no binding of its own.
    pub fn add_global(&mut self, name: &[u8], start: u64, extent: SymbolExtent) {
        self.add(name, start, extent, SymbolBinding::Global);
    }

    /// Lets no symbol without a size reach past one of `bounds`, which are sorted.
    pub fn end_at(&mut self, bounds: &[u64]) {
        for UnsortedSymbol { start, extent, .. } in &mut self.candidates {
            if let SymbolExtent::Until(limit) = extent
                && let Some(&bound) = bounds.get(bounds.partition_point(|bound| bound <= start))
            {
                *limit = bound.min(*limit);
            }
        }
    }

    /// Moves every symbol up by `distance`, which wraps around to move them down.
    pub fn shift(&mut self, distance: u64) {
        for candidate in &mut self.candidates {
            candidate.start = candidate.start.wrapping_add(distance);
            if let SymbolExtent::Until(limit) = &mut candidate.extent {
                *limit = limit.wrapping_add(distance);
            }
        }
    }

    /// Keeps one name for each address: the one that perf shows.
    pub fn finish(self, names: NameStyle) -> SymbolTable {
        let Self {
            mut candidates,
            text,
        } = self;
        candidates.sort_by_key(|candidate| candidate.start);
        let mut entries: Vec<SymbolEntry> = Vec::with_capacity(candidates.len());
        let mut groups = candidates.chunk_by(|a, b| a.start == b.start).peekable();
        let mut reach = 0;
        while let Some(aliases) = groups.next() {
            let best = best_alias(aliases, &text, names);
            let next = groups.peek().map_or(u64::MAX, |group| group[0].start);
            // A label takes the size of its alias, or ends with the function that it is in.
            let mut extents = [best].into_iter().chain(aliases).map(|alias| alias.extent);
            let sized = extents.find(|extent| matches!(extent, SymbolExtent::Sized(_)));
            let end = match sized.unwrap_or(best.extent) {
                SymbolExtent::Until(limit) if reach > best.start => limit.min(next).min(reach),
                SymbolExtent::Sized(size) => best.start.saturating_add(size),
                SymbolExtent::Until(limit) => limit.min(next).max(best.start),
            };
            reach = end.max(reach);
            entries.push(SymbolEntry {
                range: best.start..end,
                reach,
                raw: best.name.clone(),
                name: OnceLock::new(),
            });
        }
        SymbolTable {
            entries,
            text,
            names,
        }
    }
}

/// Prefers a symbol with a size, then the widest binding, the fewest leading underscores, the
/// longest name and the first listed. Of several without a size, only the last listed competes.
fn best_alias<'a>(
    aliases: &'a [UnsortedSymbol],
    text: &[u8],
    names: NameStyle,
) -> &'a UnsortedSymbol {
    let (last, others) = aliases.split_last().expect("a group is never empty");
    let mut rivals = others
        .iter()
        .filter(|alias| matches!(alias.extent, SymbolExtent::Sized(_)))
        .peekable();
    if rivals.peek().is_none() {
        return last;
    }
    let rank = |alias: &&UnsortedSymbol| {
        let name = readable(&text[alias.name.clone()], names);
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        (Reverse(alias.binding), underscores, Reverse(name.len()))
    };
    rivals.chain([last]).min_by_key(rank).unwrap_or(last)
}

struct SymbolEntry {
    range: Range<u64>,
    /// The greatest end so far, which bounds the search for an enclosing symbol.
    reach: u64,
    raw: Range<usize>,
    /// Demangled on first use: most symbols are never hit.
    name: OnceLock<Box<str>>,
}

#[derive(Default)]
pub struct SymbolTable {
    entries: Vec<SymbolEntry>,
    text: Vec<u8>,
    names: NameStyle,
}

impl SymbolTable {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The innermost symbol that holds `address`.
    pub fn find(&self, address: u64) -> Option<usize> {
        let after = self
            .entries
            .partition_point(|entry| entry.range.start <= address);
        (0..after)
            .rev()
            .take_while(|&index| self.entries[index].reach > address)
            .find(|&index| self.entries[index].range.contains(&address))
    }

    pub fn range(&self, index: usize) -> Range<u64> {
        self.entries[index].range.clone()
    }

    pub fn name(&self, index: usize) -> &str {
        let entry = &self.entries[index];
        entry
            .name
            .get_or_init(|| readable(&self.text[entry.raw.clone()], self.names).into())
    }
}

#[cfg(test)]
mod tests {
    use super::SymbolBinding::*;
    use super::SymbolExtent::*;
    use super::*;

    fn name_at(
        symbols: &[(&str, u64, SymbolExtent, SymbolBinding)],
        address: u64,
    ) -> Option<String> {
        let mut builder = SymbolTableBuilder::default();
        for &(name, start, extent, binding) in symbols {
            builder.add(name.as_bytes(), start, extent, binding);
        }
        let table = builder.finish(NameStyle::Demangled);
        table.find(address).map(|index| table.name(index).into())
    }

    #[test]
    fn aliases_rank_by_binding_then_underscores_then_length() {
        let best = |a: (&str, SymbolBinding), b: (&str, SymbolBinding)| {
            name_at(&[(a.0, 8, Sized(4), a.1), (b.0, 8, Sized(4), b.1)], 9).unwrap()
        };
        assert_eq!(best(("read", Weak), ("__read", Local)), "__read");
        assert_eq!(best(("read", Local), ("__read", Global)), "__read");
        assert_eq!(best(("__read", Global), ("read", Global)), "read");
        assert_eq!(best(("free", Global), ("cfree", Global)), "cfree");
        assert_eq!(best(("abc", Global), ("xyz", Global)), "abc");
    }

    #[test]
    fn a_symbol_without_a_size_ends_at_the_next_or_at_its_limit() {
        let symbols = [("a", 0, Until(100), Global), ("b", 10, Until(20), Global)];
        assert_eq!(name_at(&symbols, 9).as_deref(), Some("a"));
        assert_eq!(name_at(&symbols, 19).as_deref(), Some("b"));
        assert_eq!(name_at(&symbols, 20), None);
    }

    #[test]
    fn a_label_ends_with_the_function_that_it_names_or_is_in() {
        for start in [0, 4] {
            let symbols = [
                ("f", 0, Sized(8), Local),
                ("label", start, Until(99), Global),
            ];
            assert_eq!(name_at(&symbols, 7).as_deref(), Some("label"));
            assert_eq!(name_at(&symbols, 8), None);
        }
    }

    #[test]
    fn an_outer_symbol_resumes_after_one_inside_it() {
        let symbols = [("outer", 0, Sized(50), Global), ("in", 10, Sized(5), Local)];
        assert_eq!(name_at(&symbols, 12).as_deref(), Some("in"));
        assert_eq!(name_at(&symbols, 15).as_deref(), Some("outer"));
        assert_eq!(name_at(&symbols, 50), None);
    }
}
