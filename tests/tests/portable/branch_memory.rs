//! Branch stacks, LBR call stacks and memory accesses, in `record` and in the readers.

use perfsieve_tests::{CALL, CRAFTED_SYMBOLS, Output, Scratch};
use serde_json::json;

const MISPREDICTED: u64 = 1;
const PREDICTED: u64 = 2;
/// Loads that hit L1, and remote RAM after a miss in the TLB. The second is locked.
const L1_HIT: u64 = 0x102_6810_0142;
const REMOTE_RAM: u64 = 0x13a_9280_0042;

fn read(dir: &Scratch, args: &str) -> Output {
    dir.perfsieve(&format!("{args} {CRAFTED_SYMBOLS}")).ok()
}

/// The lines that are not comments, with single spaces between their words.
fn rows(output: &Output) -> Vec<String> {
    let lines = output.stdout.lines().filter(|line| !line.starts_with('#'));
    let rows = lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    rows.filter(|row| !row.is_empty()).collect()
}

fn with_branches() -> Scratch {
    let dir = Scratch::new();
    let call = |flags| [0x50_0110, 0x50_0200, flags];
    let return_of_9_cycles = PREDICTED | 9 << 4 | 6 << 20;
    let in_kernel = [
        0xffff_ffff_8100_0208,
        0xffff_ffff_8100_0110,
        return_of_9_cycles,
    ];
    let aborted = [0x40_0020, 0x123, 0b1100];
    let first = [call(MISPREDICTED), in_kernel];
    let second = [call(PREDICTED), call(MISPREDICTED), aborted];
    dir.craft_branches("perf.data", &[&first, &[], &second]);
    dir
}

#[test]
fn script_prints_branch_stacks() {
    let dir = with_branches();
    assert_eq!(
        read(&dir, "script -F brstack").stdout,
        " 0x500110/0x500200/M/-/-/0//-  0xffffffff81000208/0xffffffff81000110/P/-/-/9/RET/- \n\n \
         0x500110/0x500200/P/-/-/0//-  0x500110/0x500200/M/-/-/0//-  0x400020/0x123/-/X/A/0//- \n"
    );
    assert_eq!(
        rows(&read(&dir, "script -F brstacksym"))[0],
        "main+0x10/outer+0x0/M/-/-/0//- pick_task+0x8/schedule+0x10/P/-/-/9/RET/-"
    );
    read(&dir, "script -F brstack,dso").prints(" 0x400020 (/missing/app)/0x123 ([unknown])/-/X/A/");
    let plain = read(&dir, "script --json -F +brstack").json_lines();
    assert_eq!(plain[1]["brstack"], json!([]));
    assert_eq!(
        plain[2]["brstack"][2],
        json!({"from": {"ip": "0x400020"}, "to": {"ip": "0x123"}, "in_tx": true, "abort": true})
    );
    let named = &read(&dir, "script --json -F brstacksym").json_lines()[0]["brstack"][1];
    assert_eq!(
        json!([
            named["from"]["symbol"],
            named["to"]["offset"],
            named["mispredicted"],
            named["cycles"],
            named["type"]
        ]),
        json!(["pick_task", 16, false, 9, "RET"])
    );
}

#[test]
fn report_counts_branches_and_their_mispredictions() {
    let dir = with_branches();
    let report = read(&dir, "report -b -n")
        .prints("# Samples: 3 ")
        .prints("(approx.): 5\n");
    assert_eq!(
        rows(&report),
        [
            "60.00% 3 app [JIT] tid 7 [.] main [.] outer - (2 mispredicted)",
            "20.00% 1 app [kernel.kallsyms] [k] pick_task [k] schedule 9",
            "20.00% 1 app app [.] 0x0000000000000020 [.] 0x0000000000000123 -",
        ]
    );
    assert_eq!(
        rows(&read(&dir, "report -U -s addr_from,mispredict")),
        [
            "50.00% [.] main+0x10 Y (2 mispredicted)",
            "25.00% [.] main+0x10 N",
            "25.00% [k] pick_task+0x8 N",
        ]
    );
    let json = read(
        &dir,
        "report -b --json -S outer -s symbol_from,srcline_to,abort",
    )
    .json();
    assert_eq!(
        json["tables"][0]["rows"],
        json!([{
            "symbol_from": "main", "symbol_from_kernel": false, "srcline_to": "outer+0",
            "abort": ".", "mispredicted": 2, "percent": [60.0], "samples": [3], "period": [3],
        }])
    );
    assert_eq!(rows(&read(&dir, "report -n -s dso")), ["100.00% 3 app"]);
}

#[test]
fn lbr_call_stacks_are_in_every_view() {
    let dir = Scratch::new();
    dir.craft_lbr_stacks("perf.data");
    assert_eq!(
        rows(&read(&dir, "script -F ip,sym")).join(", "),
        "500330 inner, 500220 outer, 500110 main, \
         ffffffff81000104 schedule, 500340 inner, 500220 outer, 500110 main, \
         500104 main, \
         ffffffff81000104 schedule"
    );
    assert_eq!(
        rows(&read(&dir, "report -g none -s symbol -S main,outer")),
        ["75.00% 25.00% [.] main", "50.00% 0.00% [.] outer"]
    );
    read(&dir, "export --format folded").prints("app;main;outer;inner;schedule");
    read(&dir, "export --format timeline -o trace");
    let timeline = std::fs::read(dir.path("trace")).unwrap();
    assert!(String::from_utf8_lossy(&timeline).contains("outer"));
}

fn with_accesses() -> Scratch {
    let dir = Scratch::new();
    let accesses = [
        [0x60_0008, 7 << 48 | 3 << 32 | 10, L1_HIT],
        [0x70_0040, 79, REMOTE_RAM],
        [0x60_0010, 10, L1_HIT],
        [0xffff_ffff_8100_0208, 0, 0],
    ];
    dir.craft_accesses("perf.data", &accesses);
    dir
}

#[test]
fn script_prints_memory_accesses() {
    let dir = with_accesses();
    assert_eq!(
        rows(&read(
            &dir,
            "script -F addr,data_src,weight,ins_lat,retire_lat"
        ))[..2],
        [
            "600008 10268100142 |OP LOAD|LVL L1 hit|SNP None|TLB L1 or L2 hit|LCK No|BLK N/A 10 3 7",
            "700040 13a92800042 |OP LOAD|LVL Remote RAM hit|SNP HitM|TLB Walker miss|LCK Yes|BLK N/A 79 0 0",
        ]
    );
    let lines = read(&dir, "script --json -F addr,data_src,weight").json_lines();
    assert_eq!(
        json!([lines[1]["addr"], lines[1]["weight"], lines[1]["data_src"]]),
        json!([{"ip": "0x700040", "dso": "/missing/table.db"}, 79, {
            "raw": "0x13a92800042", "op": "LOAD", "mem": "Remote RAM hit", "snoop": "HitM",
            "tlb": "Walker miss", "locked": "Yes", "blocked": "N/A",
        }])
    );
    assert_eq!(lines[3]["addr"]["symbol"], "pick_task");
}

#[test]
fn report_weighs_memory_accesses() {
    let dir = with_accesses();
    let report = read(&dir, "report --mem-mode -n -s mem,dso_daddr,dcacheline");
    assert_eq!(
        rows(&report),
        [
            "79.00% 1 Remote RAM hit table.db 0x700040",
            "20.00% 2 L1 hit [heap] 0x600000",
            "1.00% 1 N/A [kernel.kallsyms] 0xffffffff81000200",
        ]
    );
    // Data has no symbols to miss.
    assert_eq!(report.prints("# Total weight : 100\n").stderr, "");
    assert_eq!(
        rows(&read(&dir, "report --mem-mode"))[3],
        "1.00% 0 N/A [.] 0x0000000000000010 app [k] pick_task+0x8 [kernel.kallsyms] N/A N/A No N/A 0 0"
    );
    assert_eq!(rows(&read(&dir, "report -s local_weight"))[0], "50.00% 10");
}

#[test]
fn a_damaged_branch_stack_is_skipped_with_a_warning() {
    let dir = with_branches();
    let mut file = std::fs::read(dir.path("perf.data")).unwrap();
    // The last sample ends in its count, its index, and four words for each of three branches.
    let count = file.len() - 8 * 14;
    file[count..count + 8].fill(0xff);
    dir.write("perf.data", file);
    let script = read(&dir, "script -F brstack");
    assert_eq!(script.says("warning").stdout.lines().count(), 2);
}

#[test]
fn page_faults_are_recorded_with_their_addresses() {
    let dir = Scratch::new();
    dir.perfsieve("record -N -d -W -T -c 1 -e page-faults --summary sum -- workload once")
        .ok();
    assert_eq!(dir.samples("perf.data"), dir.summary("sum").total().kept);
    let script = "script -F addr,weight";
    assert_eq!(
        dir.perfsieve(script).ok().stdout,
        dir.perf(script).ok().stdout
    );
    let report = dir.perfsieve("report --mem-mode -s dso_daddr").ok();
    assert_eq!(report.prints("[stack]").prints("workload").stderr, "");
}

#[test]
fn a_tracepoint_beside_them_is_printed_without_an_address() {
    let dir = Scratch::new();
    let events = format!("-e page-faults/period=1/ -e {CALL}");
    dir.perfsieve(&format!("record -N -d {events} -- workload calls 2"))
        .ok();
    let lines = dir.perfsieve("script --json -F +addr").ok().json_lines();
    let without = lines.iter().filter(|line| line.get("addr").is_none());
    assert_eq!(
        Vec::from_iter(without.map(|line| &line["event"])),
        [CALL; 2]
    );
    assert!(lines.len() > 2);
}

#[test]
fn a_probe_beside_them_has_each_hit_once() {
    let dir = Scratch::with_workload("usdt");
    dir.perfsieve("record -N -d -e page-faults -e usdt:demo:tick --summary sum -- ./usdt ticks 4")
        .ok();
    assert_eq!(dir.summary("sum").of("sdt_demo:tick").kept, 4);
}

#[test]
fn the_data_of_a_running_process_is_mapped_in_every_rotated_file() {
    for (flags, has_stack) in [("-d", true), ("-W", false)] {
        let dir = Scratch::new();
        let steps = dir.steps();
        let pid = steps.pid();
        let mut recorder = dir.recorder(&format!(
            "record -N {flags} -e page-faults --switch-output -p {pid}"
        ));
        recorder.ok("rotate");
        recorder.stop();
        let files = dir.recordings();
        assert!(files.len() > 1, "{files:?}");
        for file in files {
            let script = dir.perfsieve("script --show-mmap-events -i").arg(file).ok();
            assert_eq!(script.stdout.contains("[stack]"), has_stack, "{script}");
        }
    }
}

#[test]
fn what_cannot_be_had_is_explained() {
    let dir = Scratch::new();
    dir.perfsieve(&format!("record -d -e {CALL} -- workload once"))
        .ok()
        .says("apply to sampling events, not to tracepoints");
    let lbr_on_call = format!("record -o x --call-graph lbr -e {CALL} true");
    for (line, code, advice) in [
        ("report -b", 1, "no branch stacks; record with -b or -j"),
        ("report --mem-mode", 1, "record with -d and -W"),
        ("report --mem-mode -s cycles", 2, "use -b"),
        ("report -s symbol_form", 2, "did you mean symbol_from"),
        ("script -F brstack", 1, "recorded without `brstack`"),
        ("record -o x -j any_cal true", 2, "did you mean any_call"),
        ("record -o x -b -j u true", 2, "keep one"),
        (
            "record -o x -b -e cpu-clock true",
            1,
            "branch stacks need a hardware event",
        ),
        (
            "record -o x --call-graph lbr -e cpu-clock true",
            1,
            "use --call-graph dwarf",
        ),
        (&lbr_on_call, 1, "only a hardware event has LBR call stacks"),
    ] {
        dir.perfsieve(line).fails(code).says(advice);
    }
    dir.sysfs("intel-client");
    dir.perfsieve("record --dry-run --sysfs intel-client -j any_call,u -e cycles")
        .ok()
        .prints("branches u,any_call");
    dir.perfsieve("report -s comm,mem")
        .ok()
        .says("no values for mem");
    dir.perfsieve("script --time 0,0.1")
        .ok()
        .says("no sample is within --time");
    dir.perfsieve("record -o x -e l1d.replacement:c1 true")
        .fails(1)
        .says("'c1' is no modifier");
}

#[test]
fn lbr_stacks_that_cannot_be_had_are_replaced_with_a_warning() {
    let dir = Scratch::new();
    dir.perfsieve("record -N --call-graph lbr -e page-faults:k -c 1 -- workload once")
        .ok()
        .says("page-faults:k takes stacks by frame pointers");
    dir.perfsieve("evlist -v").ok().prints("CALLCHAIN");
}
