//! Other tracers on the same tracepoint.

use perfsieve_tests::{CALL, Counts, Scratch, first_cpu};

const HITS: u64 = 5000;

/// Each tracer launches the next, so all are attached when the workload starts.
fn all_count_exactly(event: &str, filter: &str, condition: &str, work: &str) {
    let dir = Scratch::new();
    let rule = format!("-e {event} --filter '{filter}'");
    let program = format!("tracepoint:{event} /pid == cpid && {condition}/ {{ @hits = count(); }}");
    // Periods count per CPU.
    let cpu = first_cpu();
    dir.sh(&format!(
        "taskset -c {cpu} perfsieve record {rule} -o first -- \\
         perf stat {rule} -x, -o counted -- \\
         perfsieve record {rule} --attach classic -c 5 -o second --summary sum.json -- \\
         perf record {rule} -B -N --no-bpf-event -m 2M -o theirs -- \\
         bpftrace -o summed -e '{program}' -c \"$(command -v workload) {work} {HITS}\""
    ))
    .ok();
    assert_eq!([dir.samples("first"), dir.samples("theirs")], [HITS; 2]);
    assert!(
        dir.read("counted").contains(&format!("\n{HITS},")),
        "{}",
        dir.read("counted")
    );
    assert!(
        dir.read("summed").contains(&format!("@hits: {HITS}\n")),
        "{}",
        dir.read("summed")
    );

    let Counts { kept, lost, .. } = dir.summary("sum.json").total();
    assert_eq!((kept, lost), (HITS / 5, 0));
}

#[test]
fn two_collectors_perf_and_bpftrace_share_a_tracepoint() {
    let condition = r#"args->newcomm == "renamed""#;
    all_count_exactly(
        "task:task_rename",
        r#"newcomm == "renamed""#,
        condition,
        "rename",
    );
}

/// One collector's program is raw and the other's classic. Both are on the tracepoint from which
/// the kernel makes the others' event.
#[test]
fn two_collectors_perf_and_bpftrace_share_a_system_call() {
    all_count_exactly(CALL, r#"comm == "workload""#, "1", "calls");
}
