//! `cargo xtask run`: builds as the user, and becomes root only to run.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::tools::cargo::{self, Built};
use crate::tools::process::{as_root, show};
use crate::tools::say;

/// What the scheduler and signals do to a pipeline, without the scheduler's accounting.
const DEMO: &[&str] = &[
    "trace",
    "-e",
    "sched:*,signal:*",
    "--exclude",
    "sched:sched_stat_*",
    "--",
    "sh",
    "-c",
    "ls /usr | wc -l",
];

#[derive(clap::Args)]
pub struct Options {
    /// Build with optimisation
    #[arg(long)]
    release: bool,
    /// perfsieve's arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

/// Runs perfsieve in `dir`, so that paths in its arguments mean what the user meant.
pub fn run(options: Options, dir: &Path) -> Result<()> {
    let mut build = cargo::command("build");
    let built = Built::by(build.args(options.release.then_some("--release")))?;
    let mut perfsieve = as_root(built.program("perfsieve")?);
    if options.args.is_empty() {
        say(show(perfsieve.args(DEMO)));
    }
    // Taking over this process leaves signals and the exit status to perfsieve.
    let error = perfsieve.args(options.args).current_dir(dir).exec();
    Err(error).with_context(|| format!("cannot start {}", perfsieve.get_program().display()))
}
