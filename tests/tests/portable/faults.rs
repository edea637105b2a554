//! What goes wrong around a recording. The ledger must balance, and agree with the output.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use perfsieve_tests::Capability::{Bpf, Perfmon};
use perfsieve_tests::{CALL, Counts, Recorder, Scratch, Steps, wait_until};

/// Records to a pipe that the test holds, with small rings.
fn piped(dir: &Scratch, steps: &Steps) -> (Recorder, impl Read + Send + use<>) {
    let flags = "-o - -m 64K --control unix:socket --summary sum.json";
    let record = dir.perfsieve(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
    // The description of the events fits in the pipe.
    let mut recorder = Recorder::start(record.stdout(Stdio::piped()), dir.path("socket"));
    let pipe = recorder.process.child.stdout.take().unwrap();
    (recorder, pipe)
}

fn keep(dir: &Scratch, mut pipe: impl Read) {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).unwrap();
    dir.write("piped", bytes);
}

#[test]
fn nothing_is_missing_after_a_signal_to_end() {
    for (signal, flags) in [
        (libc::SIGINT, "-z"),
        (libc::SIGTERM, "--switch-output 128K"),
        (libc::SIGHUP, "--overwrite"),
    ] {
        let dir = Scratch::new();
        let mut steps = dir.steps();
        let record = format!("record {flags} --summary sum.json -e {CALL}");
        let recorder = dir.recorder(&format!("{record} -p {}", steps.pid()));
        // The events are still in the rings when the signal is taken.
        recorder.process.signal(libc::SIGSTOP);
        steps.calls(2000);
        recorder.process.signal(signal);
        recorder.process.stop_by(libc::SIGCONT).ok();
        assert_eq!(dir.summary("sum.json").total(), Counts::kept(2000));
        let files = dir.recordings();
        assert_eq!(files.iter().map(|f| dir.samples(f)).sum::<u64>(), 2000);
        let last = dir.perfsieve("script -i").arg(&files[files.len() - 1]);
        assert_eq!(last.ok().stderr, "");
    }
}

#[test]
fn a_closed_pipe_ends_the_recording() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let (mut recorder, pipe) = piped(&dir, &steps);
    let calls = steps.stall(&mut recorder, 1);
    drop(pipe);
    recorder.process.wait().ok().says("reader left");
    assert_eq!(dir.summary("sum.json").total().hits(), calls);
}

#[test]
fn a_reader_that_freezes_for_good_delays_no_command_and_gets_what_was_kept() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let (mut recorder, pipe) = piped(&dir, &steps);
    let calls = steps.stall(&mut recorder, 1);
    recorder.ok("disable");
    steps.calls(7);
    assert_eq!(recorder.send("rotate")["ok"], false);
    assert_eq!(recorder.send("stop")["ok"], false);
    recorder.process.wait().exited(1).says("stopped reading");
    let total = dir.summary("sum.json").total();
    assert_eq!(total.hits(), calls);
    keep(&dir, pipe);
    let script = dir.perfsieve("script -F time -i piped").ok();
    assert_eq!(script.stdout.lines().count() as u64, total.kept);
}

#[test]
fn a_reader_that_thaws_is_told_what_it_lost() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let (mut recorder, pipe) = piped(&dir, &steps);
    let calls = steps.stall(&mut recorder, 1);
    std::thread::scope(|scope| {
        scope.spawn(|| keep(&dir, pipe));
        let mut recorder = recorder;
        wait_until("the rings to drain", || {
            recorder.status().total().hits() == calls
        });
        recorder.stop().ok();
    });
    let total = dir.summary("sum.json").total();
    assert_eq!((total.hits(), total.kept), (calls, dir.samples("piped")));
    let script = dir.perfsieve("script -F time -i piped").ok();
    script.says(&format!("{} events", total.lost));
}

#[test]
fn a_recording_goes_on_with_no_descriptor_left() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!("record -e {CALL} -p {}", steps.pid()));
    steps.calls(100);
    recorder.process.limit_descriptors(3);
    for command in ["rotate", "enable-event task:task_rename"] {
        let refusal = recorder.send(command);
        let message = refusal["message"].as_str().unwrap();
        assert!(
            ["open files", "descriptors"]
                .iter()
                .any(|cause| message.contains(cause)),
            "{refusal}"
        );
    }
    // This takes a checkpoint's time, in which the recorder has looked for its target too.
    recorder.process.wait_for_stderr("open files");
    steps.step("calls 200 --children 3");
    wait_until("the rings to drain", || {
        recorder.status().total() == Counts::kept(300)
    });

    recorder.process.limit_descriptors(1000);
    recorder.ok("enable-event task:task_rename");
    steps.step("rename 4");
    recorder.stop().ok();
    assert_eq!(dir.samples("perf.data"), 304);
}

#[test]
fn a_start_with_too_few_descriptors_says_so_and_starts_nothing() {
    for limit in [8, 30, 48] {
        let dir = Scratch::new();
        let record = format!("perfsieve record -e {CALL} -o perf.data -- touch started");
        let script = format!("ulimit -n {limit}; exec {record}");
        // With CAP_SYS_RESOURCE it would raise the limit.
        let confined = dir.sh(&script).with_only(&[Bpf, Perfmon]);
        confined.fails(1).says("ulimit -n");
        assert_eq!(dir.root().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_target_may_die_at_any_stage_of_the_attach() {
    // The recorder's descriptors show how far it is. The last case waits for its output.
    for stage in [0, 8, 16, 24, 32, 40, usize::MAX] {
        let dir = Scratch::new();
        let mut steps = dir.steps();
        let line = format!("record -e {CALL} --summary sum.json -p {}", steps.pid());
        let mut record = dir.perfsieve(&line).spawn();
        record.wait_for("a stage", |record| {
            record.descriptors() >= stage || dir.path("perf.data").exists()
        });
        steps.calls(5);
        steps.finish();
        let output = record.wait();
        if output.status.success() {
            let total = dir.summary("sum.json").total();
            assert!(total.kept <= 5);
            assert_eq!(total, Counts::kept(dir.samples("perf.data")));
        } else {
            output.exited(1).says("there is no process");
        }
    }
}

#[test]
fn a_reused_pid_is_in_scope_only_if_its_new_parent_is() {
    let dir = Scratch::new();
    let [mut target, short_lived, mut stranger] = [(); 3].map(|()| dir.steps());
    let pid = short_lived.pid();
    let mut recorder = dir.recorder(&format!("record -e {CALL} -p {},{pid}", target.pid()));
    short_lived.finish();
    stranger.step(&format!("with-pid {pid} calls 100"));
    target.step(&format!("with-pid {pid} calls 7"));
    stranger.step(&format!("with-pid {pid} calls 100"));
    recorder.ok("ping");
    recorder.stop().ok();
    let pids: Vec<i64> = dir.events("perf.data").iter().map(|e| e.pid).collect();
    assert_eq!(pids, [i64::from(pid); 7]);
}

#[test]
fn a_recording_ends_with_its_target_even_if_the_pid_lives_on() {
    let dir = Scratch::new();
    let mut target = dir.steps();
    let pid = target.pid();
    let recorder = dir.recorder(&format!("record -e {CALL} -p {pid}"));
    recorder.process.signal(libc::SIGSTOP);
    target.calls(3);
    // Start times are counted in hundredths of a second.
    std::thread::sleep(Duration::from_millis(20));
    target.finish();
    let mut heir = Steps::start(dir.command(&format!("workload with-pid {pid} steps")));
    heir.calls(100);
    recorder.process.stop_by(libc::SIGCONT).ok();
    assert_eq!(dir.samples("perf.data"), 3);
}

#[test]
fn a_fork_storm_is_counted_exactly_even_if_it_overflows_the_names() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let record = format!("record -m 64K --summary sum.json -e {CALL}");
    let mut recorder = dir.recorder(&format!("{record} -p {}", steps.pid()));
    // A fork and an exit take 128 bytes of a ring.
    recorder.process.signal(libc::SIGSTOP);
    steps.step("calls 2400 --children 1199");
    recorder.process.signal(libc::SIGCONT);
    wait_until("the rings to drain", || {
        recorder.status().total().hits() == 2400
    });
    let storm = recorder.status().total();
    steps.step("calls 40 --children 3");
    recorder.stop().ok();
    let kept = storm.kept + 40;
    assert_eq!(dir.summary("sum.json").total(), Counts { kept, ..storm });
    assert_eq!(dir.samples("perf.data"), kept);
    let events = dir.events("perf.data");
    assert!(events.iter().rev().take(40).all(|e| e.comm == "workload"));
}

#[test]
fn a_thread_that_calls_exec_stays_in_scope() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let pid = steps.pid();
    let recorder = dir.recorder(&format!("record --summary sum.json -e {CALL} -p {pid}"));
    // It becomes a program whose one line of output answers the step.
    steps.step("thread-exec 5 -- --time calls 20");
    recorder.process.wait().ok();
    assert_eq!(dir.summary("sum.json").total(), Counts::kept(25));
    assert_eq!(dir.samples("perf.data"), 25);
    for (index, event) in dir.events("perf.data").iter().enumerate() {
        let leads = event.tid == i64::from(pid);
        assert_eq!((leads, &*event.comm), (index >= 5, "workload"));
    }
}
