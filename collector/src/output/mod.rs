//! Where records go: a file that can rotate, a pipe, or the flight recorder's window.
//!
//! An output logs its own faults and shows them on its [`OutputMonitor`]. The caller only has to count
//! what [`Output::write`] refuses.

mod counts;
mod discard;
mod exited_tasks;
mod file;
mod flight;
mod journal;
mod monitor;
mod options;
mod pipe;
mod recording_file;
mod rotated_files;
mod sampled_names;
mod tap;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail, ensure};

pub use self::counts::{StatDestination, StatOutput};
pub use self::discard::Discard;
use self::file::FileOutput;
use self::flight::FlightRecorder;
pub use self::flight::Snapshot;
pub use self::monitor::{OutputEnd, OutputMonitor};
pub use self::options::{FlightWindow, OutputOptions, SwitchOutput, parse_size};
use self::pipe::{PipeOutput, StreamReader};
pub use self::tap::{TapStream, TappedOutput, Taps};
pub use crate::perfdata::ShortWrite;
use crate::perfdata::{BuildIdEntry, CodeNames, EventDesc, FileDescription, RecordCompressor};
use crate::safe_path::SafePath;

/// Why a snapshot is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotCause {
    /// A command or a signal, which always gets one.
    Request,
    /// A rule matched, which gets one at most once a cooldown. See [`Output::trigger`].
    Trigger,
}

pub trait Output: Send {
    /// Takes whole records. A pipe may block until its reader catches up, or until the stop flag is
    /// set and no byte has moved for a grace period.
    fn write(&mut self, records: &[u8]) -> Result<(), ShortWrite>;

    /// Follows each full pass over the rings, even an empty one: perf's FINISHED_ROUND.
    fn end_round(&mut self) {}

    /// Does what is due by the clock. Call it about every 100 ms.
    fn tick(&mut self) {}

    fn can_add_events(&self) -> bool {
        true
    }

    /// Describes further events. Their records may follow once it has succeeded.
    fn add_events(&mut self, events: &[EventDesc]) -> Result<()>;

    /// No further record carries these ids, so the next file need not list them.
    fn retire_ids(&mut self, _ids: &[u64]) {}

    /// Replaces the build ids of the files that are finished from now on.
    fn set_build_ids(&mut self, _build_ids: Vec<BuildIdEntry>) {}

    /// From now on each file gets those of `names` that its samples mention.
    fn set_code_names(&mut self, _names: CodeNames) {}

    /// Starts a new file, and gives the path of the finished one.
    fn rotate(&mut self) -> Result<PathBuf>;

    /// A rule has matched, and its record comes within two rounds. The window as it is now is held,
    /// with those rounds, for [`Output::snapshot`].
    fn trigger(&mut self) {}

    /// Captures the window without copying it. Write it after releasing the output.
    fn snapshot(&mut self, _cause: SnapshotCause) -> Result<Snapshot> {
        bail!("there is no flight recorder to take a snapshot of; record with --overwrite")
    }

    /// Takes the losses whose records it has refused, as counts by the event's id, for a file to
    /// end with. Only [`Output::finish`] may follow.
    fn end_with_losses(&mut self, _losses: Vec<(u64, u64)>) {}

    /// Completes the output, and gives its path if it is a file. It fails if a fault persists.
    fn finish(&mut self) -> Result<Option<PathBuf>>;

    fn monitor(&self) -> OutputMonitor;
}

/// Opens the output that `options` describe. A FIFO is waited for until it has a reader.
pub fn open(
    options: &OutputOptions,
    mut description: FileDescription,
    stop: Arc<AtomicBool>,
) -> Result<Box<dyn Output>> {
    options.check()?;
    description.compression = options.compression;
    open_described(options, description, stop).with_context(|| match options.is_stdout() {
        true => "cannot record to standard output".into(),
        false => format!("cannot record to {}", options.path.display()),
    })
}

fn open_described(
    options: &OutputOptions,
    description: FileDescription,
    stop: Arc<AtomicBool>,
) -> Result<Box<dyn Output>> {
    let stream = if options.is_stdout() {
        io::stdout().as_fd().try_clone_to_owned()?
    } else {
        let location = SafePath::resolve(&options.path)?;
        location.check_recording_may_replace()?;
        match location.open_stream(&stop)? {
            Some(stream) => stream,
            None => {
                return Ok(match options.window {
                    Some(_) => Box::new(FlightRecorder::new(options, &location, description)?),
                    None => Box::new(FileOutput::new(options, &location, description)?),
                });
            }
        }
    };
    ensure!(
        !options.needs_files(),
        "--switch-output and --overwrite need a regular file; name one with -o"
    );
    let reader = StreamReader::Anyone;
    let pipe = PipeOutput::new(stream, &description, reader, options.max_size, stop)?;
    Ok(Box::new(pipe))
}

/// Opens a pipe to a [`Reader`](crate::perfdata::Reader) of our own, which lets it gain events.
pub fn open_growable(
    pipe: OwnedFd,
    description: FileDescription,
    stop: Arc<AtomicBool>,
) -> Result<Box<dyn Output>> {
    let pipe = PipeOutput::new(pipe, &description, StreamReader::Ourselves, None, stop)?;
    Ok(Box::new(pipe))
}

/// Compresses records on their way out, if the recording is compressed.
struct Compression(Option<RecordCompressor>);

impl Compression {
    fn new(description: &FileDescription) -> io::Result<Self> {
        let compressor = description.compression.map(RecordCompressor::new);
        compressor.transpose().map(Self)
    }

    /// Hands `records` to `sink`, and states a short write in terms of `records`.
    fn send(
        &mut self,
        records: &[u8],
        sink: impl FnOnce(&[u8]) -> Result<(), ShortWrite>,
    ) -> Result<(), ShortWrite> {
        let Some(compressor) = &mut self.0 else {
            return sink(records);
        };
        sink(compressor.pack(records)).map_err(|ShortWrite { written, error }| ShortWrite {
            written: compressor.unpacked_len(written),
            error,
        })
    }
}

/// As many whole records as fit in `room` bytes.
fn fitting(records: &[u8], room: u64) -> &[u8] {
    match records.len() as u64 <= room {
        true => records,
        false => &records[..crate::perfdata::wire::whole_prefix(records, room as usize)],
    }
}

fn refused(written: usize) -> ShortWrite {
    let error = io::Error::other("the output takes no more records");
    ShortWrite { written, error }
}
