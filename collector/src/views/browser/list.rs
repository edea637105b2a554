//! The list of rows: what its keys do. `list_text` draws it.

use std::cmp::Reverse;

use ratatui::crossterm::event::KeyCode;

use super::cursor::PaneCursor;
use super::snapshot::{
    FunctionRef, LineId, ReportSnapshot, RowQuery, SnapshotCell, SnapshotTable, Zoom,
};
use super::source::OTHER_SORTS;
use super::style::matches;
use super::tree::{CallTree, Expansion, Expansions, LineContent, ListLine};
use crate::profile::{KeyValueId, SortKey};

/// What a key leaves to the browser.
pub enum ListRequest {
    /// The query has changed.
    Snapshot,
    Annotate(FunctionRef),
    Say(&'static str),
}

#[derive(Default)]
pub struct RowList {
    pub query: RowQuery,
    pub snapshot: ReportSnapshot,
    /// Only the rows that have this text are shown.
    pub search: String,
    /// The event that the rows are sorted by, among those of the table.
    pub column: usize,
    pub lines: Vec<ListLine>,
    pub cursor: PaneCursor,
    /// The first event of the table that was chosen.
    event: Option<usize>,
    expansions: Expansions,
    /// The lists of keys that `s` goes through, the present one first.
    sorts: Vec<Vec<SortKey>>,
}

impl RowList {
    pub fn new(query: RowQuery) -> Self {
        let others = OTHER_SORTS.into_iter().filter(|&keys| keys != query.keys);
        let sorts = [&query.keys[..]].into_iter().chain(others);
        Self {
            sorts: sorts.map(<[_]>::to_vec).collect(),
            query,
            ..Self::default()
        }
    }

    pub fn table_index(&self) -> usize {
        let is_chosen = |table: &SnapshotTable| Some(table.events[0].index) == self.event;
        self.snapshot.tables.iter().position(is_chosen).unwrap_or(0)
    }

    pub fn table(&self) -> Option<&SnapshotTable> {
        self.snapshot.tables.get(self.table_index())
    }

    pub fn show(&mut self, snapshot: ReportSnapshot) {
        self.snapshot = snapshot;
        self.lay_out();
    }

    pub fn set_search(&mut self, text: &str) {
        text.clone_into(&mut self.search);
        self.cursor.selected = 0;
        self.lay_out();
    }

    /// Makes the lines anew. The cursor follows its line, unless it rests on a closed first one.
    fn lay_out(&mut self) {
        let is_open = |line: &ListLine| line.expansion.is_some_and(|it| it != Expansion::Closed);
        let selected = self.lines.get(self.cursor.selected);
        let followed = selected.filter(|line| self.cursor.selected > 0 || is_open(line));
        let followed = followed.map(|line| line.id);
        let columns = self.table().map_or(1, |table| table.events.len());
        self.column = self.column.min(columns - 1);
        self.lines = self.table().map_or(Vec::new(), |it| self.lines_of(it));
        let position = self.lines.iter().position(|line| Some(line.id) == followed);
        let last = self.lines.len().saturating_sub(1);
        self.cursor.selected = position.unwrap_or(self.cursor.selected.min(last));
    }

    fn lines_of(&self, table: &SnapshotTable) -> Vec<ListLine> {
        let has_text = |id: &KeyValueId| matches(&self.snapshot.cells[id].text, &self.search);
        let mut rows = Vec::from_iter(table.rows.iter().enumerate());
        rows.retain(|(_, row)| self.search.is_empty() || row.cells.iter().any(has_text));
        rows.sort_by_key(|(_, row)| Reverse(row.children[self.column]));
        let mut lines = Vec::with_capacity(rows.len());
        for (index, row) in rows {
            let chosen = self.expansions.get(&row.id).copied();
            let expansion = chosen.unwrap_or(Expansion::Closed);
            lines.push(ListLine {
                id: row.id,
                row: index,
                expansion: table.has_stacks.then_some(expansion),
                content: LineContent::Row,
            });
            if expansion != Expansion::Closed {
                let tree = CallTree {
                    snapshot: &self.snapshot,
                    table,
                    expansions: &self.expansions,
                    column: self.column,
                    row: index,
                };
                tree.push_lines(expansion, &mut lines);
            }
        }
        lines
    }

    pub fn press(&mut self, key: KeyCode) -> Option<ListRequest> {
        let line = self.lines.get(self.cursor.selected);
        let branch = line.and_then(|line| Some((line.id, line.expansion?)));
        match (key, branch) {
            (
                KeyCode::Enter | KeyCode::Right | KeyCode::Char('+'),
                Some((id, Expansion::Closed)),
            ) => {
                self.expand([id], Expansion::OneLevel);
            }
            (KeyCode::Char('e'), Some((id, Expansion::Closed | Expansion::OneLevel))) => {
                self.expand([id], Expansion::Whole);
            }
            (KeyCode::Right, Some(_)) => self.cursor.press(KeyCode::Down, self.lines.len()),
            (KeyCode::Left, Some((_, Expansion::Closed)) | None) => return self.go_up(),
            (KeyCode::Enter | KeyCode::Left | KeyCode::Char('+' | 'e'), Some((id, _))) => {
                self.expand([id], Expansion::Closed);
            }
            (KeyCode::Char('+' | 'e' | 'E'), _) if !self.table()?.has_stacks => {
                return Some(ListRequest::Say(
                    "These samples have no stacks; -g records them",
                ));
            }
            (KeyCode::Char('E'), _) => {
                let visible = &self.lines[self.cursor.visible(self.lines.len())];
                let rows = visible
                    .iter()
                    .filter(|it| matches!(it.content, LineContent::Row));
                self.expand(Vec::from_iter(rows.map(|line| line.id)), Expansion::Whole);
            }
            (KeyCode::Char('C'), _) => {
                self.select_row();
                self.expansions.clear();
                self.lay_out();
            }
            (KeyCode::Enter | KeyCode::Right | KeyCode::Char('a'), _) => return self.annotate(),
            _ => return self.choose(key),
        }
        None
    }

    /// The keys that choose what is listed, and those that move.
    fn choose(&mut self, key: KeyCode) -> Option<ListRequest> {
        match key {
            KeyCode::Esc => return self.go_back(),
            KeyCode::Char('t') => {
                let zoom = self.task().ok_or("This row has no task; s sorts by one");
                return self.zoom(|it| matches!(it, Zoom::Task(..)), zoom);
            }
            KeyCode::Char('d') => {
                let zoom = self.dso().ok_or("This row has no binary; s sorts by one");
                return self.zoom(|it| matches!(it, Zoom::Dso(_)), zoom);
            }
            KeyCode::Char('k') => return self.zoom(|it| *it == Zoom::Kernel, Ok(Zoom::Kernel)),
            KeyCode::Char('c') => self.query.children ^= true,
            KeyCode::Char('s') => {
                self.sorts.rotate_left(1);
                self.query.keys.clone_from(&self.sorts[0]);
            }
            KeyCode::Tab | KeyCode::BackTab => {
                let tables = &self.snapshot.tables;
                let step = if key == KeyCode::Tab {
                    1
                } else {
                    tables.len().checked_sub(1)?
                };
                let next = (self.table_index() + step).checked_rem(tables.len())?;
                self.event = Some(tables[next].events[0].index);
            }
            KeyCode::Char(digit @ '0'..='9') => self.column = digit as usize - '0' as usize,
            _ => {
                self.cursor.press(key, self.lines.len());
                return None;
            }
        }
        self.lines.clear();
        self.cursor.selected = 0;
        Some(ListRequest::Snapshot)
    }

    fn expand(&mut self, lines: impl IntoIterator<Item = LineId>, expansion: Expansion) {
        (self.expansions).extend(lines.into_iter().map(|id| (id, expansion)));
        self.lay_out();
    }

    /// Moves the cursor from a call to its row, and says whether it was on a call.
    fn select_row(&mut self) -> bool {
        let above = self.lines.iter().take(self.cursor.selected + 1);
        let steps = above
            .rev()
            .position(|it| matches!(it.content, LineContent::Row));
        self.cursor.selected -= steps.unwrap_or(0);
        steps > Some(0)
    }

    fn go_up(&mut self) -> Option<ListRequest> {
        (!self.select_row()).then(|| self.go_back())?
    }

    /// Undoes the search, or else the last zoom.
    fn go_back(&mut self) -> Option<ListRequest> {
        if self.search.is_empty() {
            return self.query.zooms.pop().map(|_| ListRequest::Snapshot);
        }
        self.search.clear();
        self.lay_out();
        None
    }

    /// Leaves the zoom of this kind, or else enters `zoom`.
    fn zoom(
        &mut self,
        is_kind: fn(&Zoom) -> bool,
        zoom: Result<Zoom, &'static str>,
    ) -> Option<ListRequest> {
        match (self.query.zooms.iter().position(is_kind), zoom) {
            (Some(at), _) => drop(self.query.zooms.remove(at)),
            (None, Ok(zoom)) => self.query.zooms.push(zoom),
            (None, Err(why)) => return Some(ListRequest::Say(why)),
        }
        Some(ListRequest::Snapshot)
    }

    /// The selected row's cell under the first key that `is_wanted`.
    fn cell(&self, is_wanted: impl Fn(&SortKey) -> bool) -> Option<(&SortKey, &SnapshotCell)> {
        let row = &self.table()?.rows[self.lines.get(self.cursor.selected)?.row];
        let mut cells = self.snapshot.keys.iter().zip(&row.cells);
        let (key, id) = cells.find(|(key, _)| is_wanted(key))?;
        Some((key, &self.snapshot.cells[id]))
    }

    fn function(&self) -> Option<&SnapshotCell> {
        match &self.lines.get(self.cursor.selected)?.content {
            LineContent::Call { function, .. } => Some(&self.snapshot.cells[function]),
            _ => Some(self.cell(|key| *key == SortKey::Symbol)?.1),
        }
    }

    fn task(&self) -> Option<Zoom> {
        let task = self.cell(|key| matches!(key, SortKey::Pid | SortKey::Tgid));
        let (key, cell) = task.or_else(|| self.cell(|key| !key.is_of_code()))?;
        Some(Zoom::Task(key.clone(), cell.value.clone()))
    }

    fn dso(&self) -> Option<Zoom> {
        let of_function = self
            .function()
            .and_then(|cell| self.snapshot.cells.get(&cell.dso?));
        let cell = of_function.or_else(|| Some(self.cell(|key| *key == SortKey::Dso)?.1))?;
        Some(Zoom::Dso(cell.text.clone()))
    }

    fn annotate(&self) -> Option<ListRequest> {
        Some(match self.function().map(|cell| cell.code.clone()) {
            Some(Some(function)) => ListRequest::Annotate(function),
            Some(None) => ListRequest::Say("This address is in no known function"),
            None => ListRequest::Say("This row is no function; s sorts by symbol"),
        })
    }
}
