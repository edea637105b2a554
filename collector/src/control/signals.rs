//! Turns signals into commands, and watches for the exit of the launched command.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use tokio::io::Interest;
use tokio::signal::unix::{SignalKind, signal};

use super::ControlServer;
use super::command::Command;
use crate::host::process::Procfs;
use crate::kernel::child::RunningCommand;
use crate::kernel::readiness;

/// What SIGHUP does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SighupAction {
    /// It ends the run, unless we were started with it ignored, as by `nohup`.
    Stop,
    /// The caller takes it, to reload the rules.
    Reload,
}

impl ControlServer {
    /// Has SIGINT and SIGTERM end the run.
    pub fn stop_on_signals(&self, hangup: SighupAction, procfs: &Procfs) -> Result<()> {
        let ignored = procfs
            .status("self", "SigIgn")
            .and_then(|mask| u64::from_str_radix(&mask, 16).ok());
        let hangup =
            hangup == SighupAction::Stop && ignored.unwrap_or(0) >> (libc::SIGHUP - 1) & 1 == 0;
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
        let _inside = self.runtime().enter();
        for kind in kinds.into_iter().chain(hangup.then(SignalKind::hangup)) {
            let mut signals = signal(kind).context("cannot take signals")?;
            let handle = self.handle();
            self.spawn(async move {
                signals.recv().await;
                handle.call(Command::Stop).await;
            });
        }
        Ok(())
    }

    /// Has SIGUSR2 send `command`. Without one the signal does nothing, as in perf.
    pub fn on_user_signal(&self, command: Option<Command>) -> Result<()> {
        let _inside = self.runtime().enter();
        let mut signals = signal(SignalKind::user_defined2()).context("cannot take signals")?;
        let handle = self.handle();
        self.spawn(async move {
            while let (Some(()), Some(command)) = (signals.recv().await, &command) {
                let reply = handle.call(command.clone()).await;
                match reply.ok {
                    true => log::info!("{}", reply.message),
                    false => log::warn!("{}", reply.message),
                }
            }
        });
        Ok(())
    }

    /// Calls `notify` on the control thread once the pidfd of `command` says that it has exited.
    pub fn on_exit(
        &self,
        command: &RunningCommand,
        notify: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let _inside = self.runtime().enter();
        let process = command.as_fd().try_clone_to_owned()?;
        let process =
            readiness::watch(process, Interest::READABLE).map_err(std::io::Error::from)?;
        self.spawn(async move {
            let _ = process.readable().await;
            notify();
        });
        Ok(())
    }
}
