//! Directories and repeated `-i`, read as one recording, and `--time` in times of day.

use perfsieve_tests::{CALL, Scratch};

/// Each sample's thread, time and function.
fn lines(dir: &Scratch, input: &str) -> Vec<String> {
    let script = format!("script -F comm,tid,time,event,ip,sym -G --ns {input}");
    let script = dir.perfsieve(&script).ok();
    script.stdout.lines().map(String::from).collect()
}

/// Records 10, 20, 30 … calls into the files of `night`, and gives their paths.
fn rotate(dir: &Scratch, files: u64) -> Vec<String> {
    dir.write("night/notes.txt", "no recording");
    let mut steps = dir.steps();
    let flags = format!("-z --switch-output -o night/p -e {CALL} -p {}", steps.pid());
    let mut recorder = dir.recorder(&format!("record {flags}"));
    let paths = (1..=files).map(|file| {
        steps.calls(10 * file);
        recorder.ok("rotate")["path"].as_str().unwrap().to_owned()
    });
    let paths = paths.collect();
    recorder.stop().ok();
    paths
}

#[test]
fn every_reader_takes_rotated_files_as_one_recording() {
    let dir = Scratch::new();
    let files = rotate(&dir, 3);
    dir.perfsieve(&format!(
        "record -e {CALL} -o night/p.old -- workload calls 7"
    ))
    .ok();
    let each = files.iter().map(|it| lines(&dir, &format!("-i {it}")));
    let all: Vec<String> = each.flatten().collect();
    assert_eq!(all.len(), 60);
    assert_eq!(lines(&dir, "-i night"), all);
    let (first, last) = (&files[0], &files[2]);
    let named = lines(&dir, &format!("-i {last} -i {first} -i ./{first}"));
    assert_eq!(named, [&all[..10], &all[30..]].concat());

    let report = dir.profile("-i night -s comm").0.json();
    assert_eq!(report["tables"].as_array().unwrap().len(), 1);
    assert_eq!(report["tables"][0]["rows"][0]["samples"][0], 60);
    let folded = dir.perfsieve("export --format folded -i night").ok();
    assert!(folded.stdout.ends_with(" 60\n"), "{folded}");
    let events = dir.perfsieve("evlist -i night").ok();
    assert_eq!(events.stdout.matches(CALL).count(), 1);
    dir.perfsieve(&format!("diff night {first}"))
        .ok()
        .prints("Old: 60 samples");

    for inputs in ["-i night/p", "-i night/p -i night/p.old"] {
        dir.perfsieve(&format!("report {inputs}"))
            .fails(1)
            .says("their directory (night)");
    }

    dir.write(&files[1], "damaged");
    let damaged = dir.perfsieve("script -i night").ok().says("it is skipped");
    assert_eq!(damaged.stdout.lines().count(), 40);
    dir.perfsieve(&format!("script -i {first} -i {}", files[1]))
        .fails(1)
        .says("not a perf.data");
    dir.perfsieve("script -i night -i -")
        .fails(1)
        .says("a pipe is read alone");
}

#[test]
fn times_of_day_are_local_and_spare_the_later_files() {
    let dir = Scratch::new();
    let files = rotate(&dir, 5);
    let script = |input: &str, time: &str| {
        let script = dir.perfsieve(&format!("script -F tod --ns -i {input}"));
        let script = script.env("TZ", "XYZ-5:45");
        let script = script.args(["--time", time]).ok();
        assert_eq!(
            script.stderr.is_empty(),
            !script.stdout.is_empty(),
            "{script}"
        );
        Vec::from_iter(script.stdout.lines().map(|line| line.trim().to_owned()))
    };
    let all = script("night", ",");
    assert_eq!(all.len(), 150);
    // It would be reported if it were opened.
    dir.write(&files[4], "damaged");
    let time = |sample: usize| all[sample].split_once(' ').unwrap().1;
    for (input, window, expected) in [
        ("night", format!("{},{}", time(5), time(34)), 5..35),
        ("night", format!("{},{}", all[12], all[13]), 12..14),
        ("night", format!(",{}", all[40].replace(' ', "T")), 0..41),
        (&files[1], format!("{},", time(25)), 25..30),
        ("night", "2001-01-01,2001-01-02".into(), 0..0),
    ] {
        assert_eq!(script(input, &window), all[expected], "{window}");
    }
    let in_utc = dir.perfsieve(&format!("script -F tod --ns -i {}", files[0]));
    let in_utc = in_utc.env("TZ", "UTC0").ok().stdout;
    let third = in_utc.lines().nth(2).unwrap().trim();
    assert_eq!(script("night", &format!(",{third}Z")), all[..3]);
    for reader in [
        "report -i night",
        "script -i night",
        "annotate -i night",
        "export --format folded -i night",
        "diff night night",
    ] {
        let empty = dir.perfsieve(&format!("{reader} --time 2001-01-01Z,2001-01-02"));
        (empty.env("TZ", "XYZ-5:45").run()).says(&format!(
            "from 2001-01-01 05:45:00 to 2001-01-02 00:00:00, and the recording began at {}",
            &all[0][..19]
        ));
    }
    dir.perf("record --no-bpf-event -e cpu-clock -- true").ok();
    dir.perfsieve("report --time 03:20,03:30")
        .fails(1)
        .says("no wall-clock time");
}

#[test]
fn what_overlapping_snapshots_share_counts_once() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let events = format!("-e {CALL} -e span:sys_read -p {}", steps.pid());
    let mut recorder = dir.recorder(&format!("record --overwrite {events}"));
    for _ in 0..3 {
        steps.calls(100);
        // Each snapshot has the `read` in which it waits, as an unfinished span.
        steps.wait_until_asleep();
        recorder.ok("snapshot");
    }
    steps.calls(100);
    steps.wait_until_asleep();
    recorder.stop().ok();
    assert_eq!(dir.recordings().len(), 4);
    let all = lines(&dir, "-i .");
    assert_eq!(all.iter().filter(|line| line.contains(CALL)).count(), 400);
    assert_eq!(all, lines(&dir, "-i perf.data"));
}

#[test]
fn recordings_of_other_events_and_recorders_join_in_time_order() {
    let dir = Scratch::new();
    dir.write("all/README", "");
    dir.perfsieve(&format!("record -e {CALL} -o all/z -- workload calls 5"))
        .ok();
    let perf = format!("record --no-bpf-event -k mono --threads -e {CALL},task:task_rename");
    dir.perf(&format!("{perf} -o all/a -- workload calls 3"))
        .ok();
    let expected = [lines(&dir, "-i all/z"), lines(&dir, "-i all/a")].concat();
    let words = |lines: &[String]| lines.concat().replace(' ', "");
    assert_eq!(words(&lines(&dir, "-i all")), words(&expected));
    let report = dir.profile("-i all -s comm").0.json();
    assert_eq!(report["tables"][0]["events"][0]["samples"], 8, "{report}");
}
