//! Sorts a profile's stacks into tables: one for each event, or for each group of events.

use std::cmp::{Ordering, Reverse};

use rustc_hash::FxHashMap;

use super::collect::{Profile, Stack, Weight};
use super::graph::{GraphPrinter, StackOrder, WeightedPath};
use super::keys::{CellId, SortKey};
use super::{ReportOptions, is_dummy, percent};
use crate::perfdata::EventDesc;
use crate::text::printable;

/// Each row holds a figure for every column, so a larger group is shown one event at a time.
const MAX_COLUMNS: usize = 256;

pub struct ReportTable<'a> {
    pub title: String,
    /// The event of each column of figures, and its total.
    pub events: Vec<(usize, Weight)>,
    /// The indices of the sort keys that these events have values for.
    pub shown: Vec<usize>,
    pub rows: Vec<ReportRow<'a>>,
}

pub struct ReportRow<'a> {
    /// One for each sort key.
    pub cells: Box<[CellId]>,
    /// For each event, the samples taken here.
    pub own: Vec<Weight>,
    /// For each event, the period of the samples with this row anywhere in their stack.
    pub children: Vec<u64>,
    /// The first event's stacks, from this row on.
    pub paths: Vec<WeightedPath<'a>>,
    /// The stack last counted. One that recurses through this row counts once.
    last: Option<&'a Stack>,
}

impl ReportTable<'_> {
    pub fn painter<'a>(&self, profile: &'a Profile, options: &ReportOptions) -> GraphPrinter<'a> {
        GraphPrinter {
            options: options.graph,
            cells: &profile.cells,
            total: self.events[0].1.period,
            led_by_symbol: profile.keys.first() == Some(&SortKey::Symbol),
        }
    }
}

/// The tables that have samples, and a value for some sort key.
pub fn tables<'a>(
    profile: &'a Profile,
    events: &[EventDesc],
    options: &ReportOptions,
) -> Vec<ReportTable<'a>> {
    let mut by_event = vec![Vec::new(); events.len()];
    for stack in &profile.stacks {
        by_event[stack.event].push(stack);
    }
    let table = |(title, members): (String, Vec<usize>)| {
        let sampled = members.iter().filter(|&&e| profile.totals[e].samples > 0);
        let has_value = |&key: &usize| {
            (sampled.clone()).any(|&event| !profile.absent[event].contains(&profile.keys[key]))
        };
        sampled.clone().next()?;
        let shown: Vec<usize> = (0..profile.keys.len()).filter(has_value).collect();
        if shown.is_empty() && !profile.keys.is_empty() {
            return None;
        }
        let mut rows = TableBuilder::new(profile, members.len());
        for (column, &event) in members.iter().enumerate() {
            by_event[event]
                .iter()
                .for_each(|stack| rows.add(column, stack));
        }
        let events: Vec<_> = members.iter().map(|&e| (e, profile.totals[e])).collect();
        Some(ReportTable {
            title: printable(title.as_bytes()).into_owned(),
            shown,
            rows: rows.sorted(&events, options),
            events,
        })
    };
    let groups = groups(events, options.group);
    groups.into_iter().filter_map(table).collect()
}

/// The events that share a table, under perf's title for them.
pub fn groups(events: &[EventDesc], wish: Option<bool>) -> Vec<(String, Vec<usize>)> {
    let names = |members: &[usize]| {
        let names: Vec<&str> = members.iter().map(|&e| events[e].name.as_str()).collect();
        names.join(", ")
    };
    let fits = |columns: usize| {
        if columns > MAX_COLUMNS {
            log::warn!(
                "a table is limited to {MAX_COLUMNS} events; these {columns} are shown one at a time"
            );
        }
        columns <= MAX_COLUMNS
    };
    if wish == Some(true) && events.iter().all(|event| event.group.is_none()) {
        let all: Vec<usize> = (0..events.len())
            .filter(|&e| !is_dummy(&events[e]))
            .collect();
        if fits(all.len()) {
            return vec![(names(&all), all)];
        }
    }
    let mut groups = Vec::new();
    let mut next = 0;
    while let Some(leader) = events.get(next) {
        let group = leader.group.as_ref();
        let group = group.filter(|group| group.size > 1 && wish != Some(false));
        let group = group.filter(|group| fits(group.size as usize));
        let size = group.map_or(1, |group| group.size as usize);
        let members: Vec<usize> = (next..events.len()).take(size).collect();
        let title = group.map_or(leader.name.clone(), |group| {
            let name = group.name.as_deref().unwrap_or("anon group");
            format!("{name} {{ {} }}", names(&members))
        });
        next += members.len();
        groups.push((title, members));
    }
    groups
}

struct TableBuilder<'a> {
    profile: &'a Profile,
    columns: usize,
    rows: Vec<ReportRow<'a>>,
    index: FxHashMap<Box<[CellId]>, usize>,
    key: Vec<CellId>,
}

impl<'a> TableBuilder<'a> {
    fn new(profile: &'a Profile, columns: usize) -> Self {
        Self {
            profile,
            columns,
            rows: Vec::new(),
            index: FxHashMap::default(),
            key: Vec::new(),
        }
    }

    fn add(&mut self, column: usize, stack: &'a Stack) {
        if let Some(row) = self.charge(column, stack, stack.site, 0) {
            row.own[column] += stack.weight;
        }
        if self.profile.children && stack.site.is_some() {
            for (depth, &site) in stack.sites.iter().enumerate() {
                self.charge(column, stack, Some(site), depth);
            }
        }
    }

    /// Charges `stack` to the row of `site`, unless that is filtered out or was charged already.
    fn charge(
        &mut self,
        column: usize,
        stack: &'a Stack,
        site: Option<u32>,
        depth: usize,
    ) -> Option<&mut ReportRow<'a>> {
        let row = self.row(stack, site)?;
        if (row.last.replace(stack)).is_some_and(|last| std::ptr::eq(last, stack)) {
            return None;
        }
        let Weight { period, samples } = stack.weight;
        row.children[column] = row.children[column].saturating_add(period);
        if column == 0 && !stack.functions.is_empty() {
            row.paths.push(WeightedPath {
                frames: &stack.functions[depth..],
                period,
                samples,
            });
        }
        Some(row)
    }

    fn row(&mut self, stack: &Stack, site: Option<u32>) -> Option<&mut ReportRow<'a>> {
        let site = site.map(|id| &self.profile.sites[id as usize]);
        if site.is_some_and(|site| !site.admitted) {
            return None;
        }
        let mut context = stack.context.iter().copied();
        let cell = |key| {
            site.and_then(|site| site.cell(key))
                .or_else(|| context.next())
        };
        self.key.clear();
        self.key.extend(self.profile.keys.iter().filter_map(cell));
        let index = self.index.get(&self.key[..]).copied().unwrap_or_else(|| {
            self.index.insert(self.key[..].into(), self.rows.len());
            self.rows.push(ReportRow {
                cells: self.key[..].into(),
                own: vec![Weight::default(); self.columns],
                children: vec![0; self.columns],
                paths: Vec::new(),
                last: None,
            });
            self.rows.len() - 1
        });
        Some(&mut self.rows[index])
    }

    fn sorted(self, totals: &[(usize, Weight)], options: &ReportOptions) -> Vec<ReportRow<'a>> {
        let Self {
            profile, mut rows, ..
        } = self;
        rows.retain(|row| {
            let mut shares = row.children.iter().zip(totals);
            shares
                .any(|(&period, (_, total))| percent(period, total.period) >= options.percent_limit)
        });
        // Of two rows as heavy, the caller comes first. Which has the longer paths depends on
        // the end that they are drawn from.
        let height = |row: &ReportRow| {
            let longest = row.paths.iter().map(|path| path.frames.len()).max();
            let longest = longest.filter(|_| profile.children).unwrap_or(0) as isize;
            if options.graph.order == Some(StackOrder::Callee) {
                longest
            } else {
                -longest
            }
        };
        let mut rows: Vec<(isize, ReportRow)> =
            rows.into_iter().map(|row| (height(&row), row)).collect();
        let values = |row: &'_ ReportRow, key: usize| &profile.cells[row.cells[key]];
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
