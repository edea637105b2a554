//! Each sample's cgroup. The tests that make cgroups are in the `guest` suite.

use perfsieve_tests::{CALL, Scratch};

fn own_cgroup() -> String {
    let text = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let path = text.lines().find_map(|line| line.strip_prefix("0::"));
    path.unwrap().to_owned()
}

/// Requires that perf and we find all the samples of `file`, of `events` events, in our own cgroup.
#[track_caller]
fn assert_all_in_own_cgroup(dir: &Scratch, file: &str, events: usize) {
    let line = format!("report -i {file} --stdio -g none --no-children --sort cgroup");
    for report in [dir.perf(&line).ok(), dir.perfsieve(&line).ok()] {
        let rows = report.stdout.lines().filter(|line| line.contains('%'));
        let paths = rows.map(|row| row.split(' ').find(|word| word.starts_with('/')));
        let names = Vec::from_iter(paths.map(Option::unwrap_or_default));
        assert_eq!(names, vec![own_cgroup(); events], "{report}");
    }
}

#[test]
fn every_layout_of_sample_ends_in_its_cgroup() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let events = [
        CALL,
        "syscalls:sys_exit_getppid/call-graph=fp/",
        "sched:sched_process_fork/call-graph=dwarf/",
        "span:sys_getppid",
        // The last is open at the end.
        "span:sys_read",
        "page-faults/period=1/",
        "minor-faults/period=1,call-graph=fp/",
    ];
    let (list, pid) = (events.join(","), steps.pid());
    // A switch to the target has the cgroup of the task before it, which may be any.
    let switches = "-e sched:sched_switch --filter 'prev_comm == workload'";
    let recorder = dir.recorder(&format!(
        "record -N --all-cgroups -e {list} {switches} -p {pid}"
    ));
    steps.calls(3);
    steps.step("fork 1");
    steps.wait_until_asleep();
    recorder.stop().ok();
    assert_all_in_own_cgroup(&dir, "perf.data", events.len() + 1);
    let switches = dir.perf("script -F trace").ok();
    switches.prints("prev_comm=workload");
}

#[test]
fn each_rotated_file_and_snapshot_names_its_cgroups() {
    for (flags, command) in [("", "rotate"), ("--overwrite --window 64K", "snapshot")] {
        let dir = Scratch::new();
        let mut steps = dir.steps();
        let line = format!("record --all-cgroups {flags} -e {CALL} -p {}", steps.pid());
        let mut recorder = dir.recorder(&line);
        for _ in 0..2 {
            // More than the window holds.
            steps.calls(2000);
            let file = recorder.ok(command)["path"].take();
            assert_all_in_own_cgroup(&dir, file.as_str().unwrap(), 1);
        }
    }
}

#[test]
fn perfs_own_cgroups_are_read_and_a_file_without_any_says_so() {
    let dir = Scratch::new();
    let rest = format!("-e {CALL} -- workload calls 3");
    dir.record_with("perf record", &format!("--all-cgroups {rest}"));
    assert_all_in_own_cgroup(&dir, "perf.data", 1);
    dir.perfsieve(&format!("record {rest}")).ok();
    let report = dir.perfsieve("report --sort pod");
    report.fails(2).says("record with --all-cgroups");
}
