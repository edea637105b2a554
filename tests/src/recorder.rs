//! A recording in the background, driven through its control socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::background::timeout;
use crate::scratch::words;
use crate::{Background, Cmd, Output, Scratch, Summary};

/// A running perfsieve that is known to be attached. Dropping it kills it.
pub struct Recorder {
    pub process: Background,
    pub socket: PathBuf,
    connection: BufReader<UnixStream>,
}

impl Scratch {
    /// Starts `perfsieve ARGS`, such as `record -e X -p 7`, with a control socket added.
    #[track_caller]
    pub fn recorder(&self, args: &str) -> Recorder {
        static SOCKETS: AtomicUsize = AtomicUsize::new(0);
        let socket = self.path(format!(
            "control-{}.sock",
            SOCKETS.fetch_add(1, Ordering::Relaxed)
        ));
        let mut words = words(args);
        words.insert(1, format!("--control=unix:{}", socket.display()));
        Recorder::start(self.perfsieve("").args(words), socket)
    }
}

impl Recorder {
    /// Starts a command that listens on `socket`, and waits until it answers.
    #[track_caller]
    pub fn start(command: Cmd, socket: PathBuf) -> Self {
        let mut process = command.spawn();
        let mut stream = None;
        process.wait_for("its control socket", |_| {
            stream = UnixStream::connect(&socket).ok();
            stream.is_some()
        });
        let stream = stream.expect("a connection");
        stream
            .set_read_timeout(Some(timeout()))
            .expect("a time-out");
        let mut recorder = Self {
            process,
            socket,
            connection: BufReader::new(stream),
        };
        recorder.ok("ping");
        recorder
    }

    /// Sends a control command, and returns the reply, good or bad.
    #[track_caller]
    pub fn send(&mut self, command: &str) -> Value {
        let mut reply = String::new();
        let sent = self
            .connection
            .get_mut()
            .write_all(format!("{command}\n").as_bytes());
        let read = sent.and_then(|()| self.connection.read_line(&mut reply));
        serde_json::from_str(&reply).unwrap_or_else(|_| {
            panic!(
                "`{command}` got {reply:?} ({read:?}); perfsieve said:\n{}",
                self.process.stderr()
            )
        })
    }

    /// Sends a control command that must succeed, and returns the reply.
    #[track_caller]
    pub fn ok(&mut self, command: &str) -> Value {
        let reply = self.send(command);
        assert_eq!(reply["ok"], true, "`{command}` got {reply}");
        reply
    }

    #[track_caller]
    pub fn status(&mut self) -> Summary {
        Summary(self.ok("status"))
    }

    /// Sends `stop`, and waits for perfsieve to end.
    #[track_caller]
    pub fn stop(mut self) -> Output {
        self.ok("stop");
        self.process.wait()
    }
}
