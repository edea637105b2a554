//! `--by`, `--sum` and `--hist`, on workloads with known counts.

use std::process::Stdio;

use perfsieve_tests::{CALL, Scratch};
use serde_json::{Value, json};

const SEEK: &str = "syscalls:sys_enter_lseek";

fn rows(rule: &Value) -> &[Value] {
    rule["rows"].as_array().expect("rows")
}

fn number(value: &Value) -> u64 {
    value.as_u64().expect("a count")
}

/// The hits in a rule's rows and its overflow.
fn hits(rule: &Value) -> u64 {
    let counts = rows(rule).iter().map(|row| number(&row["count"]));
    counts.sum::<u64>() + number(&rule["overflow"])
}

fn first_rule(dir: &Scratch, args: &str) -> Value {
    let output = dir.perfsieve(&format!("aggregate --json {args}")).ok();
    output.json()["rules"][0].take()
}

#[test]
fn counts_are_exact_across_threads_and_the_ledger_balances() {
    let dir = Scratch::new();
    let rule = first_rule(
        &dir,
        &format!(
            "-e {CALL} --by event,comm,pid --summary sum.json -- workload calls 60000 --threads 2 --children 2"
        ),
    );
    assert_eq!((rows(&rule).len(), &rule["overflow"]), (3, &json!(0)));
    for row in rows(&rule) {
        assert_eq!(row["keys"]["event"], CALL);
        assert_eq!(row["keys"]["comm"], "workload");
        assert_eq!(row["count"], 20000);
    }
    assert_eq!(
        dir.summary("sum.json").0["events"],
        json!([{"name": CALL, "kept": 0, "aggregated": 60000, "filtered": 0, "lost": 0}])
    );
    assert!(!dir.path("perf.data").exists());
}

#[test]
fn a_histogram_has_exact_totals_and_close_percentiles() {
    let dir = Scratch::new();
    let args = format!("-e {SEEK} --hist offset -- workload seek -- 900 1200 7000");
    assert_eq!(
        first_rule(&dir, &args),
        json!({"id": 1, "overflow": 0, "rows": [{
            "keys": {}, "count": 3, "sum": 9100, "min": 900, "max": 7000,
            "p50": 1216, "p90": 6912, "p99": 6912,
            "buckets": [[896, 960, 1], [1152, 1280, 1], [6656, 7168, 1]],
        }]})
    );
    let text = dir.perfsieve(&format!("aggregate {args}")).ok();
    text.prints(
        "count   sum  min   p50   p90   p99   max\n    3  9100  900  1216  6912  6912  7000\n",
    )
    .prints("[1024, 2048)  1 |####")
    .prints("[2048, 4096)  0 |\n");
}

#[test]
fn negative_and_64_bit_values_are_keys_and_values() {
    let dir = Scratch::new();
    let (min, max) = (i64::MIN, i64::MAX);
    let output = dir
        .perfsieve(&format!(
            "aggregate --json -e {SEEK} --hist offset -e {SEEK} --by offset --sum offset -e syscalls:sys_exit_lseek --by ret \
             -- workload seek -- {min} -900 -1 0 {max} {max} {max}"
        ))
        .ok();
    let rules = output.json()["rules"].take();
    let row = &rules[0]["rows"][0];
    assert_eq!(
        json!([row["min"], row["max"], row["p50"], row["buckets"][1]]),
        json!([min, max, 0, [-959, -895, 1]])
    );
    assert_eq!(rules[1]["rows"][4]["keys"]["offset"], min);
    assert_eq!(
        rules[2]["rows"],
        json!([{"keys": {"ret": -libc::EBADF}, "count": 7}])
    );
    let thrice = 3 * i128::from(max);
    output
        .prints(&format!("\"sum\":{},", thrice + i128::from(min) - 901))
        .prints(&format!("\"count\":3,\"sum\":{thrice},"));
}

#[test]
fn keys_beyond_the_limit_go_to_the_overflow_row_with_a_warning() {
    let dir = Scratch::new();
    let args = format!("-e {SEEK} --by offset --max-keys 2 -- workload seek -- 1 1 1 2 2 3 4");
    let output = dir.perfsieve(&format!("aggregate --json {args}")).ok();
    let rule = output.says("raise --max-keys from 2").json()["rules"][0].take();
    assert_eq!((rows(&rule).len(), hits(&rule)), (2, 7));
    assert_eq!(rule["rows"][0], json!({"keys": {"offset": 1}, "count": 3}));
    let text = dir.perfsieve(&format!("aggregate {args}")).ok();
    text.prints("2  [overflow]");

    // More than the kernel's table holds, too.
    let offsets = (0..8000).map(|offset| offset.to_string());
    let args = format!("aggregate --json -e {SEEK} --by offset --max-keys 100 -- workload seek --");
    let rule = dir.perfsieve(&args).args(offsets).ok().json()["rules"][0].take();
    assert_eq!((rows(&rule).len(), hits(&rule)), (100, 8000));
}

#[test]
fn as_many_keys_as_the_default_limit_fit_in_one_burst() {
    let offsets = (0..10_000).map(|offset| offset.to_string());
    let args = format!("aggregate --json -e {SEEK} --by offset --hist offset -- workload seek --");
    let dir = Scratch::new();
    let rule = dir.perfsieve(&args).args(offsets).ok().json()["rules"][0].take();
    assert_eq!((rows(&rule).len(), hits(&rule)), (10_000, 10_000));
}

#[test]
fn a_string_key_is_cut_and_stays_text() {
    let dir = Scratch::new();
    let long = "x".repeat(120);
    for (name, key) in [
        ("a\x1b[2Jb", "a\x1b[2Jb"),
        (&format!("{long}/0123456789"), &format!("{long}/012345")),
    ] {
        let script =
            format!("mkdir -p {long}; cp $(command -v workload) \"$0\"; exec \"./$0\" once");
        let run = |flags: &str| {
            let args =
                format!("aggregate {flags} -e sched:sched_process_exec --by filename -- sh -c");
            dir.perfsieve(&args).args([&script, name]).ok()
        };
        let rule = run("--json").json()["rules"][0].take();
        let wanted = &format!("./{key}")[..(key.len() + 2).min(127)];
        assert!(
            rows(&rule)
                .iter()
                .any(|row| row["keys"]["filename"] == wanted),
            "{rule}"
        );
        assert!(!run("").stdout.contains('\x1b'));
    }
}

#[test]
fn each_rule_has_its_own_filter_and_period_beside_a_recording() {
    let dir = Scratch::new();
    let mut steps = dir.pinned_steps();
    let recorder = dir.recorder(&format!(
        "record -e {SEEK} --filter 'offset == 1' -e {SEEK} --filter 'offset < 3' --by offset \
         -e {CALL}/period=10/ --by comm --summary sum.json -p {}",
        steps.pid()
    ));
    steps.step("seek -- 1 2 2 3");
    steps.calls(100);
    recorder
        .stop()
        .ok()
        .says("count  offset\n    2  2\n    1  1\n");
    let summary = dir.summary("sum.json").0;
    assert_eq!(
        summary["events"],
        json!([
            {"name": SEEK, "kept": 1, "aggregated": 2, "filtered": 1, "lost": 0},
            {"name": CALL, "kept": 0, "aggregated": 10, "filtered": 90, "lost": 0},
        ])
    );
    assert_eq!(hits(&summary["rules"][1]), 10);
    assert_eq!(dir.events("perf.data").len(), 1);
}

#[test]
fn intervals_lose_and_double_nothing_under_a_flood() {
    let dir = Scratch::new();
    let (input, stop) = std::io::pipe().unwrap();
    let args =
        format!("aggregate --json -I 2 -e {CALL} --by tid,cpu -q -- workload flood --threads 3");
    let mut run = dir.perfsieve(&args).stdin(Stdio::from(input)).spawn();
    run.wait_for("30 intervals with hits", |run| {
        run.stdout()
            .lines()
            .filter(|line| line.contains("count"))
            .count()
            >= 30
    });
    drop(stop);
    let output = run.wait().ok();
    let intervals = output.json_lines();
    let total: u64 = intervals.iter().map(|line| hits(&line["rules"][0])).sum();
    assert_eq!(total.to_string(), output.stderr.trim());
    for pair in intervals.windows(2) {
        assert_eq!(pair[0]["end_ns"], pair[1]["start_ns"]);
    }
}

#[test]
fn live_changes_keep_each_rules_hits_apart() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!("aggregate --json -p {}", steps.pid()));
    let counts = |reply: &Value| {
        let rules = reply["rules"].as_array().unwrap().iter();
        Vec::from_iter(rules.map(|rule| (number(&rule["id"]), hits(rule))))
    };
    recorder.ok(&format!("enable-event {CALL}"));
    steps.calls(5);
    recorder.ok(&format!("enable-event {CALL} --by comm"));
    steps.calls(20);
    assert_eq!(counts(&recorder.ok("aggregates")), [(1, 25), (2, 20)]);
    steps.calls(100);
    recorder.ok("remove-rule 1");
    recorder.ok(&format!("enable-event {CALL} --by tid"));
    steps.calls(300);
    recorder.ok(&format!("disable-event {CALL}"));
    steps.calls(7);
    recorder.ok(&format!("enable-event {CALL} --by tid"));
    steps.calls(1000);
    assert_eq!(
        recorder.send(&format!("enable-event {CALL} --by nope"))["ok"],
        false
    );
    assert_eq!(counts(&recorder.ok("aggregates")), [(2, 420), (3, 1300)]);
    let all = recorder.stop().ok().json();
    assert_eq!(counts(&all), [(1, 125), (2, 420), (3, 1300)]);
}

#[test]
fn a_reload_can_replace_a_named_rule() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let config = |keys: &str| {
        format!(
            "target.pid = {}\ncontrol.listen = 'unix:c.sock'\n[[rule]]\nevents = '{CALL}'\nby = {keys}\nname = 'calls'\nmax-keys = 9\n",
            steps.pid()
        )
    };
    let (first, second) = (config("'comm'"), config("['pid', 'event']"));
    dir.write("c.toml", first);
    let mut service = perfsieve_tests::Recorder::start(
        dir.perfsieve("serve --config c.toml"),
        dir.path("c.sock"),
    );
    steps.calls(3);
    dir.write("c.toml", second);
    service.process.signal(libc::SIGHUP);
    service.process.wait_for_stderr("Reloaded");
    steps.calls(40);
    assert_eq!(
        service.ok("aggregates")["rules"],
        json!([{"id": 2, "name": "calls", "overflow": 0, "rows": [{"keys": {"pid": steps.pid(), "event": CALL}, "count": 40}]}])
    );
    service.stop().ok();
}

#[test]
fn a_stack_has_named_frames_after_its_process_has_gone() {
    let dir = Scratch::new();
    let rule = first_rule(
        &dir,
        "-e cpu-clock --by stack --sum period -c 1000000 -- sh -c 'workload spin 100; true'",
    );
    let spinning = |row: &&Value| row["keys"]["stack"][0] == "workload_spin";
    assert!(rows(&rule).iter().any(|row| spinning(&row)), "{rule}");
    for row in rows(&rule) {
        assert_eq!(number(&row["sum"]), number(&row["count"]) * 1_000_000);
    }
}

#[test]
fn a_rule_that_is_added_later_names_the_kernels_frames_and_the_targets() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!("aggregate -p {}", steps.pid()));
    recorder.ok("enable-event task:task_rename --by stack");
    steps.step("rename 6");
    let rule = recorder.ok("aggregates")["rules"][0].take();
    assert_eq!(hits(&rule), 6);
    let frames = rule["rows"][0]["keys"]["stack"].as_array().unwrap();
    let names = frames.iter().filter_map(Value::as_str);
    let (kernel, libc): (Vec<_>, Vec<_>) = names
        .filter(|name| name.ends_with("prctl"))
        .partition(|name| name.ends_with("sys_prctl"));
    assert!(!kernel.is_empty() && !libc.is_empty(), "{rule}");
    recorder.stop().ok().prints("sys_prctl\n");
}

#[test]
fn a_span_is_timed_unless_told_otherwise_and_has_its_saved_stack() {
    let dir = Scratch::new();
    let output = dir.perfsieve("aggregate --json -e span:sys_getppid -e span:sys_getppid --sum ret -- workload calls 50").ok();
    let rules = output.json()["rules"].take();
    let [timed, summed] = [0, 1].map(|index| &rules[index]["rows"][0]);
    let buckets = timed["buckets"].as_array().unwrap().iter();
    assert_eq!(buckets.map(|bucket| number(&bucket[2])).sum::<u64>(), 50);
    assert_eq!(number(&summed["sum"]), 50 * number(&summed["min"]));
    assert_eq!(summed["buckets"], Value::Null);

    let rule = first_rule(&dir, "-e span:offcpu --by stack -- sleep 0.05");
    let sleeps = |row: &Value| row["keys"]["stack"].to_string().contains("nanosleep");
    assert!(rows(&rule).iter().any(sleeps), "{rule}");
    assert!(!rule.to_string().contains("\"bpf_trace_run"), "{rule}");
}

#[test]
fn a_wildcard_skips_the_events_that_lack_a_field() {
    let dir = Scratch::new();
    let rule = first_rule(
        &dir,
        "-e 'syscalls:sys_enter_[lg]*' --by event,whence -- workload seek -- 1 2",
    );
    assert_eq!(
        rule["rows"],
        json!([{"keys": {"event": SEEK, "whence": 0}, "count": 2}])
    );
}

#[test]
fn a_fault_is_named_before_anything_starts() {
    let dir = Scratch::new();
    for (args, code, fault) in [
        (
            "aggregate -e syscalls:sys_enter_lseek --by comm,ofset",
            1,
            "did you mean offset?\n  --by comm,ofset\n            ^",
        ),
        (
            "aggregate -e sched:sched_switch --hist prev_comm",
            1,
            "the numbers are prev_pid, ",
        ),
        (
            "aggregate -e sched:sched_switch --by comm,pid,tid,cpu,event,prev_pid,next_pid,prev_prio",
            1,
            "limited to 8 numbers",
        ),
        ("aggregate -e 'sched:*' --sum nope", 1, "fits no event"),
        (
            "aggregate -e sched:sched_switch --by comm,,pid",
            2,
            "  --by comm,,pid\n            ^",
        ),
        (
            "aggregate -e sched:sched_switch --name a-b",
            2,
            "  --name a-b\n          ^",
        ),
        (
            "aggregate -e sched:sched_switch --max-keys 0",
            2,
            "from 1 to",
        ),
        (
            "aggregate -e sched:sched_switch --name a -e sched:sched_waking --name a",
            1,
            "has the name a already",
        ),
        ("aggregate -e sched:sched_switch -g", 2, "use --by stack"),
        ("aggregate", 2, "name the events"),
        (
            "aggregate --attach task -e sched:sched_switch",
            1,
            "--attach task",
        ),
        (
            "record -e '{sched:sched_switch,sched:sched_waking}' --by comm",
            1,
            "in a group",
        ),
        (
            "record -e sched:sched_switch --by comm --channel a",
            1,
            "no channel",
        ),
        (
            "stat -e sched:sched_switch --by comm",
            1,
            "use `perfsieve aggregate`",
        ),
    ] {
        dir.perfsieve(&format!("{args} -- touch started"))
            .fails(code)
            .says(fault);
        assert!(!dir.path("started").exists(), "{args}");
    }
}
