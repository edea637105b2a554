//! The commands that a running recording or count obeys, and the queue that carries them to it.
//!
//! Callers hold a [`Handle`] and live on tokio. The one [`Inbox`] belongs to the thread that owns
//! the recording, which applies commands one at a time, in the order they came.

use std::fmt;
use std::num::NonZeroU64;
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::{oneshot, watch};

use crate::spec::rule::{Domain, RuleId, RuleRequest};
use crate::spec::{Item, Pattern};

/// Everything that can be asked of a running recording. `ping` is [`Handle::ping`].
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// perf's `enable` and `disable`: sets the switch of the events named, or every switch.
    Switch { on: bool, name: Option<Pattern> },
    /// Adds a rule, or switches an identical one back on.
    EnableEvent(RuleRequest),
    /// Switches off the rules of a domain that have these events; with `None`, all of them.
    DisableEvent {
        domain: Domain,
        /// `None` means any channel, and the default one is called `default`.
        channel: Option<String>,
        items: Option<Vec<Item>>,
    },
    /// Adds exclusions to every present rule, or to those of one domain and channel.
    Exclude {
        patterns: Vec<Pattern>,
        within: Option<RuleSet>,
    },
    /// Forgets a rule.
    RemoveRule(RuleId),
    /// Changes the period of the events named.
    Period { name: Pattern, period: NonZeroU64 },
    /// Replaces the rules that the run started with, and keeps those added live.
    Reload(Vec<RuleRequest>),
    /// Lists the rules.
    Rules,
    /// Reports the ledger.
    Status,
    /// Lists the events.
    Evlist(EvlistStyle),
    /// Writes the flight recorder's window.
    Snapshot,
    /// Starts a new file.
    Rotate,
    /// Ends the run. It is answered once the output is complete, or has failed or stalled.
    Stop,
}

/// The rules of one domain and channel.
#[derive(Clone, Debug, PartialEq)]
pub struct RuleSet {
    pub domain: Domain,
    /// `None` is the default channel.
    pub channel: Option<String>,
}

/// What `evlist` shows of each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvlistStyle {
    Names,
    /// `-v`
    Attributes,
    /// `-g`
    Groups,
    /// `-F`
    Frequency,
}

/// The answer to a command. As JSON it is what the socket sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub ok: bool,
    /// The whole answer for a person, in one line or several: FIFO clients and `ctl` see only this.
    pub message: String,
    /// The same answer for a program.
    #[serde(flatten)]
    pub data: Map<String, Value>,
}

impl Reply {
    /// A success.
    pub fn ok(message: impl Into<String>) -> Self {
        Self {
            ok: true,
            message: message.into(),
            data: Map::new(),
        }
    }

    /// A failure. An anyhow error shows its whole chain.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self {
            ok: false,
            ..Self::ok(format!("{cause:#}"))
        }
    }

    /// This reply with one more key.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.data.insert(key.to_owned(), value.into());
        self
    }
}

impl From<anyhow::Result<Reply>> for Reply {
    fn from(result: anyhow::Result<Reply>) -> Self {
        result.unwrap_or_else(Self::failed)
    }
}

/// How far the run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Not attached yet: commands wait.
    Starting,
    Running,
    Ended,
}

/// A command and the way back to its sender.
pub struct Request {
    pub command: Command,
    pub responder: Responder,
}

/// Answers one command. Dropping it answers that the run has ended.
pub struct Responder(oneshot::Sender<Reply>);

impl Responder {
    /// Sends the answer. It never blocks, and the sender may be gone.
    pub fn send(self, reply: impl Into<Reply>) {
        let _ = self.0.send(reply.into());
    }
}

const ENDED: &str = "the run has already ended";

/// Sends commands to a run.
#[derive(Clone)]
pub struct Handle {
    requests: mpsc::Sender<Option<Request>>,
    phase: watch::Receiver<Phase>,
}

impl Handle {
    /// Has `command` applied, and returns once it has been.
    pub async fn call(&self, command: Command) -> Reply {
        let is_stop = matches!(command, Command::Stop);
        let (sender, reply) = oneshot::channel();
        let responder = Responder(sender);
        // A refused request drops its responder, which the next line sees.
        let _ = self.requests.send(Some(Request { command, responder }));
        match reply.await {
            Ok(reply) => reply,
            Err(_) if is_stop => Reply::ok(ENDED),
            Err(_) => Reply::failed(ENDED),
        }
    }

    /// Returns once the run is attached, without queueing behind other commands.
    pub async fn ping(&self) -> Reply {
        let mut phase = self.phase.clone();
        match phase.wait_for(|&phase| phase != Phase::Starting).await {
            Ok(phase) if *phase == Phase::Running => Reply::ok(""),
            _ => Reply::failed(ENDED),
        }
    }

    /// How far the run is.
    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }
}

/// Receives commands on a thread that may block.
///
/// The first wait declares the run attached: from then on `ping` is answered and `-D` counts.
pub struct Inbox {
    requests: mpsc::Receiver<Option<Request>>,
    bell: Bell,
    phase: watch::Sender<Phase>,
}

/// Ends the wait of an [`Inbox`] early, with no command.
#[derive(Clone)]
pub struct Bell(mpsc::Sender<Option<Request>>);

impl Bell {
    pub fn ring(&self) {
        // Once the run has ended, nobody waits.
        let _ = self.0.send(None);
    }
}

impl Inbox {
    pub fn bell(&self) -> Bell {
        self.bell.clone()
    }

    /// The next command, or `None` if there is none within `timeout`, which may be zero.
    pub fn next(&self, timeout: Duration) -> Option<Request> {
        self.phase
            .send_if_modified(|phase| std::mem::replace(phase, Phase::Running) != Phase::Running);
        self.requests.recv_timeout(timeout).ok()?
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.phase.send_replace(Phase::Ended);
    }
}

/// A new queue. Every caller waits for its reply, so the queue is no longer than they are many.
pub fn channel() -> (Handle, Inbox) {
    let (sender, requests) = mpsc::channel();
    let (phase, watcher) = watch::channel(Phase::Starting);
    let bell = Bell(sender.clone());
    let handle = Handle {
        requests: sender,
        phase: watcher,
    };
    (
        handle,
        Inbox {
            requests,
            bell,
            phase,
        },
    )
}
