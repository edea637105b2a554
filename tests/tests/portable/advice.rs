//! A refusal names what the user typed, and what to type instead.

use perfsieve_tests::{CALL, Scratch};

#[test]
fn a_command_is_not_taken_for_the_file_of_a_summary() {
    let dir = Scratch::new();
    // There is no such event, so nothing would be traced even without the refusal.
    let trace = |rest| dir.perfsieve(&format!("trace -e absent:absent --summary {rest}"));
    for rest in ["true", "sh absent.sh"] {
        trace(rest)
            .fails(2)
            .says("is a command and no other follows");
    }
    trace("./true").fails(1).says("absent:absent");
    dir.perfsieve(&format!("trace -e {CALL} --summary true workload once"))
        .ok();
    assert_eq!(dir.summary("true").total().kept, 1);
}

#[test]
fn a_refused_live_command_quotes_what_was_sent() {
    let dir = Scratch::new();
    let steps = dir.steps();
    let target = steps.pid();
    let mut recorder = dir.recorder(&format!(
        "record -N -e cpu-clock/period=1000000/ -p {target}"
    ));
    for (command, quoted) in [
        (
            "period cpu-clock 9223372036854775808",
            "cannot set the period 9223372036854775808",
        ),
        (
            "enable-event -u 'uprobe:./app:P<int, char, long>::sum'",
            "uprobe:./app:P<int, char, long>::sum",
        ),
    ] {
        let reply = recorder.send(command).to_string();
        assert!(reply.contains(quoted), "{reply}");
    }
    recorder.stop().ok();
}
