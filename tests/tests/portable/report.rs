//! `report`: its figures and its stacks, on the files of both recorders.

mod off_cpu;

use perfsieve_tests::{CALL, for_each_recording};
use serde_json::json;

#[test]
fn percentages_equal_perfs_for_ungrouped_events() {
    for_each_recording("-e cpu-clock,task-clock -- div 5000000", |dir| {
        dir.assert_report_equals_perfs("");
        dir.assert_report_equals_perfs("--group");
        let tables = |args| {
            dir.profile(args).0.json()["tables"]
                .as_array()
                .unwrap()
                .len()
        };
        assert_eq!((tables(""), tables("--group")), (2, 1));
    });
}

#[test]
fn members_of_a_sampled_group_are_weighted_by_their_deltas() {
    for_each_recording("-e {cpu-clock,page-faults}:S -- stacks spin", |dir| {
        dir.assert_report_equals_perfs("");
        let events = &dir.profile("").0.json()["tables"][0]["events"];
        let figure = |event: usize, key: &str| events[event][key].as_u64().unwrap();
        assert!(figure(1, "samples") < figure(0, "samples"), "{events}");
        assert!(figure(1, "period") > figure(1, "samples"), "{events}");
    });
}

#[test]
fn callers_are_charged_with_their_children_once() {
    for_each_recording("-g -e cpu-clock -- stacks spin", |dir| {
        let profile = dir.profile("").has_stack("main;outer;inner");
        let rows = profile
            .has_stack("outer;recurse;recurse;recurse;inner")
            .rows();
        let share = |symbol: &str, key: &str| {
            let row = rows.iter().find(|row| row["symbol"] == symbol).unwrap();
            row[key][0].as_f64().unwrap()
        };
        assert!(share("outer", "percent") < 5.0);
        let part = share("recurse", "children_period") / share("outer", "children_period");
        // It is a half, give or take the emulator's pauses. Charged for each frame, it would be 1.5.
        assert!((0.05..0.95).contains(&part), "{part}");
        dir.profile("--no-children").has_stack("inner;outer;main");
        dir.profile("--inline").has_stack("inner;tally (inlined)");
    });
}

#[test]
fn dwarf_stacks_need_no_frame_pointers() {
    for_each_recording(
        // The rings hold every sample, however late they are read.
        "-m 4M --call-graph dwarf -F 999 -e cpu-clock -- stacks_nofp spin",
        |dir| {
            dir.profile("")
                .has_stack("main;outer;inner;tally (inlined)")
                .has_stack("main;outer;recurse;recurse;recurse;inner");
            let plain = dir.profile("--no-inline");
            assert!(!plain.0.stdout.contains("tally"));
        },
    );
}

#[test]
fn dwarf_stacks_cross_a_signal_handler() {
    for_each_recording(
        "-m 4M --call-graph dwarf,16384 -F 499 -e cpu-clock -- stacks_nofp signal",
        |dir| {
            let rows = dir.profile("").has_stack("on_signal;inner").rows();
            let caller = rows.iter().find(|row| row["symbol"] == "take_signal");
            assert!(caller.unwrap()["children_percent"][0].as_f64().unwrap() > 25.0);
        },
    );
}

#[test]
fn tracepoints_have_stacks() {
    for_each_recording(&format!("-g -e {CALL} -- stacks calls"), |dir| {
        // The C library's wrapper has no frame, which may hide its caller.
        let profile = dir.profile("-s symbol");
        let main = profile
            .rows()
            .into_iter()
            .find(|row| row["symbol"] == "main");
        let main = main.unwrap_or_else(|| panic!("no main in {}", profile.0));
        assert_eq!(main["children_period"], json!([10]));
    });
    for_each_recording(
        &format!("--call-graph dwarf -e {CALL} -- stacks_nofp calls"),
        |dir| {
            dir.profile("-s symbol").has_stack("main;make_calls");
        },
    );
}
