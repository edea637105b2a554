//! `cargo xtask fuzz`: the targets of `fuzz/` under libFuzzer, one after another.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::tools::cargo::{self, Built};
use crate::tools::process::Run;
use crate::tools::{apt, say, workspace};

const TARGETS: [&str; 8] = [
    "records",
    "recording",
    "format",
    "events",
    "filter",
    "operand",
    "control",
    "unwind",
];

/// An input fails if it takes more address space or time than this.
const MEMORY: &str = "--as=2147483648";
const TIME: &str = "-timeout=20";
const LENGTH: &str = "-max_len=16384";

#[derive(clap::Args)]
pub struct Options {
    /// The parsers to fuzz
    #[arg(value_parser = TARGETS, default_values = TARGETS)]
    targets: Vec<String>,
    /// How long to run each
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// Run this one input, such as an earlier failure
    #[arg(long, value_name = "FILE", conflicts_with = "seconds")]
    replay: Option<PathBuf>,
    /// More options for libFuzzer
    #[arg(last = true)]
    args: Vec<String>,
}

pub fn run(options: Options, started_in: &Path) -> Result<()> {
    apt::install(&["g++"])?;
    let mut build = cargo::command("build");
    build
        .args(["--package=perfsieve-fuzz", "--bin=fuzz"])
        .arg("--features=engine")
        .env(
            "RUSTC_WORKSPACE_WRAPPER",
            workspace().join("fuzz/instrument.sh"),
        );
    let built = Built::by(&mut build)?;
    let mut failed = Vec::new();
    for target in &options.targets {
        let dir = workspace().join("target/fuzz").join(target);
        fs::create_dir_all(&dir)?;
        say(format_args!("fuzzing {target} in {}", dir.display()));
        let mut fuzzer = Command::new("prlimit");
        fuzzer
            .arg(MEMORY)
            .arg(built.program("fuzz")?)
            .args([TIME, LENGTH, "-print_final_stats=1", "-print_funcs=0"])
            .arg(format!("-max_total_time={}", options.seconds))
            .args(&options.args)
            .env("PERFSIEVE_FUZZ", target)
            .env("RUST_LIB_BACKTRACE", "0")
            .current_dir(dir);
        match &options.replay {
            Some(input) => fuzzer.arg(started_in.join(input)),
            None => fuzzer.arg("corpus"),
        };
        if fuzzer.run().is_err() {
            failed.push(target.as_str());
        }
    }
    ensure!(
        failed.is_empty(),
        "these targets failed: {}; their inputs are under target/fuzz",
        failed.join(", ")
    );
    Ok(())
}
