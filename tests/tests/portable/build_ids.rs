//! What `record` keeps of the binaries that its stacks run through.

use perfsieve_tests::{CALL, Scratch, Steps};

/// A directory with `copy`, a program that makes ten calls from `main`.
fn with_copy() -> Scratch {
    let dir = Scratch::new();
    dir.copy_program("stacks", "copy");
    dir
}

fn lists_copy(dir: &Scratch) -> bool {
    let header = dir.perfsieve("report --header-only").ok().stdout;
    let mut lines = header.lines();
    lines.any(|line| line.starts_with("# build id") && line.ends_with("/copy"))
}

#[test]
fn the_flags_choose_between_copies_ids_alone_and_nothing() {
    for (flags, listed) in [("-g -N", true), ("-g -B", false), ("", false)] {
        let dir = with_copy();
        dir.perfsieve(&format!("record {flags} -e {CALL} -- ./copy calls"))
            .ok();
        assert_eq!(lists_copy(&dir), listed, "{flags}");
        assert!(!dir.path(".debug").exists(), "{flags}");
    }
    let dir = with_copy();
    let record = format!("record -g --buildid-dir kept -e {CALL} -- ./copy calls");
    dir.perfsieve(&record).ok();
    dir.command("rm copy").ok();
    dir.perfsieve("script").ok().says("is missing");
    let ours = dir.perfsieve("script --buildid-dir kept").ok();
    ours.prints(" main+0x");
    let perfs = dir.sh("perf --buildid-dir $PWD/kept script -F ip,sym").ok();
    perfs.prints(" main\n");
}

#[test]
fn a_budget_counts_what_the_cache_holds_already() {
    let dir = with_copy();
    dir.write("kept/older/elf", vec![0; 1 << 20]);
    let flags = "-g --buildid-dir kept --buildid-budget 1M";
    let record = dir.perfsieve(&format!("record {flags} -e {CALL} -- ./copy calls"));
    record
        .ok()
        .says("/copy is not kept")
        .says("--buildid-budget");
    assert_eq!(dir.path("kept").read_dir().unwrap().count(), 1);
    assert!(lists_copy(&dir));
}

#[test]
fn a_running_process_is_identified_when_stacks_are_asked_for_later() {
    let dir = Scratch::new();
    dir.copy_program("workload", "copy");
    let mut target = Steps::start(dir.command("./copy steps"));
    target.calls(0);
    let mut recorder = dir.recorder(&format!("record -N -e {CALL} -p {}", target.pid()));
    recorder.ok("enable-event sched:sched_switch/call-graph=fp/");
    recorder.stop().ok();
    assert!(lists_copy(&dir));
}
