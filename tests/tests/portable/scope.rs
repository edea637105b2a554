//! Whose events are recorded, for the scopes that name our own workloads.

pub mod tasks;

use std::process::Stdio;

use perfsieve_tests::{CALL, Counts, Scratch, ScriptEvent, Steps, wait_until};

/// What is kept of 600 calls, which the main thread, a new thread and two children share alike.
fn kept_with(scope: &str) -> u64 {
    let dir = Scratch::new();
    let mut work = dir.steps();
    work.calls(5);
    let mut recorder = dir.recorder(&format!("record -e {CALL} {scope} {}", work.pid()));
    work.step("calls 600 --threads 2 --children 2");
    assert!(recorder.process.is_running());
    recorder.stop().ok();
    dir.events("perf.data").len() as u64
}

#[test]
fn a_process_brings_its_new_threads_and_children() {
    assert_eq!(kept_with("-p"), 600);
}

#[test]
fn a_thread_and_no_inherit_leave_them_out() {
    assert_eq!(kept_with("-t"), 100);
    assert_eq!(kept_with("--no-inherit -p"), 100);
    let dir = Scratch::new();
    dir.perfsieve(&format!(
        "record -e {CALL} --no-inherit -- workload calls 600 --threads 2 --children 2"
    ))
    .ok();
    assert_eq!(dir.events("perf.data").len(), 100);
}

#[test]
fn a_process_brings_the_threads_that_it_has() {
    let dir = Scratch::new();
    let flood = dir
        .command("workload flood --threads 1")
        .stdin(Stdio::piped())
        .spawn();
    let threads = || {
        std::fs::read_dir(format!("/proc/{}/task", flood.pid()))
            .unwrap()
            .count()
    };
    wait_until("the flooding thread", || threads() == 2);
    let mut recorder = dir.recorder(&format!("record -e {CALL}/rate=5/ -p {}", flood.pid()));
    wait_until("a call", || recorder.status().total().kept > 0);
    recorder.stop().ok();
    let event = &dir.events("perf.data")[0];
    assert_eq!(
        (event.pid, event.comm.as_str()),
        (flood.pid().into(), "workload")
    );
    assert_ne!(event.tid, event.pid);
}

#[test]
fn the_recording_ends_when_its_targets_have() {
    let dir = Scratch::new();
    let [first, mut second] = [dir.steps(), dir.steps()];
    let recorder = dir.recorder(&format!(
        "record -e {CALL} -p {},{} --summary sum.json",
        first.pid(),
        second.pid()
    ));
    first.finish();
    second.calls(9);
    second.finish();
    recorder.process.wait().ok();
    assert_eq!(dir.summary("sum.json").of(CALL), Counts::kept(9));
    dir.perfsieve(&format!("record -e {CALL} -p 4194303"))
        .fails(1)
        .says("there is no process 4194303");
}

#[test]
fn scheduler_events_include_the_targets_wakeups_and_switches_in() {
    let dir = Scratch::new();
    let mut work = dir.steps();
    let pid = i64::from(work.pid());
    let asleep = || {
        std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .unwrap()
            .contains(") S ")
    };
    let recorder = dir.recorder(&format!(
        "record -e sched:sched_switch,sched:sched_waking -p {pid}"
    ));
    for _ in 0..20 {
        wait_until("the workload to sleep", asleep);
        work.calls(1);
    }
    recorder.stop().ok();
    let events = dir.events("perf.data");
    let by_others = |field: &str| {
        events
            .iter()
            .filter(|event| event.tid != pid && event.fields[field] == pid)
            .count()
    };
    assert!(by_others("pid") >= 20, "{events:?}");
    assert!(by_others("next_pid") > 0, "{events:?}");
    assert!(events.iter().all(|event| event.tid == pid
        || event.fields["pid"] == pid
        || event.fields["next_pid"] == pid));
}

#[test]
fn pids_are_those_of_our_namespace() {
    let dir = Scratch::new();
    let script = format!(
        "unshare -pf --mount-proc perfsieve record -o perf.data -e {CALL} -- workload steps"
    );
    let mut work = Steps::start(dir.sh(&script));
    work.calls(3);
    work.finish().ok();
    let events = dir.events("perf.data");
    // perfsieve is 1, and forks before it starts a thread.
    let tasks = events
        .iter()
        .map(|event| (event.pid, event.tid, &*event.comm));
    assert_eq!(tasks.collect::<Vec<_>>(), [(2, 2, "workload"); 3]);
}

#[test]
fn the_procfs_of_another_namespace_names_no_task() {
    let dir = Scratch::new();
    let inside = |line: &str| dir.command(&format!("unshare -pf perfsieve {line}"));
    for line in ["record -p 2 --with-children", "stat -t 2"] {
        let output = inside(&format!("{line} -e {CALL} -- true")).fails(1);
        output.says("another PID namespace").says("--mount-proc");
    }
    inside("doctor").run().prints("--mount-proc");
    // The command is 2, which in that procfs is kthreadd.
    inside(&format!("record -e {CALL} -- workload calls 3"))
        .ok()
        .says("--mount-proc");
    let names = dir.events("perf.data").into_iter().map(|event| event.comm);
    assert_eq!(Vec::from_iter(names), ["workload"; 3]);
}

#[test]
fn pids_are_kept_by_a_task_that_is_reaped_while_it_runs() {
    const DEAD: u64 = 0x10;
    let dir = Scratch::new();
    dir.sh("unshare -pf --mount-proc perfsieve record -o perf.data \
            -e sched:sched_process_exit,sched:sched_switch -- workload calls 18 --threads 8")
        .ok();
    let events = dir.events("perf.data");
    let named = |name| events.iter().filter(move |event| event.name == name);
    // A thread reaps itself, and then leaves the CPU. The fields have the host's ids.
    let mut reaped = 0;
    for exit in named("sched:sched_process_exit") {
        let is_its = |switch: &&ScriptEvent| switch.fields["prev_pid"] == exit.fields["pid"];
        for switch in named("sched:sched_switch").filter(is_its) {
            assert_eq!((switch.pid, switch.tid), (2, exit.tid), "{switch:?}");
            assert_eq!(switch.fields["prev_comm"], switch.comm, "{switch:?}");
            reaped += usize::from(switch.fields["prev_state"] == DEAD);
        }
    }
    assert!(reaped > 0, "{events:?}");
}
