//! Where a recording goes, and what is left of it when things go wrong.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::process::Stdio;
use std::time::Duration;

use perfsieve_tests::{CALL, Counts, Scratch, wait_until};

const NOBODY: u32 = 65534;

#[test]
fn a_killed_recording_is_read_by_us_and_by_perf() {
    for flags in ["", "-z"] {
        let dir = Scratch::new();
        let mut steps = dir.steps();
        let mut recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
        steps.calls(700);
        recorder.ok("enable-event sched:sched_process_exit");
        steps.calls(300);
        wait_until("a checkpoint", || dir.events("perf.data").len() == 1000);
        recorder.process.stop_by(libc::SIGKILL);
        assert_eq!(dir.samples("perf.data"), 1000);
        dir.perfsieve("script").ok().says("unfinished");
        dir.perf("evlist").ok().prints("sched:sched_process_exit");
    }
}

#[test]
fn an_idle_recording_does_not_grow_and_an_empty_one_opens() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let recorder = dir.recorder(&format!("record -e {CALL} -p {}", steps.pid()));
    let size = || dir.path("perf.data").metadata().unwrap().len();
    wait_until("the size to hold for several checkpoints", || {
        let before = size();
        std::thread::sleep(Duration::from_millis(800));
        size() == before
    });
    recorder.stop();
    assert_eq!(dir.samples("perf.data"), 0);
    assert_eq!(dir.perfsieve("script").ok().stderr, "");
}

#[test]
fn perf_reads_a_compressed_file_and_a_compressed_pipe() {
    let dir = Scratch::new();
    for (flags, file) in [("-o", "plain"), ("-z -o", "packed"), ("-z -o - >", "piped")] {
        dir.sh(&format!(
            "perfsieve record -e {CALL} {flags} {file} -- workload calls 5000"
        ))
        .ok();
        assert_eq!(dir.samples(file), 5000);
    }
    let size = |file| dir.path(file).metadata().unwrap().len();
    assert!(size("packed") * 2 < size("plain"));
}

#[test]
fn the_file_belongs_to_whoever_ran_sudo_and_the_last_one_is_kept() {
    let dir = Scratch::new();
    dir.write("perf.data", "earlier");
    dir.perfsieve(&format!("record -e {CALL} -- workload once"))
        .env("SUDO_UID", "1234")
        .env("SUDO_GID", "567")
        .ok();
    let file = dir.path("perf.data").metadata().unwrap();
    assert_eq!((file.uid(), file.gid(), file.mode()), (1234, 567, 0o100600));
    assert_eq!(dir.read("perf.data.old"), "earlier");
}

#[test]
fn another_users_link_is_not_followed() {
    let dir = Scratch::new();
    fs::create_dir(dir.path("private")).unwrap();
    dir.write("private/file", "untouched");
    for (link, target, output) in [("a", "private/file", "a"), ("b", "private", "b/file")] {
        symlink(target, dir.path(link)).unwrap();
        lchown(dir.path(link), Some(NOBODY), None).unwrap();
        dir.perfsieve(&format!("record -e {CALL} -o {output} -- touch started"))
            .fails(1)
            .says("symbolic link of another user (uid 65534)");
    }
    assert_eq!(dir.read("private/file"), "untouched");
    assert!(!dir.path("started").exists());
}

#[test]
fn a_fifo_a_device_and_a_descriptor_are_outputs() {
    let dir = Scratch::new();
    let record = format!("perfsieve record -e {CALL} --summary sum.json");
    for script in [
        format!("mkfifo fifo; cat fifo > got & {record} -o fifo -- workload calls 9; wait"),
        format!("{record} -o /proc/self/fd/3 -- workload calls 9 3> got"),
        format!("{record} -- workload calls 9 | cat > got"),
    ] {
        dir.sh(&script).ok();
        assert_eq!(dir.samples("got"), 9, "{script}");
        fs::remove_file(dir.path("got")).unwrap();
    }
    dir.sh(&format!("{record} -o /dev/null -- workload calls 7"))
        .ok();
    assert_eq!(dir.summary("sum.json").total(), Counts::kept(7));
}

#[test]
fn a_closed_pipe_ends_the_recording() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let line = format!("record -e {CALL} -p {} -o -", steps.pid());
    let mut record = dir.perfsieve(&line).stdout(Stdio::piped()).spawn();
    let mut pipe = record.child.stdout.take().unwrap();
    std::io::Read::read_exact(&mut pipe, &mut [0; 16]).unwrap();
    steps.calls(10);
    drop(pipe);
    record.wait().ok();
}

#[test]
fn a_full_disk_keeps_what_was_written_counts_the_rest_and_recovers() {
    let dir = Scratch::new();
    let (mut steps, socket) = (dir.steps(), dir.path("socket"));
    // The disk exists only in the recorder's mount namespace, and the shell keeps that alive.
    let script = format!(
        "mkdir disk && mount -t tmpfs -o size=3m none disk
         dd if=/dev/zero of=disk/ballast bs=1M count=2
         perfsieve record -e {CALL} -p {} -o disk/perf.data --control unix:socket --summary sum.json
         cp disk/perf.data .",
        steps.pid()
    );
    let shell = dir.command("unshare -m sh -ec").arg(script);
    let mut recorder = perfsieve_tests::Recorder::start(shell, socket);
    let disk = format!("/proc/{}/cwd/disk", recorder.process.pid());

    steps.calls(20_000);
    recorder.process.wait_for_stderr("No space left");
    wait_until("the ring to drain", || {
        recorder.status().total().hits() == 20_000
    });
    let full = recorder.status().total();
    assert!(full.kept > 0 && full.lost > 0, "{full:?}");
    let file = format!("{disk}/perf.data");
    wait_until("a checkpoint", || {
        dir.events(&file).len() as u64 == full.kept
    });
    assert_eq!(dir.samples(&file), full.kept);

    fs::remove_file(format!("{disk}/ballast")).unwrap();
    recorder.process.wait_for_stderr("recovered");
    steps.calls(500);
    recorder.stop();
    let kept = full.kept + 500;
    assert_eq!(dir.summary("sum.json").total(), Counts { kept, ..full });
    assert_eq!(dir.samples("perf.data"), kept);
    dir.perfsieve("script").ok().says(&full.lost.to_string());
}
