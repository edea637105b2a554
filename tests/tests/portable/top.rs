//! `top` and `report --tui` without a terminal.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use perfsieve_tests::{CALL, Scratch};

/// The samples of all the tables of `top -n -s comm`.
fn samples(tables: &str) -> u64 {
    let rows = tables.lines().filter(|line| line.ends_with(" workload"));
    let count = |row: &str| row.split_whitespace().nth(1)?.parse::<u64>().ok();
    rows.filter_map(count).sum()
}

#[test]
fn each_sample_is_in_the_table_of_one_interval_and_events_can_be_added() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut top = dir.recorder(&format!(
        "top -d 0.1 -n -s comm -e {CALL} -p {}",
        steps.pid()
    ));
    steps.calls(70);
    top.process
        .wait_for("70 samples", |it| samples(&it.stdout()) == 70);
    top.ok("enable-event syscalls:sys_exit_getppid");
    steps.calls(5);
    top.process
        .wait_for_stdout("of event 'syscalls:sys_exit_getppid'");
    steps.calls(3);
    let output = top.stop().ok().prints("# Total Lost Samples: 0");
    assert_eq!(samples(&output.stdout), 70 + 2 * 8, "{output}");
}

#[test]
fn the_default_event_names_functions_and_their_callers() {
    let dir = Scratch::new();
    let top = dir.perfsieve("top --stdio -d 3600 -g -F 999 -- stacks spin");
    let output = top.ok().prints("Children").prints("[.] inner");
    assert_eq!(output.stdout.matches("# From ").count(), 1, "{output}");
    output.prints("--recurse");
}

#[test]
fn it_ends_when_its_reader_leaves() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let top = dir.perfsieve(&format!("top -d 0.1 -e {CALL} -p {}", steps.pid()));
    let mut top = top.stdout(Stdio::piped()).spawn();
    let tables = BufReader::new(top.child.stdout.take().unwrap());
    assert_eq!(tables.lines().next().unwrap().unwrap(), "#");
    top.wait().ok();
}

#[test]
fn a_bad_interval_or_key_is_refused() {
    let dir = Scratch::new();
    let top = |flags: &str| dir.perfsieve(&format!("top {flags} -e {CALL} -- workload once"));
    top("-d 0").fails(2).says("from 0.1 to 3600");
    top("-s symbl").fails(2).says("did you mean symbol");
}

#[test]
fn a_report_without_a_terminal_is_printed() {
    let dir = Scratch::new();
    dir.perfsieve(&format!("record -e {CALL} -- workload calls 3"))
        .ok();
    let plain = dir.perfsieve("report").ok().prints("100.00%");
    assert_eq!(dir.perfsieve("report --tui").ok().stdout, plain.stdout);
}
