//! Counting and sampling on whole CPUs and cgroups, and on a PMU.

use std::fs;

use perfsieve_tests::{CALL, Counts, Scratch, wait_until};

use crate::system::{Cgroup, Setting};

#[test]
fn stat_counts_the_host_a_cpu_and_a_cgroup() {
    let dir = Scratch::new();
    let ours = format!("-x; -e {CALL} --filter 'comm == \"counted\"'");
    dir.copy_program("workload", "counted");
    let out = dir
        .perfsieve(&format!("stat -a {ours} -- ./counted calls 40 --threads 2"))
        .ok();
    assert_eq!(out.counts(), [(CALL, 40)]);
    let out = dir
        .perfsieve(&format!(
            "stat -a -A -C 0 {ours} -- taskset 1 ./counted calls 7"
        ))
        .ok();
    assert_eq!(
        (out.rows().len(), &out.rows()[0][..2]),
        (1, &["CPU0", "7"][..])
    );
    dir.perfsieve("stat -a -- true")
        .ok()
        .says("'system wide'")
        .says("cpu-clock");

    let _cgroup = Cgroup::new("counted");
    let script =
        "./counted calls 100; echo $$ > /sys/fs/cgroup/counted/cgroup.procs; ./counted calls 9";
    let out = dir
        .perfsieve(&format!("stat -G counted {ours} -- sh -c '{script}'"))
        .ok();
    assert_eq!(out.counts(), [(CALL, 9)]);
    let events = format!("-e faults/period=1/ -e {CALL}/call-graph=dwarf/");
    dir.perfsieve(&format!(
        "record -N -G counted --summary sum {events} -- sh -c '{script}'"
    ))
    .ok();
    assert_eq!(dir.summary("sum").of(CALL), Counts::kept(9));
    let events = dir.events("perf.data");
    let inside = events.iter().find(|event| event.name == CALL).unwrap().pid;
    let mut faults = events
        .iter()
        .filter(|event| event.name != CALL && event.comm == "counted")
        .peekable();
    assert!(faults.peek().is_some() && faults.all(|fault| fault.pid == inside));
}

/// The software PMU under another name, with a mask as an uncore PMU has.
#[test]
fn a_group_with_two_masks_is_split_and_counted() {
    let dir = Scratch::new();
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    dir.write("sys/devices/system/cpu/online", online);
    dir.write("sys/bus/event_source/devices/shared/type", "1");
    dir.write("sys/bus/event_source/devices/shared/cpumask", "0");
    let out = dir
        .perfsieve("stat -x; --sysfs sys -e {faults,shared/config=0/} -- true")
        .ok();
    let out =
        out.says("cpus do not match, disabling group:\n  anon group { faults, shared/config=0/ }");
    assert!(
        matches!(
            out.counts()[..],
            [("faults", 1..), ("shared/config=0/", 1..)]
        ),
        "{out}"
    );
}

#[test]
fn throttling_is_reported() {
    let dir = Scratch::new();
    let _limit = Setting::change("/proc/sys/kernel/perf_event_max_sample_rate", "500");
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!(
        "record -N -c 100000 -e cpu-clock --summary sum -p {}",
        steps.pid()
    ));
    // On a busy host the guest's timers can be too late for several to fall in one tick.
    wait_until("throttling", || {
        steps.step("spin 50");
        recorder.status().0["events"][0]["throttled"].as_u64() > Some(0)
    });
    recorder.stop().ok().says("throttled cpu-clock");
    assert!(dir.summary("sum").0["events"][0]["throttled"].as_u64() > Some(0));
    dir.perf("report --stats").ok().prints("THROTTLE events");
}

#[cfg(target_arch = "aarch64")]
mod pmu {
    use super::*;

    #[test]
    fn both_members_sample_at_their_own_periods() {
        let dir = Scratch::new();
        let record = |events: &str, work: &str| {
            dir.perfsieve(&format!("record --summary sum -e {events} -- {work}"))
                .ok()
        };
        let events = [
            ("cycles/period=12345000/", 12_345_000),
            ("instructions/period=6789000/", 6_789_000),
        ];
        record(
            &format!("{{{},{}}}:S", events[0].0, events[1].0),
            "workload spin 300",
        );
        assert_eq!(dir.periods("perf.data"), events.map(|(_, period)| period));
        let (summary, shares) = (dir.summary("sum"), dir.events("perf.data"));
        for (name, period) in events {
            let counted: u64 = shares
                .iter()
                .filter(|share| share.name == name)
                .filter_map(|share| share.json["period"].as_u64())
                .sum();
            let samples = summary.of(name).kept;
            assert!(
                samples > 15 && samples.abs_diff(counted / period) <= 1,
                "{name}: {samples} in {counted}"
            );
        }
        assert_eq!(summary.total().kept, dir.raw_samples("perf.data"));
        dir.perf("report --group --stdio")
            .ok()
            .prints("anon group")
            .prints("workload_spin");

        for (member, period) in [("/period=2/", 2), ("", 0)] {
            record(
                &format!("{{cycles/period=1/,instructions{member}}}:S -D -1"),
                "true",
            );
            assert_eq!(dir.periods("perf.data"), [1, period]);
        }
    }

    #[test]
    fn counters_take_turns_and_a_group_too_large_is_split_if_weak() {
        let dir = Scratch::new();
        let events = ["instructions"; 9].join(",");
        let stat = |events: &str| {
            dir.perfsieve(&format!("stat -x; -e {events} -- workload spin 200"))
                .run()
        };
        stat(&format!("{{{events}}}"))
            .exited(1)
            .says("cannot open instructions: it does not fit");
        let out = stat(&format!("{{{events}}}:W,cycles"))
            .ok()
            .says("weak group");
        let counts = out.counts();
        for (row, (_, count)) in out.rows().iter().zip(&counts).take(9) {
            assert!(row[4].parse::<f64>().unwrap() < 95.0, "{out}");
            // Under emulation an instruction takes one cycle, and 200 ms are 200 million.
            assert!((180_000_000..260_000_000).contains(count), "{out}");
        }
        assert_eq!(out.rows()[0][6], "insn per cycle");
    }
}
