//! Every event of every task at once.
//!
//! Tests run in the order of their names, and this module's comes last: the kernel takes minutes
//! to close a thousand tracepoints, and lets nobody open one meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use perfsieve_tests::{CALL, Scratch};

#[test]
fn every_event_under_load_neither_hangs_nor_feeds_on_the_collector() {
    let dir = Scratch::new();
    let mut workload = dir.steps();
    let mut recorder = dir.recorder("record -a -e *:* --no-buffering --summary sum.json");
    let collector = recorder.process.pid();
    for step in [
        "calls 300 --threads 2 --children 2",
        "ping-pong 50",
        "fork 3",
        "open /proc/self/stat 20",
    ] {
        workload.step(step);
        recorder.ok("status");
    }
    let output = recorder.stop().ok();

    let ledger = dir.summary("sum.json");
    assert!(ledger.names().len() > 1000, "{}", ledger.names().len());
    assert_eq!(ledger.of(CALL).hits(), 300);

    let mut own = BTreeMap::new();
    let lines = dir.perf("script -F pid,event").ok().stdout;
    for line in lines.lines() {
        let (pid, event) = line.trim().split_once(' ').unwrap();
        if pid.parse() == Ok(collector) {
            *own.entry(event.trim()).or_insert(0) += 1;
        }
    }
    assert_eq!(lines.lines().count() as u64, ledger.total().kept);
    // The collector runs when it wakes another task or makes way for one. Those are the other's events.
    own.retain(|event, _| !event.starts_with("sched:"));
    assert_eq!(own, BTreeMap::new());

    let said = Vec::from_iter(output.stderr.lines());
    assert_eq!(said.len(), BTreeSet::from_iter(&said).len(), "{output}");
}
