//! Chosen CPUs, and CPUs that come and go. The arm64 guest has only one.
#![cfg(target_arch = "x86_64")]

use std::process::Stdio;

use perfsieve_tests::{CALL, Recorder, Scratch, wait_until};

use crate::system::{Setting, assert_recorded, run};

fn second_cpu_offline() -> Setting {
    Setting::change("/sys/devices/system/cpu/cpu1/online", "0")
}

fn calls_on(dir: &Scratch, cpu: u32, count: u64) -> i32 {
    run(dir.command(&format!("taskset -c {cpu} workload calls {count}")))
}

fn wait_for_calls(recorder: &mut Recorder) {
    let before = recorder.status().total().hits();
    wait_until("more calls", || recorder.status().total().hits() > before);
}

#[test]
fn a_cpu_list_leaves_the_other_cpus_out() {
    let dir = Scratch::new();
    let recorder = dir.recorder(&format!("record -C 1 -e {CALL}"));
    calls_on(&dir, 0, 3);
    let chosen = calls_on(&dir, 1, 4);
    recorder.stop().ok();
    assert_recorded(&dir, [(chosen, 4)]);
}

#[test]
fn the_ledger_balances_while_a_cpu_goes_and_comes_back() {
    let dir = Scratch::new();
    let mut recorder = dir.recorder(&format!("record -a -m 64K -e {CALL} --summary sum.json"));
    let flood = dir.command("workload flood --threads 2");
    let flood = flood.stdin(Stdio::piped()).spawn();
    wait_for_calls(&mut recorder);
    let offline = second_cpu_offline();
    wait_for_calls(&mut recorder);
    recorder.ok("enable-event sched:sched_kthread_stop --filter 'pid == 0'");
    drop(offline);
    wait_for_calls(&mut recorder);
    let calls: u64 = flood.wait().ok().stdout.trim().parse().unwrap();
    recorder.stop().ok();

    let ledger = dir.summary("sum.json").of(CALL);
    assert_eq!(ledger.kept + ledger.lost, calls);
    let read = dir.perf("report --stats").ok().stdout;
    let samples = read
        .lines()
        .find_map(|line| line.split_once("SAMPLE events:"));
    let samples = samples.and_then(|(_, rest)| rest.split_whitespace().next());
    assert_eq!(samples, Some(ledger.kept.to_string().as_str()), "{read}");
}

#[test]
fn a_cpu_that_comes_online_gets_its_ring_and_its_names_and_a_warning() {
    let dir = Scratch::new();
    let offline = second_cpu_offline();
    let mut recorder = dir.recorder(&format!(
        "record -a -e {CALL} -e cpu-clock/period=10000000/ --filter 'comm == \"workload\"'"
    ));
    let mut visit = |offline: Setting, times| {
        recorder.process.wait_for("the CPU to go", |collector| {
            collector.stderr().matches("CPU 1 is offline").count() == times - 1
        });
        drop(offline);
        recorder.process.wait_for("the CPU", |collector| {
            collector.stderr().matches("CPU 1 is online").count() == times
        });
        calls_on(&dir, 1, 5)
    };
    let visits = [visit(offline, 1), visit(second_cpu_offline(), 2)];
    recorder
        .stop()
        .ok()
        .says("sampling events and groups do not cover it");

    let events = dir.events("perf.data");
    for caller in visits {
        let own = events.iter().filter(|event| event.pid == i64::from(caller));
        let calls = own.filter(|event| event.comm == "workload" && event.name == CALL);
        assert_eq!(calls.count(), 5);
    }
}

/// A CPU is in the kernel's list for a moment before perf can use it. A false list prolongs that.
#[test]
fn a_cpu_that_is_listed_before_it_is_ready_is_tried_again() {
    let dir = Scratch::new();
    let offline = second_cpu_offline();
    dir.write("online", "0");
    let record = dir.sh(&format!(
        "mount --bind online /sys/devices/system/cpu/online
        exec perfsieve record -a -e {CALL} --control unix:sock"
    ));
    let mut recorder = Recorder::start(record, dir.path("sock"));
    dir.write("online", "0-1");
    wait_until("the second CPU's ring", || {
        recorder.status().0["rings"][1].is_object()
    });
    drop(offline);
    recorder.process.wait_for_stderr("CPU 1 is online");
    let caller = calls_on(&dir, 1, 5);
    recorder.stop().ok();
    assert_recorded(&dir, [(caller, 5)]);
    let events = dir.events("perf.data");
    assert!(events.iter().all(|event| event.comm == "workload"));
}
