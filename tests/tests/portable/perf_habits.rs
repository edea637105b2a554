//! perf's usual command lines either work, or fail with the equivalent to type.

use std::collections::BTreeSet;

use perfsieve_tests::{CALL, Scratch, wait_until};

/// The rows of a report, as words.
fn rows(text: &str) -> Vec<Vec<&str>> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let rows = lines.map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| !row.is_empty()).collect()
}

#[test]
fn what_is_lacking_is_answered_with_what_to_type() {
    let dir = Scratch::new();
    for (line, advice) in [
        ("probe -x a.out main", "-e uprobe:FILE:FUNCTION"),
        ("sched record", "-e 'sched:*'"),
        ("record -gI true", "`perf record -I`; registers"),
        ("record --phys-data true", "-d records virtual addresses"),
        ("record --uid=5 true", "-p PIDS"),
        ("stat --no-big-num true", "leave it out"),
        ("script -D", "--show-task-events"),
        ("trace -s true", "--summary FILE"),
        ("report night", "-i DIR"),
        ("script -i night/a night/b", "-i DIR"),
    ] {
        dir.perfsieve(line).fails(2).says(advice);
    }
    dir.perfsieve("record --no-such-flag true")
        .fails(2)
        .says("unexpected argument");
    let failed = dir.perfsieve("stat record -e task-clock true").run();
    failed.says("perfsieve stat -j -o FILE");
}

#[test]
fn a_system_calls_bare_name_is_answered_with_its_events() {
    let dir = Scratch::new();
    for (given, meant) in [
        ("open*", "open*"),
        ("openat", "openat"),
        ("syscalls:openat", "openat"),
    ] {
        dir.perfsieve(&format!("trace -e {given} -- true"))
            .fails(1)
            .says(&format!("did you mean syscalls:sys_enter_{meant}?"));
    }
}

#[test]
fn flags_that_ask_for_what_happens_anyway_are_accepted() {
    let dir = Scratch::new();
    dir.perfsieve(&format!(
        "record -NT -P --sample-cpu -e {CALL} -z workload calls 3"
    ))
    .ok();
    assert_eq!(dir.events("perf.data").len(), 3);
    let trace = dir.perfsieve(&format!("trace -T --expr {CALL} workload calls 3"));
    assert_eq!(trace.ok().stdout.lines().count(), 3);
    dir.perfsieve("report -k absent").fails(2).says("--vmlinux");
}

#[test]
fn report_takes_perfs_columns_and_its_inverted_graph() {
    let dir = Scratch::new();
    dir.perfsieve(&format!("record -N -e {CALL} workload calls 7"))
        .ok();
    for flags in [
        "-F sample,comm,overhead",
        "-F period,overhead -s comm",
        "-F overhead",
        "-F +period -s comm",
    ] {
        let ours = dir.perfsieve(&format!("report {flags}")).ok();
        let perfs = dir.perf(&format!("report --stdio {flags}")).ok();
        assert_eq!(rows(&ours.stdout).len(), 1, "{ours}");
        assert_eq!(rows(&ours.stdout), rows(&perfs.stdout), "{flags}");
    }
    dir.perfsieve(&format!(
        "record -g -e {CALL},sched:sched_process_exit workload once"
    ))
    .ok();
    let report = |flags| {
        let report = dir.perfsieve(&format!("report --no-children -s sym {flags}"));
        report.ok().stdout
    };
    assert_eq!(report("-G"), report("-g caller"));
    assert_ne!(report("-G"), report(""));
}

#[test]
fn a_field_that_few_events_have_gives_only_their_tables() {
    let dir = Scratch::new();
    dir.perfsieve("record -N -e syscalls:sys_*_get* workload calls 7")
        .ok();
    let report = dir.perfsieve("report -s ret").ok();
    let report = report.prints("of event 'syscalls:sys_exit_getppid'");
    // Which call is first depends on the clock: without a vDSO for it, it is `clock_gettime`.
    let report = report.prints("# No field to sort by in: syscalls:sys_enter_");
    assert!(!report.stdout.contains("event 'syscalls:sys_enter"));
    let longest = report.stdout.lines().map(str::len).max().unwrap();
    assert!(longest < 250, "{report}");
    let tables = |key| dir.perfsieve("report --json -s").arg(key).ok().json()["tables"].take();
    let (by_field, by_comm) = (tables("ret"), tables("comm"));
    for (index, table) in by_comm.as_array().unwrap().iter().enumerate() {
        assert_eq!(by_field[index]["events"], table["events"]);
        assert!(by_field[index]["rows"][0]["fields"].get("ret").is_some());
    }
}

#[test]
fn a_system_calls_string_sorts_as_script_shows_it() {
    let dir = Scratch::new();
    dir.perfsieve("record -N -e syscalls:sys_enter_openat -- cat /dev/null /dev/null")
        .ok();
    // Before Linux 6.19 the event has only the pointer.
    let shown = |line: &serde_json::Value| {
        let fields = &line["fields"];
        let string = fields.get("__filename_val");
        string.unwrap_or(&fields["filename"]).to_string()
    };
    let lines = dir.perfsieve("script --json").ok().json_lines();
    let expected: BTreeSet<String> = lines.iter().map(shown).collect();
    assert!(!expected.is_empty());
    let report = dir.perfsieve("report --json -s filename").ok().json();
    let rows = report["tables"][0]["rows"].as_array().unwrap().iter();
    let sorted = rows.map(|row| row["fields"]["filename"].to_string());
    assert_eq!(sorted.collect::<BTreeSet<_>>(), expected);
}

#[test]
fn switch_records_print_as_in_perf() {
    let dir = Scratch::new();
    // A shell that waits for a child's output must leave its CPU.
    dir.perf("record -N --no-bpf-event --switch-events --sample-cpu -e cpu-clock -c 1000000000")
        .args(["sh", "-c", "x=$(sleep 0.01)"])
        .ok();
    let line = "script --show-switch-events -F tid,cpu,time";
    let ours = dir.perfsieve(line).ok().prints("PERF_RECORD_SWITCH OUT");
    assert_eq!(ours.stdout, dir.perf(line).ok().stdout);
    dir.perfsieve(&format!("record -N -e {CALL} true")).ok();
    dir.perfsieve(line).ok().says("-e sched:sched_switch");
}

#[test]
fn a_flame_graph_is_named_for_its_target_and_not_its_timer() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let flags = format!("-N -g -e {CALL} -p {}", steps.pid());
    let recorder = dir.recorder(&format!("record {flags} -- sleep 1000"));
    steps.calls(3);
    recorder.stop().ok();
    let page = dir.perfsieve("export --format flamegraph").ok().stdout;
    let (_, rest) = page.split_once(r#""title":""#).unwrap();
    let (title, _) = rest.split_once('"').unwrap();
    assert!(title.starts_with("perfsieve record"), "{title}");
    assert!(title.ends_with(&flags), "{title}");
}

#[test]
fn ctl_with_a_timeout_waits_for_the_socket() {
    let dir = Scratch::new();
    dir.perfsieve("ctl --timeout 20ms run/sock ping")
        .fails(1)
        .says("nothing listened within 20ms");
    let ctl = dir.perfsieve("ctl --timeout 10m run/sock stop").spawn();
    wait_until("ctl has looked for the socket", || {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", ctl.pid())).unwrap();
        status.contains("(perfsieve) S")
    });
    dir.sh("mkdir run").ok();
    let (input, _feed) = std::io::pipe().unwrap();
    let record = dir.perfsieve(&format!("record -N -e {CALL} --control unix:run/sock cat"));
    record.stdin(input).ok();
    ctl.wait().ok();
}
