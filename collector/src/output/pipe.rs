//! A stream in the pipe layout: a pipe, a socket, a device, or a file that the shell opened.

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::Errno;

use super::sampled_names::SampledNames;
use super::{Compression, Output, OutputEnd, OutputMonitor, ShortWrite, fitting, refused};
use crate::perfdata::{
    BuildIdEntry, CodeNames, EventDesc, FileDescription, SynthesizedTimes, stream, wire,
};

/// How long a stop waits for a reader that takes nothing.
const GRACE: Duration = Duration::from_secs(2);
/// How often a blocked write looks at the stop flag.
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
/// The most that the kernel grants without privilege. A larger pipe means fewer wakeups.
const PIPE_SIZE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StreamReader {
    Anyone,
    /// Our own reader, which accepts events in mid-stream.
    Ourselves,
}

/// A descriptor that is non-blocking for as long as we hold it.
struct NonBlockingStream {
    fd: OwnedFd,
    original_flags: OFlags,
    /// What the reader had no room for at the start, which does not wait for it.
    unsent: Cell<Vec<u8>>,
    stop: Arc<AtomicBool>,
    monitor: OutputMonitor,
}

impl NonBlockingStream {
    /// Any failure ends the stream, since part of a record may be out.
    fn send(&self, bytes: &[u8]) -> Result<(), ShortWrite> {
        let unsent = self.unsent.take();
        if !unsent.is_empty() {
            self.send(&unsent).map_err(|short| ShortWrite {
                written: 0,
                ..short
            })?;
        }
        let mut sent = 0;
        while sent < bytes.len() {
            match self.send_some(&bytes[sent..]) {
                Ok(len) => {
                    sent += len;
                    self.monitor.count(len as u64);
                }
                Err(error) => {
                    self.end_on_error(&error);
                    let written = wire::whole_prefix(bytes, sent);
                    return Err(ShortWrite { written, error });
                }
            }
        }
        Ok(())
    }

    fn send_some(&self, bytes: &[u8]) -> io::Result<usize> {
        let mut stopped_at = None;
        loop {
            match rustix::io::write(&self.fd, bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => return Ok(result?),
            }
            if self.stop.load(Ordering::Relaxed)
                && stopped_at.get_or_insert_with(Instant::now).elapsed() > GRACE
            {
                return Err(io::Error::other("its reader has stopped reading"));
            }
            self.poll(PollFlags::OUT, &POLL_INTERVAL);
        }
    }

    fn poll(&self, wanted: PollFlags, timeout: &Timespec) -> PollFlags {
        let mut fds = [PollFd::new(&self.fd, wanted)];
        poll(&mut fds, Some(timeout)).map_or(PollFlags::empty(), |_| fds[0].revents())
    }

    fn end_on_error(&self, error: &io::Error) {
        if let io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset = error.kind() {
            return self.monitor.end(OutputEnd::Closed);
        }
        self.monitor.fail(format!("the output has failed: {error}"));
        self.monitor.end(OutputEnd::Failed);
    }
}

impl Drop for NonBlockingStream {
    fn drop(&mut self) {
        // Others may share the open file, and expect it to block.
        let _ = fcntl_setfl(&self.fd, self.original_flags);
    }
}

pub(super) struct PipeOutput {
    /// Closed on finishing, which the reader sees as the end.
    pipe: Option<NonBlockingStream>,
    monitor: OutputMonitor,
    synthesized_times: SynthesizedTimes,
    compression: Compression,
    reader: StreamReader,
    max_size: Option<u64>,
    /// A reader holds records back until two more FINISHED_ROUNDs have come.
    rounds_owed: u8,
    build_ids: Vec<BuildIdEntry>,
    events: Vec<EventDesc>,
    code_names: SampledNames,
}

fn check_ids(events: &[EventDesc]) -> Result<()> {
    match events.iter().find(|e| e.ids.len() > stream::MAX_IDS) {
        Some(event) => bail!(
            "{} is opened {} times, and a pipe can describe only {}; record to a file",
            event.name,
            event.ids.len(),
            stream::MAX_IDS
        ),
        None => Ok(()),
    }
}

impl PipeOutput {
    pub fn new(
        fd: OwnedFd,
        description: &FileDescription,
        reader: StreamReader,
        max_size: Option<u64>,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        ensure!(
            !fd.is_terminal(),
            "it is a terminal; pipe it to `perfsieve script`, or use `perfsieve trace`"
        );
        check_ids(&description.events)?;
        let mut opening = stream::opening(description);
        let original_flags = fcntl_getfl(&fd)?;
        fcntl_setfl(&fd, original_flags | OFlags::NONBLOCK)?;
        // It may not be a pipe at all.
        let _ = rustix::pipe::fcntl_setpipe_size(&fd, PIPE_SIZE);
        let monitor = OutputMonitor::default();
        let pipe = NonBlockingStream {
            fd,
            original_flags,
            unsent: Cell::default(),
            stop,
            monitor: monitor.clone(),
        };
        let sent = match rustix::io::write(&pipe.fd, &opening) {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            result => result.map_err(io::Error::from)?,
        };
        monitor.count(sent as u64);
        pipe.unsent.set(opening.split_off(sent).to_vec());
        Ok(Self {
            pipe: Some(pipe),
            monitor,
            synthesized_times: SynthesizedTimes::default(),
            compression: Compression::new(description)?,
            reader,
            max_size,
            rounds_owed: 0,
            build_ids: Vec::new(),
            events: description.events.clone(),
            code_names: SampledNames::default(),
        })
    }

    /// Sends the names of generated code that came after their samples.
    fn send_late_names(&mut self) {
        let names = self.code_names.late();
        let names = fitting(&names, self.monitor.room(self.max_size));
        if let (Some(pipe), None, [_, ..]) = (&self.pipe, self.monitor.ended(), names) {
            // A failure shows as the monitor's fault.
            let _ = self.compression.send(names, |bytes| pipe.send(bytes));
        }
    }

    /// Sends metadata, which is not compressed and is exempt from `--max-size`.
    fn send_metadata(&self, bytes: &[u8]) -> Result<(), ShortWrite> {
        match (&self.pipe, self.monitor.ended()) {
            (Some(pipe), None | Some(OutputEnd::MaxSize)) => pipe.send(bytes),
            _ => Err(refused(0)),
        }
    }
}

impl Output for PipeOutput {
    fn write(&mut self, records: &[u8]) -> Result<(), ShortWrite> {
        // The rest of the opening counts against the size limit.
        self.send_metadata(&[])?;
        let mut written = 0;
        while written < records.len() {
            let (Some(pipe), None) = (&self.pipe, self.monitor.ended()) else {
                return Err(refused(written));
            };
            let room = self.monitor.room(self.max_size);
            let piece = fitting(&records[written..], room);
            let (names, piece) = self.code_names.introduce(piece, &self.events, room);
            if piece.is_empty() || (names.len() + piece.len()) as u64 > room {
                self.monitor.end(OutputEnd::MaxSize);
                continue;
            }
            if !names.is_empty() {
                let sent = self.compression.send(&names, |bytes| pipe.send(bytes));
                sent.map_err(|short| ShortWrite { written, ..short })?;
            }
            self.rounds_owed = 2;
            let stamped = self.synthesized_times.stamp(piece);
            let sent = self.compression.send(&stamped, |bytes| pipe.send(bytes));
            sent.map_err(|short| short.after(written))?;
            written += piece.len();
        }
        Ok(())
    }

    fn end_round(&mut self) {
        self.send_late_names();
        if self.rounds_owed > 0 && self.send_metadata(&wire::ROUND).is_ok() {
            self.rounds_owed -= 1;
            self.synthesized_times.end_round();
        }
    }

    /// Notices a reader that has gone, even while there is nothing to write.
    fn tick(&mut self) {
        let now = Timespec::default();
        if let Some(pipe) = &self.pipe
            && (pipe.poll(PollFlags::empty(), &now)).intersects(PollFlags::ERR | PollFlags::HUP)
        {
            self.monitor.end(OutputEnd::Closed);
        }
    }

    fn can_add_events(&self) -> bool {
        self.reader == StreamReader::Ourselves
    }

    fn add_events(&mut self, events: &[EventDesc]) -> Result<()> {
        ensure!(
            self.can_add_events(),
            "a pipe cannot gain events once it has started; record to a file"
        );
        check_ids(events)?;
        self.events.extend_from_slice(events);
        let sent = self.send_metadata(&stream::late_events(events));
        sent.map_err(|short| anyhow!("cannot describe the new events: {}", short.error))
    }

    fn set_build_ids(&mut self, build_ids: Vec<BuildIdEntry>) {
        self.build_ids = build_ids;
    }

    fn set_code_names(&mut self, names: CodeNames) {
        self.code_names = SampledNames::new(names);
    }

    fn rotate(&mut self) -> Result<PathBuf> {
        bail!("only a regular file can be rotated, and the output is a stream")
    }

    fn finish(&mut self) -> Result<Option<PathBuf>> {
        self.send_late_names();
        // A failure shows as the monitor's fault.
        let _ = self.send_metadata(&stream::build_ids(&self.build_ids));
        self.pipe = None;
        self.monitor.fault().map_or(Ok(None), |fault| bail!(fault))
    }

    fn monitor(&self) -> OutputMonitor {
        self.monitor.clone()
    }
}
