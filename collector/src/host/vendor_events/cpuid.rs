//! Which CPU this is, in the words of `PERF_CPUID` and of `mapfile.csv`.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use regex_lite::RegexBuilder;

use crate::host::{HostRoots, read_line};
use crate::text::printable;

/// The variant and revision in an Arm `MIDR_EL1`, which do not change a core's events.
const MIDR_STEPPING: u64 = 0xf0_000f;

/// `VENDOR-FAMILY-MODEL-STEPPING` on x86, with the family in decimal and the rest in hex. On Arm, the `MIDR_EL1`.
#[derive(Clone, Debug)]
pub struct CpuId(pub String);

impl CpuId {
    pub fn of(roots: &HostRoots, cpu: u32) -> Self {
        let midr = format!("devices/system/cpu/cpu{cpu}/regs/identification/midr_el1");
        let id = (std::env::var("PERF_CPUID").ok())
            .filter(|id| !id.is_empty())
            .or_else(|| read_line(&roots.sysfs.join(midr)))
            .or_else(|| x86(&roots.procfs));
        Self(id.unwrap_or_else(|| "an unknown CPU".into()))
    }

    /// `pattern` is a `MIDR_EL1`, or a regular expression that may leave out the stepping.
    pub fn matches(&self, pattern: &str) -> Result<bool> {
        let midr = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
        if let Some(wanted) = midr(pattern) {
            return Ok(midr(&self.0).is_some_and(|own| (own ^ wanted) & !MIDR_STEPPING == 0));
        }
        let regex = RegexBuilder::new(&format!("^(?:{pattern})$"))
            .case_insensitive(true)
            .build()
            .with_context(|| format!("{pattern:?} is no regular expression"))?;
        let stepping = self.0.match_indices('-').nth(2);
        let model = stepping.map(|(at, _)| &self.0[..at]);
        Ok(regex.is_match(&self.0) || model.is_some_and(|model| regex.is_match(model)))
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&printable(self.0.as_bytes()))
    }
}

/// Only the first CPU is read: the kernel takes its time over each.
fn x86(procfs: &Path) -> Option<String> {
    let lines = BufReader::new(File::open(procfs.join("cpuinfo")).ok()?).lines();
    let first: Vec<String> = lines
        .map_while(|line| line.ok().filter(|line| !line.is_empty()))
        .collect();
    let field = |wanted| {
        let mut fields = first.iter().filter_map(|line| line.split_once(':'));
        fields.find_map(|(name, value)| (name.trim() == wanted).then_some(value.trim()))
    };
    let number = |name| field(name)?.parse::<u32>().ok();
    Some(format!(
        "{}-{}-{:X}-{:X}",
        field("vendor_id")?,
        number("cpu family")?,
        number("model")?,
        number("stepping").unwrap_or(0)
    ))
}
