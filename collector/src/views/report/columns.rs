//! The columns of a table, which `--fields` may choose.

use std::str::FromStr;

use super::keys::Key;

/// A column that has one figure for each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Children,
    Own,
    Samples,
    Period,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Figure(Figure),
    Key(Key),
}

/// `--fields COLUMN,…`, or `--fields +COLUMN,…`.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    /// Whether the usual figures and sort keys are left out.
    pub replace: bool,
    pub list: Vec<Column>,
}

impl Columns {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.list.iter().filter_map(|column| match column {
            Column::Key(key) => Some(key),
            Column::Figure(_) => None,
        })
    }
}

impl FromStr for Columns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let column = |name: &str| match name.trim() {
            "overhead" => Ok(Column::Figure(Figure::Own)),
            "overhead_children" => Ok(Column::Figure(Figure::Children)),
            "sample" | "samples" => Ok(Column::Figure(Figure::Samples)),
            "period" => Ok(Column::Figure(Figure::Period)),
            key => key.parse().map(Column::Key),
        };
        let added = text.strip_prefix('+');
        let names = added.unwrap_or(text).split(',');
        Ok(Self {
            replace: added.is_none(),
            list: names.map(column).collect::<Result<_, _>>()?,
        })
    }
}
