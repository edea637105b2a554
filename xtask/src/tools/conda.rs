//! Packages from conda-forge, for what Debian 12 lacks.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::process::Run;
use super::{cache, say};

/// The environment `name`, which holds `packages`, as `name=version`, and what they depend on.
pub fn environment(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let list = packages.join(" ");
    cache::entry(name, &list, |prefix| {
        say(format_args!(
            "installing with micromamba into {}: {list}",
            prefix.display()
        ));
        create(prefix, packages).context("this needs micromamba on PATH")
    })
}

/// Runs `micromamba create` with `args` for `prefix`, an empty directory.
pub fn create(prefix: &Path, args: &[&str]) -> Result<()> {
    // micromamba refuses a directory that it did not make.
    std::fs::remove_dir(prefix)?;
    Command::new("micromamba")
        .args(["create", "--yes", "--override-channels"])
        .args(["--channel=conda-forge", "--prefix"])
        .arg(prefix)
        .args(args)
        .run_quietly()
}
