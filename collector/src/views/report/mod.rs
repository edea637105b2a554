//! `report`: which tasks, functions and stacks a recording's events fell in.
//!
//! `input` asks for a profile, `rows` sorts its stacks into tables, and `text` and `json` print them.

mod columns;
mod graph;
mod header;
mod input;
mod json;
mod modes;
mod rows;
mod text;

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

pub use crate::profile::SortKey;
pub(super) use columns::FigureColumn;
pub use columns::ReportColumns;
pub use graph::{GraphOptions, StackOrder};
pub(super) use input::{FrameValues, ReportInput, profile_options};
pub(super) use rows::{ReportRow, ReportTable, tables};
pub(super) use text::{duration, print_table};

use crate::perfdata::attr::sample;
use crate::perfdata::{EventDesc, Reader};
use crate::profile::{
    Profile, ProfileUnit, SampleSelection, check_keys, has_stacks, is_dummy, is_span,
};
use crate::symbols;
use crate::text::harmless_json;

#[derive(Clone, Debug, Default)]
pub struct ReportOptions {
    pub unit: ProfileUnit,
    /// Empty for perf's default.
    pub sort: Vec<SortKey>,
    pub columns: ReportColumns,
    /// `Some(true)` also joins events that were not recorded as a group.
    pub group: Option<bool>,
    pub no_children: bool,
    pub graph: GraphOptions,
    /// By default only unwound stacks show inlined calls, as in perf.
    pub inline: Option<bool>,
    pub max_stack: Option<usize>,
    /// Samples in no known function do not count.
    pub hide_unresolved: bool,
    /// Its lists of tasks, like the next two, leave the percentages those of the whole.
    pub only: SampleSelection,
    pub dsos: Vec<String>,
    pub functions: Vec<String>,
    /// Rows below this percentage are left out.
    pub percent_limit: f64,
    pub show_samples: bool,
    pub show_period: bool,
    pub header: HeaderMode,
    pub style: OutputStyle,
    pub symbols: symbols::SymbolOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeaderMode {
    #[default]
    Without,
    With,
    Alone,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputStyle {
    #[default]
    Plain,
    Coloured,
    Json,
}

/// Reads the whole recording and prints its report.
pub fn print(mut reader: Reader, out: &mut impl Write, options: &ReportOptions) -> Result<()> {
    if options.header == HeaderMode::Alone {
        let printed = match options.style {
            OutputStyle::Json => writeln!(
                out,
                "{}",
                harmless_json(format!("{:#}", header::json(&reader)))
            ),
            _ => header::text(out, &reader),
        };
        return finish(printed, out);
    }
    let options = &options.for_events(reader.events())?;
    let keys = sort_keys(options, reader.events());
    check_keys(&keys, reader.events())?;
    let stacks = reader.events().iter().any(has_stacks);
    let mut profile = Profile::read(&mut reader, input::profile_options(&keys, stacks, options))?;
    let input = ReportInput::new(&mut profile, keys, stacks && !options.no_children, options);
    let tables = rows::tables(&input, reader.events(), options);
    warn_of_gaps(&reader, &input, &tables, options);
    let printed = match options.style {
        OutputStyle::Json => json::print(out, &reader, &input, &tables, options),
        _ => text::print(out, &reader, &input, &tables, options),
    };
    finish(printed, out)
}

/// A reader that has seen enough, such as `head`, is no error.
pub(super) fn finish(printed: io::Result<()>, out: &mut impl Write) -> Result<()> {
    match printed.and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the report"),
    }
}

pub(super) fn sort_keys(options: &ReportOptions, events: &[EventDesc]) -> Vec<SortKey> {
    let mut events = events.iter().filter(|event| !is_dummy(event));
    let all_tracepoints = events.clone().all(|event| event.format.is_some());
    let mut keys = match &options.sort[..] {
        [] if options.columns.replace => Vec::new(),
        // Each span prints a line of its own, since that has its duration.
        [] if all_tracepoints && events.any(is_span) => vec![SortKey::Comm, SortKey::Symbol],
        [] if all_tracepoints => vec![SortKey::Trace],
        [] => vec![SortKey::Comm, SortKey::Dso, SortKey::Symbol],
        chosen => chosen.to_vec(),
    };
    for key in options.columns.keys() {
        if !keys.contains(key) {
            keys.push(key.clone());
        }
    }
    keys
}

fn warn_of_gaps(
    reader: &Reader,
    input: &ReportInput,
    tables: &[rows::ReportTable],
    options: &ReportOptions,
) {
    let lost = reader.losses().total();
    if lost > 0 {
        log::warn!("{lost} events were lost while recording; the percentages are of the rest");
    }
    if let Some(warning) = input.profile.broken_stacks.warning() {
        log::warn!("{warning}");
    }
    if tables.is_empty() && !input.profile.is_empty() {
        log::warn!("no event that has samples has the fields to sort by");
    } else if tables.is_empty() {
        match options.hide_unresolved {
            true => log::warn!("no sample in view has a named function"),
            false => log::warn!("{}", options.only.why_empty()),
        }
    } else if tables.iter().all(|table| table.rows.is_empty()) {
        log::warn!(
            "no row passes --pid, --tid, --comms, --dsos, --symbols and --percent-limit; names \
             must be whole, as a report without these flags shows them"
        );
    }
    let by_cpu = options.only.cpus.is_some() || input.keys.contains(&SortKey::Cpu);
    let mut events = reader.events().iter();
    if by_cpu && events.any(|event| event.attr.sample_type & sample::CPU == 0) {
        log::warn!("the samples do not name their CPU; perf records it with --sample-cpu");
    }
}
