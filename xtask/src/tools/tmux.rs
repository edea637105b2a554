//! A program on a terminal, which is the one pane of a tmux server of our own.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tempfile::TempDir;

use super::process::Run;

/// Dropping it hangs up the terminal.
pub struct Tmux(TempDir);

impl Tmux {
    /// Runs `program` with its arguments, and with the variables that it sets.
    pub fn start(program: &Command, columns: u16, rows: u16) -> Result<Self> {
        let tmux = Self(TempDir::new()?);
        let mut start = tmux.command(&format!("new-session -d -x {columns} -y {rows}"));
        start.arg(program.get_program()).args(program.get_args());
        start.envs(
            program
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        start.current_dir(program.get_current_dir().unwrap_or(tmux.0.path()));
        start.run().map(|()| tmux)
    }

    /// A command of tmux, whose words are separated by spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        command.args(words.split(' ')).env_remove("TMUX");
        command
    }

    pub fn screen(&self) -> Result<String> {
        self.command("capture-pane -p").read()
    }

    /// The program's.
    pub fn pid(&self) -> Result<u32> {
        Ok(self
            .command("display-message -p #{pane_pid}")
            .read()?
            .trim()
            .parse()?)
    }

    /// Presses `q`, and waits for the program to end.
    pub fn close(self) -> Result<()> {
        let pid = Pid::from_raw(self.pid()?.cast_signed()).ok_or(rustix::io::Errno::SRCH)?;
        let program = pidfd_open(pid, PidfdFlags::empty())?;
        self.command("send-keys q").run()?;
        let patience = Timespec::try_from(Duration::from_secs(30))?;
        let ended = poll(&mut [PollFd::new(&program, PollFlags::IN)], Some(&patience))?;
        ensure!(ended > 0, "q did not end it:\n{}", self.screen()?);
        Ok(())
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        // It fails if the server has ended with the program.
        let _ = self.command("kill-server").run_quietly();
    }
}
