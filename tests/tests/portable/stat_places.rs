//! `stat --per-core`, `--per-socket`, `--per-thread` and `--topdown`, counting for real.

use std::fs;

use perfsieve_tests::{CALL, Output, Scratch, wait_until};
use serde_json::Value;

/// A sysfs tree `sys` in which all this machine's CPUs are the threads of one core. Returns their number.
fn one_core(dir: &Scratch) -> usize {
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    dir.write("sys/devices/system/cpu/online", &online);
    dir.write("sys/bus/event_source/devices/software/type", "1");
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u32>().unwrap()..=last.parse().unwrap()
    };
    let cpus: Vec<u32> = online.trim().split(',').flat_map(range).collect();
    for cpu in &cpus {
        for (file, id) in [("physical_package_id", "3"), ("core_id", "7")] {
            dir.write(
                &format!("sys/devices/system/cpu/cpu{cpu}/topology/{file}"),
                id,
            );
        }
    }
    cpus.len()
}

fn json_rows(out: &Output) -> Vec<Value> {
    let rows = out.stderr.lines().filter(|line| line.starts_with('{'));
    rows.map(|row| serde_json::from_str(row).unwrap()).collect()
}

#[test]
fn a_core_and_a_socket_add_up_their_cpus() {
    let dir = Scratch::new();
    let cpus = one_core(&dir);
    let stat = |flags| {
        let work = "workload calls 600 --threads 3";
        dir.perfsieve(&format!("stat {flags} --sysfs sys -e {CALL} -- {work}"))
            .ok()
    };
    let out = stat("--per-core -x;");
    let [row] = &out.rows()[..] else {
        panic!("{out}")
    };
    assert_eq!(row[..5], ["S3-D0-C7", &cpus.to_string(), "600", "", CALL]);
    let row = &json_rows(&stat("--per-socket -j"))[0];
    assert_eq!(
        [&row["socket"], &row["counter-value"]],
        ["S3", "600.000000"]
    );
    assert_eq!(row["counters"], cpus);
    dir.perfsieve("stat --per-core -A -- true").fails(2);
}

#[test]
fn each_thread_has_its_own_count() {
    let dir = Scratch::new();
    let (mut first, mut second) = (dir.steps(), dir.steps());
    let pids = [first.pid(), second.pid()];
    // Each has its name once it has answered.
    first.calls(1);
    second.calls(1);
    // The command, which only times the run, starts once the counters have.
    let wait = "touch started; until test -e done; do sleep 0.01; done";
    let stat = format!(
        "stat --per-thread -j -e {CALL} -p {},{} -- sh -c '{wait}'",
        pids[0], pids[1]
    );
    let stat = dir.perfsieve(&stat).spawn();
    wait_until("the counters", || dir.path("started").exists());
    first.calls(11);
    second.calls(22);
    dir.write("done", "");
    let rows = json_rows(&stat.wait().ok());
    for (pid, count) in pids.into_iter().zip(["11.000000", "22.000000"]) {
        let mut rows = rows.iter();
        let row = rows.find(|row| row["thread"] == format!("workload-{pid}"));
        assert_eq!(row.unwrap()["counter-value"], count);
    }
    dir.perfsieve("stat --per-thread -- true")
        .fails(2)
        .says("-p or -t");
}

/// The software PMU stands in for a core's. Each event counts page faults, and its scale makes it a share.
#[test]
fn topdown_shares_follow_the_counts() {
    let dir = Scratch::new();
    one_core(&dir);
    let pmu = "sys/bus/event_source/devices/cpu";
    dir.write(&format!("{pmu}/type"), "1");
    let events = "retiring bad-spec fe-bound be-bound heavy-ops br-mispredict fetch-lat mem-bound";
    for (event, scale) in events.split(' ').zip([40, 10, 20, 30, 5, 9, 12, 26]) {
        dir.write(&format!("{pmu}/events/topdown-{event}"), "config=2");
        dir.write(
            &format!("{pmu}/events/topdown-{event}.scale"),
            scale.to_string(),
        );
    }
    let stat = |flags| {
        dir.perfsieve(&format!("stat --topdown {flags} --sysfs sys -- true"))
            .ok()
    };
    let out = stat("-x; --per-socket");
    let shares = out.rows().into_iter().skip(8);
    let shares: Vec<String> = shares.map(|row| format!("{} {}", row[7], row[8])).collect();
    assert_eq!(
        shares.join(", "),
        "40.0 Retiring, 5.0 Heavy Operations, 35.0 Light Operations, \
         10.0 Bad Speculation, 9.0 Branch Mispredict, 1.0 Machine Clears, \
         20.0 Frontend Bound, 12.0 Fetch Latency, 8.0 Fetch Bandwidth, \
         30.0 Backend Bound, 26.0 Memory Bound, 4.0 Core Bound"
    );
    let rows = json_rows(&stat("-j --td-level 1"));
    assert_eq!(
        (rows.len(), rows[7].to_string().as_str()),
        (8, r#"{"metric-value":30.0,"metric-unit":"Backend Bound"}"#)
    );
    stat("").says("26.0 %      Memory Bound\n");
}
