//! Python's frames under `--call-graph auto`. `cargo xtask test pythons` tries every version.

use std::path::Path;

use perfsieve_tests::python::{self, conda};
use perfsieve_tests::{CALL, Scratch, ScriptEvent, program, wait_until};
use serde_json::Value;

const DEBIAN: &str = "/usr/bin/python3.11";
/// The Python frames of a step that is `calls(N)`.
const CALLS: &str = "call calls <module> <module>";

fn record_step(step: &str) -> Vec<ScriptEvent> {
    Scratch::new().record_python_step(Path::new(DEBIAN), &format!("-e {CALL}"), step)
}

fn functions(events: &[ScriptEvent]) -> Vec<String> {
    events.iter().map(ScriptEvent::python_functions).collect()
}

#[test]
fn the_oldest_version_agrees_with_py_spy() {
    python::check_version(&conda("3.9"));
}

#[test]
fn the_newest_version_agrees_with_py_spy() {
    python::check_version(&conda("3.14"));
}

#[test]
fn debians_static_and_stripped_interpreter_agrees_with_py_spy() {
    python::check_version(Path::new(DEBIAN));
}

#[test]
fn a_shared_library_whose_variables_were_copied_is_read() {
    let python = program("embedded_python");
    let events = Scratch::new().record_python_step(&python, &format!("-e {CALL}"), "calls(1)");
    assert_eq!(functions(&events), [CALLS]);
}

#[test]
fn an_exception_thrown_through_generators_has_them_and_their_callers() {
    for python in [Path::new(DEBIAN), &conda("3.14")] {
        let events = Scratch::new().record_python_step(python, &format!("-e {CALL}"), "throw()");
        assert_eq!(
            functions(&events),
            ["call catch delegate delegate throw <module> <module>"]
        );
    }
}

#[test]
fn a_command_that_exits_at_once_has_names_in_a_file_and_in_trace() {
    let dir = Scratch::new();
    let script = "import os\ndef brief():\n os.getppid()\n os._exit(0)\nbrief()";
    let run = |command: &str| {
        let args = format!("{command} -e {CALL} --call-graph auto -- {DEBIAN} -S -c");
        dir.perfsieve(&args).arg(script).ok()
    };
    run("record -N");
    assert_eq!(
        functions(&dir.events_with_lines("perf.data")),
        ["brief <module>"]
    );
    // Stock perf reads on through the made-up addresses.
    dir.perf("script").ok().prints("Py_BytesMain");
    dir.perfsieve("export --format folded")
        .ok()
        .prints(";<module>;");
    run("trace").prints("brief");
}

#[test]
fn a_forked_child_has_names_and_shares_each_row_of_a_report() {
    let (dir, event) = (Scratch::new(), format!("-e {CALL}"));
    let events = dir.record_python_step(Path::new(DEBIAN), &event, "calls(1); in_child()");
    let in_child = "call calls in_child <module> <module>";
    assert_eq!(functions(&events), [CALLS, in_child]);
    assert_ne!(events[0].pid, events[1].pid);
    let report = dir.perfsieve("report -g none --sort dso,symbol").ok();
    for (name, rows) in [("calls", 1), ("<module>", 2)] {
        let found = report.stdout.lines().filter(|row| row.ends_with(name));
        let is_whole = |row: &&str| row.contains("100.00%") && row.contains("[python] ");
        assert_eq!(found.filter(is_whole).count(), rows, "{report}");
    }
}

#[test]
fn each_rotated_file_and_snapshot_has_the_names() {
    for (flags, command) in [("", "rotate"), ("--overwrite", "snapshot")] {
        let dir = Scratch::new();
        let mut steps = dir.python_steps(Path::new(DEBIAN));
        let args = format!(
            "record -e {CALL} --call-graph auto -N {flags} -p {}",
            steps.pid()
        );
        let mut recorder = dir.recorder(&args);
        for _ in 0..2 {
            steps.step("calls(1)");
            let reply = recorder.ok(command);
            let events = dir.events_with_lines(reply["path"].as_str().expect("a path"));
            assert_eq!(functions(&events).last().expect("a sample"), CALLS);
        }
    }
}

#[test]
fn spans_have_the_frames_at_their_end_or_those_saved_at_their_beginning() {
    let dir = Scratch::new();
    let python = Path::new(DEBIAN);
    let events = dir.record_python_step(python, "-e span:sys_getppid", "calls(1)");
    assert_eq!(functions(&events), [CALLS]);
    let until = format!("-e {CALL} --until syscalls:sys_enter_write");
    assert_eq!(
        functions(&dir.record_python_step(python, &until, "calls(1)")),
        [CALLS]
    );
}

#[test]
fn a_stack_key_has_the_frames() {
    let dir = Scratch::new();
    let script = "import os\ndef counted():\n os.getppid()\nfor _ in range(7): counted()";
    let args = format!("aggregate --json -e {CALL} --by stack --call-graph auto -- {DEBIAN} -S -c");
    let tables = dir.perfsieve(&args).arg(script).ok().json();
    let row = &tables["rules"][0]["rows"][0];
    let stack = row["keys"]["stack"].as_array().expect("a stack");
    assert!(stack.contains(&Value::from("counted")), "{tables}");
    assert_eq!(row["count"], 7);
}

#[test]
fn a_stack_that_is_too_deep_keeps_its_inner_frames_and_is_marked() {
    let events = record_step("recurse(250); recurse(900)");
    let whole = format!("call {}<module> <module>", "recurse ".repeat(251));
    assert_eq!(events[0].python_functions(), whole);
    let cut = events[1].python_frames();
    assert!(cut.len() > 256 && cut[1..].iter().all(|frame| frame.function == "recurse"));
    let last = events[1].stack().last().expect("a frame");
    assert!(
        last["symbol"]
            .as_str()
            .is_some_and(|name| name.contains("deep")),
        "{last}"
    );
}

#[test]
fn names_that_were_dropped_for_room_come_again() {
    let dir = Scratch::new();
    let mut steps = dir.python_steps(Path::new(DEBIAN));
    let flags = "-v --call-graph auto -N --overwrite --window 64K";
    let mut recorder = dir.recorder(&format!("record -e {CALL} {flags} -p {}", steps.pid()));
    wait_until("the names to fill their room", || {
        steps.step("calls(1); large_tables(30)");
        recorder.process.stderr().contains("collected anew")
    });
    // These push the large ones out of the window, and a snapshot empties the ring of code objects.
    steps.step("calls(500)");
    recorder.ok("snapshot");
    steps.step("calls(1)");
    recorder.stop().ok();
    let events = dir.events_with_lines("perf.data");
    assert_eq!(functions(&events).last().expect("a sample"), CALLS);
}

#[test]
fn a_long_function_has_its_last_line() {
    let events = record_step("long_function(500); long_function(9000)");
    let lines = events.iter().map(|event| event.python_frames()[0].line);
    assert_eq!(Vec::from_iter(lines), [501, 9001]);
}

#[test]
fn an_unknown_version_gives_native_stacks_and_one_warning() {
    python::is_refused(&program("future_python"), "Python 3.99");
}
