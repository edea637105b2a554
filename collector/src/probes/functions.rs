//! Functions that can be probed: a file's, and the kernel's.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use object::elf::{PF_X, STT_FUNC, STT_GNU_IFUNC};

use super::{Probe, ProbeArgument, ProbeLocation, ProbeSite, ProbedFile, UsdtOperand, identifier};
use crate::host::kallsyms::{self, KallsymsLine};
use crate::spec::Pattern;
use crate::symbols::Machine;
use crate::symbols::{NameStyle, readable};
use crate::text::printable;
use crate::threads::lock;

/// The most of a demangled name that goes into its event's name.
const LONGEST_EVENT: usize = 64;

/// Which end of a function is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum EntryOrReturn {
    Entry,
    Return,
}

impl EntryOrReturn {
    fn arguments(self) -> Vec<ProbeArgument> {
        let argument = |name, register| ProbeArgument {
            name,
            text: String::new(),
            operand: Ok(UsdtOperand::register(register)),
        };
        let arch = Machine::NATIVE;
        match self {
            Self::Entry => (arch.argument_registers().into_iter().zip(1..))
                .map(|(register, number)| argument(format!("arg{number}"), register))
                .collect(),
            Self::Return => vec![argument("retval".to_owned(), arch.result_register())],
        }
    }

    /// A probe on `function`, whose entries are recorded as `event`.
    fn probe(self, event: &str, function: &str, at: impl Iterator<Item = ProbeLocation>) -> Probe {
        let suffix = if self == Self::Return { "__return" } else { "" };
        let site = |location| ProbeSite {
            location,
            arguments: self.arguments(),
            // A function's cold part is reached by a jump.
            is_entry: self == Self::Entry && !function.contains(".cold"),
            call: None,
            only_for_semaphore: None,
            semaphore_out_of_reach: false,
        };
        Probe {
            name: printable(function.as_bytes()).into_owned(),
            event: format!("{event}{suffix}"),
            sites: at.map(site).collect(),
        }
    }
}

/// Functions by name. Static functions and versions of a symbol give one name several places.
#[derive(Debug, Default)]
pub struct FunctionTable {
    /// The system of their events.
    system: String,
    places: BTreeMap<String, BTreeSet<u64>>,
    /// The `STT_GNU_IFUNC` names. Their symbols point to the resolvers, not to the code that runs.
    ifuncs: BTreeSet<String>,
    /// For a file, the offset of its entry point, which no call reaches.
    entry: Option<u64>,
    in_kernel: bool,
    /// For a table of other names than symbols, the table of symbols.
    symbols: Option<Arc<FunctionTable>>,
    /// The event names that several functions would get.
    ambiguous: OnceLock<HashSet<String>>,
    /// Whether each pattern that was asked about matches a name here.
    matched: Mutex<HashMap<Pattern, bool>>,
}

/// What `report` calls a function that was selected by its mangled symbol.
#[derive(Debug)]
pub struct DemangledName {
    pub name: String,
    symbols: Arc<FunctionTable>,
}

impl DemangledName {
    /// `symbol` is one of `symbols`.
    pub fn of(symbol: &str, symbols: &Arc<FunctionTable>) -> Option<Self> {
        let name = readable(symbol.as_bytes(), NameStyle::Demangled);
        (name != symbol).then(|| Self {
            name: name.into_owned(),
            symbols: Arc::clone(symbols),
        })
    }

    /// As in a selection, a pattern that matches a symbol of the file means only symbols.
    pub fn is_matched_by(&self, pattern: &Pattern) -> bool {
        let is_for_symbols = || {
            let mut matched = lock(&self.symbols.matched);
            let search = || self.symbols.names().any(|name| pattern.matches(name));
            *matched.entry(pattern.clone()).or_insert_with(search)
        };
        pattern.matches(&self.name) && !is_for_symbols()
    }
}

/// A cold part is jumped to, so it has neither arguments nor a return address.
pub fn is_cold(symbol: &str) -> bool {
    symbol.contains(".cold")
}

impl FunctionTable {
    /// The functions in a file's symbol tables.
    pub fn of_file(binary: &ProbedFile) -> Result<Self> {
        binary.inspect(|image| {
            let mut functions = Self {
                system: format!("probe_{}", identifier(&binary.stem())),
                entry: image.offset(image.entry(), PF_X),
                ..Self::default()
            };
            for symbol in image.symbols()? {
                if symbol.kind == STT_GNU_IFUNC {
                    functions.add_ifunc(symbol.name);
                } else if symbol.kind == STT_FUNC
                    && !is_cold(symbol.name)
                    && let Some(offset) = image.offset(symbol.address, PF_X)
                {
                    functions.add(symbol.name, offset);
                }
            }
            Ok(functions)
        })
    }

    /// The kernel's functions, from the text of `/proc/kallsyms`. `traceable` is ftrace's list,
    /// where there is one: it leaves out most of what refuses a kprobe.
    pub fn of_kernel(text: &str, traceable: Option<&str>) -> Self {
        let traceable: Option<HashSet<&str>> = traceable.map(|list| {
            let names = list.lines().filter_map(|line| line.split(' ').next());
            names.collect()
        });
        let mut functions = Self {
            system: "probe".to_owned(),
            in_kernel: true,
            ..Self::default()
        };
        let symbols = || kallsyms::parse(text.as_bytes()).filter_map(text_symbol);
        let is_listed = |name| traceable.as_ref().is_none_or(|names| names.contains(name));
        // ftrace lists a function under one of its names. Hidden addresses all read as 0.
        let listed = symbols().filter(|&(name, address)| address != 0 && is_listed(name));
        let listed: HashSet<u64> = listed.map(|(_, address)| address).collect();
        for (name, address) in symbols() {
            if !is_cold(name) && (is_listed(name) || listed.contains(&address)) {
                functions.add(name, address);
            }
        }
        functions
    }

    /// A table for the same file, with no names yet.
    pub fn emptied(&self) -> Self {
        Self {
            system: self.system.clone(),
            entry: self.entry,
            ..Self::default()
        }
    }

    /// Makes it a table of other names for the file that has `symbols`.
    pub fn beside(self, symbols: &Arc<Self>) -> Self {
        Self {
            symbols: Some(Arc::clone(symbols)),
            ..self
        }
    }

    pub fn add(&mut self, name: &str, place: u64) {
        if !name.is_empty() && !self.ifuncs.contains(name) {
            self.places.entry(name.into()).or_default().insert(place);
        }
    }

    pub fn add_ifunc(&mut self, name: &str) {
        // A plain function of the same name is an old version, which new programs never call.
        self.places.remove(name);
        self.ifuncs.insert(name.into());
    }

    pub fn has(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.places.keys().map(String::as_str)
    }

    /// Why those that `pattern` matches and that are ifuncs cannot be probed, if there are any.
    pub fn ifuncs_in(&self, pattern: &Pattern) -> Option<String> {
        let mut names = self.ifuncs.iter().filter(|name| pattern.matches(name));
        let subject = match (printable(names.next()?.as_bytes()), names.count()) {
            (first, 0) => format!("{first} is an ifunc"),
            (first, more) => format!("{first} and {more} more are ifuncs"),
        };
        Some(format!(
            "{subject}, whose code the loader picks at run time; probe the callers, or the variants by their own symbols"
        ))
    }

    /// The probe on one edge of `function`, if it has that edge.
    pub fn probe(&self, function: &str, edge: EntryOrReturn) -> Option<Probe> {
        let places = self.places.get(function)?;
        let reachable = |&&place: &&u64| edge == EntryOrReturn::Entry || Some(place) != self.entry;
        let locations = places.iter().filter(reachable).map(|&place| {
            match (self.in_kernel, places.len()) {
                (false, _) => ProbeLocation::File {
                    offset: place,
                    semaphore: None,
                },
                (true, 1) => ProbeLocation::KernelSymbol(function.to_owned()),
                // The kernel refuses a name that it has twice.
                (true, _) => ProbeLocation::KernelAddress(place),
            }
        });
        let probe = edge.probe(&self.event(function), function, locations);
        Some(probe).filter(|probe| !probe.sites.is_empty())
    }

    /// The probe at a file's `offset`, which a pattern gave as `address` and spelt as `name`.
    pub fn probe_at(
        &self,
        name: &str,
        address: u64,
        offset: u64,
        edge: EntryOrReturn,
    ) -> Option<Probe> {
        let event = format!("{}:abs_{address:x}", self.system);
        let location = ProbeLocation::File {
            offset,
            semaphore: None,
        };
        (edge == EntryOrReturn::Entry || Some(offset) != self.entry)
            .then(|| edge.probe(&event, name, [location].into_iter()))
    }

    /// The event that `perf probe` would make of `function`. A checksum keeps it apart from others
    /// where punctuation alone differs, as in `operator+` and `operator-`, or where it is cut.
    fn event(&self, function: &str) -> String {
        let mut name = identifier(function);
        let is_cut = self.symbols.is_some() && name.len() > LONGEST_EVENT;
        if is_cut {
            name.truncate(LONGEST_EVENT);
        }
        if is_cut || name != function && !self.in_kernel && self.ambiguous().contains(&name) {
            name += &format!("_{:08x}", crc32fast::hash(function.as_bytes()));
        }
        format!("{}:{name}", self.system)
    }

    fn ambiguous(&self) -> &HashSet<String> {
        self.ambiguous.get_or_init(|| {
            let symbols = self.symbols.iter().flat_map(|symbols| &symbols.places);
            let mut first = HashMap::new();
            let names = self.places.iter().chain(symbols);
            let names = names.map(|(name, places)| (identifier(name), places));
            let again = names
                .filter(|(name, places)| first.entry(name.clone()).or_insert(*places) != places);
            again.map(|(name, _)| name).collect()
        })
    }
}

/// The name and the address in a line of kallsyms, if it is a function's.
fn text_symbol(line: KallsymsLine<'_>) -> Option<(&str, u64)> {
    let is_function = b"tTwW".contains(&line.kind) && !line.name.starts_with(b"__pfx_");
    is_function.then_some((str::from_utf8(line.name).ok()?, line.address))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "\
        ffff000000000010 T __pfx_vfs_read\n\
        ffff000000000020 T vfs_read\n\
        ffff000000000020 T alias\n\
        ffff000000000030 t vfs_read.cold\n\
        ffff000000000040 t show.isra.0\n\
        ffff000000000050 t show.isra.0\t[loop]\n\
        ffff000000000060 t untraceable\n\
        ffff000000000070 D jiffies\n";

    #[test]
    fn only_functions_that_ftrace_lists_are_offered() {
        let all = FunctionTable::of_kernel(KALLSYMS, None);
        assert!(
            all.names()
                .eq(["alias", "show.isra.0", "untraceable", "vfs_read"])
        );
        let listed = FunctionTable::of_kernel(KALLSYMS, Some("vfs_read\nshow.isra.0 [loop]\n"));
        assert!(listed.names().eq(["alias", "show.isra.0", "vfs_read"]));
    }

    #[test]
    fn a_name_that_the_kernel_has_twice_is_probed_by_address() {
        let functions = FunctionTable::of_kernel(KALLSYMS, None);
        let unique = functions.probe("vfs_read", EntryOrReturn::Return).unwrap();
        assert_eq!(unique.event, "probe:vfs_read__return");
        let symbol = ProbeLocation::KernelSymbol("vfs_read".into());
        assert_eq!(unique.sites[0].location, symbol);

        let twice = functions
            .probe("show.isra.0", EntryOrReturn::Entry)
            .unwrap();
        assert_eq!(twice.event, "probe:show_isra_0");
        let addresses = [0xffff_0000_0000_0040, 0xffff_0000_0000_0050];
        let locations = twice.sites.into_iter().map(|site| site.location);
        assert!(locations.eq(addresses.map(ProbeLocation::KernelAddress)));
    }
}
