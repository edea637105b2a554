//! Each event's two sample types: the number of its samples, and what they weigh.

use super::proto::{StringTable, ValueType};
use crate::perfdata::attr::kind;
use crate::perfdata::{AttrFlag, EventDesc};
use crate::profile::{Weight, is_span};
use crate::text::printable;

const SECOND: u64 = 1_000_000_000;

/// `cpu-clock` or `task-clock`.
fn is_clock(event: &EventDesc) -> bool {
    event.attr.kind == kind::SOFTWARE && event.attr.config <= 1
}

/// Our span, or the event of `perf record --off-cpu`.
fn is_off_cpu(event: &EventDesc) -> bool {
    event.name == "span:offcpu" || event.name == "offcpu-time"
}

/// The types of `events`, in pairs. The first clock's are those of Go's own CPU profiles, which
/// servers know.
pub fn of(events: &[&EventDesc], strings: &mut StringTable) -> Vec<[ValueType; 2]> {
    let mut names: Vec<String> = Vec::new();
    let pair = |event: &&EventDesc| {
        let own = printable(event.name.as_bytes());
        let usual = match event {
            _ if is_clock(event) => "cpu",
            _ if is_off_cpu(event) => "off_cpu",
            _ => &own,
        };
        let name = ([usual, &own].into_iter())
            .find(|name| !names.iter().any(|taken| taken == name))
            .map_or_else(|| format!("{own}_{}", names.len() + 1), String::from);
        let counted = match names.is_empty() {
            true => "samples".into(),
            false => format!("{name}_samples"),
        };
        let timed = is_clock(event) || is_off_cpu(event) || is_span(event);
        let unit = if timed { "nanoseconds" } else { "count" };
        let pair = [(&counted, "count"), (&name, unit)].map(|(name, unit)| ValueType {
            name: strings.index(name),
            unit: strings.index(unit),
        });
        names.push(name);
        pair
    };
    events.iter().map(pair).collect()
}

/// What each sample stands for, or 0 if that varies with each. A server multiplies it by the number
/// of samples, and `freq` and `period` change it during a run, so it is their mean if there are any.
pub fn period(event: &EventDesc, total: Weight) -> u64 {
    let rate = event.attr.sample_period;
    let stated = match event.attr.has(AttrFlag::Freq) {
        true if is_clock(event) => SECOND.checked_div(rate).unwrap_or(0),
        false if !is_span(event) && !is_off_cpu(event) => rate,
        _ => return 0,
    };
    total.period.checked_div(total.samples).unwrap_or(stated)
}
