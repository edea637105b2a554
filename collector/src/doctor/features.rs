//! The checks on which single features depend.

use std::collections::BTreeMap;
use std::fs;

use collector_ebpf::raw::RawTracepoint;

use super::{CheckStatus, Finding, HostFacts, required};
use crate::host::kallsyms::{self, KallsymsLine};
use crate::host::privilege::PrivilegedAction::{self, *};
use crate::host::process::Procfs;
use crate::host::raw_tracepoints::RawSupport;
use crate::host::tracefs::mount_points;
use crate::kernel::event::{ANY, open_idle};
use crate::plan::attach_method;
use crate::spec::AttachMode;
use crate::spec::generic::GenericEvent;

/// The kernel gives the first PID namespace this inode.
const HOST_PID_NAMESPACE: &str = "pid:[4026531836]";

fn allowed(host: &HostFacts, need: PrivilegedAction, detail: &str) -> Finding {
    match host.privileges.obstacle(need) {
        Some(obstacle) => Finding::blocked(CheckStatus::Warn, obstacle),
        None => Finding::ok(detail),
    }
}

pub fn pmu(host: &HostFacts) -> Finding {
    let GenericEvent { kind, config } = GenericEvent::CYCLES;
    match open_idle(kind, config, 0, ANY, true) {
        Ok(_) => Finding::ok("hardware counters open"),
        Err(error) => match host.refusal(UserEvents, &error) {
            Some(obstacle) => Finding::blocked(CheckStatus::Warn, obstacle),
            None => Finding::warn(
                "no hardware counters, so sampling falls back to cpu-clock",
                "in a virtual machine, have the hypervisor expose the PMU",
            ),
        },
    }
}

/// `events` are the kinds that need the `pmu`.
fn probes(host: &HostFacts, pmu: &str, need: PrivilegedAction, events: &str) -> Finding {
    let devices = host.sysfs.join("bus/event_source/devices");
    if devices.join(pmu).exists() {
        return allowed(host, need, &format!("{events} events are available"));
    }
    let option = pmu.to_uppercase();
    let fix = format!("run a kernel built with CONFIG_{option}_EVENTS");
    Finding::warn(format!("the kernel has no {pmu} PMU"), fix)
}

pub fn uprobes(host: &HostFacts) -> Finding {
    probes(host, "uprobe", Uprobes, "usdt: and uprobe:")
}

pub fn kprobes(host: &HostFacts) -> Finding {
    probes(host, "kprobe", Kprobes, "kprobe:")
}

pub fn kernel_symbols(host: &HostFacts) -> Finding {
    let function = |line: KallsymsLine| (line.kind == b'T').then_some(line.address);
    let Ok(address) = kallsyms::find_map(host.procfs, function) else {
        return Finding::warn(
            "there is no kallsyms",
            "run a kernel built with CONFIG_KALLSYMS",
        );
    };
    if address.is_some_and(|address| address != 0) {
        return Finding::ok("kallsyms shows addresses");
    }
    let fix = match host.sysctl("kptr_restrict").as_deref() {
        Some("2") => "run `sysctl -w kernel.kptr_restrict=1`, and have CAP_SYSLOG".into(),
        _ => host.privileges.explain(KernelAddresses).fix,
    };
    Finding::warn(
        "kallsyms hides addresses, so kernel functions get no names",
        fix,
    )
}

pub fn other_users(host: &HostFacts) -> Finding {
    allowed(
        host,
        OtherUsers,
        "the mappings and files of other users' processes can be read",
    )
}

pub fn cgroups(host: &HostFacts) -> Finding {
    let mounts = fs::read(host.procfs.join("self/mounts")).unwrap_or_default();
    match mount_points(&mounts, "cgroup2").next() {
        Some(path) => Finding::ok(format!("cgroup v2 at {}", path.display())),
        None => Finding::warn(
            "cgroup v2 is not mounted, and -G and --container need it",
            "run `mount -t cgroup2 none /sys/fs/cgroup`; in a container, mount the host's read-only",
        ),
    }
}

pub fn pid_namespace(host: &HostFacts) -> Finding {
    if Procfs(host.procfs.into()).check_namespace().is_err() {
        return Finding::warn(
            format!(
                "{} belongs to another PID namespace, so -p and -t are refused",
                host.procfs.display()
            ),
            "mount this one's, as `unshare --mount-proc` does, or say where it is with --procfs",
        );
    }
    match fs::read_link(host.procfs.join("self/ns/pid")) {
        Ok(link) if link.as_os_str() == HOST_PID_NAMESPACE => Finding::ok("the host's"),
        Ok(_) => Finding::ok("a container's: pids are given and recorded as it sees them"),
        Err(_) => Finding::warn(
            format!("{} does not show this process", host.procfs.display()),
            "mount the procfs of our own PID namespace",
        ),
    }
}

/// What `--attach auto` gives the events that have raw programs.
pub fn raw_tracepoints(host: &HostFacts) -> Finding {
    let Ok(tracefs) = &host.tracefs else {
        return Finding::warn("their formats cannot be read", "fix the failures above");
    };
    let support = RawSupport::examine(host.sysfs, host.procfs, |name| tracefs.format(name));
    let mut names: BTreeMap<(String, String), Vec<&str>> = BTreeMap::new();
    for raw in RawTracepoint::EVENTS {
        let choice = attach_method::choose_for(AttachMode::Auto, raw, || &support);
        let key = (choice.method.mode().to_string(), choice.reason);
        names.entry(key).or_default().push(raw.tracepoint().1);
    }
    let parts = (names.iter())
        .map(|((mode, why), names)| format!("{mode} for {}: {why}", names.join(", ")));
    Finding::ok(parts.collect::<Vec<_>>().join("; "))
}

pub fn missed_hits(host: &HostFacts) -> Finding {
    match required::version(host) >= Some((6, 7)) {
        true => Finding::ok("the kernel counts the hits for which it skips a program"),
        false => Finding::warn(
            "the kernel does not count the hits for which it skips a classic program, so `missed` is unknown with one",
            "run Linux 6.7 or later",
        ),
    }
}
