//! Rules on the command line, and what is said about bad ones.

use perfsieve_tests::{CALL, Counts, Scratch};

const FORK: &str = "sched:sched_process_fork";
const EXIT: &str = "sched:sched_process_exit";

#[test]
fn wildcards_and_exclusions_choose_the_events() {
    let dir = Scratch::new();
    let rules = format!(
        "-e 'sched:sched_process_[ef]*' --exclude '*_exec,*_free,{EXIT}' -e 'syscalls:sys_enter_getp?id,{FORK}' -e '!*getpgid'"
    );
    dir.perfsieve(&format!(
        "record {rules} --summary sum.json -- workload calls 8 --children 3"
    ))
    .ok();
    let summary = dir.summary("sum.json");
    assert_eq!(summary.names(), [FORK, CALL]);
    // Two rules name the fork, and it is recorded once.
    assert_eq!(
        [summary.of(FORK), summary.of(CALL)],
        [Counts::kept(3), Counts::kept(8)]
    );
    assert_eq!(
        dir.perf("evlist")
            .ok()
            .stdout
            .lines()
            .take(2)
            .collect::<Vec<_>>(),
        [FORK, CALL]
    );
}

#[test]
fn a_dry_run_says_which_rule_admits_or_excludes_each_event() {
    let dir = Scratch::new();
    let rules = format!(
        "-e 'sched:sched_process_*' --exclude '*_exit,*_fork' -e {EXIT} -e 'sched:sched_wak*' --filter 'target_cpu == 0'"
    );
    let text = dir
        .perfsieve(&format!("record --dry-run {rules} -- touch started"))
        .ok()
        .stdout;
    let line = |name: &str| {
        text.lines()
            .find(|line| line.get(2..).is_some_and(|rest| rest.starts_with(name)))
            .unwrap()
    };
    assert!(
        line(FORK).starts_with('-') && line(FORK).ends_with("rule 1 excludes it by '*_fork'"),
        "{text}"
    );
    assert!(
        line(EXIT).starts_with('+') && line(EXIT).contains("rule 2 admits it [classic"),
        "{text}"
    );
    assert!(
        line("sched:sched_wake_idle_without_ipi").contains("no field target_cpu"),
        "{text}"
    );
    assert!(!dir.path("started").exists() && !dir.path("perf.data").exists());

    let plan = dir
        .perfsieve(&format!("record --dry-run --json -e {FORK}/period=9/"))
        .ok()
        .json();
    let event = &plan["groups"][0][0];
    assert_eq!(
        (&event["name"], &event["type"], &event["period"]),
        (&FORK.into(), &2.into(), &9.into())
    );
}

#[test]
fn a_bad_rule_is_explained_and_the_command_is_not_started() {
    let dir = Scratch::new();
    for (rules, status, message) in [
        (
            "-e sched:sched_switch,,irq:*",
            2,
            "sched:sched_switch,,irq:*\n",
        ),
        ("-e sched:sched_switch,,irq:*", 2, "                   ^"),
        ("-e sched:sched_swich", 1, "did you mean sched:sched_switch"),
        ("-e 'shed:*'", 1, "did you mean sched:*"),
        (
            "-e 'sched:*' --exclude 'sched:s*'",
            1,
            "the exclusions leave nothing of 'sched:*'",
        ),
        (
            "--exclude 'sched:s*' -e 'sched:*'",
            2,
            "--exclude binds to the -e before it",
        ),
        ("-e sched:sched_switch -m 0", 2, "a ring is from 1 page"),
    ] {
        dir.perfsieve(&format!("record {rules} -- touch started"))
            .fails(status)
            .says(message);
        assert!(
            !dir.path("started").exists() && !dir.path("perf.data").exists(),
            "{rules}"
        );
    }
}

#[test]
fn an_exclusion_that_matches_nothing_is_a_warning() {
    let record = Scratch::new()
        .perfsieve(&format!(
            "record -e {CALL} --exclude 'irq:*' -- workload once"
        ))
        .ok();
    record.says("warning: the exclusion 'irq:*' matches no event");
}
