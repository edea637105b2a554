//! The checks on limits that a large recording can reach.

use std::io;

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use rustix::thread::sched_getcpu;

use super::{Finding, HostFacts};
use crate::host::cpus::CpuSet;
use crate::host::pmu::PerfSysctls;
use crate::kernel::event::{ANY, MAX_PROGRAMS, open_idle};
use crate::kernel::locked_memory::{self, FIX, LockedMemory, RingSet};
use crate::perfdata::attr::kind;
use crate::plan::ring_size;
use crate::spec::CallGraph;

/// Every recording needs some of these, and other tracers often attach to them. Asking about all
/// tracepoints would take minutes, because each closes slowly.
const COMMONLY_TRACED: [&str; 6] = [
    "sched:sched_process_fork",
    "sched:sched_process_exec",
    "sched:sched_process_exit",
    "sched:sched_switch",
    "raw_syscalls:sys_enter",
    "raw_syscalls:sys_exit",
];

/// An attached tracepoint holds an event and a link, and kernels have about 2,000 of them.
const DESCRIPTORS_FOR_ALL: u64 = 4096;

/// No default ring is larger.
const AMPLE_RING: usize = ring_size::LARGEST_DEFAULT as usize;

/// perf's default for `-F`, and ours.
const DEFAULT_FREQUENCY: u64 = 4000;

pub fn tracepoint_programs(host: &HostFacts) -> Finding {
    let count = |name| {
        let id = host.tracefs.as_ref().ok()?.format(name).ok()?.id;
        let cpu = sched_getcpu() as i32;
        let event = open_idle(kind::TRACEPOINT, id.into(), ANY, cpu, false).ok()?;
        Some((event.programs().ok()?, name))
    };
    let Some((most, name)) = COMMONLY_TRACED.into_iter().filter_map(count).max() else {
        return Finding::warn(
            "no tracepoint could be asked how many programs it has",
            "fix the failures above",
        );
    };
    let detail =
        format!("{name} has {most} of the {MAX_PROGRAMS} programs that a tracepoint can have");
    let fix = "stop other tracers; `bpftool perf list` names them";
    match MAX_PROGRAMS.saturating_sub(most) {
        0 => Finding::fail(detail, fix),
        1..8 => Finding::warn(detail, fix),
        _ => Finding::ok(detail),
    }
}

pub fn descriptors(_: &HostFacts) -> Finding {
    match getrlimit(Resource::Nofile).maximum {
        None => Finding::ok("no limit"),
        Some(limit) if limit >= DESCRIPTORS_FOR_ALL => Finding::ok(format!("up to {limit}")),
        Some(limit) => Finding::warn(
            format!("at most {limit}, and each tracepoint takes two"),
            format!(
                "raise the hard limit to {DESCRIPTORS_FOR_ALL}: `ulimit -Hn`, or LimitNOFILE in systemd"
            ),
        ),
    }
}

/// Maps rings as a recording with DWARF stacks would, beside whatever else this user runs now.
pub fn locked_memory(host: &HostFacts) -> Finding {
    let memory = LockedMemory::new(host.privileges.ignores_memlock());
    let Some(limit) = memory.limit else {
        return Finding::ok("no limit on perf's own rings");
    };
    let cpus = CpuSet::online(host.sysfs).map_or(1, |online| online.len());
    let mut held = Vec::new();
    let mut take = |wanted, least| {
        let size = memory.fit(RingSet {
            cpus,
            wanted,
            least,
        });
        let rings = locked_memory::reserve(cpus, size)?;
        let size = rings.is_some().then_some(ByteSize(size as u64));
        held.push(rings);
        io::Result::Ok(size)
    };
    let names = take(ring_size::side_band(AMPLE_RING), ring_size::LEAST_SIDE_BAND);
    let least = ring_size::least_for_samples(CallGraph::DEFAULT_STACK as usize);
    let samples = take(AMPLE_RING, least);
    let limits = format!(
        "`ulimit -l` ({}) and kernel.perf_event_mlock_kb ({})",
        ByteSize(limit),
        host.sysctl("perf_event_mlock_kb")
            .unwrap_or("unknown".into())
    );
    match (names, samples) {
        (Err(error), _) | (_, Err(error)) => Finding::warn(
            format!("perf's own rings cannot be tried: {error}"),
            "fix the failures above",
        ),
        (Ok(None), _) => Finding::fail(
            format!("{limits} leave no room for a ring on each CPU"),
            FIX,
        ),
        (Ok(Some(names)), Ok(None)) => Finding::warn(
            format!(
                "{limits} leave each CPU {names} for names and mappings, and no room for DWARF stacks"
            ),
            FIX,
        ),
        (Ok(Some(names)), Ok(Some(samples))) => {
            let detail = format!(
                "{limits} leave each CPU {names} for names and mappings, and {samples} for :S groups and DWARF stacks"
            );
            match samples < ByteSize(AMPLE_RING as u64) {
                true => Finding::warn(detail, FIX),
                false => Finding::ok(detail),
            }
        }
    }
}

pub fn sample_rate(host: &HostFacts) -> Finding {
    let fix = format!(
        "run `sysctl -w kernel.perf_event_max_sample_rate={DEFAULT_FREQUENCY}`, or give a lower -F"
    );
    match PerfSysctls::load(host.procfs).max_sample_rate {
        Some(rate) if rate >= DEFAULT_FREQUENCY => Finding::ok(format!("up to {rate} Hz")),
        Some(rate) => Finding::warn(format!("only up to {rate} Hz"), fix),
        None => Finding::warn(
            "the limit cannot be read",
            "mount procfs, or say where it is with --procfs",
        ),
    }
}
