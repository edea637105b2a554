//! What `--attach` does about a kernel that can preempt a raw tracepoint's program.

use std::fs;

use perfsieve_tests::{CALL, Scratch};

#[test]
fn system_calls_are_raw_unless_the_kernel_can_skip_them() {
    // Only the guest with a kernel from 7.2 on is booted so.
    let preempts = fs::read_to_string("/proc/cmdline")
        .unwrap()
        .contains("preempt=full");
    let dir = Scratch::new();
    let line = format!("record --dry-run --json -e sched:sched_switch,{CALL} -- true");
    let plan = dir.perfsieve(&line).ok().json();
    let methods = [0, 1].map(|event| &plan["events"][event]["attach"]);
    assert_eq!(
        methods,
        ["raw", if preempts { "classic" } else { "raw" }],
        "{plan}"
    );

    let forced = dir
        .perfsieve(&format!("record --attach raw -e {CALL} -- true"))
        .ok();
    assert_eq!(
        forced.stderr.contains("can skip system calls"),
        preempts,
        "{forced}"
    );
}
