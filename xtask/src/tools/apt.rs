//! Debian's packages: installed, or only unpacked.
//!
//! Whatever brings a daemon, a kernel or another architecture is unpacked into the cache, where it
//! starts nothing and displaces nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::arch::Arch;
use super::process::{Run, as_root};
use super::{cache, entries, say};

const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Installs those of `packages` that are missing. It never removes one.
pub fn install(packages: &[&str]) -> Result<()> {
    let installed = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()
        .with_context(|| format!("the tasks need Debian, for {}", packages.join(" ")))?;
    let mut missing = packages.to_vec();
    missing.retain(|name| {
        !installed
            .lines()
            .any(|line| line.strip_prefix("installed ") == Some(name))
    });
    if missing.is_empty() {
        return Ok(());
    }
    say(format_args!("installing with apt: {}", missing.join(" ")));
    let _lock = cache::lock("apt")?;
    as_root("apt-get").arg("update").run_quietly()?;
    as_root("env")
        .args([
            "DEBIAN_FRONTEND=noninteractive",
            "apt-get",
            "install",
            "--yes",
        ])
        .args([
            "--no-remove",
            "--no-install-recommends",
            "-oDPkg::Lock::Timeout=600",
        ])
        .args(missing)
        .run_quietly()
}

/// Unpacks `packages` to run on this machine, with the dependencies that it lacks.
pub fn unpack_for_host(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cache::entry(name, &packages.join(" "), |root| {
        let index = Index::of(Arch::HOST)?;
        index.unpack(
            &index.with_dependencies(packages, "/var/lib/dpkg/status")?,
            root,
        )
    })
}

/// Unpacks `packages` from Debian unstable with all their dependencies, the C library included.
///
/// Each of `programs` gets a script of its name in the tree's `run`, which starts it with those
/// libraries. Its children use the machine's own.
pub fn unpack_sid(name: &str, packages: &[&str], programs: &[&str]) -> Result<PathBuf> {
    cache::entry(name, &[packages, programs].concat().join(" "), |root| {
        let index = Index::sid(Arch::HOST)?;
        index.unpack(&index.with_dependencies(packages, "/dev/null")?, root)?;
        fs::create_dir(root.join("run"))?;
        let multiarch = Arch::HOST.multiarch();
        for program in programs {
            let script = format!(
                r#"#!/bin/sh
usr=$(dirname "$(realpath "$0")")/../usr
lib=$usr/lib/{multiarch}
exec "$lib"/ld-linux-*.so.? --library-path "$lib" "$usr/bin/{program}" "$@"
"#
            );
            let path = root.join("run").join(program);
            fs::write(&path, script)?;
            fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    })
}

/// The program at `path` in a tree that [`unpack_for_host`] made, with the tree's libraries.
pub fn unpacked_program(tree: &Path, path: &str) -> Command {
    let libraries = format!(
        "{0}/usr/lib/{1}:{0}/lib/{1}",
        tree.display(),
        Arch::HOST.multiarch()
    );
    let mut command = Command::new(tree.join(path));
    command.env("LD_LIBRARY_PATH", libraries);
    command
}

/// A list of one architecture's packages, apart from the machine's own, which needs no privilege.
pub struct Index {
    arch: Arch,
    release: Release,
    state: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Release {
    /// Whatever the machine's own sources name.
    Installed,
    /// Debian unstable.
    Sid,
}

impl Index {
    /// The packages of the machine's own release.
    pub fn of(arch: Arch) -> Result<Self> {
        Self::fetch("apt", arch, Release::Installed)
    }

    /// The packages of Debian unstable, from the machine's own mirror.
    pub fn sid(arch: Arch) -> Result<Self> {
        Self::fetch("apt-sid", arch, Release::Sid)
    }

    /// Fetches the list, at most once a day: the archive drops the versions that an old one names.
    fn fetch(name: &str, arch: Arch, release: Release) -> Result<Self> {
        let day = std::time::UNIX_EPOCH.elapsed()?.as_secs() / 86_400;
        let at = |state: &Path| Self {
            arch,
            release,
            state: state.to_owned(),
        };
        let name = format!("{name}-{}", arch.debian());
        let state = cache::entry(&name, &day.to_string(), |state| {
            fs::create_dir_all(state.join("lists/partial"))?;
            if release == Release::Sid {
                let mirror = Self::of(arch)?.mirror()?;
                let source = format!("deb [signed-by={DEBIAN_KEYRING}] {mirror} sid main\n");
                fs::write(state.join("sources.list"), source)?;
            }
            at(state).command("apt-get").arg("update").run_quietly()
        })?;
        Ok(at(&state))
    }

    /// The address of Debian's main archive.
    fn mirror(&self) -> Result<String> {
        let addresses = self
            .command("apt-get")
            .args(["indextargets", "--format=$(REPO_URI)", "Label: Debian"])
            .read()?;
        let first = addresses.lines().next().map(String::from);
        first.context("none of apt's sources is Debian's main archive")
    }

    fn command(&self, program: &str) -> Command {
        let (arch, state) = (self.arch.debian(), self.state.display());
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").args([
            format!("-oAPT::Architecture={arch}"),
            format!("-oAPT::Architectures={arch}"),
            format!("-oDir::State={state}"),
            format!("-oDir::Cache={state}"),
            "-oDir::Cache::pkgcache=pkgcache.bin".into(),
            "-oDir::State::status=/dev/null".into(),
            "-oAPT::Sandbox::User=root".into(),
        ]);
        if self.release == Release::Sid {
            command.args([
                format!("-oDir::Etc::sourcelist={state}/sources.list"),
                "-oDir::Etc::sourceparts=/dev/null".into(),
                "-oAPT::Default-Release=".into(),
                "-oAPT::Update::Error-Mode=any".into(),
            ]);
        }
        command
    }

    /// What installing `packages` would add to a system whose dpkg status file is `status`.
    pub fn with_dependencies(&self, packages: &[&str], status: &str) -> Result<Vec<String>> {
        let plan = self
            .command("apt-get")
            .arg(format!("-oDir::State::status={status}"))
            .args([
                "install",
                "--simulate",
                "--reinstall",
                "--no-install-recommends",
            ])
            .args(packages)
            .read()?;
        let names = plan
            .lines()
            .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(String::from).collect())
    }

    /// Downloads exactly `packages`, and unpacks them into `root`.
    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        say(format_args!(
            "unpacking into {}: {}",
            root.display(),
            packages.join(" ")
        ));
        let downloads = tempfile::tempdir()?;
        self.command("apt-get")
            .arg("download")
            .args(packages)
            .current_dir(&downloads)
            .run_quietly()?;
        for deb in entries(downloads.path())? {
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(deb)
                .arg(root)
                .run()?;
        }
        Ok(())
    }
}
