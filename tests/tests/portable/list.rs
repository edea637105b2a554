//! `list`, and finding tracefs.

use std::os::unix::process::CommandExt;

use perfsieve_tests::{CALL, Scratch};

fn names(dir: &Scratch, args: &str) -> Vec<String> {
    let listed = dir.perfsieve(&format!("list {args}")).ok().stdout;
    listed.lines().map(str::to_owned).collect()
}

#[test]
fn every_format_of_this_kernel_parses_and_nearly_all_are_evaluated() {
    let dir = Scratch::new();
    let listed = dir.perfsieve("list '*:*' --fields --json").ok().json();
    let listed = listed.as_array().unwrap();
    let available = dir.sh("grep -v ^ftrace: /sys/kernel/tracing/available_events | sort -u");
    let available = available.ok().stdout;
    assert!(
        listed
            .iter()
            .map(|event| &event["name"])
            .eq(available.lines())
    );

    assert!(listed.iter().all(|event| event["fields"].is_array()));
    let fallbacks = listed.iter().filter(|event| event["fallback"].is_string());
    let fallbacks: Vec<String> = fallbacks
        .map(|e| format!("{} {}", e["name"], e["fallback"]))
        .collect();
    println!(
        "{} of {} fall back: {fallbacks:#?}",
        fallbacks.len(),
        listed.len()
    );
    assert!(fallbacks.len() * 20 < listed.len());
}

#[test]
fn it_gives_the_events_that_the_same_rule_records() {
    let dir = Scratch::new();
    for (events, exclusions) in [
        (
            "sched:sched_process_*,!*:*_wait,page-faults",
            "sched_process_e?it",
        ),
        (
            "syscalls:sys_*_getp[gp]id,{cpu-clock,task-clock}",
            "*:*exit*",
        ),
    ] {
        let rule = format!("'{events}' --exclude '{exclusions}'");
        dir.perfsieve(&format!("record -N -e {rule} -- true")).ok();
        let recorded = dir.perfsieve("evlist").ok().stdout;
        let recorded = recorded.lines().filter(|line| !line.starts_with('#'));
        assert_eq!(names(&dir, &rule), Vec::from_iter(recorded));
    }
    let nothing = dir.perfsieve("list 'sched:*' --exclude '*'");
    nothing.fails(1).says("leave nothing");
    let idle = dir.perfsieve("list 'sched:*' --exclude irq:*");
    idle.ok().says("matches no event");
}

#[test]
fn fields_and_counters_are_listed() {
    let dir = Scratch::new();
    let switch = dir.perfsieve("list --fields sched:sched_switch").ok();
    switch.prints("\n    next_pid                pid_t\n");
    let all = names(&dir, "--exclude task-clock");
    assert!(all.iter().any(|name| name == "cpu-clock") && all.iter().any(|name| name == CALL));
    assert!(!all.iter().any(|name| name == "task-clock"));
    assert_eq!(
        names(&dir, &format!("page-faults {CALL}")),
        ["page-faults", CALL]
    );
}

#[test]
fn an_unknown_name_gets_near_matches() {
    let dir = Scratch::new();
    dir.perfsieve("list sched:sched_swich")
        .fails(1)
        .says("did you mean sched:sched_switch");
    dir.perfsieve("list cpu-clok")
        .fails(1)
        .says("did you mean cpu-clock");
    dir.perfsieve("list 'sched:['").fails(2).says("^");
}

#[test]
fn tracefs_is_found_read_only_at_any_path() {
    let dir = Scratch::new();
    let script = format!(
        "umount /sys/kernel/tracing; mkdir 'odd place'; mount -t tracefs none 'odd place'
         mount -o remount,bind,ro none 'odd place'
         perfsieve list {CALL}; perfsieve doctor || true"
    );
    dir.sh(&script).ok().prints(CALL).prints("odd place");
}

#[test]
fn a_missing_privilege_is_named_with_its_fix() {
    const NOBODY: u32 = 65534;
    let dir = Scratch::new();
    // The build directory may be closed to other users.
    dir.copy_program("perfsieve", "copy");
    dir.command("chmod 755 .").ok();
    let list = dir
        .command("./copy list 'sched:*'")
        .with(|c| c.uid(NOBODY).gid(NOBODY));
    list.fails(1)
        .says("tracefs")
        .says("run as root")
        .says("CAP_");
}
