//! The Unix socket: many clients, one JSON line back for each command.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::event::PollFlags;
use rustix::fs::{self, AtFlags, FileType, Mode};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::command::Reply;
use super::framing::LineFramer;
use super::nonblocking_fd::poll_now;
use super::server::CommandRouter;
use crate::safe_path::{SafePath, is_trusted};

/// How many clients one socket serves at a time.
pub const MAX_CLIENTS: usize = 128;

/// A listening socket, whose name is removed when it is dropped.
pub struct ControlSocket {
    listener: UnixListener,
    location: SafePath,
    inode: Option<u64>,
}

fn new_socket() -> rustix::io::Result<OwnedFd> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
}

/// Removes the socket that a dead process left at `location`, and nothing else.
fn remove_stale(location: &SafePath, address: &SocketAddrUnix) -> Result<()> {
    let Some(stat) = location.occupant() else {
        return Ok(());
    };
    ensure!(
        FileType::from_raw_mode(stat.st_mode) == FileType::Socket,
        "it exists and is not a socket; remove it or choose another path"
    );
    match net::connect(new_socket()?, address) {
        Err(Errno::CONNREFUSED) => fs::unlinkat(&location.dir, &location.name, AtFlags::empty())
            .context("the stale socket there cannot be removed"),
        Ok(()) | Err(Errno::AGAIN | Errno::PROTOTYPE) => {
            bail!("a running process listens there; stop it or choose another path")
        }
        Err(error) => Err(error).context("the socket there may be in use"),
    }
}

impl ControlSocket {
    /// Listens at `path`, for our user alone.
    pub fn bind(path: &Path) -> Result<Self> {
        SafePath::resolve(path)
            .and_then(Self::bind_at)
            .with_context(|| format!("cannot listen on {}", path.display()))
    }

    fn bind_at(location: SafePath) -> Result<Self> {
        let address = SocketAddrUnix::new(location.address()).context("choose a shorter name")?;
        remove_stale(&location, &address)?;
        let socket = new_socket()?;
        // The name takes the socket's mode, so it is never open to others, not even briefly.
        fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        location.hand_over();
        Ok(Self {
            listener: UnixListener::from_std(socket.into())?,
            inode: location.occupant().map(|stat| stat.st_ino),
            location,
        })
    }

    /// Serves clients until the run ends and they have their replies.
    pub async fn serve(self, mut router: CommandRouter) {
        let mut clients = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                () = router.closing() => break,
                accepted = self.listener.accept() => accepted,
            };
            while clients.try_join_next().is_some() {}
            match accepted {
                Ok((stream, _)) => match check_client(&stream, clients.len()) {
                    Ok(()) => drop(clients.spawn(serve_client(stream, router.clone()))),
                    // A new socket has room for one line.
                    Err(refusal) => drop(rustix::io::write(
                        &stream,
                        &json_line(&Reply::failed(refusal)),
                    )),
                },
                Err(error) => {
                    log::warn!("cannot accept a control client: {error}");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
        drop(self);
        while clients.join_next().await.is_some() {}
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        // Somebody may have removed our socket, and a successor put its own there.
        if self.location.occupant().map(|stat| stat.st_ino) == self.inode {
            let _ = fs::unlinkat(&self.location.dir, &self.location.name, AtFlags::empty());
        }
    }
}

fn check_client(stream: &UnixStream, present: usize) -> Result<()> {
    let uid = stream.peer_cred()?.uid();
    ensure!(
        is_trusted(uid),
        "uid {uid} may not control this run; only its own user and root may"
    );
    ensure!(
        present < MAX_CLIENTS,
        "{MAX_CLIENTS} clients are connected, which is the limit; close one"
    );
    Ok(())
}

fn json_line(reply: &Reply) -> Vec<u8> {
    let mut line = serde_json::to_vec(reply).expect("a reply has string keys");
    line.push(b'\n');
    line
}

async fn serve_client(mut stream: UnixStream, mut router: CommandRouter) -> io::Result<()> {
    let mut framer = LineFramer::new(false);
    let mut buffer = vec![0; 4096];
    let mut listening = true;
    loop {
        let size = tokio::select! {
            biased;
            size = stream.read(&mut buffer) => size?,
            () = router.closing() => return Ok(()),
        };
        let lines = match size {
            // A client that died mid-line may have meant more than it said: `disable` is how
            // `disable NAME` begins. One that only closed its sending side has finished.
            0 if poll_now(&stream, PollFlags::empty()).contains(PollFlags::HUP) => Vec::new(),
            0 => framer.finish().into_iter().collect(),
            _ => framer.push(&buffer[..size]),
        };
        for line in lines {
            let reply = router.answer(line).await;
            // Whole commands count even if their sender did not stay for the replies.
            listening = listening && stream.write_all(&json_line(&reply)).await.is_ok();
        }
        if size == 0 {
            return Ok(());
        }
    }
}
