//! Rules that change while the recording runs.

use std::process::Stdio;

use perfsieve_tests::{CALL, Counts, Recorder, Scratch, Steps};
use serde_json::Value;

use super::{FORK, OPEN, decoded, recording, refused};

fn rules(recorder: &mut Recorder) -> Vec<Value> {
    recorder.ok("rules")["rules"].as_array().unwrap().clone()
}

/// Hits each of the three events `count` times.
fn work(steps: &mut Steps, count: u64) {
    steps.calls(count);
    steps.step(&format!("open /absent {count}"));
    steps.step(&format!("fork {count}"));
}

fn counts(dir: &Scratch) -> [usize; 3] {
    [CALL, OPEN, FORK].map(|name| decoded(dir, name))
}

#[test]
fn rules_given_before_the_start_wait_for_enable() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("-D -1 -e {CALL}"));
    recorder.ok(&format!(
        "enable-event -k 'sched:sched_process_*,{OPEN}' -x '*_fork'"
    ));
    work(&mut steps, 1);
    recorder.ok("enable");
    work(&mut steps, 2);
    recorder.stop().ok();
    assert_eq!(counts(&dir), [2, 2, 0]);
}

#[test]
fn an_event_added_late_is_in_the_same_file_and_perf_decodes_it() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("-e {CALL}"));
    work(&mut steps, 1);
    recorder.ok("enable-event -k --tracepoint sched_process_fork");
    work(&mut steps, 2);
    recorder.ok(&format!("enable-event {OPEN}"));
    work(&mut steps, 4);
    assert!(
        recorder.ok("evlist")["message"]
            .as_str()
            .unwrap()
            .contains(FORK)
    );
    recorder.stop().ok();
    assert_eq!(counts(&dir), [7, 4, 6]);
    dir.perf("script").ok().prints(&format!(
        "comm=workload pid={} child_comm=workload",
        steps.pid()
    ));
}

#[test]
fn a_recording_with_no_rules_takes_everything_with_exclusions() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, "-D -1");
    recorder.ok("disable-event -k -a");
    // The exclusion spares this test the seconds that each hundred tracepoints take to detach.
    recorder.ok(&format!(
        "enable-event -k -a -x '[!s]*,s[!cy]*,sc[!h]*,sy[!s]*,sched:sched_[!p]*,{OPEN}'"
    ));
    recorder.ok("enable");
    work(&mut steps, 3);
    recorder.stop().ok();
    assert_eq!(counts(&dir), [3, 0, 3]);
}

#[test]
fn an_exclusion_binds_the_rules_that_were_there_and_a_switch_does_not_override_it() {
    let dir = Scratch::new();
    let rule = format!("'syscalls:sys_enter_getp*,{OPEN}'");
    let (mut steps, mut recorder) = recording(&dir, &format!("-e {rule}"));
    recorder.ok("exclude 'sys_enter_getpp*'");
    let reply = recorder.send(&format!("enable {CALL}"));
    assert!(
        reply["message"].as_str().unwrap().contains("exclu"),
        "{reply}"
    );
    work(&mut steps, 1);
    let later = recorder.ok(&format!("enable-event {CALL}"))["id"].clone();
    work(&mut steps, 2);
    recorder.ok(&format!("remove-rule {later}"));
    work(&mut steps, 4);
    // Entering the first rule again clears the exclusion that it has gained since.
    recorder.ok(&format!("enable-event {rule}"));
    work(&mut steps, 8);
    assert_eq!(rules(&mut recorder).len(), 1);
    recorder.stop().ok();
    assert_eq!(counts(&dir), [10, 15, 0]);
}

#[test]
fn a_rule_is_switched_off_and_on_and_never_doubled() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("-e {CALL}"));
    let said = |reply: Value| reply["message"].as_str().unwrap().contains("already");
    assert!(said(recorder.ok(&format!("enable-event {CALL}"))));
    steps.calls(1);
    assert!(!said(recorder.ok(&format!("disable-event {CALL}"))));
    assert!(said(recorder.ok(&format!("disable-event {CALL}"))));
    assert_eq!(rules(&mut recorder)[0]["enabled"], false);
    steps.calls(2);
    assert!(!said(recorder.ok(&format!("enable-event {CALL}"))));
    assert_eq!(rules(&mut recorder).len(), 1);
    recorder.ok("enable-event 'syscalls:sys_enter_getpp*'");
    steps.calls(4);
    recorder.stop().ok();
    assert_eq!(decoded(&dir, CALL), 5);
}

#[test]
fn a_lone_exclusion_binds_one_channel() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(
        &dir,
        &format!("-e {CALL},{FORK} -e {OPEN},{FORK} --channel rare"),
    );
    recorder.ok("enable-event -k '!syscalls:*'");
    refused(&mut recorder, "enable-event -u '!a:*'", "rule");
    work(&mut steps, 2);
    recorder.stop().ok();
    assert_eq!(counts(&dir), [0, 2, 2]);
}

#[test]
fn a_refused_change_leaves_nothing_behind() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("-e {CALL}"));
    let before = (rules(&mut recorder), recorder.ok("evlist"));
    refused(
        &mut recorder,
        &format!("enable-event {OPEN},sched:sched_swich"),
        "sched:sched_switch",
    );
    refused(
        &mut recorder,
        &format!("enable-event {FORK} --filter 'child > 1'"),
        "child_pid",
    );
    let huge = vec!["dfd == 1"; 200].join(" || ");
    refused(
        &mut recorder,
        &format!("enable-event {OPEN} --filter '{huge}'"),
        "64",
    );
    refused(&mut recorder, "disable-event no:such", "no kernel rule");
    refused(&mut recorder, "remove-rule 77", "77");
    refused(&mut recorder, "period no:such 5", "no:such");
    assert_eq!((rules(&mut recorder), recorder.ok("evlist")), before);
    work(&mut steps, 2);
    recorder.stop().ok();
    assert_eq!(counts(&dir), [2, 0, 0]);
}

#[test]
fn the_limit_on_rules_is_stated_and_removing_one_makes_room() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("--summary sum.json -e {CALL}"));
    let add = |number: usize| format!("enable-event {OPEN} --filter 'flags == {number}'");
    let limit = (1..2000)
        .find(|&number| recorder.send(&add(number))["ok"] == false)
        .unwrap();
    assert!(limit >= 64, "{limit}");
    refused(&mut recorder, &add(limit), &limit.to_string());
    let last = rules(&mut recorder).pop().unwrap();
    recorder.ok(&format!("remove-rule {}", last["id"]));
    recorder.ok(&add(limit));
    steps.calls(3);
    recorder.stop().ok();
    assert_eq!(dir.summary("sum.json").of(CALL), Counts::kept(3));
}

#[test]
fn a_stream_declares_what_its_patterns_match_and_refuses_other_events() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let line = format!(
        "record --control unix:sock -o - -e 'sched:sched_process_*' --exclude {FORK} -p {}",
        steps.pid()
    );
    let mut recorder = Recorder::start(
        dir.perfsieve(&line).stdout(Stdio::piped()),
        dir.path("sock"),
    );
    let reader = dir
        .perf("script -i -")
        .stdin(recorder.process.child.stdout.take().unwrap())
        .spawn();
    work(&mut steps, 1);
    refused(&mut recorder, &format!("enable-event {CALL}"), "-e");
    recorder.ok(&format!("enable-event {FORK}"));
    work(&mut steps, 2);
    recorder.stop().ok();
    let printed = reader.wait().ok().stdout;
    assert_eq!(
        [CALL, FORK].map(|name| printed.matches(name).count()),
        [0, 2]
    );
}
