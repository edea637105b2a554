//! `cargo xtask lint`: the formatter, linter and type checker of every language in the tree.

use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::tools::process::Run;
use crate::tools::{apt, cargo, say};
use crate::{build_ebpf, layers, needs};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Check {
    /// rustfmt
    Format,
    /// The order of the collector's modules, and circles among its files
    Layers,
    /// clippy, on all that runs in user space
    Rust,
    /// clippy, on the kernel programs
    Ebpf,
    /// cppcheck; the workloads are also compiled with -Wall -Wextra -Werror
    C,
    /// shellcheck
    Shell,
    /// tsc and eslint
    Javascript,
    /// ruff and mypy
    Python,
}

#[derive(clap::Args)]
pub struct Options {
    /// The checks to run [default: all]
    checks: Vec<Check>,
}

pub fn run(options: Options) -> Result<()> {
    let checks = if options.checks.is_empty() {
        Check::value_variants()
    } else {
        &options.checks
    };
    let mut failed = Vec::new();
    for check in checks {
        say(format_args!("checking: {check:?}"));
        if let Err(error) = check.run() {
            say(format_args!("{error:#}"));
            failed.push(check);
        }
    }
    ensure!(failed.is_empty(), "these checks failed: {failed:?}");
    Ok(())
}

impl Check {
    fn run(self) -> Result<()> {
        const DENY: [&str; 2] = ["--", "-Dwarnings"];
        match self {
            Self::Format => cargo::command("fmt").args(["--all", "--check"]).run(),
            Self::Layers => layers::check(),
            // `--all-targets` leaves out the guest tests, which `cargo test` must not run.
            Self::Rust => cargo::command("clippy")
                .args([
                    "--workspace",
                    "--all-targets",
                    "--features=xtask/manuals,perfsieve-fuzz/program",
                    "--test=guest",
                    "--test=pythons",
                ])
                .args(DENY)
                .run(),
            Self::Ebpf => build_ebpf::cargo_for_bpf("clippy")?.args(DENY).run(),
            Self::C => on_files(&["*.c"], c),
            Self::Shell => on_files(&["*.sh", ".ci/run"], shell),
            Self::Javascript => on_files(&["*.js", "*.mjs", "*.cjs"], javascript),
            Self::Python => on_files(&["*.py"], python),
        }
    }
}

/// Runs `check` on the files of the checkout that match `patterns`, if there are any.
fn on_files(patterns: &[&str], check: fn(&[&str]) -> Result<()>) -> Result<()> {
    let mut git = Command::new("git");
    let files = git
        .args([
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ])
        .args(patterns)
        .read()?;
    let files: Vec<_> = files.split_terminator('\0').collect();
    if files.is_empty() {
        Ok(())
    } else {
        check(&files)
    }
}

fn c(files: &[&str]) -> Result<()> {
    apt::install(&["cppcheck"])?;
    Command::new("cppcheck")
        .args([
            "--quiet",
            "--error-exitcode=1",
            "--enable=warning,style,performance,portability",
        ])
        .args(["--library=posix", "--library=gnu", "--inline-suppr"])
        // It does not read LTTng's headers.
        .args(["EVENT", "LOGLEVEL"].map(|name| format!("-DLTTNG_UST_TRACEPOINT_{name}(...)=")))
        .args(files)
        .run()
}

fn shell(files: &[&str]) -> Result<()> {
    apt::install(&["shellcheck"])?;
    Command::new("shellcheck").args(files).run()
}

fn javascript(files: &[&str]) -> Result<()> {
    let packages = ["typescript@5.9.3", "eslint@9.39.1", "@types/node@20.19.25"];
    let modules = needs::node("lint-node", &packages)?.join("node_modules");
    Command::new(modules.join(".bin/tsc"))
        .args([
            "--allowJs",
            "--checkJs",
            "--strict",
            "--noEmit",
            "--skipLibCheck",
            "--target",
            "es2022",
        ])
        .args(["--module", "nodenext", "--typeRoots"])
        .arg(modules.join("@types"))
        .args(files)
        .run()?;
    Command::new(modules.join(".bin/eslint"))
        .args(["--config=xtask/eslint.config.cjs", "--max-warnings=0"])
        .env("NODE_PATH", &modules)
        .args(files)
        .run()
}

fn python(files: &[&str]) -> Result<()> {
    let bin = needs::python("lint-python", &["ruff==0.14.0", "mypy==1.18.2"])?.join("bin");
    Command::new(bin.join("ruff"))
        .args(["check", "--no-cache"])
        .args(files)
        .run()?;
    let mut mypy = Command::new(bin.join("mypy"));
    mypy.args([
        "--strict",
        "--ignore-missing-imports",
        "--cache-dir=target/mypy",
    ])
    .args(files)
    .run()
}
