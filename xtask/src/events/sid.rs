//! Debian unstable's libpfm4 and perf. Each knows only the CPUs of the architecture that it is built for,
//! so the other architecture's run under QEMU.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::tools::apt::{self, Index};
use crate::tools::arch::Arch;
use crate::tools::cache;

const PACKAGES: [&str; 2] = ["libpfm4-dev", "linux-perf"];

pub struct SidTree {
    pub arch: Arch,
    pub root: PathBuf,
}

impl SidTree {
    pub fn fetch(arch: Arch) -> Result<Self> {
        let name = format!("events-{}", arch.debian());
        let root = cache::entry(&name, &PACKAGES.join(" "), |root| {
            let index = Index::sid(arch)?;
            index.unpack(&index.with_dependencies(&PACKAGES, "/dev/null")?, root)
        })?;
        Ok(Self { arch, root })
    }

    pub fn libraries(&self) -> PathBuf {
        self.root.join("usr/lib").join(self.arch.multiarch())
    }

    /// Runs `program` with the tree's libraries.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let loader = self.libraries().join(match self.arch {
            Arch::X86_64 => "ld-linux-x86-64.so.2",
            Arch::Arm64 => "ld-linux-aarch64.so.1",
        });
        let mut command = Command::new(&loader);
        if self.arch != Arch::HOST {
            let qemu = apt::unpack_for_host("qemu-user", &["qemu-user"])?;
            command =
                apt::unpacked_program(&qemu, &format!("usr/bin/qemu-{}", self.arch.machine()));
            command.arg(loader);
        }
        command.arg("--library-path").arg(self.libraries());
        command.arg(program);
        Ok(command)
    }
}
