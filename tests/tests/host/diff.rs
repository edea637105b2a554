//! `diff`, `export --base` and `--short-names`. The events are counted, so their shares are exact.

use perfsieve_tests::{Browser, CALL, RECORDERS, Scratch, first_cpu};
use serde_json::{Value, json};

/// Of the old build's calls, 10% are in `parse`, 65% in `render` and 25% in `legacy`. Of the new
/// one's, 60.5% are in `parse`, 32.5% in `render` and 7% in `verify`. The runs differ in length.
fn builds() -> Scratch {
    let dir = Scratch::new();
    for (build, rounds) in [("old", 30), ("new", 7)] {
        let command = format!("build_{build} {rounds}");
        dir.perfsieve(&format!("record -g -e {CALL} -o {build} -- {command}"))
            .ok();
    }
    dir
}

fn rows(dir: &Scratch, args: &str) -> Vec<Value> {
    let mut all = dir.perfsieve(&format!("diff --json {args}")).ok().json();
    serde_json::from_value(all["tables"][0]["rows"].take()).unwrap()
}

fn changes(rows: &[Value]) -> Vec<String> {
    let line = |row: &Value| {
        let (symbol, change) = (row["symbol"].as_str(), row["change"].as_f64());
        format!("{} {:+.1}", symbol.unwrap(), change.unwrap())
    };
    let significant = rows.iter().filter(|row| row["significant"] == true);
    significant.map(line).collect()
}

#[test]
fn a_planted_regression_heads_the_table_of_two_differently_named_builds() {
    let dir = builds();
    let own = rows(&dir, "old new");
    let expected = ["parse +50.5", "render -32.5", "legacy -25.0", "verify +7.0"];
    assert_eq!(changes(&own), expected);
    assert_eq!(
        own[0]["old"],
        json!({"percent": 10.0, "samples": 300, "period": 300})
    );
    assert_eq!(own[0]["dsos"], json!(["build_new", "build_old"]));
    assert_eq!(changes(&rows(&dir, "new old"))[0], "parse -50.5");
    assert_eq!(rows(&dir, "old new --percent-limit 30").len(), 2);
    let hidden = dir.perfsieve("diff old new --percent-limit 90").ok();
    assert!(!hidden.stdout.contains("No significant"), "{hidden}");

    let children = rows(&dir, "old new --children");
    assert_eq!(changes(&children)[..2], ["load +50.5", "parse +50.5"]);
    let main = children.iter().find(|row| row["symbol"] == "main").unwrap();
    assert_eq!(
        (&main["new"]["percent"], &main["change"]),
        (&json!(100.0), &json!(0.0))
    );

    let text = dir.perfsieve("diff old new").ok();
    let mut lines = text.stdout.lines().filter(|line| !line.starts_with('#'));
    let first: Vec<&str> = lines.next().unwrap().split_whitespace().collect();
    assert_eq!(first[..3], ["10.0%", "60.5%", "+50.5%"], "{text}");
    assert!(
        first.ends_with(&["parse"]) && !first.contains(&"~"),
        "{text}"
    );
}

#[test]
fn a_binary_with_a_long_name_does_not_widen_every_row() {
    let (dir, long) = (Scratch::new(), "b".repeat(100));
    dir.copy_program("build_old", &long);
    dir.record_with(RECORDERS[0], &format!("-e {CALL} -- ./{long} 1"));
    let text = dir.perfsieve("diff perf.data perf.data").ok();
    text.prints("Shared Object  Symbol")
        .prints(&format!("{long}  [.] parse"));
}

#[test]
fn two_runs_of_one_build_show_no_significant_change() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[1], &format!("-e {CALL} -- build_old 30"));
    dir.command("mv perf.data perf.data.old").ok();
    // Every seventh call is sampled, and the run ends in mid-cycle, so the shares do differ.
    let pinned = format!("taskset -c {} build_old 11", first_cpu());
    dir.record_with(RECORDERS[0], &format!("-e {CALL} -c 7 -- {pinned}"));
    let rows = rows(&dir, "");
    assert!(rows.len() == 3 && rows[0]["change"] != 0.0, "{rows:?}");
    assert_eq!(changes(&rows), [""; 0]);
    let text = dir.perfsieve("diff").ok().prints("No significant change");
    assert_eq!(text.stdout.matches("% ~ ").count(), 3, "{text}");
}

#[test]
fn a_program_that_was_rebuilt_in_place_matches_itself() {
    let dir = Scratch::new();
    for build in ["build_old", "build_new"] {
        dir.sh(&format!("rm -f app; cp $(which {build}) app")).ok();
        dir.record_with(RECORDERS[0], &format!("-g -e {CALL} -- ./app 9"));
    }
    assert_eq!(changes(&rows(&dir, ""))[0], "parse +50.5");
}

#[test]
fn what_cannot_be_compared_is_named() {
    let dir = builds();
    dir.perfsieve("record -e syscalls:sys_enter_reboot -o none -- true")
        .ok();
    dir.perfsieve("record -e 'syscalls:sys_*_getppid' -o both -- build_new 1")
        .ok();
    for (args, status, message) in [
        ("diff old absent", 1, "cannot read absent"),
        ("diff none new", 1, "the old recording has no samples"),
        ("diff old new -e cycles", 1, "has no event cycles"),
        ("diff - -", 2, "only one"),
        ("diff old both", 0, "only the new recording has samples of"),
        ("diff old both --children", 0, "record with -g"),
        ("export --format folded -i new --base old", 2, "flamegraph"),
        ("export --format folded -i new --labels cpu", 2, "pprof"),
    ] {
        dir.perfsieve(args).fails(status).says(message);
    }
}

#[test]
fn the_differential_flame_graph_is_red_where_a_share_grew_and_blue_where_it_shrank() {
    let dir = builds();
    dir.perfsieve("export --format flamegraph -i new --base old -o graph.html")
        .ok();
    let mut browser = Browser::start(&dir);
    browser.open(&dir.path("graph.html"));
    let frame = |name: &str| {
        format!("[...document.querySelectorAll('.frame')].find(it => it.textContent === '{name}')")
    };
    let look = |browser: &mut Browser, name: &str| {
        browser.eval(&format!(
            "{{ const box = {}; if (!box) 'none'; else {{
                const [red, , blue] = getComputedStyle(box).backgroundColor.match(/\\d+/g);
                const colour = red - blue > 30 ? 'red' : blue - red > 30 ? 'blue' : 'grey';
                `${{colour}} ${{parseFloat(box.style.width).toFixed(1)}}` }} }}",
            frame(name)
        ))
    };
    let names = ["main", "load", "parse", "render", "verify", "legacy"];
    assert_eq!(
        names.map(|name| look(&mut browser, name)),
        [
            "grey 100.0",
            "red 60.5",
            "red 60.5",
            "blue 32.5",
            "red 7.0",
            "none"
        ]
    );
    browser.hover(&frame("parse"));
    let tip =
        "['total', 'other', 'change'].map(id => document.getElementById(`tip-${id}`).innerText)";
    let expected = ["60.50% · 847 samples", "10.00% · 300 samples", "+50.50%"];
    assert_eq!(browser.eval(tip), json!(expected));

    browser.click("document.getElementById('base')");
    assert_eq!(
        names.map(|name| look(&mut browser, name)),
        [
            "grey 100.0",
            "red 10.0",
            "red 10.0",
            "blue 65.0",
            "none",
            "blue 25.0"
        ]
    );
}

#[test]
fn short_names_lose_their_template_arguments_in_every_view() {
    const MANGLED: &str = "_ZN6shapes3BoxISt4pairIilEE5parseIcEEvv";
    let dir = Scratch::new();
    dir.copy_program("build_old", "app");
    dir.command(&format!("objcopy --redefine-sym parse={MANGLED} app"))
        .ok();
    dir.record_with(RECORDERS[0], &format!("-g -e {CALL} -- ./app 1"));
    dir.perfsieve("export --format pprof --short-names -o out.gz")
        .ok();
    assert_eq!(dir.pprof_top("out.gz")["shapes::Box::parse"], (10, 10));
    for view in [
        "script",
        "report -s sym",
        "annotate",
        "diff perf.data perf.data",
        "export --format folded",
        "export --format flamegraph",
        "export --format timeline",
    ] {
        let short = dir.perfsieve(view).arg("--short-names").ok();
        assert!(!short.prints("shapes::Box::parse").stdout.contains("pair<"));
    }
    let by_stack = format!("aggregate --short-names -e {CALL} --by stack -- ./app 1");
    dir.perfsieve(&by_stack).ok().prints("shapes::Box::parse");
    dir.perfsieve("report -s sym")
        .ok()
        .prints("shapes::Box<std::pair<int, long> >::parse<char>");
}
