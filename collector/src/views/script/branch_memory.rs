//! A sample's branch stack, data source and weights, as text and as JSON.

use rustc_hash::FxHashMap;

use super::addresses::frame;
use super::columns::{ScriptField, ScriptFields};
use super::json;
use crate::perfdata::{Branch, DataSource, DataSourcePart, Sample};
use crate::symbols::Symbolizer;
use crate::tracefmt::put;

/// Each part of a data source, with what precedes it in perf's text, and its name in JSON.
const PARTS: [(DataSourcePart, &str, &str); 6] = [
    (DataSourcePart::Operation, "|OP ", "op"),
    (DataSourcePart::Level, "|LVL ", "mem"),
    (DataSourcePart::Snoop, "|SNP ", "snoop"),
    (DataSourcePart::Tlb, "|TLB ", "tlb"),
    (DataSourcePart::Locked, "|LCK ", "locked"),
    (DataSourcePart::Blocked, "|BLK  ", "blocked"),
];

/// A PMU reports a few dozen data sources. Only a damaged file has more than this.
const MOST_REMEMBERED: usize = 4096;

/// Prints the columns between `addr` and `ip`. One printer gives either text or JSON.
#[derive(Default)]
pub struct MemoryPrinter {
    sources: FxHashMap<DataSource, Vec<u8>>,
    /// As in perf, a data source is as wide as the widest so far.
    width: usize,
}

impl MemoryPrinter {
    fn put_source(
        &mut self,
        out: &mut Vec<u8>,
        source: DataSource,
        render: fn(DataSource) -> String,
    ) {
        if self.sources.len() == MOST_REMEMBERED {
            self.sources.clear();
        }
        let text = self.sources.entry(source);
        out.extend_from_slice(text.or_insert_with(|| render(source).into()));
    }

    pub fn put(&mut self, out: &mut Vec<u8>, sample: &Sample, columns: ScriptFields) {
        if columns.has(ScriptField::DataSrc) {
            let start = out.len();
            self.put_source(out, sample.data_source, |source| {
                let parts = PARTS.map(|(part, label, _)| label.to_owned() + &source.describe(part));
                format!("{:16x} {}", source.0, parts.concat())
            });
            self.width = self.width.max(out.len() - start);
            put::align_left(out, start, self.width);
        }
        for (_, latency) in latencies(sample, columns) {
            let start = out.len();
            put::decimal(out, latency, 1);
            put::align_right(out, start, 16);
        }
    }

    /// With `addr`.
    pub fn put_json(
        &mut self,
        out: &mut Vec<u8>,
        sample: &Sample,
        columns: ScriptFields,
        symbols: &mut Symbolizer,
    ) {
        if columns.has(ScriptField::Addr) {
            out.extend_from_slice(b",\"addr\":");
            let at = symbols.locate_data(sample.pid, sample.addr);
            json::frame(out, &frame(symbols, at));
        }
        if columns.has(ScriptField::DataSrc) {
            self.put_source(out, sample.data_source, |source| {
                let parts = PARTS.map(|(part, _, name)| {
                    format!(r#","{name}":"{}""#, source.describe(part).trim_end())
                });
                format!(
                    r#","data_src":{{"raw":"{:#x}"{}}}"#,
                    source.0,
                    parts.concat()
                )
            });
        }
        for (name, latency) in latencies(sample, columns) {
            put_key(out, name);
            put::decimal(out, latency, 1);
        }
    }
}

fn latencies(sample: &Sample, columns: ScriptFields) -> impl Iterator<Item = (&'static str, u64)> {
    let of = sample.latencies();
    let all = [
        (ScriptField::Weight, "weight", of.weight),
        (ScriptField::InsLat, "ins_lat", of.instruction.into()),
        (ScriptField::RetireLat, "retire_lat", of.retirement.into()),
    ];
    let all = all.into_iter();
    all.filter_map(move |(column, name, value)| columns.has(column).then_some((name, value)))
}

fn put_key(out: &mut Vec<u8>, name: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

/// `FROM/TO/PREDICTION/IN_TX/ABORT/CYCLES/TYPE/SPECULATION` for each branch. As in perf, `brstack`
/// beats `brstacksym`.
pub fn put_branches(
    out: &mut Vec<u8>,
    sample: &Sample,
    columns: ScriptFields,
    symbols: &mut Symbolizer,
) {
    let (named, with_dso) = (
        !columns.has(ScriptField::Brstack),
        columns.has(ScriptField::Dso),
    );
    for branch in sample.branches {
        out.extend((!named).then_some(b' '));
        for address in [branch.source(), branch.target()] {
            let at = (named || with_dso).then(|| symbols.locate_anywhere(sample.pid, address));
            let place = at.map(|at| frame(symbols, at));
            match place.filter(|_| named) {
                Some(place) => place.put_function(out, true),
                None => put::address(out, address),
            }
            if let Some(place) = place.filter(|_| with_dso) {
                place.put_module(out);
            }
            out.push(b'/');
        }
        put_flags(out, branch);
    }
}

fn put_flags(out: &mut Vec<u8>, branch: &Branch) {
    let letter = |on, letter| if on { letter } else { b'-' };
    let prediction = |wrong| if wrong { b'M' } else { b'P' };
    out.push(branch.mispredicted().map_or(b'-', prediction));
    out.extend(branch.not_taken().then_some(b'N'));
    let in_transaction = letter(branch.in_transaction(), b'X');
    let aborts = letter(branch.aborts_transaction(), b'A');
    out.extend_from_slice(&[b'/', in_transaction, b'/', aborts, b'/']);
    put::decimal(out, branch.cycles().into(), 1);
    for word in [
        branch.kind().unwrap_or(""),
        branch.speculation().unwrap_or("-"),
    ] {
        out.push(b'/');
        out.extend_from_slice(word.as_bytes());
    }
    out.push(b' ');
}

/// The array `brstack`. Its addresses have names under `brstacksym`.
pub fn put_branches_json(
    out: &mut Vec<u8>,
    sample: &Sample,
    columns: ScriptFields,
    symbols: &mut Symbolizer,
) {
    out.extend_from_slice(b",\"brstack\":[");
    for (index, branch) in sample.branches.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        for (key, address) in [
            ("{\"from\":", branch.source()),
            (",\"to\":", branch.target()),
        ] {
            out.extend_from_slice(key.as_bytes());
            if columns.has(ScriptField::Brstacksym) {
                let at = symbols.locate_anywhere(sample.pid, address);
                json::frame(out, &frame(symbols, at));
            } else {
                out.extend_from_slice(b"{\"ip\":\"");
                put::address(out, address);
                out.extend_from_slice(b"\"}");
            }
        }
        put_flags_json(out, branch);
        out.push(b'}');
    }
    out.push(b']');
}

/// What the CPU does not say is left out.
fn put_flags_json(out: &mut Vec<u8>, branch: &Branch) {
    let flags = [
        ("mispredicted", branch.mispredicted()),
        ("in_tx", branch.in_transaction().then_some(true)),
        ("abort", branch.aborts_transaction().then_some(true)),
        ("not_taken", branch.not_taken().then_some(true)),
    ];
    for (name, flag) in flags {
        if let Some(flag) = flag {
            put_key(out, name);
            out.extend_from_slice(if flag { b"true" } else { b"false" });
        }
    }
    if branch.cycles() != 0 {
        put_key(out, "cycles");
        put::decimal(out, branch.cycles().into(), 1);
    }
    for (name, word) in [("type", branch.kind()), ("spec", branch.speculation())] {
        if let Some(word) = word {
            put_key(out, name);
            put::json_string(out, word.as_bytes());
        }
    }
}
