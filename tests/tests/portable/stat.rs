//! `stat`: exact counts, layouts, scope and control.

use perfsieve_tests::{CALL, Scratch, http_get};
use serde_json::Value;

#[test]
fn tracepoint_counts_equal_perfs() {
    let dir = Scratch::new();
    let args = format!(
        "stat -x; -e {CALL},sched:sched_process_fork -e syscalls:sys_exit_getppid -- workload calls 3000 --threads 2 --children 2"
    );
    let ours = dir.perfsieve(&args).ok();
    assert_eq!(ours.counts()[0], (CALL, 3000));
    assert_eq!(ours.counts(), dir.perf(&args).ok().counts());
}

#[test]
fn wildcards_exclusions_and_filters_choose_what_is_counted() {
    let dir = Scratch::new();
    let run = |events: &str| {
        dir.perfsieve(&format!("stat -x; {events} -- workload calls 7"))
            .ok()
    };
    assert_eq!(
        run("-e syscalls:*_getppid --exclude *:sys_exit_*").counts(),
        [(CALL, 7)]
    );
    assert_eq!(
        run("-e syscalls:*_getppid -e !sys_exit_*").counts(),
        [(CALL, 7)]
    );
    let filtered = run(&format!(
        "-e {CALL} --filter 'comm ~ \"work*\"' -e {CALL} --filter 'comm == \"other\"'"
    ));
    assert_eq!(filtered.counts(), [(CALL, 7), (CALL, 0)]);
}

#[test]
fn the_table_has_perfs_default_events_in_any_locale() {
    let dir = Scratch::new();
    let ours = dir
        .perfsieve("stat -- sh -c 'workload spin 20; exit 3'")
        .env("LC_ALL", "de_DE.UTF-8")
        .fails(3);
    let ours = ours.says("\n Performance counter stats for 'sh -c workload spin 20; exit 3':\n\n");
    let clock = ours
        .stderr
        .lines()
        .find(|line| line.contains("task-clock"))
        .unwrap();
    let words: Vec<&str> = clock.split_whitespace().collect();
    assert!(words[0].parse::<f64>().unwrap() >= 15.0, "{ours}");
    assert_eq!(
        [words[1], words[3], words[5], words[6]],
        ["msec", "#", "CPUs", "utilized"]
    );
    ours.says("seconds time elapsed\n")
        .says("seconds user\n")
        .says("seconds sys\n");

    let [ours, theirs] = [
        dir.perfsieve("stat -x; true").ok(),
        dir.perf("stat -x; true").ok(),
    ];
    let (mut ours, mut theirs) = (ours.rows(), theirs.rows());
    for rows in [&mut ours, &mut theirs] {
        rows.retain(|row| !row[2].contains("stalled") && !row[2].is_empty());
    }
    for (ours, theirs) in ours.iter().zip(&theirs).take(8) {
        let shape = |row: &[&str]| (row.len(), row[1..3].join(" "), row[0] == "<not supported>");
        assert_eq!(shape(ours), shape(theirs));
    }
    assert!(ours.len() >= 8);
}

#[test]
fn a_group_is_read_at_once_and_written_as_json() {
    let dir = Scratch::new();
    dir.perfsieve(&format!(
        "stat -j -o out -e {{task-clock,{CALL}}} -- workload calls 50"
    ))
    .ok();
    let rows: Vec<Value> = dir
        .read("out")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        (&rows[0]["unit"], &rows[0]["metric-unit"]),
        (&"msec".into(), &"CPUs utilized".into())
    );
    assert_eq!(
        (&rows[1]["event"], &rows[1]["counter-value"]),
        (&CALL.into(), &"50.000000".into())
    );
    assert_eq!(rows[0]["event-runtime"], rows[1]["event-runtime"]);
}

#[test]
fn repeats_give_a_mean_and_its_error() {
    let dir = Scratch::new();
    let script = "echo >> runs; exec workload calls $(wc -l < runs)0";
    let out = dir
        .perfsieve(&format!("stat -x; -r 3 -e {CALL} -- sh -c '{script}'"))
        .ok();
    // The shell makes one call itself. 11, 21 and 31 have a standard error of 5.77.
    assert_eq!(out.rows()[0][..4], ["21", "", CALL, "27.49%"]);
    assert_eq!(dir.read("runs").len(), 3);
}

#[test]
fn a_stop_ends_the_repeats_and_leaves_out_the_run_that_it_cuts_short() {
    let dir = Scratch::new();
    let script =
        "test -e ran && echo again >&2 && exec sleep 600; echo > ran; exec workload calls 10";
    let mut stat = dir.recorder(&format!("stat -x; -r 0 -e {CALL} -- sh -c '{script}'"));
    stat.process.wait_for_stderr("again");
    // The shell makes one call itself.
    stat.stop().ok().says(&format!("\n11;;{CALL};"));
}

#[test]
fn intervals_add_up_to_the_total() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut stat = dir.recorder(&format!("stat -x; -I 20 -e {CALL} -p {}", steps.pid()));
    steps.calls(5);
    stat.process.wait_for_stderr(&format!(";{CALL};"));
    steps.calls(6);
    steps.finish();
    let out = stat.process.wait().ok();
    let total: u64 = out
        .rows()
        .iter()
        .filter_map(|row| row[1].parse::<u64>().ok())
        .sum();
    assert!(total == 11 && out.rows().len() > 1, "{out}");
    let out = dir
        .perfsieve("stat -x; -I 10 --interval-count 2 -e cs -- sleep 600")
        .ok();
    assert_eq!(out.rows().len(), 2);
}

#[test]
fn only_what_lies_between_enable_and_disable_is_counted() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let exit = "syscalls:sys_exit_getppid";
    let mut stat = dir.recorder(&format!(
        "stat -x; -D -1 --metrics 127.0.0.1:0 -e {CALL},{exit} -p {}",
        steps.pid()
    ));
    steps.calls(1000);
    assert_eq!(stat.ok("enable")["message"], "Events enabled");
    assert_eq!(stat.ok("enable")["message"], "Events already enabled");
    steps.step("calls 20 --threads 2");
    assert_eq!(
        stat.ok(&format!("disable {exit}"))["message"],
        format!("Event {exit} disabled")
    );
    steps.calls(3);
    assert_eq!(stat.ok("status")["counters"][0]["value"], 23);
    let (_, page) = http_get(&stat.metrics_address(), "/metrics");
    let series = format!("perfsieve_counter_total{{event=\"{CALL}\",unit=\"\",position=\"0\"}} 23");
    assert!(page.contains(&series), "{page}");
    assert_eq!(
        stat.send("enable nothing")["message"],
        "failed: can't find 'nothing' event"
    );
    assert_eq!(stat.send("rotate")["ok"], false);
    assert_eq!(stat.ok("evlist")["message"], format!("{CALL}\n{exit}"));
    stat.ok("disable");
    steps.calls(1000);
    assert_eq!(stat.stop().ok().counts(), [(CALL, 23), (exit, 20)]);
}

#[test]
fn a_command_that_starts_disabled_is_not_counted() {
    let out = Scratch::new()
        .perfsieve("stat -x; -D -1 -e page-faults -- true")
        .ok();
    assert_eq!(out.says("Events disabled").rows()[0][0], "<not counted>");
}

#[test]
fn rows_by_cpu_add_up_and_children_can_be_left_out() {
    let dir = Scratch::new();
    let out = dir
        .perfsieve(&format!(
            "stat -x; -A -e {CALL} -- workload calls 100 --threads 4"
        ))
        .ok();
    assert_eq!(out.rows()[0][0], "CPU0");
    assert_eq!(
        out.rows()
            .iter()
            .filter_map(|row| row[1].parse::<u64>().ok())
            .sum::<u64>(),
        100
    );
    let out = dir
        .perfsieve(&format!(
            "stat -x; -i -e {CALL} -- workload calls 100 --threads 4"
        ))
        .ok();
    assert_eq!(out.counts(), [(CALL, 25)]);
}

#[test]
fn an_interrupt_ends_the_count_and_prints_it() {
    let dir = Scratch::new();
    let stat = dir.recorder("stat -e task-clock -- sleep 600");
    stat.process
        .stop_by(libc::SIGINT)
        .ok()
        .says("task-clock")
        .says("seconds time elapsed");
}
