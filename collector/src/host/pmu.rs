//! The machine's performance monitoring units, as sysfs describes them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::cpus::CpuSet;
use super::read_line;
use super::vendor_events::{CoreKind, VendorEvent, VendorEvents, VendorTable};

#[derive(Clone, Debug, Default)]
pub struct Pmus {
    /// Sorted by name, with `cpu_core` first as perf has it.
    pub all: Vec<Pmu>,
    pub online: CpuSet,
    /// There are none after [`Pmus::load`].
    pub vendor: Arc<VendorEvents>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pmu {
    pub name: String,
    /// The `type` of its events' attributes.
    pub kind: u32,
    pub place: PmuKind,
    /// The CPUs on which its events are opened.
    pub cpus: CpuSet,
    pub formats: BTreeMap<String, PmuFormatField>,
    pub aliases: BTreeMap<String, PmuEventAlias>,
    pub max_precise: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PmuKind {
    /// In the CPU's cores. It serves `cycles` and the other generic events.
    Core,
    /// Shared by several CPUs, and read through one of them. It cannot follow a task.
    Uncore,
    Other,
}

/// Where a term's value goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PmuFormatField {
    /// 0 for `config`, 1 for `config1` and so on.
    pub word: usize,
    pub mask: u64,
}

/// An event that the PMU has a name for.
#[derive(Clone, Debug, PartialEq)]
pub struct PmuEventAlias {
    pub terms: String,
    pub unit: CountUnit,
}

/// How a count is shown.
#[derive(Clone, Debug, PartialEq)]
pub struct CountUnit {
    pub name: String,
    pub scale: f64,
    /// sysfs's `.snapshot`: the value is a gauge, so an interval shows it and not its change.
    pub snapshot: bool,
}

impl CountUnit {
    pub fn new(name: &str, scale: f64) -> Self {
        Self {
            name: name.to_owned(),
            scale,
            snapshot: false,
        }
    }
}

impl Pmus {
    /// An entry that cannot be understood is left out, so it fails only the events that need it.
    pub fn load(sysfs: &Path) -> Result<Self> {
        let online = CpuSet::online(sysfs)?;
        let devices = sysfs.join("bus/event_source/devices");
        let entries = fs::read_dir(&devices)
            .with_context(|| format!("cannot list the PMUs in {}", devices.display()))?;
        let mut all: Vec<Pmu> = entries
            .filter_map(|entry| Pmu::load(&entry.ok()?.path(), &online))
            .collect();
        all.sort_by_key(|pmu| (pmu.name != "cpu_core", pmu.name.clone()));
        Ok(Self {
            all,
            online,
            vendor: Arc::default(),
        })
    }

    /// More than one on a hybrid CPU.
    pub fn cores(&self) -> impl Iterator<Item = &Pmu> {
        let is_usable_core = |pmu: &&Pmu| pmu.place == PmuKind::Core && !pmu.cpus.is_empty();
        self.all.iter().filter(is_usable_core)
    }

    /// Whether precise samples come from AMD's Instruction-Based Sampling.
    pub fn has_ibs(&self) -> bool {
        self.all.iter().any(|pmu| pmu.name == "ibs_op")
    }

    /// One for each kind of core, or one without a PMU. The first call reads them.
    pub fn vendor_tables(&self) -> Result<&[VendorTable]> {
        let kind = |pmu, cpus: &CpuSet| CoreKind {
            pmu,
            cpu: cpus.iter().next().unwrap_or(0),
        };
        let cores = self.cores().map(|pmu| kind(Some(&pmu.name), &pmu.cpus));
        let mut cores: Vec<CoreKind> = cores.collect();
        if cores.is_empty() {
            cores.push(kind(None, &self.online));
        }
        self.vendor.tables(&cores)
    }

    pub fn vendor_table(&self, pmu: &Pmu) -> Result<Option<&VendorTable>> {
        if pmu.place != PmuKind::Core {
            return Ok(None);
        }
        let mut tables = self.vendor_tables()?.iter();
        Ok(tables.find(|table| table.pmu.as_ref() == Some(&pmu.name)))
    }

    pub fn vendor_event(&self, pmu: &Pmu, name: &str) -> Result<Option<&VendorEvent>> {
        Ok(self.vendor_table(pmu)?.and_then(|table| table.get(name)))
    }

    /// The names of the vendor events whose every field their PMU has. A virtual machine's may lack `ldlat`.
    pub fn countable_vendor_events(&self) -> Result<Vec<&str>> {
        let mut names = Vec::new();
        for pmu in self.cores() {
            let has_field = |term: &str| {
                let field = term.split('=').next().unwrap_or(term);
                field == "config" || pmu.formats.contains_key(field)
            };
            let events = self.vendor_table(pmu)?.into_iter();
            for (name, event) in events.flat_map(|table| &table.events) {
                let terms = event.terms.as_ref();
                if terms.is_ok_and(|terms| terms.split(',').all(has_field)) {
                    names.push(name.as_str());
                }
            }
        }
        Ok(names)
    }
}

impl Pmu {
    fn load(directory: &Path, online: &CpuSet) -> Option<Self> {
        let name = directory.file_name()?.to_str()?.to_owned();
        let mask = |file| CpuSet::read(&directory.join(file)).ok();
        let (place, cpus) = match (mask("cpus"), mask("cpumask")) {
            (Some(cpus), _) => (PmuKind::Core, cpus.intersection(online)),
            (None, Some(cpus)) => (PmuKind::Uncore, cpus.intersection(online)),
            (None, None) if name == "cpu" => (PmuKind::Core, online.clone()),
            (None, None) => (PmuKind::Other, online.clone()),
        };
        let formats = files(&directory.join("format"));
        let formats = formats.into_iter();
        Some(Self {
            kind: read_line(&directory.join("type"))?.parse().ok()?,
            formats: formats
                .filter_map(|(name, text)| Some((name, PmuFormatField::parse(&text)?)))
                .collect(),
            aliases: aliases(&files(&directory.join("events"))),
            max_precise: read_line(&directory.join("caps/max_precise"))
                .and_then(|n| n.parse().ok()),
            name,
            place,
            cpus,
        })
    }

    /// As in perf, case does not matter.
    pub fn alias(&self, name: &str) -> Option<&PmuEventAlias> {
        let mut aliases = self.aliases.iter();
        aliases.find_map(|(known, alias)| known.eq_ignore_ascii_case(name).then_some(alias))
    }
}

impl PmuFormatField {
    /// `config1:0-7,32`
    fn parse(text: &str) -> Option<Self> {
        let (word, ranges) = text.strip_prefix("config")?.split_once(':')?;
        let mut mask = 0;
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            let (low, high): (u32, u32) = (low.parse().ok()?, high.parse().ok()?);
            mask |= u64::MAX.checked_shl(low)? & u64::MAX >> 63u32.checked_sub(high)?;
        }
        let word = if word.is_empty() {
            0
        } else {
            word.parse().ok()?
        };
        Some(Self { word, mask })
    }

    /// `value` deposited in the field's bits, lowest first. `None` if it does not fit.
    pub fn spread(&self, mut value: u64) -> Option<u64> {
        let mut spread = 0;
        for bit in (0..u64::BITS).filter(|bit| self.mask >> bit & 1 != 0) {
            spread |= (value & 1) << bit;
            value >>= 1;
        }
        (value == 0).then_some(spread)
    }
}

fn aliases(files: &BTreeMap<String, String>) -> BTreeMap<String, PmuEventAlias> {
    const NOTES: [&str; 4] = [".scale", ".unit", ".per-pkg", ".snapshot"];
    let events = files
        .iter()
        .filter(|(name, _)| !NOTES.iter().any(|note| name.ends_with(note)));
    let alias = |(name, terms): (&String, &String)| {
        let note = |suffix| files.get(&format!("{name}.{suffix}"));
        let unit = CountUnit {
            name: note("unit").cloned().unwrap_or_default(),
            scale: note("scale").and_then(|s| s.parse().ok()).unwrap_or(1.0),
            snapshot: note("snapshot").is_some(),
        };
        let terms = terms.clone();
        (name.clone(), PmuEventAlias { terms, unit })
    };
    events.map(alias).collect()
}

/// The text of each file in a directory that may not exist.
fn files(directory: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            Some((
                entry.file_name().into_string().ok()?,
                read_line(&entry.path())?,
            ))
        })
        .collect()
}

/// The sysctls that bound what may be opened. `None` where one cannot be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct PerfSysctls {
    pub max_sample_rate: Option<u64>,
    pub paranoid: Option<i32>,
}

impl PerfSysctls {
    pub fn load(procfs: &Path) -> Self {
        let sysctl = |name| read_line(&procfs.join(format!("sys/kernel/perf_event_{name}")));
        Self {
            max_sample_rate: sysctl("max_sample_rate").and_then(|n| n.parse().ok()),
            paranoid: sysctl("paranoid").and_then(|n| n.parse().ok()),
        }
    }
}
