//! USDT probes in Debian's own programs, and in the layouts of other linkers.

use std::collections::HashSet;

use perfsieve_tests::{Counts, Scratch, Steps, event_counts, wait_until};

const LAYOUTS: [&str; 3] = ["usdt_fixed", "usdt_gold", "usdt_mold"];

#[test]
fn every_layout_is_exact_from_the_start() {
    for name in LAYOUTS {
        let dir = Scratch::with_workload(name);
        let events = "usdt:demo:guarded,usdt:demo:tick,usdt:demo:places";
        let steps = "guarded 3 fork 2 ticks 4 operands 1";
        dir.perfsieve(&format!("record -e {events} -- ./{name} {steps}"))
            .ok();
        let expected = "sdt_demo:guarded=5 sdt_demo:places=1 sdt_demo:tick=4";
        assert_eq!(dir.event_counts(), expected, "{name}");
        assert_eq!(dir.events("perf.data")[9].fields["arg3"], -13, "{name}");
    }
}

#[test]
fn a_semaphore_that_the_kernel_misses_is_raised_and_falls_after_a_kill() {
    let dir = Scratch::with_workload("usdt_mold");
    let mut shell =
        Steps::start(dir.command("sh -c 'read line; echo; read line; exec ./usdt_mold'"));
    shell.step("");
    let event = "usdt:./usdt_mold:demo:guarded";
    let mut recorder = dir.recorder(&format!("record -e {event} -p {}", shell.pid()));
    shell.step("exec\nticks 0");
    recorder.process.wait_for_stderr("semaphores");
    shell.step("guarded 4");
    wait_until("the hits", || recorder.status().total() == Counts::kept(4));
    assert_eq!(shell.step("semaphore"), "1");
    recorder.process.stop_by(libc::SIGKILL);
    wait_until("the semaphore to fall", || shell.step("semaphore") == "0");
}

#[test]
fn python_gives_its_function_calls_filtered_by_name() {
    let dir = Scratch::new();
    dir.command("cp /usr/bin/python3.11 python").ok();
    let program = "def wanted_a(): pass\ndef wanted_b(): pass\ndef other(): pass\n\
                   for _ in range(10): wanted_a(); other(); wanted_a(); wanted_b()\n";
    let script = dir.write("calls.py", program);
    let rule = r#"-e usdt:python:function__entry/str=arg1+arg2/ --filter 'arg2 ~ "wanted_*"'"#;
    dir.perfsieve(&format!("record {rule} --summary sum.json -- ./python -S"))
        .arg(&script)
        .env("PYTHONHOME", "/usr")
        .ok();
    let events = dir.events("perf.data");
    let functions = events.iter().map(|e| e.fields["arg2"].as_str().unwrap());
    assert_eq!(event_counts(functions), "wanted_a=20 wanted_b=10");
    assert!(
        events
            .iter()
            .all(|e| e.fields["arg1"] == script.to_str().unwrap())
    );
    assert!(dir.summary("sum.json").total().filtered >= 20);
    dir.perf("script")
        .ok()
        .prints(r#"calls.py" arg2="wanted_b" arg3=2"#);
}

#[test]
fn postgres_gives_one_start_for_each_query_of_backends_forked_later() {
    let dir = Scratch::new();
    let server = dir.postgres_server("-F");
    let event = "usdt:postgresql:query__start/str=arg1/";
    let recorder = dir.recorder(&format!("record -e {event} -p {}", server.pid()));
    dir.write("queries.sql", "SELECT 'first';\nSELECT 'second';\n");
    dir.postgres("pgbench --no-vacuum -f queries.sql --client 3 --transactions 20 postgres")
        .ok();
    recorder.stop().ok();

    let events = dir.events("perf.data");
    let queries = events.iter().map(|e| e.fields["arg1"].as_str().unwrap());
    assert_eq!(
        event_counts(queries),
        "SELECT 'first';=60 SELECT 'second';=60"
    );
    assert_eq!(
        HashSet::<i64>::from_iter(events.iter().map(|e| e.pid)).len(),
        3
    );
    server.stop_by(libc::SIGINT).ok();
}
