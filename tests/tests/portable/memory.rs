//! The size of the BPF maps follows the CPUs that are online and the rules in use.

use std::fs;
use std::os::unix::fs::symlink;

use perfsieve_tests::{CALL, Counts, Recorder, Scratch};

/// The bytes of BPF maps that the collector has mapped, which is all of its arrays and rings.
fn mapped(recorder: &Recorder) -> u64 {
    let maps = fs::read_to_string(format!("/proc/{}/maps", recorder.process.pid())).unwrap();
    let size = |line: &str| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        u64::from_str_radix(end, 16).unwrap() - u64::from_str_radix(start, 16).unwrap()
    };
    let of_bpf = maps.lines().filter(|line| line.ends_with("bpf-map"));
    of_bpf.map(size).sum()
}

/// A sysfs that is this machine's, except that 384 CPUs are possible.
fn sysfs_of_a_large_machine(dir: &Scratch) {
    let cpus = "devices/system/cpu";
    let online = fs::read(format!("/sys/{cpus}/online")).unwrap();
    dir.write(&format!("sys/{cpus}/online"), online);
    dir.write(&format!("sys/{cpus}/possible"), "0-383\n");
    for name in ["bus", "fs", "kernel"] {
        symlink(format!("/sys/{name}"), dir.path("sys").join(name)).unwrap();
    }
}

#[test]
fn cpus_that_are_only_possible_take_next_to_no_memory() {
    let dir = Scratch::new();
    sysfs_of_a_large_machine(&dir);
    let steps = dir.steps();
    let [here, large] = ["/sys", "sys"].map(|sysfs| {
        let pid = steps.pid();
        let recorder = dir.recorder(&format!("record --sysfs {sysfs} -m 64K -e {CALL} -p {pid}"));
        let size = mapped(&recorder);
        recorder.stop().ok();
        size
    });
    assert!(here > 0 && large <= here + 384 * 1024, "{here}, {large}");
}

#[test]
fn counters_are_added_with_the_rules_and_keep_their_counts() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let pid = steps.pid();
    // A period counts on each CPU by itself.
    dir.command(&format!("taskset -p 1 {pid}")).ok();
    let mut recorder = dir.recorder(&format!(
        "record -m 64K -e {CALL}/period=4/ -p {pid} --summary sum.json"
    ));
    let before = mapped(&recorder);
    steps.calls(40);

    recorder.ok("enable-event 'syscalls:sys_exit_*/period=2/'");
    dir.copy_program("workload", "app");
    recorder.ok("enable-event uprobe:./app:workload_spin");
    assert!(mapped(&recorder) > before);
    steps.calls(40);

    recorder.stop().ok();
    let ledger = dir.summary("sum.json");
    let kept_and_filtered = |kept, filtered| Counts {
        kept,
        filtered,
        lost: 0,
    };
    assert_eq!(ledger.of(CALL), kept_and_filtered(20, 60));
    assert_eq!(
        ledger.of("syscalls:sys_exit_getppid"),
        kept_and_filtered(20, 20)
    );
}
