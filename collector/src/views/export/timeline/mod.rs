//! The timeline: a Perfetto trace, written as the recording is read.
//!
//! It holds back one switch for each CPU and one system call for each thread, and nothing else.

mod cpus;
mod events;
mod gaps;
mod perfetto;
mod proto;
mod threads;

use std::io::Write;

use anyhow::Result;
use rustc_hash::FxHashMap;
use syscalls::Sysno;

use super::options::{ExportOptions, deliver};
use crate::perfdata::attr::sample;
use crate::perfdata::{EventDesc, Lost, LostKind, Reader, Record, Sample};
use crate::profile::{RecordSink, SampleSelection, feed};
use crate::symbols::{CodeLocation, Symbolizer};
use crate::text::printable;
use cpus::CpuTracks;
use events::{TimelineEvent, TimelineRole};
use gaps::LossIntervals;
use perfetto::{ArgumentValue, EventArguments, PerfettoTrace};
use threads::{SyscallId, ThreadEvent, ThreadTracks};

const BATCH_BYTES: usize = 1 << 16;
/// No architecture numbers its system calls beyond this, so the rest share one name.
const MAX_CALL: i64 = 4096;

pub fn write(reader: &mut Reader, options: &ExportOptions) -> Result<()> {
    deliver(options, |out| {
        let mut timeline = Timeline::new(out, reader, options);
        feed(reader, &mut timeline)?;
        timeline.finish();
        timeline.write_from(0)
    })
}

struct Timeline<'a> {
    out: &'a mut dyn Write,
    only: SampleSelection,
    trace: PerfettoTrace,
    symbols: Symbolizer,
    events: FxHashMap<usize, TimelineEvent>,
    cpus: CpuTracks,
    gaps: LossIntervals,
    threads: ThreadTracks,
    /// How many times events were lost so far.
    losses: u64,
    stack: Vec<CodeLocation>,
    raw_spans: bool,
    /// Whether the recording's system call numbers are those of this machine.
    native: bool,
    is_empty: bool,
}

impl RecordSink for Timeline<'_> {
    fn sample(&mut self, sample: &Sample) -> Result<()> {
        self.add_sample(sample);
        self.write_from(BATCH_BYTES)
    }

    /// A thread has samples after its exit record, so its track lasts until its id is used again.
    fn side_band(&mut self, record: &Record) -> Result<()> {
        self.symbols.observe(record);
        if let Record::Fork(task) = record {
            self.threads.end(&mut self.trace, task.tid);
        }
        self.write_from(BATCH_BYTES)
    }

    fn lost(&mut self, lost: Lost, events: &[EventDesc]) -> Result<()> {
        self.add_loss(&lost, events.get(lost.event.unwrap_or(0)));
        self.write_from(BATCH_BYTES)
    }
}

impl<'a> Timeline<'a> {
    fn new(out: &'a mut dyn Write, reader: &Reader, options: &ExportOptions) -> Self {
        let only = options.selection();
        let taken = reader.events().iter().filter(|it| only.takes_event(it));
        let mut formats = taken.filter_map(|event| event.format.as_ref());
        let raw_spans = !formats.any(|format| format.system == "syscalls");
        Self {
            out,
            only,
            trace: PerfettoTrace::new(),
            symbols: Symbolizer::new(options.symbols.clone(), reader.metadata()),
            events: FxHashMap::default(),
            cpus: CpuTracks::default(),
            gaps: LossIntervals::default(),
            threads: ThreadTracks::default(),
            losses: 0,
            stack: Vec::new(),
            raw_spans,
            native: reader.metadata().arch == std::env::consts::ARCH,
            is_empty: true,
        }
    }

    /// Writes the packets out, if they hold `least` bytes or more.
    fn write_from(&mut self, least: usize) -> Result<()> {
        if self.trace.packets.0.len() >= least {
            self.out.write_all(&self.trace.packets.0)?;
            self.trace.packets.0.clear();
        }
        Ok(())
    }

    fn add_sample(&mut self, sample: &Sample) {
        if !self.only.takes_time(sample.time) {
            return;
        }
        self.gaps.saw(sample.cpu, sample.time);
        if !self.only.takes_event(sample.desc) {
            return;
        }
        self.is_empty = false;
        let (trace, symbols) = (&mut self.trace, &mut self.symbols);
        let event = self.events.entry(sample.event);
        let event = event.or_insert_with(|| TimelineEvent::new(sample.desc, self.raw_spans, trace));
        let name = symbols.tasks().name(sample.tid);
        let thread = self.threads.of(trace, sample, &name);
        let has_stack = !sample.callchain.is_empty() || !sample.stack.is_empty();
        if let (TimelineRole::Switch, Some(cpu)) = (&event.role, sample.cpu)
            && let Some(switch) = event.switch(sample)
        {
            self.cpus.switch(trace, cpu, sample.tid, switch);
            // A switch is an instant too if it can show where its task stopped.
            if !has_stack {
                return;
            }
        }

        let mut arguments = EventArguments::default();
        event.add_fields(sample.raw, &mut arguments);
        if sample.period != 1 {
            arguments.add(trace.key("period"), ArgumentValue::Unsigned(sample.period));
        }
        if has_stack || !event.has_fields() {
            symbols.stack(sample, &mut self.stack);
            arguments.add(
                trace.key("stack"),
                ArgumentValue::Text(&describe(&self.stack, symbols)),
            );
        }
        let mut mark = ThreadEvent {
            time: sample.time,
            label: event.label,
            arguments,
            losses: self.losses,
        };
        if let TimelineRole::Span {
            track_name,
            unfinished_label,
        } = &event.role
            && let Some(duration) = event.integer("duration", sample.raw)
        {
            if event.integer("unfinished", sample.raw) == Some(1) {
                mark.label = *unfinished_label;
            }
            let start = sample.time.saturating_sub(duration.cast_unsigned());
            return thread.span(trace, track_name, start, &mark);
        }
        let (TimelineRole::Enter(callee) | TimelineRole::Exit(callee)) = &event.role else {
            return thread.instant(trace, &mark);
        };
        let numbered = || call(event.integer("id", sample.raw), self.native, trace);
        let call = callee.unwrap_or_else(numbered);
        match event.role {
            TimelineRole::Enter(_) => thread.enter(trace, call, mark),
            _ => thread.exit(trace, call, mark),
        }
    }

    fn add_loss(&mut self, lost: &Lost, event: Option<&EventDesc>) {
        let is_new = matches!(lost.kind, LostKind::Records | LostKind::Samples);
        if !is_new || lost.count == 0 || !self.only.takes_time(lost.origin.time) {
            return;
        }
        let mut arguments = EventArguments::default();
        arguments.add(self.trace.key("count"), ArgumentValue::Unsigned(lost.count));
        if let Some(event) = event.filter(|_| lost.kind == LostKind::Samples) {
            arguments.add(
                self.trace.key("event"),
                ArgumentValue::Text(&printable(event.name.as_bytes())),
            );
        }
        self.losses += 1;
        let has_cpu = event.is_some_and(|event| event.attr.sample_type & sample::CPU != 0);
        let cpu = has_cpu.then_some(lost.origin.cpu);
        self.cpus.end_slices(&mut self.trace, cpu);
        self.gaps
            .mark(&mut self.trace, cpu, &lost.origin, &arguments);
    }

    fn finish(&mut self) {
        self.threads.finish(&mut self.trace);
        self.cpus.end_slices(&mut self.trace, None);
        if self.is_empty {
            log::warn!("the timeline has no samples");
        }
        if self.cpus.drawn == 0 && self.cpus.undrawn > 1 {
            log::warn!(
                "the CPU tracks are blank: tasks were recorded leaving a CPU but not entering it; perf records both with -a"
            );
        }
    }
}

fn call(number: Option<i64>, native: bool, trace: &mut PerfettoTrace) -> SyscallId {
    let number = number.filter(|number| (0..MAX_CALL).contains(number));
    let known = number
        .filter(|_| native)
        .and_then(|number| Sysno::new(number as usize));
    SyscallId(match (known, number) {
        (Some(known), _) => trace.label(known.name()),
        (_, Some(number)) => trace.label(&format!("syscall {number}")),
        _ => trace.label("syscall"),
    })
}

/// One frame a line, leaf first.
fn describe(stack: &[CodeLocation], symbols: &Symbolizer) -> String {
    let frames = stack.iter().map(|at| match at.symbol {
        Some(id) => symbols.symbol(id).name.to_owned(),
        None => format!("{}+{:#x}", symbols.module(at.module).name(), at.offset),
    });
    frames.collect::<Vec<_>>().join("\n")
}
