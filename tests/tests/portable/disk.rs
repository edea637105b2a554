//! A disk that fills up, and a directory that goes away.

use std::fs;

use perfsieve_tests::{CALL, Counts, Recorder, Scratch, Steps, wait_until};

/// A recording to a disk of 3 MiB, 2 of them taken by `ballast`.
struct Cramped {
    recorder: Recorder,
    steps: Steps,
    dir: Scratch,
    /// The disk exists only in the recorder's mount namespace. This reaches it while that lasts.
    disk: String,
}

impl Cramped {
    /// When the recording has ended, its files are copied out.
    fn start(flags: &str) -> Self {
        let dir = Scratch::new();
        let steps = dir.steps();
        let script = format!(
            "mkdir disk && mount -t tmpfs -o size=3m none disk
             dd if=/dev/zero of=disk/ballast bs=1M count=2
             trap 'ls -A disk > listing; cp disk/perf.data* .' EXIT
             perfsieve record {flags} -e {CALL} -p {} -o disk/perf.data \\
                 --control unix:socket --summary sum.json",
            steps.pid()
        );
        let shell = dir.command("unshare -m sh -ec").arg(script);
        let recorder = Recorder::start(shell, dir.path("socket"));
        let disk = format!("/proc/{}/cwd/disk", recorder.process.pid());
        Self {
            recorder,
            steps,
            dir,
            disk,
        }
    }

    /// Makes calls until the disk is full, and returns the ledger once it counts them all.
    fn fill(&mut self) -> Counts {
        let (recorder, mut calls) = (&mut self.recorder, 0);
        wait_until("a full disk", || {
            self.steps.calls(5000);
            calls += 5000;
            wait_until("the rings to drain", || {
                recorder.status().total().hits() == calls
            });
            recorder.status().total().lost > 0
        });
        let status = recorder.status();
        assert!(
            status.0["output_error"]
                .to_string()
                .contains("No space left"),
            "{status:?}"
        );
        status.total()
    }

    fn make_room(&self) {
        fs::remove_file(format!("{}/ballast", self.disk)).unwrap();
    }
}

fn samples_in_all(dir: &Scratch) -> u64 {
    dir.recordings().iter().map(|file| dir.samples(file)).sum()
}

#[test]
fn a_full_disk_keeps_what_was_written_counts_the_rest_and_recovers() {
    let mut run = Cramped::start("");
    let (full, file) = (run.fill(), format!("{}/perf.data", run.disk));
    wait_until("a checkpoint", || {
        let script = run.dir.perfsieve("script -F time -i").arg(&file).ok();
        script.stdout.lines().count() as u64 == full.kept
    });
    assert_eq!(run.dir.samples(&file), full.kept);

    run.make_room();
    run.recorder.process.wait_for_stderr("recovered");
    run.steps.calls(500);
    run.recorder.stop().ok();
    let kept = full.kept + 500;
    assert_eq!(run.dir.summary("sum.json").total(), Counts { kept, ..full });
    assert_eq!(run.dir.samples("perf.data"), kept);
    let script = run.dir.perfsieve("script -F time").ok();
    script.says(&format!("{} events", full.lost));
}

#[test]
fn a_compressed_series_that_ends_on_a_full_disk_fails_and_is_whole() {
    let mut run = Cramped::start("-z --switch-output 32K");
    let ballast = vec![0; (3 << 20) - (160 << 10)];
    fs::write(format!("{}/ballast", run.disk), ballast).unwrap();
    let full = run.fill();
    assert_eq!(run.recorder.send("stop")["ok"], false);
    run.recorder.process.wait().exited(1).says("No space left");
    assert_eq!(run.dir.summary("sum.json").total(), full);
    assert_eq!(samples_in_all(&run.dir), full.kept);
    assert!(!run.dir.read("listing").contains(".perfsieve"));
}

#[test]
fn a_snapshot_that_does_not_fit_leaves_no_file_and_keeps_the_window() {
    let mut run = Cramped::start("--overwrite");
    run.steps.calls(17_000);
    let refusal = run.recorder.send("snapshot");
    assert!(
        refusal["message"].to_string().contains("No space left"),
        "{refusal}"
    );
    assert_eq!(fs::read_dir(&run.disk).unwrap().count(), 1);
    run.make_room();
    run.recorder.ok("snapshot");
    assert!(run.recorder.status().0["output_error"].is_null());
    run.recorder.stop().ok();
    assert_eq!(samples_in_all(&run.dir), 2 * 17_000);
}

#[test]
fn a_limit_on_the_size_of_files_is_a_full_disk_and_no_death() {
    let dir = Scratch::new();
    let record = format!("perfsieve record -e {CALL} --summary sum.json -o perf.data");
    dir.sh(&format!(
        "ulimit -f 256; exec {record} -- workload calls 5000"
    ))
    .fails(1)
    .says("File too large");
    let total = dir.summary("sum.json").total();
    assert_eq!((total.hits(), total.kept), (5000, dir.samples("perf.data")));
    let report = dir.perfsieve("report -s comm").ok();
    report.says(&format!("{} events were lost", total.lost));
}

#[test]
fn a_lost_directory_is_reported_and_recording_resumes_when_it_is_back() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    fs::create_dir(dir.path("out")).unwrap();
    let mut recorder = dir.recorder(&format!("record -o out/x -e {CALL} -p {}", steps.pid()));
    steps.calls(10);
    fs::rename(dir.path("out"), dir.path("moved")).unwrap();
    recorder
        .process
        .wait_for_stderr("there is no directory out");
    steps.calls(20);
    wait_until("a checkpoint", || dir.events("moved/x").len() == 30);

    fs::remove_dir_all(dir.path("moved")).unwrap();
    recorder.process.wait_for_stderr("deleted");
    steps.calls(40);
    wait_until("the loss", || recorder.status().total().lost == 40);

    fs::create_dir(dir.path("out")).unwrap();
    recorder.process.wait_for_stderr("recovered");
    steps.calls(5);
    recorder.stop().ok();
    let names: Vec<_> = dir.events("out/x").into_iter().map(|e| e.comm).collect();
    assert_eq!(names, ["workload"; 35]);
    dir.perfsieve("script -i out/x").ok().says("40 events");
}
