//! Tells the file where the kernel has code: `PERF_RECORD_MMAP` for its image and its modules, and
//! `PERF_RECORD_KSYMBOL` for BPF programs.
//!
//! A survey lists the programs, and the side band reports the changes since. When it overflows,
//! any program's memory may have gone to another, so none has a name until the next survey.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;

use super::is_due;
use super::kernel_survey::{KernelSurvey, KernelSurveyor};
use crate::host::kernel_code::{CodeRegion, KernelCode};
use crate::perfdata::wire::{self, kind};
use crate::perfdata::{ClockData, Ksymbol, Record, SampleIdTrailer, encode};
use crate::threads;

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

enum SurveyState {
    /// The side band has overflowed, and the next survey has yet to be started.
    Due,
    /// With the side band's records that have come meanwhile.
    Awaited(Vec<u8>),
    /// The file has the survey that `began` then, in records of the time `written`.
    Current { began: u64, written: u64 },
}

pub struct KernelNames {
    surveyor: Arc<KernelSurveyor>,
    state: SurveyState,
    has_surveyed: bool,
    /// The length, the type and the time of each symbol that the file has registered, by its start.
    registered: BTreeMap<u64, (u32, u16, u64)>,
    /// When the last overflow was noticed.
    overflowed: u64,
    last_started: Option<Instant>,
}

impl KernelNames {
    /// Without a survey, the file gets an outline: enough for the addresses in a tracepoint's fields.
    pub fn new(surveyor: Arc<KernelSurveyor>, out: &mut BytesMut) -> Self {
        if !surveyor.is_needed() {
            write_outline(&surveyor.procfs, out);
        }
        let mut names = Self {
            surveyor,
            state: SurveyState::Awaited(Vec::new()),
            has_surveyed: false,
            registered: BTreeMap::new(),
            overflowed: 0,
            last_started: None,
        };
        names.poll(out);
        names
    }

    /// Appends a survey that has finished, or starts one that is due.
    pub fn poll(&mut self, out: &mut BytesMut) {
        match self.state {
            SurveyState::Awaited(_) => {
                if let Some(survey) = self.surveyor.take() {
                    self.write_survey(survey, out);
                }
            }
            SurveyState::Due if is_due(&mut self.last_started, SURVEY_INTERVAL) => {
                let surveyor = Arc::clone(&self.surveyor);
                if threads::spawn("perfsieve-ksyms", move || surveyor.survey()).is_ok() {
                    self.state = SurveyState::Awaited(Vec::new());
                }
            }
            _ => {}
        }
    }

    fn write_survey(&mut self, KernelSurvey { began, code }: KernelSurvey, out: &mut BytesMut) {
        let is_first = !std::mem::replace(&mut self.has_surveyed, true);
        if let Some(code) = code.as_ref().filter(|_| is_first) {
            write_mappings(code, out);
        }
        let SurveyState::Awaited(held) = std::mem::replace(&mut self.state, SurveyState::Due)
        else {
            return;
        };
        if began < self.overflowed {
            return;
        }
        // The first is untimed, and so precedes the samples that needed it.
        let written = if is_first { 0 } else { ClockData::now().time };
        for CodeRegion { addresses, name } in code.iter().flat_map(|code| &code.bpf) {
            let symbol = Ksymbol {
                start: addresses.start,
                len: (addresses.end - addresses.start) as u32,
                kind: Ksymbol::BPF,
                name: name.as_bytes(),
                ..Ksymbol::default()
            };
            self.write(symbol, written, out);
        }
        let mut changes = Vec::from_iter(ksymbols(&held).filter(|s| s.origin.time >= began));
        changes.sort_by_key(|symbol| symbol.origin.time);
        for symbol in changes {
            self.write(symbol, written, out);
        }
        self.state = SurveyState::Current { began, written };
    }

    /// Copies to `out` the side band's records of programs that were loaded and unloaded.
    pub fn copy_needed(&mut self, side_band: &[u8], out: &mut BytesMut) {
        match &mut self.state {
            SurveyState::Awaited(held) if self.surveyor.is_needed() => {
                held.extend(ksymbol_records(side_band).flatten())
            }
            &mut SurveyState::Current { began, written } => {
                for symbol in ksymbols(side_band).filter(|symbol| symbol.origin.time >= began) {
                    self.write(symbol, symbol.origin.time.max(written + 1), out);
                }
            }
            _ => {}
        }
    }

    /// Hears that the side band has lost records from `time` on.
    pub fn overflowed(&mut self, time: u64, out: &mut BytesMut) {
        self.overflowed = ClockData::now().time;
        if let SurveyState::Current { .. } = self.state {
            self.state = SurveyState::Due;
        }
        for (start, (len, kind, since)) in std::mem::take(&mut self.registered) {
            let symbol = Ksymbol {
                start,
                len,
                kind,
                unregister: true,
                ..Ksymbol::default()
            };
            self.write(symbol, time.max(since) + 1, out);
        }
    }

    fn write(&mut self, symbol: Ksymbol, time: u64, out: &mut BytesMut) {
        // Another CPU's ring may have given a later record first.
        if (self.registered.get(&symbol.start)).is_none_or(|&(_, _, since)| since <= time) {
            match symbol.unregister {
                true => self.registered.remove(&symbol.start),
                false => (self.registered).insert(symbol.start, (symbol.len, symbol.kind, time)),
            };
        }
        let origin = SampleIdTrailer::new(-1, 0, time);
        encode::ksymbol(out, &Ksymbol { origin, ..symbol });
    }
}

fn ksymbol_records(side_band: &[u8]) -> impl Iterator<Item = &[u8]> {
    wire::records(side_band).filter(|record| wire::kind_of(record) == kind::KSYMBOL)
}

fn ksymbols(side_band: &[u8]) -> impl Iterator<Item = Ksymbol<'_>> {
    ksymbol_records(side_band).filter_map(|record| match Record::side_band(record)? {
        Record::Ksymbol(symbol) => Some(symbol),
        _ => None,
    })
}

/// Appends the mappings of the kernel's image and modules.
pub(super) fn write_outline(procfs: &Path, out: &mut BytesMut) {
    KernelCode::outline(procfs).inspect(|code| write_mappings(code, out));
}

fn write_mappings(code: &KernelCode, out: &mut BytesMut) {
    let origin = SampleIdTrailer::new(-1, 0, 0);
    let mut map = |CodeRegion { addresses, name }: &CodeRegion, reference| {
        let (start, len) = (addresses.start, addresses.end - addresses.start);
        encode::kernel_mmap(out, name.as_bytes(), start, len, reference, origin);
    };
    map(&code.image, code.image.addresses.start);
    code.modules.iter().for_each(|module| map(module, 0));
}
