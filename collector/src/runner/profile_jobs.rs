//! The profiles of the pprof endpoint. Each has a thread, which reads a tap on the output.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::capture::build_ids::BuildIdMode;
use crate::control::command::{Reply, Responder};
use crate::output::{TapStream, Taps};
use crate::perfdata::{ClockData, Reader, Record, Sample};
use crate::plan::event::EventSource;
use crate::plan::recording::RecordingPlan;
use crate::profile::{Profile, RecordSink, SampleSelection, feed};
use crate::symbols::SymbolOptions;
use crate::threads;
use crate::views::export::pprof::{self, PprofOptions};

/// Each holds the symbols of every binary that it samples.
const MAX_PROFILES: usize = 4;

pub struct ProfileJobs {
    pub taps: Taps,
    /// Each thread holds a copy, so the count of references tells how many run.
    symbols: Arc<SymbolOptions>,
}

impl ProfileJobs {
    pub fn new(build_ids: &BuildIdMode) -> Self {
        let mut symbols = SymbolOptions::default();
        symbols.set_online(false);
        if let BuildIdMode::Cached(cache) = build_ids {
            symbols.cache = Some(cache.dir.clone());
        }
        Self {
            taps: Taps::default(),
            symbols: Arc::new(symbols),
        }
    }

    /// Answers, once `length` has passed, with the samples that the rules of `plan` take meanwhile.
    pub fn start(&self, plan: &RecordingPlan, length: Duration, responder: Responder) {
        let events = match self.admit(plan) {
            Ok(events) => events,
            Err(refusal) => return responder.send(Reply::failed(refusal)),
        };
        let length_ns = length.as_nanos() as u64;
        let (stream, start) = self.taps.open(events, length_ns);
        let symbols = Arc::clone(&self.symbols);
        let work = move || {
            let profile = take(stream, start, length_ns, &symbols, &responder);
            // The client may ask again as soon as it has the reply.
            drop(symbols);
            responder.send(profile.map(Reply::profile));
        };
        if let Err(error) = threads::spawn("perfsieve-pprof", work) {
            log::warn!("cannot start a thread for a profile: {error}");
        }
    }

    /// The events to profile.
    fn admit(&self, plan: &RecordingPlan) -> Result<Vec<String>> {
        ensure!(
            Arc::strong_count(&self.symbols) <= MAX_PROFILES,
            "{MAX_PROFILES} profiles are being taken already; try again later"
        );
        let rules = (plan.rules.iter()).filter(|rule| rule.on && rule.layout.is_none());
        let events = rules.flat_map(|rule| rule.admitted().map(|matched| &matched.event));
        let sampling = events.filter(|event| {
            event.source == EventSource::Sampling
                && event.format.is_none()
                && event.attr.sample_period != 0
                && plan.records(&event.name)
        });
        let names = Vec::from_iter(sampling.map(|event| event.name.clone()));
        ensure!(
            !names.is_empty(),
            "no sampling rule is running, and this page starts none; add a [[rule]] with events = \"cpu-clock/freq=99/\", or switch yours on"
        );
        Ok(names)
    }
}

/// A profile that is given up when its client is.
struct RequestedProfile<'a>(Profile, &'a Responder);

impl RecordSink for RequestedProfile<'_> {
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.0.sample(sample)
    }

    fn side_band(&mut self, record: &Record) -> Result<()> {
        self.0.side_band(record)
    }

    fn idle(&mut self) -> io::Result<()> {
        match self.1.is_abandoned() {
            true => Err(io::ErrorKind::ConnectionAborted.into()),
            false => Ok(()),
        }
    }
}

fn take(
    stream: TapStream,
    start: ClockData,
    length_ns: u64,
    symbols: &SymbolOptions,
    responder: &Responder,
) -> Result<Vec<u8>> {
    let ends = [start.time, start.time + length_ns - 1];
    let window =
        (ends.map(|ns| format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000))).join(",");
    let only = SampleSelection {
        time: Some((ends[0]..=ends[1]).into()),
        ..SampleSelection::default()
    };
    let mut reader = Reader::from_stream(stream)?;
    let options = pprof::profile_options(only, symbols.clone());
    let mut requested = RequestedProfile(Profile::new(options, reader.metadata()), responder);
    feed(&mut reader, &mut requested).context("cannot take the profile")?;

    let mut comments = vec![format!("In the recording: --time {window}")];
    let lost = reader.losses().total();
    comments.extend((lost > 0).then(|| format!("{lost} samples were lost")));
    let options = PprofOptions {
        start_ns: start.wall,
        duration_ns: length_ns.min(ClockData::now().time - start.time),
        comments,
        no_source: true,
        ..PprofOptions::default()
    };
    let mut bytes = Vec::new();
    pprof::render(&mut requested.0, reader.events(), &options, &mut bytes)?;
    Ok(bytes)
}
