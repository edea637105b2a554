//! `annotate`: its choice of columns and functions, and its errors.

use std::fs;

use perfsieve_tests::{RECORDERS, Scratch};

const DIV: &str = "-e cpu-clock,task-clock -- div 10000000";

fn recorded(args: &str) -> Scratch {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], args);
    dir
}

#[test]
fn a_recorded_group_has_its_columns_unasked() {
    let dir = recorded("-e {cpu-clock,task-clock} -- div 10000000");
    let [together] = &dir.listings("main")[..] else {
        panic!("not one listing")
    };
    assert!(together.header.contains("cpu-clock (") && together.header.contains("task-clock ("));
    assert_eq!(dir.listings("main --no-group").len(), 2);
}

#[test]
fn with_no_symbol_the_hottest_comes_first() {
    let dir = recorded("-e cpu-clock:u -- div 10000000");
    let names = |args: &str| -> Vec<String> {
        let json = dir
            .perfsieve(&format!("annotate --json {args}"))
            .ok()
            .json();
        let symbols = json["symbols"].as_array().unwrap().iter();
        symbols
            .map(|entry| entry["symbol"].as_str().unwrap().into())
            .collect()
    };
    // The header of the PLT is in no function.
    let rows = dir
        .profile("--dsos div --sort symbol --hide-unresolved")
        .rows();
    let all = names("--dsos div --percent-limit 0");
    assert_eq!(rows[0]["symbol"], all[0]);
    assert_eq!(rows.len(), all.len());
    assert_eq!(names("--dsos div --percent-limit 100"), all[..1]);
}

#[test]
fn global_percentages_add_up_to_the_functions_in_the_report() {
    let dir = recorded(DIV);
    let json = dir
        .perfsieve("annotate main --json --percent-type global-period")
        .ok()
        .json();
    let instructions = json["symbols"][0]["instructions"]
        .as_array()
        .unwrap()
        .iter();
    let sum: f64 = instructions
        .map(|i| i["percent"][0].as_f64().unwrap())
        .sum();
    assert!(
        (sum - dir.profile("").share("symbol", "main")).abs() < 0.01,
        "{sum}"
    );
}

#[test]
fn hot_lines_are_coloured_only_when_asked_or_on_a_terminal() {
    let dir = recorded(DIV);
    assert!(!dir.perfsieve("annotate main").ok().stdout.contains('\x1b'));
    let coloured = dir
        .perfsieve("annotate main --stdio-color always")
        .ok()
        .prints("\x1b[31m");
    let first = coloured
        .stdout
        .lines()
        .find(|line| line.starts_with("    0.00 :"));
    assert!(!first.unwrap().contains('\x1b'), "{coloured}");
}

#[test]
fn a_wrong_name_is_explained() {
    let dir = recorded(DIV);
    dir.perfsieve("annotate mian")
        .fails(1)
        .says("no symbol mian")
        .says("did you mean main");
    dir.perfsieve("annotate usage --dsos div")
        .fails(1)
        .says("usage in div has no samples");
    dir.perfsieve("annotate main --dsos dvi")
        .fails(1)
        .says("no sample is in dvi; did you mean div?");
    dir.perfsieve("annotate main --time 0,0.001")
        .fails(1)
        .says("--time");
}

#[test]
fn a_missing_binary_is_named_with_its_build_id() {
    let dir = Scratch::new();
    dir.copy_program("div", "gone");
    dir.record_with(RECORDERS[0], "-N -e cpu-clock -- ./gone 5000000");
    let json = dir.perfsieve("annotate main --json").ok().json();
    fs::remove_file(dir.path("gone")).unwrap();
    let id = json["symbols"][0]["build_id"].as_str().unwrap();
    dir.perfsieve("annotate main")
        .fails(1)
        .says("/gone")
        .says(id);
}
