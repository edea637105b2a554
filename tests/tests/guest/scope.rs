//! Scopes that reach beyond one process tree. Each batch of calls has a size of its own, so a
//! wrong count tells which batch it was.

use std::fs;

use perfsieve_tests::{CALL, Recorder, Scratch, program};

use crate::system::{Cgroup, assert_recorded, idle, run};

#[test]
fn all_takes_old_and_new_processes_and_names_them() {
    let dir = Scratch::new();
    let mut old = dir.steps();
    let recorder = dir.recorder(&format!("record -a -e {CALL}"));
    old.calls(3);
    let new = run(dir.command("workload calls 40 --threads 2"));
    recorder.stop().ok();
    assert_recorded(&dir, [(old.pid(), 3), (new, 40)]);
    let names = dir.perf("script -F comm").ok().stdout;
    assert_eq!(
        names.split_whitespace().collect::<Vec<_>>(),
        ["workload"; 43]
    );
}

#[test]
fn a_cgroup_has_its_descendants_and_whatever_is_moved_in() {
    let dir = Scratch::new();
    let [app, apple] = ["app", "apple"].map(Cgroup::new);
    let mut resident = idle(app.command(&dir, "workload steps"));
    let mut visitor = dir.steps();
    let recorder = dir.recorder(&format!("record -G app -e {CALL}"));

    resident.step("calls 6 --threads 3");
    apple.calls(&dir, 7);
    let deep = {
        let _middle = Cgroup::new("app/middle");
        Cgroup::new("app/middle/deep").calls(&dir, 8)
    };
    visitor.calls(1);
    app.take(visitor.pid());
    visitor.calls(20);
    apple.take(visitor.pid());
    visitor.calls(300);

    recorder.stop().ok();
    assert_recorded(&dir, [(resident.pid(), 6), (deep, 8), (visitor.pid(), 20)]);
}

#[test]
fn a_cgroup_that_comes_later_or_again_is_recorded_from_its_first_call() {
    let dir = Scratch::new();
    let recorder = dir.recorder(&format!("record -G slice/unit -e {CALL}"));
    // The kernel must do this without the collector's help.
    recorder.process.signal(libc::SIGSTOP);
    let [first, second] = [5, 6].map(|count| {
        let slice = Cgroup::new("slice");
        slice.calls(&dir, 1);
        Cgroup::new("unit").calls(&dir, 2);
        Cgroup::new("slice/unit").calls(&dir, count)
    });
    recorder.process.signal(libc::SIGCONT);
    recorder.stop().ok().says("no cgroup yet");
    assert_recorded(&dir, [(first, 5), (second, 6)]);
}

#[test]
fn a_container_is_found_by_its_short_id_and_followed_across_a_restart() {
    const SCOPE: &str = "runtime/crio-0123456789abcdef.scope";
    let dir = Scratch::new();
    let _runtime = Cgroup::new("runtime");
    let monitor = Cgroup::new("runtime/crio-conmon-0123456789abcdef.scope");
    let mut recorder = dir.recorder(&format!("record --container 0123456789ab -e {CALL}"));
    let first = {
        let container = Cgroup::new(SCOPE);
        recorder.process.wait_for_stderr("Recording the cgroup");
        recorder.ok("status");
        container.calls(&dir, 5)
    };
    monitor.calls(&dir, 1);
    let second = Cgroup::new(SCOPE).calls(&dir, 6);
    recorder.stop().ok();
    assert_recorded(&dir, [(first, 5), (second, 6)]);
}

#[test]
fn a_name_takes_old_new_and_renamed_processes() {
    let dir = Scratch::new();
    std::os::unix::fs::symlink(program("workload"), dir.path("server-1")).unwrap();
    let server = |args: &str| dir.program(dir.path("server-1")).args(args.split(' '));
    let mut old = idle(server("steps"));
    let mut other = dir.steps();
    let recorder = dir.recorder(&format!("record --comm server-* --comm renamed -e {CALL}"));

    old.step("calls 4 --threads 2");
    let new = run(server("calls 5"));
    other.calls(1);
    other.step("rename 1");
    other.calls(20);
    run(dir.command("workload calls 7"));

    recorder.stop().ok();
    assert_recorded(&dir, [(old.pid(), 4), (new, 5), (other.pid(), 20)]);
}

#[test]
fn default_rings_fit_the_memory_limit_of_the_collectors_cgroup() {
    const LIMIT: u64 = 48 << 20;
    let dir = Scratch::new();
    let small = Cgroup::new("small");
    fs::write(small.0.join("memory.max"), LIMIT.to_string()).unwrap();
    let mut workload = dir.steps();
    // The guest's files are in memory, and would count against the limit.
    let line = format!(
        "perfsieve record -N -o /dev/null --control unix:control.sock --summary sum.json -e {CALL} -p {}",
        workload.pid()
    );
    let mut recorder = Recorder::start(small.command(&dir, &line), dir.path("control.sock"));
    let status = recorder.status().0;
    let rings = status["rings"].as_array().unwrap().iter();
    let bytes: u64 = rings.map(|ring| ring["size"].as_u64().unwrap()).sum();
    assert!((LIMIT / 16..=LIMIT / 8).contains(&bytes), "{status}");

    workload.calls(50_000);
    recorder.stop().ok();
    assert_eq!(dir.summary("sum.json").total().hits(), 50_000);
}
