//! The help page, and the hints on the last line.

use ratatui::text::{Line, Span};

use super::style::{ACCENT, HEADING};

type Keys = &'static [(&'static str, &'static str)];

pub const LIST_HINTS: Keys = &[
    ("?", "help"),
    ("q", "quit"),
    ("+", "expand"),
    ("a", "annotate"),
    ("/", "search"),
    ("t", "task"),
    ("d", "binary"),
    ("s", "sort"),
];
pub const ANNOTATION_HINTS: Keys = &[
    ("?", "help"),
    ("q", "back"),
    ("Tab", "next hottest"),
    ("s", "source"),
    ("t", "unit"),
    ("/", "search"),
];
pub const PAGE_HINTS: Keys = &[("q", "back"), ("↑ ↓", "scroll")];

const SECTIONS: [(&str, Keys); 4] = [
    (
        "In the list",
        &[
            ("Enter + → ←", "Expand or collapse callers and callees"),
            (
                "e  E  C",
                "Expand all under this line; under all rows in view; collapse all",
            ),
            ("a", "Annotate the function"),
            (
                "t  d  k",
                "Zoom into the task; the binary; the kernel. Again: zoom out",
            ),
            ("/", "Show only the rows that have a text"),
            ("Esc", "Undo the search, or the last zoom"),
            (
                "s",
                "Sort by other keys: function, binary, command or thread",
            ),
            ("c", "Charge functions with their children, or not"),
            ("0 to 9", "Sort by that event of a group"),
            ("Tab Shift-Tab", "The next event or group; the one before"),
        ],
    ),
    (
        "In an annotation",
        &[
            (
                "H  Tab Shift-Tab",
                "The hottest instruction; the next hottest; the one before",
            ),
            ("s", "Show or hide the source"),
            ("t", "Percentages, samples or periods"),
            ("/  n", "Find a text; find it again"),
        ],
    ),
    (
        "In top",
        &[
            ("f", "Freeze the profile, or go on"),
            ("z", "Show the last interval alone, or the last five"),
        ],
    ),
    (
        "Everywhere",
        &[
            ("↑ ↓ PgUp PgDn", "Move; also Space, Home and End"),
            ("<  >", "Scroll sideways"),
            ("l", "Warnings and other messages"),
            ("? h F1", "This help"),
            ("q", "Go back, or quit from the list"),
            ("Ctrl-C  Z  L", "Quit; suspend; redraw"),
        ],
    ),
];

pub fn lines() -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (heading, keys) in SECTIONS {
        lines.push(Line::styled(format!(" {heading}"), HEADING));
        lines.extend(keys.iter().map(|&(key, what)| {
            Line::from(vec![
                Span::styled(format!("  {key:18}"), ACCENT),
                what.into(),
            ])
        }));
    }
    lines
}
