//! `record --off-cpu`, and spans as `script`, `report`, the exports and stock perf show them.

use perfsieve_tests::{Scratch, ScriptEvent, Steps, wait_until};

const MS: u64 = 1_000_000;
const PLANTED: [(&str, u64); 2] = [("block_briefly", 20 * MS), ("block_long", 150 * MS)];
const BLOCKS: &str = "blocks brief 10 long 150 brief 10";

fn duration(span: &ScriptEvent) -> u64 {
    span.fields["duration"].as_u64().unwrap()
}

fn is_under(span: &ScriptEvent, function: &str) -> bool {
    let mut frames = span.json["stack"].as_array().unwrap().iter();
    frames.any(|frame| frame["symbol"] == function)
}

/// How a time of a millisecond or more is printed.
fn readable(ns: u64) -> String {
    match ns / MS {
        ..1000 => format!("{}.{:03}ms", ns / MS, ns % MS / 1000),
        ms => format!("{}.{:03}s", ms / 1000, ms % 1000),
    }
}

#[test]
fn off_cpu_time_goes_to_the_function_that_blocked() {
    let dir = Scratch::new();
    // -c is for the other event, and must not thin the spans.
    dir.perfsieve(&format!(
        "record --off-cpu -e cpu-clock -c 100000000000 -- {BLOCKS}"
    ))
    .ok();
    let mut spans = dir.events("perf.data");
    spans.retain(|event| event.name == "span:offcpu");
    let rows = dir.profile("").rows();
    let text = dir.perfsieve("report -g none").ok();
    let folded = dir.perfsieve("export --format folded -e span:offcpu").ok();
    let folded = folded.says("nanoseconds in span:offcpu");
    for (function, planted) in PLANTED {
        let under = spans.iter().filter(|span| is_under(span, function));
        let time: u64 = under.map(duration).sum();
        // The timer is set a little before the task leaves its CPU.
        assert!(time >= planted / 2, "{function}: {spans:?}");

        let row = rows.iter().find(|row| row["symbol"] == function);
        assert_eq!(row.unwrap()["children_period"][0], time);
        let line = text.stdout.lines().find(|line| line.ends_with(function));
        assert!(line.unwrap().contains(&readable(time)), "{text}");
        let stacks = folded.stdout.lines().filter(|line| line.contains(function));
        let weights = stacks.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
        assert_eq!(weights.sum::<u64>(), time);
    }
    let total = spans.iter().map(duration).sum();
    text.prints(&format!("# Total time: {}\n", readable(total)));

    // The scheduler's functions have rows only on request.
    let has_scheduler = |args| {
        let rows = dir.profile(args).rows();
        rows.iter().any(|row| row["symbol"] == "do_nanosleep")
    };
    assert!(!has_scheduler("") && has_scheduler("--sort symbol"));
}

#[test]
fn off_cpu_adds_to_the_default_event_and_is_a_key() {
    let dir = Scratch::new();
    dir.perfsieve("record --off-cpu -- blocks brief 1").ok();
    let events = dir.perfsieve("evlist").ok().prints("span:offcpu\n");
    let is_default = |name: &str| name.contains("cycles") || name.contains("cpu-clock");
    assert!(events.stdout.lines().any(is_default), "{events}");

    let mut blocks = Steps::start(dir.command("blocks"));
    blocks.step("brief 0");
    let config = format!("target.pid = [{}]\nrecord.off-cpu = true\n", blocks.pid());
    dir.write("serve.toml", config + "output.path = 'served.data'\n");
    let mut service = dir.perfsieve("serve --config serve.toml").spawn();
    service.wait_for_stderr("Recording as");
    service.signal(libc::SIGHUP);
    service.wait_for_stderr("Reloaded");
    blocks.step("long 100");
    service.stop_by(libc::SIGTERM).ok();
    let spans = dir.events("served.data");
    assert!(
        spans.iter().any(|span| is_under(span, "block_long")),
        "{spans:?}"
    );
}

#[test]
fn perf_reads_spans_and_weighs_them_by_time() {
    for stacks in ["", "-g"] {
        let dir = Scratch::new();
        dir.perfsieve(&format!(
            "record {stacks} -e span:sys_clock_nanosleep -- {BLOCKS}"
        ))
        .ok();
        let durations = Vec::from_iter(dir.events("perf.data").iter().map(duration));
        assert!(
            durations.len() == 3 && durations[1] >= 150 * MS,
            "{durations:?}"
        );

        let ours = dir.perfsieve("script -F trace").ok();
        let theirs = dir.perf("script -F period,trace").ok();
        assert_eq!(theirs.stdout.lines().count(), 3, "{theirs}");
        for ((&ns, ours), theirs) in durations
            .iter()
            .zip(ours.stdout.lines())
            .zip(theirs.stdout.lines())
        {
            let fields = ours.strip_suffix(&readable(ns)).expect(ours);
            assert!(fields.ends_with(" ret=0 duration="), "{ours}");
            assert_eq!(theirs.trim(), format!("{ns} {fields}{ns}"));
        }

        let total: u64 = durations.iter().sum();
        let report = dir
            .perf("report --stdio --no-children -g none -s comm")
            .ok();
        report.prints(&format!("# Event count (approx.): {total}\n"));
        let report = dir.profile("--no-children");
        let [row] = &report.rows()[..] else {
            panic!("not one row in {}", report.0);
        };
        assert_eq!(
            (&row["comm"], &row["period"][0]),
            (&"blocks".into(), &total.into())
        );
        assert!(
            row["symbol"].as_str().unwrap().contains("clock_nanosleep"),
            "{row}"
        );
    }
}

#[test]
fn a_wait_that_never_ends_is_marked() {
    let dir = Scratch::new();
    let mut blocks = Steps::start(dir.command("blocks"));
    blocks.step("brief 0");
    let mut recorder = dir.recorder(&format!("record -e span:offcpu -g -p {}", blocks.pid()));
    blocks.step("long 20");
    // `wchan` is 0 until the task is off its run queue, and the ledger says when it has left the CPU.
    wait_until("the workload to wait for its input", || {
        dir.read(&format!("/proc/{}/wchan", blocks.pid()))
            .contains("pipe")
            && recorder.ok("status").to_string().contains(r#""open":1"#)
    });
    recorder.stop().ok();

    let marks = |args, mark| dir.perfsieve(args).ok().stdout.matches(mark).count();
    assert_eq!(marks("script", "s unfinished\n"), 1);
    assert_eq!(marks("report --no-children", "(1 unfinished)\n"), 1);
    assert_eq!(marks("export --format folded", ";[unfinished] "), 1);
}
