//! The flame graph: one page that holds its style, its script and its data.
//!
//! The page is both HTML and well-formed XML, so a browser opens it as `*.html` or as `*.svg`.

use std::fmt::Write;

use anyhow::Result;
use serde::Serialize;

use super::Options;
use super::stacks::{Frame, Stacks};
use crate::perfdata::Reader;
use crate::text::printable;

pub fn page(stacks: &Stacks, reader: &Reader, options: &Options) -> Result<String> {
    let graphs = stacks.trees.iter().map(|tree| {
        let rows = tree.walk().map(|(depth, node)| {
            (
                node.frame,
                depth,
                options.measure.of(node.total),
                node.total.samples,
            )
        });
        Graph {
            event: &tree.event,
            rows: rows.collect(),
        }
    });
    let title = options
        .title
        .clone()
        .unwrap_or_else(|| command(&reader.metadata().cmdline));
    let lost = reader.losses().total();
    let data = Data {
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
struct Data<'a> {
    title: &'a str,
    notes: Vec<String>,
    frames: &'a [Frame],
    graphs: Vec<Graph<'a>>,
}

#[derive(Serialize)]
struct Graph<'a> {
    event: &'a str,
    rows: Vec<(usize, usize, u64, u64)>,
}

/// What the recorder ran, or else the recorder's own command line.
fn command(cmdline: &[String]) -> String {
    let start = cmdline
        .iter()
        .position(|word| word == "--")
        .map_or(0, |dashes| dashes + 1);
    match &cmdline[start..] {
        [] => "Flame graph".into(),
        [program, rest @ ..] => {
            let program = program.rsplit('/').next().unwrap_or(program);
            rest.iter()
                .fold(program.into(), |line, word| line + " " + word)
        }
    }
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

    #[test]
    fn the_title_is_the_recorded_command() {
        let title = |line: &str| command(&shlex::split(line).unwrap());
        assert_eq!(title("/bin/perf record -g -- /bin/make -j2"), "make -j2");
        assert_eq!(title("/bin/perf record -a"), "perf record -a");
        assert_eq!(title(""), "Flame graph");
    }
}
