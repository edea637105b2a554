//! The flame graph: one page that holds its style, its script and its data.
//!
//! The page is both HTML and well-formed XML, so a browser opens it as `*.html` or as `*.svg`.

mod title;

use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;

use super::ExportOptions;
use super::stacks::{Frame, Stacks};
use crate::perfdata::Reader;
use crate::text::printable;

pub fn page(stacks: &Stacks, reader: &Reader, options: &ExportOptions) -> Result<String> {
    let graphs = stacks.trees.iter().map(|tree| {
        let rows = tree.walk().map(|(depth, node)| {
            (
                node.frame,
                depth,
                options.measure.of(node.total),
                node.total.samples,
            )
        });
        EventGraph {
            event: &tree.event,
            rows: rows.collect(),
        }
    });
    let title = options
        .title
        .clone()
        .unwrap_or_else(|| title::of(&reader.metadata().cmdline));
    let lost = reader.losses().total();
    let data = PageData {
        title: &printable(title.as_bytes()),
        notes: Vec::from_iter((lost > 0).then(|| format!("{lost} lost"))),
        frames: &stacks.frames,
        graphs: graphs.collect(),
    };
    // The data goes in last, so that nothing in it is taken for a placeholder.
    Ok(include_str!("page.html")
        .replace("{{style}}", include_str!("page.css"))
        .replace("{{script}}", include_str!("page.js"))
        .replace("{{data}}", &inert(&serde_json::to_string(&data)?)))
}

/// `Data` in `page.js`.
#[derive(Serialize)]
struct PageData<'a> {
    title: &'a str,
    notes: Vec<String>,
    frames: &'a [Frame],
    graphs: Vec<EventGraph<'a>>,
}

#[derive(Serialize)]
struct EventGraph<'a> {
    event: &'a str,
    rows: Vec<(usize, usize, u64, u64)>,
}

/// `json` with escapes for all that means something, or is not allowed, in HTML or XML.
fn inert(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '<' | '>' | '&' | '\u{fffe}' | '\u{ffff}' => _ = write!(text, "\\u{:04x}", c as u32),
            _ => text.push(c),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_data_has_no_markup_and_means_the_same() {
        let name = "</script><!--&amp;]]>\\<\u{ffff}é";
        let escaped = inert(&serde_json::to_string(name).unwrap());
        assert!(!escaped.contains(['<', '>', '&', '\u{ffff}']), "{escaped}");
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), name);
    }
}
