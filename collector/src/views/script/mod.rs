//! Prints every event of a recording in time order, as `perf script` does.

mod columns;
mod events;
mod head;
mod json;
mod places;
mod side_band;

use std::io::{self, Write};

use anyhow::{Context, Result};

pub use self::columns::FieldsOption;
use self::columns::{ScriptField, ScriptFields};
use self::events::EventStyles;
pub use self::head::TimeOrigin;
use self::head::{TaskKey, TaskTextCache, TimePrinter};
use self::places::AddressPrinter;
use self::side_band::SideBandRecord;
use super::window::TimeWindow;
use crate::host::cpus::CpuSet;
use crate::perfdata::{AttrFlag, EventDesc, Reader, Record, Sample, Tasks};
use crate::symbols::{self, Symbolizer};
use crate::tracefmt::put;

/// How much text is gathered for one write, unless the input pauses first.
const BATCH: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct ScriptOptions {
    pub fields: Vec<FieldsOption>,
    pub json: bool,
    pub nanoseconds: bool,
    pub epoch: TimeOrigin,
    pub header: bool,
    pub show_tasks: bool,
    pub show_mmaps: bool,
    pub show_lost: bool,
    pub show_switches: bool,
    /// Whether recorded stacks are shown.
    pub stacks: bool,
    pub max_stack: usize,
    /// Whether stacks show inlined calls. By default those unwound from DWARF do.
    pub inline: Option<bool>,
    pub symbols: symbols::SymbolOptions,
    pub only: SampleSelection,
}

/// Which samples are printed. An empty list admits all.
#[derive(Clone, Debug, Default)]
pub struct SampleSelection {
    pub time: Option<TimeWindow>,
    pub cpus: Option<CpuSet>,
    pub pids: Vec<i32>,
    pub tids: Vec<i32>,
    pub comms: Vec<String>,
}

impl SampleSelection {
    #[inline]
    fn admits(&self, sample: &Sample, tasks: &Tasks) -> bool {
        let on = |cpus: &CpuSet| sample.cpu.is_some_and(|cpu| cpus.contains(cpu));
        let named = |comm: &String| tasks.comm(sample.tid) == Some(comm.as_bytes());
        self.time
            .as_ref()
            .is_none_or(|time| time.contains(sample.time))
            && self.cpus.as_ref().is_none_or(on)
            && (self.pids.is_empty() || self.pids.contains(&sample.pid))
            && (self.tids.is_empty() || self.tids.contains(&sample.tid))
            && (self.comms.is_empty() || self.comms.iter().any(named))
    }
}

/// Prints all that `reader` gives. A closed `output` ends it early, and is no error.
pub fn print(mut reader: Reader, mut output: impl Write, options: &ScriptOptions) -> Result<()> {
    let mut script = ScriptPrinter::new(&reader, options)?;
    let read = script.run(&mut reader, &mut output);
    let written = write(&mut output, &mut script.text).context(WRITE_FAILED);
    if let Err(error) = read.and(written) {
        let kind = error.downcast_ref().map(io::Error::kind);
        return if kind == Some(io::ErrorKind::BrokenPipe) {
            Ok(())
        } else {
            Err(error)
        };
    }
    let lost = reader.losses().total();
    if lost > 0 {
        log::warn!("{lost} events were lost in recording; --show-lost-events shows where");
    }
    Ok(())
}

const WRITE_FAILED: &str = "cannot write the output";

fn write(output: &mut impl Write, text: &mut Vec<u8>) -> io::Result<()> {
    let written = output.write_all(text).and_then(|()| output.flush());
    text.clear();
    written
}

struct ScriptPrinter<'a> {
    options: &'a ScriptOptions,
    styles: EventStyles,
    /// The columns that start the line of a record that is not a sample.
    note_columns: ScriptFields,
    places: AddressPrinter,
    recent: TaskTextCache,
    clock: TimePrinter,
    /// Whole lines that are not written yet.
    text: Vec<u8>,
}

impl<'a> ScriptPrinter<'a> {
    fn new(reader: &Reader, options: &'a ScriptOptions) -> Result<Self> {
        let (events, metadata) = (reader.events(), reader.metadata());
        let symbols = Symbolizer::new(options.symbols.clone(), metadata);
        let first = events
            .first()
            .map(|event| ScriptFields::choose(event, &options.fields));
        let has_switches = |event: &EventDesc| event.attr.has(AttrFlag::ContextSwitch);
        if options.show_switches && !events.iter().any(has_switches) {
            log::warn!(
                "only `perf record --switch-events` writes switch records; here, record \
                 -e sched:sched_switch"
            );
        }
        let mut text = Vec::with_capacity(2 * BATCH);
        if options.header {
            text.extend(side_band::header(metadata, events.iter().map(|e| &*e.name)).bytes());
        }
        Ok(Self {
            options,
            styles: EventStyles::new(events, options)?,
            note_columns: first.and_then(Result::ok).unwrap_or_default(),
            places: AddressPrinter::new(
                symbols,
                &metadata.tracing.printk_formats,
                options.max_stack,
            ),
            recent: TaskTextCache::new(),
            clock: TimePrinter::new(options, metadata.clock),
            text,
        })
    }

    fn run(&mut self, reader: &mut Reader, output: &mut impl Write) -> Result<()> {
        while let Some(record) = reader.next_or_flush(|| write(output, &mut self.text))? {
            let start = self.text.len();
            match &record {
                Record::Sample(sample) => self.sample(sample),
                other => self.side_band(other),
            }
            .inspect_err(|_| self.text.truncate(start))?;
            if self.text.len() >= BATCH {
                write(output, &mut self.text).context(WRITE_FAILED)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        let style = self.styles.of(sample.event, sample.desc, self.options)?;
        let (columns, out, places) = (style.columns, &mut self.text, &mut self.places);
        if columns.is_empty() || !self.options.only.admits(sample, places.symbols.tasks()) {
            return Ok(());
        }
        let who = TaskKey {
            pid: sample.pid,
            tid: sample.tid,
            cpu: sample.cpu,
            columns,
            bare_name: style.stacks,
        };
        if self.options.json {
            json::sample(out, sample, style, who, &mut self.recent, places);
            out.push(b'\n');
            return Ok(());
        }
        let render = |out: &mut _| who.put(out, who.tid, places.symbols.tasks());
        self.recent.put(out, who, render);
        self.clock.put(out, columns, sample.time)?;
        if columns.has(ScriptField::Period) {
            let start = out.len();
            put::decimal(out, sample.period, 1);
            put::align_right(out, start, 10);
            out.push(b' ');
        }
        out.extend_from_slice(&style.label);
        if let Some(printer) = style
            .printer
            .as_ref()
            .filter(|_| columns.has(ScriptField::Trace))
        {
            printer.print(sample.raw, places, out);
        }
        if columns.has(ScriptField::Addr) {
            places.put_data(out, sample, columns);
        }
        if columns.has(ScriptField::Ip) {
            places.put_code(out, sample, style);
        }
        out.push(b'\n');
        Ok(())
    }

    fn side_band(&mut self, record: &Record) -> Result<()> {
        self.places.symbols.observe(record);
        self.recent.forget();
        let Some(note) = SideBandRecord::of(record, self.options) else {
            return Ok(());
        };
        let out = &mut self.text;
        if self.options.json {
            return Ok(writeln!(out, "{}", note.json())?);
        }
        let who = TaskKey {
            pid: note.origin.pid,
            tid: note.origin.tid,
            cpu: Some(note.origin.cpu),
            columns: self.note_columns,
            bare_name: false,
        };
        who.put(out, note.tid, self.places.symbols.tasks());
        self.clock.put(out, who.columns, note.origin.time)?;
        Ok(writeln!(out, "PERF_RECORD_{}{}", note.kind, note.detail)?)
    }
}
