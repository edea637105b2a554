//! `cargo xtask build-ebpf`: rebuilds the committed object, the same from any checkout.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tools::cargo::{self, Built};
use crate::tools::process::Run;
use crate::tools::{apt, cache, say, toolchain, workspace};

const OBJECT: &str = "collector/src/kernel/bpf/perfsieve.bpf.o";
const BPF_LINKER: &str = "0.13.0";
/// The linker reads rustc's bitcode, so both must have this LLVM.
const LLVM: &str = "22";

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing, and fail if the committed object is not what the source gives
    #[arg(long)]
    check: bool,
    /// Keep the source lines, which the verifier's log then shows. Such an object is not for committing
    #[arg(long, conflicts_with = "check")]
    lines: bool,
}

pub fn run(options: Options) -> Result<()> {
    let object = build(options.lines)?;
    if fs::read(OBJECT).is_ok_and(|committed| committed == object) {
        say(format_args!("{OBJECT} is up to date"));
        return Ok(());
    }
    ensure!(
        !options.check,
        "{OBJECT} is not what Rust {} makes of its source: run `cargo xtask build-ebpf` and commit it",
        toolchain::fact("release")?
    );
    fs::create_dir_all(Path::new(OBJECT).with_file_name(""))?;
    fs::write(OBJECT, &object).with_context(|| format!("cannot write {OBJECT}"))?;
    say(format_args!("wrote {OBJECT} ({} bytes)", object.len()));
    Ok(())
}

fn build(keeps_lines: bool) -> Result<Vec<u8>> {
    let built = Built::by(&mut cargo_for_bpf("build")?)?;
    let stripped = tempfile::NamedTempFile::new()?;
    // This drops DWARF. BTF is not debug information to objcopy, and stays. Its relocations are
    // only for linkers, and a third of the file.
    Command::new(llvm_bin().join("llvm-objcopy"))
        .args(["--strip-debug", "--remove-section=.rel.BTF*"])
        .arg(built.program("perfsieve-bpf")?)
        .arg(stripped.path())
        .run()?;
    if !keeps_lines {
        remove_line_info(stripped.path())?;
    }
    Ok(fs::read(stripped.path())?)
}

/// Cuts `line_info` off `.BTF.ext`. It is half the object, and aya copies it into every program.
fn remove_line_info(object: &Path) -> Result<()> {
    // Offsets in `struct btf_ext_header`, whose own offsets count from its end.
    const HDR_LEN: usize = 4;
    const LINE_INFO_OFF: usize = 16;
    const LINE_INFO_LEN: usize = 20;
    const CORE_RELO_OFF: usize = 24;
    const CORE_RELO_LEN: usize = 28;

    let file = tempfile::NamedTempFile::new()?;
    let objcopy = |action: &str| {
        let action = format!("--{action}-section=.BTF.ext={}", file.path().display());
        (Command::new(llvm_bin().join("llvm-objcopy"))
            .arg(action)
            .arg(object))
        .run()
    };
    objcopy("dump")?;
    let mut section = fs::read(file.path())?;
    let word = |at: usize| anyhow::Ok(u32::from_le_bytes(section[at..at + 4].try_into()?));
    ensure!(
        word(CORE_RELO_LEN)? == 0,
        "the object has CO-RE relocations, which we do not apply"
    );
    section.truncate((word(HDR_LEN)? + word(LINE_INFO_OFF)?) as usize);
    section[LINE_INFO_LEN..][..4].fill(0);
    section.copy_within(LINE_INFO_OFF..LINE_INFO_OFF + 4, CORE_RELO_OFF);
    fs::write(file.path(), section)?;
    objcopy("update")
}

/// `cargo SUBCOMMAND` for the kernel programs, with their tools set up.
pub fn cargo_for_bpf(subcommand: &str) -> Result<Command> {
    let linker = linker()?;
    let mut cargo = cargo::command(subcommand);
    let library = toolchain::allow_build_std(&mut cargo)?;
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("cannot find cargo's home: set CARGO_HOME")?;

    let mut flags = vec!["-Ctarget-cpu=v3".to_owned(), "-Clink-arg=--btf".to_owned()];
    let mut remap =
        |from: &Path, to| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    // A relative path lets the linker quote our source lines, which the verifier's log then shows.
    remap(&workspace(), ".");
    remap(&library, "/rust");
    // The directory of a registry is named after its host, which differs behind a mirror.
    Command::new("cargo").args(["fetch", "--quiet"]).run()?;
    for registry in crate::tools::entries(&cargo_home.join("registry/src"))? {
        remap(&registry, "/crates");
    }

    cargo
        .args([
            "--package=collector-ebpf",
            "--bin=perfsieve-bpf",
            "--features=programs",
        ])
        .args([
            "--profile=bpf",
            "--target=bpfel-unknown-none",
            "-Zbuild-std=core",
        ])
        .env("PATH", path_with(linker)?)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

fn llvm_bin() -> PathBuf {
    format!("/usr/lib/llvm-{LLVM}/bin").into()
}

fn path_with(first: PathBuf) -> Result<std::ffi::OsString> {
    let rest = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths(
        [first].into_iter().chain(env::split_paths(&rest)),
    )?)
}

/// The directory that holds bpf-linker.
fn linker() -> Result<PathBuf> {
    let llvm = toolchain::fact("LLVM version")?;
    ensure!(
        llvm.split('.').next() == Some(LLVM),
        "this rustc has LLVM {llvm}, and the linker needs {LLVM}: use Rust {}",
        env!("CARGO_PKG_RUST_VERSION")
    );
    apt::install(&[&format!("llvm-{LLVM}-dev")])?;
    let root = cache::entry(&format!("bpf-linker-{BPF_LINKER}"), "", |root| {
        say(format_args!(
            "building bpf-linker {BPF_LINKER} into {}",
            root.display()
        ));
        cargo::command("install")
            .args([
                "bpf-linker",
                "--version",
                BPF_LINKER,
                "--no-default-features",
            ])
            // The work is done in LLVM's library, so optimising the linker would only cost time.
            .args(["--debug", &format!("--features=llvm-{LLVM}"), "--root"])
            .arg(root)
            .env("PATH", path_with(llvm_bin())?)
            .run_quietly()
    })?;
    Ok(root.join("bin"))
}
