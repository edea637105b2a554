//! Periods, rates and channels. All three are per CPU, so the workloads are pinned.

use std::time::Instant;

use perfsieve_tests::{CALL, Counts, Scratch};

use super::{FORK, decoded, recording};

#[test]
fn a_period_keeps_every_nth_hit_and_can_be_changed() {
    let dir = Scratch::new();
    let mut steps = dir.pinned_steps();
    let mut recorder = dir.recorder(&format!(
        "record --summary sum.json -e {CALL}/period=10/ -p {}",
        steps.pid()
    ));
    steps.calls(105);
    // A change elsewhere does not restart the count.
    recorder.ok(&format!("enable-event {FORK}"));
    steps.calls(95);
    recorder.ok(&format!("period {CALL} 4"));
    steps.calls(100);
    recorder.stop().ok();
    assert_eq!(
        dir.summary("sum.json").of(CALL),
        Counts {
            kept: 45,
            filtered: 255,
            lost: 0
        }
    );
    let periods: Vec<_> = dir
        .events("perf.data")
        .iter()
        .map(|event| event.json["period"].as_u64().unwrap())
        .collect();
    assert_eq!(periods, [vec![10; 20], vec![4; 25]].concat());
}

#[test]
fn a_rate_bounds_what_is_kept_each_second() {
    let dir = Scratch::new();
    let mut steps = dir.pinned_steps();
    let recorder = dir.recorder(&format!(
        "record --summary sum.json -e {CALL}/rate=20/ -p {}",
        steps.pid()
    ));
    let start = Instant::now();
    steps.calls(5000);
    std::thread::sleep(std::time::Duration::from_millis(1100));
    steps.calls(5000);
    let seconds = start.elapsed().as_secs() + 2;
    recorder.stop().ok();
    let counts = dir.summary("sum.json").of(CALL);
    assert!(
        (40..=20 * seconds).contains(&counts.kept),
        "{counts:?} in under {seconds} s"
    );
    assert_eq!((counts.hits(), counts.lost), (10_000, 0));
    assert_eq!(decoded(&dir, CALL) as u64, counts.kept);
}

/// What is kept of five forks that come after a flood has filled the default rings.
fn forks_after_a_flood(rule: &str) -> Counts {
    let dir = Scratch::new();
    let mut steps = dir.pinned_steps();
    let mut recorder = dir.recorder(&format!(
        "record --summary sum.json -m 1 -e {CALL},{FORK} -p {}",
        steps.pid()
    ));
    recorder.ok(&format!("enable-event {rule}"));
    recorder.process.signal(libc::SIGSTOP);
    steps.calls(50_000);
    steps.step("fork 5");
    recorder.process.signal(libc::SIGCONT);
    recorder.stop().ok();
    let summary = dir.summary("sum.json");
    assert!(
        summary.of(CALL).lost > 0 && summary.of(CALL).hits() == 50_000,
        "{summary:?}"
    );
    assert_eq!(decoded(&dir, FORK) as u64, summary.of(FORK).kept);
    summary.of(FORK)
}

#[test]
fn a_channel_keeps_its_rare_events_through_a_flood_and_records_them_once() {
    assert_eq!(
        forks_after_a_flood(&format!("-c rare {FORK}")),
        Counts::kept(5)
    );
    assert_eq!(
        forks_after_a_flood(FORK),
        Counts {
            lost: 5,
            ..Counts::default()
        }
    );
}

#[test]
fn status_shows_the_rings_of_each_channel() {
    let dir = Scratch::new();
    let (_steps, mut recorder) = recording(&dir, &format!("-e {CALL} -e {FORK} --channel rare"));
    let status = recorder.ok("status");
    let rings = status["rings"].as_array().unwrap();
    let of = |channel: &str| {
        rings
            .iter()
            .filter(|ring| ring["channel"] == channel)
            .count()
    };
    assert!(of("rare") > 0 && of("rare") == of("default"), "{status}");
    recorder.stop().ok();
}
