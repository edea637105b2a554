//! `cargo xtask test`: the unit tests, then the end-to-end tests that are safe on a shared machine.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::tools::arch::Arch;
use crate::tools::cargo::{self, Built};
use crate::tools::cross::Builder;
use crate::tools::process::{Run, as_root};
use crate::tools::{say, workspace};
use crate::workloads::{self, Place};
use crate::{dist, needs};

/// The most end-to-end tests at once, on any number of CPUs. A tracepoint takes 64 programs, and
/// each recording has rings for every CPU.
const MOST_THREADS: usize = 8;
/// The cargo profile of the end-to-end tests, on the host and in guests.
pub const E2E_PROFILE: &str = "e2e";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Suite {
    /// The tests inside each package
    Unit,
    /// End-to-end tests that also run in the guests
    Portable,
    /// End-to-end tests that need compilers, servers or a browser
    Host,
    /// The last commit, as `cargo install --git` builds it
    Install,
    /// Our files, read by the newest perf, samply and quipper. It runs only when named
    Oracles,
    /// Python's frames in every version of CPython. It runs only when named
    Pythons,
}

#[derive(clap::Args)]
pub struct Options {
    /// The suites to run
    #[arg(value_enum, default_values = ["unit", "portable", "host", "install"])]
    suites: Vec<Suite>,
    /// Have `oracles` also compare the branches and memory accesses of the recordings in DIR
    #[arg(long, value_name = "DIR")]
    recordings: Option<PathBuf>,
    /// Arguments for each test program, such as part of a test's name
    #[arg(last = true)]
    args: Vec<OsString>,
}

/// A `cargo build` of the workload and the end-to-end tests `names`.
///
/// It selects perfsieve too, so that dependencies get the features that the unit tests build.
pub fn build_end_to_end(names: &[&str]) -> Command {
    let mut build = cargo::command("build");
    build.args([
        "--package=perfsieve",
        "--package=perfsieve-tests",
        "--bin=workload",
    ]);
    build.args(names.iter().map(|name| format!("--test={name}")));
    build
}

pub fn run(options: Options) -> Result<()> {
    let mut failed = Vec::new();
    if options.suites.contains(&Suite::Unit) {
        let mut test = cargo::command("test");
        test.args([
            "--workspace",
            "--lib",
            "--bin=xtask",
            "--no-fail-fast",
            "--quiet",
            "--",
        ]);
        if test.args(&options.args).run().is_err() {
            failed.push("unit".to_owned());
        }
    }
    let names = options.suites.iter().filter_map(|suite| match suite {
        Suite::Unit => None,
        Suite::Portable => Some("portable"),
        Suite::Host => Some("host"),
        Suite::Install => Some("install"),
        Suite::Oracles => Some("oracles"),
        Suite::Pythons => Some("pythons"),
    });
    let names: Vec<_> = names.collect();
    if !names.is_empty() {
        failed.extend(run_end_to_end(&names, &options)?);
    }
    ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
    Ok(())
}

/// Installs into `programs/installed`. The dependencies are those of the unit tests.
fn install(programs: &Path) -> Result<()> {
    let mut url = OsString::from("--git=file://");
    url.push(workspace());
    cargo::command("install")
        .arg(url)
        .args([
            "perfsieve",
            "--locked",
            "--debug",
            "--force",
            "--target-dir",
        ])
        .arg(programs.with_file_name(""))
        .arg("--root")
        .arg(programs.join("installed"))
        .run_quietly()
}

/// Runs the suites `names` as root, and returns those that failed.
fn run_end_to_end(names: &[&str], options: &Options) -> Result<Vec<String>> {
    let builder = Builder::new(Arch::HOST, E2E_PROFILE)?;
    let built = Built::by(builder.aim(&mut build_end_to_end(names))?)?;
    if names.contains(&"install") {
        install(built.dir()?)?;
    }
    // In the form in which it is shipped.
    dist::static_binary(&builder)?;
    let mut tools = needs::fetch()?;
    if names.contains(&"oracles") {
        tools.extend(needs::fetch_oracles()?);
    }
    if names.contains(&"pythons") {
        tools.extend(needs::fetch_pythons()?);
    }
    needs::link(tools, built.dir()?)?;
    workloads::build(Place::Host, built.dir()?)?;
    let mut failed = Vec::new();
    for suite in built.tests() {
        say(format_args!("running the {} tests as root", suite.name));
        // sudo resets PATH, on which tests find the user's compilers.
        let mut path = OsString::from("PATH=");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        let mut test = as_root("env");
        // Under nohup, the recorders would inherit an ignored SIGHUP, and rightly not end on it.
        test.arg("--default-signal");
        let threads = std::thread::available_parallelism()?
            .get()
            .min(MOST_THREADS);
        test.arg(format!("RUST_TEST_THREADS={threads}"));
        if let Some(dir) = &options.recordings {
            let mut setting = OsString::from("PERFSIEVE_RECORDINGS=");
            setting.push(std::path::absolute(dir)?);
            test.arg(setting);
        }
        if test
            .arg(path)
            .arg(&suite.path)
            .args(&options.args)
            .current_dir("tests")
            .run()
            .is_err()
        {
            failed.push(suite.name.clone());
        }
    }
    Ok(failed)
}
