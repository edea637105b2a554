//! The CPU time and memory of a running process.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};

use crate::tools::entries;

const BPF_MAP_TYPE_RINGBUF: u64 = 27;
const BPF_F_MMAPABLE: u64 = 1 << 10;
const MIB: f64 = 1024.0 * 1024.0;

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

/// The MiB of a process's BPF maps, other than rings. A map that is mapped may have no descriptor.
pub fn tables(pid: u32) -> Result<f64> {
    let is_unmapped = |kind, flags| kind != BPF_MAP_TYPE_RINGBUF && flags & BPF_F_MMAPABLE == 0;
    // Of a ring, only the page with the consumer's position is writable.
    let is_table = |line: &str| line.ends_with("bpf-map") && line.contains(" rw-s ");
    Ok(open_maps(pid, is_unmapped)? + mappings(pid, is_table)?)
}

/// The MiB that the kernel holds for a process's BPF maps, rings among them, and for perf's rings.
pub fn rings_and_maps(pid: u32) -> Result<f64> {
    let bpf_rings = open_maps(pid, |kind, _| kind == BPF_MAP_TYPE_RINGBUF)?;
    let perf_rings = mappings(pid, |line| line.ends_with("[perf_event]"))?;
    Ok(tables(pid)? + bpf_rings + perf_rings)
}

/// The MiB of the BPF maps that a process has open, and whose type and flags are wanted.
fn open_maps(pid: u32, is_wanted: impl Fn(u64, u64) -> bool) -> Result<f64> {
    let mut maps = BTreeMap::new();
    for descriptor in entries(format!("/proc/{pid}/fdinfo").as_ref())? {
        // It may have been closed since.
        let info = fs::read_to_string(descriptor).unwrap_or_default();
        let field = |key| {
            let text = info.lines().find_map(|line| line.strip_prefix(key))?.trim();
            let hexadecimal = text.strip_prefix("0x");
            hexadecimal.map_or(text.parse().ok(), |digits| {
                u64::from_str_radix(digits, 16).ok()
            })
        };
        let kind = field("map_type:").zip(field("map_flags:"));
        if kind.is_some_and(|(kind, flags)| is_wanted(kind, flags)) {
            maps.extend(field("map_id:").zip(field("memlock:")));
        }
    }
    Ok(maps.values().sum::<u64>() as f64 / MIB)
}

/// The MiB of the mappings whose lines in `maps` are wanted.
fn mappings(pid: u32, is_wanted: impl Fn(&str) -> bool) -> Result<f64> {
    let mut bytes = 0;
    let mappings = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    for line in mappings.lines().filter(|line| is_wanted(line)) {
        let mut ends = line
            .split([' ', '-'])
            .map(|end| u64::from_str_radix(end, 16));
        let (start, end) = ends.next().zip(ends.next()).context("no range")?;
        bytes += end? - start?;
    }
    Ok(bytes as f64 / MIB)
}
