//! Files that stock perf wrote, read by perfsieve.

use perfsieve_tests::{CALL, Scratch, fixture};

const RECORD: &str = "record -q -B -N --no-bpf-event";
const GROUP: &str = "{cpu-clock/period=500000/,page-faults}:S";
const FIELDS: &str = "-F comm,tid,time,period,event,ip --ns";

/// Lines without their padding, which the tests of `script` cover.
fn words(text: &str) -> Vec<Vec<&str>> {
    let lines = text.lines().map(|line| line.split_whitespace().collect());
    lines.filter(|line: &Vec<_>| !line.is_empty()).collect()
}

#[test]
fn evlist_prints_what_perf_prints() {
    let dir = Scratch::new();
    let events = format!("{GROUP},{CALL},mem:0x1000/8:w,named{{task-clock,cs:u}}");
    dir.perf(&format!(
        "{RECORD} -o perf.data -k mono --call-graph dwarf -e '{events}' -- true"
    ))
    .ok();
    for flag in ["", "-v", "-g", "-F", "--trace-fields"] {
        let theirs = dir.perf(&format!("evlist {flag}")).ok().stdout;
        let ours = dir.perfsieve(&format!("evlist {flag}")).ok().stdout;
        assert_eq!(ours.replace("'perfsieve ", "'perf "), theirs);
    }
    dir.perfsieve("evlist -g -v").fails(2);
}

#[test]
fn files_and_pipes_give_the_samples_that_perf_finds() {
    let dir = Scratch::new();
    for output in ["-o perf.data", "-z -o perf.data", "-o - > perf.data"] {
        let events = format!("-e '{GROUP}' -e cpu-clock/period=700000,call-graph=fp/");
        dir.sh(&format!(
            "perf {RECORD} {events} {output} -- workload spin 30"
        ))
        .ok();
        let theirs = dir.perf(&format!("script -G {FIELDS}")).ok().stdout;
        let ours = dir.perfsieve(&format!("script -G {FIELDS}")).ok().stdout;
        assert!(words(&theirs).len() > 3, "{theirs}");
        assert_eq!(words(&ours), words(&theirs), "{output}");
    }
}

#[test]
fn the_files_of_a_newer_perf_read_as_it_reads_them() {
    let dir = Scratch::new();
    for name in ["perf-6.3/compressed", "perf-6.3/pipe"] {
        let theirs = std::fs::read_to_string(fixture(&format!("{name}.txt"))).unwrap();
        let script = dir.perfsieve(&format!("script -G {FIELDS} -i"));
        let ours = script.arg(fixture(&format!("{name}.data"))).ok();
        assert_eq!(words(&ours.stdout), words(&theirs), "{name}");
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let dir = Scratch::new();
    dir.write("empty", "");
    dir.write("text", "neither a header nor records");
    dir.perf(&format!("{RECORD} -e cpu-clock -o perf.data -- true"))
        .ok();
    let refusals = [
        ("perfsieve evlist -i absent", "cannot read absent"),
        ("perfsieve evlist -i empty", "it is empty"),
        ("perfsieve evlist -i text", "not a perf.data"),
        ("perfsieve evlist -i .", "it is a directory"),
        ("cat perf.data | perfsieve evlist", "name the file with -i"),
    ];
    for (line, message) in refusals {
        dir.sh(line).fails(1).says(message);
    }
    dir.perf("stat record -e task-clock -o stat.data -- true")
        .ok();
    dir.perfsieve("evlist -i stat.data").ok().says("perf stat");
}
