//! The guests: their kernels, and the machines that QEMU emulates for them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::tools::apt::{self, Index};
use crate::tools::arch::Arch;
use crate::tools::{cache, entries};

#[derive(Clone, Copy, ValueEnum)]
pub enum Guest {
    /// Linux 6.1 on x86-64: the oldest verifier that perfsieve supports
    #[value(name = "6.1")]
    Linux6_1,
    /// Linux 6.12 on x86-64
    #[value(name = "6.12")]
    Linux6_12,
    /// Debian unstable's Linux on x86-64, 7.2 or later, with `preempt=full`
    Sid,
    /// Linux 6.12 on arm64, with a PMU that counts cycles and instructions
    Arm64,
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value()
            .map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// An oops or a lockup becomes a panic, and a panic ends QEMU. The thresholds allow for a busy host.
/// With `norandmaps`, QEMU reuses what it has translated when a program runs again.
const KERNEL_ARGUMENTS: &str = "loglevel=4 norandmaps mitigations=off cryptomgr.notests panic=-1 oops=panic \
    softlockup_panic=1 watchdog_thresh=30 sysctl.kernel.panic_on_rcu_stall=1 rcupdate.rcu_cpu_stall_timeout=60";

/// A disk that reads as zeroes and forgets. The first read of sector 800,000 fails, and the driver requeues it.
const DISK: &str = r#"{"driver": "raw", "node-name": "disk", "file": {"driver": "blkdebug",
    "inject-error": [{"event": "read_aio", "sector": 800000, "once": true}],
    "image": {"driver": "null-co", "read-zeroes": true}}}"#;

/// The tree that holds QEMU.
pub fn emulators() -> Result<PathBuf> {
    apt::unpack_for_host("qemu", &["qemu-system-x86", "qemu-system-arm"])
}

impl Guest {
    pub fn arch(self) -> Arch {
        match self {
            Self::Linux6_1 | Self::Linux6_12 | Self::Sid => Arch::X86_64,
            Self::Arm64 => Arch::Arm64,
        }
    }

    /// The files of the kernel that Debian's metapackage of the series depends on.
    pub fn kernel_tree(self) -> Result<PathBuf> {
        let metapackage = match self {
            Self::Linux6_1 | Self::Sid => "linux-image-cloud-amd64",
            Self::Linux6_12 => "linux-image-6.12-cloud-amd64",
            Self::Arm64 => "linux-image-6.12-cloud-arm64",
        };
        cache::entry(&format!("kernel-{self}"), metapackage, |tree| {
            let index = match self {
                Self::Sid => Index::sid(self.arch())?,
                _ => Index::of(self.arch())?,
            };
            let mut packages = index.with_dependencies(&[metapackage], "/dev/null")?;
            packages.retain(|name| {
                name.starts_with("linux-image-") || name.starts_with("linux-binary-")
            });
            index.unpack(&packages, tree)
        })
    }

    /// The kernel image.
    pub fn kernel(self) -> Result<PathBuf> {
        let tree = self.kernel_tree()?;
        // Newer packages leave it to their scripts to copy the image to `/boot`.
        let modules = entries(&tree.join("usr/lib/modules"))?;
        let mut images = entries(&tree.join("boot"))?;
        images.extend(modules.iter().map(|release| release.join("vmlinuz")));
        let is_image =
            |path: &PathBuf| path.to_string_lossy().contains("/vmlinuz") && path.exists();
        images
            .into_iter()
            .find(is_image)
            .context("the kernel's package has no image")
    }

    /// The command that boots this guest, with its console on standard output and no network.
    pub fn qemu(self, initramfs: &Path) -> Result<Command> {
        let tree = emulators()?;
        let mut qemu = apt::unpacked_program(
            &tree,
            &format!("usr/bin/qemu-system-{}", self.arch().machine()),
        );
        qemu.env(
            "QEMU_MODULE_DIR",
            tree.join("usr/lib")
                .join(Arch::HOST.multiarch())
                .join("qemu"),
        );
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(tree.join(firmware));
        }
        let (machine, console) = match self.arch() {
            Arch::X86_64 => ("-smp 2", "ttyS0"),
            // The PMU counts instructions only under -icount, which runs one CPU at a time.
            Arch::Arm64 => (
                "-machine virt -cpu cortex-a72 -icount shift=0,sleep=off",
                "ttyAMA0",
            ),
        };
        let preempt = match self {
            Self::Sid => "preempt=full",
            _ => "",
        };
        qemu.args(machine.split(' '))
            // With a thread for each CPU, QEMU 7.2 can keep running code that the kernel has
            // patched, and then the guest hangs in a tracepoint's switch.
            .args([
                "-accel",
                "tcg,thread=single",
                "-m",
                "4G",
                "-nodefaults",
                "-nic",
                "none",
                "-no-reboot",
            ])
            // Debian's kernels have the driver for NVMe built in.
            .args(["-blockdev", DISK])
            .args(["-device", "nvme,drive=disk,serial=1"])
            .args(["-display", "none", "-serial", "stdio", "-kernel"])
            .arg(self.kernel()?)
            .arg("-initrd")
            .arg(initramfs)
            .args([
                "-append",
                &format!("console={console} {KERNEL_ARGUMENTS} {preempt} GUEST={self}"),
            ]);
        Ok(qemu)
    }
}
