//! Names for code that is in no file, and for files that changed after the recording.

use std::fs;

use perfsieve_tests::{RECORDERS, Scratch};

/// A recording of `./copy spin`.
fn recorded_copy(recorder: &str, flags: &str) -> Scratch {
    let dir = Scratch::new();
    dir.copy_program("stacks", "copy");
    dir.record_with(recorder, &format!("{flags} -e cpu-clock -- ./copy spin"));
    dir
}

fn recorded_build_id(dir: &Scratch) -> String {
    let list = dir.perf("buildid-list").ok().stdout;
    let line = list.lines().find(|line| line.ends_with("/copy"));
    line.unwrap_or_else(|| panic!("no copy in {list}"))[..40].into()
}

#[test]
fn the_kernel_and_the_vdso_have_symbols_with_or_without_a_cache() {
    for (recorder, flags) in RECORDERS.into_iter().flat_map(|r| [(r, ""), (r, "-N")]) {
        let dir = Scratch::new();
        let work = "sh -c 'stacks clock; stacks kernel'";
        dir.record_with(recorder, &format!("{flags} -e cpu-clock -- {work}"));
        let rows = dir.profile("").rows();
        for (dso, part) in [("[vdso]", "clock_getres"), ("[kernel.kallsyms]", "sys")] {
            let mut names = rows.iter().filter(|row| row["dso"] == dso);
            let named = names.any(|row| row["symbol"].as_str().unwrap().contains(part));
            assert!(named, "no {part} in {dso} of {recorder} {flags}: {rows:?}");
        }
    }
}

#[test]
fn generated_code_is_named_by_its_map_and_stays_text() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(recorder, "-e cpu-clock -- stacks jit");
        dir.perfsieve("report").ok().says(".map is missing");
        dir.sh("mkdir -p root/tmp && mv perf-*.map root/tmp").ok();
        let name = r"LazyCompile:*count <down>\x1b[2J";
        let rows = dir.profile("--symfs root").is_mostly(name).rows();
        let row = rows.iter().find(|row| row["symbol"] == name).unwrap();
        assert!(row["dso"].as_str().unwrap().starts_with("[JIT] tid "));
    }
}

#[test]
fn a_deleted_binary_is_read_from_the_cache_by_us_and_by_perf() {
    for recorder in RECORDERS {
        let dir = recorded_copy(recorder, "");
        fs::remove_file(dir.path("copy")).unwrap();
        dir.profile("").is_mostly("inner");
        dir.perf("report --stdio").ok().prints("[.] inner");
    }
}

#[test]
fn a_missing_binary_is_named_with_its_build_id_and_found_under_symfs() {
    for recorder in RECORDERS {
        let dir = recorded_copy(recorder, "-N");
        let id = recorded_build_id(&dir);
        dir.sh("mkdir -p root$PWD && mv copy root$PWD").ok();
        let report = dir.perfsieve("report").ok();
        let report = report.says(&format!("/copy (build id {id}) is missing"));
        assert!(!report.stdout.contains("inner"), "{report}");
        dir.profile("--symfs root").is_mostly("inner");
    }
}

#[test]
fn a_rebuilt_binary_is_reported_and_never_misattributed() {
    for recorder in RECORDERS {
        let dir = recorded_copy(recorder, "-N");
        let id = recorded_build_id(&dir);
        dir.copy_program("stacks_nofp", "copy");
        let profile = dir.profile("--dsos copy");
        let rows = profile.rows();
        let unnamed = |row: &serde_json::Value| row["symbol"].as_str().unwrap().starts_with("0x");
        assert!(!rows.is_empty() && rows.iter().all(unnamed), "{rows:?}");
        profile
            .0
            .says(&format!("/copy (build id {id}) was rebuilt"));
    }
}
