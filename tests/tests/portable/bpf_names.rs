//! BPF programs are named by the recording itself, so that the names hold when they are gone.

use std::collections::BTreeSet;
use std::fs;

use perfsieve_tests::{CALL, Scratch, Steps, wait_until};

const ALLOCATION: &str = "kmem:kmalloc";

/// The workload's programs in the stacks of `file`, in order, on which perf must agree.
fn programs(dir: &Scratch, file: &str) -> Vec<String> {
    let args = format!("script -F ip,sym -i {file}");
    // Where there is a /proc/kcore, perf would lay its maps over the programs that come later.
    let perf = dir.perf(&format!("{args} --kallsyms /dev/null"));
    let [ours, theirs] = [dir.perfsieve(&args), perf].map(|script| {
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

#[test]
fn programs_have_their_names_in_kallsyms_though_it_is_not_read() {
    let dir = Scratch::new();
    let target = dir.steps();
    let start = |flags| {
        let mut recorder = dir.recorder(&format!(
            "record -N -g -e {CALL} {flags} -p {}",
            target.pid()
        ));
        recorder.status();
        let io = fs::read_to_string(format!("/proc/{}/io", recorder.process.pid())).unwrap();
        let read: usize = io.split_whitespace().nth(1).unwrap().parse().unwrap();
        (recorder, read)
    };
    let listed = || {
        let text = fs::read_to_string("/proc/kallsyms").unwrap();
        let lines = text
            .lines()
            .filter(|line| line.contains(" bpf_prog_") && line.ends_with("[bpf]"));
        (BTreeSet::from_iter(lines.map(str::to_owned)), text.len())
    };
    // This one's programs have BTF and several functions.
    let (other, baseline) = start("--no-bpf-event -o other.data");
    let (before, size) = listed();
    let (recorder, read) = start("");
    // Another test may unload a program before the recording, and load it again after it.
    let (during, _) = listed();
    recorder.stop().ok();
    let (after, _) = listed();
    other.stop().ok();

    assert!(read < baseline + size / 2, "{read} against {baseline}");
    let file = String::from_utf8_lossy(&fs::read(dir.path("perf.data")).unwrap()).into_owned();
    let throughout = &(&before & &during) & &after;
    assert!(!throughout.is_empty());
    for line in &throughout {
        let name = line.split_whitespace().nth(2).unwrap();
        assert!(file.contains(&format!("{name}\0")), "{line}");
    }
}

#[test]
fn a_program_that_is_replaced_during_an_overflow_loses_its_name_to_the_next() {
    let dir = Scratch::new();
    dir.copy_program("family", "family");
    let mut flood = dir.start_workload("family", "sleepers 5");
    // The loader's records must go to the ring that overflows.
    let status = fs::read_to_string(format!("/proc/{}/status", flood.pid())).unwrap();
    let cpu = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let pinned = format!("taskset -c {} bpf_filter", cpu.unwrap().trim());
    let mut target = Steps::start(dir.command(&pinned));
    let mut run = format!("run {}", target.step("load 71"));
    let mut recorder = dir.recorder(&format!(
        "record -N -g -e {ALLOCATION} -m 256K -p {},{}",
        target.pid(),
        flood.pid()
    ));
    target.step(&run);
    recorder.ok("rotate");
    recorder.process.signal(libc::SIGSTOP);
    crate::scope::tasks::wait_for_state(recorder.process.pid(), 'T', true);
    flood.step("map 3000");
    flood.step("fork 5");
    flood.step("end-sleepers");
    run = format!("run {}", target.step("load 72"));
    target.step(&run);
    recorder.process.signal(libc::SIGCONT);
    recorder.process.wait_for_stderr("may be unnamed");
    let has = |name: &[u8]| {
        let file = fs::read(dir.path("perf.data")).unwrap();
        file.windows(name.len()).any(|bytes| bytes == name)
    };
    wait_until("a file with the new program alone", || {
        recorder.ok("rotate");
        has(b"_grow_72\0") && !has(b"_grow_71\0")
    });
    target.step(&run);
    recorder.stop().ok();
    let files = dir.recordings();
    assert_eq!(programs(&dir, &files[0]), ["grow_71"]);
    assert!(!programs(&dir, &files[1]).contains(&"grow_71".to_owned()));
    assert_eq!(programs(&dir, "perf.data"), ["grow_72"]);
}
