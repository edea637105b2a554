//! A vendor's event name, counted on the Cortex-A72 that QEMU emulates.
#![cfg(target_arch = "aarch64")]

use std::fs;

use perfsieve_tests::Scratch;

/// QEMU counts only events that the kernel names too. So the test hides the kernel's names, in a copy of sysfs
/// without the PMU's `events`, and the names can come only from the table that the real `MIDR_EL1` chooses.
#[test]
fn a_built_in_name_counts_and_samples() {
    let dir = Scratch::new();
    let devices = "bus/event_source/devices";
    let pmus = fs::read_dir(format!("/sys/{devices}")).unwrap().flatten();
    let mut cores = pmus.filter(|pmu| pmu.path().join("cpus").exists());
    let pmu = cores.next().unwrap().file_name().into_string().unwrap();
    let of_pmu = ["type", "cpus", "format/event"].map(|file| format!("{devices}/{pmu}/{file}"));
    let of_cpus = ["online", "possible", "cpu0/regs/identification/midr_el1"]
        .map(|file| format!("devices/system/cpu/{file}"));
    for file in of_pmu.into_iter().chain(of_cpus) {
        dir.write(
            &format!("sys/{file}"),
            fs::read(format!("/sys/{file}")).unwrap(),
        );
    }
    let stat = "stat -x; --sysfs sys -e {INST_RETIRED,instructions} -- workload spin 50";
    let out = dir.perfsieve(stat).ok();
    let [("INST_RETIRED", named), ("instructions", generic)] = out.counts()[..] else {
        panic!("{out}");
    };
    // Under emulation an instruction takes a nanosecond.
    assert!(
        named > 25_000_000 && named.abs_diff(generic) < generic / 100,
        "{out}"
    );
    dir.perfsieve(stat)
        .env("PERF_CPUID", "0x00000000410fd030")
        .fails(1)
        .says("no events are built in for this CPU");

    // The real sysfs lacks this name, so a file supplies it.
    dir.write(
        "own/core.json",
        r#"[{"EventName": "OWN.RETIRED", "EventCode": "0x08"}]"#,
    );
    dir.perfsieve("record --event-dir own --summary sum -c 5000000 -e own.* -- workload spin 100")
        .ok();
    assert!(dir.summary("sum").of("own.retired").kept >= 10);
    dir.perfsieve("stat -e l1d.replacement -- true")
        .fails(1)
        .says("this CPU, Arm Cortex-A72 (0x00000000410fd08");
}
