//! Scaling, derived figures and layouts, on readings that no test machine can produce.

use std::time::Duration;

use super::*;
use crate::attach::count_places::CountPlace;
use crate::attach::counters::{CountRow, CounterReading, ToolTimes};
use crate::plan::counters::tests::planned;

const SECOND: u64 = 1_000_000_000;

/// A second in which each event had this count, and the PMU for this share of the time.
fn summary(events: &str, readings: &[(u64, f64)]) -> StatSummary {
    let plan = planned(events, Default::default());
    let row =
        |(counter, &(count, share)): (&crate::plan::counters::Counter, &(u64, f64))| CountRow {
            counter: counter.clone(),
            place: CountPlace::All,
            cpus: 0,
            reading: CounterReading {
                count,
                enabled: SECOND,
                running: (SECOND as f64 * share) as u64,
            },
            noise: None,
        };
    let times = ToolTimes {
        elapsed: Duration::from_secs(1),
        command: None,
    };
    StatSummary::new(plan.counters().zip(readings).map(row).collect(), times)
}

#[test]
fn multiplexed_counts_are_scaled_and_say_by_how_much() {
    let readings = [
        (SECOND / 2, 1.0),
        (750_000_000, 0.5),
        (750_000_000, 0.25),
        (0, 0.0),
        (1 << 33, 1.0),
    ];
    let summary = summary(
        "task-clock,cycles,instructions,branches,power/energy-pkg/",
        &readings,
    );
    let expected = [
        "500.00,msec,task-clock,1000000000,100.00,0.500,CPUs utilized",
        "1500000000,,cycles,500000000,50.00,3.000,GHz",
        "3000000000,,instructions,250000000,25.00,2.00,insn per cycle",
        "<not counted>,,branches,0,0.00,,",
        "2.00,Joules,power/energy-pkg/,1000000000,100.00,4.000,/sec",
    ];
    assert_eq!(
        StatLayout::Csv(",".into()).lines(&summary, None),
        expected.join("\n") + "\n"
    );
    let line = "        3000000000        instructions                     #    2.00  insn per cycle           (25.00%)\n";
    let table = StatLayout::Table.summary("'x'", &summary);
    assert!(table.contains(line), "{table}");
}

#[test]
fn topdown_level_1_shares_out_the_slots() {
    let events = "{slots,topdown-retiring,topdown-bad-spec,topdown-fe-bound,topdown-be-bound}";
    let summary = summary(
        events,
        &[1000, 400, 100, 200, 300].map(|count| (count, 1.0)),
    );
    let table = StatLayout::Table.summary("'x'", &summary);
    for share in [
        "40.0% Retiring",
        "10.0% Bad Speculation",
        "20.0% Frontend Bound",
        "30.0% Backend Bound",
    ] {
        assert!(table.contains(share), "{table}");
    }
}

#[test]
fn a_name_with_the_separator_is_quoted() {
    let summary = summary("cpu/event=1,umask=2/", &[(5, 1.0)]);
    assert!(
        StatLayout::Csv(",".into())
            .lines(&summary, None)
            .starts_with("5,,\"cpu/event=1,umask=2/\",")
    );
}
