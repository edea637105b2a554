//! `serve` across restarts, and the faults in its file that only planning finds.

use perfsieve_tests::{CALL, Scratch, wait_until};

#[test]
fn the_files_of_earlier_runs_count_against_the_limits() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let earlier = dir.write("perf.data.2020010100000000", "old");
    let output = "switch-output = '100ms'\nswitch-max-files = 1";
    let target = format!("[target]\npid = {}", steps.pid());
    dir.write(
        "serve.toml",
        format!("{target}\n[[rule]]\nevents = '{CALL}'\n[output]\n{output}"),
    );
    let service = dir.perfsieve("serve --config serve.toml").spawn();
    wait_until("the old file to go", || !earlier.exists());
    drop(steps);
    service.wait().ok();
}
