//! A command to run, and its output and exit status.

use std::ffi::OsStr;
use std::fmt;
use std::io::{Seek, Write};
use std::process::{Command, ExitStatus, Stdio};

use serde_json::Value;

use crate::{Background, kernel};

/// A command that has not started. Make one with a method of [`Scratch`](crate::Scratch).
#[must_use = "a command does nothing until it is run"]
pub struct Cmd {
    pub(crate) command: Command,
    pub(crate) stdin: Option<Stdio>,
    pub(crate) stdout: Option<Stdio>,
}

impl Cmd {
    pub(crate) fn new(command: Command) -> Self {
        Self {
            command,
            stdin: None,
            stdout: None,
        }
    }

    /// Adds one argument as it is.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments as they are.
    pub fn args(self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.with(|command| command.args(args))
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.with(|command| command.env(name, value))
    }

    /// Changes anything else, such as the user.
    pub fn with(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.command);
        self
    }

    /// Mounts tracefs for this command alone, and hides perf's plugins from it.
    pub fn with_tracefs(mut self) -> Self {
        kernel::mount_tracefs_for(&mut self.command);
        self
    }

    /// Reads from a file or a pipe, not from `/dev/null`.
    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.stdin = Some(stdin.into());
        self
    }

    /// Reads `bytes`, from a file.
    pub fn input(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().expect("a temporary file");
        file.write_all(bytes.as_ref())
            .and_then(|()| file.rewind())
            .expect("room for the input");
        self.stdin(file)
    }

    /// Writes to a file or a pipe of the test's. By default a temporary file collects the output.
    pub fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.stdout = Some(stdout.into());
        self
    }

    /// Starts it in the background.
    #[track_caller]
    pub fn spawn(self) -> Background {
        Background::start(self)
    }

    /// Runs it to its end, whatever that is.
    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().wait()
    }

    /// Runs it, and requires success.
    #[track_caller]
    pub fn ok(self) -> Output {
        self.run().ok()
    }

    /// Runs it, and requires the exit status `code`.
    #[track_caller]
    pub fn fails(self, code: i32) -> Output {
        self.run().exited(code)
    }
}

/// How a command ended. It displays as a report for a failed assertion.
pub struct Output {
    pub(crate) command: String,
    pub status: ExitStatus,
    /// The standard output, with invalid UTF-8 replaced.
    pub stdout: String,
    /// The standard output as it was.
    pub bytes: Vec<u8>,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exited(0)
    }

    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert!(
            self.status.code() == Some(code),
            "expected exit status {code} from {self}"
        );
        self
    }

    /// Requires `text` in the standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "expected {text:?} in the stderr of {self}"
        );
        self
    }

    /// Requires `text` in the standard output.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "expected {text:?} in the stdout of {self}"
        );
        self
    }

    /// The standard output as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_else(|error| panic!("{error} in {self}"))
    }

    /// The standard output as a JSON value a line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<Value> {
        let parse = |line| {
            serde_json::from_str(line)
                .unwrap_or_else(|error| panic!("{error} in {line:?} of {self}"))
        };
        self.stdout.lines().map(parse).collect()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 4000;
        writeln!(f, "`{}`, which ended with {}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let shown = &text[..text.floor_char_boundary(SHOWN)];
            let shown = shown.replace(|c: char| c.is_control() && !c.is_whitespace(), "\u{fffd}");
            writeln!(f, "--- {name} ({} bytes)\n{shown}", text.len())?;
        }
        Ok(())
    }
}
