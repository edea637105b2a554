//! What is worked out once for each event, when its first sample comes.

use anyhow::Result;

use super::ScriptOptions;
use super::columns::{ScriptField, ScriptFields};
use crate::perfdata::EventDesc;
use crate::perfdata::attr::{kind, sample};
use crate::profile::is_dummy;
use crate::text::printable;
use crate::tracefmt::{Format, TracepointPrinter, put};
use crate::views::syscalls::CallPrinter;

/// Names are not padded beyond this, or one long name would widen every line.
const MAX_NAME_WIDTH: usize = 256;

/// How the samples of one event are printed.
pub struct EventStyle {
    pub columns: ScriptFields,
    /// What starts the event's part of a line: its padded name, or its JSON up to the time.
    pub label: Vec<u8>,
    pub printer: Option<TracepointPrinter>,
    /// For a system call, if those are printed as calls.
    pub call: Option<CallPrinter>,
    /// Whether a stack follows the line.
    pub stacks: bool,
    /// Whether that stack shows inlined calls.
    pub inline: bool,
}

pub struct EventStyles {
    by_event: Vec<Option<EventStyle>>,
    /// The longest name so far. Events that a stream adds later can only widen the column.
    name_width: usize,
    /// The fields of branches and memory that some event has. Others, such as tracepoints, go without.
    optional: u64,
}

impl EventStyles {
    /// Refuses at once the fields that some event cannot give.
    pub fn new(events: &[EventDesc], options: &ScriptOptions) -> Result<Self> {
        let sampled = events.iter().filter(|event| !is_dummy(event));
        let recorded = (sampled.clone()).fold(0, |bits, event| bits | event.attr.sample_type);
        let optional = recorded & (sample::BRANCH_STACK | sample::MEMORY);
        for event in sampled {
            ScriptFields::choose(event, &options.fields, optional)?;
        }
        let widths = events.iter().map(|event| event.name.len());
        Ok(Self {
            by_event: Vec::new(),
            name_width: widths.max().unwrap_or(0),
            optional,
        })
    }

    #[inline]
    pub fn of(
        &mut self,
        index: usize,
        event: &EventDesc,
        options: &ScriptOptions,
    ) -> Result<&EventStyle> {
        if self.by_event.len() <= index {
            self.by_event.resize_with(index + 1, || None);
        }
        Ok(match &mut self.by_event[index] {
            Some(style) => style,
            slot => {
                self.name_width = self.name_width.max(event.name.len());
                let width = self.name_width.min(MAX_NAME_WIDTH);
                let columns = ScriptFields::choose(event, &options.fields, self.optional)?;
                slot.insert(EventStyle::new(event, columns, width, options))
            }
        })
    }
}

impl EventStyle {
    #[cold]
    fn new(
        event: &EventDesc,
        columns: ScriptFields,
        name_width: usize,
        options: &ScriptOptions,
    ) -> Self {
        let mut label = Vec::new();
        if options.json {
            label.extend(b"{\"event\":");
            put::json_string(&mut label, event.name.as_bytes());
            label.extend(b",\"time_ns\":");
        } else if columns.has(ScriptField::Event) {
            put::text(&mut label, event.name.as_bytes());
            put::align_right(&mut label, 0, name_width);
            label.extend(b": ");
        }
        let samples = |what| event.attr.sample_type & what != 0;
        let format = format(event);
        Self {
            columns,
            label,
            printer: format.as_ref().map(TracepointPrinter::new),
            call: options
                .calls
                .and(format.as_ref())
                .and_then(CallPrinter::new),
            stacks: samples(sample::CALLCHAIN) && columns.has(ScriptField::Ip) && options.stacks,
            inline: options.inline.unwrap_or(samples(sample::STACK_USER)),
        }
    }
}

fn format(event: &EventDesc) -> Option<Format> {
    let name = printable(event.name.as_bytes());
    let Some(format) = &event.format else {
        if event.attr.kind == kind::TRACEPOINT {
            log::warn!("the recording has no format for {name}, so its fields are not shown");
        }
        return None;
    };
    Format::parse(&format.system, &format.text)
        .inspect_err(|error| log::warn!("the fields of {name} are not shown: {error:#}"))
        .ok()
}
