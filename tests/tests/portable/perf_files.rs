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
        ("mkdir none; perfsieve evlist -i none", "no recording in it"),
        ("cat perf.data | perfsieve evlist", "name the file with -i"),
    ];
    for (line, message) in refusals {
        dir.sh(line).fails(1).says(message);
    }
    dir.perf("stat record -e task-clock -o stat.data -- true")
        .ok();
    dir.perfsieve("evlist -i stat.data").ok().says("perf stat");
}

#[test]
fn a_directory_of_threads_gives_the_samples_that_perf_finds() {
    for flags in ["--threads", "--threads -z", "--threads=package"] {
        let dir = Scratch::new();
        let workload = "workload calls 3000 --threads 2 --children 2";
        dir.perf(&format!(
            "{RECORD} {flags} -m 256 -e {CALL} -o threads -- {workload}"
        ))
        .ok();
        let script = "script -F comm,tid,time --ns -i threads";
        let (ours, theirs) = (dir.perfsieve(script).ok(), dir.perf(script).ok());
        assert_eq!(ours.stderr, "");
        let (mut ours, mut theirs) = (words(&ours.stdout), words(&theirs.stdout));
        assert_eq!(ours.len(), 3000, "{flags}");
        assert!(
            dir.events("threads")
                .is_sorted_by_key(|event| event.time_ns)
        );
        // Samples of one time in two files have no order.
        ours.sort();
        theirs.sort();
        assert_eq!(ours, theirs, "{flags}");

        dir.perfsieve("script -i threads/data")
            .ok()
            .says("name their directory");
        dir.sh("printf x >> threads/data.0").ok();
        dir.perfsieve(script).ok().says("data.0 is truncated");
    }
}

#[test]
fn events_whose_names_are_lost_keep_their_modifiers_as_in_perf() {
    let dir = Scratch::new();
    let events = "page-faults,page-faults:u,page-faults:k,page-faults:uG,cs:G,cs:HG";
    dir.perf(&format!("{RECORD} -e {events} -o perf.data -- true"))
        .ok();
    let mut bytes = std::fs::read(dir.path("perf.data")).unwrap();
    // The header's bits of features, which hold the names.
    bytes[72..104].fill(0);
    dir.write("nameless", bytes);
    let ours = dir
        .perfsieve("evlist -i nameless")
        .ok()
        .prints("page-faults:k\n");
    assert_eq!(ours.stdout, dir.perf("evlist -i nameless").ok().stdout);
}

/// simpleperf keeps the formats inside their record, which has had two kinds and may be split.
#[test]
fn the_tracepoints_of_simpleperf_have_their_fields() {
    let record = |kind: u32, body: &[u8]| {
        let len = 8 + body.len() as u16;
        [&kind.to_le_bytes()[..], &[0, 0], &len.to_le_bytes(), body].concat()
    };
    let dir = Scratch::new();
    let original = std::fs::read(fixture("perfsieve-0.1.0/usdt.data")).unwrap();
    let word = |at: usize| u64::from_le_bytes(*original[at..].first_chunk().unwrap()) as usize;
    let section = |at: usize| &original[word(at)..][..word(at + 8)];
    // The tracing data is the first feature.
    let formats = section(word(40) + word(48));
    let body = [&(formats.len() as u32).to_le_bytes(), formats].concat();
    let whole = record(32777, &body);
    let pieces = whole.chunks(1000).flat_map(|piece| record(32772, piece));
    let split = pieces.chain(record(32773, &[])).collect();
    let config = word(word(24) + 8);
    let meta_info = format!("clockid\0perf\0event_type_info\0sdt_demo:tick,2,{config}\0");
    for records in [record(66, &body), whole, split] {
        let mut bytes = [&original[..word(40)], &records, section(40)].concat();
        let (table, data_len) = (bytes.len(), bytes.len() - word(40));
        bytes[48..56].copy_from_slice(&data_len.to_le_bytes());
        // The only feature is number 129, `META_INFO`.
        bytes[72..104].fill(0);
        bytes[72 + 129 / 8] = 1 << (129 % 8);
        bytes.extend(
            [table + 16, meta_info.len()]
                .iter()
                .flat_map(|word| word.to_le_bytes()),
        );
        bytes.extend(meta_info.bytes());
        dir.write("perf.data", bytes);
        assert_eq!(
            dir.perfsieve("script -F event,trace")
                .ok()
                .prints(r#"arg1=19 arg2="odd""#)
                .stderr,
            ""
        );
        assert_eq!(dir.event_counts(), "sdt_demo:tick=20");
        dir.perfsieve("evlist").ok().prints("sdt_demo:tick");
    }
}
