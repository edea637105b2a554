//! Every name that `report` gives a function selects it for a probe.

use std::collections::BTreeSet;

use perfsieve_tests::{Counts, Recorder, Scratch, Steps, event_counts, wait_until};

/// Each function is called a number of times that no other is.
const GEOMETRY: &str = r#"
#include <stdio.h>
#include <unistd.h>
namespace geo {
int area(int side) { return side * side; }
int area(int width, int height) { return width * height; }
template <class A, class B> struct Pair { static long sum(A a, B b) { return a + b; } };
struct Vec {
    int operator*(int) { return 1; }
    int operator+(int) { return 2; }
    int operator[](int) { return 3; }
    int operator*=(int) { return 4; }
};
}
int fly(long) { return 0; }
extern "C" int flat() { return 0; }
#define TIMES(n) for (int i = 0; i < n; i++)
static void all() {
    geo::Vec vec;
    geo::area(1), geo::area(1, 2);
    TIMES(3) geo::Pair<int, long>::sum(1, 2);
    TIMES(4) vec * 1;
    TIMES(5) vec + 1;
    TIMES(6) vec[1];
    TIMES(7) vec *= 1;
    TIMES(8) fly(1);
    TIMES(9) flat();
    TIMES(10) getppid();
}
int main(int argc, char **) {
    if (argc > 1) all();
    for (char line[9]; argc == 1 && fgets(line, 9, stdin); puts(""), fflush(stdout)) all();
}
"#;

const WORK: &str = "static int work(int x) { return x + 1; }
    int main(void) { for (int i = 0; i < 5; i++) work(i); }";

fn geometry() -> Scratch {
    let dir = Scratch::new();
    dir.write("geo.cc", GEOMETRY);
    dir.command("g++ -O0 -o geo geo.cc").ok();
    dir
}

/// A directory in which `script` has made `app` of `app.c`.
fn built(source: &str, script: &str) -> Scratch {
    let dir = Scratch::new();
    dir.write("app.c", source);
    dir.sh(script).ok();
    dir
}

/// The event counts of a run of `command` under `rule`, on which stock perf agrees.
#[track_caller]
fn record(dir: &Scratch, rule: &[&str], command: &str) -> String {
    let record = dir.perfsieve("record -e").args(rule);
    record.args(["--", command, "once"]).ok();
    let theirs = dir.perf("script -F event,trace").ok().stdout;
    let names = theirs
        .lines()
        .filter_map(|line| line.trim().split_once(": ("));
    assert_eq!(
        event_counts(names.map(|(name, _)| name)),
        dir.event_counts()
    );
    dir.event_counts()
}

#[track_caller]
fn refuses(dir: &Scratch, event: &str, why: &str) {
    let output = dir.perfsieve("record -e").args([event, "--", "true"]).run();
    assert!(!output.says(why).status.success());
}

#[test]
fn the_names_in_a_report_select_the_same_calls() {
    let dir = geometry();
    record(&dir, &["uprobe:./geo:_Z*"], "./geo");
    let symbols = || {
        let script = dir.perfsieve("script -F ip,sym").ok().stdout;
        let names = script
            .lines()
            .filter_map(|line| line.trim().split_once(' '));
        Vec::from_iter(names.map(|(_, name)| name.to_owned()))
    };
    let by_symbol = symbols();
    let names = BTreeSet::from_iter(&by_symbol);
    assert_eq!(names.len(), 8, "{names:?}");
    let events = names.iter().map(|name| format!("uprobe:./geo:\"{name}\""));
    let counts = record(&dir, &[&Vec::from_iter(events).join(",")], "./geo");
    assert_eq!(symbols(), by_symbol);
    assert_eq!(counts.split(' ').count(), 8, "an event each: {counts}");
    assert!(counts.contains("probe_geo:geo__area=2"), "{counts}");
}

#[test]
fn a_pattern_that_matches_symbols_gains_no_demangled_names() {
    let dir = geometry();
    for (rule, expected) in [
        (&["uprobe:./geo:fl*"][..], "probe_geo:flat=9"),
        (&["uretprobe:./geo:fly"], "probe_geo:fly__return=8"),
        (
            &["uprobe:./geo:_ZN3geo4areaEii"],
            "probe_geo:_ZN3geo4areaEii=1",
        ),
        (
            &["uprobe:./geo:*fl[ay]*", "--exclude", "fl*"],
            "probe_geo:_Z3flyl=8",
        ),
        (
            &["uprobe:./geo:*fl[ay]*", "--exclude", "fly"],
            "probe_geo:flat=9",
        ),
        (&["uprobe:./geo:getppid@plt"], "probe_geo:getppid_plt=10"),
    ] {
        assert_eq!(record(&dir, rule, "./geo"), expected, "{rule:?}");
    }
}

#[test]
fn quoted_names_work_in_exclusions_lists_and_config_files() {
    let dir = geometry();
    let sum = r#"uprobe:./geo:"geo::Pair<int, long>::sum""#;
    let exclusions = format!(r#"{sum},"geo::Vec::operator[]",*"::operator*",*::operator?="#);
    for selection in ["uprobe:./geo:geo::*", "uprobe:./geo:_ZN3geo*"] {
        let listed = dir
            .perfsieve("list")
            .args([selection, "--exclude", &exclusions]);
        let listed = listed.ok().stdout;
        let functions = listed.lines().filter_map(|line| line.split(") ").nth(1));
        let expected = BTreeSet::from(["geo::Vec::operator+", "geo::area"]);
        assert_eq!(BTreeSet::from_iter(functions), expected, "{listed}");
    }
    let mut target = Steps::start(dir.program(dir.path("geo")));
    target.step("");
    let head = format!(
        "[target]\npid = {}\n[control]\nlisten = 'unix:sock'",
        target.pid()
    );
    dir.write(
        "serve.toml",
        format!("{head}\n[[rule]]\nevents = '{sum}'\n"),
    );
    let mut service = Recorder::start(dir.perfsieve("serve --config serve.toml"), dir.path("sock"));
    target.step("");
    let event = "probe_geo:geo__Pair_int__long___sum";
    wait_until("the hits", || service.status().of(event) == Counts::kept(3));
    service.stop().ok();
    refuses(&dir, &sum.replace('"', ""), "in quotes");
    refuses(&dir, "uprobe:./geo:geo::are", "did you mean geo::area");
}

#[test]
fn a_suggested_name_can_be_pasted() {
    let dir = geometry();
    for (wrong, advice, right) in [
        ("geo::sum", "", r#""geo::Pair<int, long>::sum""#),
        ("geo::Vec::operator[x]", "", r#""geo::Vec::operator[]""#),
        (r#""geo::area(int)""#, "no parameters; ", "geo::area"),
    ] {
        let why = format!("{advice}did you mean {right}");
        refuses(&dir, &format!("uprobe:./geo:{wrong}"), &why);
        record(&dir, &[&format!("uprobe:./geo:{right}")], "./geo");
    }
    dir.command("strip geo").ok();
    refuses(&dir, "uprobe:./geo:flat", "DEBUGINFOD_URLS");
}

#[test]
fn live_commands_take_quoted_names() {
    let dir = geometry();
    let mut target = Steps::start(dir.program(dir.path("geo")));
    target.step("");
    let mut recorder = dir.recorder(&format!("record -e uprobe:./geo:flat -p {}", target.pid()));
    let sum = r#"'uprobe:./geo:"geo::Pair<int, long>::sum"'"#;
    let index = r#"'uprobe:./geo:"geo::Vec::operator[]"'"#;
    recorder.ok(&format!("enable-event -u {sum} {index}"));
    target.step("");
    recorder.ok(&format!("disable {index}"));
    target.step("");
    recorder.ok(&format!("disable-event -u {sum} {index}"));
    target.step("");
    recorder.stop().ok();
    let counts = dir.event_counts();
    let counts = counts
        .split(' ')
        .filter_map(|count| count.split('=').nth(1));
    assert_eq!(Vec::from_iter(counts), ["27", "6", "6"]);
}

#[test]
fn rust_functions_go_by_their_paths() {
    let dir = Scratch::new();
    dir.copy_program("workload", "app");
    dir.perfsieve("record -e uprobe:./app:workload::main -- ./app calls 1")
        .ok();
    assert_eq!(dir.event_counts(), "probe_app:workload__main=1");
}

#[test]
fn punctuation_is_taken_in_functions_and_in_files() {
    let dir = built(
        WORK,
        "gcc app.c -o app; objcopy --redefine-sym 'work=a.org/net/http.(*T).Get' app 'a:b, [c'",
    );
    for function in [
        "a.org/net/http.(*T).Get",
        r#""a.org/net/http.(*T).Get"/period=1/"#,
    ] {
        let events = format!(r#"uprobe:"./a:b, [c":{function},uprobe:"./a:b, [c":main"#);
        let rule = [&events, "--exclude", r#"uprobe:"./a:b, [c":main"#];
        let expected = "probe_a_b___c:a_org_net_http___T__Get=5";
        assert_eq!(record(&dir, &rule, "./a:b, [c"), expected);
    }
}

#[test]
fn stripped_functions_are_found_in_each_kind_of_debug_file() {
    let by_id = r"id=$(perf buildid-list -i app); at=$HOME/.debug/.build-id/${id%${id#??}}/${id#??}
        mkdir -p $at; mv app.debug $at/debug";
    for place in [
        "objcopy --add-gnu-debuglink=app.debug app",
        "xz app.debug; objcopy --add-section .gnu_debugdata=app.debug.xz app",
        by_id,
    ] {
        let split = "gcc -g app.c -o app; objcopy --only-keep-debug app app.debug; strip app";
        let dir = built(WORK, split);
        refuses(&dir, "uprobe:./app:work", "stripped");
        dir.sh(place).ok();
        assert_eq!(
            record(&dir, &["uprobe:./app:work"], "./app"),
            "probe_app:work=5"
        );
    }
}

#[test]
fn an_address_must_be_an_instructions_and_for_a_return_a_functions() {
    let dir = built(WORK, "gcc -no-pie app.c -o full; strip full -o app");
    let listing = dir
        .command("objdump -d --no-show-raw-insn --disassemble=work full")
        .ok();
    let address = |line: &str| u64::from_str_radix(line.split_once(":\t")?.0.trim(), 16).ok();
    let starts = Vec::from_iter(listing.stdout.lines().filter_map(address));
    let (entry, last) = (starts[0], starts[starts.len() - 1]);
    let offset = entry - 0x40_0000;
    for (event, expected) in [
        (format!("uprobe:./app:{last:#x}"), format!("abs_{last:x}")),
        (
            format!("uprobe:./app:{offset:#018x}"),
            format!("abs_{offset:x}"),
        ),
        (
            format!("uretprobe:./app:{entry:#x}"),
            format!("abs_{entry:x}__return"),
        ),
    ] {
        assert_eq!(
            record(&dir, &[&event], "./app"),
            format!("probe_app:{expected}=5")
        );
    }
    let inside = (entry..last).find(|at| !starts.contains(at)).unwrap();
    refuses(
        &dir,
        &format!("uprobe:./app:{inside:#x}"),
        "inside an instruction",
    );
    refuses(&dir, &format!("uretprobe:./app:{last:#x}"), "use uprobe:");
    refuses(&dir, "uprobe:./app:0xffffffffffffffff", "has no code");
}

#[test]
fn a_cold_part_is_probed_by_name_but_never_for_its_return() {
    let dir = built(
        WORK,
        "gcc app.c -o app; objcopy --redefine-sym work=main.cold app",
    );
    assert_eq!(
        record(&dir, &["uprobe:./app:main.cold"], "./app"),
        "probe_app:main_cold=5"
    );
    refuses(&dir, "uretprobe:./app:main.cold", "no return address");
}

#[test]
fn a_semaphore_in_bss_is_reported() {
    let source = "#define _SDT_HAS_SEMAPHORES 1\n#include <sys/sdt.h>
        volatile unsigned short app_hit_semaphore;
        int main(void) { STAP_PROBE(app, hit); return app_hit_semaphore; }";
    let dir = built(source, "gcc app.c -o app");
    let record = dir.perfsieve("record -e usdt:app:hit -- ./app").ok();
    record.says("the semaphore of app:hit").says(".probes");
    assert_eq!(dir.event_counts(), "sdt_app:hit=1");
}
