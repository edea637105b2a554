//! A copy of the report's tables and of their stacks, which is browsed while the profile moves on.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::source::ProfileSource;
use crate::perfdata::BuildId;
use crate::profile::{FrameId, KeyValue, KeyValueId, Profile, SortKey, Stack, Weight, has_stacks};
use crate::symbols::{SymbolId, Symbolizer};
use crate::text::printable;
use crate::views::report::{FrameValues, ReportInput, ReportRow, ReportTable, tables};

/// Names a line from one snapshot to the next, by what it shows and by the lines that it is under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LineId(u64);

impl LineId {
    pub fn child(self, shown: impl Hash) -> Self {
        Self(FxBuildHasher.hash_one((self, shown)))
    }
}

/// Narrows the rows.
#[derive(Clone, PartialEq)]
pub enum Zoom {
    /// To the samples that have this value under a key such as `comm`.
    Task(SortKey, KeyValue),
    Dso(Arc<str>),
    Kernel,
}

/// What the user has chosen to see.
#[derive(Clone, Default)]
pub struct RowQuery {
    pub keys: Vec<SortKey>,
    pub children: bool,
    pub zooms: Vec<Zoom>,
}

/// Names a function for longer than a [`SymbolId`] does, which a live profile gives out again.
#[derive(Clone)]
pub struct FunctionRef {
    module: Arc<(String, Option<BuildId>)>,
    start: u64,
}

impl FunctionRef {
    pub fn find(&self, symbols: &Symbolizer) -> Option<SymbolId> {
        let (path, build_id) = &*self.module;
        symbols.modules().find_map(|id| {
            let module = symbols.module(id);
            let is_same = module.path() == path && module.build_id() == *build_id;
            is_same.then(|| symbols.symbol_at(id, self.start))?
        })
    }
}

/// A value under a sort key.
pub struct SnapshotCell {
    pub value: KeyValue,
    /// Safe to print.
    pub text: Arc<str>,
    /// Of a function: its binary, and its code if it has a name.
    pub dso: Option<KeyValueId>,
    pub code: Option<FunctionRef>,
}

impl SnapshotCell {
    /// What tells it from other cells. Static functions may share a name.
    pub fn identity(&self) -> (&str, u64) {
        (&self.text, self.code.as_ref().map_or(0, |code| code.start))
    }

    pub fn is_kernel(&self) -> bool {
        matches!(&self.value, KeyValue::Function(function) if function.kernel)
    }
}

pub struct SnapshotRow {
    pub id: LineId,
    /// One for each of the query's keys.
    pub cells: Box<[KeyValueId]>,
    /// One for each event.
    pub own: Vec<Weight>,
    pub children: Vec<u64>,
    pub unfinished: u64,
}

pub struct SnapshotEvent {
    pub index: usize,
    /// Safe to print.
    pub name: String,
    pub total: Weight,
}

/// The rows of an event, or of a group.
pub struct SnapshotTable {
    pub events: Vec<SnapshotEvent>,
    pub of_spans: bool,
    pub has_stacks: bool,
    /// The indices of the keys that these events have values for.
    pub shown: Vec<usize>,
    pub rows: Vec<SnapshotRow>,
}

/// Samples with one stack.
pub struct CallChain {
    pub event: usize,
    /// Under those of the query's keys that are not of code.
    pub labels: Box<[KeyValueId]>,
    pub leaf: Option<FrameId>,
    /// Innermost first.
    pub frames: Box<[FrameId]>,
    pub period: u64,
}

#[derive(Default)]
pub struct ReportSnapshot {
    pub keys: Vec<SortKey>,
    pub children: bool,
    pub tables: Vec<SnapshotTable>,
    pub chains: Vec<CallChain>,
    /// By [`FrameId`].
    pub frames: Vec<FrameValues>,
    pub cells: FxHashMap<KeyValueId, SnapshotCell>,
}

impl ReportSnapshot {
    pub fn take(source: &mut ProfileSource, query: &RowQuery) -> Self {
        let (events, options) = (&source.recent.events, &source.options);
        let children = query.children && events.iter().any(has_stacks);
        let profile = &mut source.recent.profile;
        let mut input = ReportInput::new(profile, query.keys.clone(), children, options);
        query.zooms.iter().for_each(|zoom| narrow(&mut input, zoom));

        let mut snapshot = Self {
            keys: query.keys.clone(),
            children,
            ..Self::default()
        };
        snapshot.add_functions(&input);
        for table in tables(&input, events, options) {
            let column = |&(index, total): &(usize, Weight)| SnapshotEvent {
                index,
                name: printable(events[index].name.as_bytes()).into_owned(),
                total,
            };
            let ReportTable { rows, shown, .. } = table;
            let rows = rows.into_iter().map(|row| snapshot.row(input.profile, row));
            let table = SnapshotTable {
                rows: rows.collect(),
                shown,
                of_spans: table.of_spans,
                has_stacks: table.events.iter().any(|&(at, _)| has_stacks(&events[at])),
                events: table.events.iter().map(column).collect(),
            };
            snapshot.tables.push(table);
        }
        let chain = |stack: &Stack| CallChain {
            event: stack.event,
            labels: input.labels(stack).collect(),
            leaf: stack.leaf,
            frames: stack.frames.into(),
            period: stack.weight.period,
        };
        let stacks = input.stacks.iter().map(|(stack, _)| stack);
        snapshot.chains = (stacks.filter(|it| !it.frames.is_empty()).map(chain)).collect();
        snapshot.frames = input.frames;
        snapshot
    }

    pub fn function(&self, frame: FrameId) -> KeyValueId {
        self.frames[frame as usize].function
    }

    fn cell(&mut self, profile: &Profile, id: KeyValueId) -> &mut SnapshotCell {
        self.cells.entry(id).or_insert_with(|| SnapshotCell {
            value: profile.values[id].clone(),
            text: profile.values[id].to_string().into(),
            dso: None,
            code: None,
        })
    }

    /// Adds the cells of the functions that have samples, or are in their stacks.
    fn add_functions(&mut self, input: &ReportInput) {
        let (profile, symbols) = (input.profile, &input.profile.symbols);
        let mut is_new = vec![true; input.frames.len()];
        let mut modules = FxHashMap::default();
        let stacks = input.stacks.iter().map(|(stack, _)| stack);
        for &id in stacks.flat_map(|stack| stack.leaf.iter().chain(stack.frames)) {
            if !std::mem::take(&mut is_new[id as usize]) {
                continue;
            }
            let (frame, values) = (&profile.frames()[id as usize], &input.frames[id as usize]);
            let module = modules.entry(frame.module).or_insert_with(|| {
                let module = symbols.module(frame.module);
                Arc::new((module.path().to_owned(), module.build_id()))
            });
            self.cell(profile, values.dso);
            let cell = self.cell(profile, values.function);
            cell.dso = Some(values.dso);
            cell.code = frame.symbol.map(|symbol| FunctionRef {
                module: Arc::clone(module),
                start: symbols.symbol(symbol).start,
            });
        }
    }

    fn row(&mut self, profile: &Profile, row: ReportRow) -> SnapshotRow {
        let add = |id: LineId, &cell: &KeyValueId| id.child(self.cell(profile, cell).identity());
        SnapshotRow {
            id: row.cells.iter().fold(LineId::default(), add),
            cells: row.cells,
            own: row.own,
            children: row.children,
            unfinished: row.unfinished,
        }
    }
}

fn narrow(input: &mut ReportInput, zoom: &Zoom) {
    let (profile, values) = (input.profile, &input.profile.values);
    let mut admit = |is_inside: &dyn Fn(&FrameValues) -> bool| {
        (input.frames.iter_mut()).for_each(|frame| frame.admitted &= is_inside(frame));
    };
    match zoom {
        Zoom::Kernel => admit(&|frame| frame.kernel),
        Zoom::Dso(name) => {
            admit(&|frame| matches!(&values[frame.dso], KeyValue::Text(dso) if **dso == **name));
        }
        Zoom::Task(key, wanted) => {
            let Some(at) = profile.label_position(key) else {
                return;
            };
            let is_inside = |stack: &Stack| match (&values[stack.label(at)], wanted) {
                // A task may have been renamed since.
                (KeyValue::Task { id, .. }, KeyValue::Task { id: wanted, .. }) => id == wanted,
                (value, wanted) => value == wanted,
            };
            input.stacks.retain(|(stack, _)| is_inside(stack));
        }
    }
}
