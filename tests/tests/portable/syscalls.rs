//! `perfsieve syscalls`, and the units and errno names of filters, on workloads with known calls.

use perfsieve_tests::{Scratch, wait_until};
use serde_json::{Value, json};

/// Each line from the call's name on.
fn calls(stdout: &str) -> Vec<&str> {
    let after_task = |line| str::split_once(line, '/')?.1.split_once(' ');
    let calls = stdout.lines().filter_map(after_task);
    calls.map(|(_, call)| call).collect()
}

fn row<'a>(summary: &'a Value, call: &str) -> &'a Value {
    let mut rows = summary["calls"].as_array().expect("rows").iter();
    rows.find(|row| row["call"] == call).expect(call)
}

#[test]
fn a_line_has_the_duration_task_path_flags_and_errno() {
    let output = Scratch::new()
        .perfsieve("syscalls -- workload open /no/such 3")
        .ok();
    let call = r#"openat(AT_FDCWD, "/no/such", O_RDONLY|O_CLOEXEC) = -1 ENOENT"#;
    let lines = Vec::from_iter(output.stdout.lines().filter(|line| line.ends_with(call)));
    assert_eq!(lines.len(), 3, "{}", output.stdout);
    let words = Vec::from_iter(lines[0].split_whitespace());
    assert!(
        words[0].parse::<f64>().is_ok() && words[1] == "ms",
        "{words:?}"
    );
    assert!(words[2].starts_with("workload/"), "{words:?}");
    assert_eq!(calls(&output.stdout).last(), Some(&"exit_group(0) = ?"));
}

#[test]
fn calls_are_chosen_by_name_pattern_and_negation() {
    let dir = Scratch::new();
    let names = |flags: &str| {
        let output = dir
            .perfsieve(&format!("syscalls --json {flags} -- workload calls 5"))
            .ok();
        let name = |call: &Value| call["call"].as_str().expect("a name").to_owned();
        Vec::from_iter(output.json_lines().iter().map(name))
    };
    assert_eq!(names("-e getppid"), ["getppid"; 5]);
    assert_eq!(names("-e trace=getpp*,exit* -e !getppid"), ["exit_group"]);
    let rest = names("-e !getppid,exit_group,fstat");
    assert!(rest.iter().any(|name| name == "sigaltstack"), "{rest:?}");
    for name in ["getppid", "exit_group", "fstat"] {
        assert!(!rest.contains(&name.into()), "{rest:?}");
    }
}

#[test]
fn failure_keeps_only_errors_and_json_has_their_parts() {
    let dir = Scratch::new();
    let output = dir.perfsieve("syscalls --failure --json -- workload open /no/such 4");
    let calls = output.ok().json_lines();
    assert!(calls.iter().all(|call| call["errno"].is_string()));
    let args = json!({"dfd": "AT_FDCWD", "filename": "/no/such", "flags": "O_RDONLY|O_CLOEXEC"});
    let opens = Vec::from_iter(calls.iter().filter(|call| call["args"] == args));
    assert_eq!(opens.len(), 4);
    assert_eq!(opens[0]["errno"], "ENOENT");
    assert_eq!(opens[0]["fields"]["ret"], -2);
}

#[test]
fn duration_keeps_the_slow_call_and_g_gives_its_stack() {
    let dir = Scratch::new();
    for flags in [
        "--duration 150",
        "--duration 0.15s",
        "--filter 'duration > 150ms'",
    ] {
        let line = format!("syscalls --json -g {flags} -- sleep 0.2");
        let calls = dir.perfsieve(&line).ok().json_lines();
        let is_sleep = |call: &&Value| call["call"].as_str().unwrap().ends_with("nanosleep");
        assert!(calls.iter().find(is_sleep).expect("the sleep")["stack"][0].is_object());
        assert!(
            calls
                .iter()
                .all(|call| call["fields"]["duration"].as_u64() > Some(150_000_000))
        );
    }
}

#[test]
fn socket_addresses_are_decoded() {
    let line = "syscalls -e socket,bind,connect,sendto -- workload connect no.sock";
    let output = Scratch::new().perfsieve(line).ok();
    let ports = output
        .stderr
        .lines()
        .find_map(|line| line.strip_prefix("ports "));
    let (tcp, udp) = ports
        .and_then(|ports| ports.split_once(' '))
        .expect("the ports");
    for text in [
        "socket(AF_INET, SOCK_STREAM|SOCK_CLOEXEC, 0) = ".into(),
        ", {AF_INET, 127.0.0.1:0}, 16) = 0".into(),
        format!(", {{AF_INET, 127.0.0.1:{tcp}}}, 16) = 0"),
        format!(", 4, MSG_NOSIGNAL, {{AF_INET, 127.0.0.1:{udp}}}, 16) = 4"),
        r#", {AF_UNIX, "no.sock"}, 10) = -1 ENOENT"#.into(),
    ] {
        assert!(output.stdout.contains(&text), "{text}\n{}", output.stdout);
    }
}

#[test]
fn stock_perf_reads_a_span_with_a_socket_address() {
    let dir = Scratch::new();
    dir.perfsieve("record -e span:sys_connect -- workload connect no.sock")
        .ok();
    dir.perf("script")
        .ok()
        .prints("uservaddr=01 00 6e 6f 2e 73 6f 63 6b 00 ");
}

#[test]
fn a_path_can_neither_end_its_quotes_nor_steer_the_terminal() {
    let (dir, path) = (Scratch::new(), "/a\"\\\n\x1b[2J");
    let run = |flags: &str| {
        let line =
            format!("syscalls -e openat --filter 'filename ~ \"/a*\"' {flags} -- workload open");
        dir.perfsieve(&line).args([path, "1"]).ok()
    };
    assert_eq!(
        calls(&run("").stdout),
        [r#"openat(AT_FDCWD, "/a\"\\\n\x1b[2J", O_RDONLY|O_CLOEXEC) = -1 ENOENT"#]
    );
    assert_eq!(run("--json").json()["args"]["filename"], path);
}

#[test]
fn a_call_that_is_still_blocked_at_the_end_is_unfinished() {
    let dir = Scratch::new();
    let mut steps = dir.steps();
    let recorder = dir.recorder(&format!("syscalls -e read,getppid -p {}", steps.pid()));
    steps.calls(2);
    let state = format!("/proc/{}/stat", steps.pid());
    wait_until("the workload reads its next step", || {
        std::fs::read_to_string(&state).unwrap().contains(") S ")
    });
    let output = recorder.stop();
    let calls = calls(&output.stdout);
    assert_eq!(
        calls
            .iter()
            .filter(|call| call.starts_with("getppid() = "))
            .count(),
        2
    );
    let last = calls.last().expect("calls");
    assert!(
        last.starts_with("read(0, 0x") && last.ends_with(") = ? <unfinished>"),
        "{last}"
    );
    steps.finish();
}

#[test]
fn the_summary_is_exact_and_records_nothing() {
    let dir = Scratch::new();
    let line =
        "syscalls -s --json --summary sum.json -- workload calls 6000 --threads 2 --children 2";
    let summary = dir.perfsieve(line).ok().json();
    let getppid = row(&summary, "getppid");
    assert_eq!(
        (&getppid["count"], &getppid["errors"]),
        (&json!(6000), &json!(0))
    );
    let times =
        ["min", "p50", "p90", "p99", "max", "sum"].map(|key| getppid[key].as_u64().unwrap());
    assert!(times.is_sorted(), "{getppid}");
    assert_eq!(getppid["avg"], times[5] / 6000);
    assert_eq!(dir.summary("sum.json").total().kept, 0);

    let flags = "-s -e openat --filter 'filename == /no/such' -- workload open /no/such 7";
    let summary = dir
        .perfsieve(&format!("syscalls --json {flags}"))
        .ok()
        .json();
    assert_eq!(row(&summary, "openat")["errnos"], json!({"ENOENT": 7}));
    let text = dir.perfsieve(&format!("syscalls {flags}")).ok().stdout;
    let rows = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace().take(3)).join(" "));
    assert_eq!(
        Vec::from_iter(rows),
        ["syscall calls errors", "openat 7 7", "total 7 7"]
    );
}

#[test]
fn errno_names_filter_in_the_program_and_in_the_kernels_own_matcher() {
    let dir = Scratch::new();
    let event = "syscalls:sys_exit_openat";
    for attach in ["auto", "task"] {
        let flags = format!("--attach {attach} -e {event} --filter 'ret == -ENOTDIR'");
        dir.perfsieve(&format!("record {flags} -- workload open /dev/null/x 3"))
            .ok();
        assert_eq!(dir.samples("perf.data"), 3, "{attach}");
    }
}

#[test]
fn mistakes_are_named_before_anything_starts() {
    let dir = Scratch::new();
    for (line, code, message) in [
        ("syscalls -e opnat", 1, "sys_openat"),
        (
            "syscalls -e sched:sched_switch",
            2,
            "`perfsieve trace` takes other events",
        ),
        ("syscalls --duration soon", 2, "expected milliseconds"),
        ("syscalls --filter 'duration > 10 ms'", 2, "with no space"),
        (
            "syscalls --filter 'duration > 10m'",
            1,
            "the units are ns, us, ms, s",
        ),
        (
            "syscalls --filter 'ret == -ENOEN'",
            1,
            "did you mean ENOENT",
        ),
        ("trace -s", 2, "perfsieve syscalls -s"),
        ("trace --failure", 2, "perfsieve syscalls --failure"),
        ("trace --duration 1", 2, "perfsieve syscalls --duration"),
    ] {
        dir.perfsieve(&format!("{line} -- touch ran"))
            .fails(code)
            .says(message);
        assert!(!dir.path("ran").exists(), "{line}");
    }
}

#[test]
fn bare_trace_points_to_syscalls() {
    let dir = Scratch::new();
    dir.perfsieve("trace -- workload once")
        .ok()
        .says("perfsieve syscalls");
}
