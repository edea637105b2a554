//! Everything that the tests need beyond Rust. Add a line here when a test needs more.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::tools::process::Run;
use crate::tools::{apt, cache, conda, empty_dir, say};

/// Debian's packages, installed on the machine. None of them starts a daemon.
const INSTALLED: &[&str] = &[
    "babeltrace2",
    "binutils",
    "bpftrace",
    "chromium",
    "clang-14",
    "dwz",
    "g++",
    "gcc",
    "libc6-dev",
    "liblttng-ust-dev",
    "libpython3.11",
    "linux-perf",
    "make",
    "mold",
    "openjdk-17-jdk-headless",
    "openssl",
    "python3.11",
    "systemtap-sdt-dev",
    "tmux",
    "xz-utils",
];

/// Debian's packages that bring a daemon or are large, each unpacked into a tree of its own with the libraries
/// that the machine lacks. Tests run them with `Scratch::unpacked`.
const UNPACKED: &[&str] = &[
    "debuginfod",
    "golang-1.19-go",
    "lttng-tools",
    "postgresql-15",
    "prometheus",
    "systemd",
];

/// Python packages, as `name==version`. Tests find their interpreter at `tool("python")/bin`.
const PYTHON: &[&str] = &[
    "kubernetes-validate==1.37.0",
    "perfetto==0.59.1",
    "protobuf==7.37.1",
];

/// npm packages, as `name@version`. Tests find them at `tool("node")/node_modules`.
const NODE: &[&str] = &["dockerfile-utils@0.16.3"];

/// Environments from conda-forge: the name for `tool`, and a package as `name=version`.
const CONDA: &[(&str, &str)] = &[
    ("cpython-3.9", "python=3.9.23=*_cpython"),
    ("cpython-3.14", "python=3.14.8=*_cp314"),
];

/// Installs what is missing, and returns the trees of what lives apart from the system, by name.
pub fn fetch() -> Result<Vec<(&'static str, PathBuf)>> {
    apt::install(INSTALLED)?;
    let mut tools = Vec::new();
    for package in UNPACKED {
        tools.push((*package, unpacked(package)?));
    }
    tools.push(("python", python("python", PYTHON)?));
    tools.push(("node", node("node", NODE)?));
    tools.push(("py-spy", python("py-spy", &["py-spy==0.4.3"])?));
    for (name, package) in CONDA {
        tools.push((*name, conda::environment(name, &[package])?));
    }
    Ok(tools)
}

/// The further readers of perf.data that only the `oracles` suite needs: the newest perf and samply,
/// and autofdo, which reads with quipper. strace kills the recorder at a chosen system call.
pub fn fetch_oracles() -> Result<Vec<(&'static str, PathBuf)>> {
    apt::install(&["strace"])?;
    let sid = apt::unpack_sid("sid", &["linux-perf", "samply"], &["perf", "samply"])?;
    Ok(vec![("sid", sid), ("autofdo", unpacked("autofdo")?)])
}

/// The further interpreters that only the `pythons` suite needs.
pub fn fetch_pythons() -> Result<Vec<(&'static str, PathBuf)>> {
    let fetch = |(name, package)| Ok((name, conda::environment(name, &[package])?));
    [
        ("cpython-3.8", "python=3.8.20=*_cpython"),
        ("cpython-3.10", "python=3.10.22=*_cpython"),
        ("cpython-3.11", "python=3.11.17=*_cpython"),
        ("cpython-3.12", "python=3.12.15=*_cpython"),
        ("cpython-3.13", "python=3.13.16=*_cp313"),
        ("cpython-3.14t", "python=3.14.7=*_cp314t"),
        ("cpython-3.15", "python=3.15.1=*_cp315"),
    ]
    .into_iter()
    .map(fetch)
    .collect()
}

/// Links `tools` into `programs/tools`, where the tests look.
pub fn link(tools: Vec<(&str, PathBuf)>, programs: &Path) -> Result<()> {
    let links = programs.join("tools");
    empty_dir(&links)?;
    for (name, tree) in tools {
        symlink(tree, links.join(name))?;
    }
    Ok(())
}

/// The tree of a package that runs on this machine without being installed.
pub fn unpacked(package: &str) -> Result<PathBuf> {
    apt::unpack_for_host(&format!("unpacked/{package}"), &[package])
}

/// The virtual environment `name`, which holds `packages`.
pub fn python(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::entry(name, &packages.join(" "), |venv| {
        if packages.is_empty() {
            return Ok(());
        }
        apt::install(&["python3-venv"])?;
        say(format_args!(
            "installing with pip into {}: {}",
            venv.display(),
            packages.join(" ")
        ));
        Command::new("/usr/bin/python3")
            .args(["-m", "venv"])
            .arg(venv)
            .run_quietly()?;
        Command::new(venv.join("bin/pip"))
            .arg("install")
            .args(packages)
            .run_quietly()
    })
}

/// The directory `name`, whose `node_modules` holds `packages`.
pub fn node(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::entry(name, &packages.join(" "), |prefix| {
        if packages.is_empty() {
            return Ok(());
        }
        // Many machines have Node.js from elsewhere, which Debian's would displace.
        if Command::new("npm").arg("--version").run_quietly().is_err() {
            apt::install(&["npm"])?;
        }
        say(format_args!(
            "installing with npm into {}: {}",
            prefix.display(),
            packages.join(" ")
        ));
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--prefix"])
            .arg(prefix)
            .args(packages)
            .run_quietly()
    })
}
