//! Probes on the kernel's functions.

use perfsieve_tests::Scratch;

#[test]
fn a_wildcard_with_an_exclusion_counts_calls_and_returns() {
    let dir = Scratch::new();
    let rule = "-e 'kprobe:__*64_sys_getp[gp]id' --exclude '*getpgid'";
    let returns = "-e 'kretprobe:__*64_sys_getppid' --filter 'retval > 0'";
    dir.perfsieve(&format!(
        "record {rule} {returns} --summary sum.json -- workload calls 9"
    ))
    .ok();
    let summary = dir.summary("sum.json");
    let kept = summary
        .names()
        .into_iter()
        .map(|name| summary.of(name).kept);
    assert_eq!(Vec::from_iter(kept), [9, 9]);
    dir.perf("script")
        .ok()
        .prints("getppid__return: (")
        .prints("retval=0x");
}

#[test]
fn register_arguments_and_strings_are_read() {
    let dir = Scratch::new();
    dir.write("needle", "");
    let rule = r#"-e kprobe:do_sys_openat2/str=arg2/ --filter 'arg2 ~ "need*"'"#;
    dir.perfsieve(&format!("record {rule} -- workload open needle 3"))
        .ok();
    let events = dir.events("perf.data");
    assert_eq!(events.len(), 3);
    assert_eq!(events[0].fields["arg2"], "needle");
    assert_eq!(
        events[0].fields["arg1"].as_u64().unwrap() as i32,
        libc::AT_FDCWD
    );
}

#[test]
fn every_function_of_the_kernel_is_too_many() {
    let output = Scratch::new()
        .perfsieve("record -e 'kprobe:*' -- true")
        .run();
    assert!(!output.says("the limit is 4096").status.success());
}

#[test]
fn a_system_wide_rule_finds_the_probes_of_running_processes() {
    let dir = Scratch::with_workload("usdt");
    let mut target = dir.start_workload("usdt", "ticks 0");
    let recorder = dir.recorder("record -a -e usdt:linked:call");
    target.step("linked 3");
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "sdt_linked:call=3");
}
