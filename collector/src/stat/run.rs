//! Runs a count from its start to its report, once or several times.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};

use super::commands::RunningCount;
use super::output::OutputFile;
use super::{OpenCounters, RepeatedRuns, StatOptions, StatSummary};
use crate::attach::samplers::watched;
use crate::attach::targets::Targets;
use crate::control::command::{Command, CommandReceiver, Reply, Request, Responder};
use crate::control::{ControlServer, SighupAction};
use crate::host::process::Procfs;
use crate::kernel::child::{self, RunningCommand, SuspendedCommand};
use crate::perfdata::AttrFlag;
use crate::plan::counters::CounterPlan;
use crate::plan::scope::Scope;
use crate::runner::end_command;

/// How often we look whether the tasks of `-p` and `-t` have ended.
const TICK: Duration = Duration::from_millis(100);

struct Session<'a> {
    options: &'a StatOptions,
    // The inbox must go before the server does.
    inbox: CommandReceiver,
    server: ControlServer,
    /// Set by a signal.
    interrupted: Arc<AtomicBool>,
    output: Option<OutputFile>,
}

/// How one run ended.
struct Ended {
    count: RunningCount,
    summary: StatSummary,
    command: Option<RunningCommand>,
    /// Who asked for the stop, unless the command ended by itself.
    stopper: Option<Responder>,
}

/// Where the last interval ended.
struct Intervals {
    start: Instant,
    printed: usize,
    at: Duration,
    last: Option<StatSummary>,
}

pub fn run(options: &StatOptions) -> Result<ExitCode> {
    let plan = super::plan(options)?;
    let (server, inbox) = ControlServer::start(&options.control)?;
    let interrupted = Arc::default();
    server.stop_on_signals(
        SighupAction::Stop,
        &Procfs(options.roots.procfs.clone()),
        &interrupted,
    )?;
    let mut session = Session {
        options,
        inbox,
        server,
        interrupted,
        output: None,
    };

    let switches = vec![options.control.delay.starts_enabled()];
    let mut ended = session.count(plan, &switches)?;
    let mut runs = RepeatedRuns::default();
    runs.add(ended.summary.clone());
    while ended.stopper.is_none()
        && runs.count() != options.repeat
        && !session.interrupted.load(SeqCst)
    {
        // The last run's events stay open meanwhile, which spares the slow close of tracepoints.
        ended = session.count(ended.count.again(), &ended.count.switches)?;
        if ended.stopper.is_none() && !session.interrupted.load(SeqCst) {
            runs.add(ended.summary.clone());
        }
    }

    let written = match runs.mean().filter(|_| options.interval.is_none()) {
        Some(mean) => session.write(&options.layout.summary(&subject(&options.scope), &mean)),
        None => Ok(()),
    };
    if let Some(stopper) = ended.stopper {
        stopper.send(
            written
                .as_ref()
                .map_or_else(Reply::failed, |()| Reply::ok("")),
        );
    }
    drop(session);
    ended.count.counters.close();
    let status = ended.command.map_or(Ok(ExitCode::SUCCESS), end_command)?;
    written.map(|()| status)
}

impl RunningCount {
    /// The plan for the next run, whose command starts the groups that are on now.
    fn again(&self) -> CounterPlan {
        let mut plan = self.counters.plan().clone();
        for (group, &on) in plan.groups.iter_mut().zip(&self.switches) {
            let attr = &mut group.members[0].attr;
            attr.set(
                AttrFlag::EnableOnExec,
                on && attr.has(AttrFlag::EnableOnExec),
            );
        }
        plan
    }
}

impl Session<'_> {
    /// One run. The last of `switches` also stands for the groups beyond it.
    fn count(&mut self, plan: CounterPlan, switches: &[bool]) -> Result<Ended> {
        let StatOptions {
            scope,
            roots,
            by_cpu,
            ..
        } = self.options;
        let mut targets = Targets::new(scope, roots, false)?;
        let counters =
            OpenCounters::open(plan, &watched::exactly(&targets, roots, None)?, *by_cpu)?;
        self.open_output()?;
        let mut switches = switches.to_vec();
        switches.resize(counters.plan().groups.len(), switches.last() == Some(&true));

        let before = child::children_times();
        let mut count = RunningCount::start(counters, switches)?;
        let mut intervals = Intervals {
            start: Instant::now(),
            printed: 0,
            at: Duration::ZERO,
            last: None,
        };
        let mut command = targets
            .held
            .take()
            .map(SuspendedCommand::release)
            .transpose()?;
        command
            .iter()
            .try_for_each(|command| self.server.stop_when_ended(command))?;
        if self.output.is_some() && self.options.interval.is_some() {
            // The file is there to be followed before the first interval ends.
            self.write("")?;
        }
        let mut stopper = self.serve(&mut count, &mut targets, &mut intervals)?;
        count.finish(Instant::now())?;

        let has_ended = command
            .as_mut()
            .map(RunningCommand::try_wait)
            .transpose()?
            .flatten()
            .is_some();
        let after = child::children_times();
        let times = has_ended.then(|| [0, 1].map(|kind| after[kind].saturating_sub(before[kind])));
        let summary = count.summary(times)?;
        if self.options.interval.is_some() && Some(intervals.printed) != self.options.interval_count
        {
            self.write_interval(&mut intervals, summary.clone())?;
        }
        if let Some(watcher) = stopper.take_if(|_| has_ended && self.options.repeat != 1) {
            watcher.send(Reply::ok(""));
        }
        Ok(Ended {
            count,
            summary,
            command,
            stopper,
        })
    }

    /// Returns who asked for the stop, if anyone did.
    fn serve(
        &mut self,
        count: &mut RunningCount,
        targets: &mut Targets,
        intervals: &mut Intervals,
    ) -> Result<Option<Responder>> {
        let StatOptions {
            interval,
            interval_count,
            timeout,
            ..
        } = *self.options;
        loop {
            // Intervals end on whole multiples, so they do not drift.
            let due =
                interval.map(|length| length * (intervals.at.div_duration_f64(length) as u32 + 1));
            let now = intervals.start.elapsed();
            let wait = due
                .into_iter()
                .chain(timeout)
                .map(|at| at.saturating_sub(now))
                .fold(TICK, Duration::min);
            match self.inbox.next(wait) {
                Some(Request {
                    command: Command::Stop,
                    responder,
                }) => return Ok(Some(responder)),
                Some(Request { command, responder }) => responder.send(count.dispatch(command)),
                None => {}
            }
            let now = intervals.start.elapsed();
            if targets.have_ended() || timeout.is_some_and(|timeout| now >= timeout) {
                return Ok(None);
            }
            if due.is_some_and(|due| now >= due) {
                self.write_interval(intervals, count.summary(None)?)?;
                if Some(intervals.printed) == interval_count {
                    return Ok(None);
                }
            }
        }
    }

    fn write_interval(&mut self, intervals: &mut Intervals, totals: StatSummary) -> Result<()> {
        intervals.at = intervals.start.elapsed();
        let change = intervals
            .last
            .as_ref()
            .map_or_else(|| totals.clone(), |last| totals.since(last));
        let text = self
            .options
            .layout
            .interval(intervals.printed, intervals.at, &change);
        (intervals.printed, intervals.last) = (intervals.printed + 1, Some(totals));
        self.write(&text)
    }

    /// An earlier file stays until there are counts.
    fn open_output(&mut self) -> Result<()> {
        let path = self.options.output.as_ref();
        let Some(path) = path.filter(|_| self.output.is_none()) else {
            return Ok(());
        };
        let file = OutputFile::open(path, self.options, &self.interrupted)?;
        match self.output.insert(file).is_stream() {
            true => self.write(""),
            false => Ok(()),
        }
    }

    fn write(&mut self, text: &str) -> Result<()> {
        let written = match &mut self.output {
            Some(file) => file.write(text),
            // Where commands may come, they count for more than a reader that does not read.
            None if !self.options.control.endpoints.is_empty() => {
                crate::stderr::write(text).map_err(Error::from)
            }
            None => io::stderr().write_all(text.as_bytes()).map_err(Error::from),
        };
        match written {
            // With no reader left there is nothing to count for.
            Err(error)
                if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) =>
            {
                let handle = self.server.handle();
                self.server
                    .spawn(async move { drop(handle.call(Command::Stop).await) });
                Ok(())
            }
            written => written.context("cannot write the counts"),
        }
    }
}

/// What was counted, in perf's words.
fn subject(scope: &Scope) -> String {
    let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let subject = match &scope.cpus {
        _ if scope.is_command() => format!("'{}'", scope.command.join(" ".as_ref()).display()),
        _ if !scope.pids.is_empty() => format!("process id '{}'", list(&scope.pids)),
        _ if !scope.tids.is_empty() => format!("thread id '{}'", list(&scope.tids)),
        _ if scope.has_cgroups() => {
            let cgroups = scope.cgroups.iter().map(|path| path.display().to_string());
            format!(
                "cgroup '{}'",
                cgroups
                    .chain(scope.containers.clone())
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        Some(cpus) => format!("'CPU(s) {cpus}'"),
        None => "'system wide'".to_owned(),
    };
    crate::text::printable(subject.as_bytes()).into()
}
