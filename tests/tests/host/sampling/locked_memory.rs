//! Without CAP_IPC_LOCK, perf's mmap rings shrink to what may be locked.

use perfsieve_tests::Capability::{Bpf, Perfmon};
use perfsieve_tests::{CALL, Cmd, Counts, Recorder, Scratch};

fn cpus() -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) as u64 }
}

/// perfsieve with two capabilities, and `ulimit -l` at `kib` for each CPU.
fn limited(dir: &Scratch, kib: u64, args: &str) -> Cmd {
    let limit = (kib * cpus()).min(8192) << 10;
    dir.command(&format!("prlimit --memlock={limit} perfsieve {args}"))
        .with_only(&[Bpf, Perfmon])
}

#[test]
fn dwarf_stacks_and_groups_start_with_smaller_rings_and_say_so() {
    let dir = Scratch::new();
    for events in [
        format!("--call-graph dwarf,512 -e {CALL}"),
        format!("-e {{{CALL},cs}}:S"),
    ] {
        let line =
            format!("record -N -m 32M --summary sum {events} -e cpu-clock -- workload calls 7");
        let run = limited(&dir, 256, &line).ok();
        run.says("the locked-memory limit leaves each CPU")
            .says("and not 32.0 MiB for samples");
        assert_eq!(dir.summary("sum").of(CALL), Counts::kept(7));
    }
}

#[test]
fn several_collectors_start_side_by_side() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let start = |name| {
        let control = format!("--control unix:{name}.sock --summary {name}.json -o {name}.data");
        let line = format!("record -N -m 1M {control} -e {CALL} -p {}", steps.pid());
        let socket = dir.path(format!("{name}.sock"));
        (name, Recorder::start(limited(&dir, 64, &line), socket))
    };
    let recorders = ["a", "b", "c"].map(start);
    steps.calls(7);
    for (name, recorder) in recorders {
        recorder.stop().ok().says("for names and mappings");
        assert_eq!(
            dir.summary(&format!("{name}.json")).of(CALL),
            Counts::kept(7)
        );
    }
}

#[test]
fn doctor_says_what_the_limit_leaves() {
    let dir = Scratch::new();
    let report = limited(&dir, 8192, "doctor --json").run().json();
    let mut checks = report["checks"].as_array().unwrap().iter();
    let check = checks
        .find(|check| check["name"] == "locked-memory")
        .unwrap();
    assert_eq!(check["status"], "warn", "{check}");
    assert!(
        check["detail"]
            .as_str()
            .unwrap()
            .contains("iB for :S groups and DWARF stacks"),
        "{check}"
    );
}
