//! `annotate` beside `perf annotate`, which needs objdump, and with source files.

use std::fs;
use std::os::unix::process::CommandExt;

use perfsieve_tests::{AnnotateListing, RECORDERS, Scratch, program};

/// Requires the same instructions at the same addresses, with the same figures.
#[track_caller]
fn assert_equals_perfs(dir: &Scratch, args: &str) {
    let theirs = AnnotateListing::parse(&dir.perf(&format!("annotate --stdio {args}")).ok());
    let ours = dir.listings(args);
    assert_eq!(ours.len(), theirs.len(), "{args}");
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert!(ours.hot().len() > 1, "{ours:?}");
        assert_eq!(ours.hot(), theirs.hot(), "{args}");
        assert!(
            ours.rows.keys().eq(theirs.rows.keys()),
            "{args}: the addresses differ"
        );
        if !ours.header.contains("samples), ") {
            assert_eq!(ours.header, theirs.header);
        }
    }
}

#[test]
fn figures_equal_perfs_on_the_division_loop() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(recorder, "-e cpu-clock,task-clock -- div 20000000");
        for args in [
            "",
            "--group",
            "--group -n",
            "--show-total-period",
            "--percent-type local-hits",
        ] {
            assert_equals_perfs(&dir, &format!("main {args}"));
        }
        dir.record_with(recorder, "-e {cpu-clock,task-clock}:S -- div 20000000");
        assert_equals_perfs(&dir, "main");
    }
}

#[test]
fn figures_equal_perfs_on_python() {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.write(
            "sum.py",
            "total = 0\nfor i in range(2_000_000): total += i * i % 7\n",
        );
        dir.record_with(
            recorder,
            "-e cpu-clock,task-clock -- /usr/bin/python3.11 sum.py",
        );
        assert_equals_perfs(&dir, "_PyEval_EvalFrameDefault --group");
    }
}

#[test]
fn source_is_interleaved_until_it_goes_missing() {
    let dir = Scratch::new();
    let source = include_str!("../../workloads/div.c");
    dir.write("div.c", source);
    dir.command("gcc -O1 -g div.c -o mine").ok();
    dir.record_with(RECORDERS[0], "-e cpu-clock -- ./mine 5000000");
    let statement = "sum += ~sum / divisor;";
    let number = 1 + source
        .lines()
        .position(|line| line.contains(statement))
        .unwrap();

    // No objdump or addr2line is on this path.
    let with = dir
        .program(program("perfsieve"))
        .args(["annotate", "main"])
        .env("PATH", dir.root())
        .ok();
    let (_, code) = with
        .stdout
        .split_once(&format!(": {number:<4} {statement}\n"))
        .unwrap();
    let mut code = code
        .lines()
        .take_while(|line| !line.trim_start().starts_with(':'));
    assert!(code.any(|line| line.contains("div ")), "{with}");

    let without = dir.perfsieve("annotate main --no-source").ok();
    assert!(!without.stdout.contains(statement), "{without}");
    fs::remove_file(dir.path("div.c")).unwrap();
    assert_eq!(dir.perfsieve("annotate main").ok().stdout, without.stdout);
}

#[test]
fn no_reader_needs_a_privilege() {
    const NOBODY: u32 = 65534;
    for recorder in RECORDERS {
        let dir = Scratch::new();
        // The build directory may be closed to other users.
        let programs = [program("perfsieve"), program("div")];
        dir.program("cp").args(programs).arg(".").ok();
        dir.record_with(recorder, "-N -g -e cpu-clock -- ./div 5000000");
        dir.command("chmod -R a+rX .").ok();
        for reader in ["script", "report", "annotate", "export --format folded"] {
            let command = dir.command(&format!("./perfsieve {reader}"));
            command
                .with(|c| c.uid(NOBODY).gid(NOBODY))
                .ok()
                .prints("main");
        }
    }
}
