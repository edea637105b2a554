//! The columns of a table, which `--fields` may choose.

use std::str::FromStr;

use crate::profile::SortKey;

/// A column that has one figure for each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FigureColumn {
    Children,
    Own,
    Samples,
    Period,
    /// The time in a row's spans, with that of its children.
    Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReportColumn {
    Figure(FigureColumn),
    Key(SortKey),
}

/// `--fields COLUMN,…`, or `--fields +COLUMN,…`.
#[derive(Clone, Debug, Default)]
pub struct ReportColumns {
    /// Whether the usual figures and sort keys are left out.
    pub replace: bool,
    pub list: Vec<ReportColumn>,
}

impl ReportColumns {
    pub fn keys(&self) -> impl Iterator<Item = &SortKey> {
        self.list.iter().filter_map(|column| match column {
            ReportColumn::Key(key) => Some(key),
            ReportColumn::Figure(_) => None,
        })
    }
}

impl FromStr for ReportColumns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let column = |name: &str| match name.trim() {
            "overhead" => Ok(ReportColumn::Figure(FigureColumn::Own)),
            "overhead_children" => Ok(ReportColumn::Figure(FigureColumn::Children)),
            "sample" | "samples" => Ok(ReportColumn::Figure(FigureColumn::Samples)),
            "period" => Ok(ReportColumn::Figure(FigureColumn::Period)),
            key => key.parse().map(ReportColumn::Key),
        };
        let added = text.strip_prefix('+');
        let names = added.unwrap_or(text).split(',');
        Ok(Self {
            replace: added.is_none(),
            list: names.map(column).collect::<Result<_, _>>()?,
        })
    }
}
