//! Collects the kernel's aggregation tables, and accumulates their rows by decoded key.
//!
//! A collection interrupts every CPU, so it is made only when somebody asks, when a table is
//! filling or about to be freed, and while the names of keys can vanish.

mod keys;
mod stacks;
mod table;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::keys::KeyDecoder;
use self::stacks::StackNames;
pub use self::table::{RowKey, RowTotals, RuleAggregate};
use super::cgroup_names::SharedCgroupNames;
use super::drain::Drain;
use crate::kernel::bpf::{CollectedTables, LoadedBpf, TableSize};
use crate::plan::aggregation::{KeyKind, TableLayout};
use crate::plan::recording::RecordingPlan;
use crate::spec::rule::RuleId;
use crate::symbols::NameStyle;
use crate::threads::lock;

/// How often stacks and cgroups are named, since processes and cgroups come and go.
const NAMING_INTERVAL: Duration = Duration::from_secs(1);
/// The longest that a collection waits for the newest names of generated code.
const JIT_PATIENCE: Duration = Duration::from_millis(100);
/// The results of this many removed rules are kept for the end of the run.
const MOST_REMOVED: usize = 32;

/// The results of some aggregating rules, in the order of their ids.
pub type Aggregates = Vec<Arc<RuleAggregate>>;

struct RuleResults {
    /// Since the start.
    total: Arc<RuleAggregate>,
    /// Since the last interval, if there are intervals.
    interval: Option<Arc<RuleAggregate>>,
    is_removed: bool,
    has_warned: bool,
}

pub struct AggregateCollector {
    stack_names: NameStyle,
    /// Whether to keep the results of each interval as well as the totals.
    pub has_intervals: bool,
    /// Whether to drop the rows of cgroups and containers that have gone.
    pub retires_rows: bool,
    /// The tables in the kernel, by index.
    tables: BTreeMap<u16, (RuleId, Arc<TableLayout>)>,
    results: BTreeMap<RuleId, RuleResults>,
    decoder: KeyDecoder,
    collected: Instant,
    /// The sweeps of the cgroups' names that rows have followed.
    sweeps_seen: u64,
}

impl AggregateCollector {
    pub fn new(cgroups: SharedCgroupNames, stack_names: NameStyle) -> Self {
        Self {
            stack_names,
            has_intervals: false,
            retires_rows: false,
            tables: BTreeMap::new(),
            results: BTreeMap::new(),
            decoder: KeyDecoder {
                cgroups,
                stacks: None,
            },
            collected: Instant::now(),
            sweeps_seen: 0,
        }
    }

    /// Makes the tables that `plan` adds. Those of a change that fails go at the next commit.
    pub fn prepare(&mut self, plan: &RecordingPlan, bpf: &mut LoadedBpf) -> Result<()> {
        for (&index, table) in plan.aggregate_tables() {
            if self.tables.get(&index) != Some(table) {
                self.tables.remove(&index);
                let (entries, cells) = table.1.capacity(bpf.counts().cpus() as usize);
                let rows = TableSize {
                    entries,
                    entry_size: table.1.row_size(bpf.callchain_size()),
                };
                bpf.add_aggregate(index, rows, cells)?;
                self.tables.insert(index, table.clone());
            }
        }
        Ok(())
    }

    /// `plan` has been published. Empties and frees the tables that it does not use.
    pub fn commit(
        &mut self,
        plan: &RecordingPlan,
        bpf: &mut LoadedBpf,
        drain: &Drain,
    ) -> Result<()> {
        self.follow_rules(plan);
        if self.decoder.stacks.is_none() && self.has_key(KeyKind::Stack) {
            let code_names = drain.mailbox().code_names.clone();
            self.decoder.stacks = Some(StackNames::new(code_names, self.stack_names));
            drain.mailbox().side_band.start();
        }
        let is_unused = |index: &u16| !plan.aggregate_tables().contains_key(index);
        let unused: Vec<u16> = self.tables.keys().copied().filter(is_unused).collect();
        if !unused.is_empty() {
            self.collect(plan, bpf, drain)?;
        }
        for index in unused {
            bpf.remove_aggregate(index);
            self.tables.remove(&index);
        }
        let removed = self.results.values().filter(|rule| rule.is_removed);
        let removed = Vec::from_iter(removed.map(|rule| rule.total.id));
        for id in removed.iter().rev().skip(MOST_REMOVED) {
            self.results.remove(id);
        }
        Ok(())
    }

    fn follow_rules(&mut self, plan: &RecordingPlan) {
        (self.results.values_mut()).for_each(|results| results.is_removed = true);
        for rule in plan.rules.iter() {
            let Some(layout) = &rule.layout else { continue };
            let text = rule.to_string();
            let empty = || Arc::new(RuleAggregate::new(rule.id, text.clone(), layout.clone()));
            let results = self.results.entry(rule.id).or_insert_with(|| RuleResults {
                total: empty(),
                interval: self.has_intervals.then(empty),
                is_removed: false,
                has_warned: false,
            });
            results.is_removed = false;
            for aggregate in results.each() {
                (aggregate.text, aggregate.layout) = (text.clone(), layout.clone());
            }
        }
    }

    fn has_key(&self, kind: KeyKind) -> bool {
        self.tables.values().any(|(_, layout)| layout.has_key(kind))
    }

    /// Whether any rule is a metric.
    pub fn has_names(&self) -> bool {
        (self.tables.values()).any(|(_, layout)| layout.name.is_some())
    }

    /// Call it about every 100 ms.
    pub fn tick(&mut self, plan: &RecordingPlan, bpf: &mut LoadedBpf, drain: &Drain) -> Result<()> {
        let mut keys = self.tables.values().flat_map(|(_, layout)| &layout.keys);
        let has_cgroups = keys.any(|key| matches!(key.kind, KeyKind::Cgroup(_)));
        let has_stacks = self.has_key(KeyKind::Stack);
        if (has_cgroups || has_stacks) && self.collected.elapsed() >= NAMING_INTERVAL
            || bpf.aggregates_are_filling()
        {
            self.collect(plan, bpf, drain)?;
        }
        if let Some(stacks) = self.decoder.stacks.as_mut().filter(|_| !has_stacks) {
            stacks.observe(&drain.mailbox().side_band.take());
        }
        if has_cgroups && self.retires_rows {
            self.retire_rows();
        }
        Ok(())
    }

    fn retire_rows(&mut self) {
        let mut cgroups = lock(&self.decoder.cgroups);
        let sweeps = cgroups.sweep_if_due();
        if std::mem::replace(&mut self.sweeps_seen, sweeps) == sweeps {
            return;
        }
        let names = cgroups.in_use();
        for aggregate in self.results.values_mut().flat_map(RuleResults::each) {
            let columns = &aggregate.layout.keys;
            aggregate.rows.retain(|key, _| {
                (columns.iter().zip(key)).all(|(column, part)| match (column.kind, part) {
                    (KeyKind::Cgroup(_), RowKey::Text(name)) => names.contains(&**name),
                    _ => true,
                })
            });
        }
    }

    /// Adds to the results every hit that has been aggregated so far.
    pub fn collect(
        &mut self,
        plan: &RecordingPlan,
        bpf: &mut LoadedBpf,
        drain: &Drain,
    ) -> Result<()> {
        self.collected = Instant::now();
        let collected = bpf.collect_aggregates()?;
        let collected: Vec<_> = (collected.into_iter())
            .filter_map(|(index, tables)| Some((self.tables.get(&index)?.clone(), tables)))
            .collect();
        lock(&self.decoder.cgroups).expire();
        let mut ids = collected.iter().flat_map(|((_, layout), tables)| {
            (tables.rows.values()).filter_map(|row| keys::cgroup_id(row, layout))
        });
        // One that has gone already is named only by its record in the side band.
        if ids.any(|id| !lock(&self.decoder.cgroups).knows(id)) {
            drain.mailbox().side_band.wait_for_rings(|| drain.wake());
        }
        if let Some(stacks) = &mut self.decoder.stacks {
            let pids = collected.iter().flat_map(|((_, layout), tables)| {
                (tables.rows.values()).filter_map(|row| keys::stack_pid(row, layout))
            });
            let (pids, side_band) = (BTreeSet::from_iter(pids), &drain.mailbox().side_band);
            if !pids.is_empty() {
                side_band.catch_up(Vec::from_iter(pids), || drain.wake());
                drain.mailbox().jit.catch_up(JIT_PATIENCE);
            }
            stacks.observe(&side_band.take());
        }
        for ((id, layout), tables) in collected {
            let rows = self.decode(&tables, &layout, plan);
            if let Some(results) = self.results.get_mut(&id) {
                results.add(&rows, tables.overflow);
            }
        }
        if let Some(stacks) = &mut self.decoder.stacks {
            stacks.warn_of_broken();
        }
        Ok(())
    }

    /// The rows of one collection, the most hits first, so that those get the last free keys.
    fn decode(
        &mut self,
        tables: &CollectedTables,
        layout: &TableLayout,
        plan: &RecordingPlan,
    ) -> Vec<(Vec<RowKey>, RowTotals)> {
        let mut totals: FxHashMap<u64, RowTotals> = FxHashMap::default();
        for cell in &tables.cells {
            (totals.entry(cell.row).or_default()).add_cell(cell, layout.has_histogram);
        }
        let rows = totals.into_iter().filter_map(|(row, totals)| {
            let key = self
                .decoder
                .decode(tables.rows.get(&row)?, layout, plan, totals.count);
            Some((key, totals))
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_unstable_by_key(|(_, totals)| Reverse(totals.count));
        rows
    }

    /// What the present rules have come to since the start, as of the last collection.
    pub fn totals(&self) -> Aggregates {
        let present = self.results.values().filter(|rule| !rule.is_removed);
        present.map(|rule| Arc::clone(&rule.total)).collect()
    }

    /// What has not been reported yet, of removed rules too: the interval, or else the whole run.
    pub fn unreported(&self) -> Aggregates {
        let unreported = |rule: &RuleResults| rule.interval.as_ref().unwrap_or(&rule.total).clone();
        self.results.values().map(unreported).collect()
    }

    /// Call it when [`AggregateCollector::unreported`] has been reported.
    pub fn start_interval(&mut self) {
        self.results.retain(|_, rule| !rule.is_removed);
        for old in self
            .results
            .values_mut()
            .flat_map(|rule| &mut rule.interval)
        {
            *old = RuleAggregate::new(old.id, old.text.clone(), old.layout.clone()).into();
        }
    }
}

impl RuleResults {
    fn each(&mut self) -> impl Iterator<Item = &mut RuleAggregate> {
        let both = [&mut self.total].into_iter().chain(&mut self.interval);
        both.map(Arc::make_mut)
    }

    fn add(&mut self, rows: &[(Vec<RowKey>, RowTotals)], overflow: u64) {
        for aggregate in self.each() {
            aggregate.overflow += overflow;
            (rows.iter()).for_each(|(key, totals)| aggregate.add(key, totals));
        }
        let shown = self.interval.as_ref().unwrap_or(&self.total);
        if shown.overflow > 0 && !std::mem::replace(&mut self.has_warned, true) {
            log::warn!(
                "the table of rule {} is full, so hits that do not fit are counted as overflow, and the rows shown may lack some; raise --max-keys from {}, or use fewer keys",
                shown.id,
                shown.layout.max_keys
            );
        }
    }
}
