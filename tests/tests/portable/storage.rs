//! Rotation, size limits and the flight recorder.

use perfsieve_tests::{CALL, Counts, Scratch, wait_until};

fn path_in(reply: &serde_json::Value) -> &str {
    reply["path"].as_str().expect("a path")
}

#[test]
fn a_hundred_rotations_lose_and_double_nothing_and_perf_reads_every_file() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!("record -e {CALL} -p {}", steps.pid()));
    for calls in 1..=100 {
        steps.calls(calls);
        let reply = recorder.ok("rotate");
        // What happened before the command is in the file that it names, and nothing else is.
        let script = dir.perf("script -F comm -i").arg(path_in(&reply)).ok();
        let names: Vec<&str> = script.stdout.split_whitespace().collect();
        assert_eq!(names, vec!["workload"; calls as usize]);
    }
    assert_eq!(recorder.status().total(), Counts::kept(5050));
    recorder.stop();
    assert_eq!(dir.recordings().len(), 101);
    assert_eq!(dir.samples("perf.data"), 0);
}

#[test]
fn rotation_by_size_is_exact_and_the_last_file_names_its_functions() {
    let dir = Scratch::new();
    let workload = "workload calls 6000 --threads 2 --children 2";
    dir.perfsieve(&format!(
        "record -g --switch-output 128K -e {CALL} -- {workload}"
    ))
    .ok();
    let files = dir.recordings();
    assert!(files.len() >= 4, "{files:?}");
    let events = files.iter().flat_map(|file| dir.events(file));
    let mut hits: Vec<_> = events.map(|e| (e.tid, e.time_ns, e.comm)).collect();
    assert_eq!(hits.len(), 6000);
    hits.sort();
    hits.dedup();
    assert_eq!(hits.len(), 6000);
    assert!(hits.iter().all(|(.., comm)| comm == "workload"));
    let late = &files[files.len() - 2];
    dir.perf("script -F ip,sym -i")
        .arg(late)
        .ok()
        .prints("getppid");
}

#[test]
fn time_and_sigusr2_rotate_and_only_the_newest_files_stay() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let record = format!("record -e {CALL} -p {} --switch-max-files 2", steps.pid());
    let recorder = dir.recorder(&format!("{record} --switch-output 200ms"));
    wait_until("a rotation", || dir.recordings().len() > 1);
    let first = dir.path(&dir.recordings()[0]);
    wait_until("the oldest file to go", || !first.exists());
    recorder.stop();
    assert_eq!(dir.recordings().len(), 2);

    let dir = Scratch::new();
    let recorder = dir.recorder(&format!("{record} --switch-output"));
    recorder.process.signal(libc::SIGUSR2);
    wait_until("a rotation", || dir.recordings().len() == 2);
    recorder.stop();
}

#[test]
fn max_size_stops_the_recording_and_the_ledger_matches_the_file() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let flags = "--max-size 256K --summary sum.json";
    let recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
    steps.calls(10_000);
    recorder.process.wait().ok().says("--max-size");
    assert!(dir.path("perf.data").metadata().unwrap().len() < 260 << 10);
    let kept = dir.summary("sum.json").total().kept;
    assert!(kept > 1000);
    assert_eq!(dir.samples("perf.data"), kept);
}

#[test]
fn files_of_limited_size_hold_a_long_description_once() {
    let record = |flags: &str, calls: u32| {
        let dir = Scratch::new();
        let events = "-e syscalls:* --summary sum.json";
        dir.perfsieve(&format!(
            "record -N {events} {flags} workload calls {calls}"
        ))
        .run();
        let (mut size, mut samples) = (0, 0);
        for file in dir.recordings() {
            let bytes = std::fs::read(dir.path(&file)).unwrap();
            let format = b"name: sys_enter_getppid\n";
            let copies = bytes.windows(format.len()).filter(|text| text == format);
            assert_eq!(copies.count(), 1, "{flags}: {file}");
            size += bytes.len();
            samples += dir.samples(&file);
        }
        assert!(samples > 0, "{flags}");
        (size, samples, dir.summary("sum.json").total().kept)
    };
    record("--overwrite", 9);
    for (flags, limit) in [("1M", 1 << 20), ("2M --switch-output 64K", 2 << 20)] {
        let (size, samples, kept) = record(&format!("--max-size {flags}"), 20_000);
        assert!(size < limit + (8 << 10), "{flags}: {size}");
        assert_eq!(samples, kept);
    }
}

#[test]
fn snapshots_hold_the_newest_events_while_the_recording_goes_on() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let flags = "--overwrite --window 128K";
    let mut recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
    steps.calls(10);
    assert_eq!(dir.recordings(), [""; 0]);
    assert_eq!(dir.samples(path_in(&recorder.ok("snapshot"))), 10);

    steps.calls(10_000);
    recorder.process.signal(libc::SIGUSR2);
    wait_until("a snapshot", || dir.recordings().len() == 2);
    let events = dir.events(&dir.recordings()[1]);
    assert!((1000..2000).contains(&events.len()), "{}", events.len());
    assert!(events.iter().all(|event| event.comm == "workload"));

    assert_eq!(recorder.send("rotate")["ok"], false);
    assert_eq!(recorder.status().total(), Counts::kept(10_010));
    recorder.stop();
    assert!(dir.samples("perf.data") >= 1000);
}

#[test]
fn a_snapshot_triggered_by_a_crash_ends_with_its_last_events() {
    let dir = Scratch::new();
    let trigger = "--snapshot-on 'signal:signal_deliver if sig == 11'";
    dir.perfsieve(&format!("record --overwrite {trigger} -e {CALL} --"))
        .args(["sh", "-c", "workload crash 500; true"])
        .ok();
    let files = dir.recordings();
    assert_eq!(files.len(), 2, "{files:?}");
    // The first is the shell's own call.
    let events = &dir.events(&files[0])[1..];
    let (last, calls) = events.split_last().unwrap();
    assert_eq!(
        (&*last.name, &*last.comm),
        ("signal:signal_deliver", "workload")
    );
    assert_eq!(last.fields["sig"], libc::SIGSEGV);
    assert_eq!(calls.len(), 500);
    assert!(calls.iter().all(|e| e.name == CALL && e.pid == last.pid));
    assert_eq!(dir.samples(&files[0]), 502);
}

#[test]
fn a_flood_after_the_match_does_not_push_it_out_of_the_snapshot() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let flags = "--overwrite --window 64K -m 2M --snapshot-on task:task_rename";
    let mut recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
    recorder.process.signal(libc::SIGSTOP);
    steps.calls(100);
    steps.step("rename 1");
    steps.calls(5000);
    recorder.process.signal(libc::SIGCONT);
    recorder.process.wait_for_stderr("Wrote perf.data.");
    let events = dir.events(&dir.recordings()[0]);
    let matched = events.iter().position(|event| event.name != CALL);
    assert_eq!(matched, Some(100));
}

#[test]
fn a_timed_window_forgets_events_but_not_mappings_and_snapshots_keep_to_a_budget() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let flags = "-g -N --overwrite --window 2s --disk-budget 1K";
    let mut recorder = dir.recorder(&format!("record {flags} -e {CALL} -p {}", steps.pid()));
    steps.calls(10);
    let mut snapshot = || path_in(&recorder.ok("snapshot")).to_owned();
    wait_until("the window to pass", || dir.events(&snapshot()).is_empty());
    let mut file = String::new();
    wait_until("a snapshot within the window", || {
        steps.calls(1);
        file = snapshot();
        !dir.events(&file).is_empty()
    });
    dir.perf("script -F ip,sym -i")
        .arg(&file)
        .ok()
        .prints("getppid");
    let year = &file["perf.data.".len()..][..4];
    let script = dir
        .perfsieve("script -F +tod -i")
        .arg(&file)
        .env("TZ", "UTC");
    script.ok().prints(&format!("{year}-"));
    assert_eq!(dir.recordings(), [file]);
}

#[test]
fn triggers_within_the_cooldown_write_nothing() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let flags = format!("--overwrite --snapshot-on {CALL} --snapshot-cooldown 1h");
    let line = format!(
        "record {flags} -e sched:sched_process_exit -p {}",
        steps.pid()
    );
    let recorder = dir.recorder(&line);
    steps.calls(1);
    wait_until("a snapshot", || dir.recordings().len() == 1);
    steps.calls(5);
    recorder.stop();
    let counts = dir.recordings().into_iter().map(|f| dir.samples(&f));
    assert_eq!(counts.collect::<Vec<_>>(), [1, 6]);
}

#[test]
fn storage_flags_that_contradict_are_usage_errors() {
    let dir = Scratch::new();
    for (flags, message) in [
        ("--switch-output 100", "neither a size"),
        ("--switch-output 1M -o -", "not a pipe"),
        ("--switch-max-files 0", "at least 1"),
        ("--window 1M", "--overwrite"),
        ("--snapshot-on signal:signal_deliver", "--overwrite"),
        ("--overwrite --window 1K", "at least 64K"),
        ("--overwrite --max-size 1M", "--window"),
        ("-z 23", "from 1 to 22"),
    ] {
        dir.perfsieve(&format!("record -e {CALL} {flags} -- true"))
            .fails(2)
            .says(message);
    }
}
