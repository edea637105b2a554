//! How groups are planned and refused, as `--dry-run` and the error messages show it.

use perfsieve_tests::{Output, Scratch};
use serde_json::json;

const MISMATCH: &str = "WARNING: grouped events cpus do not match, disabling group:\n";

/// The plan's groups in the syntax of `-e`.
fn groups(plan: &Output) -> String {
    let plan = plan.json();
    let group = |group: &serde_json::Value| {
        let names: Vec<&str> = group
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["name"].as_str().unwrap())
            .collect();
        if names.len() == 1 {
            names[0].to_owned()
        } else {
            format!("{{{}}}", names.join(","))
        }
    };
    plan["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(group)
        .collect::<Vec<_>>()
        .join(",")
}

fn dry_run(machine: &str, args: &str) -> Output {
    let dir = Scratch::new();
    dir.sysfs(machine);
    dir.perfsieve(args)
        .args(["--dry-run", "--json", "--sysfs", machine])
        .run()
}

#[test]
fn a_mask_mismatch_keeps_topdown_under_slots() {
    let plan = dry_run(
        "intel-client",
        "stat -a -e {slots,topdown-retiring,uncore_imc_free_running_0/dclk/}",
    );
    let plan = plan
        .ok()
        .says(MISMATCH)
        .says("anon group { slots, topdown-retiring, uncore_imc_free_running_0/dclk/ }");
    assert_eq!(
        groups(&plan),
        "{slots,topdown-retiring},uncore_imc_free_running_0/dclk/"
    );
    let plan = plan.json();
    let (slots, clock) = (&plan["groups"][0][0], &plan["groups"][1][0]);
    assert_eq!(
        [&slots["type"], &slots["config"], &slots["cpus"][7]],
        [4, 0x400, 7]
    );
    assert_eq!(
        [&clock["type"], &clock["config"], &clock["cpus"]],
        [&json!(21), &json!(0x10ff), &json!([0])]
    );
}

#[test]
fn slots_is_moved_first_or_added_and_the_second_event_samples() {
    for events in [
        "{topdown-retiring,slots}",
        "topdown-retiring",
        "slots,topdown-retiring",
    ] {
        let plan = dry_run("intel-client", &format!("stat -a -e {events}")).ok();
        assert_eq!(groups(&plan), "{slots,topdown-retiring}");
    }
    let plan = dry_run(
        "intel-client",
        "record -a -c 5000 -e {slots,cycles,topdown-retiring}:S",
    )
    .ok()
    .json();
    assert_eq!(
        [0, 1, 2].map(|member| plan["groups"][0][member]["period"].clone()),
        [0, 5000, 0]
    );
}

#[test]
fn a_hybrid_cpu_gets_a_group_for_each_kind_of_core() {
    for command in ["stat", "record"] {
        let plan = dry_run(
            "intel-hybrid",
            &format!("{command} -a -e {{cycles,instructions}}"),
        )
        .ok();
        assert_eq!(
            groups(&plan),
            "{cpu_core/cycles/,cpu_core/instructions/},{cpu_atom/cycles/,cpu_atom/instructions/}"
        );
        let atom = &plan.json()["groups"][1][1];
        assert_eq!(
            [&atom["config"], &atom["cpus"]],
            [&json!(8u64 << 32 | 1), &json!([4, 5, 6, 7])]
        );
    }
}

#[test]
fn a_term_beats_the_flags() {
    let plan = dry_run(
        "intel-client",
        "record -a -c 3 -F 99 -e cycles/period=7/,instructions,branches/freq=5/",
    )
    .ok()
    .json();
    let rate = |index: usize| ["period", "freq"].map(|key| plan["groups"][index][0][key].clone());
    assert_eq!([rate(0), rate(1), rate(2)], [[7, 0], [0, 99], [0, 5]]);
}

#[test]
fn bad_events_are_named_with_their_cause() {
    for (args, event, cause) in [
        (
            "stat -a -e cpu/evnt=1/",
            "cpu/evnt=1/",
            "unknown term 'evnt'",
        ),
        (
            "stat -a -e cpu/event=0x100/",
            "cpu/event=0x100/",
            "0x100 is too wide for 'event'",
        ),
        (
            "record -a -e cycles/period=1,freq=2/",
            "cycles",
            "period and freq exclude each other",
        ),
        (
            "record -a -e cycles/freq=99999999/",
            "cycles/freq=99999999/",
            "above the kernel's limit",
        ),
        (
            "record -a -F 99999999 -e cycles",
            "cycles",
            "above the kernel's limit",
        ),
        (
            "stat -a -e {cycles,{branches,instructions}}",
            "{cycles,{branches",
            "groups cannot be nested",
        ),
        (
            "record -a -e topdown-retiring",
            "topdown-retiring",
            "cannot take samples",
        ),
        ("stat -a -e cylces", "cylces", "cycles"),
        (
            "stat -a -e nopmu/event=1/",
            "nopmu/event=1/",
            "no PMU called 'nopmu'",
        ),
        (
            "stat -a -e cycles --filter 'pid == 1'",
            "cycles",
            "only tracepoints",
        ),
        (
            "record -a -e {cycles,branches}:S --channel c",
            "cycles",
            "cannot have a channel",
        ),
    ] {
        let out = dry_run("intel-client", args).says(event).says(cause);
        assert!(matches!(out.status.code(), Some(1 | 2)), "{out}");
    }
}
