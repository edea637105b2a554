//! `report`: its keys, its options and its layout, on the files of both recorders.

use std::time::Duration;

use perfsieve_tests::{CALL, RECORDERS, Scratch, for_each_recording};
use serde_json::json;

#[test]
fn the_call_graph_is_drawn_as_perf_draws_it() {
    for_each_recording("-g -e cpu-clock:u -- stacks spin", |dir| {
        for args in ["--children", "--no-children"] {
            let args = format!("report --stdio {args} -g graph,20,count -s sym --percent-limit 20");
            let body = |text: String| -> Vec<String> {
                let lines = text.lines().map(str::trim_end);
                let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
                // Branches of equal weight come in either order.
                let mut lines: Vec<_> = lines.map(|line| line.replace('|', " ")).collect();
                lines.sort();
                lines
            };
            let ours = body(dir.perfsieve(&args).ok().prints("--recurse").stdout);
            assert_eq!(ours, body(dir.perf(&args).ok().stdout));
        }
    });
}

#[test]
fn rows_can_be_tasks_lines_and_fields() {
    for_each_recording("-e cpu-clock:u -- stacks spin", |dir| {
        let source = include_str!("../../workloads/stacks.c");
        let line = source
            .lines()
            .position(|line| line.contains("The hot line"));
        let line = format!("stacks.c:{}", line.unwrap() + 1);
        assert!(dir.profile("-s srcline").share("srcline", &line) > 5.0);
        dir.assert_report_equals_perfs("-s pid,dso");
    });
    let args = format!("-e {CALL},sched:sched_process_exec -- workload calls 12 --children 3");
    for_each_recording(&args, |dir| {
        let tables = &dir.profile("-s pid,filename").0.json()["tables"];
        let table = |event: &str| {
            let mut tables = tables.as_array().unwrap().iter();
            tables
                .find(|table| table["events"][0]["name"] == event)
                .unwrap()
        };
        let calls = table(CALL)["rows"].as_array().unwrap();
        assert!(
            calls.len() >= 3 && calls[0]["comm"] == "workload",
            "{tables}"
        );
        let file = &table("sched:sched_process_exec")["rows"][0]["fields"]["filename"];
        assert!(file.as_str().unwrap().ends_with("/workload"), "{tables}");
        dir.perfsieve("report")
            .ok()
            .prints("Trace output")
            .prints("filename=");
        dir.perfsieve("report -s cpu")
            .ok()
            .prints("CPU\n")
            .prints("%  00");
        dir.perfsieve("report -s filenam")
            .fails(2)
            .says("did you mean filename?");
    });
}

#[test]
fn samples_that_differ_only_in_a_name_or_a_field_have_rows_of_their_own() {
    let script = "printf a; printf a; printf new >/proc/self/comm; printf abcd; printf abcd";
    let args = format!("-e syscalls:sys_enter_write -- sh -c '{script}'");
    for_each_recording(&args, |dir| {
        let names = dir.profile("-s comm");
        assert_eq!(names.share("comm", "sh"), 60.0, "{}", names.0);
        assert_eq!(names.share("comm", "new"), 40.0, "{}", names.0);
        assert_eq!(dir.profile("-s count").rows().len(), 3);
    });
}

#[test]
fn a_time_window_counts_the_samples_in_it() {
    for_each_recording(&format!("-e {CALL} -- workload calls 10"), |dir| {
        let events = dir.events("perf.data");
        let at = |index: usize| {
            let time = events[index].time_ns;
            format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000)
        };
        let window = format!("-s comm --time {},{}", at(2), at(5));
        assert_eq!(dir.profile(&window).rows()[0]["samples"], json!([4]));
        dir.perfsieve("report --time 0,0.1")
            .ok()
            .says("no sample is within");
        dir.perfsieve("report --time 2,1")
            .fails(2)
            .says("stops before it starts");
        let header = dir.perfsieve("report --header").ok();
        header
            .prints("# os release : ")
            .prints("workload calls 10\n");
    });
}

#[test]
fn loss_is_at_the_top() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_a_loss(recorder, "-m 1", 4000, Duration::ZERO);
        let report = dir.profile("").0.json();
        let lost = report["lost"].as_u64().unwrap();
        assert!(lost > 1000, "{report}");
        let text = dir.perfsieve("report").ok().says("events were lost").stdout;
        assert!(
            text.starts_with(&format!("#\n# Total Lost Samples: {lost}\n")),
            "{text}"
        );
    }
}

#[test]
fn piped_counts_are_named_as_unsupported() {
    let dir = Scratch::new();
    let counts = dir.perf("stat record -o - -e task-clock true").ok().bytes;
    dir.perfsieve("report -i -")
        .input(counts)
        .ok()
        .says("perf stat report");
}

#[test]
fn tasks_and_unnamed_code_can_be_left_out_and_an_empty_choice_is_explained() {
    let dir = Scratch::new();
    dir.sh("strip -o bare $(command -v div)").ok();
    dir.write("run", "./bare 10000000; echo $$ > pid; exec div 10000000");
    dir.perfsieve("record -N -o perf.data -e cpu-clock:u -- sh run")
        .ok();
    assert!(dir.profile("").share("dso", "bare") > 10.0);
    let pid = dir.read("pid");
    for flags in ["-U".into(), format!("--pid {pid}"), format!("--tid {pid}")] {
        let profile = dir.profile(flags.trim());
        assert!(
            profile.share("dso", "bare") < 10.0 && profile.share("dso", "div") > 10.0,
            "{flags}"
        );
    }
    for flag in ["--dsos nope", "--comms nope", "--symbols nope", "--pid 1"] {
        dir.perfsieve(&format!("report {flag}"))
            .ok()
            .says("no row passes");
    }
}
