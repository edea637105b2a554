//! The figure beside a count: a rate, a ratio to another count, or a topdown share.

use std::time::Duration;

use crate::attach::counters::CountRow;
use crate::perfdata::attr::kind;
use crate::plan::counters::{CounterRole, TOPDOWN_NAMES};
use crate::spec::generic::GenericEvent;

const CACHES: [&str; 5] = [
    "of all L1-dcache accesses",
    "of all L1-icache accesses",
    "of all LL-cache accesses",
    "of all dTLB cache accesses",
    "of all iTLB cache accesses",
];

/// The bit of a cache event's config that makes it count misses.
const MISSES: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DerivedMetric {
    pub value: f64,
    pub decimals: usize,
    pub is_percent: bool,
    pub unit: &'static str,
}

impl DerivedMetric {
    fn plain(value: f64, decimals: usize, unit: &'static str) -> Self {
        Self {
            value,
            decimals,
            is_percent: false,
            unit,
        }
    }

    fn percent(share: f64, decimals: usize, unit: &'static str) -> Self {
        Self {
            is_percent: true,
            ..Self::plain(100.0 * share, decimals, unit)
        }
    }
}

/// The shares of `--topdown`, each with its level, if `row` is the last that they need. `rows` are those of its place.
pub fn topdown(row: &CountRow, rows: &[&CountRow]) -> Vec<(u8, DerivedMetric)> {
    let Some(own) = row.counter.topdown else {
        return Vec::new();
    };
    let on_pmu = rows
        .iter()
        .filter(|other| other.counter.pmu == row.counter.pmu);
    let mut inputs: Vec<_> = on_pmu
        .filter_map(|other| Some((other.counter.topdown?.position, other.value())))
        .collect();
    if inputs.last().map(|&(position, _)| position) != Some(own.position) {
        return Vec::new();
    }
    inputs.sort_by_key(|&(position, _)| position);
    let counts: Vec<f64> = inputs.into_iter().filter_map(|(_, count)| count).collect();
    let shares = own.formula.shares(&counts).into_iter();
    shares
        .map(|it| (it.level, DerivedMetric::percent(it.share, 1, it.name)))
        .collect()
}

/// `rows` are those of its place.
pub fn figure(row: &CountRow, rows: &[&CountRow], elapsed: Duration) -> Option<DerivedMetric> {
    let count = row.scaled().filter(|_| row.counter.topdown.is_none())? as f64;
    let per = |total: f64| (total > 0.0).then(|| count / total);
    let peer = |wanted: GenericEvent| {
        total(
            peers(row, rows),
            |role| matches!(role, CounterRole::Generic(event) if *event == wanted),
        )
    };
    let hardware = |config| peer(GenericEvent::new(kind::HARDWARE, config));
    let ratio = match row.counter.role {
        CounterRole::Generic(event) if event.is_clock() => {
            return Some(DerivedMetric::plain(
                per(elapsed.as_nanos() as f64)?,
                3,
                "CPUs utilized",
            ));
        }
        CounterRole::Generic(GenericEvent {
            kind: kind::HARDWARE,
            config,
        }) => match config {
            0 => per(clock(rows)).map(|ghz| DerivedMetric::plain(ghz, 3, "GHz")),
            1 => per(hardware(0)).map(|ipc| DerivedMetric::plain(ipc, 2, "insn per cycle")),
            3 => {
                per(hardware(2)).map(|share| DerivedMetric::percent(share, 2, "of all cache refs"))
            }
            5 => per(hardware(4)).map(|share| DerivedMetric::percent(share, 2, "of all branches")),
            7 => per(hardware(0))
                .map(|share| DerivedMetric::percent(share, 2, "frontend cycles idle")),
            8 => per(hardware(0))
                .map(|share| DerivedMetric::percent(share, 2, "backend cycles idle")),
            _ => None,
        },
        CounterRole::Generic(GenericEvent {
            kind: kind::HW_CACHE,
            config,
        }) if config & MISSES != 0 => {
            let share = per(peer(GenericEvent::new(kind::HW_CACHE, config & !MISSES)));
            let unit = CACHES.get((config & 0xff) as usize);
            share
                .zip(unit)
                .map(|(share, unit)| DerivedMetric::percent(share, 2, unit))
        }
        CounterRole::Tool(_) => return None,
        CounterRole::Topdown(metric) => {
            let name = TOPDOWN_NAMES[usize::from(metric % 4)][usize::from(metric / 4)];
            per(slots(row, rows)).map(|share| DerivedMetric::percent(share, 1, name))
        }
        _ => None,
    };
    ratio.or_else(|| Some(rate(per(clock(rows))? * row.counter.unit.scale * 1e9)))
}

/// The rows that were counted on the same PMU, in the same privilege levels.
fn peers<'a>(
    row: &'a CountRow,
    rows: &'a [&'a CountRow],
) -> impl Iterator<Item = &'a CountRow> + Clone {
    let setting = |row: &'a CountRow| {
        let given = row.counter.modifiers;
        let levels = [
            given.user,
            given.kernel,
            given.hypervisor,
            given.guest,
            given.host,
            given.non_idle,
        ];
        (&row.counter.pmu, levels)
    };
    rows.iter()
        .copied()
        .filter(move |other| setting(other) == setting(row))
}

/// The count of the first row in this role, or 0.
fn total<'a>(
    rows: impl Iterator<Item = &'a CountRow>,
    wanted: impl Fn(&CounterRole) -> bool,
) -> f64 {
    let mut found = rows.filter(|row| wanted(&row.counter.role));
    found.find_map(CountRow::scaled).unwrap_or(0) as f64
}

/// The nanoseconds of CPU time in which the rows were counted.
fn clock(rows: &[&CountRow]) -> f64 {
    total(
        rows.iter().copied(),
        |role| matches!(role, CounterRole::Generic(event) if event.is_clock()),
    )
}

/// The four level 1 counts are rounded by the hardware, so their own sum is the better whole.
fn slots(row: &CountRow, rows: &[&CountRow]) -> f64 {
    let metric = |wanted| {
        peers(row, rows).find(
            |peer| matches!(peer.counter.role, CounterRole::Topdown(found) if found == wanted),
        )
    };
    let level_1: Option<u64> = (0..4).map(|wanted| metric(wanted)?.scaled()).sum();
    level_1.map_or_else(
        || total(peers(row, rows), |role| matches!(role, CounterRole::Slots)),
        |sum| sum as f64,
    )
}

fn rate(per_second: f64) -> DerivedMetric {
    let steps = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];
    let step = steps.into_iter().find(|&(size, _)| per_second > size);
    let (size, unit) = step.unwrap_or((1.0, "/sec"));
    DerivedMetric::plain(per_second / size, 3, unit)
}
