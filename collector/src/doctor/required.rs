//! The checks without which nothing can be recorded.

use aya::maps::MapType;
use aya::programs::{ProgramError, ProgramType};
use aya::sys::{is_map_supported, is_program_supported};
use rustix::thread::{CapabilitySet as Caps, sched_getcpu};

use super::{CheckStatus, Finding, HostFacts};
use crate::host::privilege::{PrivilegedAction, capability_names};
use crate::kernel::event::{ANY, open_idle};
use crate::spec::generic::GenericEvent;

const OLDEST_KERNEL: (u32, u32) = (6, 1);

/// The running kernel's major and minor version.
pub fn version(host: &HostFacts) -> Option<(u32, u32)> {
    crate::host::kernel_version(&host.sysctl("osrelease")?)
}

pub fn kernel(host: &HostFacts) -> Finding {
    let Some((release, version)) = host.sysctl("osrelease").zip(version(host)) else {
        let detail = format!("{} is not a procfs", host.procfs.display());
        return Finding::fail(detail, "mount one, or say where it is with --procfs");
    };
    let detail = format!("Linux {release} on {}", std::env::consts::ARCH);
    match version >= OLDEST_KERNEL {
        true => Finding::ok(detail),
        // Vendors backport, so the checks below decide.
        false => Finding::warn(
            detail + " is older than any that perfsieve is tested on",
            "run Linux 6.1 or later",
        ),
    }
}

pub fn btf(host: &HostFacts) -> Finding {
    let path = host.sysfs.join("kernel/btf/vmlinux");
    match std::fs::File::open(&path) {
        Ok(_) => Finding::ok(path.display().to_string()),
        Err(error) => Finding::fail(
            format!("cannot read {}: {error}", path.display()),
            "run a kernel built with CONFIG_DEBUG_INFO_BTF; in a container, mount /sys read-only",
        ),
    }
}

pub fn capabilities(host: &HostFacts) -> Finding {
    let useful = Caps::BPF | Caps::PERFMON | Caps::SYS_ADMIN | Caps::SYS_PTRACE | Caps::SYSLOG;
    let held = host.privileges.capabilities & useful;
    match host.privileges.lacking(PrivilegedAction::Programs) {
        Some(obstacle) => Finding::blocked(CheckStatus::Fail, obstacle),
        None => Finding::ok(capability_names(held, ", ")),
    }
}

pub fn lockdown(host: &HostFacts) -> Finding {
    if let Some(obstacle) = host.privileges.locked_down(PrivilegedAction::Programs) {
        return Finding::blocked(CheckStatus::Fail, obstacle);
    }
    let unknown = "not reported: no lockdown, or securityfs is not mounted";
    Finding::ok(host.privileges.lockdown.as_deref().unwrap_or(unknown))
}

pub fn bpf(host: &HostFacts) -> Finding {
    let supported = || -> Result<bool, ProgramError> {
        Ok(is_program_supported(ProgramType::TracePoint)?
            && is_program_supported(ProgramType::PerfEvent)?
            && is_map_supported(MapType::RingBuf)?)
    };
    let outcome = supported();
    if let Err(ProgramError::SyscallError(call)) = &outcome
        && let Some(obstacle) = host.refusal(PrivilegedAction::Programs, &call.io_error)
    {
        return Finding::blocked(CheckStatus::Fail, obstacle);
    }
    match outcome {
        Ok(true) => {
            Finding::ok("tracepoint and perf-event programs load, and ring buffers can be made")
        }
        _ => Finding::fail(
            "the kernel lacks tracing programs or BPF ring buffers",
            "run a kernel built with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS, outside any sandbox that hides bpf",
        ),
    }
}

pub fn perf_events(host: &HostFacts) -> Finding {
    let GenericEvent { kind, config } = GenericEvent::DUMMY;
    let level = host
        .privileges
        .paranoid
        .map_or("unknown".into(), |level| level.to_string());
    match open_idle(kind, config, ANY, sched_getcpu() as i32, false) {
        Ok(_) => Finding::ok(format!(
            "events open on a whole CPU (kernel.perf_event_paranoid is {level})"
        )),
        Err(error) => match host.refusal(PrivilegedAction::CpuEvents, &error) {
            Some(obstacle) => Finding::blocked(CheckStatus::Fail, obstacle),
            None => Finding::fail(
                format!("perf_event_open fails: {error}"),
                "run a kernel built with CONFIG_PERF_EVENTS, outside any sandbox that hides the call",
            ),
        },
    }
}

pub fn tracefs(host: &HostFacts) -> Finding {
    let fix = "mount tracefs at /sys/kernel/tracing where we may read it; read-only is enough";
    let tracefs = match &host.tracefs {
        Ok(tracefs) => tracefs,
        Err(error) => return Finding::fail(format!("{error:#}"), fix),
    };
    let place = tracefs
        .path()
        .map_or("a private mount".into(), |path| path.display().to_string());
    let header = tracefs.read("events/header_page");
    match header.and_then(|_| tracefs.names()) {
        Ok(names) if names.is_empty() => Finding::fail(format!("no tracepoints in {place}"), fix),
        Ok(names) => Finding::ok(format!("{} tracepoints in {place}", names.len())),
        Err(error) => Finding::fail(format!("{error:#}"), fix),
    }
}
