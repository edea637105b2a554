//! Finding a stall in a real server, by the commands of the README and docs/latency.md.

use perfsieve_tests::{Scratch, wait_until};

#[test]
fn one_command_names_the_stalled_call_and_its_stack() {
    let dir = Scratch::new();
    let server = dir.postgres_server("-F -c max_prepared_transactions=1");
    // A prepared transaction keeps its row locked, with no session to keep open.
    let psql = || dir.postgres("psql -X postgres");
    let lock =
        "CREATE TABLE t AS SELECT 1 AS n; BEGIN; UPDATE t SET n = 2; PREPARE TRANSACTION 'p';";
    psql().input(lock).ok();
    let tracer = dir.recorder(&format!(
        "trace -e 'span:sys_*' --filter 'duration > 100ms' -g -p {}",
        server.pid()
    ));
    let update = psql().input("SET lock_timeout = '1s'; UPDATE t SET n = 3;");
    update.ok().says("lock timeout");
    let output = tracer.stop().ok();
    server.stop_by(libc::SIGINT).ok();

    // Waits for clients are long too, and so is any call that waits for a CPU.
    let mut spans = output.stdout.split("\n\n");
    let stall = spans
        .find(|span| span.contains(" span:sys_epoll_") && span.contains(" XactLockTableWait+"));
    let stall = stall.unwrap_or_else(|| panic!("no stall in {output}"));
    for text in [" heap_update+", " PostgresMain+"] {
        assert!(stall.contains(text), "no {text} in {stall}");
    }
    let is_shown = |line: &str| line.contains(" duration=") && !line.ends_with("unfinished");
    assert!(stall.lines().next().is_some_and(is_shown), "{stall}");
}

/// Has one commit sleep for 100 ms before it flushes the log.
fn commit_slowly(dir: &Scratch) {
    let script = "SET commit_siblings = 0; SET commit_delay = 100000; CREATE TABLE stalled ();";
    dir.postgres("psql -X postgres").input(script).ok();
}

/// It sleeps in `select`, which libc makes by this call.
const STALLED: &str = "span:sys_pselect6";

#[test]
fn a_snapshot_holds_the_moments_before_the_stall() {
    let dir = Scratch::new();
    let server = dir.postgres_server("");
    // The server's main process waits in the same call, but on its sockets.
    let recorder = dir.recorder(&format!(
        "record -e 'span:sys_*' -e usdt:postgresql:query__start/str=arg1/ --overwrite \
         --snapshot-on '{STALLED} if duration > 50ms && n == 0' -p {}",
        server.pid()
    ));
    commit_slowly(&dir);
    let is_dated = |name: &String| name.starts_with("perf.data.2");
    wait_until("a snapshot", || dir.recordings().iter().any(is_dated));
    recorder.stop().ok();
    server.stop_by(libc::SIGINT).ok();

    let events = dir.events(&dir.recordings().into_iter().find(is_dated).unwrap());
    // A wait for a spinlock sleeps in that way too, but briefly.
    let stall = events.iter().position(|event| {
        event.name == STALLED && event.fields["n"] == 0 && event.duration() > 50_000_000
    });
    let (before, stall) = (&events[..stall.unwrap()], &events[stall.unwrap()]);
    assert!(stall.duration() >= 100_000_000, "{stall:?}");
    let before = Vec::from_iter(before.iter().filter(|event| event.tid == stall.tid));
    let query = before
        .iter()
        .rev()
        .find_map(|event| event.fields["arg1"].as_str());
    assert_eq!(query, Some("CREATE TABLE stalled ();"));
    assert!(before.iter().any(|event| event.name == "span:sys_recvfrom"));
}
