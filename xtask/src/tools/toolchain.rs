//! Parts of the Rust toolchain that a default installation lacks.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::process::Run;
use super::{cache, say};

/// One line of `rustc -vV`, such as `release` or `LLVM version`.
pub fn fact(name: &str) -> Result<String> {
    let facts = Command::new("rustc").arg("-vV").read()?;
    let value = facts
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value
        .with_context(|| format!("`rustc -vV` does not give its {name}"))?
        .to_owned())
}

/// The source of the standard library.
pub fn library_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    Ok(sysroot_with("rust-src", LIBRARY)?.join(LIBRARY))
}

/// A sysroot in which `component` has put `path`: rustup's, or else a copy from conda-forge.
fn sysroot_with(component: &str, path: &str) -> Result<PathBuf> {
    let own = Command::new("rustc").arg("--print=sysroot").read()?;
    let own = Path::new(own.trim());
    if own.join(path).exists() {
        return Ok(own.to_owned());
    }
    let release = fact("release")?;
    let name = format!("{component}-{release}");
    if !cache::dir()?.join(&name).exists() {
        say(format_args!("installing with rustup: {component}"));
        match Command::new("rustup")
            .args(["component", "add", component])
            .run_quietly()
        {
            Ok(()) => return Ok(own.to_owned()),
            Err(_) => say("rustup cannot; asking micromamba"),
        }
    }
    cache::entry(&name, "", |prefix| {
        // micromamba refuses a directory that it did not make.
        std::fs::remove_dir(prefix)?;
        Command::new("micromamba")
            .args([
                "create",
                "--yes",
                "--no-deps",
                "--channel=conda-forge",
                "--prefix",
            ])
            .arg(prefix)
            .arg(format!("{component}={release}"))
            .run_quietly()
            .with_context(|| format!("run `rustup component add {component}`"))
    })
}
