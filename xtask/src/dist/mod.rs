//! `cargo xtask dist`: static binaries with their manuals, and container images, in `target/dist`.

pub mod image;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::tools::arch::Arch;
use crate::tools::cargo::{self, Built};
use crate::tools::cross::Builder;
use crate::tools::process::Run;
use crate::tools::{apt, empty_dir, say, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LICENCES: [&str; 3] = ["LICENSE-APACHE", "LICENSE-LIBPFM4", "LICENSE-MIT"];

#[derive(clap::Args)]
pub struct Options {
    /// The architectures to build for [default: all]
    #[arg(long = "arch", value_name = "ARCH", value_delimiter = ',')]
    arches: Vec<Arch>,
    /// The cargo profile
    #[arg(long, default_value = "release")]
    profile: String,
}

pub fn run(options: Options) -> Result<()> {
    let out = workspace().join("target/dist");
    empty_dir(&out)?;
    let manuals = tempfile::tempdir()?;
    let mut write_manuals = cargo::command("run");
    write_manuals
        .args([
            "--package=xtask",
            "--bin=manuals",
            "--features=manuals",
            "--",
        ])
        .arg(manuals.path())
        .run()?;

    let mut archives = Vec::new();
    for &arch in if options.arches.is_empty() {
        Arch::value_variants()
    } else {
        &options.arches
    } {
        let name = format!("perfsieve-{VERSION}-{}", arch.machine());
        // The Containerfile finds the binary by the image's name for the architecture.
        let tree = out.join(arch.debian());
        Command::new("cp")
            .arg("-R")
            .arg(manuals.path())
            .arg(&tree)
            .run()?;
        Command::new("cp")
            .arg("-R")
            .args(LICENCES)
            .args(["deploy", "docs"])
            .arg(&tree)
            .run()?;
        let binary = tree.join("bin/perfsieve");
        fs::create_dir(tree.join("bin"))?;
        fs::copy(
            static_binary(&Builder::new(arch, &options.profile)?)?,
            &binary,
        )?;

        archives.extend([format!("{name}.tar.gz"), format!("{name}.oci.tar")]);
        let rename = format!("--transform=s,^\\.,{name},");
        tar(&tree, &out.join(format!("{name}.tar.gz")))
            .args(["--gzip", &rename, "."])
            .run()?;
        image::write(&binary, arch, &out.join(format!("{name}.oci.tar")))?;
    }
    fs::write(
        out.join("SHA256SUMS"),
        Command::new("sha256sum")
            .args(&archives)
            .current_dir(&out)
            .read()?,
    )?;
    say(format_args!(
        "wrote into {}: {}",
        out.display(),
        archives.join(" ")
    ));
    Ok(())
}

/// Builds a perfsieve that needs no library, and returns its path.
pub fn static_binary(builder: &Builder) -> Result<PathBuf> {
    apt::install(&["binutils"])?;
    let mut build = cargo::command("rustc");
    builder.aim(build.args(["--package=perfsieve", "--bin=perfsieve"]))?;
    // Only the link depends on this, so all else is shared with an ordinary build.
    let built = Built::with_rustc_flags(&mut build, &["-Ctarget-feature=+crt-static"])?;
    let binary = built.program("perfsieve")?;
    let headers = Command::new("readelf")
        .args(["--program-headers", "--dynamic"])
        .arg(binary)
        .read()?;
    ensure!(
        !headers.contains("INTERP") && !headers.contains("(NEEDED)"),
        "{} is not static",
        binary.display()
    );
    Ok(binary.to_owned())
}

/// A `tar` of files in `dir` that records nothing of who made it, or when. Add the files' names.
fn tar(dir: &Path, archive: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args([
        "--create",
        "--sort=name",
        "--mtime=@0",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
    ]);
    tar.args(["--mode=u=rwX,go=rX", "--file"])
        .arg(archive)
        .arg("--directory")
        .arg(dir);
    tar
}
