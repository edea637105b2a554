//! The tables that `cargo xtask events generate` makes from libpfm4. `LICENSE-LIBPFM4` has their licence.
//!
//! A table starts with `#`, the pattern of its CPU ids and the CPU's name. Each further line has an event's
//! name, terms and description. Tabs are between the fields.

use anyhow::{Context, Result};

use super::cpuid::CpuId;
use super::event::{EventsByName, VendorEvent};

pub(super) const COMPRESSED: &[u8] = include_bytes!("builtin.tsv.zst");

pub(super) fn text() -> Result<String> {
    let bytes = zstd::decode_all(COMPRESSED).context("the built-in events are damaged")?;
    Ok(String::from_utf8(bytes)?)
}

/// The CPU's name and its events, if it has a table.
pub(super) fn table(cpuid: &CpuId) -> Result<Option<(String, EventsByName)>> {
    let text = text()?;
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let heading = line.strip_prefix('#').and_then(|it| it.split_once('\t'));
        if let Some((pattern, model)) = heading
            && cpuid.matches(pattern)?
        {
            return Ok(Some((model.to_owned(), lines.map_while(event).collect())));
        }
    }
    Ok(None)
}

/// `None` for a heading, which has only two fields.
fn event(line: &str) -> Option<(String, VendorEvent)> {
    let mut fields = line.splitn(3, '\t').map(str::to_owned);
    let name = fields.next()?;
    let (terms, description) = (Ok(fields.next()?), fields.next()?);
    Some((name, VendorEvent { terms, description }))
}

/// Whether any built-in table has an event of this name.
pub fn is_on_any_cpu(name: &str) -> bool {
    let start = format!("\n{}\t", name.to_ascii_lowercase());
    text().is_ok_and(|text| text.contains(&start))
}
