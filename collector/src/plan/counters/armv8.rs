//! The generic events as events of an Arm PMU's own type.
//!
//! On a CPU with several kinds of core, the upper half of a generic event's config chooses the PMU. Arm's driver
//! takes that only from Linux 6.6.

use crate::host::pmu::Pmu;
use crate::spec::generic::GenericEvent;

/// The architecture's common event that stands for each generic one.
const COMMON_EVENTS: [(&str, &str); 22] = [
    ("cycles", "cpu_cycles"),
    ("instructions", "inst_retired"),
    ("cache-references", "l1d_cache"),
    ("cache-misses", "l1d_cache_refill"),
    ("branches", "br_retired"),
    ("branches", "pc_write_retired"),
    ("branch-misses", "br_mis_pred"),
    ("bus-cycles", "bus_cycles"),
    ("stalled-cycles-frontend", "stall_frontend"),
    ("stalled-cycles-backend", "stall_backend"),
    ("L1-dcache-loads", "l1d_cache"),
    ("L1-dcache-load-misses", "l1d_cache_refill"),
    ("L1-icache-loads", "l1i_cache"),
    ("L1-icache-load-misses", "l1i_cache_refill"),
    ("LLC-loads", "ll_cache_rd"),
    ("LLC-load-misses", "ll_cache_miss_rd"),
    ("dTLB-loads", "l1d_tlb"),
    ("dTLB-load-misses", "l1d_tlb_refill"),
    ("iTLB-loads", "l1i_tlb"),
    ("iTLB-load-misses", "l1i_tlb_refill"),
    ("branch-loads", "br_pred"),
    ("branch-load-misses", "br_mis_pred"),
];

/// The config of `event` under `pmu`'s own type, if sysfs lists the common event for it.
pub(super) fn own_config(event: GenericEvent, pmu: &Pmu) -> Option<u64> {
    let is_wanted = |generic| GenericEvent::named(generic) == Some(event);
    let mut wanted = COMMON_EVENTS
        .iter()
        .filter(|(generic, _)| is_wanted(generic));
    let alias = wanted.find_map(|(_, common)| pmu.aliases.get(*common))?;
    u64::from_str_radix(alias.terms.strip_prefix("event=0x")?, 16).ok()
}
