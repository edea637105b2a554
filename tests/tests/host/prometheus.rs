//! A real Prometheus scrapes `--metrics`.

use std::time::Instant;

use perfsieve_tests::{Background, CALL, Counts, Recorder, Scratch, Steps, http_get, wait_until};
use serde_json::Value;

struct Prometheus {
    address: String,
    _process: Background,
}

impl Prometheus {
    /// Starts one that scrapes `recorders`, and nothing else.
    fn scraping<const N: usize>(dir: &Scratch, recorders: [&Recorder; N]) -> Self {
        let targets = recorders.map(Recorder::metrics_address);
        let job = format!(
            "job_name: perfsieve, scrape_interval: 1s, static_configs: [{{targets: {targets:?}}}]"
        );
        dir.write("prometheus.yml", format!("scrape_configs: [{{{job}}}]"));
        let flags = "--config.file=prometheus.yml --storage.tsdb.path=tsdb --web.listen-address=127.0.0.1:0";
        let mut process = dir
            .unpacked("prometheus", &format!("usr/bin/prometheus {flags}"))
            .spawn();
        process.wait_for_stderr("Server is ready to receive web requests");
        let said = r#""Listening on" address="#;
        process.wait_for_stderr(said);
        let log = process.stderr();
        let address = log.split_once(said).unwrap().1.split_whitespace().next();
        Self {
            address: address.unwrap().to_owned(),
            _process: process,
        }
    }

    /// The one value of `query`, once there is one.
    fn value(&self, query: &str) -> f64 {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let mut results = Vec::new();
        wait_until(query, || {
            let (code, body) = http_get(&self.address, &format!("/api/v1/query?query={escaped}"));
            assert_eq!(code, 200, "{body}");
            results = serde_json::from_str::<Value>(&body).unwrap()["data"]["result"]
                .as_array()
                .unwrap()
                .clone();
            !results.is_empty()
        });
        assert_eq!(results.len(), 1, "{results:?}");
        results[0]["value"][1].as_str().unwrap().parse().unwrap()
    }
}

#[test]
fn the_scraped_figures_equal_status() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let flags = format!("--metrics 127.0.0.1:0 -p {}", steps.pid());
    let mut record = dir.recorder(&format!(
        "record {flags} -m 1 -e {CALL}/period=3/ -e sched:sched_process_fork"
    ));
    let stat = dir.recorder(&format!("stat {flags} -e {CALL}"));
    steps.step("fork 2");
    record.process.signal(libc::SIGSTOP);
    steps.calls(30_000);
    record.process.signal(libc::SIGCONT);
    wait_until("the rings to drain", || {
        record.status().total().hits() == 2 + 30_000
    });

    let prometheus = Prometheus::scraping(&dir, [&record, &stat]);
    let status = record.status();
    for name in status.names() {
        let figure = |metric| {
            prometheus.value(&format!(
                "perfsieve_events_{metric}_total{{event=\"{name}\"}}"
            )) as u64
        };
        let [kept, filtered, lost] = ["kept", "filtered", "lost"].map(figure);
        assert_eq!(
            Counts {
                kept,
                filtered,
                lost
            },
            status.of(name)
        );
    }
    let calls = status.of(CALL);
    assert!(
        calls.kept > 0 && calls.filtered > 0 && calls.lost > 0,
        "{calls:?}"
    );
    let sizes = status.0["rings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|ring| ring["size"].as_f64().unwrap());
    assert_eq!(
        prometheus.value("sum(perfsieve_ring_size_bytes)"),
        sizes.sum::<f64>()
    );
    assert_eq!(
        prometheus.value(&format!("perfsieve_counter_total{{event=\"{CALL}\"}}")),
        30_000.0
    );
    assert!(prometheus.value("min(process_cpu_seconds_total)") > 0.0);
    assert!(prometheus.value("min(process_resident_memory_bytes)") > 1e6);
    record.stop().ok();
    stat.stop().ok();
}

#[test]
fn histogram_quantile_gives_the_latencies_planted_under_serve() {
    let dir = Scratch::new();
    let mut sleeper = Steps::start(dir.sh("while read -r time; do sleep $time; echo; done"));
    sleeper.step("0");
    let config = format!(
        r#"
        target.pid = {}
        control.listen = "unix:control.sock"
        metrics.listen = "127.0.0.1:0"
        [[rule]]
        events = "span:sys_*"
        name = "syscall_seconds"
        by = ["comm", "event"]
        hist = "duration"
        "#,
        sleeper.pid()
    );
    dir.write("serve.toml", config);
    let serve = dir.perfsieve("serve --config serve.toml");
    let service = Recorder::start(serve, dir.path("control.sock"));

    // A sleep takes at least what was asked for, and at most what is measured around it.
    let mut planted = [0.005; 10];
    planted[9] = 0.2;
    let mut measured = planted.map(|seconds| {
        let start = Instant::now();
        sleeper.step(&seconds.to_string());
        start.elapsed().as_secs_f64()
    });
    measured.sort_by(f64::total_cmp);

    let prometheus = Prometheus::scraping(&dir, [&service]);
    let sleeps = |part: &str| {
        format!(r#"perfsieve_syscall_seconds_{part}{{comm="sleep",event=~".*nanosleep"}}"#)
    };
    assert_eq!(prometheus.value(&sleeps("count")), 10.0);
    let sum = prometheus.value(&sleeps("sum"));
    let sums = planted.iter().sum::<f64>()..=measured.iter().sum();
    assert!(sums.contains(&sum), "{sum} is not in {sums:?}");
    for (quantile, rank) in [(0.5, 4), (0.99, 9)] {
        let query = format!("histogram_quantile({quantile}, {})", sleeps("bucket"));
        // It is somewhere in the right bucket, which is an octave wide.
        let (found, due) = (
            prometheus.value(&query),
            planted[rank] / 2.0..measured[rank] * 2.0,
        );
        assert!(due.contains(&found), "{query} is {found}, not in {due:?}");
    }
    service.stop().ok();
}
