//! `--call-graph auto`: stacks that the kernel programs unwind, in code without frame pointers.

use perfsieve_tests::{CALL, Recorder, Scratch, ScriptEvent, Steps, program, wait_until};

const AUTO: &str = "record -N --call-graph auto";
const NO_TABLE: &str = "[truncated: no_table]";
/// The functions that the C library may add, whose names depend on its version and its debug file.
const LIBC: &str = "libc";

/// The user frames of an event, leaf first. A run of frames in the C library is one.
fn stack(event: &ScriptEvent) -> String {
    let frames = event.json["stack"].as_array().expect("a stack").iter();
    let frames =
        frames.filter(|frame| frame["inlined"] != true && frame["dso"] != "[kernel.kallsyms]");
    let mut names = Vec::from_iter(frames.map(|frame| match frame["dso"].as_str().unwrap() {
        dso if dso.ends_with("libc.so.6") => LIBC,
        "[vdso]" => "vdso",
        _ => frame["symbol"].as_str().unwrap_or("?"),
    }));
    // arm64 has the trampoline of a signal in the vDSO.
    names.dedup_by(|next, last| *last == LIBC && *next == LIBC);
    names
        .join(" ")
        .replace("on_signal vdso libc", "on_signal libc")
}

fn stacks(dir: &Scratch) -> Vec<String> {
    dir.events("perf.data").iter().map(stack).collect()
}

fn under_main(frames: &str) -> String {
    format!("{frames} step main libc _start")
}

#[test]
fn stacks_cross_libraries_signals_threads_and_generated_code() {
    let dir = Scratch::new();
    let steps = "plain callback large signal fork vdso generated 'deep 300' thread 'deep 400'";
    let events = format!(
        "-e {CALL} -e syscalls:sys_enter_clock_gettime --filter 'which_clock == 2' --summary sum.json"
    );
    dir.perfsieve(&format!("{AUTO} {events} -- frames {steps}"))
        .ok()
        .says("User stacks: 9 whole, 1 truncated (1 too_deep)");
    let mut expected = Vec::from(
        [
            "libc hit",
            "libc hit compare libc sort",
            "libc hit realigned large",
            "libc hit on_signal libc take_signal",
            "libc hit in_child",
            "vdso libc read_clock",
            "libc hit ? through_generated",
            &format!("libc hit{}", " recurse".repeat(300)),
        ]
        .map(under_main),
    );
    expected.push("libc hit in_thread libc".into());
    expected.push(format!(
        "libc hit{} [truncated: too_deep]",
        " recurse".repeat(318)
    ));
    assert_eq!(stacks(&dir), expected);

    let counts = &dir.summary("sum.json").0["stacks"];
    assert_eq!(
        (&counts["whole"], &counts["truncated"]["too_deep"]),
        (&9.into(), &1.into())
    );
    let theirs = dir.perf("script --max-stack 400 -F ip,sym").ok().stdout;
    let count = |name| theirs.lines().filter(|line| line.ends_with(name)).count();
    assert_eq!([" main", " recurse"].map(count), [8, 618], "{theirs}");
}

#[test]
fn probes_and_spans_are_unwound() {
    let dir = Scratch::new();
    dir.copy_program("frames", "frames");
    let events = "-e uprobe:./frames:hit -e uretprobe:./frames:hit -e span:uprobe:./frames:hit \
                  -e span:sys_getppid -e span:offcpu --filter 'state == 1'";
    dir.perfsieve(&format!("{AUTO} {events} -- ./frames large"))
        .ok();
    let mut found = stacks(&dir);
    found.sort();
    let expected = [
        "hit realigned large",
        "hit realigned large",
        "libc hit realigned large",
        "realigned large",
    ];
    assert_eq!(found, expected.map(under_main));
}

#[test]
fn a_blocked_task_has_both_its_stacks() {
    let dir = Scratch::new();
    let mut steps = Steps::start(dir.command("frames"));
    steps.step("plain");
    let recorder = dir.recorder(&format!("{AUTO} --off-cpu -e {CALL} -p {}", steps.pid()));
    steps.step("plain");
    steps.wait_until_asleep();
    recorder.stop().ok();
    let last = dir.events("perf.data").pop().unwrap();
    assert_eq!(stack(&last), "libc main libc _start");
    assert_eq!(last.json["stack"][0]["dso"], "[kernel.kallsyms]");
}

#[test]
fn samples_and_aggregates_are_unwound() {
    let dir = Scratch::new();
    // The function in which a sample falls is left to chance, but not that it has a whole stack.
    dir.perfsieve(&format!(
        "{AUTO} -e cpu-clock/period=1000000/ -- stacks_nofp spin"
    ))
    .ok();
    let in_loop = Vec::from_iter(
        stacks(&dir)
            .into_iter()
            .filter(|stack| stack.starts_with("inner ")),
    );
    assert!(!in_loop.is_empty());
    for stack in in_loop {
        assert!(stack.ends_with(" outer main libc _start"), "{stack}");
    }

    let line =
        format!("aggregate --json --call-graph auto -e {CALL} --by stack -- frames large large");
    let rows = dir.perfsieve(&line).ok().json()["rules"][0]["rows"].take();
    assert_eq!(
        (rows.as_array().unwrap().len(), &rows[0]["count"]),
        (1, &2.into())
    );
    let key = rows[0]["keys"]["stack"].to_string();
    assert!(
        ["realigned", "large", "main"]
            .iter()
            .all(|name| key.contains(name)),
        "{key}"
    );
}

/// Repeats `step` until its stack is not truncated for want of a table.
fn step_until_unwound(recorder: &mut Recorder, steps: &mut Steps, step: &str) {
    let mut lacking = || {
        recorder.status().0["stacks"]["truncated"]["no_table"]
            .as_u64()
            .unwrap()
    };
    wait_until("the file's unwind table", || {
        let before = lacking();
        steps.step(step);
        lacking() == before
    });
}

#[test]
fn a_live_rule_follows_libraries_that_replace_each_other() {
    let dir = Scratch::new();
    let mut steps = Steps::start(dir.command("frames"));
    steps.step("plain");
    let mut recorder = dir.recorder(&format!("record -N -p {}", steps.pid()));
    assert_eq!(recorder.status().0.get("stacks"), None);
    recorder.ok(&format!("enable-event {CALL}/call-graph=auto/"));
    dir.copy_program("libframes_small.so", "copy.so");
    let [small, large] = ["libframes_small.so", "libframes_large.so"].map(program);
    let mut tables = Vec::new();
    for library in [&small, &large, &dir.path("copy.so")] {
        step_until_unwound(
            &mut recorder,
            &mut steps,
            &format!("load {}", library.display()),
        );
        tables.push(recorder.status().0["stacks"]["tables"].as_u64().unwrap());
    }
    // Two copies of one build share a table.
    assert!(tables[2] <= tables[1].max(6), "{tables:?}");
    recorder.stop().ok();

    let through = |name| under_main(&format!("libc hit {name} enter through_library"));
    let expected = ["small_frame", "large_frame", "small_frame"].map(through);
    let (early, mut whole): (Vec<_>, Vec<_>) = stacks(&dir)
        .into_iter()
        .partition(|stack| stack.ends_with(NO_TABLE));
    whole.dedup();
    assert_eq!(whole, expected);
    for stack in early {
        let known = stack.strip_suffix(NO_TABLE).unwrap();
        assert!(
            expected.iter().any(|whole| whole.starts_with(known)),
            "{stack}"
        );
    }
}

#[test]
fn a_damaged_eh_frame_costs_only_its_files_stacks() {
    let dir = Scratch::new();
    let mut bytes = std::fs::read(program("libframes_small.so")).unwrap();
    // The version of the first CIE, before its augmentation.
    let version = bytes
        .windows(8)
        .position(|bytes| bytes == b"\0\0\0\0\x01zR\0")
        .unwrap()
        + 4;
    bytes[version] = 9;
    dir.write("damaged.so", bytes);
    let mut steps = Steps::start(dir.command("frames"));
    steps.step("load ./damaged.so");
    let recorder = dir.recorder(&format!("{AUTO} -e {CALL} -p {}", steps.pid()));
    steps.step("load ./damaged.so");
    steps.step("plain");
    recorder
        .stop()
        .ok()
        .says("damaged.so: its .eh_frame is damaged")
        .says("(1 damaged_table)");
    assert_eq!(
        stacks(&dir),
        [
            "libc hit small_frame [truncated: damaged_table]".into(),
            under_main("libc hit")
        ]
    );
}

#[test]
fn a_file_with_damaged_section_headers_is_still_unwound_by_its_cfi() {
    let dir = Scratch::new();
    let mut bytes = std::fs::read(program("libframes_small.so")).unwrap();
    // `e_shoff`, which the dynamic loader does not read.
    bytes[40..44].fill(0x7f);
    dir.write("damaged.so", bytes);
    let mut steps = Steps::start(dir.command("frames"));
    steps.step("load ./damaged.so");
    let recorder = dir.recorder(&format!("{AUTO} -e {CALL} -p {}", steps.pid()));
    steps.step("load ./damaged.so");
    recorder.stop().ok().says("1 whole, 0 truncated");
    assert_eq!(stacks(&dir), [under_main("libc hit ? ? through_library")]);
}

#[test]
fn a_stray_frame_pointer_that_leads_to_zero_is_no_root() {
    let dir = Scratch::new();
    dir.perfsieve(&format!("{AUTO} -e {CALL} -- frames stray"))
        .ok()
        .says("0 whole, 2 truncated (2 bad_frame)");
    assert_eq!(stacks(&dir), ["libc hit ? [truncated: bad_frame]"; 2]);
}

#[test]
fn tables_stay_within_their_budget() {
    let dir = Scratch::new();
    let budget = "--unwind-memory 64K --summary sum.json";
    dir.perfsieve(&format!("{AUTO} {budget} -e {CALL} -- frames plain"))
        .ok()
        .says("libc.so.6: its unwind table is larger than all of --unwind-memory");
    assert!(
        dir.summary("sum.json").0["stacks"]["table_bytes"]
            .as_u64()
            .unwrap()
            <= 64 << 10
    );
    assert!(stacks(&dir)[0].starts_with("libc [truncated: "));
}

#[test]
fn samples_that_the_kernel_writes_are_refused() {
    let dir = Scratch::new();
    for flags in [
        "-e {cpu-clock,faults}:S",
        &format!("--attach task -e {CALL}"),
    ] {
        dir.perfsieve(&format!("{AUTO} {flags} -- true"))
            .fails(1)
            .says("cannot unwind them; use dwarf or fp");
    }
}

#[test]
fn a_program_that_only_its_own_mount_namespace_has_is_unwound() {
    let dir = Scratch::new();
    dir.write("own/empty", "");
    let inside = format!(
        "mount -t tmpfs none own; cp {} own/app; exec own/app",
        program("frames").display()
    );
    let mut steps = Steps::start(dir.command("unshare -m sh -ec").arg(inside));
    steps.step("plain");
    let recorder = dir.recorder(&format!(
        "record --call-graph auto -e {CALL} -p {}",
        steps.pid()
    ));
    steps.step("fork");
    steps.finish();
    recorder.process.wait().ok();
    assert_eq!(stacks(&dir), [under_main("libc hit in_child")]);
}
