//! Tests of `record` that run only on the host, where runs are quick and util-linux is at hand.

mod stalls;

use std::io::Write;
use std::process::Stdio;

use perfsieve_tests::{CALL, Scratch, ScriptEvent};

#[test]
fn a_one_call_program_gives_one_event_every_time() {
    let dir = Scratch::new();
    for run in 0..50 {
        dir.perfsieve(&format!("record -m 1 -e {CALL} -- workload once"))
            .ok();
        assert_eq!(dir.events("perf.data").len(), 1, "in run {run}");
    }
}

#[test]
fn a_low_descriptor_limit_is_raised_or_the_need_is_stated() {
    let dir = Scratch::new();
    let record = "perfsieve record -o perf.data -e 'sched:*' -- sh -c 'ulimit -n'";
    dir.sh(&format!("ulimit -Sn 24; {record}"))
        .ok()
        .prints("24");
    // Only CAP_SYS_RESOURCE could raise the hard limit.
    let bounded = dir.sh(&format!(
        "ulimit -n 40; setpriv --bounding-set -sys_resource {record}"
    ));
    bounded.fails(1).says("raise it with `ulimit -n");
}

#[test]
fn a_missing_privilege_is_named_with_its_fix() {
    let dir = Scratch::new();
    let record = format!(
        "setpriv --bounding-set -bpf,-sys_admin perfsieve record -o perf.data -e {CALL} -- touch started"
    );
    dir.sh(&record).fails(1).says("CAP_BPF").says("sudo");
    assert!(!dir.path("started").exists());
}

#[test]
fn a_terminal_shows_the_running_totals() {
    let dir = Scratch::new();
    let record = format!("perfsieve record -e {CALL} -- workload steps");
    let terminal = dir
        .program("script")
        .args(["-qec", &record, "/dev/null"])
        .env("TERM", "xterm");
    let mut terminal = terminal.stdin(Stdio::piped()).spawn();
    let keys = terminal.child.stdin.as_mut().unwrap();
    keys.write_all(b"calls 12\n").unwrap();
    terminal.wait_for_stdout(": 12 kept, 0 filtered, 0 lost, ");
    terminal.wait().ok().prints("Wrote ");
}

#[test]
fn the_closing_line_gives_the_size_of_the_file_that_it_names() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!("record -o x -e {CALL} -p {}", steps.pid()));
    steps.calls(1000);
    recorder.ok("rotate");
    let said = recorder.stop().ok();
    let size = dir.path("x").metadata().unwrap().len() as f64 / 1024.0;
    said.says(&format!("Wrote {size:.1} KiB to x ("))
        .says("in all files");
}

#[test]
fn wall_clock_times_are_right_in_a_time_namespace() {
    let dir = Scratch::new();
    let year = || dir.command("date +%Y-").ok().stdout.trim().to_owned();
    let before = year();
    let record = format!("perfsieve record -o perf.data -e {CALL} -- workload once");
    dir.sh(&format!("unshare -T --monotonic 100000000 -f {record}"))
        .ok();
    let script = dir.perfsieve("script -F tod").ok();
    assert!(
        [before, year()]
            .iter()
            .any(|year| script.stdout.contains(year)),
        "{script}"
    );
}

#[test]
fn perfs_spellings_are_taken() {
    let dir = Scratch::new();
    for flags in ["-z", "-z 3", "-z3", "-R -gz"] {
        dir.perfsieve(&format!("record -e {CALL}:k {flags} workload once"))
            .ok();
        assert_eq!(dir.events("perf.data").len(), 1, "{flags}");
    }
    dir.perfsieve(&format!("record -e {CALL} -z echo -z word"))
        .ok()
        .prints("-z word");
    let plan = dir
        .perfsieve("record --dry-run --json -F max -e cpu-clock true")
        .ok()
        .json();
    assert!(plan["groups"][0][0]["freq"].as_u64() > Some(0));
    for flags in ["-c 0", "-F x"] {
        dir.perfsieve(&format!("record {flags} true"))
            .fails(2)
            .says("a whole number, 1 or more");
    }
    dir.perfsieve("stat -v -ddd --dry-run true")
        .ok()
        .prints("iTLB-loads");
    dir.perfsieve("stat -n true")
        .ok()
        .says("seconds time elapsed");
}

#[test]
fn a_leader_that_another_threads_exec_replaces_keeps_its_pid_in_a_namespace() {
    let dir = Scratch::new();
    // A few of so many leaders are still on their CPUs when they lose their ids.
    dir.sh("unshare -pf --mount-proc perfsieve record -N -e sched:sched_switch -- reexec 4000")
        .ok();
    let events = dir.events("perf.data");
    let of_ours = |event: &&ScriptEvent| event.fields["prev_comm"] == "reexec";
    let ours: Vec<_> = events.iter().filter(of_ours).collect();
    assert!(ours.len() >= 4000, "{}", ours.len());
    for event in ours {
        assert!(event.pid == 2 && event.tid > 0, "{event:?}");
    }
}
