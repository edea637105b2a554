//! `script` and `trace`, compared with stock perf.

use std::io::{BufRead, BufReader, pipe};

use perfsieve_tests::{Background, CALL, Scratch, wait_until};

const PERF_RECORD: &str = "record -q -B -N --no-bpf-event";
/// The next task may be any, and we escape a name that perf prints raw.
const SWITCHES: &str =
    "-e sched:sched_switch --filter '!(next_comm ~ \"*[\x01-\x1f]*\")' -e sched:sched_process_fork";
const FORKS: &str = "-- sh -c 'workload ping-pong 5; workload fork 2'";

/// Requires the same lines from both, and at least one.
#[track_caller]
fn agree(dir: &Scratch, options: &str) {
    let command = format!("script {options}");
    let (ours, perfs) = (dir.perfsieve(&command).ok(), dir.perf(&command).ok());
    for (ours, perfs) in ours.stdout.lines().zip(perfs.stdout.lines()) {
        assert_eq!(ours, perfs, "{command}");
    }
    assert_eq!(ours.stdout.len(), perfs.stdout.len(), "{command}");
    assert!(!ours.stdout.is_empty(), "{command}");
}

#[test]
fn fields_and_options_print_as_in_perf() {
    let dir = Scratch::new();
    dir.perf(&format!("{PERF_RECORD} -k mono {SWITCHES} {FORKS}"))
        .ok();
    for options in [
        "",
        "--ns -F +pid,+period,-cpu,+tod",
        "-F trace:pid,time,event --deltatime",
        "-F comm,tid,ip,sym,dso --comms workload",
        "--show-task-events --show-mmap-events",
    ] {
        agree(&dir, options);
    }
    dir.perfsieve("script").ok().prints(" ==> next_comm=");
}

#[test]
fn samples_and_their_stacks_are_named_as_in_perf() {
    let dir = Scratch::new();
    dir.perf(&format!(
        "{PERF_RECORD} -g -e cpu-clock:u -- workload spin 100"
    ))
    .ok();
    // Only the workload's own code: libc's functions have aliases, among which either tool may pick.
    for options in ["script --max-stack 1", "script -G"] {
        let spinning = |text: &str| -> Vec<String> {
            let lines = text
                .lines()
                .filter(|line| line.contains(" workload_spin+0x"));
            lines.map(str::to_owned).collect()
        };
        let ours = spinning(&dir.perfsieve(options).ok().stdout);
        assert_eq!(ours, spinning(&dir.perf(options).ok().stdout));
        assert!(!ours.is_empty());
    }
    let leaf = |sample: &perfsieve_tests::ScriptEvent| {
        sample.json["stack"][0]["symbol"] == "workload_spin"
    };
    assert!(dir.events("perf.data").iter().any(leaf));
}

#[test]
fn a_pipe_from_perf_is_read() {
    let dir = Scratch::new();
    let pipeline = format!("perf {PERF_RECORD} -e {CALL} -o - workload calls 7 | perfsieve script");
    assert_eq!(dir.sh(&pipeline).ok().stdout.matches(CALL).count(), 7);
}

#[test]
fn a_closed_pipe_ends_printing_quietly() {
    let dir = Scratch::new();
    dir.perf(&format!("{PERF_RECORD} -e {CALL} -- workload calls 5000"))
        .ok();
    let (lines, output) = pipe().unwrap();
    let script = dir.perfsieve("script").stdout(output).spawn();
    assert!(
        BufReader::new(lines)
            .lines()
            .next()
            .unwrap()
            .unwrap()
            .contains(CALL)
    );
    assert_eq!(script.wait().ok().stderr, "");
}

#[test]
fn a_hostile_task_name_stays_text() {
    let dir = Scratch::new();
    dir.write(
        "rename",
        r#"printf 'a\n\033[2J"\\\377' > /proc/self/comm; kill -WINCH $$"#,
    );
    dir.perf(&format!(
        "{PERF_RECORD} -e signal:signal_generate --filter 'sig == 28' -- sh rename"
    ))
    .ok();

    let text = dir.perfsieve("script --show-task-events").ok().stdout;
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text}"
    );
    let line = text.lines().find(|line| line.contains("signal:")).unwrap();
    assert_eq!(line.matches(r#"a\n\x1b[2J"\\xff"#).count(), 2, "{line}");

    let event = dir.perfsieve("script --json").ok().json();
    assert_eq!(event["comm"], "a\n\x1b[2J\"\\\u{fffd}");
    assert_eq!(event["fields"]["comm"], event["comm"]);
}

#[test]
fn trace_prints_each_event_while_it_runs_and_gains_events() {
    let dir = Scratch::new();
    let mut target = dir.steps();
    let mut trace = dir.recorder(&format!("trace -e {CALL} -p {}", target.pid()));
    target.calls(3);
    let all_three = |trace: &Background| trace.stdout().matches(CALL).count() == 3;
    trace.process.wait_for("three lines", all_three);
    trace.ok("enable-event task:task_rename");
    target.step("rename 1");
    trace.process.wait_for_stdout("oldcomm=workload newcomm=");
    assert_eq!(trace.stop().ok().stdout.lines().count(), 4);
    assert!(!dir.path("perf.data").exists());
}

#[test]
fn trace_keeps_hostile_names_and_paths_to_one_line() {
    const SHOWN: &str = r#"a\n\x1b[2J"\xff"#;
    let dir = Scratch::new();
    let script =
        r#"name=$(printf 'a\n\033[2J"\377'); printf %s "$name" > /proc/self/comm; : > "$name""#;
    dir.write("rename", script);
    let events = "-e syscalls:sys_enter_openat --filter 'comm ~ \"a*\"' -- sh rename";
    let trace = dir.perfsieve(&format!("trace {events}")).ok();
    assert_eq!(trace.stdout.lines().count(), 1, "{trace}");
    assert!(trace.stdout.trim_start().starts_with(SHOWN), "{trace}");
    let event = dir.perfsieve(&format!("trace --json {events}")).ok().json();
    assert_eq!(event["comm"], "a\n\x1b[2J\"\u{fffd}");
}

#[test]
fn trace_ends_when_its_reader_leaves() {
    let dir = Scratch::new();
    let mut target = dir.steps();
    let (lines, output) = pipe().unwrap();
    drop(lines);
    let trace = dir.perfsieve(&format!("trace -q -e {CALL} -p {}", target.pid()));
    let mut trace = trace.stdout(output).spawn();
    wait_until("trace to end", || {
        target.calls(1);
        !trace.is_running()
    });
    assert!(!trace.wait().ok().stderr.contains("error"));
}

#[test]
fn tod_is_the_wall_clock_time_of_our_recording() {
    let dir = Scratch::new();
    let now = || {
        dir.command("date -u '+%F %T'")
            .ok()
            .stdout
            .trim()
            .to_owned()
    };
    let before = now();
    dir.perfsieve(&format!("record -e {CALL} -- workload once"))
        .ok();
    let script = dir.perfsieve("script -F tod").env("TZ", "UTC").ok();
    let second = script.stdout[..before.len()].to_owned();
    assert!((before..=now()).contains(&second), "{script}");
    agree(&dir, "--ns -F +tod");
}

#[test]
fn an_unknown_field_is_a_usage_error() {
    let refused = Scratch::new().perfsieve("script -F comm,tiem").fails(2);
    refused.says("did you mean time");
}
