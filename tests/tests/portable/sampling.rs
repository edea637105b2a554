//! `record` with sampling events and groups.

use perfsieve_tests::{CALL, Counts, Scratch};

const EXIT: &str = "syscalls:sys_exit_getppid";

fn count(dir: &Scratch, name: &str) -> u64 {
    dir.events("perf.data")
        .iter()
        .filter(|event| event.name == name)
        .count() as u64
}

#[test]
fn samples_and_tracepoints_share_a_file_and_a_clock() {
    let dir = Scratch::new();
    let script = "workload calls 5; workload spin 100; workload calls 5";
    dir.perfsieve(&format!("record --attach classic -g -F 1000 -e cpu-clock -e {CALL} --filter 'comm == \"workload\"' --summary sum -- sh -c '{script}'")).ok().says("the profile leaves out");
    let (summary, events) = (dir.summary("sum"), dir.events("perf.data"));
    assert_eq!(
        summary.of("cpu-clock"),
        Counts::kept(count(&dir, "cpu-clock"))
    );
    assert_eq!(summary.total().kept, dir.raw_samples("perf.data"));
    let calls: Vec<_> = events.iter().filter(|event| event.name == CALL).collect();
    let between = events
        .iter()
        .filter(|event| (calls[4].time_ns..calls[5].time_ns).contains(&event.time_ns));
    assert!(calls.len() == 10 && between.count() > 10);
    dir.perf("script -F event,ip,sym")
        .ok()
        .prints("workload_spin")
        .prints(CALL);
}

#[test]
fn the_default_is_cycles_or_an_announced_clock() {
    let dir = Scratch::new();
    // Some PMUs only count. A hybrid CPU has an event for each kind of core.
    dir.perf("record -B -N --no-bpf-event -o perfs.data -- true")
        .ok();
    let perfs = dir.perf("evlist -i perfs.data").ok().stdout;
    let has_pmu = perfs.contains("cycles");
    let name = if has_pmu { "cycles" } else { "cpu-clock" };
    let out = dir
        .perfsieve("record -N --summary sum -- workload spin 50")
        .ok();
    assert_eq!(
        out.stderr.contains("sampling cpu-clock in place of cycles"),
        !has_pmu,
        "{out}"
    );
    let summary = dir.summary("sum");
    let is_default = |event: &&str| *event == name || event.ends_with("/cycles/");
    assert!(
        summary.names().iter().all(is_default) && summary.total().kept > 0,
        "{summary:?}"
    );
    assert_eq!(dir.periods("perf.data").len(), perfs.matches(name).count());
}

#[test]
fn a_tracepoint_leads_a_group() {
    let dir = Scratch::new();
    dir.perfsieve(&format!(
        "record -N --summary sum -e {{{CALL},task-clock}}:S -- workload calls 40"
    ))
    .ok();
    assert_eq!(dir.summary("sum").of(CALL), Counts::kept(40));
    // A coarse clock does not move between every two calls.
    let ticks = count(&dir, "task-clock");
    assert!(count(&dir, CALL) == 40 && (1..=40).contains(&ticks));
    let lines = dir.perf("script").ok().stdout.lines().count();
    assert_eq!(lines as u64, 40 + ticks);
}

#[test]
fn the_kernels_own_filter_and_period_are_in_the_ledger() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let rules = format!("-e {CALL} --filter 'comm == \"renamed\"' -e {EXIT}/period=1000000/");
    let mut recorder = dir.recorder(&format!(
        "record -N --call-graph dwarf,512 --summary sum {rules} -p {}",
        steps.pid()
    ));
    steps.calls(30);
    steps.step("rename 1");
    steps.calls(12);
    let reply = recorder.send(&format!("enable-event {CALL}"));
    assert!(
        reply["message"]
            .as_str()
            .unwrap()
            .contains("cannot change the filter"),
        "{reply}"
    );
    recorder.ok("disable");
    steps.calls(1000);
    recorder.stop().ok();
    let summary = dir.summary("sum");
    assert_eq!(
        summary.of(CALL),
        Counts {
            kept: 12,
            filtered: 30,
            lost: 0
        }
    );
    assert_eq!(
        summary.of(EXIT),
        Counts {
            kept: 0,
            filtered: 42,
            lost: 0
        }
    );
    assert_eq!(count(&dir, CALL), 12);
}

#[test]
fn what_perfs_own_ring_loses_is_counted() {
    let dir = Scratch::new();
    // The page faults must go to the ring that the calls have filled.
    let mut steps = dir.pinned_steps();
    let faults = "page-faults/period=1,call-graph=dwarf/";
    let events = format!("{CALL}/call-graph=dwarf/,{faults},minor-faults/period=1,name=all/");
    let recorder = dir.recorder(&format!(
        "record -N -m 256K --summary sum -e {events} -p {}",
        steps.pid()
    ));
    recorder.process.signal(libc::SIGSTOP);
    steps.calls(2000);
    steps.step("fork 10");
    recorder.process.signal(libc::SIGCONT);
    recorder.stop().ok().says("lost");
    let summary = dir.summary("sum");
    let (calls, faults) = (summary.of(CALL), summary.of(faults));
    assert!(
        calls.lost > 0 && calls.hits() == 2000 && calls.kept == count(&dir, CALL),
        "{summary:?}"
    );
    let lost = format!("Total Lost Samples: {}\n", summary.total().lost);
    dir.perfsieve("report -g none --no-children -s comm")
        .ok()
        .prints(&lost);
    assert!(
        faults.lost > 0 && faults.hits() >= summary.of("all").hits(),
        "{summary:?}"
    );
    assert_eq!(summary.total().kept, dir.raw_samples("perf.data"));
}

#[test]
fn sampling_obeys_switches_rules_and_periods() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!(
        "record -N -D -1 -c 1000000 -e cpu-clock -t {}",
        steps.pid()
    ));
    let mut hits_in_a_spin = |recorder: &mut perfsieve_tests::Recorder, name: &str| {
        let hits = |status: serde_json::Value| {
            let line = status["events"]
                .as_array()
                .unwrap()
                .iter()
                .find(|line| line["name"] == name)
                .unwrap();
            ["kept", "filtered", "pending"]
                .map(|key| line[key].as_u64().unwrap())
                .iter()
                .sum::<u64>()
        };
        let before = hits(recorder.ok("status"));
        steps.step("spin 50");
        hits(recorder.ok("status")) - before
    };
    assert_eq!(hits_in_a_spin(&mut recorder, "cpu-clock"), 0);
    recorder.ok("enable");
    assert!(hits_in_a_spin(&mut recorder, "cpu-clock") > 0);
    recorder.ok("period cpu-clock 3000000");
    assert!(hits_in_a_spin(&mut recorder, "cpu-clock") > 0);
    recorder.ok("disable cpu-clock");
    assert_eq!(hits_in_a_spin(&mut recorder, "cpu-clock"), 0);

    assert_eq!(
        recorder.send("enable-event {cs,page-faults:D}")["ok"],
        false
    );
    recorder.ok("enable-event task-clock --filter 'comm == \"other\"'");
    assert!(hits_in_a_spin(&mut recorder, "task-clock") > 0);
    assert_eq!(recorder.status().of("task-clock").kept, 0);
    recorder.ok("enable-event task-clock");
    assert!(hits_in_a_spin(&mut recorder, "task-clock") > 0);
    recorder.stop().ok();

    let events = dir.events("perf.data");
    let mut periods: Vec<_> = events
        .iter()
        .map(|event| (event.name.as_str(), event.json["period"].as_u64().unwrap()))
        .collect();
    periods.dedup();
    assert_eq!(
        periods,
        [
            ("cpu-clock", 1_000_000),
            ("cpu-clock", 3_000_000),
            ("task-clock", 1_000_000)
        ]
    );
    assert_eq!(dir.raw_samples("perf.data"), events.len() as u64);
}

#[test]
fn precise_events_and_one_event_in_two_groups_are_recorded() {
    let dir = Scratch::new();
    dir.perfsieve(
        "record -N -c 1 --summary sum -e faults:P -e {faults,cs} -e {faults,migrations} -- true",
    )
    .ok();
    let summary = dir.summary("sum");
    assert!(summary.of("faults").kept > 0);
    assert_eq!(
        [summary.of("faults:P"), summary.of("faults#2")],
        [summary.of("faults"); 2]
    );
    assert_eq!(
        dir.perf("evlist -g").ok().stdout,
        "faults:P\n{faults,cs}\n{faults#2,migrations}\n"
    );
}

#[test]
fn the_kernel_refuses_a_group_and_a_weak_one_is_split() {
    let dir = Scratch::new();
    // Only a leader can be pinned.
    let run = |args: &str| dir.perfsieve(args).args(["--", "true"]).run();
    for command in ["stat", "record"] {
        let refused = run(&format!("{command} -e {{cs,page-faults:D}}")).exited(1);
        assert!(
            !refused
                .says("cannot open page-faults:D: only a group's leader")
                .stderr
                .contains("os error")
        );
    }
    let split = run("stat -x; -e {cs,page-faults:D}:W")
        .ok()
        .says("opening cs,page-faults:D instead");
    assert!(split.counts()[1].1 > 0, "{split}");
    run("record -N -c 1 --summary sum -e {cs,page-faults:D}:W")
        .ok()
        .says("opening cs,page-faults:D instead");
    assert!(dir.summary("sum").of("page-faults:D").kept > 0);
    assert_eq!(dir.perf("evlist -g").ok().stdout, "cs\npage-faults:D\n");
}
