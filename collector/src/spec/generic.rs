//! The events that the kernel names itself: hardware, cache and software.

use crate::kernel::attr::{EventAliases, HARDWARE_NAMES, SOFTWARE_NAMES, kind};

/// Each cache, with the operations that it has.
const CACHES: [(EventAliases, &[u64]); 7] = [
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], &[0, 1, 2]),
    (&["L1-icache", "l1-i", "l1i", "L1-instruction"], &[0, 2]),
    (&["LLC", "L2"], &[0, 1, 2]),
    (&["dTLB", "d-tlb", "Data-TLB"], &[0, 1, 2]),
    (&["iTLB", "i-tlb", "Instruction-TLB"], &[0]),
    (&["branch", "branches", "bpu", "btb", "bpc"], &[0]),
    (&["node"], &[0, 1, 2]),
];

const OPERATIONS: [EventAliases; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &[
        "prefetch",
        "prefetches",
        "speculative-read",
        "speculative-load",
    ],
];

const RESULTS: [EventAliases; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// An event by the `type` and `config` of its attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GenericEvent {
    pub kind: u32,
    pub config: u64,
}

impl GenericEvent {
    pub const CYCLES: Self = Self::new(kind::HARDWARE, 0);
    pub const CPU_CLOCK: Self = Self::new(kind::SOFTWARE, 0);
    pub const TASK_CLOCK: Self = Self::new(kind::SOFTWARE, 1);
    pub const DUMMY: Self = Self::new(kind::SOFTWARE, 9);

    pub const fn new(kind: u32, config: u64) -> Self {
        Self { kind, config }
    }

    pub fn named(name: &str) -> Option<Self> {
        let find = |kind, table: &[EventAliases]| {
            let config = table.iter().position(|names| names.contains(&name))?;
            Some(Self::new(kind, config as u64))
        };
        find(kind::HARDWARE, &HARDWARE_NAMES)
            .or_else(|| find(kind::SOFTWARE, &SOFTWARE_NAMES))
            .or_else(|| cache_event(name))
    }

    /// Every event, under its usual name.
    pub fn all() -> Vec<(String, Self)> {
        let simple = HARDWARE_NAMES.iter().chain(&SOFTWARE_NAMES);
        let caches = CACHES.iter().flat_map(|(cache, operations)| {
            operations.iter().flat_map(|&operation| {
                let (cache, verb) = (cache[0], OPERATIONS[operation as usize]);
                [
                    format!("{cache}-{}", verb[1]),
                    format!("{cache}-{}-misses", verb[0]),
                ]
            })
        });
        let names = simple.map(|names| names[0].to_owned()).chain(caches);
        names
            .filter_map(|name| Self::named(&name).map(|event| (name, event)))
            .collect()
    }

    /// Whether the event counts nanoseconds.
    pub fn is_clock(self) -> bool {
        matches!(self, Self::CPU_CLOCK | Self::TASK_CLOCK)
    }
}

/// `CACHE[-OPERATION][-RESULT]`, with the last two in either order.
fn cache_event(name: &str) -> Option<GenericEvent> {
    let (cache, mut rest) = leading(&CACHES.map(|(names, _)| names), name)?;
    let (mut operation, mut result) = (None, None);
    while !rest.is_empty() {
        let (slot, (number, after)) = match leading(&OPERATIONS, rest) {
            Some(found) => (&mut operation, found),
            None => (&mut result, leading(&RESULTS, rest)?),
        };
        if slot.replace(number).is_some() {
            return None;
        }
        rest = after;
    }
    let operation = operation.unwrap_or(0);
    let config = cache | operation << 8 | result.unwrap_or(0) << 16;
    let exists = CACHES[cache as usize].1.contains(&operation);
    exists.then_some(GenericEvent::new(kind::HW_CACHE, config))
}

/// The entry of `table` that `text` starts with, and what follows its dash.
fn leading<'a>(table: &[EventAliases], text: &'a str) -> Option<(u64, &'a str)> {
    (0..).zip(table).find_map(|(number, names)| {
        names
            .iter()
            .find_map(|name| match text.strip_prefix(name)? {
                "" => Some((number, "")),
                rest => Some((number, rest.strip_prefix('-').filter(|r| !r.is_empty())?)),
            })
    })
}
