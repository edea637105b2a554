//! A command that is forked, held until its events are open, and then run.

use std::ffi::{CString, OsStr, c_char};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions, getrlimit, pidfd_open,
    pidfd_send_signal, setrlimit, waitpid,
};

/// The limit on descriptors that we were started with. Commands get it back.
static ORIGINAL_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// Raises our limit on descriptors as far as we may, and returns it.
pub fn raise_descriptor_limit() -> u64 {
    /// The default of `fs.nr_open`, which bounds the limit even for root.
    const CEILING: u64 = 1 << 20;
    let original = ORIGINAL_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    let hard = original.maximum.unwrap_or(CEILING);
    let raise = |&limit: &u64| {
        let (current, maximum) = (Some(limit), Some(limit));
        setrlimit(Resource::Nofile, Rlimit { current, maximum }).is_ok()
    };
    let raised = [hard.max(CEILING), hard].into_iter().find(raise);
    raised.or(original.current).unwrap_or(CEILING)
}

/// Whom a command runs as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunAsUser {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
}

/// What a command gets for its standard streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommandStreams {
    #[default]
    Ours,
    /// For when our own standard output carries data.
    StdoutToStderr,
    /// The same, and `/dev/null` in place of a terminal.
    OffTerminal,
}

#[derive(Clone, Debug, Default)]
pub struct LaunchOptions {
    pub streams: CommandStreams,
    pub user: Option<RunAsUser>,
}

/// The file that a shell would run for `name`.
pub fn find_program(name: &OsStr) -> Result<PathBuf> {
    let shown = name.display();
    if name.as_bytes().contains(&b'/') {
        let facts = Path::new(name).metadata();
        if facts
            .with_context(|| format!("cannot run {shown}"))?
            .is_dir()
        {
            bail!("cannot run {shown}: it is a directory");
        }
        return Ok(name.into());
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&path)
        .map(|directory| Path::new(".").join(directory).join(name))
        .find(|file| {
            file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
        })
        .with_context(|| format!("cannot run {shown}: there is no such command in PATH"))
}

/// A forked command that has not reached `exec`. If this is dropped, or we die, it never does.
#[derive(Debug)]
pub struct SuspendedCommand {
    process: Option<RunningCommand>,
    pid: u32,
    program: PathBuf,
    /// The child sends an errno when it is ready, waits for a byte, and sends another errno if
    /// `exec` fails.
    socket: UnixStream,
}

impl SuspendedCommand {
    pub fn spawn(argv: &[impl AsRef<OsStr>], options: &LaunchOptions) -> Result<Self> {
        let program = find_program(argv.first().context("the command is empty")?.as_ref())?;
        let file = CString::new(program.as_os_str().as_bytes())?;
        let words = argv
            .iter()
            .map(|word| CString::new(word.as_ref().as_bytes()));
        let words: Vec<CString> = words.collect::<Result<_, _>>()?;
        let pointers: Vec<_> = words.iter().map(|w| w.as_ptr()).chain([null()]).collect();
        let (socket, far_end) = UnixStream::pair().context("cannot prepare the command")?;
        // SAFETY: the child runs only `wait_and_exec`, which neither allocates nor locks.
        let pid = match unsafe { libc::fork() } {
            ..0 => return Err(io::Error::last_os_error()).context("cannot fork the command"),
            0 => {
                drop(socket);
                wait_and_exec(far_end.as_raw_fd(), &file, &pointers, options)
            }
            pid => Pid::from_raw(pid).context("fork returned no pid")?,
        };
        drop(far_end);
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).context("cannot watch the command")?;
        let status = None;
        let mut held = Self {
            process: Some(RunningCommand { pid, pidfd, status }),
            pid: pid.as_raw_pid() as u32,
            program,
            socket,
        };
        held.read_errno()
            .context("cannot set the command's user or output")?;
        Ok(held)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Lets the command go, and returns once it has passed `exec`.
    pub fn release(mut self) -> Result<RunningCommand> {
        let started = self.socket.write_all(&[1]).and_then(|()| self.read_errno());
        started.with_context(|| format!("cannot run {}", self.program.display()))?;
        self.process
            .take()
            .context("the command was already released")
    }

    /// The child's next errno. A successful `exec` closes its end instead.
    fn read_errno(&mut self) -> io::Result<()> {
        let mut errno = [0; 4];
        match (
            self.socket.read_exact(&mut errno),
            i32::from_ne_bytes(errno),
        ) {
            (Err(error), _) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            (_, 0) => Ok(()),
            (_, errno) => Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

impl Drop for SuspendedCommand {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            process.signal(Signal::KILL);
            // An error means that there is nothing left to reap.
            let _ = process.wait();
        }
    }
}

/// The child's side. Other threads may have held locks at the fork, so this neither
/// allocates nor locks.
fn wait_and_exec(
    socket: RawFd,
    file: &CString,
    argv: &[*const c_char],
    options: &LaunchOptions,
) -> ! {
    let errno = || {
        io::Error::last_os_error()
            .raw_os_error()
            .unwrap_or(libc::EIO)
    };
    let report = |errno: i32| {
        // SAFETY: the buffer is four readable bytes.
        unsafe { libc::send(socket, (&raw const errno).cast(), 4, libc::MSG_NOSIGNAL) };
    };
    report(if prepare(options) { 0 } else { errno() });
    let mut go = 0u8;
    // SAFETY: `go` is one writable byte; `file` and the entries of `argv` are C strings, and
    // `argv` ends in a null pointer.
    unsafe {
        while libc::read(socket, (&raw mut go).cast(), 1) < 0 && errno() == libc::EINTR {}
        if go != 0 {
            libc::execvp(file.as_ptr(), argv.as_ptr());
            report(errno());
        }
        libc::_exit(127)
    }
}

/// Undoes what this process changed for itself, and applies `options`. On failure errno says why.
fn prepare(options: &LaunchOptions) -> bool {
    if let Some(&limit) = ORIGINAL_LIMIT.get() {
        // Lowering a limit cannot fail.
        let _ = setrlimit(Resource::Nofile, limit);
    }
    // SAFETY: all zeros is an empty signal set, and `groups` has the length that is passed.
    unsafe {
        let no_signals: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &no_signals, null_mut());
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        let leave_terminal = |fd| {
            let null = || libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            libc::isatty(fd) == 0 || libc::dup2(null(), fd) >= 0
        };
        (options.streams == CommandStreams::Ours || libc::dup2(2, 1) >= 0)
            && (options.streams != CommandStreams::OffTerminal || (0..=2).all(leave_terminal))
            && options.user.as_ref().is_none_or(|user| {
                libc::setgroups(user.groups.len(), user.groups.as_ptr()) == 0
                    && libc::setgid(user.gid) == 0
                    && libc::setuid(user.uid) == 0
            })
    }
}

/// A command that has started. Its descriptor becomes readable when it ends.
#[derive(Debug)]
pub struct RunningCommand {
    pid: Pid,
    pidfd: OwnedFd,
    status: Option<ExitStatus>,
}

impl RunningCommand {
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Does nothing if the command has ended.
    pub fn signal(&self, signal: Signal) {
        let _ = pidfd_send_signal(&self.pidfd, signal);
    }

    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.reap(WaitOptions::empty())? {
                return Ok(status);
            }
        }
    }

    /// The status, if the command has ended.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.reap(WaitOptions::NOHANG)
    }

    fn reap(&mut self, options: WaitOptions) -> io::Result<Option<ExitStatus>> {
        if self.status.is_none() {
            let ended = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), options))?;
            self.status = ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
        }
        Ok(self.status)
    }
}

impl AsFd for RunningCommand {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// A command's status as a shell gives it: its code, or 128 plus the signal that ended it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.unwrap_or(1) as u8)
}

/// The user and system time of all the commands that we have waited for.
pub fn children_times() -> [Duration; 2] {
    // SAFETY: all zeros is a valid `rusage`, and the call writes nothing else.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
}

/// Has a write beyond `ulimit -f` only fail, as on a full disk. A command that we launch would
/// inherit `SIG_IGN`, but not a handler.
pub fn survive_sigxfsz() {
    extern "C" fn do_nothing(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGXFSZ, do_nothing as *const () as libc::sighandler_t) };
}

/// Gives SIGINT and SIGTERM their default action back, once nothing is left to finish.
pub fn die_of_stop_signals() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spawn(argv: &[&str]) -> Result<SuspendedCommand> {
        SuspendedCommand::spawn(argv, &LaunchOptions::default())
    }

    #[test]
    fn a_command_runs_only_if_it_is_released() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("ran");
        let argv = ["sh", "-c", ": >$0; exit 3", file.to_str().unwrap()];
        let pid = spawn(&argv).unwrap().pid();
        assert!(!file.exists() && !Path::new(&format!("/proc/{pid}")).exists());
        let status = spawn(&argv).unwrap().release().unwrap().wait().unwrap();
        assert_eq!((file.exists(), exit_code(status)), (true, 3.into()));
        assert_eq!(exit_code(ExitStatus::from_raw(libc::SIGKILL)), 137.into());
    }

    #[test]
    fn a_command_that_cannot_run_says_why() {
        for (name, cause) in [
            ("no-such-command", "no such command in PATH"),
            ("/", "it is a directory"),
            ("/dev/null", "Permission denied"),
        ] {
            let error = spawn(&[name]).and_then(SuspendedCommand::release);
            let error = format!("{:#}", error.unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
