//! `--attach`: raw tracepoints, the classic program and perf's own events give the same records.

use std::fs;

use perfsieve_tests::{CALL, Scratch, ScriptEvent, Steps, first_cpu};
use serde_json::{Value, json};

const CALLS: &str =
    "raw_syscalls:*,syscalls:sys_*_getppid,syscalls:sys_*_openat,syscalls:sys_*_write";
const SCHEDULER: &str = "sched:sched_switch,sched:sched_waking,sched:sched_wakeup";

/// Records one workload in each of `modes` at once. Gives its pid, and the events of each from the
/// workload's first call to its last.
fn record_at_once<const N: usize>(modes: [&str; N], flags: &str) -> (i64, [Vec<ScriptEvent>; N]) {
    let dir = Scratch::new();
    // On one CPU, both tracers see the workload's hits in one order.
    let mut steps =
        Steps::start(dir.command(&format!("taskset -c {} workload steps", first_cpu())));
    steps.calls(1);
    let pid = steps.pid();
    let recorders = modes.map(|mode| {
        dir.recorder(&format!(
            "record --attach {mode} -m 4M {flags} -p {pid} -o {mode}"
        ))
    });
    for step in [
        "calls 1",
        "open /no/such/file 3",
        "ping-pong 20",
        "spin 20",
        "calls 1",
    ] {
        steps.step(step);
        steps.wait_until_asleep();
    }
    for mut recorder in recorders {
        assert_eq!(recorder.status().total().lost, 0);
        recorder.stop().ok();
    }
    let between_calls = |mode| {
        let events = dir.events(mode);
        let is_call = |event: &ScriptEvent| event.name == CALL;
        let first = events.iter().position(is_call).unwrap();
        events[first..events.iter().rposition(is_call).unwrap()].to_vec()
    };
    (pid.into(), modes.map(between_calls))
}

/// Everything but the time and the tracer's own frames, in a recording of `target`.
fn comparable(event: &ScriptEvent, target: i64) -> Value {
    let is_named = event.pid == target;
    let mut event = event.json.clone();
    event["time_ns"].take();
    // Each collector names the tasks outside its scope from procfs, in its own time.
    if !is_named {
        event["comm"].take();
    }
    let is_tracers = |frame: &Value| {
        let symbol = frame["symbol"].as_str().unwrap_or_default();
        let prefixes = ["__bpf_trace_", "perf_trace_", "__traceiter_"];
        prefixes.iter().any(|prefix| symbol.starts_with(prefix))
    };
    if let Some(stack) = event.get_mut("stack").and_then(Value::as_array_mut) {
        // Another program's threads may change what its frame pointer leads to, between two walks.
        let is_steady = |frame: &Value| is_named || frame["dso"] == "[kernel.kallsyms]";
        stack.retain(|frame| is_steady(frame) && !is_tracers(frame));
        // On arm64 the kernel gives the call site of a perf tracepoint twice.
        if cfg!(target_arch = "aarch64") && stack.len() > 1 && stack[0] == stack[1] {
            stack.remove(0);
        }
        for frame in stack.iter_mut().filter(|_| !is_named) {
            *frame = frame["ip"].take();
        }
    }
    event
}

#[track_caller]
fn assert_same<'a>(
    what: &str,
    least: usize,
    (target, [left, right]): (i64, [&'a [ScriptEvent]; 2]),
    select: impl Fn(&'a [ScriptEvent]) -> Vec<&'a ScriptEvent>,
) {
    let (left, right) = (select(left), select(right));
    for (left, right) in left.iter().zip(&right) {
        let [left, right] = [left, right].map(|event| comparable(event, target));
        assert_eq!(left, right, "{what}");
    }
    assert_eq!(left.len(), right.len(), "{what}");
    assert!(left.len() >= least, "{what}: only {}", left.len());
}

fn raw_and_classic_agree(flags: &str) {
    let flags = format!("-e '{CALLS},{SCHEDULER}' {flags}");
    let (pid, [raw, classic]) = record_at_once(["raw", "classic"], &flags);
    let both = (pid, [&raw[..], &classic[..]]);
    // The kernel chooses the order of the two programs on one tracepoint, so each event has its own.
    for (name, least) in [
        ("syscalls:sys_enter_openat", 3),
        ("syscalls:sys_exit_openat", 3),
        ("syscalls:sys_enter_write", 20),
        ("syscalls:sys_exit_write", 20),
        ("raw_syscalls:sys_exit", 40),
        ("raw_syscalls:sys_enter", 40),
    ] {
        assert_same(name, least, both, |events| {
            let getppid = json!(libc::SYS_getppid);
            let is_wanted = |event: &&ScriptEvent| {
                event.name == name && event.tid == pid && event.fields["id"] != getppid
            };
            events.iter().filter(is_wanted).collect()
        });
    }
    // A switch can come between two tracers' programs for a call, but not while the task sleeps.
    assert_same("switches", 40, both, |events| {
        let is_its = |event: &&ScriptEvent| {
            event.fields["prev_pid"] == pid || event.fields["next_pid"] == pid
        };
        let switches: Vec<_> = events.iter().filter(is_its).collect();
        let sleeps = |event: &&ScriptEvent| event.tid == pid && event.fields["prev_state"] == 1;
        let first = switches.iter().position(sleeps).unwrap();
        switches[first..switches.iter().rposition(sleeps).unwrap()].to_vec()
    });
    // Those that an interrupt makes can be hidden from the classic program.
    for name in ["sched:sched_waking", "sched:sched_wakeup"] {
        assert_same(name, 10, both, |events| {
            let echo = events
                .iter()
                .find(|event| event.pid == pid && event.tid != pid);
            let threads = [pid, echo.unwrap().tid];
            let is_between_them = |event: &&ScriptEvent| {
                let woken = event.fields["pid"].as_i64();
                [
                    [event.tid, woken.unwrap_or(0)],
                    [woken.unwrap_or(0), event.tid],
                ]
                .contains(&threads)
            };
            let named = events.iter().filter(|event| event.name == name);
            named.filter(is_between_them).collect()
        });
    }
}

#[test]
fn raw_and_classic_give_the_same_records() {
    raw_and_classic_agree("");
}

#[test]
fn raw_and_classic_give_the_same_stacks() {
    raw_and_classic_agree("-g");
}

#[test]
fn task_gives_the_same_system_calls() {
    let flags = "-e 'syscalls:sys_*_getppid,syscalls:sys_*_openat,syscalls:sys_*_read'";
    let (pid, [auto, task]) = record_at_once(["auto", "task"], flags);
    assert_same("calls", 80, (pid, [&auto[..], &task[..]]), |events| {
        // A switch can come between the two tracers, so only each thread's calls have one order.
        let mut events = Vec::from_iter(events);
        events.sort_by_key(|event| event.tid);
        events
    });
}

#[test]
fn task_filters_excludes_and_counts_with_no_program() {
    let dir = Scratch::new();
    let rule = "-e 'syscalls:sys_*_getppid,syscalls:sys_exit_openat' --exclude 'sys_exit_getppid'";
    let filtered = "-e syscalls:sys_exit_write --filter 'ret > 1'";
    dir.write("steps", "calls 7\nping-pong 5\n");
    dir.perfsieve(&format!(
        "record --attach task {rule} {filtered} --summary sum.json -- workload steps"
    ))
    .stdin(fs::File::open(dir.path("steps")).unwrap())
    .ok();
    let ledger = dir.summary("sum.json");
    assert_eq!(
        (
            ledger.of(CALL).kept,
            ledger.of("syscalls:sys_exit_write").filtered
        ),
        (7, 10)
    );
    assert!(!ledger.names().contains(&"syscalls:sys_exit_getppid"));
    assert_eq!(dir.samples("perf.data"), ledger.total().kept);
}

#[test]
fn task_refuses_by_name_what_needs_a_program() {
    let dir = Scratch::new();
    let workload = perfsieve_tests::program("workload");
    for (flags, named) in [
        (format!("-e {CALL}/rate=5/"), "rate"),
        (format!("-e {CALL} --channel own"), "channel"),
        (format!("-e {CALL} --comm workload"), "--comm"),
        (
            format!("--overwrite -e {CALL} --snapshot-on sched:sched_process_exit"),
            "trigger",
        ),
        (
            format!("-e uprobe:{}:workload_spin", workload.display()),
            "probe",
        ),
    ] {
        let refused = dir.perfsieve(&format!("record --attach task {flags} -- touch ran"));
        refused.fails(1).says(named).says("--attach task");
        assert!(!dir.path("ran").exists());
    }
    let unknown = dir.perfsieve("record --attach fast -- true");
    unknown.fails(2).says("auto, raw, classic and task");
}

#[test]
fn the_dry_run_says_what_each_event_gets_and_why() {
    let dir = Scratch::new();
    let events = "sched:sched_switch,sched:sched_waking/name=own/,sched:sched_process_exit";
    for (mode, wanted) in [
        ("auto", ["classic", "classic", "raw"]),
        ("classic", ["classic"; 3]),
        ("task", ["task"; 3]),
    ] {
        let line = format!("record --dry-run --attach {mode} -e {events}");
        let plan = dir.perfsieve(&format!("{line} --json -- true")).ok().json();
        let events = plan["events"].as_array().unwrap();
        let got: Vec<_> = events.iter().map(|event| &event["attach"]).collect();
        assert_eq!(got, wanted, "{plan}");
        let why = events[2]["attach_reason"].as_str().unwrap();
        dir.perfsieve(&format!("{line} -- true"))
            .ok()
            .prints(&format!("{}: {why}", wanted[2]));
    }
    let report = dir.perfsieve("doctor").ok();
    report.prints("raw-tracepoints").prints("sched_switch");
}

/// Has far more threads than CPUs flood, beside a real-time one, sampling and interrupts' events.
/// Gives the calls that were made, those that each event counted, and the missed hits.
fn contended(mode: &str) -> (u64, [u64; 3], Option<u64>) {
    let dir = Scratch::new();
    let (number, exit) = (libc::SYS_getppid, "syscalls:sys_exit_getppid");
    let flags = format!(
        "-e {CALL},{exit} -e raw_syscalls:sys_enter --filter 'id == {number}' \
         -e {SCHEDULER},irq:softirq_entry,timer:hrtimer_expire_entry -e cpu-clock/period=500000/"
    );
    let line =
        format!("record --attach {mode} {flags} --summary sum.json -- workload contend 40000");
    let made = dir.perfsieve(&line).ok().stdout.trim().parse().unwrap();
    let ledger = dir.summary("sum.json");
    // A program that wrote into another's scratch buffer would leave other values, or another id.
    let printed = dir.perfsieve("script -F event,trace").ok().stdout;
    let lines = |text: &str| printed.lines().filter(|line| line.contains(text)).count() as u64;
    assert_eq!(printed.lines().count() as u64, ledger.total().kept);
    assert_eq!(lines(CALL), ledger.of(CALL).kept);
    assert_eq!(
        lines(&format!("raw_syscalls:sys_enter: NR {number} ")),
        ledger.of("raw_syscalls:sys_enter").kept
    );
    let mut results: Vec<_> = printed.lines().filter(|line| line.contains(exit)).collect();
    results.dedup();
    assert_eq!(results.len(), 1, "{results:?}");
    let counted = [CALL, exit, "raw_syscalls:sys_enter"]
        .map(|name| ledger.of(name).kept + ledger.of(name).lost);
    (made, counted, ledger.0["missed"].as_u64())
}

#[test]
fn counts_are_exact_under_contention() {
    let (made, counted, _) = contended("auto");
    assert_eq!(counted, [made; 3]);
}

#[test]
fn forced_raw_reports_as_missed_whatever_it_skips() {
    let (made, counted, missed) = contended("raw");
    let skipped: u64 = counted
        .iter()
        .map(|&counted| made.checked_sub(counted).unwrap())
        .sum();
    assert!(
        skipped <= missed.unwrap_or(0),
        "{skipped} skipped, {missed:?} missed"
    );
}

#[test]
fn missed_is_known_on_every_kernel_while_all_programs_are_raw() {
    let dir = Scratch::new();
    dir.perfsieve(&format!(
        "record --attach raw -e {CALL} --summary sum.json -- workload once"
    ))
    .ok();
    assert!(dir.summary("sum.json").0["missed"].is_u64());
}
