//! Probed files that are unloaded, deleted or replaced during a run.

use std::fs;

use perfsieve_tests::{Recorder, Scratch, Steps, wait_until};

/// A target that loads plugins, and a recording of `event` in it.
fn start(dir: &Scratch, event: &str) -> (Steps, Recorder) {
    let target = dir.start_workload("plugins", "idle 0");
    let recorder = dir.recorder(&format!("record -e {event} -p {}", target.pid()));
    (target, recorder)
}

/// How many descriptors of the recorder lead to something with `name` in it.
fn held(recorder: &Recorder, name: &str) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", recorder.process.pid())).unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets
        .filter(|target| target.to_string_lossy().contains(name))
        .count()
}

/// Has the target load a new plugin, and hit its probe once that is attached.
fn use_plugin(dir: &Scratch, target: &mut Steps, recorder: &mut Recorder, number: usize) {
    dir.copy_program("libusdt_loaded.so", &format!("plugin{number}.so"));
    assert_eq!(target.step(&format!("load {number}")), "0");
    let attached = format!("attached 1 probe site in {}", dir.root().display());
    (recorder.process).wait_for_stderr(&format!("{attached}/plugin{number}.so"));
    target.step("call 1");
}

#[test]
fn a_probe_that_was_attached_from_the_start_is_not_reported_as_late() {
    let dir = Scratch::with_workload("plugins");
    dir.copy_program("libusdt_loaded.so", "plugin0.so");
    let events = "usdt:loaded:call -e uprobe:./plugin0.so:library_calls";
    let (mut target, mut recorder) = start(&dir, events);
    target.step("load 0");
    recorder.process.wait_for_stderr("after it was loaded");
    recorder.stop().ok().says("attached 1 probe site in");
}

#[test]
fn a_deleted_library_is_released_once_it_is_unloaded() {
    let dir = Scratch::with_workload("plugins");
    let (mut target, mut recorder) = start(&dir, "usdt:loaded:call");
    let links = held(&recorder, "bpf_link");
    use_plugin(&dir, &mut target, &mut recorder, 0);
    target.step("unload 0");
    use_plugin(&dir, &mut target, &mut recorder, 1);
    dir.command("rm plugin1.so plugin0.so").ok();
    wait_until("the unloaded one", || held(&recorder, "plugin0.so") == 0);
    target.step("call 10");
    target.step("unload 0");
    wait_until("the other", || held(&recorder, "plugin1.so") == 0);
    wait_until("their links", || held(&recorder, "bpf_link") == links);
    use_plugin(&dir, &mut target, &mut recorder, 2);
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "sdt_loaded:call=13");
}

#[test]
fn unloaded_libraries_stay_probed_until_their_room_is_needed() {
    let dir = Scratch::with_workload("plugins");
    let (mut target, mut recorder) = start(&dir, "usdt:loaded:call");
    for number in 0..20 {
        use_plugin(&dir, &mut target, &mut recorder, number);
        target.step("unload 0");
    }
    // The scan that releases a deleted file has looked at all the others.
    dir.command("rm plugin19.so").ok();
    wait_until("a scan", || held(&recorder, "plugin19.so") == 0);
    for step in ["load 1", "call 10", "unload 0"] {
        target.step(step);
    }
    // This leaves room for one more file, but not for the descriptors that are kept spare.
    let limit = (recorder.process.descriptors() as u64 - 8) * 4 / 3;
    recorder.process.limit_descriptors(limit);
    use_plugin(&dir, &mut target, &mut recorder, 20);
    wait_until("the oldest to go", || held(&recorder, "plugin0.so") == 0);
    // The latest is recorded at once, and the oldest comes back as a late file.
    for step in ["unload 0", "load 18", "call 100", "unload 0", "load 0"] {
        target.step(step);
    }
    (recorder.process).wait_for("the oldest again", |process| {
        process.stderr().matches("plugin0.so").count() == 2
    });
    target.step("call 1000");
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "sdt_loaded:call=1131");
}

#[test]
fn a_touched_file_stays_probed_and_a_deleted_one_is_reported() {
    let dir = Scratch::with_workload("plugins");
    dir.copy_program("libusdt_loaded.so", "plugin0.so");
    dir.copy_program("libusdt_loaded.so", "gone.so");
    let rules = "uprobe:./plugin0.so:library_calls -e uprobe:./gone.so:library_calls";
    let (mut target, mut recorder) = start(&dir, rules);
    dir.sh("mv plugin0.so plugin1.so; touch -t 200101010000 plugin1.so; rm gone.so")
        .ok();
    recorder.process.wait_for_stderr("gone.so was deleted");
    target.step("load 1");
    target.step("call 1");
    assert_eq!(held(&recorder, "plugin1.so"), 1);
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "probe_plugin0:library_calls=1");
}

#[test]
fn a_named_file_is_followed_to_its_next_build() {
    let dir = Scratch::with_workload("plugins");
    dir.copy_program("libusdt_loaded.so", "plugin0.so");
    let (mut target, mut recorder) = start(&dir, "uprobe:./plugin0.so:library_calls");
    for step in ["load 0", "call 1", "unload 0"] {
        target.step(step);
    }
    dir.copy_program("libusdt_linked.so", "next");
    dir.command("mv next plugin0.so").ok();
    recorder.process.wait_for_stderr("the new file is probed");
    target.step("load 0");
    target.step("call 1");
    assert_eq!(held(&recorder, "plugin0.so"), 1);
    recorder.ok("remove-rule 1");
    assert_eq!(held(&recorder, "plugin0.so"), 0);
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "probe_plugin0:library_calls=2");
}

#[test]
fn a_library_loaded_where_another_was_keeps_its_own_name() {
    let dir = Scratch::with_workload("plugins");
    dir.copy_program("libusdt_loaded.so", "plugin0.so");
    dir.copy_program("libusdt_loaded.so", "plugin1.so");
    let (mut target, mut recorder) = start(&dir, "usdt:loaded:call");
    recorder.process.signal(libc::SIGSTOP);
    for step in ["load 0", "unload 0", "load 1"] {
        target.step(step);
    }
    recorder.process.signal(libc::SIGCONT);
    recorder.process.wait_for_stderr("plugin1.so");
    target.step("call 3");
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "sdt_loaded:call=3");
}
