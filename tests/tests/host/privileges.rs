//! The least that each feature needs. `docs/privileges.md` has this as a table.
//!
//! Debian's guests have a paranoid level that needs more; `guest/privileges.rs` covers that.

use perfsieve_tests::Capability::{self, *};
use perfsieve_tests::{CALL, Output, Scratch};

const BASE: [Capability; 2] = [Bpf, Perfmon];

/// Requires that `works` with `BASE` and `extra`, and not when any one of `extra` is left out.
/// Returns the run without each.
#[track_caller]
fn needs(dir: &Scratch, line: &str, extra: &[Capability], works: impl Fn() -> bool) -> Vec<Output> {
    let run = |without: Option<Capability>| {
        let mut held = [&BASE, extra].concat();
        held.retain(|&capability| Some(capability) != without);
        dir.sh("rm -rf perf.data .debug").ok();
        let output = dir.perfsieve(line).with_only(&held).run();
        assert_eq!(
            output.status.success() && works(),
            without.is_none(),
            "with {held:?}: {output}"
        );
        output
    };
    run(None);
    extra
        .iter()
        .map(|&capability| run(Some(capability)))
        .collect()
}

fn reports(dir: &Scratch, symbol: &str) -> bool {
    dir.perfsieve("report").run().stdout.contains(symbol)
}

#[test]
fn tracepoints_filters_and_sampling_need_bpf_and_perfmon() {
    let dir = Scratch::new();
    let line = format!(
        "record -g -e {CALL} --filter 'comm ~ \"w*\"' -e cpu-clock -- sh -c 'workload calls 7; workload spin 50'"
    );
    let runs = needs(&dir, &line, &BASE, || {
        dir.event_counts().ends_with(&format!("{CALL}=7")) && reports(&dir, "workload_spin")
    });
    for (run, name) in runs.into_iter().zip(["CAP_BPF", "CAP_PERFMON"]) {
        run.exited(1).says(&format!("grant {name}"));
    }
}

#[test]
fn an_ordinary_user_needs_to_read_tracefs_as_well() {
    let dir = Scratch::new();
    dir.copy_workload("perfsieve");
    dir.copy_workload("workload");
    let run = |capabilities: &str| {
        let user = format!(
            "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps {capabilities} --ambient-caps {capabilities}"
        );
        dir.sh(&format!(
            "chown 65534 .; {user} ./perfsieve record -o perf.data -e {CALL} -- ./workload calls 7"
        ))
    };
    run("+bpf,+perfmon").fails(1).says("CAP_DAC_READ_SEARCH");
    run("+bpf,+perfmon,+dac_read_search").ok();
    assert_eq!(dir.event_counts(), format!("{CALL}=7"));
}

#[test]
fn counting_needs_only_perfmon() {
    let dir = Scratch::new();
    let line = format!("stat -x, -e {CALL},context-switches:k -- workload calls 7");
    dir.perfsieve(&line)
        .with_only(&[Perfmon])
        .ok()
        .says(&format!("7,,{CALL}"));
    dir.perfsieve(&line)
        .with_only(&[])
        .fails(1)
        .says("CAP_PERFMON");
}

#[test]
fn kernel_function_names_need_syslog() {
    let dir = Scratch::new();
    let line = "record -g -e sched:sched_process_exec -- workload once";
    needs(&dir, line, &[Syslog], || {
        dir.perfsieve("script")
            .with_only(&[])
            .ok()
            .stdout
            .contains("_sys_execve+0x")
    });
}

#[test]
fn probes_in_programs_need_sys_admin() {
    let dir = Scratch::new();
    dir.copy_workload("workload");
    let line = "record -e uprobe:./workload:workload_spin -- ./workload spin 1";
    let mut runs = needs(&dir, line, &[SysAdmin], || {
        !dir.events("perf.data").is_empty()
    });
    runs.remove(0).exited(1).says("CAP_SYS_ADMIN");
}

#[test]
fn launching_as_another_user_needs_setuid_and_setgid() {
    let dir = Scratch::new();
    let line =
        "record --user nobody -e sched:sched_process_exec -- /bin/sh -c 'test $(id -u) = 65534'";
    for run in needs(&dir, line, &[Setuid, Setgid], || {
        !dir.events("perf.data").is_empty()
    }) {
        run.says("CAP_SET");
    }
}

#[test]
fn a_command_launched_as_another_user_keeps_nothing_of_ours() {
    let dir = Scratch::new();
    let line =
        format!("record -o perf.data --user 1234:5678 -e {CALL} -- /bin/cat /proc/self/status");
    let status = dir.perfsieve(&line).ok();
    let status = status
        .prints("Uid:\t1234\t1234\t1234\t1234")
        .prints("Gid:\t5678\t5678\t5678\t5678");
    let status = status.prints("CapPrm:\t0000000000000000");
    let groups = status
        .stdout
        .lines()
        .find(|line| line.starts_with("Groups:"))
        .unwrap();
    assert!(
        groups
            .split_whitespace()
            .skip(1)
            .all(|group| group == "5678"),
        "{groups}"
    );
    dir.perfsieve(&line.replace("1234:5678", "nobdy"))
        .fails(1)
        .says("nobdy");
}
