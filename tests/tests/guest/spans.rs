//! The spans that need a disk, the kernel's own functions, or a view of the whole system.

use std::fs;

use perfsieve_tests::{Scratch, ScriptEvent};

use crate::system::{DISK, wait_for_the_disk};

/// The requests of a shell script, and the disk's own count of its reads and writes meanwhile.
fn requests_of(script: &str) -> (Vec<ScriptEvent>, u64) {
    wait_for_the_disk();
    let completed = || -> u64 {
        let stat = fs::read_to_string("/sys/block/nvme0n1/stat").unwrap();
        let fields = Vec::from_iter(stat.split_whitespace().map(|n| n.parse::<u64>().unwrap()));
        fields[0] + fields[4]
    };
    let (dir, before) = (Scratch::new(), completed());
    dir.perfsieve("record -e span:block_io -g --summary sum.json -- sh -c")
        .arg(script)
        .ok();
    assert_eq!(dir.summary("sum.json").total().lost, 0);
    (dir.events("perf.data"), completed() - before)
}

#[test]
fn a_request_that_completes_in_an_interrupt_is_its_submitters() {
    let reads = format!("dd if={DISK} of=/dev/null iflag=direct bs=4096 skip=10 count=12");
    let (spans, completed) = requests_of(&reads);
    assert_eq!((spans.len(), completed), (12, 12));
    for (span, block) in spans.iter().zip(10..) {
        assert_eq!(span.comm, "dd");
        assert_eq!(span.fields["sector"], 8 * block);
        assert_eq!(span.fields["bytes"], 4096);
        // Some kernels mark a direct read as synchronous.
        assert!(span.fields["rwbs"] == "R" || span.fields["rwbs"] == "RS");
        assert_eq!(span.fields["error"], 0);
        assert!(span.duration() > 0);
        assert!(span.json["stack"].to_string().contains("submit_bio"));
    }
}

#[test]
fn merged_writes_that_a_kworker_issues_are_counted_once_and_are_the_writers() {
    // With a scheduler, requests wait in a queue, where they merge and whence a kworker takes them.
    // Debian's 6.1 has one built in. With none, they merge in the writer's plug.
    wait_for_the_disk();
    let scheduler = "/sys/block/nvme0n1/queue/scheduler";
    let offered = fs::read_to_string(scheduler).unwrap();
    let name = ["mq-deadline", "none"]
        .into_iter()
        .find(|name| offered.contains(name));
    fs::write(scheduler, name.unwrap()).unwrap();
    let writes = format!("dd if=/dev/zero of={DISK} bs=4096 count=512 conv=fsync");
    let (spans, _) = requests_of(&writes);
    fs::write(scheduler, "none").unwrap();
    let is_write = |span: &&ScriptEvent| span.fields["rwbs"].as_str().unwrap().starts_with('W');
    let writes = Vec::from_iter(spans.iter().filter(is_write));
    let bytes = writes.iter().map(|span| span.fields["bytes"].as_u64());
    assert_eq!(bytes.sum::<Option<u64>>(), Some(512 * 4096));
    assert!(writes.len() < 512);
    assert!(writes.iter().all(|span| span.comm == "dd"));
}

#[test]
fn a_requeued_request_is_one_span_from_its_first_issue() {
    wait_for_the_disk();
    let dir = Scratch::new();
    // The guests' disk fails the first read of this block.
    let read = format!("dd if={DISK} of=/dev/null iflag=direct bs=4096 skip=100000 count=1");
    dir.perfsieve(&format!(
        "record -e span:block_io,block:block_rq_issue -a -- {read}"
    ))
    .ok();
    let mut events = dir.events("perf.data");
    events.retain(|event| event.fields["sector"] == 800_000);
    let [_, second_issue, span] = &events[..] else {
        panic!("{events:?}");
    };
    assert_eq!((&*span.name, &*span.comm), ("span:block_io", "dd"));
    assert_eq!(span.fields["error"], 0);
    assert!(span.time_ns - span.duration() < second_issue.time_ns);
}

#[test]
fn a_kernel_function_has_its_arguments_its_result_and_the_time_that_it_slept() {
    let dir = Scratch::new();
    let events = "span:kprobe:hrtimer_nanosleep,span:sys_clock_nanosleep";
    dir.perfsieve(&format!("record -e {events} -- waits nap 25"))
        .ok();
    let [function, call] = &dir.events("perf.data")[..] else {
        panic!("{}", dir.event_counts());
    };
    assert!((25_000_000..call.duration()).contains(&function.duration()));
    assert_eq!(function.fields["arg1"], 25_000_000);
    assert_eq!(function.fields["retval"], 0);
}

#[test]
fn delays_in_the_run_queue_agree_with_perf_sched_latency() {
    let dir = Scratch::new();
    let events = "sched:sched_switch,sched:sched_wakeup,sched:sched_wakeup_new";
    let ours = "perfsieve record -e span:runqueue -- waits compete 600";
    dir.perf(&format!(
        "record -a -m 8M -c 1 -k monotonic -o sched.data -e {events} -- {ours}"
    ))
    .ok();
    let table = dir.perf("sched latency -i sched.data").ok().stdout;
    let row = table.lines().find(|line| line.contains("competing"));
    let cells = Vec::from_iter(row.expect(&table).split('|').map(|cell| {
        let mut numbers = cell.split([' ', ':']).map(str::parse::<f64>);
        numbers.find_map(Result::ok)
    }));
    let [switches, mean_ms, longest_ms] = [2, 3, 4].map(|cell| cells[cell].unwrap());

    let mut spans = dir.events("perf.data");
    spans.retain(|span| span.tid != span.pid);
    let total_ms = spans.iter().map(ScriptEvent::duration).sum::<u64>() as f64 / 1e6;
    // The two read the clock at different moments of a switch, and perf counts each thread's exit.
    // If the whole guest is held up between those moments, that is the longest delay, and it may
    // be in only one of the totals.
    let theirs_ms = switches * mean_ms;
    let differ_by = |ms: f64| ((total_ms - theirs_ms).abs() - ms).abs() < 0.1 * theirs_ms;
    assert!(
        (differ_by(0.0) || differ_by(longest_ms)) && (spans.len() as f64 - switches).abs() <= 4.0,
        "{} spans of {total_ms} ms in all\n{table}",
        spans.len()
    );
}
