//! Building with cargo, and finding what it built.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::process::Run;

/// `cargo SUBCOMMAND`.
pub fn command(subcommand: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` describes xtask in these. Build scripts watch them, so passing them on would
    // rebuild what a plain `cargo build` has just built.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.arg(subcommand);
    cargo
}

/// A program that cargo built.
pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    /// Whether it runs tests.
    pub is_test: bool,
}

/// The programs that one cargo command built, or found fresh.
pub struct Built(pub Vec<Executable>);

impl Built {
    /// Runs a `cargo build`.
    pub fn by(cargo: &mut Command) -> Result<Self> {
        Self::with_rustc_flags(cargo, &[])
    }

    /// Runs a `cargo rustc`, which gives `flags` to its last crate alone.
    pub fn with_rustc_flags(cargo: &mut Command, flags: &[&str]) -> Result<Self> {
        let messages = cargo
            .args(["--message-format=json-render-diagnostics", "--"])
            .args(flags)
            .read()?;
        let executables = messages.lines().filter_map(|line| {
            let message: Value = serde_json::from_str(line).ok()?;
            Some(Executable {
                name: message["target"]["name"].as_str()?.into(),
                path: message["executable"].as_str()?.into(),
                is_test: message["profile"]["test"].as_bool()?,
            })
        });
        Ok(Self(executables.collect()))
    }

    /// The program `name`, as opposed to its tests.
    pub fn program(&self, name: &str) -> Result<&Path> {
        let found = self
            .0
            .iter()
            .find(|built| built.name == name && !built.is_test);
        Ok(&found
            .with_context(|| format!("cargo did not build {name}"))?
            .path)
    }

    /// Where the programs are.
    pub fn dir(&self) -> Result<&Path> {
        self.program("workload")?
            .parent()
            .context("the workload is in no directory")
    }

    pub fn tests(&self) -> impl Iterator<Item = &Executable> {
        self.0.iter().filter(|built| built.is_test)
    }
}
