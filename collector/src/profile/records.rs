//! The one loop over a recording's records, and the choice of samples among them.

use std::io;

use anyhow::Result;

use super::window::TimeWindow;
use crate::host::cpus::CpuSet;
use crate::perfdata::{EventDesc, Lost, Reader, Record, Sample};

/// Takes records in time order.
pub trait RecordSink {
    fn sample(&mut self, sample: &Sample) -> Result<()>;

    /// Any other record, such as `PERF_RECORD_COMM` or `PERF_RECORD_MMAP2`.
    fn side_band(&mut self, record: &Record) -> Result<()>;

    fn lost(&mut self, lost: Lost, _events: &[EventDesc]) -> Result<()> {
        self.side_band(&Record::Lost(lost))
    }

    /// The recording has gained events, as a live stream can. The last record may be of one of them.
    fn described(&mut self, _events: &[EventDesc]) {}

    /// A live stream has no more records for now.
    fn idle(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives `sink` the rest of the recording.
pub fn feed(reader: &mut Reader, sink: &mut impl RecordSink) -> Result<()> {
    let mut described = reader.events().len();
    while let Some(record) = reader.next_or_flush(|| sink.idle())? {
        match record {
            Record::Sample(ref sample) => sink.sample(sample)?,
            Record::Lost(lost) => sink.lost(lost, reader.events())?,
            ref other => sink.side_band(other)?,
        }
        if described != reader.events().len() {
            described = reader.events().len();
            sink.described(reader.events());
        }
    }
    Ok(())
}

/// Which samples a view takes. An empty list admits all.
#[derive(Clone, Debug, Default)]
pub struct SampleSelection {
    pub events: Vec<String>,
    pub time: Option<TimeWindow>,
    pub cpus: Option<CpuSet>,
    pub pids: Vec<i32>,
    pub tids: Vec<i32>,
    pub comms: Vec<String>,
}

impl SampleSelection {
    #[inline]
    pub fn takes_event(&self, event: &EventDesc) -> bool {
        admits(&self.events, &event.name)
    }

    #[inline]
    pub fn takes_time(&self, time: u64) -> bool {
        (self.time.as_ref()).is_none_or(|window| window.contains(time))
    }

    /// Whether `sample` passes all but the lists of tasks.
    #[inline]
    pub fn is_in_view(&self, sample: &Sample) -> bool {
        let on = |cpus: &CpuSet| sample.cpu.is_some_and(|cpu| cpus.contains(cpu));
        self.takes_time(sample.time)
            && self.cpus.as_ref().is_none_or(on)
            && self.takes_event(sample.desc)
    }

    /// What to say if no sample is [in view](Self::is_in_view).
    pub fn why_empty(&self) -> String {
        let flags = [
            (!self.events.is_empty()).then_some("--event"),
            self.cpus.as_ref().map(|_| "--cpu"),
            self.time.as_ref().map(|_| "--time"),
        ];
        let hint = self.time.as_ref().map_or("", |window| &window.hint);
        match &Vec::from_iter(flags.into_iter().flatten())[..] {
            [] => "the recording has no samples".into(),
            flags => format!("no sample is within {}{hint}", flags.join(" and ")),
        }
    }

    #[inline]
    pub fn takes_ids(&self, sample: &Sample) -> bool {
        admits(&self.pids, &sample.pid) && admits(&self.tids, &sample.tid)
    }
}

/// Whether `list` has `item`, or is empty.
#[inline]
pub fn admits<T: PartialEq<U>, U: ?Sized>(list: &[T], item: &U) -> bool {
    list.is_empty() || list.iter().any(|listed| listed == item)
}
