//! `cargo xtask bench`: perfsieve beside its peers, interleaved in one run.

mod control;
mod cost;
mod floods;
mod probes;
mod readers;
mod recording;
mod redis;
mod scaling;
mod startup;
mod table;
mod tracer;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use self::table::Row;
use crate::tools::cargo::{self, Built};
use crate::tools::process::{Run, as_root};
use crate::tools::{apt, say};
use crate::workloads::{self, Place};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Family {
    /// Cost of a kept event
    Kept,
    /// Cost of a hit that is filtered, excluded or out of scope
    Rejected,
    /// Cost of sampling with stacks
    Sampling,
    /// The collector's CPU time and memory
    Collector,
    /// Loss under a flood, at default settings
    Loss,
    /// Throughput that redis-server loses
    Redis,
    /// Time from start to exit
    Startup,
    /// Command latency under a flood
    Control,
    /// Cost of USDT probes
    Probes,
    /// Speed of `script`
    Script,
    /// Speed of `report` and `annotate`
    Report,
    /// Cost with many rules and many events
    Scaling,
}

impl Family {
    fn measure(self, bench: &Bench) -> Result<Vec<Row>> {
        match self {
            Self::Kept => cost::kept(bench),
            Self::Rejected => cost::rejected(bench),
            Self::Sampling => cost::sampling(bench),
            Self::Collector => floods::collector(bench),
            Self::Loss => floods::loss(bench),
            Self::Redis => redis::throughput(bench),
            Self::Startup => startup::start_to_exit(bench),
            Self::Control => control::latency(bench),
            Self::Probes => probes::cost(bench),
            Self::Script => readers::script(bench),
            Self::Report => readers::report(bench),
            Self::Scaling => scaling::cost(bench),
        }
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// The rows to measure [default: all]
    #[arg(value_name = "ROW")]
    families: Vec<Family>,
    /// Runs of each contender [default: 9, or 1 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Tiny workloads, to try the benchmark itself; the figures mean nothing
    #[arg(long)]
    quick: bool,
    /// Measure this perfsieve instead of a release build
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The directory of the workloads, and the trees of redis and LTTng. Set once they are built and we are root.
    #[arg(long, hide = true, num_args = 3)]
    prepared: Vec<PathBuf>,
}

/// What every row needs.
pub struct Bench {
    /// On tmpfs, so that no contender waits for a disk.
    dir: TempDir,
    perfsieve: PathBuf,
    programs: PathBuf,
    redis: PathBuf,
    lttng: PathBuf,
    runs: usize,
    quick: bool,
}

impl Bench {
    fn size(&self, full: u64) -> u64 {
        if self.quick {
            (full / 100).max(1)
        } else {
            full
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A command that runs in the scratch directory and keeps its caches there.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.dir)
            .env("HOME", self.dir.path())
            .env("LC_ALL", "C");
        command.env_remove("DEBUGINFOD_URLS");
        command
    }

    /// Measures each contender once a round, starting each round with the next one, so that the
    /// machine's moods fall on all alike. Returns each one's measurements.
    fn interleave<C, T>(
        &self,
        contenders: &[C],
        mut measure: impl FnMut(&C) -> Result<T>,
    ) -> Result<Vec<Vec<T>>> {
        let mut results: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
        for round in 0..self.runs {
            for turn in 0..contenders.len() {
                let index = (round + turn) % contenders.len();
                results[index].push(measure(&contenders[index])?);
            }
        }
        Ok(results)
    }
}

pub fn run(options: Options) -> Result<()> {
    match (&options.prepared[..], &options.binary) {
        ([programs, redis, lttng], Some(perfsieve)) => {
            let bench = Bench {
                dir: TempDir::with_prefix_in("perfsieve-bench-", "/dev/shm")?,
                perfsieve: perfsieve
                    .canonicalize()
                    .with_context(|| format!("cannot find {}", perfsieve.display()))?,
                programs: programs.clone(),
                redis: redis.clone(),
                lttng: lttng.clone(),
                runs: options.runs.unwrap_or(if options.quick { 1 } else { 9 }) as usize,
                quick: options.quick,
            };
            measure(&bench, &options.families)
        }
        _ => prepare(&options),
    }
}

/// Builds as the user, then runs this task again as root, with tracefs mounted for it alone.
fn prepare(options: &Options) -> Result<()> {
    apt::install(&[
        "babeltrace2",
        "binutils",
        "bpftrace",
        "liblttng-ust-dev",
        "linux-perf",
        "mold",
    ])?;
    let mut build = cargo::command("build");
    build.args(["--package=perfsieve", "--package=perfsieve-tests", "--bins"]);
    // A quick run of a given binary needs no optimised workload either.
    build.args((!options.quick || options.binary.is_none()).then_some("--release"));
    let built = Built::by(&mut build)?;
    workloads::build(Place::Host, built.dir()?)?;

    let tracing = "/sys/kernel/tracing";
    let mount =
        format!("mountpoint -q {tracing} || mount -t tracefs tracefs {tracing} && exec \"$@\"");
    let mut again = as_root("unshare");
    again.args(["--mount", "sh", "-c", &mount, "sh", "env"]);
    again.arg(format!(
        "CARGO_MANIFEST_DIR={}",
        crate::tools::workspace().join("xtask").display()
    ));
    again
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1));
    again
        .arg("--prepared")
        .arg(built.dir()?)
        .arg(crate::needs::unpacked("redis-server")?)
        .arg(crate::needs::unpacked("lttng-tools")?);
    if options.binary.is_none() {
        again.arg("--binary").arg(built.program("perfsieve")?);
    }
    again.run().context("the benchmark did not finish")
}

fn measure(bench: &Bench, families: &[Family]) -> Result<()> {
    let families = if families.is_empty() {
        Family::value_variants()
    } else {
        families
    };
    println!("{}\n\n{}", conditions(bench)?, table::HEADER);
    let mut failed = Vec::new();
    for family in families {
        match family.measure(bench) {
            Ok(rows) => rows.iter().for_each(|row| println!("{row}")),
            Err(error) => {
                say(format_args!("{family:?} failed: {error:#}"));
                failed.push(family);
            }
        }
    }
    ensure!(
        failed.is_empty(),
        "these rows could not be measured: {failed:?}"
    );
    Ok(())
}

/// The machine, the versions and the method, to go with the table.
fn conditions(bench: &Bench) -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let version = |program: &Path| {
        anyhow::Ok(
            Command::new(program)
                .arg("--version")
                .read()?
                .trim()
                .to_owned(),
        )
    };
    Ok(format!(
        "{} CPUs ({}), Linux {}; {}, {}, {}.\nMedian (least to most) of {} runs{}.",
        std::thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        version(&bench.perfsieve)?,
        version("perf".as_ref())?,
        version("bpftrace".as_ref())?,
        bench.runs,
        if bench.quick {
            " of tiny workloads: these figures mean nothing"
        } else {
            ""
        },
    ))
}
