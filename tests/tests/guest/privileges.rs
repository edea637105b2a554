//! The privileges that depend on a system-wide setting, or on an older kernel.

use perfsieve_tests::Capability::{Bpf, Perfmon, SysAdmin, SysPtrace};
use perfsieve_tests::{CALL, Recorder, Scratch, wait_until};

use crate::system::Setting;

const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

#[test]
fn debians_paranoid_level_is_named_with_its_fix() {
    let dir = Scratch::new();
    let record = || dir.perfsieve(&format!("record -e {CALL} -- workload calls 7"));
    let fix = "sysctl -w kernel.perf_event_paranoid=2";
    let _debians = Setting::change(PARANOID, "3");
    record().with_only(&[Bpf, Perfmon]).fails(1).says(fix);
    dir.perfsieve("doctor")
        .with_only(&[Bpf, Perfmon])
        .fails(1)
        .prints(fix);
    record().with_only(&[SysAdmin]).ok();
    let _lowered = Setting::change(PARANOID, "2");
    record().with_only(&[Bpf, Perfmon]).ok();
    assert_eq!(dir.event_counts(), format!("{CALL}=7"));
}

#[test]
fn a_more_privileged_process_is_traced_but_its_functions_need_sys_ptrace() {
    let dir = Scratch::new();
    let _lowered = Setting::change(PARANOID, "2");
    let mut steps = dir.steps();
    for (held, named) in [
        (&[Bpf, Perfmon][..], false),
        (&[Bpf, Perfmon, SysPtrace], true),
    ] {
        let line = format!(
            "record -N --control unix:sock -e cpu-clock:u -p {}",
            steps.pid()
        );
        let mut recorder = Recorder::start(dir.perfsieve(&line).with_only(held), dir.path("sock"));
        // While the guest is held up its CPU time passes, and no sample is taken.
        wait_until("samples", || {
            steps.step("spin 50");
            recorder.status().total().kept >= 100
        });
        let output = recorder.stop().ok();
        assert_eq!(
            output.stderr.contains("grant CAP_SYS_PTRACE"),
            !named,
            "{output}"
        );
        let script = dir.perfsieve("script").ok().prints("cpu-clock");
        assert_eq!(script.stdout.contains("workload_spin"), named, "{script}");
    }
}
