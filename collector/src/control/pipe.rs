//! perf's control protocol: commands on one descriptor, five bytes back for each on another.

use std::time::Duration;

use anyhow::{Result, ensure};
use log::Level;
use rustix::event::PollFlags;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::framing::{CommandLine, LineFramer};
use super::nonblocking_fd::{NonBlockingFd, poll_now};
use super::server::CommandRouter;

/// perf's clients read exactly this, NUL included.
const ACK: &[u8] = b"ack\n\0";

/// How long a command without a line end may pause before it is taken as it stands.
const PAUSE: Duration = Duration::from_millis(50);

/// These need no line end and no pause: programs send them around the code that they measure.
const WHOLE_WORDS: [&[u8]; 5] = [b"enable", b"disable", b"ping", b"snapshot", b"stop"];

/// The command and ack descriptors of `--control fifo:` or `fd:`.
pub struct ControlPipe {
    control: NonBlockingFd,
    ack: Option<NonBlockingFd>,
    /// Whether clients open the ack FIFO by name, which they can only while we hold it.
    named: bool,
}

impl ControlPipe {
    pub fn new(control: NonBlockingFd, ack: Option<NonBlockingFd>, named: bool) -> Result<Self> {
        if let Some(ack) = &ack {
            ensure!(
                !control.is_same_pipe(ack)?,
                "commands and acks cannot share one FIFO; give --control two"
            );
        }
        Ok(Self {
            control,
            ack,
            named,
        })
    }

    /// Serves commands until the client hangs up or the run ends.
    pub async fn serve(self, router: CommandRouter) {
        // Acks are owed as a count, so a client that reads none costs no memory and delays nobody.
        let (handled, owed) = watch::channel(0);
        let (stopped, ()) = tokio::join!(self.dispatch(router, handled), self.acknowledge(owed));
        if stopped && self.named {
            self.await_reader().await;
        }
    }

    /// Applies commands, and counts them in `handled`. Returns whether the last was `stop`.
    async fn dispatch(&self, mut router: CommandRouter, handled: watch::Sender<u64>) -> bool {
        let mut framer = LineFramer::new(true);
        let mut stopped = false;
        loop {
            let lines = tokio::select! {
                biased;
                lines = self.next_lines(&mut framer) => lines,
                () = router.closing() => None,
            };
            let Some(lines) = lines else {
                return stopped;
            };
            for line in lines {
                stopped = matches!(&line, CommandLine::Whole(text) if text == b"stop");
                let reply = router.answer(line).await;
                let prefix = if reply.ok { "" } else { "failed: " };
                // perf's clients look for its very words, but `-q` must not hide a failure.
                let level = match reply.ok || log::log_enabled!(Level::Info) {
                    true => Level::Info,
                    false => Level::Warn,
                };
                if !reply.message.is_empty() {
                    log::log!(level, "{prefix}{}", reply.message.trim_end());
                }
                handled.send_modify(|count| *count += 1);
            }
        }
    }

    /// The commands that the next read completes, or `None` once there can be no more.
    async fn next_lines(&self, framer: &mut LineFramer) -> Option<Vec<CommandLine>> {
        let mut buffer = [0; 4096];
        let is_idle = || poll_now(&self.control, PollFlags::IN).is_empty();
        let size = match framer.partial() {
            None => Some(self.control.read(&mut buffer).await),
            Some(word) if WHOLE_WORDS.contains(&word) && is_idle() => None,
            Some(_) => timeout(PAUSE, self.control.read(&mut buffer)).await.ok(),
        };
        match size {
            None => Some(framer.finish().into_iter().collect()),
            Some(Ok(0)) => framer.finish().map(|last| vec![last]),
            Some(Ok(size)) => Some(framer.push(&buffer[..size])),
            Some(Err(error)) => {
                log::warn!("no more control commands can be read: {error}");
                None
            }
        }
    }

    async fn acknowledge(&self, mut handled: watch::Receiver<u64>) {
        let Some(ack) = &self.ack else { return };
        let mut sent = 0;
        while handled.wait_for(|&count| count > sent).await.is_ok() {
            if let Err(error) = ack.write(ACK).await {
                return log::debug!("nobody takes acks any more: {error}");
            }
            sent += 1;
        }
    }

    /// A shell opens the ack FIFO only after it has sent `stop`. Were we gone by then, the ack would
    /// be too, and the shell would wait for ever. The server bounds this wait.
    async fn await_reader(&self) {
        let Some(ack) = &self.ack else { return };
        while rustix::io::ioctl_fionread(ack).is_ok_and(|unread| unread > 0) {
            sleep(Duration::from_millis(2)).await;
        }
    }
}
