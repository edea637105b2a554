//! `script` beside perf, on a real build.

use std::collections::BTreeSet;

use perfsieve_tests::{Recorder, Scratch};

const EVENTS: &str = "-m 16M -e 'sched:*,signal:*,kmem:*,syscalls:*'";

/// Formats that perf cannot parse, by its own account or by the differences in `docs/reading.md`.
const UNPARSED: [&str; 3] = [
    "[FAILED TO PARSE]",
    "kmem:mm_page_alloc_extfrag:",
    "sched:sched_skip_cpuset_numa:",
];

/// Records a build with `record`, and requires that both tools print it alike.
fn build_prints_as_in_perf(record: impl FnOnce(&Scratch, &str)) {
    let dir = Scratch::new();
    dir.write("main.c", "int main(void) { return 0; }\n");
    dir.write("Makefile", "main: main.c\n\tcc -o main main.c && ./main\n");
    record(&dir, &format!("{EVENTS} -- make -s"));

    let fields = "script --ns -F comm,pid,tid,cpu,time,event,trace";
    let (ours, perfs) = (
        dir.perfsieve(fields).ok().stdout,
        dir.perf(fields).ok().stdout,
    );
    let mut perfs = perfs.lines();
    let mut compared = BTreeSet::new();
    // The other task of a switch may be any, and we escape a name that perf prints raw.
    let has_escape = |line: &&str| line.contains(" sched:") && line.contains('\\');
    for ours in ours.lines().filter(|line| !has_escape(line)) {
        let (head, _) = ours.split_once(": ").unwrap();
        // What perf cannot parse it prints raw, with any line breaks in it.
        let perfs = perfs.find(|line| line.starts_with(head)).expect(ours);
        if !UNPARSED.iter().any(|mark| perfs.contains(mark)) {
            assert_eq!(ours, perfs);
            compared.insert(ours[head.len() + 1..].split_whitespace().next().unwrap());
        }
    }
    let events = dir.perf("script -F event").ok().stdout;
    assert_eq!(ours.lines().count(), events.lines().count());
    for event in [
        "sched:sched_switch:",
        "signal:signal_deliver:",
        "kmem:kmalloc:",
        "kmem:mm_page_alloc:",
        "syscalls:sys_enter_openat:",
        "syscalls:sys_exit_execve:",
    ] {
        assert!(compared.contains(event), "no {event} in {compared:?}");
    }
}

#[test]
fn perfs_recording_of_a_build_prints_as_in_perf() {
    let record = "record -q -B -N --no-bpf-event";
    build_prints_as_in_perf(|dir, what| drop(dir.perf(&format!("{record} {what}")).ok()));
}

#[test]
fn our_recording_of_a_build_prints_as_in_perf() {
    build_prints_as_in_perf(|dir, what| drop(dir.perfsieve(&format!("record {what}")).ok()));
}

#[test]
fn perf_prints_our_pipe_while_it_is_recorded() {
    let dir = Scratch::new();
    let mut target = dir.steps();
    let (records, output) = std::io::pipe().unwrap();
    let record = format!(
        "record -e 'sched:*' -o - --control unix:ctl -p {}",
        target.pid()
    );
    let recorder = Recorder::start(dir.perfsieve(&record).stdout(output), dir.path("ctl"));
    // perf holds its lines back unless it writes to a terminal.
    let perf = dir.command("stdbuf -oL perf script -i -").with_tracefs();
    let mut perf = perf.stdin(records).spawn();
    target.step("fork 1");
    perf.wait_for_stdout("sched:sched_process_exit: comm=workload");
    recorder.stop().ok();
    perf.wait().ok();
}
