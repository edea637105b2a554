//! Parts of the Rust toolchain that a default installation lacks.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::process::Run;
use super::{cache, conda, say};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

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

/// Lets `cargo` build the standard library (`-Zbuild-std`), and returns where its source is.
///
/// That is still a nightly feature, and the only way to a `core` for eBPF.
pub fn allow_build_std(cargo: &mut Command) -> Result<PathBuf> {
    let library = sysroot_with_source()?.join(LIBRARY);
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &library);
    Ok(library)
}

/// A sysroot with the `rust-src` component: rustup's, or else a copy from conda-forge.
fn sysroot_with_source() -> Result<PathBuf> {
    let _lock = cache::lock("rustup")?;
    let own = Command::new("rustc").arg("--print=sysroot").read()?;
    let own = Path::new(own.trim());
    if own.join(LIBRARY).exists() {
        return Ok(own.to_owned());
    }
    let release = fact("release")?;
    let name = format!("rust-src-{release}");
    if !cache::dir()?.join(&name).exists() {
        say("installing with rustup: rust-src");
        match Command::new("rustup")
            .args(["component", "add", "rust-src"])
            .run_quietly()
        {
            Ok(()) => return Ok(own.to_owned()),
            Err(_) => say("rustup cannot; asking micromamba"),
        }
    }
    cache::entry(&name, "", |prefix| {
        conda::create(prefix, &["--no-deps", &format!("rust-src={release}")])
            .context("run `rustup component add rust-src`")
    })
}
