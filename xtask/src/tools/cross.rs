//! Building for an architecture that may not be the host's.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::arch::Arch;
use super::process::Run;
use super::{cache, cargo, empty_dir, toolchain, workspace};

/// Makes cargo commands for one architecture and profile.
///
/// A cross build compiles the standard library too, so its target directory is in the cache, for
/// all checkouts to take turns in. This value is the turn: keep it while using what was built.
pub struct Builder {
    arch: Arch,
    profile: String,
    shared: Option<(PathBuf, File)>,
}

impl Builder {
    pub fn new(arch: Arch, profile: &str) -> Result<Self> {
        let mut builder = Self {
            arch,
            profile: profile.into(),
            shared: None,
        };
        if arch != Arch::HOST {
            let name = format!("target-{}", arch.debian());
            let turn = cache::lock(&format!("{name}/{profile}"))?;
            builder.shared = Some((cache::dir()?.join(&name), turn));
            builder.forget_other_checkouts()?;
        }
        Ok(builder)
    }

    /// Cargo goes by modification times, and would take another checkout's build for this one's.
    fn forget_other_checkouts(&self) -> Result<()> {
        let Some((target, _)) = &self.shared else {
            return Ok(());
        };
        let name = format!("target-{}-{}", self.arch.debian(), self.profile);
        cache::entry(&name, &workspace().to_string_lossy(), |_| {
            empty_dir(
                &target
                    .join(self.arch.rust_target())
                    .join(&self.profile)
                    .join("workloads"),
            )?;
            // Cargo cleans only a directory that it recognises as its own.
            fs::write(
                target.join("CACHEDIR.TAG"),
                "Signature: 8a477f597d28d172789f06886806bc55\n",
            )?;
            let mut clean = cargo::command("clean");
            clean.args(
                ["perfsieve", "perfsieve-tests", "collector-ebpf"]
                    .map(|name| format!("--package={name}")),
            );
            self.aim(&mut clean)?.run_quietly()
        })?;
        Ok(())
    }

    /// Points a cargo command at the architecture and the profile.
    pub fn aim<'a>(&self, cargo: &'a mut Command) -> Result<&'a mut Command> {
        cargo.args(["--profile", &self.profile]);
        if let Some((target_dir, _)) = &self.shared {
            let target = self.arch.rust_target();
            let linker = format!(
                "CARGO_TARGET_{}_LINKER",
                target.to_uppercase().replace('-', "_")
            );
            toolchain::allow_build_std(cargo)?;
            cargo
                .args(["-Zbuild-std", "--target", &target, "--target-dir"])
                .arg(target_dir);
            cargo.env(linker, self.arch.gcc()?);
        }
        Ok(cargo)
    }
}
