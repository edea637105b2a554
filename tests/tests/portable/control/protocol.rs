//! perf's protocol, over FIFOs and descriptors.

use std::io::Write;
use std::process::Stdio;

use perfsieve_tests::{Background, CALL, Counts, Scratch, Steps, enlarge_pipe};

use super::{ACK, FORK, Fifos, decoded, recording};

fn over_fifos(dir: &Scratch) -> (Steps, Background, Fifos) {
    let steps = dir.steps();
    let line = format!(
        "record --control fifo:control,ack -D -1 -e {CALL} -p {}",
        steps.pid()
    );
    let mut record = dir.perfsieve(&line).spawn();
    let fifos = Fifos::open(dir, &mut record);
    (steps, record, fifos)
}

/// The lines that report on switches.
fn messages(stderr: &str) -> Vec<&str> {
    stderr
        .lines()
        .filter(|line| line.starts_with("Event"))
        .collect()
}

#[test]
fn each_message_is_true_and_a_live_reader_sees_only_the_enabled_spans() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let line = "record --control=fifo:control,ack -D -1 --no-buffering -e 'sched:*' -o - -p";
    let mut record = dir
        .perfsieve(line)
        .arg(steps.pid().to_string())
        .stdout(Stdio::piped())
        .spawn();
    let mut script = dir
        .perfsieve("script -i -")
        .stdin(record.child.stdout.take().unwrap())
        .spawn();
    let mut fifos = Fifos::open(&dir, &mut record);
    let forks = |text: &str| text.matches(FORK).count();

    let one = |verb| format!("{verb} {FORK}");
    let mut expected = vec!["Events disabled".to_owned()];
    let mut recorded = 0;
    steps.step("fork 1");
    for (command, message, count, on) in [
        (one("enable"), format!("Event {FORK} enabled"), 2, true),
        (one("disable"), format!("Event {FORK} disabled"), 1, false),
        (
            one("disable"),
            format!("Event {FORK} already disabled"),
            1,
            false,
        ),
        ("enable".into(), "Events enabled".into(), 7, true),
        ("enable".into(), "Events already enabled".into(), 0, true),
        ("disable".into(), "Events disabled".into(), 1, false),
        ("disable".into(), "Events already disabled".into(), 1, false),
    ] {
        fifos.send(&command);
        expected.push(message);
        assert_eq!(messages(&record.stderr()), expected);
        steps.step(&format!("fork {count}"));
        recorded += if on { count } else { 0 };
        script.wait_for("the forks so far", |script| {
            forks(&script.stdout()) == recorded
        });
    }
    fifos.stop();
    record.wait().ok();
    assert_eq!(forks(&script.wait().ok().stdout), 9);
}

#[test]
fn exactly_the_calls_between_the_acks_are_recorded_every_time() {
    let dir = Scratch::new();
    let (mut steps, record, mut fifos) = over_fifos(&dir);
    for _ in 0..50 {
        steps.calls(100);
        fifos.send("enable");
        steps.calls(50);
        fifos.send("disable");
        steps.calls(100);
    }
    fifos.send("stop");
    // The ack of `stop` means that the file is complete.
    assert_eq!(decoded(&dir, CALL), 50 * 50);
    record.wait().ok();
}

#[test]
fn every_way_of_ending_a_command_gets_one_ack() {
    let dir = Scratch::new();
    let (_steps, record, mut fifos) = over_fifos(&dir);
    fifos.write(b"enable", 1);
    fifos.write(b"disable\r\n", 1);
    fifos.write(b"enable\0", 1);
    fifos.write(b"disable\n\0", 1);
    fifos.write(b"enable syscalls:*", 1);
    fifos.write(b"\nping\ndisable\n\nevlist -F\nenable\n", 4);
    fifos.stop();
    let output = record
        .wait()
        .ok()
        .says(&format!("\n{CALL}: sample_period=1"));
    let states: Vec<bool> = messages(&output.stderr)
        .iter()
        .map(|line| line.ends_with("enabled"))
        .collect();
    assert_eq!(
        states,
        [false, true, false, true, false, true, false, true],
        "{output}"
    );
    assert!(!output.stderr.contains("already"), "{output}");
}

#[test]
fn a_shell_reopens_the_fifos_for_each_command() {
    let dir = Scratch::new();
    let (_steps, record, fifos) = over_fifos(&dir);
    drop(fifos);
    let script = "for word in enable disable stop; do echo $word >control; head -c5 ack; done";
    assert_eq!(dir.sh(script).ok().bytes, ACK.repeat(3));
    record.wait().ok().says("Events enabled");
}

#[test]
fn bad_commands_get_an_error_and_an_ack_and_the_recording_goes_on() {
    let dir = Scratch::new();
    let (mut steps, record, mut fifos) = over_fifos(&dir);
    fifos.send("stopx");
    fifos.send("enable no:such");
    // A pause between two parts of the line would end a command.
    enlarge_pipe(&fifos.control, 1 << 18);
    fifos.send(&"x".repeat(200_000));
    fifos.write(b"\x1b[2J\xff\xfe\n", 1);
    fifos.send("enable");
    steps.calls(3);
    fifos.stop();
    let output = record
        .wait()
        .ok()
        .says("failed: unknown command 'stopx'")
        .says("\nfailed: can't find 'no:such' event\n");
    let output = output
        .says("at most 65536 bytes")
        .says("must be UTF-8 text");
    assert!(!output.stderr.contains('\x1b'), "{output}");
    assert_eq!(decoded(&dir, CALL), 3);
}

#[test]
fn acks_that_nobody_reads_hold_up_nobody_and_none_is_dropped() {
    // More than a pipe holds.
    const UNREAD: usize = 14_000;
    let dir = Scratch::new();
    let (mut steps, mut recorder) =
        recording(&dir, &format!("--control fifo:control,ack -D -1 -e {CALL}"));
    let mut fifos = Fifos::open(&dir, &mut recorder.process);
    // A pause between two parts of a line would make two commands of it.
    enlarge_pipe(&fifos.control, 1 << 17);
    fifos
        .control
        .write_all(("ping\n".repeat(UNREAD) + "enable\n").as_bytes())
        .unwrap();
    recorder.process.wait_for_stderr("Events enabled");
    steps.calls(4);
    assert_eq!(recorder.ok("disable")["message"], "Events disabled");
    fifos.write(b"", UNREAD + 1);
    fifos.stop();
    assert_eq!(decoded(&dir, CALL), 4);
}

#[test]
fn a_command_controls_its_own_recording_through_inherited_descriptors() {
    let dir = Scratch::new();
    // `head` fails if our end has made the shared descriptor non-blocking.
    let work = "say() { echo $1 >&7; head -c5 <&8; }
        workload calls 100; say enable; workload calls 50; say disable; workload calls 100";
    dir.write("work.sh", work);
    let script = format!(
        "mkfifo control ack; exec 7<>control 8<>ack
         perfsieve record --control fd:7,8 -D -1 -e {CALL} --summary sum.json -- sh -e work.sh"
    );
    assert_eq!(dir.sh(&script).ok().bytes, ACK.repeat(2));
    assert_eq!(dir.summary("sum.json").of(CALL), Counts::kept(50));
}

#[test]
fn a_hang_up_ends_control_but_not_the_recording() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let line = format!(
        "record --control fd:0,1 -D -1 -o perf.data -e {CALL} -p {}",
        steps.pid()
    );
    let mut record = dir.perfsieve(&line).input("ping\nenable").spawn();
    record.wait_for("two acks", |record| {
        record.stdout().as_bytes() == ACK.repeat(2)
    });
    steps.calls(6);
    steps.finish();
    record.wait().ok();
    assert_eq!(decoded(&dir, CALL), 6);
}

#[test]
fn tasks_and_mappings_made_while_disabled_have_their_names() {
    let dir = Scratch::new();
    dir.copy_program("workload", "renamed");
    let mut shell = Steps::start(dir.program("sh"));
    shell.step("echo ready");
    let mut recorder = dir.recorder(&format!(
        "record -N -D -1 -e cpu-clock:u -p {}",
        shell.pid()
    ));
    shell.step("echo going; exec ./renamed steps");
    shell.calls(0);
    recorder.ok("enable");
    shell.step("spin 100");
    recorder.stop().ok();
    let samples = dir
        .perf("script -F comm,ip,sym")
        .ok()
        .prints("workload_spin");
    assert!(
        samples
            .stdout
            .lines()
            .all(|line| line.trim_start().starts_with("renamed ")),
        "{samples}"
    );
}
