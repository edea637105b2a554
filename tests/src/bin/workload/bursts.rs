//! Short timed bursts of work, for the benchmark.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::{calls, files, tasks};

/// It gives each burst a fresh time slice, and the tracer a moment to read its rings.
const PAUSE: Duration = Duration::from_micros(500);
const CONNECTIONS: usize = 64;
const REQUEST: &[u8] = b"*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$5\r\nvalue\r\n";
const REPLY: [u8; 5] = *b"+OK\r\n";

#[derive(clap::Subcommand)]
pub enum Hit {
    /// A call
    Call,
    /// A context switch between two threads
    Switch,
    /// An `openat` of PATH
    Open { path: PathBuf },
    /// A new name for this thread
    Rename,
    /// A request to the redis-server at SOCKET, on one of 64 connections that are all kept busy
    Request { socket: PathBuf },
}

/// The time that each of `bursts` bursts of `count` hits takes, on the last CPU that we may use.
pub fn time(bursts: u64, count: u64, hit: &Hit) -> io::Result<Vec<Duration>> {
    tasks::stay_on_the_last_cpu()?;
    match hit {
        Hit::Call => repeat(bursts, || {
            calls::make(count);
            Ok(())
        }),
        Hit::Switch => {
            let mut echo = tasks::Echo::start(bursts * (count / 2))?;
            let times = repeat(bursts, || echo.ping(count / 2))?;
            echo.finish().map(|()| times)
        }
        Hit::Open { path } => repeat(bursts, || {
            files::open(path, count);
            Ok(())
        }),
        Hit::Rename => repeat(bursts, || tasks::rename(count)),
        Hit::Request { socket } => {
            let connections = connect(socket)?;
            repeat(bursts, || request(&connections, count as usize))
        }
    }
}

fn repeat(bursts: u64, mut work: impl FnMut() -> io::Result<()>) -> io::Result<Vec<Duration>> {
    let burst = |_| {
        std::thread::sleep(PAUSE);
        let start = Instant::now();
        work().map(|()| start.elapsed())
    };
    (0..bursts).map(burst).collect()
}

fn connect(socket: &Path) -> io::Result<Vec<UnixStream>> {
    (0..CONNECTIONS)
        .map(|_| UnixStream::connect(socket))
        .collect()
}

/// One write and one read a request, which is less work than the server's, so that it sets the pace.
fn request(connections: &[UnixStream], count: usize) -> io::Result<()> {
    let turns = connections.iter().cycle().take(count + connections.len());
    for (turn, mut connection) in turns.enumerate() {
        if turn >= connections.len() {
            let mut reply = [0; REPLY.len()];
            connection.read_exact(&mut reply)?;
            if reply != REPLY {
                return Err(io::Error::other(format!(
                    "the server said {}",
                    reply.escape_ascii()
                )));
            }
        }
        if turn < count {
            connection.write_all(REQUEST)?;
        }
    }
    Ok(())
}
