//! What every live subcommand shares: its start-up, its command loop and its shut-down.

use std::ops::ControlFlow;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use crate::control::command::{Command, CommandReceiver, Reply, Request};
use crate::control::status::RunStatus;
use crate::control::{ControlOptions, ControlServer, SighupAction};
use crate::host::HostRoots;
use crate::host::process::Procfs;
use crate::kernel::child::{self, RunningCommand, SuspendedCommand};

/// How often a run looks whether its targets have ended.
pub const TICK: Duration = Duration::from_millis(100);
/// How long a workload that outlives the run has to exit after SIGTERM.
const SIGTERM_GRACE: Timespec = Timespec {
    tv_sec: 5,
    tv_nsec: 0,
};

/// What a [`Runner`] drives, such as a recording or a count.
pub trait LiveRun {
    /// Applies any command but `stop` and `status`. It may be answered later, from another thread.
    fn dispatch(&mut self, request: Request);

    fn status(&mut self) -> Result<RunStatus>;

    /// How long the loop may wait for a command before it must call [`Self::advance`].
    fn timeout(&self) -> Duration;

    /// Does the work that is due, after every command and every wait. Breaks if the run is over.
    fn advance(&mut self) -> Result<ControlFlow<()>>;
}

/// Takes a run's control commands and signals, and owns the workload: the command after `--`.
pub struct Runner {
    // Dropped before the server, which then delivers the last replies.
    pub commands: CommandReceiver,
    pub server: ControlServer,
    workload: Option<RunningCommand>,
    workload_exited: Arc<AtomicBool>,
}

impl Runner {
    /// Starts the control thread. Commands wait until [`Self::serve`].
    pub fn start(control: &ControlOptions, hup: SighupAction, roots: &HostRoots) -> Result<Self> {
        let (server, commands) = ControlServer::start(control)?;
        server.stop_on_signals(hup, &Procfs(roots.procfs.clone()))?;
        Ok(Self {
            commands,
            server,
            workload: None,
            workload_exited: Arc::default(),
        })
    }

    /// Lets the workload call `exec`. Its exit ends [`Self::serve`].
    pub fn launch(&mut self, workload: SuspendedCommand) -> Result<()> {
        let workload = workload.release()?;
        self.workload_exited = Arc::default();
        let (exited, waker) = (Arc::clone(&self.workload_exited), self.commands.waker());
        self.server.on_exit(&workload, move || {
            exited.store(true, SeqCst);
            waker.wake();
        })?;
        self.workload = Some(workload);
        Ok(())
    }

    /// Applies commands one at a time, until `stop`, the workload's exit or the run's own end.
    pub fn serve(&self, run: &mut impl LiveRun) -> Result<()> {
        loop {
            match self.commands.next(run.timeout()) {
                Some(request) => match request.command {
                    // `finish` answers it.
                    Command::Stop => return Ok(()),
                    Command::Status => request.responder.send(run.status().map(Reply::from)),
                    _ => run.dispatch(request),
                },
                None if self.workload_exited.load(SeqCst) => return Ok(()),
                None => {}
            }
            if run.advance()?.is_break() {
                return Ok(());
            }
        }
    }

    /// Whether a signal or a `stop` has come, even if it is still queued.
    pub fn is_stopping(&self) -> bool {
        self.commands.stopping.load(SeqCst)
    }

    /// Reaps the workload if it has exited, and says whether it has.
    pub fn reap_workload(&mut self) -> Result<bool> {
        let status = self.workload.as_mut().map(RunningCommand::try_wait);
        Ok(status.transpose()?.flatten().is_some())
    }

    /// Refuses further commands, has `complete` finish the output, and answers every `stop` with
    /// the reply that it gives. Returns its other value, and the workload's exit code.
    pub fn finish<T>(self, complete: impl FnOnce() -> (T, Reply)) -> Result<(T, ExitCode)> {
        let answer_stop = self.commands.close();
        let (result, reply) = complete();
        answer_stop(reply);
        let code = self.workload.map_or(Ok(ExitCode::SUCCESS), terminate)?;
        Ok((result, code))
    }
}

/// As in perf, a workload that outlives the run gets SIGTERM, and that does not count as a failure.
fn terminate(mut workload: RunningCommand) -> Result<ExitCode> {
    if let Some(status) = workload.try_wait()? {
        return Ok(child::exit_code(status));
    }
    workload.signal(Signal::TERM);
    let _ = rustix::io::retry_on_intr(|| {
        let pidfd = PollFd::new(&workload, PollFlags::IN);
        poll(&mut [pidfd], Some(&SIGTERM_GRACE))
    });
    if workload.try_wait()?.is_none() {
        let pid = workload.pid();
        log::warn!("the command (pid {pid}) has not obeyed SIGTERM, and runs on");
    }
    Ok(ExitCode::SUCCESS)
}
