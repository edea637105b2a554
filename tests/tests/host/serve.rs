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

#[test]
fn a_fault_that_planning_finds_is_laid_on_its_key() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let check = |rest: &str| {
        let start = format!(
            "[target]\npid = {}\n[[rule]]\nevents = 'cpu-clock,{CALL}'",
            steps.pid()
        );
        dir.write("serve.toml", format!("{start}\n{rest}"));
        dir.perfsieve("serve --check --config serve.toml")
    };
    for (rest, fault) in [
        (
            "[output]\nsnapshot-on = 'signal:nope'\noverwrite = true",
            "output.snapshot-on: ",
        ),
        (
            "[output]\nsnapshot-on = 'signal:signal_deliver if sgi==1'\noverwrite = true",
            "output.snapshot-on: ",
        ),
        ("[record]\nfreq = 10000000", "record.freq: "),
        ("[host]\ntracefs = 'nowhere'", "host.tracefs: "),
        (
            "[output]\nswitch-max-files = -1",
            "output.switch-max-files: expected a whole number",
        ),
    ] {
        let output = check(rest).run().says(&format!("serve.toml:6: {fault}"));
        assert!(!output.status.success(), "{output}");
    }
    check("[output]\npath = 'nodir/x'")
        .ok()
        .says("serve.toml:6: output.path: there is no directory nodir");
}
