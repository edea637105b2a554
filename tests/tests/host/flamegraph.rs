//! The flame graph in headless Chromium, worked with the mouse and the keyboard.

use perfsieve_tests::{Browser, RECORDERS, Scratch};
use serde_json::json;

/// A script that yields the widest box with this label. A sample in a function's prologue lacks
/// its caller, and so makes another.
fn frame(name: &str) -> String {
    format!(
        "[...document.querySelectorAll('.frame')].filter(box => box.textContent === {}).sort((a, b) => b.getBoundingClientRect().width - a.getBoundingClientRect().width)[0]",
        json!(name)
    )
}

fn element(id: &str) -> String {
    format!("document.getElementById('{id}')")
}

fn text(browser: &mut Browser, id: &str) -> String {
    browser
        .eval(&format!("{}.textContent", element(id)))
        .as_str()
        .unwrap()
        .into()
}

/// Requires that an element begins with `prefix`, and then has `exact` to two decimals. Rust and
/// JavaScript round a tie differently.
#[track_caller]
fn assert_percentage(browser: &mut Browser, id: &str, prefix: &str, exact: f64) {
    let shown = text(browser, id);
    let is_shown = |nudge: f64| shown.starts_with(&format!("{prefix}{:.2}%", exact + nudge));
    assert!(is_shown(-1e-9) || is_shown(1e-9), "{shown} is not {exact}");
}

/// The width of a box on the screen, as a percentage of the graph's.
fn width(browser: &mut Browser, name: &str) -> f64 {
    let of = |script: String| format!("{script}.getBoundingClientRect().width");
    browser
        .eval(&format!(
            "100 * {} / {}",
            of(frame(name)),
            of(element("graph"))
        ))
        .as_f64()
        .unwrap()
}

#[test]
fn it_draws_zooms_and_searches() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], "-g -e cpu-clock,task-clock -- stacks spin");
    dir.perfsieve("export --format flamegraph -o graph.html")
        .ok();
    let rows = dir.profile("").rows();
    let recurse = rows.iter().find(|row| row["symbol"] == "recurse").unwrap();
    let in_all_boxes = recurse["children_percent"][0].as_f64().unwrap();
    let folded = dir.perfsieve("export --format folded").ok().stdout;
    let weight = |frames: &str| -> f64 {
        let stacks = folded.lines().filter(|line| line.contains(frames));
        stacks
            .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
            .sum()
    };
    let share = 100.0 * weight(";main;outer;recurse") / weight("");
    let is_near = |width: f64, percent: f64| (width - percent).abs() < 0.1;
    assert!((5.0..95.0).contains(&share), "{share}");

    let mut browser = Browser::start(&dir);
    browser.open(&dir.path("graph.html"));
    assert_eq!(text(&mut browser, "title"), "stacks spin");
    assert!(is_near(width(&mut browser, "all"), 100.0));
    assert!(is_near(width(&mut browser, "recurse"), share));
    browser.hover(&frame("recurse"));
    assert_percentage(&mut browser, "tip-total", "", share);

    browser.click(&frame("recurse"));
    assert!(is_near(width(&mut browser, "recurse"), 100.0));
    assert_eq!(
        browser.eval(&format!("{}.classList.contains('caller')", frame("main"))),
        true
    );
    browser.click(&element("reset"));
    assert!(is_near(width(&mut browser, "recurse"), share));

    // A recursive function counts once.
    browser.press("/");
    browser.type_text("^rec.*se$");
    assert_percentage(&mut browser, "matched", "Matched ", in_all_boxes);
    let lit = "[...new Set([...document.querySelectorAll('.match')].map(box => box.textContent))].filter(Boolean)";
    assert_eq!(browser.eval(lit), json!(["recurse"]));
    browser.type_text("(");
    assert_eq!(text(&mut browser, "matched"), "No match");
    browser.press("Escape");
    assert_eq!(
        (browser.eval(lit), text(&mut browser, "matched")),
        (json!([]), String::new())
    );

    assert!(text(&mut browser, "summary").starts_with("cpu-clock"));
    browser.eval(&format!(
        "const list = {}; list.selectedIndex = 1; list.dispatchEvent(new Event('change'))",
        element("event")
    ));
    assert!(text(&mut browser, "summary").starts_with("task-clock"));
    assert_eq!(
        browser.eval("performance.getEntriesByType('resource').length"),
        0
    );
}

#[test]
fn names_with_markup_stay_text_as_html_and_as_svg() {
    const COMMAND: &str = "<b id=x>;&lt;\"";
    const FUNCTION: &str = "</script><img id=x src=x onerror=alert(1)>]]><!--{{data}}";
    let dir = Scratch::new();
    dir.copy_program("stacks", COMMAND);
    dir.command("objcopy --redefine-sym")
        .args([&format!("outer={FUNCTION}"), COMMAND])
        .ok();
    dir.record_with(
        RECORDERS[0],
        &format!("-g -e cpu-clock -- './{COMMAND}' spin"),
    );
    let folded = dir.perfsieve("export --format folded").ok();
    folded
        .prints("<b id=x>:&lt:\";")
        .prints(&format!(";{FUNCTION};inner "));

    let mut browser = Browser::start(&dir);
    for file in ["graph.html", "graph.svg"] {
        dir.perfsieve(&format!("export --format flamegraph -o {file}"))
            .ok();
        browser.open(&dir.path(file));
        assert!(width(&mut browser, COMMAND) > 50.0);
        browser.hover(&frame(FUNCTION));
        assert_eq!(text(&mut browser, "tip-name"), FUNCTION);
        assert_eq!(text(&mut browser, "tip-place"), COMMAND);
        assert_eq!(text(&mut browser, "title"), format!("{COMMAND} spin"));
        assert_eq!(
            browser.eval("document.querySelectorAll('#x, img, b, parsererror').length"),
            0
        );
    }
}

#[test]
fn off_cpu_boxes_are_as_wide_as_their_time_and_say_so() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], "--off-cpu -- blocks brief 20 long 200");
    dir.perfsieve("export --format flamegraph -e span:offcpu -o graph.html")
        .ok();
    let events = dir.events("perf.data");
    let time = |function: &str| -> u64 {
        let spans = events.iter().filter(|event| event.name == "span:offcpu");
        let under = spans.filter(|span| span.json["stack"].to_string().contains(function));
        under
            .map(|span| span.fields["duration"].as_u64().unwrap())
            .sum()
    };
    let (blocked, all) = (time("block_long"), time(""));

    let mut browser = Browser::start(&dir);
    browser.open(&dir.path("graph.html"));
    let share = 100.0 * blocked as f64 / all as f64;
    assert!((width(&mut browser, "block_long") - share).abs() < 0.1);
    browser.hover(&frame("block_long"));
    let expected = match blocked / 1_000_000 {
        ms @ ..1000 => format!(" {ms}.{:03}ms in ", blocked / 1000 % 1000),
        ms => format!(" {}.{:03}s in ", ms / 1000, ms % 1000),
    };
    let tip = text(&mut browser, "tip-total");
    assert!(tip.contains(&expected), "{tip}");
}
