//! `perfsieve serve`, its config file and its HTTP pages.

use std::fs;
use std::process::Stdio;

use perfsieve_tests::{CALL, Counts, Recorder, Scratch, Steps, http_get, wait_until};

const FORK: &str = "sched:sched_process_fork";
const OPEN: &str = "syscalls:sys_enter_openat";

/// A service that records an idle workload.
struct Service<'a> {
    dir: &'a Scratch,
    head: String,
    recorder: Recorder,
}

fn rule(events: &str) -> String {
    format!("[[rule]]\nevents = '{events}'\n")
}

impl<'a> Service<'a> {
    /// `rest` continues the `[output]` table.
    fn start(dir: &'a Scratch, steps: &Steps, rest: &str) -> Self {
        let head = format!(
            "[target]\npid = {}\n[control]\nlisten = 'unix:sock'\n[output]\nsummary = 'sum.json'\n",
            steps.pid()
        );
        dir.write("serve.toml", format!("{head}{rest}"));
        let recorder =
            Recorder::start(dir.perfsieve("serve --config serve.toml"), dir.path("sock"));
        Self {
            dir,
            head,
            recorder,
        }
    }

    /// Rewrites the file, sends SIGHUP, and returns the log up to the reload's result.
    fn reload(&mut self, rest: &str) -> String {
        self.dir.write("serve.toml", format!("{}{rest}", self.head));
        let process = &mut self.recorder.process;
        let before = process.stderr().len();
        process.signal(libc::SIGHUP);
        process.wait_for("the reload", |serve| {
            serve.stderr()[before..].to_lowercase().contains("reloaded")
        });
        process.stderr()[before..].to_owned()
    }
}

#[test]
fn counts_are_exact_across_a_hundred_reloads() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut service = Service::start(&dir, &steps, &rule(CALL));
    // Each admits the calls by a different rule, so a gap or an overlap between two would show.
    let files = [
        rule("syscalls:sys_enter_getpp*") + &rule(OPEN),
        rule(CALL) + "filter = 'comm ~ \"w*\"'\n",
    ];
    let made = steps.calls_during(&dir.path("sock"), |more_calls| {
        for round in 0..100 {
            more_calls();
            let verdict = service.reload(&files[round % 2]);
            assert!(verdict.contains("Reloaded"), "{verdict}");
        }
    });
    service.recorder.process.stop_by(libc::SIGTERM).ok();
    assert!(made > 1000 && !dir.path("sock").exists());
    assert_eq!(dir.summary("sum.json").of(CALL), Counts::kept(made));
    assert_eq!(
        dir.perf("script -F tid").ok().stdout.lines().count() as u64,
        made
    );
}

#[test]
fn a_reload_keeps_live_rules_and_a_bad_file_changes_nothing() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut service = Service::start(&dir, &steps, &rule(CALL));
    let mut work = |count| {
        for step in ["calls", "fork", "open /absent"] {
            steps.step(&format!("{step} {count}"));
        }
    };
    service.recorder.ok(&format!("enable-event {FORK}"));
    work(1);
    for (bad, fault) in [
        (
            rule(OPEN) + "filtre = 'dfd > 0'\n",
            "serve.toml:9: rule.filtre: unknown key; did you mean filter?",
        ),
        (
            rule(OPEN) + &rule("sched:sched_swich"),
            "serve.toml:10: rule.events: ",
        ),
        (
            rule(OPEN) + "filter = 'fd > 0'\n",
            "serve.toml:9: rule.filter: ",
        ),
    ] {
        let said = service.reload(&bad);
        assert!(
            said.contains("not reloaded") && said.contains(fault),
            "{said}"
        );
    }
    work(2);
    let said = service.reload(&format!("max-size = '1G'\n{}", rule(OPEN)));
    assert!(
        said.contains("output.max-size") && said.contains("restart"),
        "{said}"
    );
    work(4);
    service.recorder.stop().ok();
    assert_eq!(dir.event_counts(), format!("{FORK}=7 {CALL}=3 {OPEN}=4"));
}

#[test]
fn check_names_the_line_and_the_key() {
    let dir = Scratch::new();
    for (rest, fault) in [
        ("[outptu]", ":3: outptu: unknown key; did you mean output?"),
        ("cpu = 'x'", ":3: target.cpu: "),
        ("[output]\nmax-size = 'big'", ":4: output.max-size: "),
        (
            "[output]\noverwrite = 'yes'",
            ":4: output.overwrite: expected true or false",
        ),
        (
            "[output]\nwindow = '1M'",
            ":4: output.window: needs output.overwrite",
        ),
        (
            "[output]\ncompression-level = 99",
            ":4: output.compression-level: ",
        ),
        (
            "[control]\nlisten = ['unix:a', 'tcp:1']",
            ":4: control.listen: write fifo:",
        ),
        ("[log]\nformat = 'xml'", ":4: log.format: "),
        (
            "[rule]\nevents = 'a:*'",
            ":3: rule: expected tables, each headed [[rule]]",
        ),
        (
            "[[rule]]\nfilter = 'a > 1'",
            ":3: rule: a rule needs the key events",
        ),
        (
            "[[rule]]\nfilter = 'a >'\nevents = 'sched:*'",
            ":4: rule.filter: ",
        ),
        ("[[rule]]\nevents = sched:*", ":4: events = sched:*: "),
        (
            "[[rule]]\nevents = 'sched:sched_swich'",
            ":4: rule.events: ",
        ),
    ] {
        dir.write("bad.toml", format!("[target]\ntid = 1\n{rest}\n"));
        dir.perfsieve("serve --check --config bad.toml")
            .fails(1)
            .says(&format!("bad.toml{fault}"));
    }
    dir.write("bad.toml", rule(CALL));
    dir.perfsieve("serve --check --config bad.toml")
        .fails(1)
        .says("[target]");
}

#[test]
fn a_file_from_windows_reads_the_same_and_check_opens_nothing() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let rules = rule("sched:sched_process_*")
        + "exclude = ['*_wait']\nfilter = '''\npid > 1 &&\npid < 9'''\n";
    let clean = format!(
        "[target]\npid = {}\n\n[control]\nlisten = 'fifo:made'\n{rules}",
        steps.pid()
    );
    let plans = [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
    ]
    .map(|text| {
        dir.write("serve.toml", text);
        dir.perfsieve("serve --check --config serve.toml")
            .ok()
            .prints("sched:sched_process_exit")
            .stdout
    });
    assert_eq!(plans[0], plans[1]);
    assert_eq!(fs::read_dir(dir.root()).unwrap().count(), 1);
}

#[test]
fn every_log_line_can_be_json() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let rest = rule(CALL) + "[log]\nformat = 'json'\n";
    let mut service = Service::start(&dir, &steps, &rest);
    steps.calls(1);
    service.reload("nonsense");
    let output = service.recorder.process.stop_by(libc::SIGTERM).ok();
    let lines: Vec<serde_json::Value> = output
        .stderr
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines
            .iter()
            .all(|line| line["time"].is_string() && line["message"].is_string()),
        "{output}"
    );
    assert!(
        lines.iter().any(|line| line["level"] == "error"),
        "{output}"
    );
}

#[test]
fn health_fails_while_the_output_directory_is_gone_and_recovers() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    fs::create_dir(dir.path("out")).unwrap();
    let rest = format!(
        "path = 'out/perf.data'\nswitch-output = '1h'\n[metrics]\nlisten = '127.0.0.1:0'\n{}",
        rule(CALL)
    );
    let service = Service::start(&dir, &steps, &rest);
    let get = |page| http_get(&service.recorder.metrics_address(), page);
    assert_eq!(
        [get("/healthz").0, get("/readyz").0, get("/stop").0],
        [200, 200, 404]
    );

    // Or it could put its file back before the directory has gone.
    service.recorder.process.signal(libc::SIGSTOP);
    fs::remove_dir_all(dir.path("out")).unwrap();
    service.recorder.process.signal(libc::SIGCONT);
    let mut becomes = |code| {
        wait_until("/healthz to change", || {
            steps.calls(1);
            get("/healthz").0 == code
        });
    };
    becomes(503);
    assert!(get("/metrics").1.contains("perfsieve_output_failing 1"));
    fs::create_dir(dir.path("out")).unwrap();
    becomes(200);
}

#[test]
fn a_group_is_a_rule_and_outlives_a_reload() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let group =
        "no-buildid-cache = true\n".to_owned() + &rule("{cpu-clock/period=1000000/,page-faults}:S");
    let mut service = Service::start(&dir, &steps, &group);
    assert!(service.reload(&(group + &rule(CALL))).contains("Reloaded"));
    steps.step("spin 50");
    steps.calls(2);
    service.recorder.process.stop_by(libc::SIGTERM).ok();
    dir.perf("evlist -g").ok().prints("{cpu-clock");
    let script = dir.perf("script -F event").ok().prints("cpu-clock");
    assert_eq!(script.stdout.matches(CALL).count(), 2);
}

#[test]
fn sigterm_under_a_flood_leaves_a_whole_file_and_not_a_stream_on_standard_output() {
    let dir = Scratch::new();
    let flood = dir.command("workload flood").stdin(Stdio::piped()).spawn();
    let rest = "[control]\nlisten = 'unix:sock'\n[record]\nmmap-pages = 16\n[output]\nsummary = 'sum.json'";
    dir.write(
        "serve.toml",
        format!(
            "[target]\npid = {}\n{rest}\n{}",
            flood.pid(),
            rule(&format!("{CALL}/period=50/"))
        ),
    );
    // A container's standard output is a pipe.
    let serve = dir
        .perfsieve("serve --config serve.toml")
        .stdout(Stdio::piped());
    let mut recorder = Recorder::start(serve, dir.path("sock"));
    wait_until("the flood", || recorder.status().of(CALL).kept > 100);
    recorder
        .process
        .stop_by(libc::SIGTERM)
        .ok()
        .says("to perf.data");
    drop(flood);
    let decoded = dir.perf("script -F tid").ok().stdout.lines().count();
    assert_eq!(decoded as u64, dir.summary("sum.json").of(CALL).kept);
}
