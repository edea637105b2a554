//! The commands that a running recording or count takes, and the queue that carries them to it.
//!
//! Callers hold a [`CommandSender`] and live on tokio. The one [`CommandReceiver`] belongs to the
//! main thread, which applies commands one at a time, in the order they came.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::{oneshot, watch};

use super::status::RunStatus;
use crate::output::OutputMonitor;
use crate::plan::period::PeriodOrFreq;
use crate::spec::rule::{RuleId, RuleRequest, TracingDomain};
use crate::spec::{EventListItem, Pattern};
use crate::views::evlist::EvlistDetail;

/// Everything that can be asked of a running recording. `ping` is [`CommandSender::ping`].
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// perf's `enable` and `disable`: sets the switch of the events named, or every switch.
    Switch { on: bool, name: Option<Pattern> },
    /// Adds a rule, or switches an identical one back on.
    EnableEvent {
        rule: Box<RuleRequest>,
        /// `--for`: how long it stays on.
        lifetime: Option<Duration>,
    },
    /// Switches off the rules of a domain that have these events; with `None`, all of them.
    DisableEvent {
        domain: TracingDomain,
        /// `None` means any channel, and the default one is called `default`.
        channel: Option<String>,
        items: Option<Vec<EventListItem>>,
    },
    /// Adds exclusions to every present rule, or to those of one domain and channel.
    Exclude {
        patterns: Vec<Pattern>,
        within: Option<RuleSet>,
    },
    /// Forgets a rule.
    RemoveRule(RuleId),
    /// Changes the period or the frequency of the events named.
    Period { name: Pattern, period: PeriodOrFreq },
    /// Replaces the rules that the run started with, and keeps those added live.
    Reload(Vec<RuleRequest>),
    /// Lists the rules.
    Rules,
    /// Reports the [`RunStatus`].
    Status,
    /// Reports what the aggregating rules have come to since the start.
    Aggregates,
    /// Takes a pprof profile of this long from the sampling rules. Only its endpoint sends it.
    Profile(Duration),
    /// Lists the events.
    Evlist(EvlistDetail),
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
    pub domain: TracingDomain,
    /// `None` is the default channel.
    pub channel: Option<String>,
}

/// The answer to a command. As JSON it is what the socket sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub ok: bool,
    /// The whole answer for a person, in one line or several: FIFO clients and `ctl` see only this.
    pub message: String,
    /// The same answer for a program.
    #[serde(flatten)]
    pub data: Map<String, Value>,
    /// The answer to `status`. A client finds its keys in `data`.
    #[serde(flatten, skip_deserializing)]
    pub status: Option<Box<RunStatus>>,
    /// The answer to [`Command::Profile`], gzipped.
    #[serde(skip)]
    pub profile: Option<Vec<u8>>,
}

impl Reply {
    /// A success.
    pub fn ok(message: impl Into<String>) -> Self {
        Self {
            ok: true,
            message: message.into(),
            data: Map::new(),
            status: None,
            profile: None,
        }
    }

    pub fn profile(bytes: Vec<u8>) -> Self {
        Self {
            profile: Some(bytes),
            ..Self::ok("")
        }
    }

    /// A failure. An anyhow error shows its whole chain.
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self {
            ok: false,
            ..Self::ok(format!("{cause:#}"))
        }
    }

    /// An empty success, or the error.
    pub fn of<T>(result: &anyhow::Result<T>) -> Self {
        result.as_ref().map_or_else(Self::failed, |_| Self::ok(""))
    }

    /// The answer to `enable` and `disable`, in perf's words.
    pub fn switched(name: Option<&Pattern>, on: bool, changed: bool) -> Self {
        let subject = name.map_or("Events".into(), |name| format!("Event {name}"));
        let already = if changed { "" } else { "already " };
        let state = if on { "enabled" } else { "disabled" };
        Self::ok(format!("{subject} {already}{state}"))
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

impl From<RunStatus> for Reply {
    fn from(status: RunStatus) -> Self {
        let mut reply = Self::ok(status.text());
        reply.status = Some(Box::new(status));
        reply
    }
}

/// How far the run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunPhase {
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
    /// Whether the sender has stopped waiting.
    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }

    /// Sends the answer. It never blocks, and the sender may be gone.
    pub fn send(self, reply: impl Into<Reply>) {
        let _ = self.0.send(reply.into());
    }
}

const ENDED: &str = "the run has already ended";

/// An output that takes no byte for this long has stalled, as on a frozen file system.
const STALL: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 20 });

/// Sends commands to a run.
#[derive(Clone)]
pub struct CommandSender {
    requests: mpsc::Sender<Option<Request>>,
    phase: watch::Receiver<RunPhase>,
    /// The answer to every `stop`, once the output is complete.
    stop_reply: watch::Receiver<Option<Reply>>,
    stopping: Arc<AtomicBool>,
    was_told_to_stop: Arc<AtomicBool>,
    output: Arc<OnceLock<OutputMonitor>>,
}

impl CommandSender {
    /// Has `command` applied, and returns once it has been.
    pub async fn call(&self, command: Command) -> Reply {
        let needs_output = matches!(command, Command::Stop | Command::Snapshot | Command::Rotate);
        tokio::select! {
            biased;
            reply = self.send(command) => reply,
            () = self.stalled(), if needs_output => Reply::failed(format_args!(
                "the output has taken nothing for {} s; the command goes on if it recovers",
                STALL.as_secs()
            )),
        }
    }

    async fn stalled(&self) {
        let bytes = || self.output.get().map(OutputMonitor::bytes);
        loop {
            let before = bytes();
            tokio::time::sleep(STALL).await;
            if before.is_some() && before == bytes() {
                return;
            }
        }
    }

    async fn send(&self, command: Command) -> Reply {
        let is_stop = matches!(command, Command::Stop);
        self.was_told_to_stop.fetch_or(is_stop, SeqCst);
        self.stopping.fetch_or(is_stop, SeqCst);
        let (sender, reply) = oneshot::channel();
        let responder = Responder(sender);
        // A refused request drops its responder, which the next line sees.
        let _ = self.requests.send(Some(Request { command, responder }));
        match reply.await {
            Ok(reply) => reply,
            Err(_) if is_stop => {
                let mut stop_reply = self.stop_reply.clone();
                let given = stop_reply.wait_for(Option::is_some).await.ok();
                given
                    .and_then(|reply| reply.clone())
                    .unwrap_or_else(|| Reply::ok(ENDED))
            }
            Err(_) => Reply::failed(ENDED),
        }
    }

    /// Returns once the run is attached, without queueing behind other commands.
    pub async fn ping(&self) -> Reply {
        let mut phase = self.phase.clone();
        match phase.wait_for(|&phase| phase != RunPhase::Starting).await {
            Ok(phase) if *phase == RunPhase::Running => Reply::ok(""),
            _ => Reply::failed(ENDED),
        }
    }

    /// Whether a signal or a `stop` has come, as opposed to the run's ending by itself.
    pub fn was_told_to_stop(&self) -> bool {
        self.was_told_to_stop.load(SeqCst)
    }

    /// How far the run is.
    pub fn phase(&self) -> RunPhase {
        *self.phase.borrow()
    }
}

/// Receives commands on a thread that may block.
///
/// The first wait declares the run attached: from then on `ping` is answered and `-D` counts.
pub struct CommandReceiver {
    requests: mpsc::Receiver<Option<Request>>,
    waker: Waker,
    phase: watch::Sender<RunPhase>,
    stop_reply: watch::Sender<Option<Reply>>,
    /// Set as soon as a stop is asked for, for whatever may be waiting.
    pub stopping: Arc<AtomicBool>,
    output: Arc<OnceLock<OutputMonitor>>,
}

/// Ends the wait of a [`CommandReceiver`] early, with no command.
#[derive(Clone)]
pub struct Waker(mpsc::Sender<Option<Request>>);

impl Waker {
    pub fn wake(&self) {
        // Once the run has ended, nobody waits.
        let _ = self.0.send(None);
    }
}

impl CommandReceiver {
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Has the commands that need the output answered even if it stalls.
    pub fn watch_output(&self, monitor: OutputMonitor) {
        let _ = self.output.set(monitor);
    }

    /// Refuses commands from now on, except `stop`: those get the reply that the result is given.
    pub fn close(self) -> impl FnOnce(Reply) {
        let stop_reply = self.stop_reply.clone();
        move |reply| drop(stop_reply.send_replace(Some(reply)))
    }

    /// The next command, or `None` if there is none within `timeout`, which may be zero.
    pub fn next(&self, timeout: Duration) -> Option<Request> {
        self.phase.send_if_modified(|phase| {
            std::mem::replace(phase, RunPhase::Running) != RunPhase::Running
        });
        self.requests.recv_timeout(timeout).ok()?
    }
}

impl Drop for CommandReceiver {
    fn drop(&mut self) {
        self.phase.send_replace(RunPhase::Ended);
    }
}

/// A new queue. Every caller waits for its reply, so the queue is no longer than they are many.
pub fn channel() -> (CommandSender, CommandReceiver) {
    let (sender, requests) = mpsc::channel();
    let (phase, watcher) = watch::channel(RunPhase::Starting);
    let receiver = CommandReceiver {
        requests,
        waker: Waker(sender.clone()),
        phase,
        stop_reply: watch::Sender::new(None),
        stopping: Arc::default(),
        output: Arc::default(),
    };
    let sender = CommandSender {
        requests: sender,
        phase: watcher,
        stop_reply: receiver.stop_reply.subscribe(),
        stopping: Arc::clone(&receiver.stopping),
        was_told_to_stop: Arc::default(),
        output: Arc::clone(&receiver.output),
    };
    (sender, receiver)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn while_the_output_is_being_finished_only_stop_waits_and_not_for_ever() {
        let (sender, receiver) = channel();
        receiver.watch_output(OutputMonitor::default());
        let answer = receiver.close();
        let refused = sender.call(Command::Status).await;
        assert_eq!(
            serde_json::json!(refused),
            serde_json::json!(Reply::failed(ENDED))
        );
        let stalled = sender.call(Command::Stop).await;
        assert!(!stalled.ok && stalled.message.contains("taken nothing"));
        let (reply, ()) = tokio::join!(sender.call(Command::Stop), async {
            answer(Reply::ok("complete"))
        });
        assert_eq!(reply.message, "complete");
    }
}
