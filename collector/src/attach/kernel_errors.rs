//! Puts the kernel's refusals in words.

use std::io;

use anyhow::anyhow;

use crate::host::HostRoots;
use crate::host::privilege::{PrivilegedAction, Privileges};
use crate::kernel::locked_memory::LockedMemory;

pub struct KernelErrorExplainer {
    privileges: Privileges,
    descriptor_limit: u64,
}

impl KernelErrorExplainer {
    pub fn new(roots: &HostRoots, descriptor_limit: u64) -> Self {
        Self {
            privileges: Privileges::read(&roots.procfs, &roots.sysfs),
            descriptor_limit,
        }
    }

    pub fn locked_memory(&self) -> LockedMemory {
        LockedMemory::new(self.privileges.ignores_memlock())
    }

    /// Fails, naming the privilege, if `need` is known not to be met.
    pub fn check(&self, need: PrivilegedAction) -> anyhow::Result<()> {
        self.privileges
            .obstacle(need)
            .map_or(Ok(()), |obstacle| Err(obstacle.into()))
    }

    /// Fails, stating the need, if `count` more descriptors cannot be open.
    pub fn check_descriptors(&self, count: usize) -> anyhow::Result<()> {
        // Maps, programs, control and the output.
        const OURS: u64 = 48;
        let needed = count as u64 + OURS;
        anyhow::ensure!(
            needed <= self.descriptor_limit,
            "this recording needs about {needed} file descriptors, and the limit is {}; raise it with `ulimit -n {needed}`, or choose fewer events",
            self.descriptor_limit
        );
        Ok(())
    }

    /// The cause and the fix of a failed call that has `need`.
    pub fn explain(&self, error: io::Error, need: PrivilegedAction) -> anyhow::Error {
        match error.raw_os_error() {
            Some(libc::EPERM | libc::EACCES) => self.privileges.explain(need).into(),
            Some(libc::EMFILE) => anyhow!(
                "all {} file descriptors that we may have are in use; raise the limit with `ulimit -n`",
                self.descriptor_limit
            ),
            _ => error.into(),
        }
    }
}
