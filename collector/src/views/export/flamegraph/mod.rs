//! The flame graph: one page that holds its style, its script and its data.
//!
//! The page is both HTML and well-formed XML, so a browser opens it as `*.html` or as `*.svg`.

mod title;

use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;

use super::options::{ExportOptions, StackWeight, deliver};
use super::stacks::{FlameFrame, FlameStacks, read_profile};
use crate::perfdata::Reader;
use crate::profile::Weight;
use crate::text::printable;

pub fn write(reader: &mut Reader, options: &ExportOptions) -> Result<()> {
    let page = page(reader, options)?;
    deliver(options, |out| Ok(out.write_all(page.as_bytes())?))
}

fn page(reader: &mut Reader, options: &ExportOptions) -> Result<String> {
    let profile = read_profile(reader, options)?;
    let stacks = FlameStacks::new(&profile, reader.events(), options);
    let graphs = stacks.events().map(|(event, paths)| EventGraph {
        timed: event.is_timed(options.measure),
        event: event.name,
        rows: boxes(paths, options.measure),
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
    frames: &'a [FlameFrame],
    graphs: Vec<EventGraph>,
}

#[derive(Serialize)]
struct EventGraph {
    event: String,
    /// Whether the weights are nanoseconds.
    timed: bool,
    rows: Vec<FlameBox>,
}

/// Its frame, depth, weight and samples.
type FlameBox = (usize, usize, u64, u64);

/// The call tree of sorted `paths`: the root first, and each caller before its callees.
fn boxes(paths: impl Iterator<Item = (Vec<usize>, Weight)>, measure: StackWeight) -> Vec<FlameBox> {
    let mut boxes: Vec<FlameBox> = Vec::new();
    // The boxes of the previous path, by depth.
    let mut open: Vec<usize> = Vec::new();
    for (path, weight) in paths {
        for (depth, frame) in std::iter::once(0).chain(path).enumerate() {
            if open.get(depth).is_none_or(|&index| boxes[index].0 != frame) {
                open.truncate(depth);
                open.push(boxes.len());
                boxes.push((frame, depth, 0, 0));
            }
            let (_, _, total, samples) = &mut boxes[open[depth]];
            *total = total.saturating_add(measure.of(weight));
            *samples += weight.samples;
        }
    }
    boxes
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
