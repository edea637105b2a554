//! What to say of a name that is no event of this CPU.

use anyhow::{Error, anyhow};

use crate::host::pmu::Pmus;
use crate::host::vendor_events::{VendorTable, is_on_any_cpu};
use crate::text::did_you_mean;

/// The names of this machine's vendor events, for suggestions.
pub(super) fn names(pmus: &Pmus) -> impl Iterator<Item = &str> {
    let tables = pmus.vendor_tables().unwrap_or_default().iter();
    let usable = tables.filter(|table| table.pmu.is_some());
    usable.flat_map(|table| table.events.keys().map(String::as_str))
}

/// The error for `name`, if it looks like a vendor's event.
pub fn lacking_vendor_event(name: &str, pmus: &Pmus) -> Option<Error> {
    let tables = match pmus.vendor_tables() {
        Ok(tables) => tables,
        Err(error) => return Some(error),
    };
    let is_listed = |table: &VendorTable| table.get(name).is_some();
    let is_vendors = name.contains('.') || tables.iter().any(is_listed) || is_on_any_cpu(name);
    if tables.is_empty() || !is_vendors {
        return None;
    }
    let lower = name.to_ascii_lowercase();
    // AMD's unit masks may have other names than in perf, and then the event's own are the best guess.
    let stem = lower.split('.').next().unwrap_or(&lower);
    let has_stem = names(pmus).any(|name| name.split('.').next() == Some(stem));
    let near = match did_you_mean(&lower, names(pmus)) {
        near if near.is_empty() && has_stem => {
            format!("; `perfsieve list --fields '{stem}*'` shows what {stem} has")
        }
        near if near.is_empty() => {
            "; `perfsieve list vendor` shows those that are known, and --event-dir adds more".into()
        }
        near => near,
    };
    let lacking = || anyhow!("there is no such event for this CPU, {}{near}", cpu(tables));
    Some(why_no_vendor_events(pmus).unwrap_or_else(lacking))
}

/// Why no vendor event at all can be counted here, if that is so.
pub fn why_no_vendor_events(pmus: &Pmus) -> Option<Error> {
    let tables = pmus.vendor_tables().ok()?;
    let cpu = cpu(tables);
    if pmus.cores().next().is_none() {
        return Some(anyhow!(
            "this CPU, {cpu}, has no hardware PMU here, as is usual in a virtual machine, so it counts no vendor events"
        ));
    }
    tables.iter().all(|table| table.events.is_empty()).then(|| {
        anyhow!(
            "no events are built in for this CPU, {cpu}; give --event-dir its tables, in Intel's or perf's JSON"
        )
    })
}

fn cpu(tables: &[VendorTable]) -> String {
    let mut cpus: Vec<String> = tables.iter().map(VendorTable::cpu).collect();
    cpus.dedup();
    cpus.join(" and ")
}
