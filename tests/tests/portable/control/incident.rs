//! `enable-event --for` and `freq`.

use std::collections::BTreeSet;

use perfsieve_tests::{CALL, Counts, Recorder, Scratch, wait_until};
use serde_json::{Value, json};

use super::{FORK, recording, refused};

fn rule(recorder: &mut Recorder, index: usize) -> Value {
    recorder.ok("rules")["rules"][index].take()
}

#[test]
fn a_rule_expires_by_itself_and_keeps_its_table() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("-e {FORK} --summary sum"));
    let enter = |recorder: &mut Recorder, lifetime: &str| {
        for flags in ["", "--by comm"] {
            recorder.ok(&format!("enable-event {CALL} {flags} {lifetime}"));
        }
    };
    enter(&mut recorder, "--for 1h");
    let left = rule(&mut recorder, 1)["expires_in_ms"].as_u64().unwrap();
    assert!((1..=3_600_000).contains(&left));
    steps.calls(7);
    enter(&mut recorder, "--for 1ms");
    recorder.process.wait_for_stderr("3 expired");
    assert_eq!(rule(&mut recorder, 1)["enabled"], false);
    steps.calls(100);
    assert_eq!(recorder.ok("aggregates")["rules"][0]["rows"][0]["count"], 7);

    enter(&mut recorder, "--for 1h");
    enter(&mut recorder, "");
    assert_eq!(rule(&mut recorder, 1)["expires_in_ms"], Value::Null);
    steps.calls(20);
    recorder.stop().ok();
    assert_eq!(dir.summary("sum").of(CALL), Counts::kept(27));
}

#[test]
fn a_rule_from_the_start_does_not_expire_unless_it_was_off() {
    let dir = Scratch::new();
    let (_steps, mut recorder) = recording(&dir, &format!("-e {CALL}"));
    let enter = format!("enable-event {CALL} --for 1ms");
    let warning = recorder.ok(&enter)["warnings"][0].to_string();
    assert!(warning.contains("--for does not end it"), "{warning}");
    assert_eq!(rule(&mut recorder, 0)["expires_in_ms"], Value::Null);
    recorder.ok(&format!("disable-event {CALL}"));
    recorder.ok(&enter);
    recorder.process.wait_for_stderr("Rule 1 expired");
}

#[test]
fn a_rule_that_cannot_expire_holds_up_no_other() {
    let dir = Scratch::new();
    let (_steps, mut recorder) = recording(&dir, &format!("-N --attach task -e {FORK}"));
    // Without rule 2 the kernel's filter would have to change.
    for rest in ["--for 1h", "--filter 'common_pid == 1'", "--for 1ms"] {
        recorder.ok(&format!("enable-event {CALL} {rest}"));
    }
    recorder.process.wait_for_stderr("rule 2 cannot expire yet");
    recorder.ok("enable-event sched:sched_process_exit --for 1ms");
    recorder.process.wait_for_stderr("Rule 4 expired");
    assert!(rule(&mut recorder, 1)["expires_in_ms"].is_u64());
}

#[test]
fn an_event_that_was_closed_comes_back_with_its_new_frequency() {
    let dir = Scratch::new();
    let event = "cpu-clock/freq=500,call-graph=dwarf/";
    let (mut steps, mut recorder) = recording(&dir, &format!("-N -e {event}"));
    let enter = format!("enable-event {event}");
    for command in [
        "remove-rule 1",
        "disable",
        &enter,
        "freq cpu-clock 250",
        "enable",
    ] {
        recorder.ok(command);
    }
    wait_until("a sample at the new frequency", || {
        steps.step("spin 20");
        let file = recorder.ok("rotate")["path"].take();
        let script = format!("script -F period -i {}", file.as_str().unwrap());
        dir.perfsieve(&script).ok().stdout.contains("4000000")
    });
}

#[test]
fn a_new_frequency_shows_in_the_periods_of_the_samples() {
    for event in [
        "cpu-clock/freq=500/",
        "cpu-clock/freq=500,call-graph=dwarf/",
    ] {
        let dir = Scratch::new();
        let (mut steps, mut recorder) = recording(&dir, &format!("-N -e {event} --summary sum"));
        let mut sample = |recorder: &mut Recorder| {
            // Some may be from before the last command, but not a whole step's.
            for _ in 0..2 {
                let before = recorder.status().total().kept;
                wait_until("a sample", || {
                    steps.step("spin 20");
                    recorder.status().total().kept > before
                });
            }
        };
        sample(&mut recorder);
        refused(
            &mut recorder,
            "freq cpu-clock 99999999999",
            "kernel's limit",
        );
        recorder.ok("freq cpu-clock 250");
        assert_eq!(rule(&mut recorder, 0)["frequencies"], json!({event: 250}));
        sample(&mut recorder);
        recorder.stop().ok();
        let script = dir.perf("script -F period").ok().stdout;
        let periods = Vec::from_iter(script.split_whitespace());
        assert_eq!(periods.len() as u64, dir.summary("sum").total().kept);
        assert_eq!(BTreeSet::from_iter(periods), ["2000000", "4000000"].into());
        assert_eq!(dir.perf("evlist").ok().stdout.matches(event).count(), 1);
    }
}

#[test]
fn only_what_can_vary_takes_a_frequency() {
    let dir = Scratch::new();
    let events = format!("-N -e {CALL} -e task-clock/period=1000000,call-graph=dwarf/");
    let (_steps, mut recorder) = recording(&dir, &events);
    refused(
        &mut recorder,
        &format!("freq {CALL} 9"),
        "no sampling event",
    );
    refused(&mut recorder, "freq task-clock 9", "start it with -F");
    refused(&mut recorder, "freq absent 9", "can't find");
    assert_eq!(rule(&mut recorder, 1)["frequencies"], json!({}));
}
