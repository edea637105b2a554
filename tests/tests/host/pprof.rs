//! `export --format pprof`, read by `go tool pprof`.

use std::collections::BTreeMap;

use perfsieve_tests::{CALL, RECORDERS, Scratch, program};

/// Each named function's own period, and that with its children, in one of `report`'s tables.
fn reported(dir: &Scratch, table: usize) -> BTreeMap<String, (u64, u64)> {
    let report = dir.profile("-s sym -g none --no-inline").0.json();
    let mut functions = BTreeMap::<String, (u64, u64)>::new();
    for row in report["tables"][table]["rows"].as_array().unwrap() {
        let name = row["symbol"].as_str().unwrap();
        if !name.starts_with('0') {
            let (own, children) = functions.entry(name.into()).or_default();
            *own += row["period"][0].as_u64().unwrap();
            *children += row["children_period"][0].as_u64().unwrap();
        }
    }
    functions
}

/// pprof names code that has no symbol after its file, or `<unknown>`.
fn named(dir: &Scratch, args: &str) -> BTreeMap<String, (u64, u64)> {
    let mut top = dir.pprof_top(&format!("-noinlines {args}"));
    top.retain(|name, _| !name.starts_with(['[', '<']));
    top
}

#[test]
fn the_top_functions_are_those_of_report() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(recorder, "-g -e cpu-clock:u -- stacks spin");
        dir.perfsieve("export --format pprof -o out.pb.gz").ok();
        dir.command("gzip --test out.pb.gz").ok();
        let top = named(&dir, "out.pb.gz");
        assert!(top.contains_key("inner"), "{top:?}");
        assert_eq!(top, reported(&dir, 0));
        dir.pprof("-raw out.pb.gz")
            .ok()
            .prints("PeriodType: cpu nanoseconds\nPeriod: 250000\n")
            .prints("samples/count cpu/nanoseconds[dflt]");
        let counted = dir.pprof_top("-sample_index=samples out.pb.gz");
        let samples: u64 = counted.values().map(|&(flat, _)| flat).sum();
        assert_eq!(samples, dir.samples("perf.data"));
    }
}

#[test]
fn it_has_mappings_lines_inlined_calls_and_labels() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], &format!("-g -e {CALL} -- inlined_call"));
    dir.perfsieve("export --format pprof -o out.pb.gz").ok();
    let notes = dir.command("readelf -n").arg(program("inlined_call")).ok();
    let id = notes.stdout.split("Build ID: ").nth(1).unwrap();
    let id = id.lines().next().unwrap();
    let pid = dir.events("perf.data")[0].json["pid"].clone();
    let raw = dir.pprof("-raw out.pb.gz").ok();
    raw.prints(&format!("inlined_call {id} [FN][FL][LN][IN]"))
        .prints("comm:[inlined_call]")
        .prints(&format!("pid:[{pid}] tid:[{pid}]"));

    let source = include_str!("../../workloads/host/inlined_call.c");
    let line = |text| source.lines().position(|it| it.contains(text)).unwrap() + 1;
    let lines = dir.pprof_top("-lines out.pb.gz");
    let has = |lines: &BTreeMap<String, (u64, u64)>, function: &str, place: String| {
        let mut rows = lines.iter();
        rows.any(|(row, &(_, all))| row.starts_with(function) && row.ends_with(&place) && all == 7)
    };
    let (call, inlined) = (line("// The call."), line("// The inlined call."));
    assert!(
        has(&lines, "inlined ", format!(".c:{call} (inline)")),
        "{lines:?}"
    );
    assert!(
        has(&lines, "outer_of_inlined ", format!(".c:{inlined}")),
        "{lines:?}"
    );

    // With the mapping, pprof finds the same instruction in the file.
    let code = dir.pprof("-disasm=outer_of_inlined out.pb.gz").ok();
    let mut charged = code.stdout.lines().filter(|line| line.contains(" 7 "));
    assert!(charged.any(|it| it.contains(": CALL ")), "{code}");

    dir.perfsieve("export --format pprof --no-inline --labels cpu -o plain.pb.gz")
        .ok();
    let plain = dir.pprof("-raw plain.pb.gz").ok().prints("cpu:[");
    assert!(!plain.stdout.contains(" inlined /") && !plain.stdout.contains("comm:"));
    dir.perfsieve("export --format pprof --labels sym -o plain.pb.gz")
        .fails(2)
        .says("symbol is no label");
}

#[test]
fn off_cpu_time_is_in_nanoseconds_beside_cpu_time() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], "-e cpu-clock -g --off-cpu -- blocks long 50");
    dir.perfsieve("export --format pprof -o out.pb.gz").ok();
    dir.pprof("-raw out.pb.gz")
        .ok()
        .prints("off_cpu_samples/count off_cpu/nanoseconds");
    let events = dir.events("perf.data");
    let spans = events.iter().filter(|event| event.name == "span:offcpu");
    let blocked = spans.filter(|span| span.json["stack"].to_string().contains("block_long"));
    let time: u64 = blocked
        .map(|span| span.fields["duration"].as_u64().unwrap())
        .sum();
    let top = named(&dir, "-sample_index=off_cpu out.pb.gz");
    assert_eq!(top["block_long"].1, time);
}

#[test]
fn more_stacks_than_are_held_at_once_add_up_from_a_file_and_a_pipe() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], &format!("-g -m 16M -e {CALL} -- paths 20000"));
    dir.perfsieve("export --format pprof -o out.pb.gz").ok();
    let top = named(&dir, "out.pb.gz");
    assert_eq!(top["main"].1, 20_000);
    assert_eq!(top, reported(&dir, 0));
    dir.sh(&format!(
        "perfsieve record -g -e {CALL} -o - -- paths 9 | perfsieve export --format pprof -o p.gz"
    ))
    .ok();
    assert_eq!(named(&dir, "p.gz")["main"].1, 9);
}
