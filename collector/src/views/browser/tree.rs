//! The callers and callees under a row that has been expanded.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::snapshot::{CallChain, LineId, ReportSnapshot, SnapshotRow, SnapshotTable};
use crate::profile::{FrameId, KeyValueId, percent};
use crate::views::report::StackOrder;

/// The least percentage of a branch that [`Expansion::Whole`] opens, as in `report`.
const THRESHOLD: f64 = 0.5;

/// How much is shown under a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expansion {
    Closed,
    OneLevel,
    Whole,
}

/// The lines whose expansion the user has chosen.
pub type Expansions = FxHashMap<LineId, Expansion>;

pub struct ListLine {
    pub id: LineId,
    /// The index of the row that it is, or is under.
    pub row: usize,
    /// `None` if nothing is under it, or if that is always shown.
    pub expansion: Option<Expansion>,
    pub content: LineContent,
}

pub enum LineContent {
    Row,
    Heading(&'static str),
    Call {
        function: KeyValueId,
        /// The branches of the tree to its left.
        guides: String,
        /// One for each event.
        periods: Vec<u64>,
    },
}

/// What is left of a stack, to be walked from one of its ends.
#[derive(Clone, Copy)]
struct RemainingStack<'a> {
    frames: &'a [FrameId],
    from: StackOrder,
    column: usize,
    period: u64,
}

impl RemainingStack<'_> {
    fn step(self) -> Option<(FrameId, Self)> {
        let (&frame, frames) = match self.from {
            StackOrder::Callee => self.frames.split_first()?,
            StackOrder::Caller => self.frames.split_last()?,
        };
        Some((frame, Self { frames, ..self }))
    }
}

/// The paths that go on to one function.
struct CallBranch<'a> {
    function: KeyValueId,
    periods: Vec<u64>,
    paths: Vec<RemainingStack<'a>>,
}

pub struct CallTree<'a> {
    pub snapshot: &'a ReportSnapshot,
    pub table: &'a SnapshotTable,
    pub expansions: &'a Expansions,
    /// The event that branches are sorted by.
    pub column: usize,
    pub row: usize,
}

impl<'a> CallTree<'a> {
    /// Appends the lines under the row.
    pub fn push_lines(&self, expansion: Expansion, lines: &mut Vec<ListLine>) {
        let row = &self.table.rows[self.row];
        let headings = match self.snapshot.keys.iter().any(|key| key.is_of_code()) {
            true => ["called by", "calls"],
            false => ["from the innermost function", "from the outermost function"],
        };
        for (heading, from) in headings
            .into_iter()
            .zip([StackOrder::Callee, StackOrder::Caller])
        {
            let chains = self.snapshot.chains.iter();
            let paths = Vec::from_iter(chains.filter_map(|chain| self.path(row, chain, from)));
            if !paths.is_empty() {
                let id = row.id.child(heading);
                lines.push(self.line(id, None, LineContent::Heading(heading)));
                self.push_branches(self.branches(&paths), id, "", expansion, lines);
            }
        }
    }

    fn line(&self, id: LineId, expansion: Option<Expansion>, content: LineContent) -> ListLine {
        ListLine {
            id,
            row: self.row,
            expansion,
            content,
        }
    }

    /// The callers of `row` in `chain`, from the leaf, or its callees, from the root. A recursive
    /// stack is split at the outermost call, so that it counts once.
    fn path(
        &self,
        row: &SnapshotRow,
        chain: &'a CallChain,
        from: StackOrder,
    ) -> Option<RemainingStack<'a>> {
        let column = (self.table.events.iter()).position(|event| event.index == chain.event)?;
        let cells = self.snapshot.keys.iter().zip(&row.cells);
        let labels = cells.clone().filter(|(key, _)| !key.is_of_code());
        if !labels.map(|(_, cell)| cell).eq(&chain.labels) {
            return None;
        }
        let code = cells.filter(|(key, _)| key.is_of_code());
        let is_row = |frame: &FrameId| {
            let frame = &self.snapshot.frames[*frame as usize];
            frame.admitted && (code.clone()).all(|(key, &cell)| frame.get(key) == Some(cell))
        };
        let at = match self.snapshot.children {
            true => chain.frames.iter().rposition(is_row)?,
            false => (chain.leaf.filter(is_row)).and(chain.frames.iter().position(is_row))?,
        };
        let frames = match from {
            _ if code.clone().next().is_none() => &chain.frames,
            StackOrder::Callee => &chain.frames[at + 1..],
            StackOrder::Caller => &chain.frames[..at],
        };
        (!frames.is_empty()).then_some(RemainingStack {
            frames,
            from,
            column,
            period: chain.period,
        })
    }

    /// The heaviest first.
    fn branches(&self, paths: &[RemainingStack<'a>]) -> Vec<CallBranch<'a>> {
        let mut branches = FxHashMap::default();
        for (frame, rest) in paths.iter().filter_map(|path| path.step()) {
            let function = self.snapshot.function(frame);
            let branch = branches.entry(function).or_insert_with(|| CallBranch {
                function,
                periods: vec![0; self.table.events.len()],
                paths: Vec::new(),
            });
            branch.periods[rest.column] = branch.periods[rest.column].saturating_add(rest.period);
            branch
                .paths
                .extend((!rest.frames.is_empty()).then_some(rest));
        }
        let mut branches = Vec::from_iter(branches.into_values());
        branches.sort_by_key(|branch| (Reverse(branch.periods[self.column]), branch.function));
        branches
    }

    fn push_branches(
        &self,
        branches: Vec<CallBranch<'a>>,
        parent: LineId,
        margin: &str,
        inherited: Expansion,
        lines: &mut Vec<ListLine>,
    ) {
        let (count, total) = (branches.len(), self.table.events[self.column].total.period);
        for (index, mut branch) in branches.into_iter().enumerate() {
            let mut id = parent.child(self.snapshot.cells[&branch.function].identity());
            let is_heavy = percent(branch.periods[self.column], total) >= THRESHOLD;
            let expansion = match self.expansions.get(&id) {
                Some(&chosen) => chosen,
                None if inherited == Expansion::Whole && is_heavy => Expansion::Whole,
                None => Expansion::Closed,
            };
            let (fork, trunk) = if index + 1 < count {
                ("├", "│")
            } else {
                ("└", " ")
            };
            let mut guides = format!("{margin}{fork}");
            let mut toggle = (!branch.paths.is_empty()).then_some(expansion);
            let margin = format!("{margin}{trunk}  ");
            // Calls that do not fork stand one under another, or deep stacks would leave the screen.
            loop {
                let call = LineContent::Call {
                    function: branch.function,
                    guides,
                    periods: branch.periods,
                };
                lines.push(self.line(id, toggle.take(), call));
                if expansion == Expansion::Closed {
                    break;
                }
                match <[CallBranch; 1]>::try_from(self.branches(&branch.paths)) {
                    Ok([only]) => branch = only,
                    Err(forks) => {
                        self.push_branches(forks, id, &margin, expansion, lines);
                        break;
                    }
                }
                id = id.child(self.snapshot.cells[&branch.function].identity());
                guides = margin[..margin.len() - 2].to_owned();
            }
        }
    }
}
