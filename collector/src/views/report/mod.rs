//! `report`: which tasks, functions and stacks a recording's events fell in.
//!
//! `collect` reduces the samples to distinct stacks, `rows` sorts those into tables, and `text`
//! and `json` print the tables.

mod collect;
mod columns;
mod fields;
mod graph;
mod header;
mod json;
mod keys;
mod recent;
mod rows;
mod sites;
mod text;

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

pub use columns::ReportColumns;
pub use graph::{GraphOptions, StackOrder};
pub use keys::SortKey;
pub(super) use {collect::Weight, rows::groups};

use super::window::TimeWindow;
use crate::host::cpus::CpuSet;
use crate::perfdata::attr::{kind, sample};
use crate::perfdata::{EventDesc, Reader};
use crate::symbols;
use crate::text::harmless_json;

#[derive(Clone, Debug, Default)]
pub struct ReportOptions {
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
    pub time: Option<TimeWindow>,
    pub cpus: Option<CpuSet>,
    /// Samples in no known function do not count.
    pub hide_unresolved: bool,
    pub only: RowFilter,
    /// Rows below this percentage are left out.
    pub percent_limit: f64,
    pub show_samples: bool,
    pub show_period: bool,
    pub header: HeaderMode,
    pub style: OutputStyle,
    pub symbols: symbols::SymbolOptions,
}

/// The names that a row may have; an empty list admits all. Percentages stay those of the whole.
#[derive(Clone, Debug, Default)]
pub struct RowFilter {
    pub pids: Vec<i32>,
    pub tids: Vec<i32>,
    pub comms: Vec<String>,
    pub dsos: Vec<String>,
    pub symbols: Vec<String>,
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
    let keys = sort_keys(options, reader.events());
    fields::check(&keys, reader.events())?;
    let profile = collect::read(&mut reader, keys, options)?;
    let tables = rows::tables(&profile, reader.events(), options);
    warn_of_gaps(&reader, &profile, &tables, options);
    let printed = match options.style {
        OutputStyle::Json => json::print(out, &reader, &profile, &tables, options),
        _ => text::print(out, &reader, &profile, &tables, options),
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

/// Whether `event` is there only to carry names and mappings.
fn is_dummy(event: &EventDesc) -> bool {
    const DUMMY: u64 = 9;
    event.attr.kind == kind::SOFTWARE && event.attr.config == DUMMY
}

fn has_stacks(event: &EventDesc) -> bool {
    event.attr.sample_type & (sample::CALLCHAIN | sample::STACK_USER) != 0
}

fn sort_keys(options: &ReportOptions, events: &[EventDesc]) -> Vec<SortKey> {
    let mut events = events.iter().filter(|event| !is_dummy(event));
    let mut keys = match &options.sort[..] {
        [] if options.columns.replace => Vec::new(),
        [] if events.all(|event| event.format.is_some()) => vec![SortKey::Trace],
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
    profile: &collect::Profile,
    tables: &[rows::ReportTable],
    options: &ReportOptions,
) {
    let lost = reader.losses().total();
    if lost > 0 {
        log::warn!("{lost} events were lost while recording; the percentages are of the rest");
    }
    if tables.is_empty() && profile.totals.iter().any(|total| total.samples > 0) {
        log::warn!("no event that has samples has the fields to sort by");
    } else if tables.is_empty() {
        match options.time.is_some() || options.cpus.is_some() {
            _ if options.hide_unresolved => log::warn!("no sample in view has a named function"),
            true => log::warn!("no sample is within --time and --cpu"),
            false => log::warn!("the recording has no samples"),
        }
    } else if tables.iter().all(|table| table.rows.is_empty()) {
        log::warn!(
            "no row passes --pid, --tid, --comms, --dsos, --symbols and --percent-limit; names \
             must be whole, as a report without these flags shows them"
        );
    }
    let by_cpu = options.cpus.is_some() || profile.keys.contains(&SortKey::Cpu);
    let mut events = reader.events().iter();
    if by_cpu && events.any(|event| event.attr.sample_type & sample::CPU == 0) {
        log::warn!("the samples do not name their CPU; perf records it with --sample-cpu");
    }
}

pub(super) fn percent(part: u64, whole: u64) -> f64 {
    match whole {
        0 => 0.0,
        _ => 100.0 * part as f64 / whole as f64,
    }
}
