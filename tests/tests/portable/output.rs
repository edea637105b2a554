//! A recording's destination, its owner, and its state after SIGKILL.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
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
fn the_summary_belongs_to_whoever_ran_sudo_and_outlives_a_run_that_does_not_start() {
    let dir = Scratch::new();
    dir.write("sum.json", "earlier");
    let record = |args| dir.perfsieve(&format!("record {args} -- workload once"));
    record("--summary sum.json -e sched:nothing").fails(1);
    assert_eq!(dir.read("sum.json"), "earlier");
    record("--summary absent/sum.json")
        .fails(1)
        .says("no directory absent");
    record("--summary ./perf.data")
        .fails(2)
        .says("would replace the recording");
    assert_eq!(dir.root().read_dir().unwrap().count(), 1);

    let record = |summary| {
        let line = format!("record -e {CALL} --summary {summary} -- workload once");
        dir.perfsieve(&line)
            .env("SUDO_UID", "1234")
            .env("SUDO_GID", "567")
            .ok()
    };
    record("sum.json");
    let file = dir.path("sum.json").metadata().unwrap();
    assert_eq!((file.uid(), file.gid(), file.mode()), (1234, 567, 0o100600));
    assert_eq!(dir.summary("sum.json").total(), Counts::kept(1));
    assert_eq!(record("/dev/stdout").json()["events"][0]["kept"], 1);
}

/// Has `private/file`, and a directory `shared` that all may write.
fn shared() -> Scratch {
    let dir = Scratch::new();
    dir.write("private/file", "untouched");
    dir.sh("mkdir -m 1777 shared").ok();
    dir
}

fn plant(dir: &Scratch, link: &str, target: &str) {
    symlink(dir.path(target), dir.path(link)).unwrap();
    lchown(dir.path(link), Some(NOBODY), None).unwrap();
}

fn assert_untouched(dir: &Scratch) {
    assert_eq!(dir.read("private/file"), "untouched");
    assert_eq!(dir.path("private").read_dir().unwrap().count(), 1);
}

#[test]
fn no_path_follows_another_users_link() {
    let dir = shared();
    plant(&dir, "shared/file", "private/file");
    plant(&dir, "shared/dangling", "private/new");
    plant(&dir, "shared/dir", "private");
    let record = format!("record -e {CALL}");
    for flag in [
        "-o ",
        "--overwrite -o ",
        "--summary ",
        "--control fifo:",
        "--control unix:",
    ] {
        for path in ["file", "dangling", "dir/new"] {
            dir.perfsieve(&format!("{record} {flag}shared/{path} -- touch started"))
                .fails(1)
                .says("symbolic link of another user (uid 65534)");
        }
    }
    assert!(!dir.path("started").exists());
    dir.perfsieve(&format!(
        "{record} -g --buildid-dir shared/dir -- workload once"
    ))
    .ok()
    .says("not safe to follow");
    assert_untouched(&dir);
}

#[test]
fn links_that_appear_during_a_recording_redirect_nothing() {
    let dir = shared();
    let mut steps = dir.steps();
    dir.write("shared/out/x", "earlier");
    plant(&dir, "shared/out/x.old", "private/file");
    let flags = "-o shared/out/x --summary shared/sum.json";
    let mut recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
    plant(&dir, "shared/sum.json", "private/file");
    fs::rename(dir.path("shared/out"), dir.path("shared/moved")).unwrap();
    plant(&dir, "shared/out", "private");
    steps.calls(3);
    assert_eq!(recorder.send("rotate")["ok"], false);
    recorder.stop().ok();
    assert_untouched(&dir);
    assert_eq!(dir.samples("shared/moved/x"), 3);
    assert_eq!(dir.summary("shared/sum.json").total(), Counts::kept(3));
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
