//! The thread on which every transport and timer runs, apart from draining and writing.

use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::Interest;
use tokio::runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::command::{self, CommandReceiver, CommandSender, Reply};
use super::framing::{CommandLine, MAX_LINE};
use super::http::{self, ListenAddress};
use super::language::{self, ParsedCommand};
use super::nonblocking_fd::NonBlockingFd;
use super::pipe::ControlPipe;
use super::socket::ControlSocket;
use super::{ControlEndpoint, StartDelay, pprof};
use crate::config::{Defaulted, options};
use crate::kernel::latency;
use crate::threads;

/// How long clients have to take their last replies once the run has ended.
const LAST_REPLIES_GRACE: Duration = Duration::from_secs(1);

impl Defaulted for StartDelay {}

options! {
    /// Who may command the run.
    #[derive(Default, PartialEq)]
    #[command(next_help_heading = "Control")]
    pub struct ControlOptions {
        /// Take commands on fifo:CTL[,ACK], fd:N[,M] or unix:PATH (may repeat)
        #[arg(long = "control", value_name = "ENDPOINT")]
        pub endpoints: Vec<ControlEndpoint> => key("control.listen"),
        /// Start with events off: for MS milliseconds, until `enable` (-1), or outside ranges (10-20,30-40)
        #[arg(short = 'D', long, value_name = "MS", allow_negative_numbers = true)]
        #[arg(default_value = "0", hide_default_value = true)]
        pub delay: StartDelay => comma_list("control.delay"),
        /// Serve /metrics, /healthz and /readyz over HTTP at IP:PORT
        #[arg(long, value_name = "ADDR")]
        pub metrics: Option<ListenAddress> => key("metrics.listen"),
        #[arg(skip)]
        pub pprof: Option<ListenAddress> => key("pprof.listen"),
    }
}

impl ControlOptions {
    /// A socket's client adds rules. perf's own clients, on FIFOs, expect its default event.
    pub fn expects_rules(&self) -> bool {
        (self.endpoints.iter()).any(|endpoint| matches!(endpoint, ControlEndpoint::Socket(_)))
    }
}

/// Parses a transport's lines, and sends the commands to the run.
#[derive(Clone)]
pub(super) struct CommandRouter {
    handle: CommandSender,
    closing: watch::Receiver<bool>,
}

impl CommandRouter {
    /// Has one line applied, or says what is wrong with it.
    pub async fn answer(&self, line: CommandLine) -> Reply {
        // A client with thousands of commands waiting takes turns with the others.
        tokio::task::coop::consume_budget().await;
        let CommandLine::Whole(text) = line else {
            return Reply::failed(format_args!("a command may have at most {MAX_LINE} bytes"));
        };
        match language::parse(&text) {
            Ok(ParsedCommand::Ping) => self.handle.ping().await,
            Ok(ParsedCommand::Run(command)) => self.handle.call(command).await,
            Err(error) => Reply::failed(error),
        }
    }

    /// Returns once the server is closing.
    pub async fn closing(&mut self) {
        let _ = self.closing.wait_for(|&closing| closing).await;
    }
}

/// Opens `endpoint`, and adds the task that serves it.
fn open(endpoint: &ControlEndpoint, router: CommandRouter, tasks: &mut JoinSet<()>) -> Result<()> {
    match endpoint {
        ControlEndpoint::Fifo { control, ack } => {
            let control = NonBlockingFd::fifo(control, Interest::READABLE)?;
            let ack = ack
                .as_ref()
                .map(|ack| NonBlockingFd::fifo(ack, Interest::WRITABLE));
            tasks.spawn(ControlPipe::new(control, ack.transpose()?, true)?.serve(router))
        }
        ControlEndpoint::Descriptor { control, ack } => {
            let control = NonBlockingFd::inherited(*control, Interest::READABLE)?;
            let ack = ack.map(|ack| NonBlockingFd::inherited(ack, Interest::WRITABLE));
            tasks.spawn(ControlPipe::new(control, ack.transpose()?, false)?.serve(router))
        }
        ControlEndpoint::Socket(path) => tasks.spawn(ControlSocket::bind(path)?.serve(router)),
    };
    Ok(())
}

/// The running transports. Dropping it delivers the replies that are due and removes the sockets,
/// so drop the [`CommandReceiver`] first.
pub struct ControlServer {
    handle: CommandSender,
    runtime: runtime::Handle,
    closing: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

impl ControlServer {
    /// Opens every endpoint. Commands wait until the receiver is first asked for one.
    pub fn start(options: &ControlOptions) -> Result<(Self, CommandReceiver)> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.context("cannot start the control loop")?;
        runtime.spawn(crate::stderr::stop_blocking());
        let (handle, receiver) = command::channel();
        let closing = watch::Sender::new(false);
        let mut router = CommandRouter {
            handle: handle.clone(),
            closing: closing.subscribe(),
        };
        let mut transports = JoinSet::new();
        {
            let _inside = runtime.enter();
            for endpoint in &options.endpoints {
                open(endpoint, router.clone(), &mut transports)?;
            }
            if let Some(ListenAddress(address)) = options.metrics {
                runtime.spawn(http::listen(address, handle.clone())?);
            }
            if let Some(ListenAddress(address)) = options.pprof {
                runtime.spawn(pprof::listen(address, handle.clone())?);
            }
        }
        if !options.delay.starts_enabled() {
            log::info!("Events disabled");
        }
        runtime.spawn(options.delay.clone().follow(handle.clone()));
        let spawner = runtime.handle().clone();
        let serve = async move {
            router.closing().await;
            let _ = tokio::time::timeout(LAST_REPLIES_GRACE, transports.join_all()).await;
        };
        let thread = threads::spawn("control", move || {
            latency::prefer_short_slices();
            runtime.block_on(serve)
        });
        let server = Self {
            handle,
            runtime: spawner,
            closing,
            thread: Some(thread.context("cannot start the control thread")?),
        };
        Ok((server, receiver))
    }

    /// A way to send commands from within this process.
    pub fn handle(&self) -> CommandSender {
        self.handle.clone()
    }

    /// The runtime, to be entered by whoever registers a signal or a descriptor with it.
    pub fn runtime(&self) -> &runtime::Handle {
        &self.runtime
    }

    /// Runs `task` beside the transports until the server is dropped. It must not block.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        self.closing.send_replace(true);
        if let Some(thread) = self.thread.take() {
            // A panic there has already been reported.
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::client::send;

    #[test]
    fn ping_waits_for_the_start_but_not_for_another_clients_change() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("socket");
        let options = ControlOptions {
            endpoints: vec![ControlEndpoint::Socket(path.clone())],
            ..ControlOptions::default()
        };
        let (server, receiver) = ControlServer::start(&options).unwrap();
        let ask = |line: &str, timeout_ms| {
            send(
                &path,
                &[line.to_owned()],
                Some(Duration::from_millis(timeout_ms)),
            )
        };
        assert!(ask("ping", 50).is_err());

        std::thread::scope(|scope| {
            let slow = scope.spawn(|| ask("stop", 60_000).unwrap());
            let request = receiver.next(Duration::from_secs(60)).unwrap();
            assert!(ask("ping", 60_000).unwrap().ok);
            request.responder.send(Reply::ok("finished"));
            drop((receiver, server));
            assert_eq!(slow.join().unwrap().message, "finished");
        });
        assert!(!path.exists());
    }
}
