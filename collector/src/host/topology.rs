//! Which core and socket a CPU is part of.

use std::path::Path;

use anyhow::{Context, Result};

use super::read_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CoreId {
    pub socket: i32,
    pub die: i32,
    /// Unique only within its die.
    pub core: i32,
}

impl CoreId {
    pub fn of_cpu(sysfs: &Path, cpu: u32) -> Result<Self> {
        let directory = sysfs.join(format!("devices/system/cpu/cpu{cpu}/topology"));
        let id = |name| {
            let file = directory.join(name);
            let id = read_line(&file).and_then(|text| text.parse::<i32>().ok());
            id.with_context(|| format!("cannot read {}", file.display()))
        };
        Ok(Self {
            socket: id("physical_package_id")?,
            // Only x86 has dies. Elsewhere the file is missing, or says -1.
            die: id("die_id").unwrap_or(0).max(0),
            core: id("core_id")?,
        })
    }
}
