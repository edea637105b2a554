//! Prints every event of a recording in time order, as `perf script` does.

mod addresses;
mod branch_memory;
mod columns;
mod events;
mod head;
mod json;
mod side_band;

use std::io::{self, Write};

use anyhow::{Context, Result};

use self::addresses::AddressPrinter;
pub use self::columns::FieldsOption;
use self::columns::{ScriptField, ScriptFields};
use self::events::EventStyles;
pub use self::head::TimeOrigin;
use self::head::{TaskKey, TaskTextCache, TimePrinter};
use self::side_band::SideBandRecord;
use crate::perfdata::{AttrFlag, EventDesc, Reader, Record, Sample};
pub use crate::profile::SampleSelection;
use crate::profile::{RecordSink, feed};
use crate::symbols::{self, Symbolizer};
use crate::tracefmt::put;

/// How much text is gathered for one write, unless the input pauses first.
const BATCH: usize = 64 << 10;

#[derive(Clone, Debug, Default)]
pub struct ScriptOptions {
    /// With it, system calls are printed as calls, not as events.
    pub calls: Option<CallLines>,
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

#[derive(Clone, Copy, Debug)]
pub struct CallLines {
    pub has_time: bool,
}

/// Prints all that `reader` gives. A closed `output` ends it early, and is no error.
pub fn print(mut reader: Reader, mut output: impl Write, options: &ScriptOptions) -> Result<()> {
    let mut script = ScriptPrinter::new(&reader, &mut output, options)?;
    let read = feed(&mut reader, &mut script);
    let written = script.idle().context(WRITE_FAILED);
    let kind = |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind);
    match read.and(written) {
        Err(error) if kind(&error) == Some(io::ErrorKind::BrokenPipe) => return Ok(()),
        result => result?,
    }
    let only = &options.only;
    if !script.has_sample_in_view && (only.time.is_some() || only.cpus.is_some()) {
        log::warn!("{}", only.why_empty());
    }
    let lost = reader.losses().total();
    if lost > 0 {
        log::warn!("{lost} events were lost in recording; --show-lost-events shows where");
    }
    Ok(())
}

const WRITE_FAILED: &str = "cannot write the output";

struct ScriptPrinter<'a> {
    options: &'a ScriptOptions,
    output: &'a mut dyn Write,
    styles: EventStyles,
    /// The columns that start the line of a record that is not a sample.
    note_columns: ScriptFields,
    addresses: AddressPrinter,
    recent: TaskTextCache,
    clock: TimePrinter,
    has_sample_in_view: bool,
    /// Whole lines that are not written yet.
    text: Vec<u8>,
}

impl RecordSink for ScriptPrinter<'_> {
    #[inline]
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.whole_lines(|script| script.put_sample(sample))
    }

    fn side_band(&mut self, record: &Record) -> Result<()> {
        self.whole_lines(|script| script.put_side_band(record))
    }

    fn idle(&mut self) -> io::Result<()> {
        let written = self.output.write_all(&self.text);
        self.text.clear();
        written.and_then(|()| self.output.flush())
    }
}

impl<'a> ScriptPrinter<'a> {
    fn new(reader: &Reader, output: &'a mut dyn Write, options: &'a ScriptOptions) -> Result<Self> {
        let (events, metadata) = (reader.events(), reader.metadata());
        let symbols = Symbolizer::new(options.symbols.clone(), metadata);
        let first = events
            .first()
            .map(|event| ScriptFields::choose(event, &options.fields, !0));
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
            output,
            styles: EventStyles::new(events, options)?,
            note_columns: first.and_then(Result::ok).unwrap_or_default(),
            addresses: AddressPrinter::new(symbols, metadata, options.max_stack),
            recent: TaskTextCache::new(),
            clock: TimePrinter::new(options, metadata.clock),
            has_sample_in_view: false,
            text,
        })
    }

    /// Keeps what `put` adds to the text only if it succeeds.
    #[inline]
    fn whole_lines(&mut self, put: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let start = self.text.len();
        put(self).inspect_err(|_| self.text.truncate(start))?;
        if self.text.len() >= BATCH {
            self.idle().context(WRITE_FAILED)?;
        }
        Ok(())
    }

    #[inline]
    fn put_sample(&mut self, sample: &Sample) -> Result<()> {
        let style = self.styles.of(sample.event, sample.desc, self.options)?;
        let (columns, out, addresses) = (style.columns, &mut self.text, &mut self.addresses);
        let (only, tasks) = (&self.options.only, addresses.symbols.tasks());
        let named = |comm: &String| tasks.comm(sample.tid) == Some(comm.as_bytes());
        let is_in_view = only.is_in_view(sample);
        self.has_sample_in_view |= is_in_view;
        if columns.is_empty()
            || !is_in_view
            || !only.takes_ids(sample)
            || !(only.comms.is_empty() || only.comms.iter().any(named))
        {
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
            json::sample(out, sample, style, who, &mut self.recent, addresses);
            out.push(b'\n');
            return Ok(());
        }
        if let Some((call, lines)) = style.call.as_ref().zip(self.options.calls) {
            if lines.has_time {
                self.clock.put(out, columns, sample.time)?;
            }
            let comm = tasks.comm(sample.tid).unwrap_or(b"?");
            call.put_line(out, sample.raw, comm, sample.tid);
            if style.stacks {
                addresses.put_code(out, sample, style);
            }
            out.push(b'\n');
            return Ok(());
        }
        let render = |out: &mut _| who.put(out, who.tid, addresses.symbols.tasks());
        self.recent.put(out, who, render);
        self.clock.put(out, columns, sample.time)?;
        if columns.has(ScriptField::Period) {
            let start = out.len();
            put::decimal(out, sample.period, 1);
            put::align_right(out, start, 10);
            out.push(b' ');
        }
        out.extend_from_slice(&style.label);
        if columns.has(ScriptField::Trace)
            && let Some(printer) = &style.printer
        {
            printer.print(sample.raw, addresses, out);
        }
        if columns.has(ScriptField::Addr) {
            addresses.put_data(out, sample, columns);
        }
        if columns.has_memory() {
            addresses.memory.put(out, sample, columns);
        }
        if columns.has(ScriptField::Ip) {
            addresses.put_code(out, sample, style);
        }
        if columns.has_branches() {
            branch_memory::put_branches(out, sample, columns, &mut addresses.symbols);
        }
        out.push(b'\n');
        Ok(())
    }

    fn put_side_band(&mut self, record: &Record) -> Result<()> {
        self.addresses.symbols.observe(record);
        self.recent.forget();
        if let Record::NextFile(file) = record {
            self.clock.wall = file.metadata.clock.or(self.clock.wall);
        }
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
        who.put(out, note.tid, self.addresses.symbols.tasks());
        self.clock.put(out, who.columns, note.origin.time)?;
        Ok(writeln!(out, "PERF_RECORD_{}{}", note.kind, note.detail)?)
    }
}
