//! What an earlier release wrote, which every later one must read.

use perfsieve_tests::{Scratch, fixture};

const SCRIPT: &str = "script -F comm,pid,tid,cpu,time,period,event,ip,trace --ns -i";

#[test]
fn the_recordings_of_the_first_release_are_read_whole() {
    let dir = Scratch::new();
    for (name, samples) in [
        ("plain", 22),
        ("compressed", 20),
        ("killed", 20),
        ("rotated-1", 10),
        ("rotated-2", 10),
        ("stream", 20),
        ("group", 3),
        ("usdt", 20),
    ] {
        let path = |extension| fixture(&format!("perfsieve-0.1.0/{name}.{extension}"));
        let script = dir.perfsieve(SCRIPT).arg(path("data")).ok();
        let expected = std::fs::read_to_string(path("txt")).unwrap();
        assert_eq!(script.stdout, expected, "{name}");
        // The traced program is not here, which is no fault of the file.
        let warnings = script
            .stderr
            .lines()
            .filter(|line| !line.contains("no symbols"));
        let unfinished = warnings.map(|line| line.contains("unfinished"));
        assert!(
            unfinished.eq((name == "killed").then_some(true)),
            "{script}"
        );
        assert_eq!(
            dir.samples(path("data").to_str().unwrap()),
            samples,
            "{name}"
        );
        dir.perfsieve("report --stdio -s comm -i")
            .arg(path("data"))
            .ok()
            .prints("demo");
    }
}

#[test]
fn the_config_file_of_the_first_release_is_accepted() {
    let dir = Scratch::new();
    dir.perfsieve("serve --check --config")
        .arg(fixture("perfsieve-0.1.0/serve.toml"))
        .ok()
        .prints("sched:sched_process_fork")
        .prints("signal:signal_generate");
}
