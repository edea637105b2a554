//! Live changes to sampling events: what a removed one gives back, and what a failed change leaves.

use perfsieve_tests::{CALL, Counts, Recorder, Scratch, first_cpu, wait_until};

const EXIT: &str = "syscalls:sys_exit_getppid";

/// How many perf events it has open, and how many perf mmap rings.
fn held(recorder: &Recorder) -> (usize, usize) {
    let proc = format!("/proc/{}", recorder.process.pid());
    let links = std::fs::read_dir(format!("{proc}/fd")).unwrap();
    let links = links.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
    let events = links.filter(|link| link.as_os_str() == "anon_inode:[perf_event]");
    let maps = std::fs::read_to_string(format!("{proc}/maps")).unwrap();
    (events.count(), maps.matches("[perf_event]").count())
}

fn with_rule(recorder: &mut Recorder, rule: &str, work: impl FnOnce(&Recorder)) {
    let id = recorder.ok(&format!("enable-event {rule}"))["id"].clone();
    work(recorder);
    recorder.ok(&format!("remove-rule {id}"));
}

#[test]
fn removed_events_of_every_kind_give_back_descriptors_rings_and_programs() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let line = format!("record -N -m 256K --summary sum -e cs -p {}", steps.pid());
    let mut recorder = dir.recorder(&line);
    let before = held(&recorder);
    // More than a recording can have at once.
    for period in 100_000..100_034 {
        for rule in [
            format!("cpu-clock/period={period}/"),
            format!("cpu-clock/period={period},call-graph=dwarf/"),
            format!("{{task-clock/period={period}/,page-faults}}:S"),
        ] {
            with_rule(&mut recorder, &rule, |_| drop(steps.step("spin 1")));
        }
    }
    let traced = format!("{CALL}/call-graph=dwarf,period=2/");
    with_rule(&mut recorder, &traced, |recorder| {
        assert!(held(recorder) > before)
    });
    wait_until("what was held at the start", || held(&recorder) == before);
    recorder.stop().ok();
    let kept = dir.summary("sum").total().kept;
    assert_eq!(kept, dir.raw_samples("perf.data"));
}

#[test]
fn an_event_that_comes_back_keeps_its_line_and_its_place_in_the_file() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let line = format!(
        "record -N -m 256K --summary sum -e dummy -p {}",
        steps.pid()
    );
    let mut recorder = dir.recorder(&line);
    let before = held(&recorder);
    let rule = format!("{CALL}/call-graph=dwarf/");
    with_rule(&mut recorder, &rule, |recorder| {
        recorder.process.signal(libc::SIGSTOP);
        steps.calls(2000);
        recorder.process.signal(libc::SIGCONT);
    });
    wait_until("the event to close", || held(&recorder) == before);
    let first = recorder.status().of(CALL);
    assert!(first.lost > 0 && first.hits() == 2000, "{first:?}");
    steps.calls(100);
    with_rule(
        &mut recorder,
        &format!("{rule} --filter 'comm == \"x\"'"),
        |_| steps.calls(7),
    );
    with_rule(&mut recorder, &rule, |_| steps.calls(5));
    recorder.stop().ok();

    let summary = dir.summary("sum");
    let (kept, lost) = (first.kept + 5, first.lost);
    assert_eq!(
        summary.of(CALL),
        Counts {
            kept,
            filtered: 7,
            lost
        }
    );
    assert_eq!(dir.raw_samples("perf.data"), kept);
    assert_eq!(dir.event_counts(), format!("{CALL}={kept}"));
    assert_eq!(dir.perf("evlist").ok().stdout.matches(CALL).count(), 1);
    let report = dir.perfsieve("report -g none --no-children -s comm").ok();
    report.prints(&format!("Total Lost Samples: {lost}\n"));
}

#[test]
fn the_counts_of_a_group_that_comes_back_add_up() {
    let dir = Scratch::new();
    // A sample reads only its own CPU's counts, so a call must end on the CPU where it began.
    let mut steps = dir.pinned_steps();
    let mut recorder = dir.recorder(&format!("record -N -e dummy -p {}", steps.pid()));
    let before = held(&recorder);
    for calls in [9, 4] {
        with_rule(&mut recorder, &format!("{{{EXIT},{CALL}}}:S"), |_| {
            steps.calls(calls)
        });
        wait_until("the group to close", || held(&recorder) == before);
    }
    recorder.stop().ok();
    for script in [
        dir.perf("script -F period,event"),
        dir.perfsieve("script -F period,event"),
    ] {
        let text = script.ok().stdout;
        let lines = text.lines().filter(|line| line.contains(CALL));
        let periods = lines.map(|line| {
            line.split_whitespace()
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        });
        assert_eq!(periods.sum::<u64>(), 13, "{text}");
    }
}

#[test]
fn a_change_that_fails_leaves_every_period_as_it_was() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    // The last one samples at a frequency, and so cannot be given a period.
    let events = format!(
        "-e cpu-clock/period=1000000,name=e-clock/ -e {{{CALL}/period=2,name=e-calls/,cs}}:S -e {{page-faults/freq=10,name=e-faults/,migrations}}:S"
    );
    let line = format!(
        "record -N --no-inherit --summary sum {events} -t {}",
        steps.pid()
    );
    let mut recorder = dir.recorder(&line);
    // On one CPU, one counter sees all the calls.
    dir.command(&format!("taskset -pc {} {}", first_cpu(), steps.pid()))
        .ok();
    let reply = recorder.send("period e-* 3000000");
    assert!(
        reply["message"]
            .as_str()
            .unwrap()
            .contains("samples at a frequency"),
        "{reply}"
    );
    steps.calls(40);
    steps.step("spin 50");
    recorder.stop().ok();
    assert_eq!(dir.summary("sum").of("e-calls").kept, 20);
    let mut clock = dir.events("perf.data");
    clock.retain(|event| event.name == "e-clock");
    assert!(!clock.is_empty() && clock.iter().all(|event| event.json["period"] == 1_000_000));
}

#[test]
fn a_rule_that_fails_does_not_fix_the_terms_of_its_events() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!(
        "record -N --summary sum -e dummy -p {}",
        steps.pid()
    ));
    let failing = format!("enable-event {CALL}/call-graph=dwarf,period=1000/ {{cs,page-faults:D}}");
    assert_eq!(recorder.send(&failing)["ok"], false);
    recorder.ok(&format!("enable-event {CALL}/call-graph=dwarf/"));
    steps.calls(6);
    recorder.stop().ok();
    assert_eq!(dir.summary("sum").of(CALL), Counts::kept(6));
}

#[test]
fn dwarf_stacks_on_an_event_of_two_tasks_come_with_a_warning() {
    let dir = Scratch::new();
    let warning = |args: &str| {
        let run = dir
            .perfsieve(&format!("record -N {args} -- workload once"))
            .ok();
        run.stderr
            .lines()
            .find(|line| line.contains("switch-ins"))
            .map(str::to_owned)
    };
    let events = "-e sched:sched_switch,sched:sched_process_exit,sched:sched_migrate_task";
    let said = warning(&format!("--call-graph dwarf {events}")).expect("a warning");
    assert!(
        said.contains("sched:sched_switch, sched:sched_migrate_task: "),
        "{said}"
    );
    assert!(warning("-e {sched:sched_switch,cs}:S").is_some());
    assert_eq!(warning(&format!("-g {events}")), None);
}

#[test]
fn the_next_file_lists_only_the_latest_ids() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut recorder = dir.recorder(&format!("record -N -m 256K -e dummy -p {}", steps.pid()));
    let mut size_after = |times| {
        for _ in 0..times {
            with_rule(&mut recorder, "cs/period=1,call-graph=dwarf/", |_| {
                steps.calls(1)
            });
        }
        for _ in 0..3 {
            recorder.ok("rotate");
        }
        // The ids of the last event, in the header's table of attrs.
        let file = std::fs::read(dir.path("perf.data")).unwrap();
        let word = |at: u64| u64::from_le_bytes(file[at as usize..][..8].try_into().unwrap());
        word(word(24) + word(32) - 8)
    };
    assert_eq!(size_after(1), size_after(20));
}

#[test]
fn an_event_that_comes_back_is_traced_and_is_in_snapshots() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let mut run = |command: &str| {
        let mut recorder = dir.recorder(&format!("{command} -m 1M -e dummy -p {}", steps.pid()));
        for calls in [3, 4] {
            with_rule(&mut recorder, &format!("{CALL}/call-graph=dwarf/"), |_| {
                steps.calls(calls)
            });
        }
        recorder.stop().ok().stdout
    };
    assert_eq!(run("trace").matches(CALL).count(), 7);
    run("record -N --overwrite");
    assert_eq!(dir.event_counts(), format!("{CALL}=7"));
    assert_eq!(dir.raw_samples("perf.data"), 7);
}
