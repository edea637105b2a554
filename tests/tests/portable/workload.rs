//! The workload does what it says, by perf's count. Every exact count elsewhere rests on this.

use std::os::unix::process::ExitStatusExt;

use perfsieve_tests::{CALL, Scratch};

fn perf_count(event: &str, work: &str) -> u64 {
    let stat = Scratch::new()
        .perf(&format!("stat -x, -e {event} -- workload {work}"))
        .ok();
    let count = stat
        .stderr
        .split(',')
        .next()
        .and_then(|count| count.parse().ok());
    count.unwrap_or_else(|| panic!("no count from {stat}"))
}

#[test]
fn makes_the_stated_number_of_calls() {
    assert_eq!(perf_count(CALL, "once"), 1);
    assert_eq!(
        perf_count(CALL, "calls 1001 --threads 3 --children 2"),
        1001
    );
}

#[test]
fn forks_the_stated_number_of_children() {
    assert_eq!(perf_count("sched:sched_process_fork", "fork 7"), 7);
}

#[test]
fn works_in_steps_and_crashes_on_request() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    assert_eq!(steps.step("ping-pong 3"), "done");
    steps.finish();
    assert_eq!(
        dir.command("workload crash").run().status.signal(),
        Some(libc::SIGSEGV)
    );
}
