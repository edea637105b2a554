//! Every kind of file that perfsieve writes, read by the newest perf, samply and quipper.

mod branch_memory;
mod generated_code;
mod readers;
mod strace;

use std::os::unix::process::ExitStatusExt;

use perfsieve_tests::{CALL, Recorder, Scratch, Steps, wait_until};

use crate::readers::Reader::{Perf, Quipper, Samply};
use crate::readers::{Reader, check, check_finished, newest_perf};

/// In user space alone, so that the file names no BPF programs, which quipper refuses from perf too.
const CLOCK: &str = "cpu-clock/period=500000/u";
const CLOCK_WITH_STACKS: &str = "cpu-clock/period=500000,call-graph=fp/u";
const KERNEL_CLOCK: &str = "cpu-clock/period=500000/";
const ALL: &[Reader] = &[Perf, Samply, Quipper];

/// quipper knows neither zstd nor `PERF_FORMAT_LOST`, so it refuses such files of perf's too.
fn readers_of(flags: &str) -> &'static [Reader] {
    if flags.contains("-z") || flags.contains(":S") {
        &[Perf, Samply]
    } else {
        ALL
    }
}

/// Has the workload spin and call, and waits until the file has all that was kept.
fn work_until_published(dir: &Scratch, steps: &mut Steps, recorder: &mut Recorder) {
    let before = recorder.status().total().kept;
    steps.step("spin 10");
    steps.calls(5);
    wait_until("a checkpoint", || {
        // Events count as kept only once they are drained.
        let kept = recorder.status().total().kept;
        kept > before && dir.events("perf.data").len() as u64 == kept
    });
}

#[test]
fn finished_files() {
    for flags in [
        format!("--no-bpf-event -g -e {KERNEL_CLOCK}"),
        format!("-e {CLOCK_WITH_STACKS} -e {CALL}"),
        format!("-z -g -e {CLOCK} -e {CALL}"),
        format!("-e '{{{KERNEL_CLOCK},page-faults}}:S'"),
    ] {
        let dir = Scratch::new();
        dir.perfsieve(&format!(
            "record {flags} -- sh -c 'workload spin 20; workload calls 900'"
        ))
        .ok();
        check_finished(&dir, "perf.data", readers_of(&flags));
    }
}

#[test]
fn a_file_of_usdt_probes() {
    let dir = Scratch::with_workload("usdt");
    dir.perfsieve("record -e usdt:demo:tick/str=arg2/ -- ./usdt ticks 4")
        .ok();
    check_finished(&dir, "perf.data", ALL);
    newest_perf(&dir, "script")
        .ok()
        .prints(r#"arg1=3 arg2="odd""#);
}

#[test]
fn dwarf_stacks() {
    let dir = Scratch::new();
    dir.perfsieve(&format!(
        "record --call-graph dwarf -e {KERNEL_CLOCK} -e {CALL} -- sh -c 'workload spin 10'"
    ))
    .ok();
    // quipper does not know `PERF_SAMPLE_REGS_USER`.
    check_finished(&dir, "perf.data", &[Perf, Samply]);
    // The shell's call of `getppid` is in the same place on every run.
    newest_perf(&dir, "script --no-inline -F ip,sym")
        .ok()
        .prints("getppid")
        .prints("__libc_start_main");
}

/// samply 0.13 reads no pipe layout, not even perf's.
#[test]
fn streams() {
    for (flags, readers) in [
        (format!("-e {CLOCK}"), &[Perf, Quipper][..]),
        (
            format!("-e {CLOCK_WITH_STACKS} -e {CALL}"),
            &[Perf, Quipper],
        ),
        (format!("-e '{{{KERNEL_CLOCK},page-faults}}:S'"), &[Perf]),
        (format!("-z -e {KERNEL_CLOCK} -e {CALL}"), &[Perf]),
    ] {
        let dir = Scratch::new();
        let record = dir.perfsieve(&format!("record {flags} -o - -- sh -c 'workload spin 20'"));
        dir.write("stream", record.ok().bytes);
        check(&dir, "stream", readers);
    }
}

#[test]
fn running_and_killed_files() {
    for (flags, readers) in [
        (format!("-e {CLOCK}"), ALL),
        (format!("-z -e {KERNEL_CLOCK}"), &[Perf, Samply]),
        // quipper miscounts the table that an unfinished file with tracepoints has.
        (format!("-e {CALL}"), &[Perf, Samply]),
    ] {
        let dir = Scratch::new();
        let mut steps = dir.steps();
        let mut recorder = dir.recorder(&format!("record {flags} -p {}", steps.pid()));
        for _ in 0..2 {
            work_until_published(&dir, &mut steps, &mut recorder);
        }
        // The readers must all see one checkpoint.
        recorder.process.signal(libc::SIGSTOP);
        let tasks = format!(
            "grep -h ^State: /proc/{}/task/*/status",
            recorder.process.pid()
        );
        wait_until("the recorder to stop", || {
            dir.sh(&tasks)
                .run()
                .stdout
                .lines()
                .all(|state| state.contains("stopped"))
        });
        check(&dir, "perf.data", readers);
        recorder.process.stop_by(libc::SIGKILL);
        check(&dir, "perf.data", readers);
        dir.perfsieve("script").ok().says("unfinished");
    }
}

#[test]
fn files_that_gained_events() {
    for (flags, signal) in [
        ("", libc::SIGINT),
        ("-z", libc::SIGINT),
        ("", libc::SIGKILL),
    ] {
        let dir = Scratch::new();
        let mut steps = dir.steps();
        let mut recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
        for _ in 0..3 {
            work_until_published(&dir, &mut steps, &mut recorder);
        }
        recorder.ok(&format!("enable-event {CLOCK}"));
        recorder.ok("enable-event sched:sched_process_fork");
        steps.step("fork 2");
        work_until_published(&dir, &mut steps, &mut recorder);
        recorder.process.stop_by(signal);
        match signal {
            libc::SIGKILL => check(&dir, "perf.data", &[Perf, Samply]),
            _ => check_finished(&dir, "perf.data", readers_of(flags)),
        }
    }
}

#[test]
fn rotated_files_and_snapshots() {
    for (flags, command) in [
        ("", "rotate"),
        ("-z -g", "rotate"),
        ("--overwrite", "snapshot"),
    ] {
        let dir = Scratch::new();
        let mut steps = dir.steps();
        let mut recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
        for _ in 0..2 {
            steps.calls(50);
            recorder.ok(command);
        }
        steps.calls(50);
        recorder.stop();
        assert_eq!(dir.recordings().len(), 3);
        for file in dir.recordings() {
            check_finished(&dir, &file, readers_of(flags));
        }
    }
}

#[test]
fn a_kill_at_any_system_call_that_changes_the_file_leaves_it_readable() {
    let mut kills = 0;
    for call in ["pwrite64", "pwritev", "preadv", "ftruncate"] {
        for nth in 1.. {
            let dir = Scratch::new();
            // With -D the exit status is the recorder's own. strace can fail as its tracee dies.
            let strace =
                format!("strace -D -f -b execve -o log -e inject={call}:signal=KILL:when={nth} -P");
            let record = format!("perfsieve record -N -o perf.data -e {CALL} -- workload calls 5");
            let run = dir
                .command(&strace)
                .arg(dir.path("perf.data"))
                .args(record.split(' '))
                .run();
            let theirs = newest_perf(&dir, "script -F comm").ok().stdout;
            assert_eq!(
                theirs.lines().count(),
                dir.events("perf.data").len(),
                "{run}"
            );
            if run.status.success() {
                assert_eq!(theirs.lines().count(), 5);
                break;
            }
            assert_eq!(run.status.signal(), Some(libc::SIGKILL), "{run}");
            kills += 1;
        }
    }
    assert!(kills >= 4, "{kills}");
}

#[test]
fn spans_weigh_their_time() {
    let dir = Scratch::new();
    // Only sleeps: a task can be preempted after its exit record, when perf has forgotten its name.
    let spans = "-e span:sys_clock_nanosleep -e span:offcpu --filter 'state == 1'";
    dir.perfsieve(&format!("record -g {spans} -- blocks brief 10 long 50"))
        .ok();
    check_finished(&dir, "perf.data", &[Perf]);
    let events = dir.events("perf.data");
    let calls = events
        .iter()
        .filter(|e| e.name == "span:sys_clock_nanosleep");
    let durations = Vec::from_iter(calls.map(|e| e.fields["duration"].as_u64().unwrap()));
    newest_perf(&dir, "script")
        .ok()
        .prints(&format!("ret=0 duration={}", durations[1]));
    let total: u64 = durations.iter().sum();
    let report = newest_perf(&dir, "report --stdio --no-inline -s sym").ok();
    report
        .prints(&format!("# Event count (approx.): {total}\n"))
        .prints("block_long");
}
