//! `export --format folded`, and what all formats refuse.

use perfsieve_tests::{Output, RECORDERS, Scratch};

/// The sum of the weights of the stacks that end with `tail`.
fn weight(folded: &Output, tail: &str) -> u64 {
    let lines = folded
        .stdout
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap());
    let stacks = lines.filter(|(stack, _)| stack.ends_with(tail));
    stacks
        .map(|(_, weight)| weight.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn folded_stacks_add_up_to_the_samples_that_perf_reads() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(recorder, "-g -e cpu-clock -- stacks spin");
        let script = dir.perf("script -G -F period,ip,sym").ok();
        let inner = script
            .stdout
            .lines()
            .filter(|line| line.ends_with(" inner"));
        let periods: Vec<u64> = inner
            .map(|line| line.split_whitespace().next().unwrap().parse().unwrap())
            .collect();

        let folded = dir
            .perfsieve("export --format folded")
            .ok()
            .prints("stacks;");
        assert_eq!(weight(&folded, ";inner"), periods.iter().sum::<u64>());
        assert!(weight(&folded, ";main;outer;inner") > 0, "{folded}");
        let counted = dir
            .perfsieve("export --format folded --weight samples")
            .ok();
        assert_eq!(weight(&counted, ";inner"), periods.len() as u64);
        assert_eq!(weight(&counted, ""), script.stdout.lines().count() as u64);
    }
}

#[test]
fn folded_stacks_are_of_one_event() {
    let dir = Scratch::new();
    dir.record_with(
        RECORDERS[0],
        "-g -e cpu-clock,page-faults/period=1/ -- stacks spin",
    );
    let first = dir
        .perfsieve("export --format folded")
        .ok()
        .says("of cpu-clock, the first of 2 events");
    let faults = dir
        .perfsieve("export --format folded -e page-faults/period=1/")
        .ok();
    assert!(
        weight(&faults, "") < 1000 && weight(&first, "") > 1_000_000,
        "{faults}"
    );
    dir.perfsieve("export --format folded -e cpu-clock -e page-faults/period=1/")
        .fails(2)
        .says("one event");
    dir.perfsieve("export --format folded -e cpu-clok")
        .fails(1)
        .says("did you mean cpu-clock?");
}

#[test]
fn a_bad_destination_is_named_and_the_recording_is_spared() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], "-g -e cpu-clock -- stacks spin");
    for format in ["folded", "flamegraph", "pprof", "timeline"] {
        let export = |to: &str| dir.perfsieve(&format!("export --format {format} -o {to}"));
        export("perf.data")
            .fails(1)
            .says("perf.data is a recording");
        export("nowhere/out")
            .fails(1)
            .says("cannot create nowhere/out");
        export("/dev/full").fails(1).says("cannot write /dev/full");
        export("out").ok();
        assert_eq!(
            export("-").ok().bytes,
            std::fs::read(dir.path("out")).unwrap()
        );
    }
}
