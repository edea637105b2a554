//! Control never waits for a reader, of the records or of the messages.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use perfsieve_tests::{CALL, Recorder, Scratch, Steps};

use super::{Fifos, decoded, refused};

/// A recording of `steps` whose standard output is a pipe that nobody reads.
fn unread(dir: &Scratch, steps: &Steps, line: &str) -> Recorder {
    let line = format!(
        "{line} --control unix:sock --summary sum.json -m 64K -p {}",
        steps.pid()
    );
    Recorder::start(
        dir.perfsieve(&line).stdout(Stdio::piped()),
        dir.path("sock"),
    )
}

#[test]
fn a_stalled_stream_or_printer_holds_up_no_command_and_no_exit() {
    // `trace` has a pipe to its printer, too.
    for (verb, pipes) in [("record -o -", 1), ("trace", 2)] {
        let dir = Scratch::new();
        let mut steps = dir.steps();
        let mut recorder = unread(&dir, &steps, &format!("{verb} -e {CALL}"));
        let made = steps.stall(&mut recorder, pipes);
        refused(&mut recorder, "rotate", "stream");
        refused(&mut recorder, "snapshot", "stream");
        refused(&mut recorder, "stop", "stopped reading");
        recorder.process.wait().exited(1);
        assert_eq!(dir.summary("sum.json").of(CALL).hits(), made);
    }
}

#[test]
fn a_stream_whose_very_header_is_not_read_is_attached_and_answers() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    // A socket holds less than the formats of all system calls.
    let (_unread, output) = std::os::unix::net::UnixStream::pair().unwrap();
    let line = format!(
        "record -o - -e 'syscalls:*' --control unix:sock -p {}",
        steps.pid()
    );
    let record = dir
        .perfsieve(&line)
        .stdout(std::os::fd::OwnedFd::from(output));
    let mut recorder = Recorder::start(record, dir.path("sock"));
    steps.calls(5);
    assert_eq!(recorder.ok("disable")["message"], "Events disabled");
    assert_eq!(recorder.status().total().kept, 0);
    refused(&mut recorder, "stop", "stopped reading");
    recorder.process.wait().exited(1);
}

#[test]
fn a_blocked_standard_error_holds_up_nothing_and_its_losses_are_told() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    dir.sh("mkfifo log").ok();
    let log = File::options()
        .read(true)
        .write(true)
        .open(dir.path("log"))
        .unwrap();
    let script = format!(
        "exec perfsieve record --control fifo:control,ack -D -1 -e 'syscalls:sys_enter_get*' -p {} 2>log",
        steps.pid()
    );
    let mut record = dir.sh(&script).spawn();
    let mut fifos = Fifos::open(&dir, &mut record);
    let fill = |fifos: &mut Fifos| fifos.write("evlist -v\n".repeat(500).as_bytes(), 500);
    fill(&mut fifos);
    fifos.send("enable");
    steps.calls(3);

    let mut lines = BufReader::new(&log).lines();
    assert!(lines.any(|line| line.unwrap().contains("messages were dropped")));
    fill(&mut fifos);
    fifos.stop();
    record.wait().ok();
    assert_eq!(decoded(&dir, CALL), 3);
}

#[test]
fn intervals_that_nobody_reads_do_not_hold_up_a_count() {
    let dir = Scratch::new();
    let steps = dir.steps();
    dir.sh("mkfifo log").ok();
    let log = File::options()
        .read(true)
        .write(true)
        .open(dir.path("log"))
        .unwrap();
    // A pipe that takes this at once is full.
    std::io::Write::write_all(&mut &log, &[b'\n'; 1 << 16]).unwrap();
    let script = format!(
        "exec perfsieve stat --control unix:sock -I 1 -e task-clock -p {} 2>log",
        steps.pid()
    );
    let mut stat = Recorder::start(dir.sh(&script), dir.path("sock"));
    assert_eq!(stat.ok("disable")["message"], "Events disabled");
    stat.stop().ok();
}
