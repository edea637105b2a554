//! Sorts a profile's stacks into tables: one for each event, or for each group of events.

use std::cmp::{Ordering, Reverse};

use rustc_hash::FxHashMap;

use super::graph::{GraphPrinter, StackOrder, WeightedPath};
use super::input::{DrawnStack, ReportInput};
use super::{OutputStyle, ReportOptions};
use crate::perfdata::EventDesc;
use crate::profile::{FrameId, KeyValueId, SortKey, Stack, Weight, groups, is_span, percent};
use crate::text::printable;

pub struct ReportTable<'a> {
    pub title: String,
    /// The event of each column of figures, and its total.
    pub events: Vec<(usize, Weight)>,
    /// Whether the events are spans, so that periods are nanoseconds.
    pub of_spans: bool,
    /// The indices of the sort keys that these events have values for.
    pub shown: Vec<usize>,
    pub rows: Vec<ReportRow<'a>>,
}

#[derive(Default)]
pub struct ReportRow<'a> {
    /// One for each sort key.
    pub cells: Box<[KeyValueId]>,
    /// For each event, the samples taken here.
    pub own: Vec<Weight>,
    /// For each event, the period of the samples with this row anywhere in their stack.
    pub children: Vec<u64>,
    /// How many of the spans counted in `children` had not ended.
    pub unfinished: u64,
    /// How many of its branches were mispredicted.
    pub mispredicted: u64,
    /// The first event's stacks, from this row on.
    pub paths: Vec<WeightedPath<'a>>,
    /// The stack last counted. One that recurses through this row counts once.
    last: Option<&'a DrawnStack<'a>>,
}

impl ReportTable<'_> {
    pub fn graphs<'a>(
        &self,
        input: &'a ReportInput<'a>,
        options: &ReportOptions,
    ) -> GraphPrinter<'a> {
        GraphPrinter {
            options: options.graph,
            cells: &input.profile.values,
            total: self.events[0].1.period,
            led_by_symbol: input.keys.first() == Some(&SortKey::Symbol),
        }
    }
}

/// The tables that have samples, and a value for some sort key. JSON has every table and key, so
/// that their positions do not depend on the keys.
pub fn tables<'a>(
    input: &'a ReportInput<'a>,
    events: &[EventDesc],
    options: &ReportOptions,
) -> Vec<ReportTable<'a>> {
    let mut by_event = vec![Vec::new(); events.len()];
    for stack in &input.stacks {
        by_event[stack.0.event].push(stack);
    }
    let table = |(title, members): (String, Vec<usize>)| {
        let sampled = members
            .iter()
            .filter(|&&e| input.profile.total(e).samples > 0);
        let has_value = |&key: &usize| {
            options.style == OutputStyle::Json
                || (sampled.clone()).any(|&event| !input.profile.lacks(event, &input.keys[key]))
        };
        sampled.clone().next()?;
        let shown: Vec<usize> = (0..input.keys.len()).filter(has_value).collect();
        if shown.is_empty() && !input.keys.is_empty() {
            return None;
        }
        let of_spans = members.iter().all(|&event| is_span(&events[event]));
        let by_default =
            options.sort.is_empty() && options.dsos.is_empty() && options.functions.is_empty();
        let mut rows = TableBuilder::new(input, members.len(), of_spans && by_default);
        for (column, &event) in members.iter().enumerate() {
            by_event[event]
                .iter()
                .for_each(|stack| rows.add(column, stack));
        }
        let events: Vec<_> = members
            .iter()
            .map(|&e| (e, input.profile.total(e)))
            .collect();
        Some(ReportTable {
            title: printable(title.as_bytes()).into_owned(),
            of_spans,
            shown,
            rows: rows.sorted(&events, options),
            events,
        })
    };
    let groups = groups(events, options.group);
    groups.into_iter().filter_map(table).collect()
}

struct TableBuilder<'a> {
    input: &'a ReportInput<'a>,
    columns: usize,
    /// Whether a sample in user space gives its kernel frames no rows. Every wait passes through
    /// `schedule` and the entry code, which would head the table.
    user_rows: bool,
    rows: Vec<ReportRow<'a>>,
    index: FxHashMap<Box<[KeyValueId]>, usize>,
    key: Vec<KeyValueId>,
}

impl<'a> TableBuilder<'a> {
    fn new(input: &'a ReportInput<'a>, columns: usize, user_rows: bool) -> Self {
        Self {
            input,
            columns,
            user_rows,
            rows: Vec::new(),
            index: FxHashMap::default(),
            key: Vec::new(),
        }
    }

    fn add(&mut self, column: usize, drawn: &'a DrawnStack<'a>) {
        let (stack, _) = drawn;
        if let Some(row) = self.charge(column, drawn, stack.leaf, 0) {
            row.own[column] += stack.weight;
        }
        if let Some(leaf) = stack.leaf.filter(|_| self.input.children) {
            let frames = &self.input.frames;
            let in_user = |frame: &FrameId| !frames[*frame as usize].kernel;
            // A kernel thread has no user frames.
            let user_only = self.user_rows && in_user(&leaf) && stack.frames.iter().any(in_user);
            for (depth, frame) in self.input.order.of(stack.frames).enumerate() {
                if !user_only || in_user(&frame) {
                    self.charge(column, drawn, Some(frame), depth);
                }
            }
        }
    }

    /// Charges a stack to the row of `frame`, unless that is filtered out or was charged already.
    fn charge(
        &mut self,
        column: usize,
        drawn: &'a DrawnStack<'a>,
        frame: Option<FrameId>,
        depth: usize,
    ) -> Option<&mut ReportRow<'a>> {
        let (stack, functions) = drawn;
        let row = self.row(stack, frame)?;
        if (row.last.replace(drawn)).is_some_and(|last| std::ptr::eq(last, drawn)) {
            return None;
        }
        let Weight { period, samples } = stack.weight;
        row.children[column] = row.children[column].saturating_add(period);
        if stack.unfinished {
            row.unfinished += samples;
        }
        if stack.mispredicted {
            row.mispredicted += samples;
        }
        if column == 0 && !functions.is_empty() {
            row.paths.push(WeightedPath {
                frames: &functions[depth..],
                period,
                samples,
            });
        }
        Some(row)
    }

    fn row(&mut self, stack: &Stack, frame: Option<FrameId>) -> Option<&mut ReportRow<'a>> {
        let frame = frame.map(|id| &self.input.frames[id as usize]);
        if frame.is_some_and(|frame| !frame.admitted) {
            return None;
        }
        let mut labels = self.input.labels(stack);
        let cell = |key| {
            frame
                .and_then(|frame| frame.get(key))
                .or_else(|| labels.next())
        };
        self.key.clear();
        self.key.extend(self.input.keys.iter().filter_map(cell));
        let index = self.index.get(&self.key[..]).copied().unwrap_or_else(|| {
            self.index.insert(self.key[..].into(), self.rows.len());
            self.rows.push(ReportRow {
                cells: self.key[..].into(),
                own: vec![Weight::default(); self.columns],
                children: vec![0; self.columns],
                ..ReportRow::default()
            });
            self.rows.len() - 1
        });
        Some(&mut self.rows[index])
    }

    fn sorted(self, totals: &[(usize, Weight)], options: &ReportOptions) -> Vec<ReportRow<'a>> {
        let (input, mut rows) = (self.input, self.rows);
        rows.retain(|row| {
            let mut shares = row.children.iter().zip(totals);
            shares
                .any(|(&period, (_, total))| percent(period, total.period) >= options.percent_limit)
        });
        // Of two rows as heavy, the caller comes first. Which has the longer paths depends on
        // the end that they are drawn from.
        let sign = match options.graph.order {
            _ if !input.children => 0,
            Some(StackOrder::Callee) => 1,
            _ => -1,
        };
        let height = |row: &ReportRow| {
            let longest = row.paths.iter().map(|path| path.frames.len()).max();
            sign * longest.unwrap_or(0) as isize
        };
        let mut rows: Vec<(isize, ReportRow)> =
            rows.into_iter().map(|row| (height(&row), row)).collect();
        let values = |row: &'_ ReportRow, key: usize| &input.profile.values[row.cells[key]];
        rows.sort_unstable_by(|(height_a, a), (height_b, b)| {
            let own = |row: &ReportRow| Reverse(row.own[0].period);
            let by_key = (0..a.cells.len()).map(|key| values(a, key).cmp(values(b, key)));
            (b.children.cmp(&a.children))
                .then(height_a.cmp(height_b))
                .then(own(a).cmp(&own(b)))
                .then_with(|| by_key.fold(Ordering::Equal, Ordering::then))
        });
        rows.into_iter().map(|(_, row)| row).collect()
    }
}
