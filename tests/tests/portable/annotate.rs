//! `annotate` on both recorders' files, and on the code of each architecture.

use perfsieve_tests::{RECORDERS, Scratch};

const DIV: &str = "-e cpu-clock,task-clock -- div 10000000";

#[test]
fn group_shows_both_ungrouped_events_and_names_them() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(recorder, DIV);
        dir.assert_annotates_both(["cpu-clock", "task-clock"]);
    }
}

#[test]
fn counts_periods_and_json_agree_and_calls_are_named() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], DIV);
    let json = dir.perfsieve("annotate main --group --json").ok().json();
    let main = &json["symbols"][0];
    let instructions = main["instructions"].as_array().unwrap();
    for (flag, key) in [("-n", "samples"), ("--show-total-period", "period")] {
        let listing = dir.listings(&format!("main --group {flag}")).remove(0);
        let text: Vec<u64> = listing
            .rows
            .values()
            .map(|row| row.0[1].parse().unwrap())
            .collect();
        let json: Vec<u64> = instructions
            .iter()
            .map(|i| i[key][1].as_u64().unwrap())
            .collect();
        assert_eq!(text, json);
        assert_eq!(main["events"][1][key], json.iter().sum::<u64>());
    }
    let any = |key: &str, part: &str| {
        instructions
            .iter()
            .any(|i| i[key].as_str().is_some_and(|text| text.contains(part)))
    };
    assert!(
        any("text", "div ") && any("text", "<scramble>") && any("target", "printf@plt"),
        "{main}"
    );
    assert!(any("file", "div.c"), "{main}");
}
