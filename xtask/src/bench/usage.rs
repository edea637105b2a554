//! The CPU time and memory of a running process.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};

use crate::tools::entries;

/// The milliseconds that the threads of a process have run, its children apart.
pub fn cpu_time(pid: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in entries(format!("/proc/{pid}/task").as_ref())? {
        let stat = fs::read_to_string(thread.join("schedstat"))?;
        nanoseconds += stat
            .split(' ')
            .next()
            .context("an empty schedstat")?
            .parse::<f64>()?;
    }
    Ok(nanoseconds / 1e6)
}

/// The resident MiB of a process, without the rings and maps that it shares with the kernel.
pub fn memory(pid: u32) -> Result<f64> {
    let (mut kibibytes, mut is_ring) = (0.0, false);
    for line in fs::read_to_string(format!("/proc/{pid}/smaps"))?.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Rss:", size, _] if !is_ring => kibibytes += size.parse::<f64>()?,
            [range, ..] if !range.ends_with(':') => is_ring = line.contains("anon_inode:"),
            _ => {}
        }
    }
    Ok(kibibytes / 1024.0)
}

/// The MiB that the kernel holds for a process's BPF maps, rings among them, and for perf's rings.
pub fn rings_and_maps(pid: u32) -> Result<f64> {
    let mut maps = BTreeMap::new();
    for descriptor in entries(format!("/proc/{pid}/fdinfo").as_ref())? {
        // It may have been closed since.
        let info = fs::read_to_string(descriptor).unwrap_or_default();
        let field = |key| {
            info.lines()
                .find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok())
        };
        maps.extend(field("map_id:").zip(field("memlock:")));
    }
    let mut bytes: u64 = maps.values().sum();
    let mappings = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    for ring in mappings
        .lines()
        .filter(|line| line.ends_with("[perf_event]"))
    {
        let mut ends = ring
            .split([' ', '-'])
            .map(|end| u64::from_str_radix(end, 16));
        let (start, end) = ends.next().zip(ends.next()).context("no range")?;
        bytes += end? - start?;
    }
    Ok(bytes as f64 / f64::from(1 << 20))
}
