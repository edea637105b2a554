//! Aggregating rules with a `--name`, as `--metrics` shows them.

use perfsieve_tests::{CALL, Recorder, Scratch, Steps, http_get};

const SEEK: &str = "syscalls:sys_enter_lseek";

fn aggregate(dir: &Scratch, pid: i32, rules: &str) -> Recorder {
    dir.recorder(&format!("aggregate --metrics 127.0.0.1:0 -p {pid} {rules}"))
}

fn scrape(recorder: &Recorder) -> String {
    let (code, page) = http_get(&recorder.metrics_address(), "/metrics");
    assert_eq!(code, 200, "{page}");
    page
}

/// The samples whose names start with `perfsieve_PREFIX`, without that.
fn samples(recorder: &Recorder, prefix: &str) -> Vec<String> {
    let (page, prefix) = (scrape(recorder), format!("perfsieve_{prefix}"));
    let lines = page.lines().filter_map(|line| line.strip_prefix(&prefix));
    lines.map(str::to_owned).collect()
}

fn seek(steps: &mut Steps, offsets: &str) {
    steps.step(&format!("seek -- {offsets}"));
}

#[test]
fn a_counter_starts_at_zero_and_is_reset_by_no_reader_interval_or_other_rule() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let rules = format!("-I 1 --json -e {CALL} --name calls");
    let mut recorder = aggregate(&dir, steps.pid(), &rules);
    assert_eq!(samples(&recorder, "calls"), ["_total 0"]);
    steps.calls(30);
    recorder.process.wait_for_stdout("\"count\":");
    recorder.ok("aggregates");
    assert_eq!(samples(&recorder, "calls"), ["_total 30"]);
    recorder.ok(&format!("enable-event {CALL} --name later"));
    steps.calls(12);
    assert_eq!(samples(&recorder, "calls"), ["_total 42"]);
    assert_eq!(samples(&recorder, "later"), ["_total 12"]);
    assert_eq!(
        samples(&recorder, "events_aggregated"),
        [format!("_total{{event=\"{CALL}\"}} 42")]
    );
    recorder.ok("remove-rule 2");
    assert_eq!(samples(&recorder, "later"), [""; 0]);
    recorder.stop().ok();
}

#[test]
fn bounds_are_fixed_and_exact_and_a_negative_value_lowers_no_sum() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let rules = format!("-e {SEEK} --hist offset --name to -e {SEEK} --sum offset --name moved");
    let recorder = aggregate(&dir, steps.pid(), &rules);
    let names = || {
        let lines = samples(&recorder, "to_").into_iter();
        Vec::from_iter(lines.map(|line| line.split(' ').next().unwrap().to_owned()))
    };
    let before = names();
    seek(&mut steps, "0 1 4095 4096 4096 2000000000 -9");
    assert_eq!(names(), before);
    let histogram = samples(&recorder, "to_");
    for expected in [
        "sum 2000012288.0",
        "count 7",
        "bucket{le=\"0.0\"} 2",
        "bucket{le=\"1.0\"} 3",
        "bucket{le=\"2047.0\"} 3",
        "bucket{le=\"4095.0\"} 4",
        "bucket{le=\"8191.0\"} 6",
        "bucket{le=\"1073741823.0\"} 6",
        "bucket{le=\"+Inf\"} 7",
    ] {
        let is_there = histogram.iter().any(|line| line == expected);
        assert!(is_there, "no {expected} in {histogram:#?}");
    }
    assert_eq!(samples(&recorder, "moved"), ["_total 2000012288.0"]);
    recorder.stop().ok();
}

#[test]
fn keys_beyond_the_limit_add_no_series_and_count_as_overflow() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let rules = format!("-e {SEEK} --by offset --max-keys 2 --name seeks");
    let recorder = aggregate(&dir, steps.pid(), &rules);
    let overflow = || samples(&recorder, "aggregate_overflow_total");
    seek(&mut steps, "-1 2");
    assert_eq!(overflow(), ["{name=\"seeks\"} 0"]);
    seek(&mut steps, "3 3 3 4 2");
    assert_eq!(
        samples(&recorder, "seeks_total"),
        ["{offset=\"-1\"} 1", "{offset=\"2\"} 2"]
    );
    assert_eq!(overflow(), ["{name=\"seeks\"} 4"]);
    recorder.stop().ok().says("--max-keys");
}

#[test]
fn a_key_stays_one_label_and_keys_that_read_alike_are_one_series() {
    let dir = Scratch::new();
    let rules = "-e span:sys_openat --filter 'filename ~ \"/absent/*\"' --by filename --hist duration --name opens";
    let mut shell = Steps::start(dir.sh("while read -r _; do true <\"$(cat name)\" || echo; done"));
    shell.step("");
    let recorder = aggregate(&dir, shell.pid(), rules);
    for name in [&b"\"} 1\nup 0\x1b"[..], b"\xff", br"\xff"] {
        dir.write("name", [b"/absent/", name].concat());
        shell.step("");
    }
    assert_eq!(
        samples(&recorder, "opens_count"),
        [
            r#"{filename="/absent/\"} 1\\nup 0\\x1b"} 1"#,
            r#"{filename="/absent/\\xff"} 2"#
        ]
    );
    recorder.stop().ok();
}

#[test]
fn what_cannot_be_a_metric_is_refused() {
    let dir = Scratch::new();
    for (flags, cause) in [
        ("--name p99.latency", "letters, digits"),
        ("--name seeks_total", "Prometheus adds _total"),
        ("--name seeks_bucket", "Prometheus adds _bucket"),
        ("--name a --by le", "reserves the label le"),
        (
            "--name a --by fd,__syscall_nr",
            "reserves the label __syscall_nr",
        ),
        ("--name a --hist offset --sum fd", "a rule for each"),
        ("--name a -e sched:sched_switch --name a", "its own --name"),
    ] {
        let output = dir
            .perfsieve(&format!("aggregate -e {SEEK} {flags} -- true"))
            .run();
        assert!(!output.status.success(), "{output}");
        output.says(cause);
    }
}

#[test]
fn no_rule_can_take_the_name_of_a_metric_of_ours() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let flags = format!("--metrics 127.0.0.1:0 -p {}", steps.pid());
    let mut record = dir.recorder(&format!(
        "record {flags} -e span:sys_getppid -e {CALL} --name a"
    ));
    let stat = dir.recorder(&format!("stat {flags} -e {CALL}"));
    let pages = scrape(&record) + &scrape(&stat);
    let names = pages
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE perfsieve_"));
    let names = Vec::from_iter(names.filter_map(|line| line.split(' ').next()));
    assert!(names.len() > 10, "{pages}");
    for name in names.into_iter().filter(|&name| name != "a") {
        let reply = record.send(&format!("enable-event {CALL} --name {name}"));
        assert!(
            reply.to_string().contains("perfsieve's own"),
            "{name}: {reply}"
        );
    }
    record.stop().ok();
    stat.stop().ok();
}
