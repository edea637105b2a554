//! `cargo xtask soak`: the trials of endurance, which are too long for CI.

use std::ffi::OsString;

use anyhow::Result;

use crate::test::{E2E_PROFILE, build_end_to_end};
use crate::tools::apt;
use crate::tools::cargo::Built;
use crate::tools::process::{Run, as_root};
use crate::workloads::{self, Place};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// The trials' own flags, which --help lists
    #[arg(allow_hyphen_values = true)]
    args: Vec<OsString>,
}

pub fn run(options: Options) -> Result<()> {
    apt::install(&["linux-perf"])?;
    let mut build = build_end_to_end(&[]);
    build.args(["--profile", E2E_PROFILE, "--bin=perfsieve", "--bin=soak"]);
    let built = Built::by(&mut build)?;
    workloads::build(Place::Host, built.dir()?)?;
    let mut programs = OsString::from("PERFSIEVE_PROGRAMS=");
    programs.push(built.dir()?);
    let mut soak = as_root("env");
    soak.arg(programs).arg(built.program("soak")?);
    soak.args(options.args).run()
}
