//! Symbols from each linker, language and kind of debug file, and of a real program.

use perfsieve_tests::{CALL, RECORDERS, Scratch, program, wait_until};

#[test]
fn percentages_equal_perfs_on_python() {
    let work =
        "import json, re\nfor i in range(8000): re.split(',', json.dumps([i, {'a': i / 3}]))";
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.write("work.py", work);
        dir.record_with(recorder, "-e cpu-clock -- /usr/bin/python3.11 work.py");
        assert!(dir.profile("").share("symbol", "_PyEval_EvalFrameDefault") > 1.0);
        dir.assert_report_equals_perfs("");
    }
}

/// A sample falls there only once in a few hundred recordings, so this moves some there.
#[test]
fn percentages_equal_perfs_with_samples_all_over_the_plt() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], "-N -e cpu-clock:u -- div");
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let layout = dir.command("objdump -ht").arg(program("div")).ok().stdout;
    let line_with = |word| {
        let mut lines = layout
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()));
        lines.find(|words| words.contains(&word)).unwrap()
    };
    let (plt, main) = (line_with(".plt"), hex(line_with("main")[0]));
    let (size, start) = (hex(plt[2]), hex(plt[3]));

    let mut file = std::fs::read(dir.path("perf.data")).unwrap();
    let events = dir.events("perf.data");
    let leaves = events.iter().map(|event| &event.json["stack"][0]);
    let mut in_main = leaves.filter(|leaf| leaf["symbol"] == "main");
    for address in (start..start + size).step_by(4) {
        let leaf = in_main.next().unwrap();
        let ip = hex(leaf["ip"].as_str().unwrap());
        let moved = ip - leaf["offset"].as_u64().unwrap() - main + address;
        let mut words = file.chunks_exact_mut(8);
        let word = words.find(|word| **word == ip.to_le_bytes()).unwrap();
        word.copy_from_slice(&moved.to_le_bytes());
    }
    dir.write("perf.data", file);
    dir.perfsieve("report")
        .ok()
        .prints("printf@plt")
        .prints(&format!("{start:x}"));
    dir.assert_report_equals_perfs("");
}

#[test]
fn every_linkers_programs_libraries_and_stubs_are_named() {
    for layout in ["bfd", "gold", "mold", "fixed"] {
        let dir = Scratch::new();
        dir.record_with(
            RECORDERS[0],
            &format!("-N -e cpu-clock:u,page-faults/period=1/u -- linked_{layout}"),
        );
        let profile = dir.profile("");
        let shares = ["main", "in_library"].map(|f| profile.share("symbol", f));
        let all_hit = shares.iter().all(|&share| share > 0.0);
        assert!(
            all_hit && shares.iter().sum::<f64>() > 90.0,
            "{}",
            profile.0
        );
        let faults = dir.perfsieve("script -F event,ip,sym").ok();
        let in_stub =
            |line: &str| line.contains("page-faults") && line.ends_with(" in_library@plt");
        assert!(faults.stdout.lines().any(in_stub), "{faults}");
    }
}

#[test]
fn cpp_names_are_demangled() {
    let source = "#include <time.h>
        namespace shapes { template <class T> struct Box {
            __attribute__((noipa)) void spin(long n) { for (volatile T i = 0; i < n;) i = i + 1; }
        }; }
        int main() { while (clock() < CLOCKS_PER_SEC / 10) shapes::Box<long>().spin(1000000); }";
    let dir = Scratch::new();
    dir.write("box.cc", source);
    dir.command("g++ -O1 -o box box.cc").ok();
    dir.record_with(RECORDERS[0], "-N -e cpu-clock:u -- ./box");
    dir.profile("").is_mostly("shapes::Box<long>::spin");
    dir.profile("--no-demangle")
        .is_mostly("_ZN6shapes3BoxIlE4spinEl");
}

#[test]
fn rust_names_are_demangled() {
    let dir = Scratch::new();
    let args = format!("-N --call-graph dwarf,32768 -e {CALL} -- workload calls 1");
    dir.record_with(RECORDERS[0], &args);
    dir.profile("-s symbol").has_stack("workload::main");
}

/// A recording of `./bare`, whose symbols and DWARF are in `hidden`.
fn stripped(strip: &str) -> Scratch {
    let dir = Scratch::new();
    let stacks = program("stacks");
    let split = format!(
        "cp {} bare; {strip}; mv bare.debug hidden",
        stacks.display()
    );
    dir.sh(&split).ok();
    dir.record_with(RECORDERS[0], "-N -g -e cpu-clock:u -- ./bare spin");
    assert_eq!(dir.profile("").share("symbol", "inner"), 0.0);
    dir
}

#[test]
fn a_compressed_debug_file_is_found_by_build_id() {
    let dir =
        stripped("objcopy --only-keep-debug --compress-debug-sections bare bare.debug; strip bare");
    let place = r"id=$(perf buildid-list -i bare); ids=root/usr/lib/debug/.build-id/${id%${id#??}}
        mkdir -p $ids root$PWD; cp bare root$PWD; mv hidden $ids/${id#??}.debug";
    dir.sh(place).ok();
    let profile = dir.profile("--symfs root --inline").is_mostly("inner");
    profile.has_stack("outer;inner;tally (inlined)");
}

#[test]
fn a_debug_link_is_followed_if_its_checksum_matches() {
    let dir = stripped(
        "objcopy -R .note.gnu.build-id bare; objcopy --only-keep-debug bare bare.debug
         objcopy --strip-all --add-gnu-debuglink=bare.debug bare",
    );
    dir.sh("mkdir -p .debug; cp hidden .debug/bare.debug").ok();
    dir.profile("").is_mostly("inner");
    dir.sh("echo >> .debug/bare.debug").ok();
    assert_eq!(dir.profile("").share("symbol", "inner"), 0.0);
}

#[test]
fn split_and_shared_dwarf_give_inlined_calls() {
    for build in [
        "gcc -O1 -g -gsplit-dwarf -o built stacks.c",
        "gcc -O1 -g -o built stacks.c; cp built twin; dwz -m shared.debug built twin",
    ] {
        let dir = Scratch::new();
        dir.write("stacks.c", include_str!("../../workloads/stacks.c"));
        dir.sh(build).ok();
        dir.record_with(RECORDERS[0], "-N -g -e cpu-clock:u -- ./built spin");
        dir.profile("--inline").has_stack("inner;tally (inlined)");
    }
}

#[test]
fn a_debug_file_is_reached_through_the_targets_root_and_kept() {
    let dir = Scratch::new();
    let split =
        "mkdir src mnt; cp \"$1\" src/bare; cd src; objcopy --only-keep-debug bare bare.debug
        objcopy --strip-all --add-gnu-debuglink=bare.debug bare";
    dir.sh(split).arg("sh").arg(program("div")).ok();
    dir.write(
        "run",
        "mount -t tmpfs none mnt; cp src/* mnt; exec mnt/bare 999999999999",
    );
    // Its root can be reached only while it runs.
    let mut recorder = dir.recorder("record -e cpu-clock:u -- unshare -m sh -e run");
    wait_until("the debug file to be kept", || {
        dir.command("find . -path */bare/*/debug")
            .run()
            .stdout
            .contains("bare")
    });
    let before = recorder.status().total().kept;
    wait_until("samples", || {
        recorder.status().total().kept > 2 * before + 100
    });
    recorder.stop();
    assert!(dir.profile("").share("symbol", "main") > 1.0);
}
