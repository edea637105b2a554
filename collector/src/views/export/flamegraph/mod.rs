//! The flame graph: one page that holds its style, its script and its data.
//!
//! The page is both HTML and well-formed XML, so a browser opens it as `*.html` or as `*.svg`.

mod rows;
mod title;

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::options::{ExportOptions, deliver};
use super::stacks::{FlameStacks, check_samples, profile_options, read_profile};
use crate::perfdata::Reader;
use crate::profile::{EventProfile, Profile, ProfileOptions, TimeWindow, read_both};
use crate::text::{escape_in_json, printable};

pub fn write(reader: &mut Reader, options: &ExportOptions) -> Result<()> {
    let profile = read_profile(reader, options)?;
    let stacks = FlameStacks::new(&profile, reader.events(), options);
    deliver(options, |out| {
        page(out, &stacks, (reader, &profile), None, options)
    })
}

/// The differential graph, in which colour shows how each share has changed since `base`.
pub fn write_changes(
    reader: &mut Reader,
    (base, base_time): (&mut Reader, Option<TimeWindow>),
    options: &ExportOptions,
) -> Result<()> {
    let own = ProfileOptions {
        labels: Vec::new(),
        ..profile_options(options)
    };
    let mut of_base = own.clone();
    of_base.only.time = base_time;
    let [old, new] = read_both([base, reader], [of_base, own])?;
    check_samples(&new, options)?;
    let sides = [(&old, base.events()), (&new, reader.events())];
    let stacks =
        FlameStacks::beside_base(sides.map(|(profile, events)| EventProfile { profile, events }))?;
    deliver(options, |out| {
        page(out, &stacks, (reader, &new), Some(base), options)
    })
}

fn page(
    out: &mut dyn Write,
    stacks: &FlameStacks,
    (reader, profile): (&Reader, &Profile),
    base: Option<&Reader>,
    options: &ExportOptions,
) -> Result<()> {
    let template = include_str!("page.html")
        .replace("{{style}}", include_str!("page.css"))
        .replace("{{script}}", include_str!("page.js"));
    let (before, after) = template.split_once("{{data}}").unwrap_or_default();
    let title = (options.title.clone()).unwrap_or_else(|| title::of(&reader.metadata().cmdline));
    let note = |reader: &Reader, place| {
        let lost = reader.losses().total();
        (lost > 0).then(|| format!("{lost} lost{place}"))
    };
    let notes = [
        note(reader, ""),
        base.and_then(|it| note(it, " in the base")),
        profile.broken_stacks.warning(),
    ];
    // This is `Data` in `page.js`.
    write!(
        out,
        r#"{before}{{"title":{},"notes":{},"compared":{},"frames":{},"graphs":["#,
        inert(&json!(printable(title.as_bytes())).to_string()),
        json!(Vec::from_iter(notes.iter().flatten())),
        base.is_some(),
        inert(&serde_json::to_string(&stacks.frames)?),
    )?;
    for (index, graph) in stacks.graphs.iter().enumerate() {
        write!(
            out,
            r#"{}{{"event":{},"timed":{},"rows":["#,
            if index > 0 { "," } else { "" },
            inert(&json!(graph.name).to_string()),
            graph.is_timed(options.measure),
        )?;
        rows::write(out, stacks, graph, options.measure, base.is_some())?;
        write!(out, "]}}")?;
    }
    Ok(write!(out, "]}}{after}")?)
}

/// `json` with escapes for all that means something, or is not allowed, in HTML or XML.
fn inert(json: &str) -> String {
    escape_in_json(json, |c| "<>&\u{fffe}\u{ffff}".contains(c))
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
