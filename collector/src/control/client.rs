//! The other end of the socket: sends one command and waits for its reply.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::FileType;

use crate::place::Place;
use crate::recorder::command::Reply;

fn connect(path: &Path) -> Result<UnixStream> {
    let place = Place::resolve(path)?;
    match place
        .occupant()
        .map(|stat| FileType::from_raw_mode(stat.st_mode))
    {
        Some(FileType::Socket) => {}
        Some(FileType::Fifo) => bail!("it is a FIFO; write the command to it, as with echo"),
        Some(_) => bail!("it is not a socket"),
        None => bail!(
            "it does not exist; start the run with --control unix:{}",
            path.display()
        ),
    }
    UnixStream::connect(place.address()).or_else(|error| match error.kind() {
        ErrorKind::ConnectionRefused => bail!("the run that listened there has ended"),
        ErrorKind::PermissionDenied => bail!("only the run's own user and root may control it"),
        _ => Err(error.into()),
    })
}

/// Sends the command made of `words` to the run that listens at `path`.
///
/// A single word is sent as it stands, so that a whole line can be given in quotes.
pub fn send(path: &Path, words: &[String], patience: Option<Duration>) -> Result<Reply> {
    let line = match words {
        [line] => line.clone(),
        _ => shlex::try_join(words.iter().map(String::as_str))?,
    };
    ensure!(!line.trim().is_empty(), "the command is empty");
    ensure!(!line.contains('\n'), "a command must be one line");
    let mut stream = connect(path).with_context(|| format!("cannot reach {}", path.display()))?;
    stream.set_read_timeout(patience)?;
    stream.set_write_timeout(patience)?;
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
