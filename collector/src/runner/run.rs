//! Starts a recording, serves its commands, and ends it.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::outcome::RunOutcome;
use super::recording::Recording;
use super::status_line::StatusLine;
use super::{Destination, Settings};
use crate::attach::context::{AttachContext, AttachOptions};
use crate::attach::kernel_errors::KernelErrorExplainer;
use crate::attach::sources::AttachedSources;
use crate::attach::targets::Targets;
use crate::control::ControlServer;
use crate::control::command::{Command, CommandReceiver, Reply};
use crate::host::process::Procfs;
use crate::kernel::child::{self, RunningCommand, SuspendedCommand};
use crate::kernel::latency;

const TICK: Duration = Duration::from_millis(100);
/// How long a command that outlives the recording has to obey SIGTERM.
const COMMAND_GRACE: Timespec = Timespec {
    tv_sec: 5,
    tv_nsec: 0,
};

/// Records until told to stop, or until the targets end. `prepare` may add tasks to the server,
/// and is the first place where the caller may start a thread.
pub fn run(
    settings: Settings,
    prepare: impl FnOnce(&ControlServer) -> Result<()>,
) -> Result<RunOutcome> {
    let refusals = KernelErrorExplainer::new(&settings.roots, child::raise_descriptor_limit());
    refusals.check_descriptors(0)?;
    let targets = Targets::new(&settings.scope, &settings.roots, settings.stdout_has_data())?;
    let mut events = settings.events();
    let mut plan = settings.plan(&mut events)?;
    plan.compile()?;

    let (server, inbox) = ControlServer::start(&settings.control)?;
    let stopping = Arc::clone(&inbox.stopping);
    server.stop_on_signals(
        settings.hangup,
        &Procfs(settings.roots.procfs.clone()),
        &stopping,
    )?;
    server.on_user_signal(match &settings.destination {
        Destination::Output(options) if options.window.is_some() => Some(Command::Snapshot),
        Destination::Output(options) if options.switch.signal => Some(Command::Rotate),
        _ => None,
    })?;
    prepare(&server)?;

    let mut status_line = StatusLine::new(settings.status_line);
    let options = AttachOptions {
        roots: settings.roots.clone(),
        ring_size: settings.ring_size,
        can_change: settings.can_change(),
    };
    let context = AttachContext::load(&options, &plan, events, targets, refusals)?;
    let waker = inbox.waker();
    context.mapping_watcher.on_new_mapping(move || waker.ring());
    let mut sources = AttachedSources::new(context, &plan)?;
    // Only now has the kernel told which processes such a scope has.
    if settings.scope.is_dynamic() && sources.context.catalog.forget_processes() {
        plan = settings.plan(&mut sources.context.catalog)?;
    }
    let mut recording = Recording::start(settings, plan, sources, stopping)?;
    let command = recording
        .sources
        .context
        .targets
        .held
        .take()
        .map(|held| launch(held, &mut recording.sources, &server))
        .transpose();
    if command.is_ok() {
        inbox.watch_output(recording.monitor.clone());
        serve(&mut recording, &inbox, &mut status_line);
    }
    drop(status_line);

    let answer_stop = inbox.close();
    let recorded = recording.finish();
    answer_stop(
        recorded
            .output
            .as_ref()
            .map_or_else(Reply::failed, |_| Reply::ok("")),
    );
    let status = command?.map_or(Ok(ExitCode::SUCCESS), end)?;
    Ok(RunOutcome { recorded, status })
}

fn launch(
    held: SuspendedCommand,
    sources: &mut AttachedSources,
    server: &ControlServer,
) -> Result<RunningCommand> {
    sources.before_exec(held.pid())?;
    let command = held.release()?;
    server.stop_when_ended(&command)?;
    Ok(command)
}

fn serve(recording: &mut Recording, inbox: &CommandReceiver, status_line: &mut StatusLine) {
    latency::prefer_short_slices();
    let mut due = Instant::now() + TICK;
    loop {
        let wait = due.saturating_duration_since(Instant::now());
        let request = inbox.next(wait.min(recording.sources.poll_timeout()));
        if request.is_some_and(|request| recording.dispatch(request).is_break()) {
            return;
        }
        (recording.sources).poll(&mut recording.plan, &recording.drain);
        if Instant::now() >= due {
            if recording.is_over() {
                return;
            }
            recording.tick();
            status_line.show(|| (recording.ledger().total(), recording.monitor.bytes()));
            due = Instant::now() + TICK;
        }
    }
}

/// As in perf, a command that outlives the recording is told to end. That is no failure of its own.
pub fn end(mut command: RunningCommand) -> Result<ExitCode> {
    if let Some(status) = command.try_wait()? {
        return Ok(child::exit_code(status));
    }
    command.signal(Signal::TERM);
    let _ = rustix::io::retry_on_intr(|| {
        poll(
            &mut [PollFd::new(&command, PollFlags::IN)],
            Some(&COMMAND_GRACE),
        )
    });
    if command.try_wait()?.is_none() {
        log::warn!(
            "the command (pid {}) has not obeyed SIGTERM, and runs on",
            command.pid()
        );
    }
    Ok(ExitCode::SUCCESS)
}
