//! `-D`.

use std::time::{Duration, Instant};

use perfsieve_tests::{CALL, Scratch, monotonic};

use super::{decoded, recording};

#[test]
fn a_delay_passes_before_events_are_on_and_commands_are_served_meanwhile() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("-D 3600000 -e {CALL}"));
    steps.calls(5);
    assert_eq!(recorder.ok("disable")["message"], "Events already disabled");
    recorder.stop().ok();
    assert_eq!(decoded(&dir, CALL), 0);

    let start = Instant::now();
    let (mut steps, mut recorder) = recording(&dir, &format!("-D 300 -e {CALL}"));
    recorder.process.wait_for_stderr("Events enabled");
    assert!(start.elapsed() >= Duration::from_millis(300));
    steps.calls(5);
    recorder.stop().ok();
    assert_eq!(decoded(&dir, CALL), 5);
}

/// Makes calls under two ranges of `length` ms, and requires that exactly those within them are
/// kept. Returns whether a call fell before, in, between and in them, which takes some speed.
fn calls_fall_in_every_span(length: u32) -> bool {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let [a, b, c, d] = [1, 2, 3, 4].map(|edge| edge * length);
    let line = format!(
        "record --control unix:sock -D {a}-{b},{c}-{d} -e {CALL} -p {}",
        steps.pid()
    );
    let mut record = dir.perfsieve(&line).spawn();
    let mut calls = Vec::new();
    while record.is_running() {
        let said = || record.stderr().matches("Events ").count();
        let (span, start) = (said(), monotonic());
        steps.calls(1);
        let time = start..=monotonic();
        // An enable or disable by `-D` that precedes a command is logged before that command's
        // reply.
        if dir.perfsieve("ctl sock status").run().status.success() && said() == span {
            calls.push((span, time));
        }
    }
    let output = record.wait().ok();
    let said = output
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("Events "));
    assert_eq!(
        Vec::from_iter(said),
        ["disabled", "enabled", "disabled", "enabled", "disabled"]
    );
    let events = dir.events("perf.data");
    assert_eq!(decoded(&dir, CALL), events.len());
    for (span, time) in &calls {
        let kept = events
            .iter()
            .filter(|event| time.contains(&Duration::from_nanos(event.time_ns)));
        assert_eq!(
            kept.count(),
            usize::from(matches!(span, 2 | 4)),
            "at {time:?} of {calls:?}"
        );
    }
    (1..=4).all(|span| calls.iter().any(|call| call.0 == span))
}

#[test]
fn ranges_leave_gaps_and_the_last_ends_the_recording() {
    assert!(
        [300, 1200, 5000, 20_000]
            .into_iter()
            .any(calls_fall_in_every_span)
    );
}

#[test]
fn a_bad_delay_is_a_usage_error() {
    let line = format!("record -D 30-40,10-20 -e {CALL} -- workload once");
    Scratch::new()
        .perfsieve(&line)
        .fails(2)
        .says("10-20 must start after");
}
