//! A running command that cannot outlive its test.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::{Cmd, Output, kernel};

/// How long anything may take before it counts as hung: `$PERFSIEVE_TIMEOUT` seconds, or 120.
pub(crate) fn timeout() -> Duration {
    let seconds = std::env::var("PERFSIEVE_TIMEOUT").ok();
    Duration::from_secs(seconds.map_or(120, |text| {
        text.parse().expect("PERFSIEVE_TIMEOUT in seconds")
    }))
}

/// Whether `done` comes true before the time-out.
pub(crate) fn poll(mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > timeout() {
            return false;
        }
        // Short waits end promptly, and long ones leave the CPU to what they wait for.
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
    true
}

/// Waits for `done`, and panics with `what` at the time-out.
#[track_caller]
pub fn wait_until(what: &str, done: impl FnMut() -> bool) {
    assert!(poll(done), "waited {:?} for {what}", timeout());
}

/// A running command, in a process group of its own. Dropping it kills that group and no other.
pub struct Background {
    /// Its pipes are here, if the command asked for any.
    pub child: Child,
    command: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    /// Once it is reaped, its number may be another process's.
    reaped: bool,
}

impl Background {
    #[track_caller]
    pub(crate) fn start(
        Cmd {
            mut command,
            stdin,
            stdout,
        }: Cmd,
    ) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let shown = words
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ");
        let [out, err] = [(); 2].map(|()| NamedTempFile::new().expect("a temporary file"));
        let writer = |file: &NamedTempFile| Stdio::from(file.reopen().expect("a descriptor"));
        command
            .process_group(0)
            .stdin(stdin.unwrap_or_else(Stdio::null))
            .stdout(stdout.unwrap_or_else(|| writer(&out)))
            .stderr(writer(&err));
        match command.spawn() {
            Ok(child) => Self {
                child,
                command: shown,
                stdout: out,
                stderr: err,
                reaped: false,
            },
            Err(error) => {
                panic!("cannot start `{shown}`: {error}; `cargo xtask test` sets up the tests")
            }
        }
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// Sends a signal, such as `libc::SIGINT`, to the command but not to its children.
    /// After `SIGSTOP` it waits until every thread has stopped, which `kill` does not.
    #[track_caller]
    pub fn signal(&self, signal: i32) {
        assert!(!self.reaped, "`{}` has already ended", self.command);
        kernel::kill(self.pid(), signal).expect("a signal to our own child");
        if signal == libc::SIGSTOP {
            wait_until("every thread to stop", || self.all_threads_are("TZ"));
        }
    }

    /// Whether each thread is in one of `states`, as procfs spells them.
    pub(crate) fn all_threads_are(&self, states: &str) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("our own child");
        threads
            .flatten()
            .filter_map(|thread| fs::read(thread.path().join("stat")).ok())
            .all(|stat| {
                let after_name = stat.rsplit(|&byte| byte == b')').next().expect("a name");
                states.as_bytes().contains(&after_name[1])
            })
    }

    /// How many descriptors it has open.
    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).map_or(0, Iterator::count)
    }

    /// Lets it open only descriptors below `limit` from now on.
    pub fn limit_descriptors(&self, limit: u64) {
        kernel::limit_descriptors(self.pid(), limit).expect("a limit for our own child");
    }

    pub fn is_running(&mut self) -> bool {
        self.reaped = self.child.try_wait().expect("our own child").is_some();
        !self.reaped
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into_owned()
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into_owned()
    }

    /// Waits for `done`. It is a failure if the command ends first.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) {
        let mut happened = false;
        poll(|| {
            let ended = !self.is_running();
            happened = done(self);
            happened || ended
        });
        assert!(happened, "waited in vain for {what} from {}", self.end());
    }

    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) {
        self.wait_for(text, |running| running.stdout().contains(text));
    }

    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) {
        self.wait_for(text, |running| running.stderr().contains(text));
    }

    /// Closes its input, and waits for it to end.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        self.child.stdin = None;
        let ended = poll(|| !self.is_running());
        let output = self.end();
        assert!(ended, "after {:?}, killed {output}", timeout());
        output
    }

    /// Sends `signal`, and waits for the command to end.
    #[track_caller]
    pub fn stop_by(self, signal: i32) -> Output {
        self.signal(signal);
        self.wait()
    }

    fn end(&mut self) -> Output {
        if !std::mem::replace(&mut self.reaped, true) {
            // The group is empty if the command has left it; then the second call reaches it.
            kernel::kill(-self.pid(), libc::SIGKILL).ok();
            self.child.kill().ok();
        }
        Output {
            command: self.command.clone(),
            status: self.child.wait().expect("our own child"),
            stdout: self.stdout(),
            bytes: contents(&self.stdout),
            stderr: self.stderr(),
        }
    }
}

fn contents(file: &NamedTempFile) -> Vec<u8> {
    fs::read(file).expect("the command's output")
}

impl Drop for Background {
    fn drop(&mut self) {
        if !self.reaped {
            let output = self.end();
            if std::thread::panicking() {
                eprintln!("stopped {output}");
            }
        }
    }
}
