//! `record` with sampling events and groups, where the kernel's version makes no difference.

mod changes;
mod locked_memory;

use perfsieve_tests::{CALL, Counts, Scratch};

#[test]
fn a_members_own_period_survives_leader_sampling() {
    let dir = Scratch::new();
    let record = |events: &str| {
        dir.perfsieve(&format!(
            "record -N --summary sum -e {events} -- workload spin 100"
        ))
        .ok()
    };
    let (leader, member) = ("cpu-clock/period=2000000/", "task-clock/period=5000000/");
    record(&format!("{{{leader},{member}}}:S"));
    assert_eq!(dir.periods("perf.data"), [2_000_000, 5_000_000]);
    let summary = dir.summary("sum");
    let [first, second] = [leader, member].map(|name| summary.of(name).kept);
    assert!(first > second && second > 0, "{summary:?}");
    assert_eq!(first + second, dir.raw_samples("perf.data"));
    let report = dir.perf("report --group --stdio").ok();
    report
        .prints(&format!("anon group {{ {leader}, {member} }}"))
        .prints("workload_spin");

    record("{page-faults/period=1/,minor-faults/period=2/}:S");
    assert_eq!(dir.periods("perf.data"), [1, 2]);
    let summary = dir.summary("sum");
    let [faults, halved] =
        ["page-faults/period=1/", "minor-faults/period=2/"].map(|name| summary.of(name).kept);
    assert!(halved > faults / 3 && halved <= faults / 2, "{summary:?}");

    record("faults{page-faults/period=1/,minor-faults}:S");
    assert_eq!(dir.periods("perf.data"), [1, 0]);
    assert_eq!(dir.summary("sum").of("minor-faults").kept, 0);
    dir.perf("report --group --stdio")
        .ok()
        .prints("faults { page-faults/period=1/, minor-faults }");
    for args in ["evlist -v", "evlist -g"] {
        assert_eq!(dir.perfsieve(args).ok().stdout, dir.perf(args).ok().stdout);
    }
}

#[test]
fn an_event_added_later_reaches_the_commands_children() {
    let dir = Scratch::new();
    dir.sh("mkfifo go").ok();
    let mut recorder = dir.recorder(
        "record -N --summary sum -- sh -c '(echo ready; read line < go; exec workload calls 9); true'",
    );
    recorder.process.wait_for_stdout("ready");
    recorder.ok(&format!("enable-event {{{CALL},dummy}}"));
    dir.write("go", "\n");
    recorder.process.wait().ok();
    assert_eq!(dir.summary("sum").of(CALL), Counts::kept(9));
}

#[test]
fn a_new_period_reaches_children_that_exist_already() {
    let dir = Scratch::new();
    dir.sh("mkfifo go").ok();
    let script = "(echo ready; read line < go; exec workload spin 50); true";
    let mut recorder = dir.recorder(&format!(
        "record -N -F 100 -e cpu-clock -- sh -c '{script}'"
    ));
    recorder.process.wait_for_stdout("ready");
    recorder.ok("period cpu-clock 2000000");
    dir.write("go", "\n");
    recorder.process.wait().ok();
    let mut events = dir.events("perf.data");
    events.retain(|event| event.comm == "workload");
    assert!(!events.is_empty() && events.iter().all(|event| event.json["period"] == 2_000_000));
}

#[test]
fn a_removed_sampling_event_makes_room_for_another() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let line = format!("record -N --summary sum -e {CALL} -p {}", steps.pid());
    let mut recorder = dir.recorder(&line);
    // More than a recording can have at once, and then the first again.
    for period in (100_000..100_040).chain([100_000]) {
        let event = format!("cpu-clock/period={period}/");
        let id = recorder.ok(&format!("enable-event {event}"))["id"].clone();
        steps.step("spin 5");
        recorder.ok(&format!("remove-rule {id}"));
    }
    recorder.stop().ok();
    let summary = dir.summary("sum");
    assert!(summary.of("cpu-clock/period=100039/").kept > 0);
    assert_eq!(summary.total().kept, dir.raw_samples("perf.data"));
}
