//! USDT probes: finding them, their arguments, and the rules over them.

use perfsieve_tests::{Counts, Scratch, Steps, first_cpu, wait_until};
use serde_json::{Value, json};

fn column(dir: &Scratch, field: &str) -> Value {
    let events = dir.events("perf.data");
    events.iter().map(|e| e.fields[field].clone()).collect()
}

#[test]
fn every_site_in_the_command_its_children_and_its_libraries_is_recorded() {
    let dir = Scratch::with_workload("usdt");
    let mut twin = dir.start_workload("usdt", "ticks 0");
    let steps = "ticks 7 guarded 3 fork 2 linked 4 spins 9";
    let rule = "-e 'usdt:*:*' --exclude 'hot:*'";
    let mut target = Steps::start(dir.perfsieve(&format!("record {rule} -o perf.data -- ./usdt")));
    for step in Vec::from_iter(steps.split(' ')).chunks(2) {
        target.step(&step.join(" "));
        twin.step(&step.join(" "));
    }
    target.finish();
    let expected = "sdt_demo:guarded=5 sdt_demo:tick=7 sdt_linked:call=4";
    assert_eq!(dir.event_counts(), expected);
}

#[test]
fn arguments_keep_their_size_and_sign_wherever_they_lie() {
    let dir = Scratch::with_workload("usdt");
    dir.perfsieve("record -e usdt:demo:widths,usdt:demo:places -- ./usdt operands 1")
        .ok()
        .says("arg5 of demo:places");
    let fields = dir.events("perf.data").into_iter().map(|mut event| {
        let fields = event.fields.as_object_mut().unwrap();
        assert_ne!(fields.shift_remove("__probe_ip").unwrap(), 0);
        event.fields
    });
    let widths = json!({
        "arg1": -1, "arg2": 255, "arg3": -300, "arg4": 65535, "arg5": -70000,
        "arg6": 4_000_000_000_u32, "arg7": i64::MIN, "arg8": u64::MAX,
        "arg9": -11, "arg10": -12, "arg11": -9, "arg12": 10,
    });
    let places = json!({"arg1": -11, "arg2": -12, "arg3": -13, "arg4": 0x12, "arg6": -7});
    assert_eq!(Vec::from_iter(fields), [widths, places]);
}

#[test]
fn stock_perf_prints_the_fields_as_we_do() {
    let dir = Scratch::with_workload("usdt");
    let events = "usdt:demo:tick/str=arg2/,usdt:demo:widths,uprobe:./usdt:work_add";
    dir.perfsieve(&format!(
        "record -e {events} -- ./usdt ticks 2 operands 1 work 1"
    ))
    .ok();
    let theirs = (dir.perf("script").ok())
        .prints(r#"arg1=1 arg2="odd""#)
        .prints("arg1=-1 arg2=255 arg3=-300")
        .prints("probe_usdt:work_add: (")
        .prints("arg1=0x0 arg2=0x64");
    assert_eq!(dir.perfsieve("script").ok().stdout, theirs.stdout);
}

#[test]
fn filters_read_numbers_and_strings() {
    let dir = Scratch::with_workload("usdt");
    let rule = r#"-e usdt:demo:tick/str=arg2/ --filter 'arg1 > 2 && arg2 ~ "o*"'"#;
    dir.perfsieve(&format!(
        "record {rule} --summary sum.json -- ./usdt ticks 8"
    ))
    .ok();
    assert_eq!(column(&dir, "arg1"), json!([3, 5, 7]));
    assert_eq!(dir.summary("sum.json").total().filtered, 5);
}

#[test]
fn periods_and_rates_thin_the_hits() {
    let dir = Scratch::with_workload("usdt");
    let events = "usdt:demo:tick/period=10/,usdt:hot:spin/rate=3/";
    let record = format!("perfsieve record -e {events} --summary sum.json");
    // Both count for each CPU.
    let cpu = first_cpu();
    dir.command(&format!(
        "taskset -c {cpu} {record} -- ./usdt ticks 100 spins 20"
    ))
    .ok();
    let counts = |kept, filtered| Counts {
        filtered,
        ..Counts::kept(kept)
    };
    let summary = dir.summary("sum.json");
    assert_eq!(summary.of("sdt_demo:tick"), counts(10, 90));
    let mut spins = dir.events("perf.data");
    spins.retain(|event| event.name == "sdt_hot:spin");
    let kept = spins.len() as u64;
    assert_eq!(summary.of("sdt_hot:spin"), counts(kept, 20 - kept));
    // There is a fourth only if the workload was held up until its next second.
    assert!(
        kept == 3 || spins[3].time_ns - spins[0].time_ns >= 1_000_000_000,
        "{spins:?}"
    );
}

#[test]
fn probes_share_a_file_with_kernel_events_and_have_stacks() {
    let dir = Scratch::with_workload("usdt");
    dir.perfsieve("record -g -e usdt:demo:tick -e sched:sched_process_exit -- ./usdt ticks 2")
        .ok();
    assert_eq!(
        dir.event_counts(),
        "sched:sched_process_exit=1 sdt_demo:tick=2"
    );
    dir.perf("script -F ip,sym").ok().prints(" ticks\n");
}

#[test]
fn an_excluded_probe_gets_no_breakpoint() {
    let dir = Scratch::with_workload("usdt");
    let mut target = dir.start_workload("usdt", "ticks 0");
    let rule = "-e 'usdt:*:*' --exclude 'hot:*,demo:[gpw]*'";
    let mut recorder = dir.recorder(&format!("record {rule} -p {}", target.pid()));
    assert_eq!(
        target.step("breakpoints"),
        "2",
        "the two sites of demo:tick"
    );
    assert_eq!(target.step("semaphore"), "0");
    target.step("ticks 3");
    recorder.ok("exclude demo:tick");
    target.step("ticks 3");
    wait_until("the breakpoints to go", || {
        target.step("breakpoints") == "0"
    });
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "sdt_demo:tick=3");
}

#[test]
fn the_target_is_as_before_after_a_stop_and_after_a_kill() {
    let dir = Scratch::with_workload("usdt");
    let mut target = dir.start_workload("usdt", "ticks 0");
    for signal in [libc::SIGINT, libc::SIGKILL] {
        let recorder = dir.recorder(&format!("record -e 'usdt:demo:*' -p {}", target.pid()));
        assert_eq!(target.step("semaphore"), "1");
        assert_ne!(target.step("breakpoints"), "0");
        recorder.process.stop_by(signal);
        wait_until("the breakpoints to go", || {
            target.step("breakpoints") == "0"
        });
        assert_eq!(target.step("semaphore"), "0");
        assert_eq!(target.step("guarded 5"), "0");
    }
    target.finish();
}

#[test]
fn a_deleted_file_is_reached_through_its_process() {
    let dir = Scratch::with_workload("usdt");
    let mut target = dir.start_workload("usdt", "ticks 0");
    dir.command("rm usdt libusdt_linked.so").ok();
    let events = format!(
        "usdt:linked:call,usdt:{}:demo:tick",
        dir.path("usdt").display()
    );
    let recorder = dir.recorder(&format!("record -e {events} -p {}", target.pid()));
    target.step("ticks 2");
    target.step("linked 3");
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "sdt_demo:tick=2 sdt_linked:call=3");
}

#[test]
fn a_file_in_another_mount_namespace_is_reached_through_its_process() {
    let dir = Scratch::with_workload("usdt");
    let script = "mkdir in && mount -t tmpfs none in && cp usdt *.so in && exec in/usdt";
    let mut target = Steps::start(dir.command("unshare -m sh -c").arg(script));
    target.step("ticks 0");
    let unloaded = dir.path("in/libusdt_loaded.so");
    assert!(!unloaded.exists());
    let events = format!("usdt:demo:guarded,usdt:{}:loaded:call", unloaded.display());
    let recorder = dir.recorder(&format!("record -e {events} -p {}", target.pid()));
    target.step("guarded 2");
    target.step("load 3");
    recorder.stop().ok();
    assert_eq!(dir.event_counts(), "sdt_demo:guarded=2 sdt_loaded:call=3");
}

#[test]
fn a_rule_waits_for_a_library_and_the_gap_is_reported() {
    let dir = Scratch::with_workload("usdt");
    let mut target = dir.start_workload("usdt", "ticks 0");
    let mut recorder = dir.recorder(&format!("record -e 'usdt:loaded:*' -p {}", target.pid()));
    recorder.process.wait_for_stderr("matches no probe yet");
    target.step("load 0");
    recorder.process.wait_for_stderr("after it was loaded");
    target.step("load 4");
    recorder.stop().ok().says("libusdt_loaded.so");
    assert_eq!(dir.event_counts(), "sdt_loaded:call=4");
    dir.perf("script").ok().prints("arg1=3");
}

#[test]
fn a_program_that_is_executed_later_is_picked_up() {
    let dir = Scratch::with_workload("usdt");
    let record = dir.perfsieve("record -e usdt:demo:guarded -o perf.data -- sh -c './usdt; true'");
    let mut target = Steps::start(record);
    target.process.wait_for_stderr("after it was loaded");
    target.step("guarded 6");
    target.finish();
    assert_eq!(dir.event_counts(), "sdt_demo:guarded=6");
}

#[test]
fn a_named_file_and_a_scripts_interpreter_are_exact_from_the_start() {
    let dir = Scratch::with_workload("usdt");
    dir.perfsieve(
        "record -e usdt:./usdt:demo:guarded -- sh -c './usdt guarded 2; ./usdt guarded 3'",
    )
    .ok();
    assert_eq!(dir.event_counts(), "sdt_demo:guarded=5");

    // The interpreter gets `operands`, then the script's path as that step's count.
    dir.sh("echo \"#!$PWD/usdt operands\" > script; chmod +x script")
        .ok();
    dir.perfsieve("record -e usdt:demo:widths -- ./script").ok();
    assert_eq!(dir.event_counts(), "sdt_demo:widths=1");
}

#[test]
fn live_rules_reach_user_space() {
    let dir = Scratch::with_workload("usdt");
    let mut target = dir.start_workload("usdt", "ticks 0");
    let mut recorder = dir.recorder(&format!(
        "record -p {} -e sched:sched_process_exit",
        target.pid()
    ));
    let reply = recorder.ok("enable-event -u 'nobody:*'");
    assert!(
        reply["message"]
            .as_str()
            .unwrap()
            .contains("matches no probe yet")
    );
    target.step("ticks 2");
    recorder.ok("enable-event -u 'demo:tick/str=arg2/' --filter 'arg2 == odd'");
    target.step("ticks 6");
    recorder.ok("disable-event -u demo:tick");
    target.step("ticks 2");
    recorder.stop().ok();
    assert_eq!(column(&dir, "arg1"), json!([1, 3, 5]));
}

#[test]
fn list_shows_probes_with_their_arguments() {
    let dir = Scratch::with_workload("usdt");
    let listed = dir
        .perfsieve("list 'usdt:./usdt:*:*' --exclude 'hot:*'")
        .ok();
    let listed = listed.prints("sdt_demo:tick").prints("s16 arg6");
    assert!(!listed.stdout.contains("spin"), "{listed}");
}

#[test]
fn a_bad_file_is_named_and_the_command_is_not_started() {
    let dir = Scratch::with_workload("usdt");
    dir.write("text", "not a program, though long enough for one\n");
    dir.sh("head -c 6000 usdt > cut").ok();
    dir.copy_workload("div");
    for (event, message) in [
        ("usdt:./text:*:*", "text is not an ELF file"),
        ("usdt:./cut:*:*", "cut is truncated"),
        ("usdt:./div:*:*", "div has no USDT probes"),
        ("usdt:./gone:*:*", "cannot read ./gone"),
        ("usdt:./usdt:demo:tock", "did you mean demo:tick"),
        ("usdt:./usdt:demo:tick/str=arg3/", "arg1, arg2"),
        ("uprobe:./usdt:work_ad", "did you mean work_add"),
    ] {
        let output = dir
            .perfsieve(&format!("record -e '{event}' -- touch started"))
            .run();
        assert!(!output.says(message).status.success());
        assert!(!dir.path("started").exists());
    }
}
