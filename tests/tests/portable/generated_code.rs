//! The names of generated code, in every kind of output. The map is gone when they are read.

use std::fs;

use perfsieve_tests::{Recorder, Scratch, Steps, wait_until};

/// Each call of a generated function is one sample in it.
const FAULTS: &str = "-N -e page-faults/period=1/u";

/// `line` runs `generate`, which it has ready.
fn start(dir: &Scratch, line: &str) -> Steps {
    let mut jit = Steps::start(dir.command(line));
    jit.step("run 0 0");
    jit
}

fn record(dir: &Scratch, flags: &str) -> (Steps, Recorder) {
    let jit = start(dir, "generate");
    let recorder = dir.recorder(&format!("record {FAULTS} {flags} -p {}", jit.pid()));
    (jit, recorder)
}

fn map_of(jit: &Steps) -> String {
    format!("/tmp/perf-{}.map", jit.pid())
}

/// The function of each sample in generated code.
fn functions_in(script: &str) -> Vec<&str> {
    let lines = script.lines().filter(|line| line.contains("(/tmp/perf-"));
    Vec::from_iter(lines.filter_map(|line| line.split_whitespace().nth(1)))
}

fn functions(dir: &Scratch, file: &str) -> String {
    let script = dir.perfsieve("script -G -F ip,sym,dso -i").arg(file).ok();
    functions_in(&script.stdout).join(" ")
}

/// How many times `text` is in a file.
fn occurrences(dir: &Scratch, file: &str, text: &str) -> usize {
    let bytes = fs::read(dir.path(file)).unwrap();
    let windows = bytes.windows(text.len());
    windows.filter(|window| *window == text.as_bytes()).count()
}

#[test]
fn a_file_has_the_sampled_names_and_perf_still_uses_the_map() {
    for flags in ["", "-z -g", "--call-graph dwarf,512"] {
        let dir = Scratch::new();
        let (mut jit, recorder) = record(&dir, flags);
        for step in [
            "name 0 2 early",
            "name 9 9 unsampled",
            "run 0 3",
            "name 2 1 late",
        ] {
            jit.step(step);
        }
        recorder.stop().ok();
        let theirs = dir.perf("script -G -F ip,sym,dso").ok();
        assert_eq!(functions_in(&theirs.stdout), ["early0", "early1", "late0"]);
        jit.finish();
        assert_eq!(functions(&dir, "perf.data"), "early0 early1 late0");
        assert_eq!(occurrences(&dir, "perf.data", "unsampled0"), 0);
    }
}

#[test]
fn each_rotated_file_and_snapshot_has_the_names_of_its_time() {
    for (flags, command, expected) in [
        ("", "rotate", ["old0 old1", "old1", "new0 old1"]),
        (
            "--overwrite",
            "snapshot",
            ["old0 old1", "old0 old1 old1", "old0 old1 old1 new0 old1"],
        ),
    ] {
        let dir = Scratch::new();
        let (mut jit, mut recorder) = record(&dir, flags);
        for step in ["name 0 2 old", "run 0 2"] {
            jit.step(step);
        }
        recorder.ok(command);
        jit.step("run 1 1");
        recorder.ok(command);
        for step in ["name 0 1 new", "run 0 2"] {
            jit.step(step);
        }
        recorder.stop().ok();
        jit.finish();
        let files = dir.recordings();
        let found = Vec::from_iter(files.iter().map(|file| functions(&dir, file)));
        assert_eq!(found, expected);
    }
}

#[test]
fn a_forked_child_has_the_names_that_its_parent_had() {
    let dir = Scratch::new();
    let (mut jit, mut recorder) = record(&dir, "");
    jit.step("name 0 2 old");
    recorder.ok("rotate");
    jit.step("name 2 1 unread");
    jit.step("fork 0 3");
    recorder.stop().ok();
    jit.finish();
    assert_eq!(functions(&dir, "perf.data"), "old0 old1 unread0");
}

#[test]
fn names_count_against_the_limits_of_size() {
    const NAME: &str = "a_function_whose_name_is_much_longer_than_a_sample_of_it";
    let size = |dir: &Scratch, file: &str| dir.path(file).metadata().unwrap().len();
    let dir = Scratch::new();
    let (mut jit, mut recorder) = record(&dir, "--switch-output=64K");
    jit.step(&format!("name 0 4000 {NAME}"));
    recorder.ok("rotate");
    jit.step("run 0 1000");
    recorder.stop().ok();
    let files = dir.recordings();
    let empty = size(&dir, &files[0]);
    assert!(files.iter().all(|it| size(&dir, it) < empty + (65 << 10)));

    let limited = Scratch::new();
    let flags = format!("record {FAULTS} --max-size 64K -p {}", jit.pid());
    let recorder = limited.recorder(&flags);
    jit.step("run 3999 1");
    wait_until("the map to be read to its end", || {
        occurrences(&limited, "perf.data", NAME) > 0
    });
    jit.step("run 1 1000");
    recorder.process.wait().ok();
    // As for any recording, the header and the last losses may add a little.
    assert!(size(&limited, "perf.data") < 68 << 10);

    jit.finish();
    let all = Vec::from_iter(files.iter().map(|file| functions(&dir, file)));
    assert_eq!(all.join(" ").matches(NAME).count(), 1000);
    assert!(!functions(&limited, "perf.data").contains("unknown"));
}

#[test]
fn a_killed_recording_has_its_names() {
    let dir = Scratch::new();
    let (mut jit, recorder) = record(&dir, "");
    jit.step("name 0 1 kept");
    jit.step("run 0 1");
    wait_until("a checkpoint with the name", || {
        let script = dir.perfsieve("script --symfs . -F ip,sym").ok();
        script.stdout.contains("kept0")
    });
    recorder.process.stop_by(libc::SIGKILL);
    jit.finish();
    assert_eq!(functions(&dir, "perf.data"), "kept0");
}

#[test]
fn a_stream_has_each_name_before_its_sample() {
    let dir = Scratch::new();
    let (mut jit, mut recorder) = record(&dir, "-o -");
    jit.step("name 0 3 streamed");
    // Once the map's last name is out, the recorder knows the others.
    jit.step("run 2 1");
    recorder.process.wait_for_stdout("streamed2");
    jit.step("run 0 1");
    let stream = recorder.stop().ok().bytes;
    jit.finish();
    let script = dir.perfsieve("script -F ip,sym,dso -i -").input(&stream);
    assert_eq!(functions_in(&script.ok().stdout)[1], "streamed0");
    dir.write("stream", stream);
    assert_eq!(functions(&dir, "stream"), "streamed2 streamed0");
    assert!(dir.samples("stream") >= 2);
}

#[test]
fn a_jitdump_names_code_that_moved_or_was_replaced_before_it_was_flushed() {
    let dir = Scratch::new();
    let (mut jit, recorder) = record(&dir, "");
    for step in ["load 0 0 first", "run 0 1", "move 0 5", "load 0 0 second"] {
        jit.step(step);
    }
    for step in ["run 0 1", "run 5 1", "run 0 1"] {
        jit.step(step);
    }
    jit.finish();
    recorder.process.wait().ok();
    dir.sh("rm jit-*.dump").ok();
    assert_eq!(functions(&dir, "perf.data"), "first second first second");
    let rows = dir.profile("-s symbol").rows();
    let rows_of = |name: &str| rows.iter().filter(|row| row["symbol"] == name).count();
    assert_eq!((rows_of("first"), rows_of("second")), (2, 1), "{rows:?}");
    let lines = dir.profile("-s symbol,srcline");
    assert!(lines.share("symbol", "second") > 0.0, "{}", lines.0);
}

#[test]
fn stacks_in_keys_are_named() {
    let dir = Scratch::new();
    let mut jit = start(&dir, "generate");
    jit.step("name 0 1 summed");
    let rule = "-e page-faults/period=1/u --by stack";
    let mut recorder = dir.recorder(&format!("aggregate {rule} -p {}", jit.pid()));
    wait_until("a named key", || {
        jit.step("run 0 1");
        recorder.ok("aggregates").to_string().contains("summed0")
    });
    jit.finish();
}

#[test]
fn a_map_is_found_under_the_processs_own_root_and_id() {
    let dir = Scratch::new();
    let inside = "mount -t tmpfs none /tmp; exec /proc/self/fd/3";
    dir.copy_program("generate", "generate");
    let line = format!("sh -c 'exec unshare -pfm sh -c \"{inside}\" 3<generate'");
    let mut jit = start(&dir, &line);
    let children = format!("/proc/{0}/task/{0}/children", jit.pid());
    let pid = fs::read_to_string(children).unwrap();
    let recorder = dir.recorder(&format!("record {FAULTS} -p {pid}"));
    jit.step("name 0 1 contained");
    jit.step("run 0 1");
    recorder.stop().ok();
    jit.finish();
    assert_eq!(functions(&dir, "perf.data"), "contained0");
}

#[test]
fn a_map_that_is_not_the_processs_own_is_not_read() {
    for (change, reason) in [
        ("chown 12345 $1", "belongs to another user"),
        ("mv $1 real; ln -s $PWD/real $1", "not a regular file"),
        ("rm $1; mkfifo $1", "not a regular file"),
        // It is that of an earlier process.
        ("touch -t 200001010000 $1", ""),
    ] {
        let dir = Scratch::new();
        let mut jit = start(&dir, "generate");
        jit.step("name 0 1 foreign");
        dir.sh(change).arg("sh").arg(map_of(&jit)).ok();
        let recorder = dir.recorder(&format!("record {FAULTS} -p {}", jit.pid()));
        jit.step("run 0 1");
        recorder.stop().ok().says(reason);
        jit.finish();
        assert_eq!(functions(&dir, "perf.data"), "[unknown]");
    }
}
