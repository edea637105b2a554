//! What this host allows, and the fix for what it does not. Where it can, a check asks the kernel
//! to do the thing, because settings alone do not tell what a patched kernel or a sandbox permits.

mod features;
mod limits;
mod required;

use std::fmt;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::Serialize;

use crate::host::privilege::{MissingPrivilege, PrivilegedAction, Privileges};
use crate::host::read_line;
use crate::host::tracefs::Tracefs;

/// How a check came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    /// Some feature is missing, but tracepoints can be recorded.
    Warn,
    /// `record` cannot work.
    #[strum(to_string = "FAIL")]
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    status: CheckStatus,
    detail: String,
    fix: Option<String>,
}

impl Finding {
    fn ok(detail: impl Into<String>) -> Self {
        Self {
            status: CheckStatus::Ok,
            detail: detail.into(),
            fix: None,
        }
    }

    fn warn(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            status: CheckStatus::Warn,
            detail: detail.into(),
            fix: Some(fix.into()),
        }
    }

    fn fail(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            status: CheckStatus::Fail,
            ..Self::warn(detail, fix)
        }
    }

    fn blocked(status: CheckStatus, MissingPrivilege { cause, fix }: MissingPrivilege) -> Self {
        Self {
            status,
            ..Self::warn(cause, fix)
        }
    }
}

/// What the checks look at.
struct HostFacts<'a> {
    procfs: &'a Path,
    sysfs: &'a Path,
    tracefs: anyhow::Result<Tracefs>,
    privileges: Privileges,
}

impl HostFacts<'_> {
    /// The value of `kernel.NAME`.
    fn sysctl(&self, name: &str) -> Option<String> {
        read_line(&self.procfs.join("sys/kernel").join(name))
    }

    /// Why `error` came back, if it is a refusal of `need`.
    fn refusal(&self, need: PrivilegedAction, error: &io::Error) -> Option<MissingPrivilege> {
        (error.kind() == ErrorKind::PermissionDenied).then(|| self.privileges.explain(need))
    }
}

type CheckFn = fn(&HostFacts) -> Finding;

const CHECKS: [(&str, CheckFn); 20] = [
    ("kernel", required::kernel),
    ("btf", required::btf),
    ("capabilities", required::capabilities),
    ("lockdown", required::lockdown),
    ("bpf", required::bpf),
    ("perf-events", required::perf_events),
    ("tracefs", required::tracefs),
    ("pmu", features::pmu),
    ("uprobes", features::uprobes),
    ("kprobes", features::kprobes),
    ("kernel-symbols", features::kernel_symbols),
    ("other-users", features::other_users),
    ("cgroups", features::cgroups),
    ("pid-namespace", features::pid_namespace),
    ("raw-tracepoints", features::raw_tracepoints),
    ("missed-hits", features::missed_hits),
    ("tracepoint-programs", limits::tracepoint_programs),
    ("descriptors", limits::descriptors),
    ("locked-memory", limits::locked_memory),
    ("sample-rate", limits::sample_rate),
];

#[derive(Debug, Serialize)]
struct NamedFinding {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

/// The outcome of every check.
#[derive(Debug, Serialize)]
pub struct DoctorReport {
    /// Whether no check failed.
    pub ok: bool,
    checks: Vec<NamedFinding>,
}

/// Runs every check, with these mount points.
pub fn examine(tracefs: Option<&Path>, sysfs: &Path, procfs: &Path) -> DoctorReport {
    let host = HostFacts {
        procfs,
        sysfs,
        tracefs: Tracefs::open(tracefs, procfs),
        privileges: Privileges::read(procfs, sysfs),
    };
    let checks = Vec::from(CHECKS.map(|(name, examine)| NamedFinding {
        name,
        finding: examine(&host),
    }));
    let ok = checks
        .iter()
        .all(|check| check.finding.status != CheckStatus::Fail);
    DoctorReport { ok, checks }
}

impl fmt::Display for DoctorReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for NamedFinding { name, finding } in &self.checks {
            writeln!(f, "{:4}  {name:19}  {}", finding.status, finding.detail)?;
            if let Some(fix) = &finding.fix {
                writeln!(f, "{:27}fix: {fix}", "")?;
            }
        }
        f.write_str(match self.ok {
            true => "\nperfsieve can record here.",
            false => "\nperfsieve cannot record here until the failures are fixed.",
        })
    }
}
