//! The one-liners of `docs/latency.md`, and `deploy/latency.toml`, on the whole guest.

use perfsieve_tests::{Recorder, Scratch, http_get, program};

use crate::system::{Cgroup, wait_for_the_disk};

const PAGE: &str = include_str!("../../../docs/latency.md");
const CONFIG: &str = include_str!("../../../deploy/latency.toml");
const READ_DISK: &str = "dd if=/dev/nvme0n1 of=/dev/null bs=4096 count=8 iflag=direct";

/// The BCC tool in each row of the page's table, and the arguments that perfsieve takes for it.
fn one_liners() -> impl Iterator<Item = (&'static str, &'static str)> {
    let table = PAGE.lines().skip_while(|line| !line.starts_with("| BCC"));
    let rows = table.take_while(|line| line.starts_with('|')).skip(2);
    rows.map(|row| {
        let quoted = Vec::from_iter(row.split('`'));
        (quoted[1], quoted[3].strip_prefix("perfsieve ").expect(row))
    })
}

#[test]
fn each_one_liner_for_a_bcc_tool_shows_what_was_planted() {
    wait_for_the_disk();
    // The tool, some work, and a list of what the output has only if it saw that work.
    let planted = [
        ("runqlat", "workload ping-pong 50", "workload"),
        ("offcputime", "sleep 0.01", "s  sleep,do_nanosleep"),
        ("biolatency", READ_DISK, " dd"),
        ("syscount", "workload calls 1237", "1237"),
        ("funclatency vfs_read", "workload ping-pong 50", "workload"),
        ("funclatency PATH:FUNCTION", "workload spin 1", "workload"),
        ("opensnoop", "workload open /absent/file 1", "/absent/file"),
        ("execsnoop", "workload once", "/workload"),
    ];
    let tools = Vec::from_iter(one_liners().map(|(tool, _)| tool));
    assert_eq!(tools, planted.map(|(tool, ..)| tool));
    let function = format!("{}:workload_spin", program("workload").display());
    for ((_, line), (_, work, expected)) in one_liners().zip(planted) {
        let dir = Scratch::new();
        let recorder = dir.recorder(&line.replace("PATH:FUNCTION", &function));
        dir.command(work).ok();
        // Without the rule's own words, which head a table.
        let output = recorder.stop().ok();
        let rows = || output.stdout.lines().filter(|row| !row.contains("--by"));
        for expected in expected.split(',') {
            assert!(
                rows().any(|row| format!(" {row}").contains(expected)),
                "no {expected:?} from {output}"
            );
        }
    }
}

#[test]
fn the_shipped_configuration_gives_three_latencies_by_container() {
    wait_for_the_disk();
    let dir = Scratch::new();
    let here = dir.root().to_str().unwrap();
    let config = CONFIG.replace("/var/lib/perfsieve", here);
    let config = config
        .replace("/run/perfsieve", here)
        .replace(":9464", ":0");
    dir.write("latency.toml", config);
    let serve = dir.perfsieve("serve --config latency.toml");
    let service = Recorder::start(serve, dir.path("control.sock"));
    let container = Cgroup::new(&format!("docker-{}.scope", "fedcba9876543210".repeat(4)));
    for work in ["workload calls 300", "workload ping-pong 50", READ_DISK] {
        container.command(&dir, work).ok();
    }

    let (code, page) = http_get(&service.metrics_address(), "/metrics");
    assert_eq!(code, 200, "{page}");
    let count = |metric: &str, more_labels: &str| -> u64 {
        let start =
            format!("perfsieve_{metric}_seconds_count{{container=\"fedcba987654\"{more_labels}");
        let series = page.lines().filter(|line| line.starts_with(&start));
        series
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
            .sum()
    };
    assert_eq!(
        count("syscall", ",event=\"span:sys_getppid\""),
        300,
        "{page}"
    );
    assert!(count("runqueue", "") >= 50, "{page}");
    // Some kernels mark a direct read as synchronous: RS.
    assert_eq!(count("block_io", ",rwbs=\"R"), 8, "{page}");
    service.stop().ok();
}
