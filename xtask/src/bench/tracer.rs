//! The contenders, and a workload running under one of them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::counter::Counter;
use super::recording::Tally;
use super::{Bench, Contender};
use crate::tools::process::show;

/// Every contender gets this much buffer for each CPU, unless a row is about default settings.
pub const BUFFER: &str = "-m 8M";
const BUFFER_PAGES: &str = "2048";
/// What perf does by default and can do without.
pub const LEAN: &str = "-B -N --no-bpf-event";
/// The name of the recording, in the scratch directory.
pub const OUTPUT: &str = "recording";

/// A process that is silent for this long has hung. Detaching a thousand events takes a minute.
const HUNG: Duration = Duration::from_secs(180);

#[derive(Clone, PartialEq)]
pub enum Tracer {
    None,
    /// With these arguments to `record`.
    Perfsieve(String),
    Perf(String),
    /// With this program, which is due to print `lines` lines that start with `=`.
    Bpftrace {
        program: String,
        lines: u64,
    },
    /// LTTng-UST, from the tree of its tools, recording `hits` hits of `event`.
    Lttng {
        tools: PathBuf,
        event: &'static str,
        hits: u64,
    },
    Counter(Counter),
}

impl Contender for Tracer {
    fn name(&self) -> String {
        let name = match self {
            Self::None => "untraced",
            Self::Perfsieve(_) => "perfsieve",
            Self::Perf(_) => "perf",
            Self::Bpftrace { .. } => "bpftrace",
            Self::Lttng { .. } => "LTTng-UST",
            Self::Counter(counter) => counter.name(),
        };
        name.into()
    }

    fn is_slow(&self) -> bool {
        match self {
            Self::Counter(counter) => counter.is_slow(),
            _ => matches!(self, Self::Bpftrace { .. } | Self::Lttng { .. }),
        }
    }
}

impl Tracer {
    /// perfsieve and perf, with the same arguments.
    pub fn both(args: &str) -> Vec<Self> {
        vec![Self::Perfsieve(args.into()), Self::Perf(args.into())]
    }

    /// bpftrace, printing the time, CPU, thread and `fields` for each hit of `probe` in the workload.
    pub fn bpftrace(probe: &str, filter: &str, formats: &str, fields: &str, lines: u64) -> Self {
        let print = format!(r#"printf("= %lu %d %d {formats}\n", nsecs, cpu, tid, {fields})"#);
        Self::Bpftrace {
            program: format!("{probe} /pid == cpid && {filter}/ {{ {print} }}"),
            lines,
        }
    }

    /// The command that runs `workload` under this tracer, and writes to `output`.
    pub fn command(
        &self,
        bench: &Bench,
        output: &str,
        program: &Path,
        args: &str,
    ) -> Result<Command> {
        let record = |tracer: &Path, flags: String| {
            let mut command = bench.command(tracer);
            command
                .args(["record", "-o", output])
                .args(shlex::split(&flags).context("unbalanced quotes")?);
            command.arg("--").arg(program);
            anyhow::Ok(command)
        };
        let mut command = match self {
            Self::None => bench.command(program),
            // The next contender must not run while ours is still attached.
            Self::Perfsieve(flags) => record(
                &bench.perfsieve,
                format!("{LEAN} --wait-teardown --summary summary {flags}"),
            )?,
            Self::Perf(flags) => record("perf".as_ref(), format!("{LEAN} {flags}"))?,
            Self::Bpftrace {
                program: script, ..
            } => {
                let mut bpftrace = bench.command("bpftrace");
                bpftrace.env("BPFTRACE_PERF_RB_PAGES", BUFFER_PAGES);
                bpftrace.args(["-q", "-B", "full", "-o", output, "-e", script, "-c"]);
                bpftrace.arg(format!("{} {args}", program.display()));
                return Ok(bpftrace);
            }
            Self::Counter(counter) => return counter.command(bench, output, program, args),
            Self::Lttng { tools, event, .. } => {
                let mut lttng = bench.command("unshare");
                lttng.args(["--mount", "sh", "-c", include_str!("lttng.sh"), "sh"]);
                lttng.arg(tools).args([event, output]);
                lttng.arg(program.file_name().context("no program")?);
                lttng
            }
        };
        command.args(args.split_whitespace());
        Ok(command)
    }

    /// Counts and removes what the last run recorded.
    pub fn tally(&self, bench: &Bench) -> Result<Option<Tally>> {
        let take = |name| {
            let bytes = fs::read(bench.path(name))
                .with_context(|| format!("{} left no {name}", self.name()))?;
            fs::remove_file(bench.path(name))?;
            anyhow::Ok(bytes)
        };
        Ok(Some(match self {
            Self::None => return Ok(None),
            Self::Counter(counter) => counter.tally(&take(OUTPUT)?)?,
            Self::Perf(_) => Tally::of_perf_data(&take(OUTPUT)?)?,
            Self::Bpftrace { lines: hits, .. } | Self::Lttng { hits, .. } => {
                Tally::of_lines(&take(OUTPUT)?, *hits)
            }
            Self::Perfsieve(_) => {
                let summary: serde_json::Value = serde_json::from_slice(&take("summary")?)?;
                let events = summary["events"]
                    .as_array()
                    .context("the summary has no events")?;
                let lost: Option<u64> = events.iter().map(|event| event["lost"].as_u64()).sum();
                Tally {
                    lost: lost.context("the summary has no losses")?,
                    ..Tally::of_perf_data(&take(OUTPUT)?)?
                }
            }
        }))
    }
}

/// Whether `source` has something to read within `patience`.
pub fn is_readable(source: impl AsFd, patience: Duration) -> Result<bool> {
    let patience = Timespec::try_from(patience)?;
    Ok(poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&patience))? > 0)
}

/// A process of ours, whose messages are kept for when it fails. Dropping it kills it.
pub struct Process {
    pub child: Child,
    command: String,
    log: tempfile::NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let log = tempfile::NamedTempFile::new()?;
        let child = command
            .stdin(Stdio::piped())
            .stderr(File::create(&log)?)
            .spawn();
        let command = show(command);
        Ok(Self {
            child: child.with_context(|| format!("cannot start `{command}`"))?,
            command,
            log,
        })
    }

    pub fn complaint(&self) -> String {
        format!(
            "`{}` said:\n{}",
            self.command,
            fs::read_to_string(&self.log).unwrap_or_default()
        )
    }

    /// Closes its input, and requires it to end well.
    pub fn finish(mut self) -> Result<()> {
        self.child.stdin = None;
        let exit = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?;
        ensure!(is_readable(exit, HUNG)?, "it hung; {}", self.complaint());
        let status = self.child.wait()?;
        ensure!(status.success(), "{status}; {}", self.complaint());
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both are harmless once it has ended.
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

/// A workload that waits for orders under an attached tracer, so that no set-up is timed.
pub struct Session<'a> {
    bench: &'a Bench,
    tracer: &'a Tracer,
    process: Process,
    replies: BufReader<ChildStdout>,
}

impl<'a> Session<'a> {
    pub fn start(bench: &'a Bench, tracer: &'a Tracer) -> Result<Self> {
        Self::start_program(bench, tracer, &bench.programs.join("workload"))
    }

    /// `program` must answer as `workload steps` does.
    pub fn start_program(bench: &'a Bench, tracer: &'a Tracer, program: &Path) -> Result<Self> {
        let mut command = tracer.command(bench, OUTPUT, program, "steps")?;
        let mut process = Process::start(command.stdout(Stdio::piped()))?;
        let replies = BufReader::new(process.child.stdout.take().context("no pipe")?);
        let mut session = Self {
            bench,
            tracer,
            process,
            replies,
        };
        session.ask("--time calls 0")?;
        Ok(session)
    }

    /// The tracer's process.
    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// Gives an order that is answered with a line of times, and returns them, in nanoseconds.
    pub fn ask(&mut self, order: &str) -> Result<Vec<f64>> {
        let orders = self.process.child.stdin.as_mut().context("no pipe")?;
        let mut exchange = || {
            orders.write_all(format!("{order}\n").as_bytes())?;
            ensure!(is_readable(self.replies.get_ref(), HUNG)?, "it hung");
            let mut reply = String::new();
            self.replies.read_line(&mut reply)?;
            ensure!(self.replies.skip_until(b'\n')? > 0, "it ended");
            let times = reply.split_whitespace().map(str::parse);
            Ok(times.collect::<Result<_, _>>()?)
        };
        exchange().with_context(|| self.process.complaint())
    }

    /// The nanoseconds that the workload takes over `work`.
    pub fn time(&mut self, work: &str) -> Result<f64> {
        self.ask(&format!("--time {work}"))?
            .pop()
            .context("no time")
    }

    /// Leaves the recording where it is.
    pub fn end(self) -> Result<()> {
        self.process.finish()
    }

    pub fn finish(self) -> Result<Option<Tally>> {
        self.process.finish()?;
        self.tracer.tally(self.bench)
    }
}
