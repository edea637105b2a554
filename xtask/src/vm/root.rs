//! A guest's files. They travel as an initramfs, and only what is used goes in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};

use crate::tools::apt::{self, Index};
use crate::tools::arch::Arch;
use crate::tools::cache;
use crate::tools::process::Run;

/// Debian's programs in every guest, each with its package.
const STOCK: &[(&str, &str)] = &[
    ("busybox-static", "bin/busybox"),
    ("linux-perf", "usr/bin/perf"),
    ("crun", "usr/bin/crun"),
    ("redis-server", "usr/bin/redis-server"),
    ("redis-tools", "usr/bin/redis-benchmark"),
    ("redis-tools", "usr/bin/redis-cli"),
];

/// perf depends on Python, so the tree has it. This much of it runs a script with `-S`.
const PYTHON: &str = "usr/bin/python3.11";
const PYTHON_LIBRARY: [&str; 2] = ["usr/lib/python3.11/os.py", "usr/lib/python3.11/encodings"];

/// The tree of Debian's programs for `arch`, with all their dependencies.
pub fn debian(arch: Arch) -> Result<PathBuf> {
    apt::install(&["binutils", "cpio"])?;
    let packages: Vec<_> = STOCK.iter().map(|(package, _)| *package).collect();
    cache::entry(
        &format!("guest-{}", arch.debian()),
        &packages.join(" "),
        |tree| {
            let index = Index::of(arch)?;
            index.unpack(&index.with_dependencies(&packages, "/dev/null")?, tree)
        },
    )
}

/// A directory that will be the guest's `/`.
pub struct Root {
    dir: TempDir,
    arch: Arch,
    debian: PathBuf,
}

impl Root {
    pub fn new(arch: Arch) -> Result<Self> {
        let programs = STOCK.iter().map(|&(_, program)| program);
        let root = Self::with_programs(arch, programs.chain([PYTHON]))?;
        for path in PYTHON_LIBRARY {
            root.add(&root.debian.join(path), Path::new(path))?;
        }
        Ok(root)
    }

    /// One with only these of Debian's programs.
    pub fn with_programs<'a>(
        arch: Arch,
        programs: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self> {
        let root = Self {
            dir: tempfile::tempdir()?,
            arch,
            debian: debian(arch)?,
        };
        fs::set_permissions(&root.dir, fs::Permissions::from_mode(0o755))?;
        for program in programs {
            root.add_program(&root.debian.join(program), Path::new(program))?;
        }
        let loader = Path::new(match arch {
            Arch::X86_64 => "/lib64/ld-linux-x86-64.so.2",
            Arch::Arm64 => "/lib/ld-linux-aarch64.so.1",
        });
        let library = root
            .library_dir()
            .join(loader.file_name().unwrap_or_default());
        std::os::unix::fs::symlink(library, root.place(loader)?)?;
        Ok(root)
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    fn library_dir(&self) -> PathBuf {
        Path::new("/lib").join(self.arch.multiarch())
    }

    /// Where the guest's `path` is on the host, with the directories above it made.
    pub fn place(&self, path: &Path) -> Result<PathBuf> {
        let place = self.dir.path().join(path.strip_prefix("/").unwrap_or(path));
        fs::create_dir_all(place.with_file_name(""))?;
        Ok(place)
    }

    /// Copies a file or a directory to the guest's path `to`.
    pub fn add(&self, from: &Path, to: &Path) -> Result<()> {
        Command::new("cp")
            .args(["-RHT", "--"])
            .arg(from)
            .arg(self.place(to)?)
            .run()
    }

    /// Copies an ELF file, and those of Debian's libraries that it needs.
    pub fn add_program(&self, from: &Path, to: &Path) -> Result<()> {
        self.add(from, to)?;
        let dynamic = Command::new("readelf").arg("--dynamic").arg(from).read()?;
        let needed = dynamic.lines().filter(|line| line.contains("(NEEDED)"));
        for name in needed.filter_map(|line| line.split(['[', ']']).nth(1)) {
            let to = self.library_dir().join(name);
            let places = ["lib", "usr/lib"]
                .map(|dir| self.debian.join(dir).join(self.arch.multiarch()).join(name));
            // A library that Debian lacks is a workload's own, and is added beside it.
            if let Some(from) = places.iter().find(|path| path.exists())
                && !self.place(&to)?.exists()
            {
                self.add_program(from, &to)?;
            }
        }
        Ok(())
    }

    pub fn write_script(&self, path: &str, text: &str) -> Result<()> {
        let place = self.place(Path::new(path))?;
        fs::write(&place, text)?;
        Ok(fs::set_permissions(
            place,
            fs::Permissions::from_mode(0o755),
        )?)
    }

    /// The archive is not compressed: an emulated CPU copies far faster than it inflates.
    pub fn pack(self) -> Result<NamedTempFile> {
        let archive = NamedTempFile::new()?;
        Command::new("sh")
            .args([
                "-c",
                "find . -print0 | cpio --create --null --quiet --format=newc --owner=0:0",
            ])
            .current_dir(&self.dir)
            .stdout(archive.reopen()?)
            .run()
            .context("cannot pack the guest's files")?;
        Ok(archive)
    }
}
