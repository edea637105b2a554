//! The other end of the socket: sends one command and waits for its reply.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rustix::fs::FileType;

use super::command::Reply;
use crate::safe_path::{SafePath, kind};

/// How often a socket that is not there yet is looked for.
const RETRY: Duration = Duration::from_millis(10);

enum ConnectAttempt {
    Connected(UnixStream),
    /// Nothing listens there now, but a run that is starting would change that.
    Absent(Error),
}

fn try_connect(path: &Path) -> Result<ConnectAttempt> {
    let is_missing = matches!(path.try_exists(), Ok(false));
    let location = match SafePath::resolve(path) {
        Err(error) if is_missing => return Ok(ConnectAttempt::Absent(error)),
        location => location?,
    };
    let missing = || {
        let path = path.display();
        ConnectAttempt::Absent(anyhow!(
            "it does not exist; start the run with --control unix:{path}"
        ))
    };
    match location.occupant().map(|stat| kind(&stat)) {
        Some(FileType::Socket) => {}
        Some(FileType::Fifo) => bail!("it is a FIFO; write the command to it, as with echo"),
        Some(_) => bail!("it is not a socket"),
        None => return Ok(missing()),
    }
    let connected = UnixStream::connect(location.address()).map(ConnectAttempt::Connected);
    connected.or_else(|error| match error.kind() {
        // A new run removes a stale socket before it makes its own.
        ErrorKind::NotFound => Ok(missing()),
        ErrorKind::ConnectionRefused => Ok(ConnectAttempt::Absent(anyhow!(
            "the run that listened there has ended"
        ))),
        ErrorKind::PermissionDenied => bail!("only the run's own user and root may control it"),
        _ => Err(error.into()),
    })
}

/// Waits up to `timeout` for a run to listen at `path`.
fn connect(path: &Path, timeout: Duration) -> Result<UnixStream> {
    let start = Instant::now();
    loop {
        match try_connect(path)? {
            ConnectAttempt::Connected(stream) => return Ok(stream),
            ConnectAttempt::Absent(why) if timeout.is_zero() => return Err(why),
            ConnectAttempt::Absent(why) if start.elapsed() >= timeout => {
                let timeout = humantime::format_duration(timeout);
                return Err(why.context(format!("nothing listened within {timeout}")));
            }
            ConnectAttempt::Absent(_) => std::thread::sleep(RETRY),
        }
    }
}

/// Sends the command made of `words` to the run that listens at `path`.
///
/// A single word is sent as it stands, so that a whole line can be given in quotes. `timeout` covers
/// both the wait for the run to listen and the wait for its reply.
pub fn send(path: &Path, words: &[String], timeout: Option<Duration>) -> Result<Reply> {
    let line = match words {
        [line] => line.clone(),
        _ => shlex::try_join(words.iter().map(String::as_str))?,
    };
    ensure!(!line.trim().is_empty(), "the command is empty");
    ensure!(!line.contains('\n'), "a command must be one line");
    let start = Instant::now();
    let mut stream = connect(path, timeout.unwrap_or_default())
        .with_context(|| format!("cannot reach {}", path.display()))?;
    // A socket takes no timeout of zero.
    let least = Duration::from_millis(1);
    let timeout = timeout.map(|all| all.saturating_sub(start.elapsed()).max(least));
    stream.set_read_timeout(timeout)?;
    stream.set_write_timeout(timeout)?;
    // A server that refuses us closes at once, and its reason is still there to be read.
    let _ = stream.write_all(format!("{line}\n").as_bytes());
    let mut reply = String::new();
    match BufReader::new(stream).read_line(&mut reply) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            bail!("no reply came in time; the command may yet be applied")
        }
        Ok(0) | Err(_) => bail!("the run ended before it replied"),
        Ok(_) => serde_json::from_str(&reply)
            .with_context(|| format!("{} does not answer as perfsieve does", path.display())),
    }
}
