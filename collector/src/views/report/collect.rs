//! Reduces the samples to distinct stacks, so that memory does not follow their number.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::fields::{self, Lines};
use super::graph::{GraphKind, StackOrder};
use super::keys::{Cell, CellId, Cells, SortKey};
use super::recent::{Recent, Spot};
use super::sites::{Site, Sites, admits};
use super::{ReportOptions, RowFilter, has_stacks};
use crate::perfdata::{EventDesc, Reader, Record, Sample};
use crate::symbols::{CodeLocation, Symbolizer};
use crate::tracefmt::{Field, TracepointPrinter};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub period: u64,
    pub samples: u64,
}

impl std::ops::AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.period = self.period.saturating_add(other.period);
        self.samples += other.samples;
    }
}

/// Samples that differ in nothing that the report shows.
pub struct Stack {
    pub event: usize,
    /// The values of the keys that are not of code, in their order.
    pub context: Box<[CellId]>,
    /// Where the samples were taken, if the report needs to know.
    pub site: Option<u32>,
    /// The frames, in the order that the graph is drawn.
    pub sites: Box<[u32]>,
    pub functions: Box<[CellId]>,
    pub weight: Weight,
}

pub struct Profile {
    pub keys: Vec<SortKey>,
    /// Whether a function is also charged with what it called.
    pub children: bool,
    pub cells: Cells,
    pub sites: Vec<Site>,
    pub stacks: Vec<Stack>,
    /// For each event, with the samples of the tasks that `--comms` leaves out.
    pub totals: Vec<Weight>,
    /// For each event, the keys that it has no value for.
    pub absent: Vec<Vec<SortKey>>,
    /// Why modules have no symbols.
    pub problems: Vec<String>,
}

/// How to get one event's value for a key that is not of code.
enum Source {
    Comm,
    Tid,
    Tgid,
    Cpu,
    Field(Field),
    Trace(Box<TracepointPrinter>),
    Absent,
}

impl Source {
    fn of(key: &SortKey, event: &EventDesc) -> Option<Self> {
        let format = || fields::format_of(event);
        let source = match key {
            SortKey::Dso | SortKey::Symbol | SortKey::SrcLine | SortKey::SrcFile => return None,
            SortKey::Comm => Some(Self::Comm),
            SortKey::Pid => Some(Self::Tid),
            SortKey::Tgid => Some(Self::Tgid),
            SortKey::Cpu => Some(Self::Cpu),
            SortKey::Trace => {
                format().map(|format| Self::Trace(TracepointPrinter::new(&format).into()))
            }
            SortKey::Field(name) => format()
                .and_then(|format| fields::find(name, &format).cloned())
                .map(Self::Field),
        };
        Some(source.unwrap_or(Self::Absent))
    }
}

#[derive(Default)]
struct Event {
    /// Filled at the first sample: a wildcard's recording has many events with none.
    sources: Vec<Source>,
    /// The report shows neither its call chains nor its fields, so a [`Spot`] decides the row.
    plain: bool,
    total: Weight,
}

struct Collector<'a> {
    options: &'a ReportOptions,
    keys: &'a [SortKey],
    with_site: bool,
    with_stack: bool,
    symbols: Symbolizer,
    cells: Cells,
    sites: Sites<'a>,
    lines: Lines,
    events: Vec<Event>,
    /// The index in `weights`, by the event, the context, the site and the frames.
    stacks: FxHashMap<Box<[u32]>, usize>,
    weights: Vec<Weight>,
    recent: Recent,
    key: Vec<u32>,
    frames: Vec<CodeLocation>,
}

pub fn read(reader: &mut Reader, keys: Vec<SortKey>, options: &ReportOptions) -> Result<Profile> {
    let stacks = reader.events().iter().any(has_stacks);
    let children = stacks && !options.no_children;
    let restricted = !(options.only.dsos.is_empty() && options.only.symbols.is_empty());
    let mut collector = Collector {
        options,
        keys: &keys,
        with_site: restricted || keys.iter().any(SortKey::is_of_code),
        with_stack: children || stacks && options.graph.shape != GraphKind::None,
        symbols: Symbolizer::new(options.symbols.clone(), reader.metadata()),
        cells: Cells::default(),
        sites: Sites::new(&keys, &options.only),
        lines: Lines::new(&reader.metadata().tracing.printk_formats),
        events: Vec::new(),
        stacks: FxHashMap::default(),
        weights: Vec::new(),
        recent: Recent::new(),
        key: Vec::new(),
        frames: Vec::new(),
    };
    while let Some(record) = reader.next_record()? {
        match &record {
            Record::Sample(sample) => collector.add(sample),
            other => {
                collector.symbols.observe(other);
                collector.recent.forget();
            }
        }
    }
    Ok(collector.finish(reader.events().len(), children))
}

impl Collector<'_> {
    fn is_in_view(&self, sample: &Sample) -> bool {
        let ReportOptions { time, cpus, .. } = self.options;
        (time.as_ref()).is_none_or(|window| window.contains(sample.time))
            && (cpus.as_ref()).is_none_or(|cpus| sample.cpu.is_some_and(|cpu| cpus.contains(cpu)))
    }

    #[inline]
    fn add(&mut self, sample: &Sample) {
        if !self.is_in_view(sample)
            || self.options.hide_unresolved && self.symbols.sample(sample).symbol.is_none()
        {
            return;
        }
        let weight = Weight {
            period: sample.period,
            samples: 1,
        };
        self.count(sample, weight);
        let spot = self.events[sample.event].plain.then(|| Spot::of(sample));
        if let Some(stack) = spot.and_then(|spot| self.recent.get(&spot)) {
            self.weights[stack] += weight;
        } else if let Some(stack) = self.stack_of(sample) {
            self.weights[stack] += weight;
            if let Some(spot) = spot {
                self.recent.remember(spot, stack);
            }
        }
    }

    /// The stack that `sample` belongs to, unless its task is left out.
    fn stack_of(&mut self, sample: &Sample) -> Option<usize> {
        let RowFilter {
            pids, tids, comms, ..
        } = &self.options.only;
        let omits = |ids: &[i32], id| !ids.is_empty() && !ids.contains(&id);
        if omits(pids, sample.pid)
            || omits(tids, sample.tid)
            || !comms.is_empty() && !admits(comms, &self.symbols.tasks().name(sample.tid))
        {
            return None;
        }
        self.key.clear();
        self.key.push(sample.event as u32);
        self.push_context(sample);
        self.push_code(sample);
        self.stacks.get(&self.key[..]).copied().or_else(|| {
            let stack = self.weights.len();
            self.weights.push(Weight::default());
            self.stacks.insert(self.key[..].into(), stack);
            Some(stack)
        })
    }

    #[inline]
    fn count(&mut self, sample: &Sample, weight: Weight) {
        if self.events.len() <= sample.event {
            self.events.resize_with(sample.event + 1, Event::default);
        }
        let event = &mut self.events[sample.event];
        if event.total.samples == 0 {
            let sources = self
                .keys
                .iter()
                .filter_map(|key| Source::of(key, sample.desc));
            event.sources = sources.collect();
            let is_of_fields = |source: &_| matches!(source, Source::Field(_) | Source::Trace(_));
            event.plain = !(self.with_stack && has_stacks(sample.desc)
                || event.sources.iter().any(is_of_fields));
        }
        event.total += weight;
    }

    fn push_context(&mut self, sample: &Sample) {
        let cells = &mut self.cells;
        for source in &self.events[sample.event].sources {
            let tasks = self.symbols.tasks();
            let cell = match source {
                Source::Comm => match tasks.comm(sample.tid) {
                    Some(comm) => cells.text(comm),
                    None => cells.text(tasks.name(sample.tid).as_bytes()),
                },
                Source::Tid => cells.task(sample.tid, tasks.comm(sample.tid)),
                Source::Tgid => cells.task(sample.pid, tasks.comm(sample.pid)),
                Source::Cpu => cells.intern(sample.cpu.map_or(Cell::Absent, Cell::Cpu)),
                Source::Field(field) => fields::cell(field, sample.raw, cells),
                Source::Trace(printer) => {
                    cells.text(self.lines.print(printer, sample.raw, &mut self.symbols))
                }
                Source::Absent => cells.intern(Cell::Absent),
            };
            self.key.push(cell.0);
        }
    }

    fn push_code(&mut self, sample: &Sample) {
        let (symbols, cells) = (&mut self.symbols, &mut self.cells);
        if self.with_site {
            let at = symbols.sample(sample);
            self.key.push(self.sites.of(at, false, symbols, cells)[0]);
        }
        if self.with_stack && has_stacks(sample.desc) {
            symbols.stack(sample, &mut self.frames);
            let inline = self.options.inline.unwrap_or(!sample.stack.is_empty());
            let depth = self.options.max_stack.unwrap_or(usize::MAX);
            for &at in self.frames.iter().take(depth) {
                self.key.extend(self.sites.of(at, inline, symbols, cells));
            }
        }
    }

    fn finish(mut self, events: usize, children: bool) -> Profile {
        let usual = if children {
            StackOrder::Caller
        } else {
            StackOrder::Callee
        };
        let order = self.options.graph.order.unwrap_or(usual);
        let context_keys = || self.keys.iter().filter(|key| !key.is_of_code());
        let known = self.sites.list;
        let stack = |(key, index): (Box<[u32]>, usize)| {
            let (context, rest) = key[1..].split_at(context_keys().count());
            let (site, frames) = rest.split_at(self.with_site.into());
            let mut sites: Box<[u32]> = frames.into();
            if order == StackOrder::Caller {
                sites.reverse();
            }
            Stack {
                event: key[0] as usize,
                context: context.iter().copied().map(CellId).collect(),
                site: site.first().copied(),
                functions: sites
                    .iter()
                    .map(|&id| known[id as usize].function)
                    .collect(),
                sites,
                weight: self.weights[index],
            }
        };
        self.events.resize_with(events, Event::default);
        let absent = |event: &Event| {
            let keys = context_keys().zip(&event.sources);
            let keys = keys.filter(|(_, source)| matches!(source, Source::Absent));
            keys.map(|(key, _)| key.clone()).collect()
        };
        let modules = self.symbols.modules().map(|id| self.symbols.module(id));
        Profile {
            keys: self.keys.to_vec(),
            children,
            stacks: self.stacks.into_iter().map(stack).collect(),
            totals: self.events.iter().map(|event| event.total).collect(),
            absent: self.events.iter().map(absent).collect(),
            problems: modules
                .filter_map(|m| Some(m.problem()?.to_string()))
                .collect(),
            cells: self.cells,
            sites: known,
        }
    }
}
