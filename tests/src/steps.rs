//! A workload that makes its calls when it is told to, so that tests need no sleeps.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use crate::{Background, Cmd, Output, Scratch, first_cpu, wait_until};

/// A running `workload steps`, or any program that answers each line with a line.
pub struct Steps {
    pub process: Background,
    replies: BufReader<ChildStdout>,
}

impl Scratch {
    /// Starts `workload steps`, and waits until it is idle.
    #[track_caller]
    pub fn steps(&self) -> Steps {
        let mut steps = Steps::start(self.command("workload steps"));
        steps.calls(0);
        steps
    }

    /// The same on one CPU, for what is counted or buffered for each CPU.
    #[track_caller]
    pub fn pinned_steps(&self) -> Steps {
        let line = format!("taskset -c {} workload steps", first_cpu());
        let mut steps = Steps::start(self.command(&line));
        steps.calls(0);
        steps
    }
}

impl Steps {
    #[track_caller]
    pub fn start(command: Cmd) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let replies = BufReader::new(process.child.stdout.take().expect("a pipe"));
        Self { process, replies }
    }

    pub fn pid(&self) -> i32 {
        self.process.pid()
    }

    /// Has it make `count` calls on its main thread, and returns when it has.
    #[track_caller]
    pub fn calls(&mut self, count: u64) {
        self.step(&format!("calls {count}"));
    }

    /// Has it run any of the workload's subcommands, such as `fork 2`, and returns the reply.
    #[track_caller]
    pub fn step(&mut self, line: &str) -> String {
        let input = self.process.child.stdin.as_mut().expect("a pipe");
        let mut reply = String::new();
        let read = input
            .write_all(format!("{line}\n").as_bytes())
            .and_then(|()| self.replies.read_line(&mut reply));
        assert!(
            matches!(read, Ok(1..)),
            "no reply to `{line}` ({read:?}): {}",
            self.process.stderr()
        );
        reply.trim_end().to_owned()
    }

    /// Returns once it has left its CPU to wait for its next step.
    #[track_caller]
    pub fn wait_until_asleep(&self) {
        let (path, read) = (
            format!("/proc/{}/syscall", self.pid()),
            format!("{} 0x0 ", libc::SYS_read),
        );
        wait_until("the workload to sleep", || {
            std::fs::read_to_string(&path).is_ok_and(|call| call.starts_with(&read))
        });
    }

    /// Lets it exit.
    #[track_caller]
    pub fn finish(self) -> Output {
        self.process.wait().ok()
    }
}
