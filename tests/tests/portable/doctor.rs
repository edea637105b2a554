//! `perfsieve doctor`

use perfsieve_tests::{CALL, Capability, Scratch};
use serde_json::Value;

#[track_caller]
fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let checks = report["checks"].as_array().unwrap();
    assert!(
        checks
            .iter()
            .all(|check| (check["status"] == "ok") == check["fix"].is_null()),
        "{report}"
    );
    checks.iter().find(|check| check["name"] == name).unwrap()
}

#[track_caller]
fn fails_with(report: &Value, name: &str, fix: &str) {
    let check = check(report, name);
    assert!(
        check["status"] == "fail" && check["fix"].as_str().unwrap().contains(fix),
        "{check}"
    );
}

#[test]
fn root_can_record_and_a_running_recording_shows_on_its_tracepoint() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let recorder = dir.recorder(&format!(
        "record --attach classic -e {CALL} -p {}",
        steps.pid()
    ));
    let report = dir.perfsieve("doctor --json").ok().json();
    assert_eq!(report["ok"], true);
    let programs = check(&report, "tracepoint-programs")["detail"]
        .as_str()
        .unwrap();
    assert!(
        programs.contains("of the 64") && !programs.contains("has 0 "),
        "{programs}"
    );
    recorder.stop().ok();
}

#[test]
fn a_missing_capability_is_named_even_to_uid_0() {
    let dir = Scratch::new();
    let report = dir
        .perfsieve("doctor --json")
        .with_only(&[Capability::Perfmon])
        .fails(1)
        .json();
    assert_eq!(report["ok"], false);
    fails_with(&report, "capabilities", "grant CAP_BPF");
    fails_with(&report, "bpf", "grant CAP_BPF");
    assert_eq!(check(&report, "tracefs")["status"], "ok");
}

#[test]
fn a_locked_down_host_without_btf_or_tracefs_gets_each_fix() {
    let dir = Scratch::new();
    dir.write(
        "sys/kernel/security/lockdown",
        "none integrity [confidentiality]\n",
    );
    let report = dir
        .perfsieve("doctor --json --sysfs sys --tracefs sys")
        .fails(1)
        .json();
    fails_with(&report, "lockdown", "lockdown=integrity");
    fails_with(&report, "btf", "CONFIG_DEBUG_INFO_BTF");
    fails_with(&report, "tracefs", "mount tracefs");
    dir.perfsieve("doctor --sysfs sys --tracefs sys")
        .fails(1)
        .prints("fix: boot with lockdown=integrity");
}
