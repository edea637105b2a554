//! `[pprof] listen` and `[output] enabled`, with `go tool pprof` as the client.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;

use perfsieve_tests::{Background, CALL, Recorder, Scratch, http_get, wait_until};

const PAGE: &str = "/debug/pprof/profile";
const SAMPLING: &str = "[[rule]]\nevents = 'cpu-clock/freq=999,call-graph=fp/'\n";

/// A service on a workload that never rests.
struct Service {
    recorder: Recorder,
    address: String,
    _workload: Background,
}

impl Service {
    fn start(dir: &Scratch, rest: &str) -> Self {
        Self::on(dir, dir.command("workload spin 1000000").spawn(), rest)
    }

    fn on(dir: &Scratch, workload: Background, rest: &str) -> Self {
        let config = format!(
            "target.pid = {}\ncontrol.listen = 'unix:sock'\npprof.listen = 0\n{rest}",
            workload.pid()
        );
        dir.write("serve.toml", config);
        let serve = dir.perfsieve("serve --config serve.toml");
        let recorder = Recorder::start(serve, dir.path("sock"));
        let log = recorder.process.stderr();
        let url = log.split_once("Profiles at http://").unwrap().1;
        Self {
            address: url.split_once('/').unwrap().0.to_owned(),
            recorder,
            _workload: workload,
        }
    }

    /// Saves as `profile.gz` a second in which the workload has run.
    fn fetch(&self, dir: &Scratch) {
        wait_until("a profile with samples", || {
            let url = format!("http://{}{PAGE}", self.address);
            let fetch = dir.pprof(&format!(
                "-proto -output profile.gz -seconds 1 -timeout 120 {url}"
            ));
            fetch.env("PPROF_TMPDIR", dir.path("fetched")).ok();
            dir.pprof("-raw profile.gz")
                .ok()
                .stdout
                .contains("workload_spin")
        });
    }

    #[track_caller]
    fn refuses(&self, path: &str, code: u16, words: &str) {
        let reply = http_get(&self.address, path);
        assert!(reply.0 == code && reply.1.contains(words), "{reply:?}");
    }
}

#[test]
fn the_top_functions_of_a_scrape_equal_the_reports_for_the_same_time() {
    let dir = Scratch::new();
    let others = "[[rule]]\nevents = 'syscalls:sys_enter_clock_gettime/rate=100/'\n";
    let mut service = Service::start(&dir, &format!("{SAMPLING}{others}"));
    // The scrape must not need the start of the recording, where the mappings are.
    service.recorder.ok("rotate");
    service.fetch(&dir);
    service.recorder.stop().ok();

    let comments = dir.pprof("-comments profile.gz").ok().stdout;
    let window = comments.split_once("--time ").unwrap().1.lines().next();
    let report = format!("-g none --no-children -s symbol --time {}", window.unwrap());
    let (mut ours, mut total) = (BTreeMap::new(), 0);
    for row in dir.profile(&report).rows() {
        let (name, period) = (row["symbol"].as_str(), row["period"][0].as_u64().unwrap());
        total += period;
        // The two have their own ways to show code without a name.
        if let Some(name) = name.filter(|name| !name.starts_with("0x")) {
            *ours.entry(name.to_owned()).or_insert(0) += period;
        }
    }
    let top = dir.pprof_top("-sample_index=cpu profile.gz");
    assert_eq!(top.values().map(|&(flat, _)| flat).sum::<u64>(), total);
    let named = (top.into_iter().map(|(name, (flat, _))| (name, flat)))
        .filter(|(name, flat)| *flat > 0 && !name.starts_with(['[', '<']));
    assert_eq!(BTreeMap::from_iter(named), ours);
    let raw = dir.pprof("-raw profile.gz").ok();
    assert!(
        raw.stdout
            .lines()
            .any(|line| line.starts_with("samples/count cpu/nanoseconds")),
        "{raw}"
    );
    assert!(!raw.stdout.contains("sys_enter_clock_gettime/"), "{raw}");
}

#[test]
fn go_takes_a_profile_of_a_binary_that_has_no_names() {
    let dir = Scratch::new();
    dir.copy_program("div", "bare");
    dir.command("strip bare").ok();
    let workload = dir.command("./bare 100000000000").spawn();
    let service = Service::on(&dir, workload, SAMPLING);
    // As by default, it asks the server for the names that are missing.
    let top = format!(
        "-symbolize=remote -top -seconds 1 -timeout 120 http://{}",
        service.address
    );
    wait_until("a profile with samples", || {
        let top = dir.pprof(&top).env("PPROF_TMPDIR", dir.path("fetched"));
        top.ok().stdout.contains("[bare]")
    });
    service.recorder.stop().ok();
}

#[test]
fn a_service_without_output_writes_nothing_and_profiles_a_rule_added_later() {
    let dir = Scratch::new();
    let mut service = Service::start(&dir, "output.enabled = false\n");
    assert!(service.address.starts_with("127.0.0.1:"));
    service.recorder.ok("enable-event cpu-clock/freq=999/");
    service.fetch(&dir);
    service.recorder.ok("freq cpu-clock 500");
    service.fetch(&dir);
    dir.pprof("-raw profile.gz")
        .ok()
        .prints("Period: 2000000\n");
    assert_eq!(service.recorder.send("rotate")["ok"], false);
    assert_eq!(service.recorder.ok("status")["bytes"], 0);
    service.recorder.stop().ok();
    assert_eq!(dir.recordings(), [""; 0]);
    assert!(!dir.path(".debug").exists());
}

#[test]
fn the_page_starts_no_rule_and_bounds_its_seconds_and_its_clients() {
    let dir = Scratch::new();
    let aggregating = "[[rule]]\nevents = 'task-clock'\nby = 'comm'\n";
    let rules = format!("metrics.listen = 0\n[[rule]]\nevents = '{CALL}'\n{aggregating}");
    let mut service = Service::start(&dir, &rules);
    let second = format!("{PAGE}?seconds=1");
    service.refuses(&second, 503, "no sampling rule");
    assert_eq!(
        service.recorder.ok("rules")["rules"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    for seconds in ["0", "121", "-1", "1.5", "", "99999999999999999999"] {
        service.refuses(&format!("{PAGE}?seconds={seconds}"), 400, "from 1 to 120");
    }
    service.refuses("/metrics", 404, PAGE);
    assert_eq!(
        http_get(&service.recorder.metrics_address(), &second).0,
        404
    );

    service.recorder.ok("enable-event cpu-clock/freq=9/");
    let clients = [(); 4].map(|()| {
        let mut client = TcpStream::connect(&service.address).unwrap();
        write!(client, "GET {PAGE}?seconds=120 HTTP/1.0\r\n\r\n").unwrap();
        client
    });
    let threads = format!("cat /proc/{}/task/*/comm", service.recorder.process.pid());
    wait_until("four profiles", || {
        dir.sh(&threads)
            .run()
            .stdout
            .matches("perfsieve-pprof")
            .count()
            == 4
    });
    service.refuses(&second, 503, "4 profiles are being taken");
    service.recorder.ok("disable cpu-clock");
    drop(clients);
    wait_until("the profiles to be given up", || {
        http_get(&service.address, &second)
            .1
            .contains("no sampling rule")
    });
    service.recorder.stop().ok();
}
