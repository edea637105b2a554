//! What this process may do, and what to tell a user when the kernel refuses.
//!
//! Distributions patch the kernel's checks, so a refusal cannot be predicted. Callers make the
//! system call first, and ask here for the cause of an `EPERM` or `EACCES`.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use rustix::thread::{CapabilitySet as Caps, capabilities};

use super::pmu::PerfSysctls;

/// Something that the kernel allows only to some. It displays as a message names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum PrivilegedAction {
    /// Loading eBPF programs and making their maps.
    #[strum(to_string = "loading eBPF programs")]
    Programs,
    /// Opening an event on a process of our own user, for its user-space part alone.
    #[strum(to_string = "opening perf events")]
    UserEvents,
    /// Opening an event on a whole CPU. Attaching to a tracepoint does so.
    #[strum(to_string = "opening events on a whole CPU")]
    CpuEvents,
    /// Opening an event on the `uprobe` PMU, for USDT probes too.
    #[strum(to_string = "placing a probe in a program")]
    Uprobes,
    /// Opening an event on the `kprobe` PMU.
    #[strum(to_string = "placing a probe in the kernel")]
    Kprobes,
    /// Reading the mappings and files of another user's process.
    #[strum(to_string = "looking into another user's process")]
    OtherUsers,
    /// Seeing the addresses in kallsyms.
    #[strum(to_string = "reading kernel addresses")]
    KernelAddresses,
    /// Launching a command as another user.
    #[strum(to_string = "running a command as another user")]
    SwitchUser,
}

impl PrivilegedAction {
    fn capabilities(self) -> Caps {
        match self {
            Self::Programs => Caps::BPF | Caps::PERFMON,
            Self::UserEvents | Self::CpuEvents | Self::Kprobes => Caps::PERFMON,
            Self::Uprobes => Caps::SYS_ADMIN,
            Self::OtherUsers => Caps::SYS_PTRACE,
            Self::KernelAddresses => Caps::SYSLOG,
            Self::SwitchUser => Caps::SETUID | Caps::SETGID,
        }
    }

    /// The highest `perf_event_paranoid` at which no capability is needed.
    fn open_to_all_at(self) -> Option<i32> {
        match self {
            Self::UserEvents => Some(2),
            Self::CpuEvents => Some(0),
            _ => None,
        }
    }
}

/// Why something is refused, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {fix}")]
pub struct MissingPrivilege {
    pub cause: String,
    pub fix: String,
}

/// The facts that the kernel's checks read.
#[derive(Clone, Debug)]
pub struct Privileges {
    /// The effective set. Being uid 0 counts for nothing.
    pub capabilities: Caps,
    /// `kernel.perf_event_paranoid`.
    pub paranoid: Option<i32>,
    /// `none`, `integrity` or `confidentiality`, where securityfs tells.
    pub lockdown: Option<String>,
    /// Capabilities held inside a user namespace do not count for BPF or perf events.
    pub in_user_namespace: bool,
    /// Whether a seccomp filter watches our system calls.
    pub seccomp: bool,
}

/// `CAP_PERFMON and CAP_BPF`, with `separator` in place of ` and `.
pub fn capability_names(set: Caps, separator: &str) -> String {
    let names = set.iter_names().map(|(name, _)| format!("CAP_{name}"));
    names.sorted().join(separator)
}

impl Privileges {
    /// Those of the calling thread. What cannot be read is taken as no obstacle.
    pub fn read(procfs: &Path, sysfs: &Path) -> Self {
        let text = |root: &Path, name| fs::read_to_string(root.join(name)).ok();
        let lockdown = text(sysfs, "kernel/security/lockdown");
        let seccomp = |line: &str| line.split_whitespace().eq(["Seccomp:", "2"]);
        Self {
            capabilities: capabilities(None).map_or(Caps::empty(), |sets| sets.effective),
            paranoid: PerfSysctls::load(procfs).paranoid,
            lockdown: lockdown.and_then(|modes| Some(modes.split(['[', ']']).nth(1)?.to_owned())),
            in_user_namespace: text(procfs, "self/uid_map")
                .is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"])),
            seccomp: text(procfs, "self/status").is_some_and(|status| status.lines().any(seccomp)),
        }
    }

    /// Whether the kernel lets perf's mmap rings exceed `RLIMIT_MEMLOCK`.
    pub fn ignores_memlock(&self) -> bool {
        self.capabilities.contains(Caps::IPC_LOCK) || self.paranoid == Some(-1)
    }

    /// Why the kernel has just refused `need` with `EPERM` or `EACCES`.
    pub fn explain(&self, need: PrivilegedAction) -> MissingPrivilege {
        self.obstacle(need).unwrap_or_else(|| MissingPrivilege {
            cause: format!("the kernel refuses {need}, though we have the privileges"),
            fix: match self.seccomp {
                true => {
                    "a seccomp filter is in force: allow bpf and perf_event_open in its profile"
                }
                false => "look for a denial by SELinux or AppArmor in the audit log",
            }
            .into(),
        })
    }

    /// What is known to stand in the way of `need`.
    pub fn obstacle(&self, need: PrivilegedAction) -> Option<MissingPrivilege> {
        self.locked_down(need)
            .or_else(|| self.too_paranoid(need))
            .or_else(|| self.lacking(need))
    }

    /// Kernel lockdown, if it forbids `need`.
    pub fn locked_down(&self, need: PrivilegedAction) -> Option<MissingPrivilege> {
        let reads_kernel = matches!(need, PrivilegedAction::Programs | PrivilegedAction::Kprobes);
        (reads_kernel && self.lockdown.as_deref() == Some("confidentiality")).then(|| {
            MissingPrivilege {
                cause: format!("kernel lockdown is at confidentiality, which forbids {need}"),
                fix: "boot with lockdown=integrity".into(),
            }
        })
    }

    /// Debian and Ubuntu add levels above 2, at which CAP_PERFMON is not enough.
    fn too_paranoid(&self, need: PrivilegedAction) -> Option<MissingPrivilege> {
        let level = self.paranoid.filter(|&level| level > 2)?;
        let held = self.held(need);
        let is_barred = need.open_to_all_at().is_some() || need == PrivilegedAction::Kprobes;
        if !is_barred || held.contains(Caps::SYS_ADMIN) {
            return None;
        }
        let lower = "sysctl -w kernel.perf_event_paranoid=2";
        let fix = match held.contains(Caps::PERFMON) || need == PrivilegedAction::UserEvents {
            true => format!("run `{lower}` on the host, or grant CAP_SYS_ADMIN"),
            false => format!("run with sudo, or grant CAP_PERFMON and run `{lower}` on the host"),
        };
        let cause = format!(
            "kernel.perf_event_paranoid is {level}, at which Debian's kernels keep {need} to CAP_SYS_ADMIN"
        );
        Some(MissingPrivilege { cause, fix })
    }

    /// The capabilities that count towards `need`.
    fn held(&self, need: PrivilegedAction) -> Caps {
        match need {
            PrivilegedAction::OtherUsers | PrivilegedAction::SwitchUser => self.capabilities,
            _ if self.in_user_namespace => Caps::empty(),
            _ if self.capabilities.contains(Caps::SYS_ADMIN) => {
                self.capabilities | Caps::BPF | Caps::PERFMON
            }
            _ => self.capabilities,
        }
    }

    /// The capabilities that `need` takes and we do not hold.
    pub fn lacking(&self, need: PrivilegedAction) -> Option<MissingPrivilege> {
        let missing = need.capabilities() - self.held(need);
        let levels = need.open_to_all_at().zip(self.paranoid);
        if missing.is_empty() || levels.is_some_and(|(allowed, level)| level <= allowed) {
            return None;
        }
        let names = capability_names(missing, " and ");
        let mut cause = format!("{need} needs {names}");
        let mut fix = format!("run with sudo, or grant {names}");
        if self.in_user_namespace {
            cause += " on the host, and we are in a user namespace";
            fix = "run outside the user namespace (a rootless container cannot trace)".into();
        }
        if let Some((allowed, level)) = levels {
            cause += &format!(" while kernel.perf_event_paranoid is {level}");
            fix += &format!(", or run `sysctl -w kernel.perf_event_paranoid={allowed}`");
        }
        Some(MissingPrivilege { cause, fix })
    }
}

#[cfg(test)]
mod tests {
    use super::PrivilegedAction::{CpuEvents, Programs, UserEvents};
    use super::*;

    fn holding(capabilities: Caps, paranoid: i32) -> Privileges {
        Privileges {
            capabilities,
            paranoid: Some(paranoid),
            lockdown: None,
            in_user_namespace: false,
            seccomp: false,
        }
    }

    #[track_caller]
    fn says(privileges: &Privileges, need: PrivilegedAction, words: &str) {
        let text = privileges.explain(need).to_string();
        assert!(text.contains(words), "{text}");
    }

    #[test]
    fn only_what_is_missing_is_named() {
        let [none, perfmon] = [Caps::empty(), Caps::PERFMON].map(|held| holding(held, 2));
        says(&none, Programs, "needs CAP_BPF and CAP_PERFMON;");
        says(&perfmon, Programs, "needs CAP_BPF;");
        says(&none, CpuEvents, "paranoid=0");
        assert_eq!(holding(Caps::SYS_ADMIN, 3).obstacle(Programs), None);
        assert_eq!(none.obstacle(UserEvents), None);
        assert_eq!(perfmon.obstacle(CpuEvents), None);
    }

    #[test]
    fn level_three_is_blamed_in_spite_of_perfmon() {
        let fix = "paranoid=2` on the host, or grant CAP_SYS_ADMIN";
        says(&holding(Caps::PERFMON, 3), CpuEvents, fix);
        assert_eq!(holding(Caps::SYS_ADMIN, 3).obstacle(CpuEvents), None);
    }

    #[test]
    fn with_every_capability_the_cause_lies_elsewhere() {
        let mut root = holding(Caps::all(), 2);
        says(&root, Programs, "SELinux");
        root.seccomp = true;
        says(&root, Programs, "seccomp");
        root.in_user_namespace = true;
        says(&root, Programs, "outside the user namespace");
        root.lockdown = Some("confidentiality".into());
        says(&root, Programs, "lockdown=integrity");
    }
}
