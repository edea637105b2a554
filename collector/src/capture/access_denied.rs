//! Warns of processes whose mappings or files we may not read.

use crate::host::HostRoots;
use crate::host::privilege::{PrivilegedAction, Privileges};

/// Warns of the first such process only: under `-a` the cause is the same for hundreds.
#[derive(Default)]
pub struct AccessDeniedWarning {
    /// The cause and the fix, until they have been given.
    advice: Option<String>,
}

impl AccessDeniedWarning {
    pub fn new(roots: &HostRoots) -> Self {
        let privileges = Privileges::read(&roots.procfs, &roots.sysfs);
        let advice = match privileges.lacking(PrivilegedAction::OtherUsers) {
            Some(obstacle) => obstacle.to_string(),
            None => "we have CAP_SYS_PTRACE, so it is outside our user namespace, or a security \
                     module such as AppArmor or SELinux denies it: see the audit log; in Kubernetes, set appArmorProfile to Unconfined"
                .into(),
        };
        Self {
            advice: Some(advice),
        }
    }

    pub fn is_given(&self) -> bool {
        self.advice.is_none()
    }

    /// `what` of the process `pid` cannot be read.
    pub fn give(&mut self, pid: u32, what: &str) {
        if let Some(advice) = self.advice.take() {
            log::warn!(
                "the functions of process {pid}, and of any other whose {what} we cannot read, \
                 will have no names: {advice}"
            );
        }
    }
}
