//! Spans: each end is paired with its own beginning, and the ledger accounts for the rest.

use perfsieve_tests::{Counts, Recorder, Scratch, ScriptEvent, Steps, Summary, wait_until};

const MS: u64 = 1_000_000;
const NAP: &str = "span:sys_clock_nanosleep";
/// The workload's steps `begin` and `end`.
const PAIR: &str = "-e syscalls:sys_enter_getppid --until syscalls:sys_enter_getpgid";
const ERESTARTSYS: i64 = 512;

/// The workload, asleep in `read`, and a recorder that started after that.
fn record(dir: &Scratch, flags: &str) -> (Steps, Recorder) {
    let mut waits = Steps::start(dir.command("waits"));
    waits.step("seeks 0");
    waits.wait_until_asleep();
    let recorder = dir.recorder(&format!("record {flags} -p {}", waits.pid()));
    (waits, recorder)
}

fn stop(dir: &Scratch, recorder: Recorder) -> Vec<ScriptEvent> {
    recorder.stop().ok();
    dir.events("perf.data")
}

fn number(waits: &mut Steps, step: &str) -> u64 {
    waits.step(step).parse().unwrap()
}

/// The open and the unpaired spans of all events.
fn open_and_unpaired(Summary(ledger): Summary) -> [u64; 2] {
    let rows = ledger["events"].as_array().unwrap();
    ["open", "unpaired"].map(|key| rows.iter().filter_map(|row| row[key].as_u64()).sum())
}

fn is_unfinished(span: &ScriptEvent) -> bool {
    span.fields["unfinished"] == 1
}

#[test]
fn a_call_lasts_from_its_entry_to_its_exit_however_it_is_attached() {
    for mode in ["auto", "classic"] {
        let dir = Scratch::new();
        let (mut waits, recorder) = record(&dir, &format!("-e {NAP} --attach {mode}"));
        let naps = [30, 1, 12].map(|ms| ms * MS..=number(&mut waits, &format!("nap {ms}")));
        let spans = stop(&dir, recorder);
        assert_eq!(spans.len(), naps.len());
        for (span, bounds) in spans.iter().zip(naps) {
            assert!(bounds.contains(&span.duration()), "{bounds:?} {span:?}");
            assert_eq!(span.json["period"], span.duration());
            assert_eq!(span.fields["which_clock"], libc::CLOCK_MONOTONIC);
            assert_eq!(span.fields["ret"], 0);
        }
    }
}

#[test]
fn a_filter_sees_the_arguments_the_path_and_the_result() {
    let dir = Scratch::new();
    let rule = r#"-e 'span:sys_open*' --filter 'filename ~ "/no/*" && ret == -2 && duration > 0'"#;
    dir.perfsieve(&format!("record {rule} -- workload open /no/file 7"))
        .ok();
    assert_eq!(dir.event_counts(), "span:sys_openat=7");
    dir.perf("script").ok().prints("/no/file");
}

#[test]
fn every_call_of_many_threads_and_processes_is_one_span() {
    let dir = Scratch::new();
    let work = "workload calls 20000 --threads 8 --children 3";
    let flags = "-e span:sys_getppid -m 8M --summary sum.json";
    dir.perfsieve(&format!("record {flags} -- {work}")).ok();
    assert_eq!(dir.summary("sum.json").total(), Counts::kept(20000));
    assert_eq!(open_and_unpaired(dir.summary("sum.json")), [0, 0]);
    assert_eq!(dir.samples("perf.data"), 20000);
}

#[test]
fn a_call_that_moves_to_another_cpu_is_paired() {
    let dir = Scratch::new();
    let (mut waits, mut recorder) = record(&dir, "-e span:sys_sched_setaffinity");
    let moves = number(&mut waits, "migrate 20");
    assert_eq!(open_and_unpaired(recorder.status()), [0, 0]);
    assert_eq!(stop(&dir, recorder).len() as u64, moves);
}

#[test]
fn fork_is_one_span_of_the_parent_and_exit_is_none() {
    let dir = Scratch::new();
    let (mut waits, mut recorder) = record(&dir, "-e span:sys_clone,span:sys_exit_group");
    let child = number(&mut waits, "child 1");
    // On arm64 the child's return does not pass the tracepoint.
    let unpaired = 1 + u64::from(cfg!(target_arch = "x86_64"));
    assert_eq!(open_and_unpaired(recorder.status()), [0, unpaired]);
    let spans = stop(&dir, recorder);
    assert_eq!((spans.len(), spans[0].tid), (1, waits.pid().into()));
    assert_eq!(spans[0].fields["ret"], child);
}

#[test]
fn execve_is_paired_though_the_thread_gets_another_id() {
    let dir = Scratch::new();
    let (mut steps, rule) = (dir.steps(), "-e span:sys_execve");
    let recorder = dir.recorder(&format!("record {rule} -p {}", steps.pid()));
    // The new program's line is the reply, and its exit ends the recording.
    steps.step("thread-exec 0 -- --time once");
    recorder.process.wait().ok();
    let spans = dir.events("perf.data");
    assert_eq!((spans.len(), &spans[0].fields["ret"]), (1, &0.into()));
    assert_eq!(spans[0].tid, i64::from(steps.pid()));
    assert!(spans[0].json.to_string().contains("workload"));
}

#[test]
fn a_call_begun_earlier_is_no_event_a_restarted_one_is_two_and_a_stuck_one_is_unfinished() {
    let dir = Scratch::new();
    let (mut waits, mut recorder) = record(&dir, r#"-e span:sys_read --filter 'comm == "waits"'"#);
    waits.step("seeks 0");
    waits.wait_until_asleep();
    assert_eq!(open_and_unpaired(recorder.status()), [1, 1]);

    waits.process.signal(libc::SIGUSR1);
    wait_until("the signal", || recorder.status().total().kept == 1);
    waits.step("seeks 0");
    waits.wait_until_asleep();
    let spans = stop(&dir, recorder);
    let results = spans
        .iter()
        .map(|span| span.fields["ret"].as_i64().unwrap());
    assert_eq!(Vec::from_iter(results), [-ERESTARTSYS, 8, 0]);
    let unfinished = Vec::from_iter(spans.iter().map(is_unfinished));
    assert_eq!(unfinished, [false, false, true]);
    assert_eq!(dir.samples("perf.data"), 3);
}

#[test]
fn a_snapshot_shows_a_stuck_thread_and_leaves_its_span_open() {
    let dir = Scratch::new();
    let (mut waits, mut recorder) = record(&dir, &format!("{PAIR} -g --overwrite"));
    waits.step("begin");
    waits.step("nap 15");
    let mut snapshot = || dir.events(recorder.ok("snapshot")["path"].as_str().unwrap());
    let stuck = snapshot();
    assert!(stuck.len() == 1 && is_unfinished(&stuck[0]), "{stuck:?}");
    assert!(stuck[0].duration() >= 15 * MS);
    waits.step("end");
    let ended = snapshot();
    assert!(ended.len() == 1 && !is_unfinished(&ended[0]), "{ended:?}");
    assert!(ended[0].duration() > stuck[0].duration());
}

#[test]
fn the_rule_at_the_end_decides_and_a_removed_rule_forgets_its_beginnings() {
    let dir = Scratch::new();
    let (mut waits, mut recorder) = record(&dir, "-e span:sys_read --filter 'ret < 0'");
    waits.step("seeks 0");
    waits.wait_until_asleep();
    recorder.ok("enable-event span:sys_read --filter 'ret > 0'");
    recorder.ok("remove-rule 1");
    waits.step("seeks 1");
    waits.wait_until_asleep();

    recorder.ok("remove-rule 2");
    waits.step("seeks 22");
    waits.wait_until_asleep();
    recorder.ok("enable-event span:sys_read --filter 'ret > 0'");
    waits.step("seeks 333");
    let spans = stop(&dir, recorder);
    let lengths = Vec::from_iter(spans.iter().map(|span| &span.fields["ret"]));
    assert_eq!(lengths, ["seeks 1\n".len()]);
}

#[test]
fn until_pairs_the_latest_beginning_of_a_thread_with_its_next_end() {
    let dir = Scratch::new();
    let (mut waits, mut recorder) = record(&dir, PAIR);
    for step in ["end", "begin", "nap 20", "end", "end", "begin", "begin"] {
        waits.step(step);
    }
    assert_eq!(open_and_unpaired(recorder.status()), [1, 3]);
    // Another thread begins a span and exits, and its entry is freed.
    waits.step("abandon");
    waits.step("end");
    wait_until("the entry to be freed", || {
        open_and_unpaired(recorder.status()) == [0, 4]
    });
    let spans = stop(&dir, recorder);
    assert_eq!(dir.event_counts(), "span:sys_enter_getppid=2");
    assert!(spans[0].duration() >= 20 * MS);
}

#[test]
fn match_pairs_across_tasks_and_the_span_is_its_beginners() {
    let dir = Scratch::new();
    let rule = "-e sched:sched_process_fork --until sched:sched_process_exit --match child_pid=pid";
    let (mut waits, recorder) = record(&dir, rule);
    waits.step("child 20");
    let spans = stop(&dir, recorder);
    assert_eq!((spans.len(), spans[0].tid), (1, waits.pid().into()));
    assert!(spans[0].duration() >= 20 * MS && !is_unfinished(&spans[0]));
}

#[test]
fn beginnings_that_never_end_are_all_accounted_for() {
    let dir = Scratch::new();
    let rule = "-e syscalls:sys_enter_lseek --until syscalls:sys_exit_getpgid --match offset=ret";
    let (mut waits, mut recorder) = record(&dir, rule);
    waits.step("seeks 70000");
    // The oldest make room, so that the rule does not stay blind.
    let mut counts = [0; 3];
    wait_until("room in the table", || {
        let status = recorder.status();
        let (lost, [open, unpaired]) = (status.total().lost, open_and_unpaired(status));
        counts = [open, unpaired, lost];
        unpaired > 0 && counts.iter().sum::<u64>() == 70000
    });
    assert!(counts[0] > 1000, "{counts:?}");
}

#[test]
fn spans_share_their_tracepoints() {
    let dir = Scratch::new();
    let ends = "-e 'syscalls:sys_enter_getp[gp]id' --until raw_syscalls:sys_exit";
    let begins = "-e raw_syscalls:sys_enter --until syscalls:sys_exit_getpgid";
    dir.perfsieve(&format!(
        "record {ends} {begins} -- waits begin 0 end 0 end 0"
    ))
    .ok();
    assert_eq!(
        dir.event_counts(),
        "span:sys_enter=2 span:sys_enter_getpgid=2 span:sys_enter_getppid=1"
    );
}

#[test]
fn a_new_thread_does_not_end_the_span_of_a_dead_one() {
    let dir = Scratch::new();
    let steps = "abandon 0 end-in-thread 0 ".repeat(200);
    dir.perfsieve(&format!(
        "record {PAIR} --summary sum.json -- waits {steps}"
    ))
    .ok();
    assert_eq!(dir.summary("sum.json").total(), Counts::kept(0));
}

#[test]
fn a_sleep_is_time_off_the_cpu_with_the_sleepers_stack_and_ends_in_the_run_queue() {
    let dir = Scratch::new();
    let calls = "-e span:sys_clock_nanosleep,span:offcpu,span:runqueue";
    let (mut waits, recorder) = record(&dir, &format!("{calls} -g"));
    waits.step("nap 300");
    let spans = stop(&dir, recorder);
    assert!(spans.iter().all(|span| span.tid == i64::from(waits.pid())));
    let call = spans.iter().find(|span| span.name == NAP).unwrap();
    let start = |span: &ScriptEvent| span.time_ns - span.duration();
    let within = |name: &'static str| {
        let is_within = move |span: &&ScriptEvent| {
            span.name == name && start(span) > start(call) && span.time_ns < call.time_ns
        };
        spans.iter().filter(is_within)
    };
    let sleep = within("span:offcpu").max_by_key(|span| span.duration());
    let sleep = sleep.unwrap();
    assert!(sleep.duration() > call.duration() / 2, "{sleep:?}");
    assert!(sleep.json["stack"].to_string().contains("nanosleep"));
    let wait = within("span:runqueue").find(|span| span.time_ns >= sleep.time_ns);
    assert!(start(wait.unwrap()) > start(sleep), "{wait:?}");
}

#[test]
fn a_wait_for_a_kernel_mutex_is_a_span_of_the_waiter() {
    let dir = Scratch::new();
    let (mut waits, recorder) = record(&dir, "-e span:lock -g --filter 'duration >= 40000000'");
    let waiter = number(&mut waits, "contend 40");
    let spans = stop(&dir, recorder);
    let is_the_wait = |span: &&ScriptEvent| {
        span.tid as u64 == waiter && span.json["stack"].to_string().contains("tty_read")
    };
    assert!(spans.iter().any(|span| is_the_wait(&span)), "{spans:?}");
}

#[test]
fn bad_pairs_are_refused_before_anything_starts() {
    let dir = Scratch::new();
    for (rule, cause) in [
        (format!("{PAIR} --match nothing"), "no field nothing"),
        ("-e sched:sched_switch --match prev_pid".into(), "--until"),
        ("-e span:ofcpu".into(), "span:offcpu"),
    ] {
        let output = dir.perfsieve(&format!("record {rule} -- touch ran")).run();
        assert!(!output.says(cause).status.success());
        assert!(!dir.path("ran").exists());
    }
}
