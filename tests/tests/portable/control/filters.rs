//! Filters in the eBPF program, compared with stock perf.

use std::os::unix::fs::symlink;

use perfsieve_tests::{CALL, Counts, Recorder, Scratch, Steps, program};

use super::{FORK, Fifos, OPEN, decoded, recording};

const EXEC: &str = "sched:sched_process_exec";
const SIGNAL: &str = "signal:signal_generate";
const RENAME: &str = "task:task_rename";
const OPENED: &str = "syscalls:sys_exit_openat";
const RAW: &str = "raw_syscalls:sys_exit";

/// Each keeps some hits of `WORK` and rejects others. `SHELL` stands for the shell's pid.
/// None admits SIGCHLD, which a task sends when perf has already stopped watching it.
const FILTERS: &[(&str, &[&str])] = &[
    (
        SIGNAL,
        &[
            "sig == 10",
            "sig > 10 && sig <= 12",
            "sig < 12 || sig >= 0x1c",
            "sig & 4",
            "sig == 1 || sig == 10 && code == 1",
            "(sig == 1 || sig == 17) && code == 0",
            "!(sig == 10 || sig == 17)",
        ],
    ),
    (
        OPENED,
        &[
            "ret < 0",
            "ret == -2",
            "ret > -2",
            "ret != -2",
            "common_pid == SHELL",
            // Once pids have wrapped, a child's is below its parent's.
            "(common_pid > SHELL || common_pid < SHELL) && !(ret >= 0)",
        ],
    ),
    (
        OPEN,
        &[
            "flags & 0x40",
            "flags < 0x80000",
            "flags < 0xffffffffffffffff && mode > 0",
            "mode == 0666",
            "!(flags & 0x41)",
        ],
    ),
    (RAW, &["ret <= -1 && id > 0 && comm == \"beta\""]),
    (
        RENAME,
        &[
            "newcomm == \"alpha\"",
            "newcomm != \"alpha\"",
            "newcomm ~ \"al*\"",
            "newcomm ~ \"?*ta\"",
            "newcomm ~ \"*ph*\"",
            "newcomm ~ \"[a-b]?*a\"",
            "newcomm == \"a-name-too-long\"",
        ],
    ),
    (
        EXEC,
        &[
            "filename == \"./alpha\"",
            "filename != \"./alpha\"",
            "filename ~ \"./a*e*o*m\"",
            "filename ~ \"./[!a]*\" || filename ~ \"*bet\"",
            "!(filename ~ \"*ph*\") && pid > 0",
            "filename ~ \"./????\"",
            "filename ~ \"!./alpha*\"",
        ],
    ),
    (
        CALL,
        &[
            "comm ~ \"alpha*\"",
            "comm != \"beta\" && cpu < 4096",
            "comm == \"beta\" || cpu >= 4096",
            "comm == 'alpha'",
        ],
    ),
];

const NAMES: [&str; 4] = ["alpha", "alphabet", "beta", "a-name-too-long-for-comm"];

const WORK: &str = "for name in alpha alphabet a-name-too-long-for-comm; do ./$name once; done; \
    ./beta open /absent 2; ./beta once; kill -HUP $$; kill -USR1 $$; kill -USR2 $$; kill -WINCH $$; : >made; echo done";

#[test]
fn a_table_of_filters_keeps_the_hits_that_perf_keeps() {
    let dir = Scratch::new();
    for name in NAMES {
        symlink(program("workload"), dir.path(name)).unwrap();
    }
    // The kernel shortens long paths for perf, and the loader would try some.
    let mut shell = Steps::start(dir.program("sh").env("LD_LIBRARY_PATH", ""));
    shell.step("trap : HUP USR1 USR2; mkfifo control ack; echo ready");
    let pid = shell.pid().to_string();

    // In each round both tools watch the same hits, with one filter for each event.
    for round in 0..FILTERS.iter().map(|row| row.1.len()).max().unwrap() {
        let chosen = FILTERS.iter().filter_map(|(event, filters)| {
            Some((*event, filters.get(round)?.replace("SHELL", &pid)))
        });
        let mut flags = vec!["-D".to_owned(), "-1".into(), "-p".into(), pid.clone()];
        for (event, filter) in chosen.clone() {
            flags.extend(["-e".into(), event.into(), "--filter".into(), filter]);
        }
        let perf = dir.perf("record -B -N --no-bpf-event -o judge.data --control fifo:control,ack");
        let mut perf = perf.args(&flags).spawn();
        let mut judge = Fifos::open(&dir, &mut perf);
        let record = dir.perfsieve("record -B -N --summary sum.json --control unix:sock");
        let mut recorder = Recorder::start(record.args(&flags), dir.path("sock"));
        judge.send("enable");
        recorder.ok("enable");
        shell.step(WORK);
        judge.stop();
        perf.wait().ok();
        recorder.stop().ok();

        let [theirs, ours] = ["judge.data", "perf.data"].map(|file| {
            dir.perf("script -F tid,event,trace -i")
                .arg(file)
                .ok()
                .stdout
        });
        for (event, filter) in chosen {
            let (kept, expected) = (hits(&ours, event), hits(&theirs, event));
            // A BPF program cannot take a page fault, so a string on a non-resident page is empty.
            let agree = |(ours, theirs): (&&str, &&str)| ours == theirs || *ours == "\"\",";
            let difference = kept.iter().zip(&expected).find(|(ours, theirs)| {
                ours.len() != theirs.len() || !ours.iter().zip(*theirs).all(agree)
            });
            assert_eq!(
                (kept.len(), difference),
                (expected.len(), None),
                "`{filter}`"
            );
            assert!(!expected.is_empty(), "`{filter}` keeps nothing");
            assert!(
                dir.summary("sum.json").of(event).filtered > 0,
                "`{filter}` rejects nothing"
            );
        }
    }
}

/// The words of the lines of `perf script` that show `event`.
fn hits<'a>(script: &'a str, event: &str) -> Vec<Vec<&'a str>> {
    let lines = script
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut hits: Vec<_> = lines
        .filter(|words| words[1].strip_suffix(':') == Some(event))
        .collect();
    hits.sort();
    hits
}

#[test]
fn a_filter_is_changed_with_no_gap_and_what_it_rejects_is_counted() {
    let dir = Scratch::new();
    let flags = format!("--summary sum.json -e {CALL} --filter 'comm == nobody'");
    let (mut steps, mut recorder) = recording(&dir, &flags);
    let old = recorder.ok("rules")["rules"][0]["id"].clone();
    steps.calls(3);
    recorder.ok(&format!(
        "enable-event {CALL} --filter 'common_pid == {}'",
        steps.pid()
    ));
    steps.calls(4);
    recorder.ok(&format!("remove-rule {old}"));
    steps.calls(5);
    recorder.stop().ok();
    assert_eq!(
        dir.summary("sum.json").of(CALL),
        Counts {
            kept: 9,
            filtered: 3,
            lost: 0
        }
    );
}

#[test]
fn under_a_wildcard_an_event_without_the_field_does_not_match() {
    let dir = Scratch::new();
    let flags = "-e 'sched:sched_process_*' --filter 'child_pid > 0'";
    let plan = dir
        .perfsieve(&format!("record --dry-run {flags} -- true"))
        .ok();
    let exit = plan
        .stdout
        .lines()
        .find(|line| line.contains("sched:sched_process_exit"));
    assert!(
        exit.is_some_and(|line| line.contains("child_pid")),
        "{plan}"
    );
    dir.perfsieve(&format!("record {flags} -- workload fork 2"))
        .ok();
    assert_eq!(
        [FORK, "sched:sched_process_exit"].map(|name| decoded(&dir, name)),
        [2, 0]
    );
}

/// The kernel's own filter looks for the suffix at the end of the array, and so finds none.
#[test]
fn a_suffix_matches_a_fixed_string_that_does_not_fill_its_array() {
    let dir = Scratch::new();
    let line = format!("record -e {RENAME} --filter 'newcomm ~ \"*med\"' -- workload rename 3");
    dir.perfsieve(&line).ok();
    assert_eq!(decoded(&dir, RENAME), 3);
}
