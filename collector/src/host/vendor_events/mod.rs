//! The events that a CPU's vendor names, such as `l1d.replacement`: built in, and from `--event-dir`.

mod builtin;
mod cpuid;
mod directory;
mod event;
mod json;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use anyhow::Result;

pub use self::builtin::is_on_any_cpu;
use self::cpuid::CpuId;
pub use self::event::{EventsByName, VendorEvent};
use super::HostRoots;

/// A kind of core, by its PMU and one of its CPUs.
#[derive(Clone, Copy, Debug)]
pub struct CoreKind<'a> {
    /// `None` on a machine that has no core PMU.
    pub pmu: Option<&'a str>,
    pub cpu: u32,
}

/// The events of one kind of core.
#[derive(Debug)]
pub struct VendorTable {
    pub pmu: Option<String>,
    /// Such as `AMD Zen 4`, if the CPU has a built-in table.
    pub model: Option<String>,
    pub cpuid: String,
    pub events: EventsByName,
}

impl VendorTable {
    /// As in perf, case does not matter.
    pub fn get(&self, name: &str) -> Option<&VendorEvent> {
        self.events.get(&name.to_ascii_lowercase())
    }

    /// The CPU, for messages.
    pub fn cpu(&self) -> String {
        match &self.model {
            Some(model) => format!("{model} ({})", self.cpuid),
            None => self.cpuid.clone(),
        }
    }
}

/// Reads nothing until it is asked, and then only once. The default has no tables.
#[derive(Debug, Default)]
pub struct VendorEvents {
    roots: Option<HostRoots>,
    tables: OnceLock<Vec<VendorTable>>,
}

impl VendorEvents {
    pub fn of_host(roots: &HostRoots) -> Self {
        Self {
            roots: Some(roots.clone()),
            tables: OnceLock::new(),
        }
    }

    /// One for each of `cores`.
    pub fn tables(&self, cores: &[CoreKind]) -> Result<&[VendorTable]> {
        if let Some(tables) = self.tables.get() {
            return Ok(tables);
        }
        let Some(roots) = &self.roots else {
            return Ok(&[]);
        };
        let tables = cores.iter().map(|&core| load(roots, core));
        let tables = tables.collect::<Result<_>>()?;
        Ok(self.tables.get_or_init(|| tables))
    }
}

fn load(roots: &HostRoots, core: CoreKind) -> Result<VendorTable> {
    let cpuid = CpuId::of(roots, core.cpu);
    let (model, events) = builtin::table(&cpuid)?.unzip();
    let mut events = events.unwrap_or_default();
    for directory in &roots.event_dirs {
        events.extend(directory::read(directory, &cpuid, core.pmu)?);
    }
    Ok(VendorTable {
        pmu: core.pmu.map(str::to_owned),
        model,
        cpuid: cpuid.to_string(),
        events,
    })
}
