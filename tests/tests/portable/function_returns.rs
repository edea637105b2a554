//! Return probes and spans on functions, for every way in which a call can end.

use perfsieve_tests::{Scratch, ScriptEvent, wait_until};

const KINDS: [&str; 2] = ["uretprobe", "span:uprobe"];

fn rules(kind: &str, functions: &str) -> String {
    let events = functions
        .split(' ')
        .map(|f| format!("{kind}:./returns:{f}"));
    format!("-e {}", Vec::from_iter(events).join(","))
}

fn function(event: &ScriptEvent) -> &str {
    let (_, name) = event.name.split_once(':').unwrap();
    (name.trim_start_matches("returns_")).trim_end_matches("__return")
}

/// Each recorded call, as `function=retval`.
fn results(dir: &Scratch) -> String {
    let events = dir.events("perf.data");
    let shown = (events.iter()).map(|e| format!("{}={}", function(e), e.fields["retval"]));
    Vec::from_iter(shown).join(" ")
}

fn record(kind: &str, functions: &str, steps: &str) -> (Scratch, String) {
    let (dir, rules) = (Scratch::with_workload("returns"), rules(kind, functions));
    let line = format!("record {rules} -- ./returns {steps}");
    let stderr = dir.perfsieve(&line).ok().stderr;
    (dir, stderr)
}

#[test]
fn recursion_is_followed_a_thousand_deep() {
    let expected = Vec::from_iter((1..=1000).map(|depth| format!("recurse={depth}"))).join(" ");
    for kind in KINDS {
        let (dir, _) = record(kind, "recurse", "recurse 1000");
        assert_eq!(results(&dir), expected, "{kind}");
    }
}

#[test]
fn nested_spans_lie_within_each_other() {
    let (dir, _) = record("span:uprobe", "nest twice empty", "nest 5");
    let events = dir.events("perf.data");
    let names = Vec::from_iter(events.iter().map(function));
    assert_eq!(names, ["twice", "twice", "nest", "empty"]);
    assert!(results(&dir).contains("nest=22"));
    let duration = |index: usize| events[index].fields["duration"].as_u64().unwrap();
    assert!(duration(2) > duration(0) + duration(1));
    assert_eq!(events[2].fields["arg1"], 5);
}

#[test]
fn a_tail_call_ends_with_its_callee_and_has_its_result() {
    for kind in KINDS {
        let (dir, stderr) = record(kind, "tail_direct tail_if choose", "tails 4");
        assert_eq!(
            results(&dir),
            "tail_direct=28 tail_if=77 tail_if=8 \
             choose=5 choose=6 choose=7 choose=8 choose=9 choose=10",
            "{kind}"
        );
        assert!(!stderr.contains("return probe"), "{stderr}");
    }
}

#[test]
fn a_return_that_follows_a_tail_call_can_end_any_span() {
    let dir = Scratch::with_workload("returns");
    let rule = "-e uprobe:./returns:twice --until uretprobe:./returns:tail_direct";
    dir.perfsieve(&format!("record {rule} -- ./returns tails 4"))
        .ok();
    let mut events = dir.events("perf.data");
    events.retain(|event| event.fields["unfinished"] == 0);
    let arguments = Vec::from_iter(events.iter().map(|event| &event.fields["arg1"]));
    assert_eq!(arguments, [14]);
}

#[test]
fn unknown_code_gets_the_kernels_return_probe_and_a_warning() {
    for kind in KINDS {
        let (dir, stderr) = record(kind, "tail_alone tail_pointer sizeless", "unknown 3");
        let expected = "tail_alone=4 tail_pointer=55 tail_pointer=6 sizeless=88";
        assert_eq!(results(&dir), expected, "{kind}");
        assert!(stderr.contains("the kernel's return probe"), "{stderr}");
    }
}

#[test]
fn the_kernels_return_probe_stays_out_of_other_processes() {
    for kind in KINDS {
        let dir = Scratch::with_workload("returns");
        let mut target = dir.start_workload("returns", "nest 0");
        let mut other = dir.start_workload("returns", "nest 0");
        let rules = rules(kind, "forward") + " -e uprobe:./returns:forward";
        let recorder = dir.recorder(&format!("record {rules} -p {}", target.pid()));
        assert_eq!(other.step("hijacked 0"), "0", "{kind}");
        assert_eq!(target.step("hijacked 0"), "1", "{kind}");
        let later = dir.command("./returns hijacked 0").ok();
        assert_eq!(later.stdout, "0\n", "{kind}");
        recorder.stop();
        assert_eq!(dir.events("perf.data").len(), 2, "{kind}");
    }
}

#[test]
fn the_kernels_return_probe_is_refused_where_every_process_has_a_breakpoint() {
    let dir = Scratch::with_workload("returns");
    let target = dir.start_workload("returns", "nest 0");
    let rules = rules("uprobe", "sizeless");
    let mut recorder = dir.recorder(&format!("record {rules} -p {}", target.pid()));
    let reply = recorder.send("enable-event -u uretprobe:./returns:sizeless");
    assert!(reply.to_string().contains("remove that rule"), "{reply}");
    recorder.stop();
}

#[test]
fn the_kernels_return_probe_reaches_a_targets_child() {
    let dir = Scratch::with_workload("returns");
    let mut target = dir.start_workload("returns", "nest 0");
    let rules = rules("uretprobe", "forward");
    let mut recorder = dir.recorder(&format!("record {rules} -p {}", target.pid()));
    target.step("child 0");
    wait_until("the child's probe", || target.step("hijacked 0") == "1");
    // The probe is set before its program is attached, and no command is answered in between.
    recorder.status();
    target.step("hijacked 0");
    recorder.stop();
    let events = dir.events("perf.data");
    assert!(!events.is_empty());
    assert!(events.iter().all(|e| e.pid != i64::from(target.pid())));
}

#[test]
fn a_call_that_longjmp_leaves_is_no_event() {
    for kind in KINDS {
        let (dir, _) = record(kind, "jump_if", "jump 0");
        assert_eq!(results(&dir), "jump_if=42", "{kind}");
    }
}

#[test]
fn a_span_that_longjmp_has_left_is_not_unfinished() {
    let dir = Scratch::with_workload("returns");
    let mut target = dir.start_workload("returns", "nest 0");
    let (rules, pid) = (rules("span:uprobe", "jump_if"), target.pid());
    let recorder = dir.recorder(&format!("record {rules} -p {pid}"));
    target.step("leave 0");
    target.wait_until_asleep();
    recorder.stop();
    assert_eq!(results(&dir), "");
}

#[test]
fn a_child_returns_from_a_call_that_it_never_began() {
    let (dir, _) = record("span:uprobe", "split", "fork 0");
    assert_eq!(results(&dir), "split=1");
    let (dir, _) = record("uretprobe", "split", "fork 0");
    assert!(["split=1 split=2", "split=2 split=1"].contains(&&*results(&dir)));
}

#[test]
fn a_stuck_thread_is_an_unfinished_span_and_one_that_exited_is_none() {
    let dir = Scratch::with_workload("returns");
    let mut target = dir.start_workload("returns", "nest 0");
    let (rules, pid) = (rules("span:uprobe", "stay"), target.pid());
    let recorder = dir.recorder(&format!("record {rules} -p {pid}"));
    target.step("thread 0");
    target.step("thread 1");
    let threads = || std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    wait_until("the thread's exit", || threads().count() == 2);
    recorder.stop();
    let events = dir.events("perf.data");
    let shown = |e: &ScriptEvent| format!("{} {}", e.fields["arg1"], e.fields["unfinished"]);
    assert_eq!(Vec::from_iter(events.iter().map(shown)), ["0 1"]);
}

#[test]
fn a_call_under_way_at_the_start_has_a_return_and_no_span() {
    for (kind, expected) in KINDS.into_iter().zip(["await=9 await=9", "await=9"]) {
        let dir = Scratch::with_workload("returns");
        let mut target = dir.start_workload("returns", "await 0");
        let rules = rules(kind, "await");
        let recorder = dir.recorder(&format!("record {rules} -p {}", target.pid()));
        for line in ["", "await 0", ""] {
            target.step(line);
        }
        recorder.stop();
        assert_eq!(results(&dir), expected, "{kind}");
    }
}

#[test]
fn the_stack_of_a_call_has_its_caller() {
    for (kind, functions, steps, expected) in [
        ("span:uprobe", "tail_direct", "tails 1", "tail_direct step"),
        ("span:uprobe", "tail_alone", "unknown 1", "tail_alone step"),
        (
            "span:uprobe",
            "recurse",
            "recurse 2",
            "recurse recurse step",
        ),
        ("uretprobe", "tail_direct", "tails 1", "step take_steps"),
        ("uretprobe", "nest", "nest 1", "step take_steps"),
    ] {
        let (dir, rules) = (Scratch::with_workload("returns"), rules(kind, functions));
        dir.perfsieve(&format!("record -g {rules} -- ./returns {steps}"))
            .ok();
        let script = dir.perfsieve("script --no-inline -F ip,sym").ok().stdout;
        let frames = script.lines().filter_map(|l| l.split_whitespace().nth(1));
        let frames = Vec::from_iter(frames).join(" ");
        assert!(frames.starts_with(expected), "{kind}: {script}");
    }
}

#[test]
fn a_return_has_the_address_that_it_returns_to() {
    let (dir, _) = record("uretprobe", "return_address", "hijacked 0");
    let fields = &dir.events("perf.data")[0].fields;
    assert_eq!(fields["__probe_ip"], fields["retval"]);
}
