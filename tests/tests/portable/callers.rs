//! Callers that frame pointers skip, or that only unusual CFI describes.

use perfsieve_tests::{CALL, RECORDERS, Scratch};

const FAULTS: &str = "-N -e page-faults/period=1/u";

/// The stacks that start in `function`, innermost first, as far as `main`.
fn stacks_from(dir: &Scratch, function: &str) -> Vec<String> {
    let events = dir.perfsieve("script --json --no-inline").ok().json_lines();
    let stacks = events.iter().filter_map(|event| {
        let frames = event["stack"].as_array()?.iter();
        let names = Vec::from_iter(frames.map(|frame| frame["symbol"].as_str().unwrap_or("?")));
        let end = names.iter().position(|&name| name == "main");
        (names.first() == Some(&function))
            .then(|| names[..end.map_or(names.len(), |at| at + 1)].join(" "))
    });
    stacks.collect()
}

#[test]
fn dwarf_follows_any_register_and_expression() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(
            recorder,
            &format!("{FAULTS} -m 8M --call-graph dwarf,32768 -- callers"),
        );
        let stacks = stacks_from(&dir, "leaf");
        let [.., plain, unusual, in_handler] = &stacks[..] else {
            panic!("{stacks:?}");
        };
        assert_eq!(plain, "leaf direct main");
        assert_eq!(unusual, "leaf by_memory by_register main");
        assert!(
            in_handler.starts_with("leaf by_memory by_register on_signal "),
            "{in_handler}"
        );
        assert!(in_handler.ends_with(" main"), "{in_handler}");
    }
}

/// Linux 6.12 adds the caller itself at a `push %rbp`, and it must still be there only once.
#[test]
fn a_probe_at_an_entry_shows_its_caller_once() {
    let dir = Scratch::new();
    dir.copy_program("callers", "app");
    let probes = "-e uprobe:./app:leaf -e uprobe:./app:recurse";
    dir.perfsieve(&format!("record -N -g {probes} -- ./app"))
        .ok();
    assert_eq!(stacks_from(&dir, "leaf")[0], "leaf direct main");
    let depths = (1..=4).map(|depth| "recurse ".repeat(depth) + "direct main");
    assert_eq!(stacks_from(&dir, "recurse"), Vec::from_iter(depths));

    for rule in [
        "-e uprobe:./app:leaf",
        "-e uprobe:./app:leaf --until uprobe:./app:after_call",
    ] {
        let summed = dir.perfsieve(&format!("aggregate --json {rule} --by stack -- ./app"));
        let summed = summed.ok().json().to_string();
        assert!(summed.contains(r#"["leaf","direct","main""#), "{summed}");
    }
}

#[cfg(target_arch = "aarch64")]
#[test]
fn a_leaf_on_arm64_shows_its_caller() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(recorder, &format!("{FAULTS} -g -- callers"));
        assert_eq!(stacks_from(&dir, "leaf")[0], "leaf direct main");
        assert_eq!(stacks_from(&dir, "after_call")[0], "after_call direct main");
        dir.samples("perf.data");
    }
}

#[test]
fn stacks_without_frame_pointers_get_a_warning() {
    const ADVICE: &str = "record with --call-graph auto";
    let dir = Scratch::new();
    let views = ["report", "export --format flamegraph -o -"];
    dir.record_with(RECORDERS[0], &format!("-N -g -e {CALL} -- frameless"));
    dir.perfsieve(views[0]).ok().says(ADVICE);
    dir.perfsieve(views[1]).ok().says(ADVICE).prints(ADVICE);
    for (flags, is_broken) in [("", true), ("--call-graph auto", false)] {
        let line = format!("aggregate -e {CALL} --by stack {flags} -- frameless");
        let output = dir.perfsieve(&line).ok();
        let warns = output.stderr.contains("use --call-graph auto");
        assert_eq!(warns, is_broken, "{output}");
    }
    for method in [
        "auto -- frameless",
        "dwarf -- frameless",
        "fp -- stacks calls",
    ] {
        dir.record_with(RECORDERS[0], &format!("-N -e {CALL} --call-graph {method}"));
        for view in views {
            let output = dir.perfsieve(view).ok();
            assert!(
                !(output.stderr + &output.stdout).contains(ADVICE),
                "{method}"
            );
        }
    }
}
