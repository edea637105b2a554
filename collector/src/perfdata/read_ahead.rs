//! Gets batches to the reader. A file is scanned ahead, on a thread of its own.

use std::sync::mpsc::{Receiver, SendError, Sender, channel};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};

use super::scanner::{RecordBatch, RecordScanner};
use super::splitter::BeforeWait;

/// How many batches the thread may be ahead.
const LEAD: usize = 8;
const STACK_SIZE: usize = 256 << 10;

#[derive(Default)]
pub(super) enum BatchSource {
    /// At the start, and throughout for a pipe: its reader must know when a read may wait.
    Here(Box<RecordScanner>),
    Ahead(ReadAhead),
    #[default]
    Spent,
}

impl BatchSource {
    /// Replaces `batch` with the next, or tells that there is none.
    pub fn refill(&mut self, batch: &mut RecordBatch, before_wait: BeforeWait) -> Result<bool> {
        match self {
            Self::Here(scanner) => scanner.fill(batch, before_wait),
            Self::Ahead(ahead) => ahead.swap(batch)?,
            Self::Spent => return Ok(false),
        }
        *self = match std::mem::replace(self, Self::Spent) {
            _ if batch.last => Self::Spent,
            Self::Here(scanner) if !scanner.frames.may_block => ReadAhead::start(scanner),
            same => same,
        };
        Ok(true)
    }
}

pub(super) struct ReadAhead {
    empty: Sender<RecordBatch>,
    full: Receiver<RecordBatch>,
    /// Dropped after the channels, whose closing ends the thread.
    _thread: JoinOnDrop,
}

impl ReadAhead {
    /// The scanner stays here if no thread can be spawned, as in a container at its limit of tasks.
    fn start(scanner: Box<RecordScanner>) -> BatchSource {
        let ((empty, to_fill), (filled, full)) = (channel(), channel());
        let (hand_over, handed) = channel::<Box<RecordScanner>>();
        let scan = move || {
            let Ok(mut scanner) = handed.recv() else {
                return;
            };
            let fresh = std::iter::repeat_with(RecordBatch::default).take(LEAD);
            for mut batch in fresh.chain(to_fill) {
                scanner.fill(&mut batch, &mut || Ok(()));
                let last = batch.last;
                if filled.send(batch).is_err() || last {
                    return;
                }
            }
        };
        let builder = thread::Builder::new().name("scan".into());
        let thread = builder.stack_size(STACK_SIZE).spawn(scan).ok();
        match hand_over.send(scanner) {
            Ok(()) => BatchSource::Ahead(Self {
                empty,
                full,
                _thread: JoinOnDrop(thread),
            }),
            Err(SendError(scanner)) => BatchSource::Here(scanner),
        }
    }

    fn swap(&mut self, batch: &mut RecordBatch) -> Result<()> {
        let next = self
            .full
            .recv()
            .context("the thread that reads has failed")?;
        // After the last batch the thread has ended, and takes no empty batch back.
        self.empty.send(std::mem::replace(batch, next)).ok();
        Ok(())
    }
}

/// Waits for the thread, so that its progress display is gone before anything else is printed.
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}
