//! `record` keeps exactly what happened, and accounts for what it could not keep.

use std::collections::BTreeSet;
use std::process::Stdio;

use perfsieve_tests::{CALL, Counts, Scratch, Steps};

#[test]
fn counts_calls_across_threads_and_children_beside_an_untraced_twin() {
    let dir = Scratch::new();
    let mut twin = dir.steps();
    let mut traced = Steps::start(dir.perfsieve(&format!(
        "record -o perf.data -e {CALL} --summary sum.json -- workload steps"
    )));
    twin.step("calls 5000 --threads 3 --children 2");
    traced.step("calls 5000 --threads 3 --children 2");
    twin.calls(1000);
    traced.finish().ok().says("5000");

    assert_eq!(dir.summary("sum.json").of(CALL), Counts::kept(5000));
    let events = dir.events("perf.data");
    assert_eq!(events.len(), 5000);
    assert_eq!(
        events
            .iter()
            .map(|event| event.pid)
            .collect::<BTreeSet<_>>()
            .len(),
        3
    );
    assert_eq!(
        events
            .iter()
            .map(|event| event.tid)
            .collect::<BTreeSet<_>>()
            .len(),
        9
    );
    assert!(
        events
            .iter()
            .all(|event| event.comm == "workload" && event.pid != i64::from(twin.pid()))
    );
    assert!(events.is_sorted_by_key(|event| event.time_ns));
    assert_eq!(dir.perf("script").ok().stdout.lines().count(), 5000);
}

#[test]
fn the_command_is_recorded_from_its_first_instruction_and_no_earlier() {
    let dir = Scratch::new();
    dir.perfsieve("record -e 'syscalls:*' -- workload once")
        .ok();
    let events = dir.events("perf.data");
    assert_eq!(events[0].name, "syscalls:sys_exit_execve");
    assert_eq!(events.iter().filter(|event| event.name == CALL).count(), 1);
    assert_eq!(
        events[events.len() - 1].name,
        "syscalls:sys_enter_exit_group"
    );
}

#[test]
fn kept_and_lost_add_up_while_the_collector_is_stopped() {
    let dir = Scratch::new();
    let mut work = dir.steps();
    let recorder = dir.recorder(&format!(
        "record -m 1 -e {CALL} -p {} --summary sum.json --fail-on-loss",
        work.pid()
    ));
    recorder.process.signal(libc::SIGSTOP);
    work.step("calls 20000 --threads 2");
    recorder.process.signal(libc::SIGCONT);
    work.calls(1000);
    let output = recorder.stop().exited(1);
    output.says("events were lost").says("must fit `ulimit -l`");

    let counts = dir.summary("sum.json").of(CALL);
    assert!(counts.kept > 0 && counts.lost > 0, "{counts:?}");
    assert_eq!(counts.kept + counts.lost, 21000);
    let text = dir.perf("script --show-lost-events").ok().stdout;
    let lost = text.lines().filter_map(|line| {
        line.split_once("PERF_RECORD_LOST lost ")?
            .1
            .trim()
            .parse::<u64>()
            .ok()
    });
    assert_eq!(lost.sum::<u64>(), counts.lost);
    assert_eq!(text.matches(CALL).count() as u64, counts.kept);
}

#[test]
fn perf_stat_counts_exactly_at_the_same_time() {
    // One that we dispatch, one that we attach to and keep, and one that we attach to and reject.
    let events = format!("-e {CALL} -e sched:sched_process_fork -e task:task_newtask");
    let dir = Scratch::new();
    let mut work = dir.steps();
    let recorder = dir.recorder(&format!(
        "record {events} --filter 'pid == 0' -p {} --summary sum.json",
        work.pid()
    ));
    let inside = format!(
        "stat -x, {events} -p {} -- sh -c 'touch counting; read line'",
        work.pid()
    );
    let mut inside = dir.perf(&inside).stdin(Stdio::piped()).spawn();
    inside.wait_for("perf to count", |_| dir.path("counting").exists());
    work.step("calls 700 --children 6");
    let outside = dir
        .perf(&format!(
            "stat -x, {events} -- workload calls 700 --children 6"
        ))
        .ok();
    for stat in [inside.wait(), outside] {
        let counts: Vec<&str> = stat
            .stderr
            .lines()
            .filter_map(|line| line.split(',').next())
            .collect();
        assert_eq!(counts, ["700", "6", "6"], "{stat}");
    }
    recorder.stop().ok();
    let summary = dir.summary("sum.json");
    assert_eq!(summary.of(CALL), Counts::kept(700));
    assert_eq!(summary.of("sched:sched_process_fork"), Counts::kept(6));
    assert_eq!(summary.of("task:task_newtask").filtered, 6);
}

#[test]
fn dynamic_fields_are_whole() {
    let dir = Scratch::new();
    let program = dir.path("x".repeat(200));
    std::os::unix::fs::symlink(perfsieve_tests::program("workload"), &program).unwrap();
    dir.perfsieve("record -e sched:sched_process_exec --")
        .arg(&program)
        .arg("once")
        .ok();
    assert_eq!(
        dir.events("perf.data")[0].fields["filename"],
        program.to_str().unwrap()
    );
    dir.perf("script")
        .ok()
        .prints(&format!("filename={} pid=", program.display()));
}

#[test]
fn a_system_calls_string_is_the_real_one() {
    let dir = Scratch::new();
    let has_string = dir
        .perfsieve("list --fields syscalls:sys_enter_openat")
        .ok()
        .stdout
        .contains("__filename_val");
    let path = format!("/missing/{}", "long/".repeat(300));
    dir.perfsieve(&format!(
        "record -e syscalls:sys_enter_openat -- workload open {path} 3"
    ))
    .ok();
    let events = dir.events("perf.data");
    for event in &events[events.len() - 3..] {
        assert_eq!(
            event.fields["dfd"].as_u64().map(|dfd| dfd as i32),
            Some(libc::AT_FDCWD)
        );
        assert_eq!(
            event.fields["__filename_val"].as_str(),
            has_string.then_some(&*path)
        );
    }
}

#[test]
fn the_exit_status_is_the_commands() {
    let dir = Scratch::new();
    dir.perfsieve(&format!("record -e {CALL} -- sh -c 'exit 7'"))
        .fails(7);
    dir.perfsieve(&format!("record -e {CALL} -- workload crash 3"))
        .fails(128 + libc::SIGSEGV);
    assert_eq!(dir.events("perf.data").len(), 3);
    dir.perfsieve(&format!("record -e {CALL} -- no-such-program"))
        .fails(1)
        .says("no-such-program");
    assert_eq!(dir.events("perf.data").len(), 3);
}
