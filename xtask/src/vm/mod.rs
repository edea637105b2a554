//! `cargo xtask vm`: the end-to-end tests on other kernels, and those that need a system to themselves.

mod console;
pub mod guest;
mod quick;
pub mod root;

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::guest::Guest;
use self::root::Root;
use crate::dist;
use crate::test::E2E_PROFILE;
use crate::tools::arch::Arch;
use crate::tools::cargo::Built;
use crate::tools::cross::Builder;
use crate::tools::{say, workspace};
use crate::workloads::{self, Place};

/// Where the programs under test are in a guest.
const PROGRAMS: &str = "/opt/perfsieve";
/// A guest's first process, which runs the script `/job`.
pub const INIT: &str = include_str!("init.sh");

#[derive(clap::Args)]
pub struct Options {
    /// The guests to boot, side by side [default: all]
    #[arg(long = "guest", value_name = "GUEST", value_delimiter = ',')]
    guests: Vec<Guest>,
    /// Run this shell script instead of the tests
    #[arg(long, value_name = "SCRIPT", conflicts_with = "args")]
    sh: Option<String>,
    /// Share the guest tests among the guests, and run only a few portable ones, as CI does
    #[arg(long, conflicts_with_all = ["sh", "args"])]
    quick: bool,
    /// Copy this file or directory into the guest's working directory
    #[arg(long, value_name = "PATH")]
    copy: Vec<PathBuf>,
    /// Give up on a guest that has printed nothing for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 400)]
    timeout: u64,
    /// Arguments for each test program, such as part of a test's name
    #[arg(last = true)]
    args: Vec<String>,
}

pub fn run(options: Options) -> Result<()> {
    let guests = if options.guests.is_empty() {
        Guest::value_variants()
    } else {
        &options.guests
    };
    let patience = Duration::from_secs(options.timeout);
    let failed = thread::scope(|scope| {
        let mut running = Vec::new();
        // The slowest guest boots first, and runs while the others are built.
        for arch in [Arch::Arm64, Arch::X86_64] {
            let mut initramfs = None;
            for &guest in guests.iter().filter(|guest| guest.arch() == arch) {
                let files = match &initramfs {
                    Some(files) => files,
                    None => initramfs.insert(Arc::new(assemble(arch, &options)?.pack()?)),
                };
                let (files, labelled) = (Arc::clone(files), guests.len() > 1);
                running.push(scope.spawn(move || {
                    boot(guest, files.path(), labelled, patience)
                        .map_err(|error| format!("the {guest} guest {error:#}"))
                }));
            }
        }
        let ended = running.into_iter().map(|guest| guest.join());
        let failed = ended.filter_map(|end| end.unwrap_or_else(|panic| resume_unwind(panic)).err());
        anyhow::Ok(failed.collect::<Vec<_>>())
    })?;
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

pub fn boot(guest: Guest, initramfs: &Path, labelled: bool, patience: Duration) -> Result<()> {
    let mut qemu = guest.qemu(initramfs)?;
    say(format_args!("booting the {guest} guest"));
    let start = Instant::now();
    let label = if labelled {
        format!("{:>5}| ", guest.to_string())
    } else {
        String::new()
    };
    console::watch(&mut qemu, &label, patience)?;
    say(format_args!(
        "the {guest} guest passed in {:.0?}",
        start.elapsed()
    ));
    Ok(())
}

/// Downloads what the guests are made of, and what builds for them.
pub fn fetch() -> Result<()> {
    guest::emulators()?;
    for guest in Guest::value_variants() {
        guest.kernel()?;
        guest.arch().gcc()?;
        root::debian(guest.arch())?;
    }
    Ok(())
}

/// Builds for `arch`, and lays out the guest's files.
fn assemble(arch: Arch, options: &Options) -> Result<Root> {
    let builder = Builder::new(arch, E2E_PROFILE)?;
    let suites: &[&str] = if options.sh.is_some() {
        &[]
    } else {
        &["portable", "guest"]
    };
    let built = Built::by(builder.aim(&mut crate::test::build_end_to_end(suites))?)?;

    let root = Root::new(arch)?;
    let programs = Path::new(PROGRAMS);
    // Guests run the binary in the form in which it is shipped.
    let perfsieve = dist::static_binary(&builder)?;
    root.add(&perfsieve, &programs.join("perfsieve"))?;
    dist::image::write(
        &perfsieve,
        arch,
        &root.place(&programs.join("image.oci.tar"))?,
    )?;
    for executable in &built.0 {
        root.add_program(&executable.path, &programs.join(&executable.name))?;
    }
    for workload in workloads::build(Place::Guest(arch), built.dir()?)? {
        root.add_program(
            &workload,
            &programs.join(workload.strip_prefix(built.dir()?)?),
        )?;
    }
    // Debug information and `fixture` name these by their paths on the host.
    for dir in ["tests/workloads", "tests/fixtures"].map(|dir| workspace().join(dir)) {
        if dir.exists() {
            root.add(&dir, &dir)?;
        }
    }
    for path in &options.copy {
        root.add(
            path,
            &Path::new("/root").join(path.file_name().unwrap_or_default()),
        )?;
    }
    root.write_script("/init", INIT)?;
    root.write_script("/job", &job(options)?)?;
    Ok(root)
}

/// The script whose exit status is the guest's verdict.
fn job(options: &Options) -> Result<String> {
    let args = shlex::try_join(options.args.iter().map(String::as_str))?;
    let filters = match options.quick {
        true => quick::script(),
        false => format!(r#"set -- {args}; of_portable="$*"; of_guest="$*""#),
    };
    // System-wide tests would see each other, and the rest would only share one thread of QEMU.
    let tests = format!(
        "{filters}
        export RUST_TEST_THREADS=1; portable $of_portable; first=$?; guest $of_guest && exit $first"
    );
    let script = options.sh.as_ref().unwrap_or(&tests);
    Ok(format!(
        "export PERFSIEVE_PROGRAMS={PROGRAMS} PATH={PROGRAMS}:{PROGRAMS}/workloads:$PATH\n{script}\n"
    ))
}
