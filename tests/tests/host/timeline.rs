//! The timeline, as the schema in Perfetto's own Python package reads it.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use perfsieve_tests::{CALL, RECORDERS, Scratch, ScriptEvent, first_cpu, fixture, tool};
use serde_json::Value;

const CALLS: &str = "syscalls:sys_enter_getppid,syscalls:sys_exit_getppid";

/// A span, or with no `end` an instant.
#[derive(Debug)]
struct Slice {
    name: String,
    track: Value,
    start: u64,
    end: Option<u64>,
    arguments: HashMap<String, Value>,
}

#[derive(Default)]
struct Timeline {
    slices: Vec<Slice>,
    /// With their times, by CPU.
    switches: HashMap<u64, Vec<(u64, Value)>>,
}

/// Protobuf's JSON has 64-bit numbers as text.
fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Timeline {
    /// Requires that tracks and names are defined before their use, and that every span ends.
    fn export(dir: &Scratch) -> Self {
        dir.perfsieve("export --format timeline -o trace").ok();
        let python = dir.program(tool("python").join("bin/python"));
        let trace = python
            .arg(fixture("read_perfetto.py"))
            .arg("trace")
            .ok()
            .json();
        let (mut timeline, mut tracks, mut names) =
            (Self::default(), HashMap::new(), HashMap::new());
        let mut open = None;
        for packet in list(&trace["packet"]) {
            for table in ["event_names", "debug_annotation_names"] {
                for entry in list(&packet["interned_data"][table]) {
                    names.insert(
                        (table, number(&entry["iid"])),
                        entry["name"].as_str().unwrap(),
                    );
                }
            }
            if let Some(track) = packet.get("track_descriptor") {
                tracks.insert(number(&track["uuid"]), track);
            }
            for event in list(&packet["ftrace_events"]["event"]) {
                let cpu = timeline
                    .switches
                    .entry(number(&packet["ftrace_events"]["cpu"]));
                cpu.or_default()
                    .push((number(&event["timestamp"]), event["sched_switch"].clone()));
            }
            let Some(event) = packet.get("track_event") else {
                continue;
            };
            let name = |table, of: &Value| names[&(table, number(&of["name_iid"]))].to_owned();
            let arguments = list(&event["debug_annotations"])
                .map(|a| (name("debug_annotation_names", a), a.clone()));
            let (time, track) = (
                number(&packet["timestamp"]),
                tracks[&number(&event["track_uuid"])].clone(),
            );
            if event["type"] == "TYPE_SLICE_END" {
                let mut span: Slice = open.take().expect("a span to end");
                assert!(span.track == track && span.start <= time, "{span:?}");
                span.arguments.extend(arguments);
                timeline.slices.push(Slice {
                    end: Some(time),
                    ..span
                });
                continue;
            }
            let slice = Slice {
                name: name("event_names", event),
                track,
                start: time,
                end: None,
                arguments: arguments.collect(),
            };
            match event["type"].as_str().unwrap() {
                "TYPE_INSTANT" => timeline.slices.push(slice),
                _ => assert!(open.replace(slice).is_none()),
            }
        }
        assert!(open.is_none());
        timeline
    }

    fn named(&self, name: &str) -> Vec<&Slice> {
        self.slices
            .iter()
            .filter(|slice| slice.name == name)
            .collect()
    }
}

#[test]
fn calls_are_spans_on_their_threads_and_other_events_are_instants() {
    for recorder in RECORDERS {
        for calls in [CALLS, "raw_syscalls:*"] {
            let dir = Scratch::new();
            dir.record_with(
                recorder,
                &format!("-e {calls} -e sched:sched_process_exec -- workload calls 40 --threads 2"),
            );
            let (timeline, events) = (Timeline::export(&dir), dir.events("perf.data"));
            let spans = timeline.named("getppid");
            assert_eq!(spans.len(), 40);
            for span in spans {
                let thread = &span.track["thread"];
                let on_thread = events
                    .iter()
                    .filter(|event| event.tid as u64 == number(&thread["tid"]));
                let mut from_start = on_thread.skip_while(|event| event.time_ns != span.start);
                assert!(from_start.next().unwrap().name.contains("sys_enter"));
                assert_eq!(from_start.next().map(|exit| exit.time_ns), span.end);
                assert!(number(&span.arguments["ret"]["int_value"]) > 0);
            }
            let [exec] = timeline.named("sched:sched_process_exec")[..] else {
                panic!("not one exec")
            };
            assert_eq!(
                (exec.end, &exec.track["thread"]["thread_name"]),
                (None, &"workload".into())
            );
            assert!(
                exec.arguments["filename"]["string_value"]
                    .as_str()
                    .unwrap()
                    .ends_with("/workload")
            );
            let drawn: usize = timeline
                .slices
                .iter()
                .map(|slice| 1 + slice.end.iter().count())
                .sum();
            assert_eq!(drawn, events.len());
        }
    }
}

#[test]
fn a_call_whose_exit_was_not_recorded_is_an_instant() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], &format!("-e {CALL} -- workload calls 5"));
    let timeline = Timeline::export(&dir);
    assert_eq!((timeline.named(CALL).len(), timeline.slices.len()), (5, 5));
    assert!(timeline.slices.iter().all(|slice| slice.end.is_none()));
}

#[test]
fn a_cpu_shows_the_stretches_whose_two_ends_were_recorded() {
    let cpu = first_cpu() as u64;
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(
            recorder,
            &format!("-e sched:sched_switch -- taskset -c {cpu} workload ping-pong 200"),
        );
        let events = dir.events("perf.data");
        let recorded: Vec<_> = events
            .iter()
            .filter(|event| event.json["cpu"] == cpu)
            .collect();
        let pairs = recorded.iter().zip(&recorded[1..]);
        let expected: Vec<_> = pairs
            .filter(|(a, b)| {
                a.fields["next_pid"] == b.fields["prev_pid"] && a.fields["next_pid"] != 0
            })
            .map(|(a, b)| (a.time_ns, b.time_ns, number(&a.fields["next_pid"])))
            .collect();
        assert!(expected.len() > 50, "{expected:?}");

        let switches = &Timeline::export(&dir).switches[&cpu];
        let mut drawn = Vec::new();
        for ((start, a), (end, b)) in switches.iter().zip(&switches[1..]) {
            assert_eq!(a["next_pid"], b["prev_pid"]);
            drawn.extend(
                (a["next_pid"] != 0 && start != end)
                    .then(|| (*start, *end, number(&a["next_pid"]))),
            );
        }
        assert_eq!(drawn, expected);
    }
}

#[test]
fn a_cpu_shows_the_ids_of_the_recorders_namespace() {
    let dir = Scratch::new();
    dir.record_with(
        "unshare -pf --mount-proc perfsieve record",
        "-e sched:sched_switch -- workload ping-pong 200",
    );
    let ours = |event: &ScriptEvent| (event.tid > 0).then_some(event.tid.cast_unsigned());
    let recorded: BTreeSet<_> = dir.events("perf.data").iter().filter_map(ours).collect();
    assert!(recorded.contains(&2) && recorded.len() > 1, "{recorded:?}");

    let timeline = Timeline::export(&dir);
    let switches = timeline.switches.values().flatten();
    let drawn: BTreeSet<_> = switches
        .flat_map(|(_, switch)| ["prev_pid", "next_pid"].map(|end| number(&switch[end])))
        .filter(|tid| (1..10_000_000).contains(tid))
        .collect();
    assert_eq!(drawn, recorded);
}

#[test]
fn a_loss_is_a_gap_with_its_count() {
    const PAUSE: Duration = Duration::from_millis(300);
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_a_loss(recorder, "-m 8", 20_000, PAUSE);
        let timeline = Timeline::export(&dir);
        let (gaps, calls) = (timeline.named("lost events"), timeline.named(CALL));
        let lost: u64 = gaps
            .iter()
            .map(|gap| number(&gap.arguments["count"]["uint_value"]))
            .sum();
        assert!(
            lost > 10_000 && lost + calls.len() as u64 == 20_010,
            "{lost} and {}",
            calls.len()
        );
        let gap = gaps
            .iter()
            .find(|gap| gap.track["name"] == format!("Lost events, CPU {}", first_cpu()))
            .unwrap();
        assert!(
            calls.iter().any(|call| call.start == gap.start)
                && gap.end > Some(gap.start + PAUSE.as_nanos() as u64),
            "{gap:?}"
        );
    }
}

#[test]
fn a_span_is_a_slice_from_its_beginning() {
    let dir = Scratch::new();
    let spans = "span:sys_clock_nanosleep,span:offcpu,span:runqueue";
    dir.record_with(
        RECORDERS[0],
        &format!("-e {spans} -- blocks brief 10 long 50"),
    );
    let (timeline, events) = (Timeline::export(&dir), dir.events("perf.data"));
    assert_eq!(timeline.named("span:sys_clock_nanosleep").len(), 2);
    assert_eq!(timeline.slices.len(), events.len());
    for (slice, event) in timeline.slices.iter().zip(&events) {
        let start = event.time_ns - number(&event.fields["duration"]);
        assert_eq!(
            (&slice.name, slice.start, slice.end),
            (&event.name, start, Some(event.time_ns))
        );
        assert!(slice.track.get("parent_uuid").is_some(), "{slice:?}");
    }
    let mut ends = HashMap::new();
    for slice in &timeline.slices {
        let previous = ends.insert(number(&slice.track["uuid"]), slice.end.unwrap());
        assert!(previous <= Some(slice.start), "{slice:?} overlaps another");
    }
}
