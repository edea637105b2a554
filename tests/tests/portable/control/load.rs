//! Control under a flood.

use std::fs;
use std::process::Stdio;

use perfsieve_tests::{Background, CALL, Counts, Recorder, Scratch, wait_until};

use super::{FORK, OPEN, decoded, recording};

/// Waits for a line, and then floods until its input closes.
fn flooder(dir: &Scratch, threads: u32) -> Background {
    let script = format!(
        "renice -n 10 -p $$ >/dev/null; echo ready; read go; exec workload flood --threads {threads}"
    );
    let mut flooder = dir
        .program("sh")
        .args(["-c", &script])
        .stdin(Stdio::piped())
        .spawn();
    flooder.wait_for_stdout("ready");
    flooder
}

fn release(flooder: &mut Background) {
    std::io::Write::write_all(flooder.child.stdin.as_mut().unwrap(), b"go\n").unwrap();
}

/// Ends the flood, and returns how many calls it made.
fn calls_made(flooder: Background) -> u64 {
    flooder
        .wait()
        .ok()
        .stdout
        .lines()
        .last()
        .unwrap()
        .parse()
        .unwrap()
}

/// The figure after `key` in one of a process's files in procfs.
fn proc_figure(pid: i32, file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    line.split_whitespace().next()?.parse().ok()
}

/// The ids of the BPF links that `pid` holds.
fn links(pid: i32) -> Vec<u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .unwrap()
        .flatten();
    descriptors
        .filter_map(|fd| {
            proc_figure(
                pid,
                &format!("fdinfo/{}", fd.file_name().display()),
                "link_id:",
            )
        })
        .collect()
}

#[test]
fn a_live_exclusion_stops_the_ring_writes_while_the_program_is_attached() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(
        &dir,
        "--summary sum.json -m 1 -e 'syscalls:sys_enter_getp*'",
    );
    let attached = links(recorder.process.pid());
    assert!(!attached.is_empty());
    steps.calls(10);
    recorder.ok("exclude 'syscalls:*_getpp*'");
    // With the collector stopped, nothing can detach or filter, and any write would overflow the ring.
    recorder.process.signal(libc::SIGSTOP);
    steps.calls(20_000);
    assert_eq!(links(recorder.process.pid()), attached);
    recorder.process.signal(libc::SIGCONT);
    recorder.stop().ok();
    assert_eq!(dir.summary("sum.json").of(CALL), Counts::kept(10));
    assert_eq!(decoded(&dir, CALL), 10);
}

#[test]
fn an_untouched_event_is_neither_lost_nor_doubled_by_a_thousand_changes() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let flags = format!("--summary sum.json -m 16M -e {OPEN} -e {CALL} --filter 'comm ~ \"w*\"'");
    let mut recorder = dir.recorder(&format!("record {flags} -p {}", steps.pid()));
    let calls = steps.calls_during(&recorder.socket.clone(), |more_calls| {
        for round in 0..200 {
            more_calls();
            let rule = format!("{FORK},{OPEN}");
            let id = recorder.ok(&format!(
                "enable-event {rule} --filter 'common_pid != {round}'"
            ))["id"]
                .clone();
            recorder.ok(&format!("exclude {OPEN}"));
            recorder.ok(&format!("disable-event {rule}"));
            recorder.ok(&format!("remove-rule {id}"));
            recorder.ok(&format!("enable-event {OPEN}"));
        }
    });
    recorder.stop().ok();
    assert!(calls > 1000);
    assert_eq!(dir.summary("sum.json").of(CALL), Counts::kept(calls));
    assert_eq!(
        dir.perf("script -F tid").ok().stdout.lines().count() as u64,
        calls
    );
}

#[test]
fn with_the_output_never_read_commands_are_answered_and_the_ledger_balances() {
    let dir = Scratch::new();
    let mut flood = flooder(&dir, 2);
    // This target keeps the recording from ending with the flood.
    let idle = dir.steps();
    let line = format!(
        "record --control unix:sock --summary sum.json -o - -m 256K -e {CALL} -e {FORK} -p {},{}",
        flood.pid(),
        idle.pid()
    );
    let mut recorder = Recorder::start(
        dir.perfsieve(&line).stdout(Stdio::piped()),
        dir.path("sock"),
    );
    let resident_kib =
        |recorder: &Recorder| proc_figure(recorder.process.pid(), "status", "RssAnon:").unwrap();
    release(&mut flood);
    wait_until("the rings to overflow", || {
        recorder.status().of(CALL).lost > 0
    });
    let (memory, lost) = (resident_kib(&recorder), recorder.status().of(CALL).lost);

    // Queued in memory, this many events would take over 20 MiB.
    while recorder.status().of(CALL).lost < lost + 300_000 {
        for verb in ["disable", "enable", "disable-event", "enable-event"] {
            recorder.ok(&format!("{verb} {FORK}"));
        }
        for command in ["ping", "rules", "evlist"] {
            recorder.ok(command);
        }
    }
    assert!(resident_kib(&recorder) < memory + 8 * 1024);

    let made = calls_made(flood);
    assert!(recorder.send("stop")["message"].is_string());
    recorder.process.wait();
    let counts = dir.summary("sum.json").of(CALL);
    assert!(
        counts.hits() == made && counts.filtered == 0,
        "{counts:?} of {made}"
    );
}
