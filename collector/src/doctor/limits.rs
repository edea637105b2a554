//! The checks on limits that a large recording can reach.

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet as Caps, sched_getcpu};

use super::{Finding, Host, open_idle};
use crate::kernel::attached::{self, MAX_PROGRAMS};
use crate::kernel::event::ANY;
use crate::perfdata::attr::kind;

/// Every recording needs some of these, and they are where other agents gather. Asking about all
/// tracepoints would take minutes, because each closes slowly.
const CROWDED: [&str; 6] = [
    "sched:sched_process_fork",
    "sched:sched_process_exec",
    "sched:sched_process_exit",
    "sched:sched_switch",
    "raw_syscalls:sys_enter",
    "raw_syscalls:sys_exit",
];

/// An attached tracepoint holds an event and a link, and kernels have about 2,000 of them.
const DESCRIPTORS_FOR_ALL: u64 = 4096;

/// perf's default for `-F`, and ours.
const DEFAULT_FREQUENCY: u64 = 4000;

pub fn tracepoint_programs(host: &Host) -> Finding {
    let count = |name| {
        let id = host.tracefs.as_ref().ok()?.format(name).ok()?.id;
        let event = open_idle(
            kind::TRACEPOINT,
            id.into(),
            ANY,
            sched_getcpu() as i32,
            false,
        )
        .ok()?;
        Some((attached::programs(&event).ok()?, name))
    };
    let Some((most, name)) = CROWDED.into_iter().filter_map(count).max() else {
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

pub fn descriptors(_: &Host) -> Finding {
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

pub fn locked_memory(host: &Host) -> Finding {
    let exempt = host.privileges.capabilities.contains(Caps::IPC_LOCK)
        || host.privileges.paranoid == Some(-1);
    let Some(limit) = getrlimit(Resource::Memlock).current.filter(|_| !exempt) else {
        return Finding::ok("no limit on perf's own rings");
    };
    let per_cpu = host
        .sysctl("perf_event_mlock_kb")
        .and_then(|size| size.parse().ok())
        .unwrap_or(0);
    let detail = format!(
        "perf's own rings may take {} a CPU and {} more",
        ByteSize::kib(per_cpu),
        ByteSize(limit)
    );
    match ByteSize(limit) >= ByteSize::mib(8) {
        true => Finding::ok(detail),
        false => Finding::warn(
            detail,
            "for :S groups and DWARF stacks, raise `ulimit -l` or grant CAP_IPC_LOCK",
        ),
    }
}

pub fn sample_rate(host: &Host) -> Finding {
    let fix = format!(
        "run `sysctl -w kernel.perf_event_max_sample_rate={DEFAULT_FREQUENCY}`, or give a lower -F"
    );
    match host
        .sysctl("perf_event_max_sample_rate")
        .and_then(|rate| rate.parse::<u64>().ok())
    {
        Some(rate) if rate >= DEFAULT_FREQUENCY => Finding::ok(format!("up to {rate} Hz")),
        Some(rate) => Finding::warn(format!("only up to {rate} Hz"), fix),
        None => Finding::warn(
            "the limit cannot be read",
            "mount procfs, or say where it is with --procfs",
        ),
    }
}
