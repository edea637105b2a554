//! `cargo xtask bench`: perfsieve beside its peers, interleaved in one run.

mod bursts;
mod comparing;
mod control;
mod cost;
mod counter;
mod floods;
mod latency;
mod probes;
mod readers;
mod recording;
mod redis;
mod sampling;
mod scaling;
mod servers;
mod startup;
mod table;
mod top;
mod tracer;
mod unwinding;
mod usage;

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use crate::tools::cargo::Built;
use crate::tools::process::{Run, as_root};
use crate::tools::{apt, say};
use crate::workloads::{self, Place};

/// Rows that are measured together.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, ValueEnum)]
enum Group {
    /// Cost of a kept system call
    Kept,
    /// Cost of a context switch, kept and outside the scope
    Switch,
    /// Cost of a kept event with strings in it
    Strings,
    /// Cost of a hit that is filtered or excluded
    Rejected,
    /// Cost of a system call outside the scope
    Outside,
    /// Cost of a kept event under `--attach task` and `--attach classic`
    Attach,
    /// Cost of sampling with stacks, at 20 kHz and always on
    Sampling,
    /// Whole stacks and their cost under `--call-graph auto`, on real servers
    Unwinding,
    /// Cost of spans and aggregation, and the memory of their tables
    Latency,
    /// Cost with 64 rules
    Rules,
    /// Cost to a saturated redis-server, and to one whose client sets the pace
    Redis,
    /// Cost of a USDT probe that is kept or filtered
    Probes,
    /// Cost of an excluded USDT probe, and of a kept one beside LTTng-UST
    Ust,
    /// An unbroken flood's mean cost, and the collector's CPU time and memory
    Collector,
    /// Loss under a flood, at default settings
    Loss,
    /// Time from start to exit with `sched:*`
    Startup,
    /// Time from start to exit with `syscalls:*`, detaching included
    Teardown,
    /// Command latency under a flood
    Control,
    /// Speed of `script`
    Script,
    /// Speed of `report` and `annotate`
    Report,
    /// The CPU time of `top`
    Top,
    /// Speed of `diff`
    Diff,
    /// Peak memory of each export
    Export,
    /// Peak memory with ten times the files
    Files,
    /// Cost with a thousand events attached
    Events,
}

impl Group {
    /// Prints each row as soon as it is measured.
    fn measure(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Kept => cost::kept(bench),
            Self::Switch => cost::switch(bench),
            Self::Strings => cost::strings(bench),
            Self::Rejected => cost::rejected(bench),
            Self::Outside => cost::outside(bench),
            Self::Attach => cost::attach(bench),
            Self::Sampling => sampling::cost(bench),
            Self::Unwinding => unwinding::rows(bench)?,
            Self::Latency => latency::cost(bench),
            Self::Rules => scaling::rules(bench),
            Self::Redis => redis::cost(bench)?,
            Self::Probes => probes::hit(bench)?,
            Self::Ust => probes::excluded_and_lttng(bench)?,
            Self::Collector => floods::collector(bench),
            Self::Loss => floods::loss(bench),
            Self::Startup => startup::start_to_exit(bench)?,
            Self::Teardown => startup::with_teardown(bench),
            Self::Control => control::latency(bench)?,
            Self::Script => readers::script(bench)?,
            Self::Report => readers::report(bench)?,
            Self::Top => top::cpu(bench),
            Self::Diff => comparing::diff(bench)?,
            Self::Export => comparing::exports(bench)?,
            Self::Files => comparing::many_files(bench)?,
            Self::Events => scaling::events(bench)?,
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// The groups of rows to measure [default: those from `kept` to `control`]
    #[arg(value_name = "GROUP")]
    groups: Vec<Group>,
    /// Measure every group, which takes six minutes more
    #[arg(long, conflicts_with = "groups")]
    all: bool,
    /// Runs of each contender; long ones are made half as often [default: 5, or 1 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Timed bursts in a run [default: 100, or 3 with --quick]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    bursts: Option<u64>,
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

impl Options {
    fn groups(&self) -> Vec<Group> {
        if !self.groups.is_empty() {
            return self.groups.clone();
        }
        let groups = Group::value_variants().iter().copied();
        Vec::from_iter(groups.filter(|&group| self.all || group <= Group::Control))
    }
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
    bursts: u64,
    quick: bool,
    failures: Cell<u32>,
}

/// One side of a comparison.
pub trait Contender {
    fn name(&self) -> String;

    /// Whether each of its runs takes seconds, whatever it is to do.
    fn is_slow(&self) -> bool {
        false
    }
}

impl Contender for &Path {
    fn name(&self) -> String {
        self.file_name().unwrap_or_default().display().to_string()
    }
}

/// How long the runs of a row take.
#[derive(Clone, Copy, PartialEq)]
enum Length {
    Short,
    /// Seconds, so they are made only in every second round.
    Long,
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

    /// Reports a failure, which the exit status will show too.
    fn or_report<T>(&self, what: &str, result: Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            say(format_args!("{what} failed: {error:#}"));
            self.failures.set(self.failures.get() + 1);
        };
        result.inspect_err(report).ok()
    }

    /// Measures each contender once a round, starting each round with the next one, so that changes
    /// in the machine's speed fall on all alike. Returns each one's measurements: none for one that
    /// failed, which does not stop the others.
    fn interleave<C: Contender, T>(
        &self,
        length: Length,
        contenders: &[C],
        mut measure: impl FnMut(&C) -> Result<T>,
    ) -> Vec<Vec<T>> {
        let mut results: Vec<_> = contenders.iter().map(|_| Some(Vec::new())).collect();
        for round in 0..self.runs {
            for turn in 0..contenders.len() {
                let index = (round + turn) % contenders.len();
                let contender = &contenders[index];
                let is_due = round % 2 == 0 || length == Length::Short && !contender.is_slow();
                if let Some(runs) = results[index].as_mut().filter(|_| is_due) {
                    match self.or_report(&contender.name(), measure(contender)) {
                        Some(run) => runs.push(run),
                        None => results[index] = None,
                    }
                }
            }
        }
        results.into_iter().map(Option::unwrap_or_default).collect()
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
                runs: options.runs.unwrap_or(if options.quick { 1 } else { 5 }) as usize,
                bursts: options
                    .bursts
                    .unwrap_or(if options.quick { 3 } else { 100 }),
                failures: Cell::new(0),
                quick: options.quick,
            };
            measure(&bench, &options.groups())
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
        "strace",
        "time",
        "tmux",
    ])?;
    servers::fetch()?;
    let mut build = crate::test::build_end_to_end(&[]);
    build.args(options.binary.is_none().then_some("--bin=perfsieve"));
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

fn measure(bench: &Bench, groups: &[Group]) -> Result<()> {
    println!("{}\n\n{}", conditions(bench)?, table::HEADER);
    let mut times = Vec::new();
    for group in groups {
        let (start, name) = (Instant::now(), format!("{group:?}").to_lowercase());
        if bench.or_report(&name, group.measure(bench)).is_none() {
            println!("| The rest of the group `{name}` | | | | | **failed** |");
        }
        times.push(format!("{name} {}", start.elapsed().as_secs()));
    }
    say(format_args!("seconds for each group: {}", times.join(", ")));
    let failures = bench.failures.get();
    ensure!(
        failures == 0,
        "{failures} measurements failed, as said above"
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
        "{} CPUs ({}), Linux {}; {}, {}, {}.\nMedian (quartiles) of {} runs, or of {} long ones{}.",
        std::thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        version(&bench.perfsieve)?,
        version("perf".as_ref())?,
        version("bpftrace".as_ref())?,
        bench.runs,
        bench.runs.div_ceil(2),
        if bench.quick {
            ", on tiny workloads: these figures mean nothing"
        } else {
            ""
        },
    ))
}
