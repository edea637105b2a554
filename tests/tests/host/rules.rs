//! How events are named, in rules, commands and `list`.

use std::fs::File;

use perfsieve_tests::{CALL, Recorder, Scratch};

#[test]
fn a_probe_is_excluded_and_switched_by_the_name_that_selected_it() {
    let dir = Scratch::with_workload("usdt");
    let mut steps = dir.start_workload("usdt", "ticks 0");
    let mut recorder = dir.recorder(&format!(
        "record -e usdt:demo:* --exclude usdt:demo:tick -e uprobe:./usdt:work_*,uretprobe:./usdt:work_* -p {}",
        steps.pid()
    ));
    recorder.ok("exclude usdt:demo:guarded uretprobe:./usdt:work_add");
    recorder.ok("disable uprobe:./usdt:work_measure");
    let idle = recorder.ok("exclude usdt:demo:none");
    let message = idle["message"].as_str().unwrap();
    assert!(
        message.contains("excludes nothing") && message.contains("matches no event"),
        "{idle}"
    );
    for step in ["ticks 2", "guarded 2", "work 1"] {
        steps.step(step);
    }
    recorder.stop().ok();
    assert_eq!(
        dir.event_counts(),
        "probe_usdt:work_add=1 probe_usdt:work_measure__return=1"
    );
}

#[test]
fn an_ifunc_is_named_as_such_and_a_wildcard_takes_one_name_of_a_function() {
    let dir = Scratch::new();
    let list = |name: &str| dir.perfsieve(&format!("list uprobe:libc:{name} -- true"));
    for name in ["memcpy", "strlen"] {
        list(name).fails(1).says(&format!("{name} is an ifunc"));
    }
    list("mem*").ok().says("more are ifuncs");
    let open = list("open*").ok().prints("probe_libc:open ");
    assert!(!open.stdout.contains(":open64 "), "{open}");
    list("open64").ok().prints("probe_libc:open64 ");
}

#[test]
fn a_service_has_no_default_event() {
    let dir = Scratch::new();
    let check = |rules: &str| {
        dir.write(
            "serve.toml",
            format!("[target]\npid = {}\n{rules}", std::process::id()),
        );
        dir.perfsieve("serve --check --config serve.toml").ok()
    };
    assert_eq!(check(&format!("[[rule]]\nevents = '{CALL}'")).stderr, "");
    check("").says("add a [[rule]] to the file");
}

#[test]
fn a_stream_keeps_events_in_reserve_as_its_refusal_advises() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let record = dir.perfsieve(&format!(
        "record -o - --control unix:sock -e {CALL} --exclude {CALL} -p {}",
        steps.pid()
    ));
    let stream = File::create(dir.path("stream")).unwrap();
    let mut recorder = Recorder::start(record.stdout(stream), dir.path("sock"));
    let refusal = recorder.send("enable-event signal:*").to_string();
    assert!(refusal.contains("-e EVENTS --exclude EVENTS"), "{refusal}");
    steps.calls(5);
    recorder.ok(&format!("enable-event {CALL}"));
    steps.calls(3);
    recorder.stop().ok().says("until enable-event");
    assert_eq!(dir.events("stream").len(), 3);
}

#[test]
fn a_tracepoint_without_its_system_is_suggested_in_full() {
    let dir = Scratch::new();
    for command in [
        "record -e sched_switch",
        "stat -e sched_switch",
        "record -e *:sched_swich",
    ] {
        dir.perfsieve(&format!("{command} -- true"))
            .fails(1)
            .says("did you mean sched:sched_switch?");
    }
}

#[test]
fn list_takes_perfs_words_and_goes_on_without_tracefs() {
    let dir = Scratch::new();
    for (args, listed, left_out) in [
        ("sched", "sched:sched_switch", "cpu-clock"),
        ("tracepoint", CALL, "cpu-clock"),
        ("sw", "cpu-clock", "sched:sched_switch"),
        ("--tracefs .", "cpu-clock", CALL),
    ] {
        let list = dir.perfsieve(&format!("list {args}")).ok().prints(listed);
        assert!(!list.stdout.lines().any(|name| name == left_out), "{args}");
    }
    dir.perfsieve("list --tracefs .")
        .ok()
        .says("tracepoints are left out");
}

#[test]
fn stat_and_record_agree_on_a_negative_int() {
    let dir = Scratch::new();
    for (filter, has_hits) in [
        ("dfd == -100", true),
        ("dfd != -100", false),
        ("dfd < -1", true),
        ("dfd > -100", false),
    ] {
        let rule = format!("-e syscalls:sys_enter_openat --filter '{filter}' -- cat /dev/null");
        dir.perfsieve(&format!("record {rule}")).ok();
        let hits = dir.events("perf.data").len();
        let counted = dir.perfsieve(&format!("stat -x , {rule}")).ok();
        assert!(
            counted.stderr.starts_with(&format!("{hits},")),
            "{filter}: {counted}"
        );
        assert_eq!(hits > 0, has_hits, "{filter}");
    }
}

#[test]
fn a_filter_that_cannot_work_says_what_would() {
    let dir = Scratch::with_workload("usdt");
    for (event, filter, advice) in [
        (CALL, "common_flags & 1", "hides common_flags"),
        ("usdt:demo:tick", "arg2 ~ e*", "/str=arg2/"),
        (CALL, "cpu & CPUS{0-1}", "compare the number"),
        (
            "uretprobe:./usdt:work_add",
            "retval < 0",
            "retval & 0x80000000",
        ),
    ] {
        let plan = dir.perfsieve(&format!(
            "record --dry-run -e {event} --filter '{filter}' ./usdt"
        ));
        assert!(!plan.run().says(advice).status.success());
    }
    dir.perfsieve(
        "record --dry-run -e sched:sched_process_exec --filter 'filename.ustring ~ a*' true",
    )
    .ok();
}

#[test]
fn an_event_both_alone_and_in_a_group_is_told_apart_as_advised() {
    let dir = Scratch::new();
    let plan = |terms: &str| {
        dir.perfsieve(&format!(
            "record --dry-run -e {{{CALL}{terms},page-faults}}:S -e {CALL} true"
        ))
    };
    plan("").fails(1).says("rename the one in the group");
    plan("/name=grouped/").ok();
}
