//! pprof's format, gzipped: of a recording, or of any [`Profile`].

mod locations;
mod proto;
mod sample_types;
mod writer;

use std::io::{self, Write};

use anyhow::Result;

use super::options::{ExportOptions, StackWeight, deliver};
use super::stacks::check_samples;
use crate::perfdata::{CgroupKey, EventDesc, Reader, Record, Sample};
use crate::profile::{
    FrameDetail, Profile, ProfileOptions, RecordSink, SampleSelection, SortKey, StacksKept,
    check_keys, feed, is_dummy,
};
use crate::symbols::SymbolOptions;
use writer::PprofWriter;

/// The labels that samples get, unless others are asked for.
pub const LABELS: &[SortKey] = &[
    SortKey::Comm,
    SortKey::Tgid,
    SortKey::Pid,
    SortKey::Cgroup(CgroupKey::Path),
    SortKey::Cgroup(CgroupKey::Container),
    SortKey::Cgroup(CgroupKey::Pod),
    SortKey::Cgroup(CgroupKey::Namespace),
];

/// Each sample has two values for every event. Of more events, only those with samples are listed.
const MAX_LISTED: usize = 16;
/// Stacks of addresses far outnumber those of functions, so an export holds no more than this many.
const MAX_HELD: usize = 1 << 14;

#[derive(Clone, Debug, Default)]
pub struct PprofOptions {
    /// Since the Unix epoch, or 0 if that is not known.
    pub start_ns: u64,
    pub duration_ns: u64,
    pub comments: Vec<String>,
    pub no_inline: bool,
    /// No DWARF is read, so there are no lines and no inlined calls.
    pub no_source: bool,
    /// A viewer starts with the numbers of samples, not with their weights.
    pub by_samples: bool,
}

/// The profile that [`render`] needs. Each of its labels becomes one of pprof's.
pub fn profile_options(only: SampleSelection, symbols: SymbolOptions) -> ProfileOptions {
    ProfileOptions {
        only,
        labels: LABELS.to_vec(),
        stacks: StacksKept::All,
        // A location holds its inlined calls, so they are looked up once, at the end.
        inline: Some(false),
        detail: FrameDetail::Address,
        symbols,
        ..ProfileOptions::default()
    }
}

/// Writes `profile`, which was made with [`profile_options`] and may be empty.
pub fn render(
    profile: &mut Profile,
    events: &[EventDesc],
    options: &PprofOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut writer = PprofWriter::new(out, listed(profile, events));
    writer.add_stacks(profile)?;
    writer.finish(profile, events, options)
}

fn selected(profile: &Profile, events: &[EventDesc]) -> Vec<usize> {
    let is_taken = |event| !is_dummy(event) && profile.options().only.takes_event(event);
    (0..events.len())
        .filter(|&event| is_taken(&events[event]))
        .collect()
}

/// The events that get sample types.
fn listed(profile: &Profile, events: &[EventDesc]) -> Vec<usize> {
    let mut listed = selected(profile, events);
    if listed.len() > MAX_LISTED && !profile.is_empty() {
        listed.retain(|&event| profile.total(event).samples > 0);
    }
    listed
}

pub(super) fn write(reader: &mut Reader, options: &ExportOptions) -> Result<()> {
    let mut wanted = profile_options(options.selection(), options.symbols.clone());
    if !options.labels.is_empty() {
        wanted.labels = options.labels.clone();
    }
    check_keys(&options.labels, reader.events())?;
    let profile = Profile::new(wanted, reader.metadata());
    let events = selected(&profile, reader.events());
    // The sample types must be known before the first stack is written, and a pipe may add events.
    let streams = events.len() <= MAX_LISTED && !reader.is_pipe();
    deliver(options, |out| {
        let mut export = PprofExport {
            profile,
            writer: PprofWriter::new(out, events),
            held: if streams { MAX_HELD } else { usize::MAX },
            times: None,
        };
        feed(reader, &mut export)?;
        check_samples(&export.profile, options)?;
        if !streams {
            export.writer.events = listed(&export.profile, reader.events());
        }
        export.finish(reader, options)
    })
}

/// Reads a recording into a profile, whose stacks it writes whenever they are many.
struct PprofExport<'a> {
    profile: Profile,
    writer: PprofWriter<'a>,
    held: usize,
    /// Those of the first sample and the last.
    times: Option<(u64, u64)>,
}

impl RecordSink for PprofExport<'_> {
    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        if self.profile.options().only.is_in_view(sample) {
            self.times.get_or_insert((sample.time, 0)).1 = sample.time;
        }
        self.profile.sample(sample)?;
        if self.profile.stack_count() >= self.held {
            self.writer.add_stacks(&self.profile)?;
            self.profile.clear_stacks();
        }
        Ok(())
    }

    fn side_band(&mut self, record: &Record) -> Result<()> {
        self.profile.side_band(record)
    }
}

impl PprofExport<'_> {
    fn finish(mut self, reader: &Reader, options: &ExportOptions) -> Result<()> {
        self.writer.add_stacks(&self.profile)?;
        if self.writer.skipped > 0 {
            log::warn!(
                "{} samples are left out, since the recording describes their events too late",
                self.writer.skipped
            );
        }
        let ((first, last), lost) = (self.times.unwrap_or_default(), reader.losses().total());
        let lost = (lost > 0).then(|| format!("{lost} events were lost while recording"));
        let header = PprofOptions {
            start_ns: (reader.metadata().clock).map_or(0, |clock| clock.wall_ns(first)),
            duration_ns: last.saturating_sub(first),
            comments: options.title.iter().cloned().chain(lost).collect(),
            no_inline: options.inline == Some(false),
            no_source: false,
            by_samples: options.measure == StackWeight::Samples,
        };
        Ok((self.writer).finish(&mut self.profile, reader.events(), &header)?)
    }
}
