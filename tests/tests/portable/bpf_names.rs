//! BPF programs are named by the recording itself, so that the names hold when they are gone.

use perfsieve_tests::{CALL, Scratch, Steps};

const ALLOCATION: &str = "kmem:kmalloc";

/// The workload's programs in the stacks of `file`, in order, on which perf must agree.
fn programs(dir: &Scratch, file: &str) -> Vec<String> {
    let args = format!("script -F ip,sym -i {file}");
    let [ours, theirs] = [dir.perfsieve(&args), dir.perf(&args)].map(|script| {
        let stdout = script.ok().stdout;
        let names = stdout.split_whitespace();
        let mut names = Vec::from_iter(names.filter(|n| n.contains("_grow_")).map(str::to_owned));
        names.dedup();
        names
    });
    assert_eq!(ours, theirs);
    let without_tag = |name: &String| name["bpf_prog_0123456789abcdef_".len()..].to_owned();
    ours.iter().map(without_tag).collect()
}

#[test]
fn programs_loaded_before_and_during_a_recording_are_named_in_every_file() {
    let dir = Scratch::new();
    let [mut loader, mut target] = [(); 2].map(|()| Steps::start(dir.command("bpf_filter")));
    let mut run = format!("run {}", loader.step("load 1"));
    target.step(&run);
    let mut recorder = dir.recorder(&format!("record -g -e {ALLOCATION} -p {}", target.pid()));
    target.step(&run);
    run = format!("run {}", loader.step("load 2"));
    target.step(&run);
    for _ in 0..3 {
        recorder.ok("rotate");
        target.step(&run);
    }
    recorder.stop();
    loader.finish();

    let files = dir.recordings();
    assert_eq!(files.len(), 4);
    assert_eq!(programs(&dir, &files[0]), ["grow_1", "grow_2"]);
    for file in &files[1..] {
        assert_eq!(programs(&dir, file), ["grow_2"]);
    }
}

#[test]
fn an_event_with_stacks_that_is_added_later_gets_the_names_too() {
    let dir = Scratch::new();
    let mut target = Steps::start(dir.command("bpf_filter"));
    let run = format!("run {}", target.step("load 1"));
    let mut recorder = dir.recorder(&format!("record -e {CALL} -p {}", target.pid()));
    recorder.ok(&format!("enable-event {ALLOCATION}/call-graph=fp/"));
    target.step(&run);
    recorder.stop();
    target.finish();
    assert_eq!(programs(&dir, "perf.data"), ["grow_1"]);
}
