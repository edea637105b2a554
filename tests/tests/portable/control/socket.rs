//! The Unix socket, and `ctl`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use perfsieve_tests::{CALL, Recorder, Scratch, wait_until};
use serde_json::{Value, json};

use super::{decoded, recording, refused};

fn connect(recorder: &Recorder) -> UnixStream {
    UnixStream::connect(&recorder.socket).unwrap()
}

fn reply(stream: &UnixStream) -> Value {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    serde_json::from_str(&line).unwrap()
}

#[test]
fn ctl_prints_the_reply_and_its_exit_status_tells_the_outcome() {
    let dir = Scratch::new();
    let (mut steps, recorder) = recording(
        &dir,
        "--control unix:sock -D -1 -e sched:sched_process_exec",
    );
    assert_eq!(
        dir.perfsieve("ctl sock enable").ok().stdout,
        "Events enabled\n"
    );
    let again = dir.perfsieve("ctl --json sock enable").ok().json();
    assert_eq!(
        again,
        json!({"ok": true, "message": "Events already enabled"})
    );
    dir.perfsieve(&format!(
        "ctl sock enable-event -k {CALL} --filter 'comm ~ \"work*\" && cpu >= 0'"
    ))
    .ok();
    steps.calls(3);
    dir.perfsieve("ctl sock rules")
        .ok()
        .prints("comm ~ \"work*\"");
    dir.perfsieve("ctl sock status").ok().prints(CALL);
    dir.perfsieve("ctl sock enabel")
        .fails(1)
        .says("did you mean enable?");
    assert_eq!(
        dir.perfsieve("ctl sock remove-rule 99 --json")
            .fails(1)
            .json()["ok"],
        false
    );
    dir.perfsieve("ctl sock stop").ok();
    assert_eq!(decoded(&dir, CALL), 3);
    recorder.process.wait().ok();
    dir.perfsieve("ctl sock ping")
        .fails(1)
        .says("it does not exist");
}

#[test]
fn replies_come_in_order_and_a_half_closed_client_needs_no_newline() {
    let dir = Scratch::new();
    let (_steps, recorder) = recording(&dir, &format!("-e {CALL}"));
    let mut client = connect(&recorder);
    client
        .write_all(b"disable\r\nping\n\n\0\x01\xff\nenable")
        .unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    let mut text = String::new();
    client.read_to_string(&mut text).unwrap();
    let replies: Vec<Value> = text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let messages: Vec<&Value> = replies.iter().map(|reply| &reply["message"]).collect();
    let binary = "a command must be UTF-8 text with no control characters";
    assert_eq!(messages, ["Events disabled", "", binary, "Events enabled"]);
    recorder.stop().ok();
}

#[test]
fn bad_clients_hold_up_nobody() {
    let dir = Scratch::new();
    let (mut steps, mut recorder) = recording(&dir, &format!("-e {CALL}"));
    let mut deaf = connect(&recorder);
    deaf.set_nonblocking(true).unwrap();
    while deaf.write("status\n".repeat(1000).as_bytes()).is_ok() {}
    let mut slow = connect(&recorder);
    slow.write_all(b"dis").unwrap();
    // If this partial line were run as a command, it would disable every event.
    connect(&recorder).write_all(b"disable").unwrap();
    refused(&mut recorder, &"x".repeat(100_000), "at most 65536 bytes");
    assert_eq!(recorder.ok("enable")["message"], "Events already enabled");
    steps.calls(5);
    recorder.stop().ok();
    assert_eq!(decoded(&dir, CALL), 5);
}

#[test]
fn one_client_over_the_limit_is_told_so() {
    let dir = Scratch::new();
    let (_steps, recorder) = recording(&dir, &format!("--control unix:sock -e {CALL}"));
    let connect = |_| UnixStream::connect(dir.path("sock")).unwrap();
    let mut clients: Vec<UnixStream> = (0..128).map(connect).collect();
    for client in &mut clients {
        client.write_all(b"ping\n").unwrap();
    }
    assert!(clients.iter().all(|client| reply(client)["ok"] == true));
    dir.perfsieve("ctl sock ping")
        .fails(1)
        .says("128 clients are connected");
    clients.pop();
    wait_until("a free place", || {
        dir.perfsieve("ctl sock ping").run().status.success()
    });
    recorder.stop().ok();
}
