//! An LTTng-UST program under our rules, and under the same rules in LTTng itself.

use perfsieve_tests::{Scratch, event_counts, tool};

/// Starts a session daemon that only this script's mount namespace can see, and the workload.
/// `rounds N` returns when the workload has made them.
const LTTNG_PROLOGUE: &str = r#"
    set -e
    mount -t tmpfs none /run
    mount -t tmpfs none /dev/shm
    lttng-sessiond --no-kernel --quiet --consumerd64-path "$CONSUMERD" &
    daemon=$!
    trap 'kill $daemon; wait $daemon' EXIT
    lttng() { command lttng --no-sessiond "$@" >&2; }
    until lttng list 2> /dev/null; do kill -0 $daemon; sleep 0.05; done
    lttng create session --output "$PWD/trace"
    lttng enable-channel -u channel0
    lttng start
    mkfifo steps replies
    LTTNG_UST_REGISTER_TIMEOUT=-1 ./met < steps > replies &
    exec 3> steps 4< replies
    rounds() { echo "rounds $1" >&3; read -r reply <&4; }
"#;

/// What LTTng records for `script`, whose lines are `rounds N` or commands of `lttng`.
fn lttng_counts(dir: &Scratch, script: &[&str]) -> String {
    let lines = script.iter().map(|line| match line.starts_with("rounds") {
        true => format!("{line}\n"),
        false => format!("lttng {line} -c channel0\n"),
    });
    let script = format!(
        "{LTTNG_PROLOGUE}{}exec 3>&-\nlttng destroy\n",
        String::from_iter(lines)
    );
    let usr = tool("lttng-tools").join("usr");
    let lib = usr.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH));
    dir.command("unshare -m sh -c")
        .arg(script)
        .env("PATH", format!("{}/bin:/usr/bin:/bin", usr.display()))
        .env("LD_LIBRARY_PATH", &lib)
        .env("CONSUMERD", lib.join("lttng/libexec/lttng-consumerd"))
        .env("LTTNG_SESSION_CONFIG_XSD_PATH", usr.join("share/xml/lttng"))
        .ok();
    let trace = dir.command("babeltrace2 trace").ok().stdout;
    let words = trace.split(' ').filter(|word| word.starts_with("met_"));
    event_counts(words.map(|word| word.trim_end_matches(':')))
}

fn our_counts(dir: &Scratch) -> String {
    dir.event_counts().replace("sdt_", "")
}

/// Runs `script` against a running workload, with us and with LTTng.
fn check_live(script: &[&str], expected: &str) {
    let dir = Scratch::with_workload("met");
    let mut target = dir.start_workload("met", "rounds 0");
    let mut recorder = dir.recorder(&format!("record -p {}", target.pid()));
    for line in script {
        match line.starts_with("rounds") {
            true => drop(target.step(line)),
            false => drop(recorder.ok(line)),
        }
    }
    recorder.stop().ok();
    assert_eq!(our_counts(&dir), expected);
    assert_eq!(lttng_counts(&dir, script), expected);
}

/// Launches the workload under our `options`, and under LTTng's `rule`.
fn check_launch(options: &str, rule: &str, expected: &str) {
    let dir = Scratch::with_workload("met");
    dir.perfsieve(&format!("record {options} -- ./met rounds 5"))
        .ok();
    assert_eq!(our_counts(&dir), expected);
    assert_eq!(lttng_counts(&dir, &[rule, "rounds 5"]), expected);
}

#[test]
fn rules_before_the_start() {
    check_launch(
        "-e 'usdt:met_*:*' --exclude 'met_tools:*,met_func:enter'",
        "enable-event -u 'met_*' --exclude 'met_tools:*,met_func:enter'",
        "met_call:dial=5 met_call:ring=5 met_func:leave=5",
    );
}

#[test]
fn loglevel_keeps_what_is_at_least_as_severe() {
    check_launch(
        "-e 'usdt:met_*:*' --loglevel NOTICE",
        "enable-event -u 'met_*' --loglevel NOTICE",
        "met_call:dial=5 met_tools:alarm=5 met_tools:warn=5",
    );
}

#[test]
fn loglevel_only_keeps_one_level_and_no_level_is_the_default() {
    check_live(
        &[
            "enable-event -u 'met_*' --loglevel-only DEBUG_LINE",
            "rounds 2",
            "enable-event -u 'met_*' --loglevel-only WARNING",
            "rounds 3",
        ],
        "met_tools:plain=5 met_tools:warn=3",
    );
}

#[test]
fn a_rule_added_while_it_runs() {
    check_live(
        &[
            "enable-event -u met_call:dial",
            "rounds 2",
            "enable-event -u 'met_call:*'",
            "rounds 3",
            "disable-event -u 'met_call:*'",
            "rounds 4",
        ],
        "met_call:dial=9 met_call:ring=3",
    );
}

#[test]
fn everything_but_two_providers_then_one_excluded_event_again() {
    check_live(
        &[
            "rounds 7",
            "enable-event -u -a --exclude 'met_func:*,met_call:*'",
            "rounds 2",
            "enable-event -u met_func:enter",
            "rounds 3",
        ],
        "met_func:enter=3 met_tools:alarm=5 met_tools:info=5 met_tools:plain=5 met_tools:warn=5",
    );
}

#[test]
fn a_lone_exclusion_binds_the_rules_of_its_channel() {
    let dir = Scratch::with_workload("met");
    let mut target = dir.start_workload("met", "rounds 0");
    let mut recorder = dir.recorder(&format!("record -p {}", target.pid()));
    recorder.ok("enable-event -u -c met_tools -a --exclude 'met_tools:*' --exclude 'met_call:*'");
    target.step("rounds 2");
    recorder.ok("enable-event -u -c met_tools --tracepoint '!met_func:enter'");
    target.step("rounds 3");
    recorder.stop().ok();
    assert_eq!(our_counts(&dir), "met_func:enter=2 met_func:leave=5");
}

#[test]
fn a_program_without_notes_is_told_the_flag() {
    let dir = Scratch::with_workload("met_no_notes");
    for event in ["usdt:met_*:*", "usdt:./met_no_notes:*:*"] {
        dir.perfsieve(&format!("record -e '{event}' -- ./met_no_notes rounds 1"))
            .run()
            .says("-DLTTNG_UST_HAVE_SDT_INTEGRATION");
    }
}

#[test]
fn a_stripped_program_is_recorded_but_its_levels_are_unknown() {
    let dir = Scratch::with_workload("met_stripped");
    dir.perfsieve("record -e 'usdt:met_call:*' --loglevel DEBUG_LINE -- ./met_stripped rounds 1")
        .ok()
        .says("log levels are unknown");
    assert_eq!(our_counts(&dir), "met_call:dial=1 met_call:ring=1");
}
