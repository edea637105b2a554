//! `-D`.

use std::time::{Duration, Instant};

use perfsieve_tests::{CALL, Scratch};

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

#[test]
fn ranges_leave_gaps_and_the_last_ends_the_recording() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("-D 100-500,1000-1400 -e {CALL}"));
    // A call counts for a span if the same messages stood before it and after it.
    let (mut surely_on, mut surely_off, mut unsure) = (0, 0, 0);
    let mut spans = Vec::new();
    while recorder.process.is_running() {
        let said = || recorder.process.stderr().matches("Events ").count();
        let before = said();
        steps.calls(1);
        std::thread::sleep(Duration::from_millis(20));
        match before {
            _ if said() != before => unsure += 1,
            2 | 4 => surely_on += 1,
            _ => surely_off += 1,
        }
        spans.push(before);
    }
    let output = recorder.process.wait().ok();
    let said: Vec<&str> = output
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("Events "))
        .collect();
    assert_eq!(
        said,
        ["disabled", "enabled", "disabled", "enabled", "disabled"]
    );
    // A switch is thrown just before it is announced, so each of the four may blur one call more.
    let kept = decoded(&dir, CALL);
    assert!(surely_on > 4 && surely_off > 4, "{spans:?}");
    assert!(
        (surely_on - 2..=surely_on + unsure + 2).contains(&kept),
        "{kept} of {spans:?}"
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
