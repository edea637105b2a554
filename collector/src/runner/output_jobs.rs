//! The commands that must wait for the output. They get a thread, so that no other command waits.

use std::path::PathBuf;
use std::sync::mpsc::TrySendError::{Disconnected, Full};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use anyhow::Result;

use crate::capture::drain::WriterHandle;
use crate::control::command::{Reply, Responder};
use crate::output::SnapshotCause;
use crate::threads;

const MAX_QUEUED: usize = 16;

pub enum OutputJob {
    /// With the samples of the spans that are open.
    Snapshot(SnapshotCause, Vec<u8>),
    Rotate,
}

type QueuedJob = (OutputJob, Option<Responder>);

pub struct OutputJobs {
    writer: WriterHandle,
    /// Started by the first job.
    worker: Option<(SyncSender<QueuedJob>, JoinHandle<()>)>,
}

impl OutputJobs {
    pub fn new(writer: WriterHandle) -> Self {
        Self {
            writer,
            worker: None,
        }
    }

    pub fn queue(&mut self, job: OutputJob, responder: Option<Responder>) {
        let sender = match self.sender() {
            Ok(sender) => sender,
            Err(error) => {
                let refusal = format!("cannot start a thread: {error}");
                return answer(responder, Reply::failed(refusal));
            }
        };
        if let Err(Full((_, responder)) | Disconnected((_, responder))) =
            sender.try_send((job, responder))
        {
            let refusal = format!(
                "{MAX_QUEUED} snapshots and rotations are waiting for the output; try again later"
            );
            answer(responder, Reply::failed(refusal));
        }
    }

    fn sender(&mut self) -> std::io::Result<&SyncSender<QueuedJob>> {
        if let Some((ref sender, _)) = self.worker {
            return Ok(sender);
        }
        let (sender, jobs) = mpsc::sync_channel::<QueuedJob>(MAX_QUEUED);
        let writer = self.writer.clone();
        let thread = threads::spawn("perfsieve-jobs", move || {
            for (job, responder) in jobs {
                answer(responder, perform(job, &writer).map(written).into());
            }
        })?;
        Ok(&self.worker.insert((sender, thread)).0)
    }

    /// Waits for those that were queued.
    pub fn finish(&mut self) {
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn perform(job: OutputJob, writer: &WriterHandle) -> Result<PathBuf> {
    writer.catch_up();
    match job {
        OutputJob::Snapshot(cause, unfinished) => writer
            .with(|writer| writer.output.call(|output| output.snapshot(cause)))?
            .with(unfinished)
            .write(),
        OutputJob::Rotate => writer.with(|writer| writer.output.call(|output| output.rotate())),
    }
}

fn written(path: PathBuf) -> Reply {
    let path = path.display().to_string();
    Reply::ok(format!("Wrote {path}")).with("path", path)
}

fn answer(responder: Option<Responder>, reply: Reply) {
    match responder {
        Some(responder) => responder.send(reply),
        None if reply.ok => log::info!("{}", reply.message),
        // The output has told of a fault, and a trigger within the cooldown is none.
        None => log::debug!("{}", reply.message),
    }
}
