//! How a recording follows tasks and their mappings, as they come and go.

use std::fs;

use perfsieve_tests::Capability::{Bpf, Perfmon, SysAdmin, SysPtrace};
use perfsieve_tests::{CALL, Recorder, Scratch, Steps, wait_until};

/// A directory with the workload `family`, which runs and is idle.
fn family() -> (Scratch, Steps) {
    let dir = Scratch::new();
    dir.copy_program("family", "family");
    let work = dir.start_workload("family", "calls 0");
    (dir, work)
}

fn size(dir: &Scratch, file: &str) -> u64 {
    dir.path(file).metadata().unwrap().len()
}

/// Waits until the main thread of `pid`, or `all` of its threads, have this state in procfs.
pub fn wait_for_state(pid: i32, state: char, all: bool) {
    wait_until("a state", || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let mut threads = threads.filter(|thread| all || thread.file_name() == *pid.to_string());
        threads.all(|thread| {
            let stat = fs::read_to_string(thread.path().join("stat"));
            stat.is_ok_and(|stat| stat.contains(&format!(") {state} ")))
        })
    });
}

/// How many frames of the stacks that `script` prints are in `function`.
fn frames(script: &str, function: &str) -> usize {
    let symbols = script
        .lines()
        .filter_map(|line| line.split_whitespace().nth(1));
    symbols.filter(|symbol| symbol.contains(function)).count()
}

fn our_frames(dir: &Scratch, file: &str, function: &str) -> usize {
    let script = dir.perfsieve("script -F ip,sym -i").arg(file).ok();
    frames(&script.stdout, function)
}

/// How many stacks stock perf unwinds from the C library into the workload.
fn unwound_by_perf(dir: &Scratch, file: &str) -> usize {
    let script = dir.perf("script --no-inline -F ip,sym -i").arg(file).ok();
    frames(&script.stdout, "make_calls")
}

#[test]
fn rotated_files_and_snapshots_leave_out_the_dead() {
    // The mappings of all the children would take 4 MB.
    for flags in ["--switch-output 64K", "--overwrite --window 64K"] {
        let (dir, mut work) = family();
        let mut recorder = dir.recorder(&format!("record -e {CALL} {flags} -p {}", work.pid()));
        work.step("map 100");
        work.step("fork 300");
        if flags.contains("window") {
            // The window moves past the exits, in rounds that let the recorder put them in order.
            for _ in 0..8 {
                work.calls(200);
                recorder.ok("snapshot");
            }
        } else {
            (0..8).for_each(|_| _ = recorder.ok("rotate"));
            work.calls(1);
        }
        recorder.stop().ok();
        for file in dir.recordings() {
            assert!(size(&dir, &file) < 1 << 20, "{flags}: {file}");
            assert!(dir.events(&file).iter().all(|call| call.comm == "family"));
        }
    }
}

#[test]
fn max_size_counts_what_each_file_opens_with() {
    let (dir, mut work) = family();
    // Each file opens with 340 KB or more, so the second does not fit.
    work.step("map 2600");
    let mut recorder = dir.recorder(&format!(
        "record -e {CALL} --switch-output 1M --max-size 500K -p {}",
        work.pid()
    ));
    work.calls(5);
    let reply = recorder.send("rotate");
    assert!(reply.to_string().contains("--max-size"), "{reply}");
    recorder.process.wait().ok().says("--max-size is reached");
    let files = dir.recordings();
    assert_eq!(files.len(), 1);
    assert!(size(&dir, &files[0]) <= 500 << 10);
    assert_eq!(dir.samples(&files[0]), 5);
}

#[test]
fn an_overflow_of_names_is_told_at_once_and_made_up_for() {
    let (dir, mut work) = family();
    dir.copy_program("family", "second");
    let mut recorder = dir.recorder(&format!("record -e {CALL} -g -m 64K -p {}", work.pid()));
    work.step("child");
    work.step("sleepers 5");
    recorder.process.signal(libc::SIGSTOP);
    wait_for_state(recorder.process.pid(), 'T', true);
    work.step("map 1000");
    // Two of their short EXIT records may still fit. Then the ring takes nothing more.
    work.step("end-sleepers");
    work.step("child");
    work.step("exec");
    work.calls(2);
    recorder.process.signal(libc::SIGCONT);
    recorder.process.wait_for_stderr("may be unnamed");

    let has_sleepers = || {
        let file = fs::read(dir.path("perf.data")).unwrap();
        file.windows(8).any(|bytes| bytes == b"sleeper\0")
    };
    wait_until("a file without the tasks whose exits were lost", || {
        recorder.ok("rotate");
        !has_sleepers()
    });
    work.calls(3);
    recorder.stop().ok();
    for (file, calls) in [(&*dir.recordings()[0], 2), ("perf.data", 3)] {
        let names: Vec<_> = dir.events(file).into_iter().map(|e| e.comm).collect();
        assert_eq!(names, vec!["second"; calls]);
        assert_eq!(our_frames(&dir, file, "getppid"), calls);
        assert_eq!(dir.samples(file), calls as u64);
    }
}

/// Stops the recorder, and fills the side-band ring so that it takes no further record.
fn overflow(recorder: &Recorder, work: &mut Steps) {
    work.step("sleepers 5");
    recorder.process.signal(libc::SIGSTOP);
    wait_for_state(recorder.process.pid(), 'T', true);
    work.step("map 1000");
    work.step("end-sleepers");
}

#[test]
fn a_child_whose_fork_was_lost_is_probed() {
    let (dir, mut work) = family();
    dir.copy_program("family", "second");
    let line = format!("record -e usdt:family:calls -m 64K -p {}", work.pid());
    let mut recorder = dir.recorder(&line);
    overflow(&recorder, &mut work);
    work.step("child");
    work.step("exec");
    recorder.process.signal(libc::SIGCONT);
    recorder.process.wait_for_stderr("/second");
    work.calls(1);
    recorder.stop().ok().says("may be unnamed");
    assert_eq!(dir.event_counts(), "sdt_family:calls=1");
}

#[test]
fn an_overflow_does_not_repeat_the_mappings_of_an_unchanged_process() {
    let (dir, mut work) = family();
    dir.copy_program("family", "bystander");
    let bystander = dir.start_workload("bystander", "map 500");
    let pids = format!("{},{}", work.pid(), bystander.pid());
    let mut recorder = dir.recorder(&format!("record -N -e {CALL} -m 64K -p {pids}"));
    overflow(&recorder, &mut work);
    recorder.process.signal(libc::SIGCONT);
    recorder.process.wait_for_stderr("may be unnamed");
    recorder.stop().ok();
    let file = fs::read(dir.path("perf.data")).unwrap();
    let mappings = file.windows(11).filter(|bytes| bytes == b"/bystander\0");
    assert_eq!(mappings.count() / 500, 1);
}

#[test]
fn perf_unwinds_the_dwarf_stacks_of_a_command() {
    let dir = Scratch::new();
    dir.perfsieve(&format!(
        "record -e {CALL} --call-graph dwarf -- family calls 2 fork 3"
    ))
    .ok();
    assert_eq!(unwound_by_perf(&dir, "perf.data"), 5);
}

#[test]
fn perf_unwinds_a_running_process_in_every_rotated_file() {
    let (dir, mut work) = family();
    let mut recorder = dir.recorder(&format!(
        "record -e {CALL} --call-graph dwarf -p {}",
        work.pid()
    ));
    work.calls(2);
    recorder.ok("rotate");
    work.calls(3);
    recorder.stop().ok();
    let unwound = dir.recordings().into_iter();
    let unwound: Vec<_> = unwound.map(|file| unwound_by_perf(&dir, &file)).collect();
    assert_eq!(unwound, [2, 3]);
}

#[test]
fn perf_unwinds_a_rule_that_is_added_live_in_an_earlier_child() {
    let (dir, mut work) = family();
    let mut recorder = dir.recorder(&format!(
        "record -e signal:signal_deliver -g -p {}",
        work.pid()
    ));
    work.step("child");
    recorder.ok(&format!("enable-event {CALL}/call-graph=dwarf/"));
    work.calls(2);
    recorder.ok("rotate");
    work.calls(3);
    recorder.stop().ok();
    let unwound = dir.recordings().into_iter();
    let unwound: Vec<_> = unwound.map(|file| unwound_by_perf(&dir, &file)).collect();
    assert_eq!(unwound, [2, 3]);
}

#[test]
fn a_process_whose_main_thread_has_exited_has_names_and_can_be_probed() {
    let (dir, mut work) = family();
    let pid = work.pid();
    work.step("thread");
    wait_for_state(pid, 'Z', false);

    for flags in ["", "--no-inherit"] {
        let recorder = dir.recorder(&format!(
            "record -e uprobe:family:make_calls {flags} -p {pid}"
        ));
        work.calls(1);
        recorder.stop().ok();
        assert_eq!(dir.event_counts(), "probe_family:make_calls=1", "{flags}");
    }

    let counter = dir.recorder(&format!("stat -x, -e {CALL} -p {pid}"));
    work.calls(2);
    counter.stop().ok().says(&format!("2,,{CALL}"));

    // Its program can now be reached only through the process.
    fs::remove_file(dir.path("family")).unwrap();
    let recorder = dir.recorder(&format!("record -e {CALL} --call-graph dwarf -p {pid}"));
    work.calls(3);
    recorder.stop().ok();
    assert_eq!(our_frames(&dir, "perf.data", "make_calls"), 3);
}

#[test]
fn a_child_whose_main_thread_has_exited_is_still_searched_for_probes() {
    let (dir, mut work) = family();
    dir.copy_program("family", "second");
    let mut recorder = dir.recorder(&format!("record -e {CALL} -p {}", work.pid()));
    work.step("child");
    work.step("exec");
    let child = work.step("thread").parse().unwrap();
    wait_for_state(child, 'Z', false);
    // By the time it replies, the recorder has read the main thread's `PERF_RECORD_EXIT`.
    recorder.ok("rotate");
    recorder.ok("enable-event usdt:family:calls");
    work.calls(0);
    recorder.stop().ok();
    assert_eq!(dir.events("perf.data").len(), 1);
}

#[test]
fn existing_children_are_named_in_a_warning() {
    let (dir, mut work) = family();
    let record = format!("record -e {CALL} -p {}", work.pid());
    let childless = dir.perfsieve(&format!("{record} -- true")).ok();
    assert!(!childless.stderr.contains("children"), "{childless}");
    let [child, grandchild] = [work.step("child"), work.step("child")];
    for command in [&record, &record.replace("record", "stat")] {
        dir.perfsieve(&format!("{command} -- true"))
            .ok()
            .says(&format!("{child} (family)"))
            .says(&format!("{grandchild} (family)"))
            .says("add --with-children");
    }
    let all = dir.perfsieve(&format!("{record},{child},{grandchild} -- true"));
    let all = all.ok();
    assert!(!all.stderr.contains("children"), "{all}");
}

#[test]
fn with_children_takes_in_the_descendants_that_exist() {
    let (dir, mut work) = family();
    let pid = work.pid();
    work.step("child");
    work.step("child");
    let config = format!(
        r#"target = {{ pid = [{pid}], with-children = true }}
        rule = [{{ events = "{CALL}" }}]
        output = {{ path = "served.data", no-buildid-cache = true }}
        control = {{ listen = "unix:serve.sock" }}"#
    );
    dir.write("children.toml", config);
    let scope = format!("-e {CALL} -p {pid} --with-children");
    let mut run = |recorder: Recorder| {
        work.calls(4);
        work.step("fork 3");
        let output = recorder.stop().ok();
        assert!(!output.stderr.contains("add --with-children"), "{output}");
        output
    };
    run(dir.recorder(&format!("record -g {scope}")));
    assert_eq!(our_frames(&dir, "perf.data", "getppid"), 7);
    assert_eq!(
        run(dir.recorder(&format!("trace {scope}")))
            .stdout
            .lines()
            .count(),
        7
    );
    run(dir.recorder(&format!("stat -x, {scope}"))).says(&format!("7,,{CALL}"));
    let serve = dir.perfsieve("serve --config children.toml");
    run(Recorder::start(serve, dir.path("serve.sock")));
    assert_eq!(dir.events("served.data").len(), 7);

    dir.perfsieve("record --with-children -- true")
        .fails(2)
        .says("add -p PID");
}

#[test]
fn mappings_that_cannot_be_read_get_a_warning() {
    let (dir, mut work) = family();
    let child = work.step("child");
    let line = format!("record -e {CALL} -p {} --with-children -- true", work.pid());
    // Debian's kernels let only CAP_SYS_ADMIN open perf events.
    dir.perfsieve(&line)
        .with_only(&[Bpf, Perfmon, SysAdmin, SysPtrace])
        .forbidding(&dir, &format!("/proc/{child}/maps"))
        .ok()
        .says(&format!("the functions of process {child}"))
        .says("AppArmor");
}
