//! `top` and `report --tui` on a terminal. The test of a panic is in `views/browser/screen.rs`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use perfsieve_tests::{CALL, RECORDERS, Scratch, Tmux, wait_until};

const HOT_LINE: &str = "sum += ~sum / divisor;";

/// Waits for a line that has all of `parts`, and returns it.
#[track_caller]
fn line_with(tmux: &Tmux, parts: &[&str]) -> String {
    let find = |screen: &str| {
        let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
        screen.lines().find(has_all).map(String::from)
    };
    find(&tmux.wait_for(&parts.join(" and "), |it| find(it).is_some())).unwrap()
}

fn has_ended(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn a_file_is_browsed_from_the_list_to_an_annotation_and_out() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], "-g -e {cpu-clock,task-clock} -- stacks spin");
    let report = dir.perfsieve("report --json -S inner").ok().json();
    let shares = |key: &str| {
        let shares = report["tables"][0]["rows"][0][key].as_array().unwrap();
        Vec::from_iter(
            shares
                .iter()
                .map(|it| format!("{:.2}%", it.as_f64().unwrap())),
        )
    };
    let tmux = Tmux::start(&dir);
    tmux.launch("perfsieve report --tui");
    line_with(
        &tmux,
        &["perfsieve report", "cpu-clock, task-clock", "0 lost"],
    );
    let row = line_with(&tmux, &["stacks", "[.] inner"]);
    let figures = row.split_whitespace().filter(|word| word.ends_with('%'));
    assert!(
        figures.eq([shares("children_percent"), shares("percent")].concat()),
        "{row}"
    );

    tmux.keys("?").shows("Annotate the function");
    tmux.keys("q / inner Enter").wait_for("one row", |it| {
        it.contains("Only /inner") && !it.contains("[.] outer")
    });
    tmux.keys("e").shows("called by");
    line_with(&tmux, &["▾ recurse", "%"]);
    tmux.keys("t d")
        .shows("Only comm stacks › dso stacks › /inner");

    // Each instruction has the figures that `annotate` prints.
    tmux.resize(120, 100).keys("a").shows("// The hot line.");
    let listing = &dir.listings("inner")[0];
    assert!(!listing.hot().is_empty());
    for (address, (figures, _)) in &listing.rows {
        let percents = figures.iter().filter(|&it| it != "0.00");
        let mut parts = Vec::from_iter(percents.map(|it| format!(" {it}%")));
        parts.push(format!(" {address:x}:"));
        line_with(&tmux, &Vec::from_iter(parts.iter().map(String::as_str)));
    }
    tmux.keys("s")
        .wait_for("no source", |it| !it.contains("The hot line"));
    tmux.keys("q").shows("called by");
    tmux.keys("Left Left Left Left").wait_for("all rows", |it| {
        it.contains("[.] outer") && !it.contains("Only")
    });
    assert_eq!(tmux.keys("q").exit_status().1, 0);
}

#[test]
fn a_live_profile_is_annotated_at_any_size_and_its_command_stays_off_the_screen() {
    let dir = Scratch::new();
    let tmux = Tmux::start(&dir);
    let command = "echo noise; echo noise >&2; exec div 100000000000";
    tmux.launch(&format!(
        "perfsieve top -e cpu-clock -F 499 -d 0.2 -- sh -c '{command}'"
    ));
    line_with(&tmux, &["perfsieve top", "cpu-clock", "live"]);
    line_with(&tmux, &["div", "[.] main"]);
    tmux.keys("/ '] main' Enter a").shows(HOT_LINE);
    for (columns, rows) in [(1, 1), (9, 2), (2, 9), (30, 4)] {
        tmux.resize(columns, rows).keys("Down Tab ? q");
    }
    tmux.resize(200, 90).wait_for("a full screen", |it| {
        it.contains(HOT_LINE) && it.lines().nth(89).is_some_and(|it| it.contains("q back"))
    });
    line_with(tmux.keys("q f"), &["perfsieve top", "frozen"]);
    let (screen, status) = tmux.keys("q").exit_status();
    assert!(
        status == 0 && screen.contains("kept") && !screen.contains("noise"),
        "{screen}"
    );
}

#[test]
fn the_terminal_is_restored_however_the_browser_is_left() {
    let dir = Scratch::new();
    dir.record_with(RECORDERS[0], "-e cpu-clock:u -- div 5000000");
    let steps = dir.steps();
    let top = format!(
        "perfsieve top -e cpu-clock -p {} --control unix:ctl",
        steps.pid()
    );
    let tmux = Tmux::start(&dir);
    for (command, killed) in [("perfsieve report --tui", 128 + libc::SIGTERM), (&top, 0)] {
        let open = || {
            tmux.launch(command);
            tmux.shows("q quit");
            assert!(!tmux.has_original_modes());
        };
        open();
        for suspend in [&|| _ = tmux.keys("C-z"), &|| tmux.signal(libc::SIGTSTP)] as [&dyn Fn(); 2]
        {
            suspend();
            assert_eq!(tmux.exit_status().1, 128 + libc::SIGTSTP);
            tmux.keys("fg Enter").shows("q quit");
        }
        assert_eq!(tmux.keys("C-c").exit_status().1, 0);
        open();
        tmux.signal(libc::SIGTERM);
        assert_eq!(tmux.exit_status().1, killed);
    }
    tmux.launch(&top);
    tmux.shows("q quit");
    dir.perfsieve("ctl ctl stop").ok();
    assert_eq!(tmux.exit_status().1, 0);

    let pid = tmux.launch(&top);
    tmux.shows("q quit");
    tmux.hang_up();
    wait_until("top to end with its terminal", || has_ended(pid));
}

#[test]
fn a_terminal_that_takes_nothing_holds_up_neither_control_nor_events() {
    let dir = Scratch::new();
    let (mut steps, tmux) = (dir.steps(), Tmux::start(&dir));
    let flags = format!("-p {} --control unix:ctl --summary sum.json", steps.pid());
    let pid = tmux.launch(&format!("perfsieve top -d 0.1 -e {CALL} {flags} 2>errors"));
    tmux.shows("q quit");
    // The browser opens before the events are switched on.
    dir.perfsieve("ctl ctl ping").ok();
    tmux.stty("ixon");
    tmux.keys("C-s ?");
    wait_until("the browser to block", || {
        let mut threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        threads.any(|thread| {
            let call = fs::read_to_string(thread.path().join("syscall"));
            call.is_ok_and(|call| call.starts_with(&format!("{} 0x1 ", libc::SYS_write)))
        })
    });
    // More than the pipe to the profile holds.
    steps.calls(30_000);
    dir.perfsieve("ctl ctl status").ok();
    dir.perfsieve("ctl ctl stop").ok();
    wait_until("top to end", || has_ended(pid));
    assert!(tmux.has_original_modes());
    assert_eq!(dir.summary("sum.json").total().kept, 30_000);
}

#[test]
fn lost_events_are_on_the_screen() {
    let dir = Scratch::new();
    let (mut steps, tmux) = (dir.steps(), Tmux::start(&dir));
    let flags = format!("-p {} --control unix:ctl --summary sum.json", steps.pid());
    tmux.launch(&format!("perfsieve top -d 0.1 -m 4K -e {CALL} {flags}"));
    tmux.shows(" 0 lost");
    dir.perfsieve("ctl ctl ping").ok();
    tmux.keys("C-z").exit_status();
    steps.calls(500);
    tmux.keys("fg Enter");
    drop(steps);
    let title = line_with(&tmux, &["lost", "ended"]);
    tmux.keys("q").exit_status();
    let lost = dir.summary("sum.json").total().lost;
    assert!(
        lost > 0 && title.contains(&format!(" {lost} lost")),
        "{lost}: {title}"
    );
}

#[test]
fn top_has_the_warnings_from_before_the_browser_opened() {
    let dir = Scratch::new();
    let tmux = Tmux::start(&dir);
    tmux.launch("perfsieve top -e cpu-clock -F 9 --exclude 'absent*' -- sleep 600");
    line_with(&tmux, &["q quit", " message"]);
    line_with(tmux.keys("l"), &["'absent*' matches no event"]);
    let (screen, _) = tmux.keys("C-c").exit_status();
    assert_eq!(screen.matches("matches no event").count(), 1, "{screen}");
}

#[test]
fn hostile_names_are_text_in_every_pane() {
    let name = OsStr::from_bytes(b"\x1b]2;x\x07\xc2\x9b\xff\n\xe5\xae\xbd");
    let shown = r"\x1b]2;x\x07\u{9b}\xff\n宽";
    let build = r#"sed "s,divisor;,divisor; /* $(printf '\033]2;x\007') */," div.c > "$2"
        gcc -O1 -g -o plain "$2"; objcopy --redefine-sym "main=$1" plain "$1""#;
    let dir = Scratch::new();
    dir.write("div.c", include_str!("../../workloads/div.c"));
    dir.sh(build)
        .arg("sh")
        .arg(name)
        .arg("a\x1b]2;x\x07.c")
        .ok();
    let record = dir.perfsieve("record -N -g -e cpu-clock:u --");
    record.arg(dir.path(name)).arg("10000000").ok();

    let tmux = Tmux::start(&dir);
    let title = || tmux.ask("display-message -p '#{pane_title}'");
    let before = title();
    tmux.resize(200, 100).launch("perfsieve report --tui");
    line_with(&tmux, &[&format!("{shown}  {shown}  [.] {shown}")]);
    tmux.keys("/ '] \\x1b' Enter t d e")
        .shows(&format!("comm {shown} › dso {shown}"));
    tmux.keys("a").shows(r"divisor; /* \x1b]2;x\x07 */");
    tmux.shows(r"/a\x1b]2;x\x07.c");
    tmux.keys("C-c").exit_status();

    fs::remove_file(dir.path(name)).unwrap();
    tmux.launch("perfsieve report --tui");
    tmux.shows("l 1 message");
    line_with(tmux.keys("l"), &["no symbols", shown]);
    assert!(tmux.keys("C-c").exit_status().0.contains(shown));
    assert_eq!(title(), before);
}

#[test]
fn a_binary_in_another_mount_namespace_is_named_and_unwound() {
    let dir = Scratch::new();
    let hidden = "mkdir own; mount -t tmpfs none own; cp $(command -v div) own; \
        exec own/div 100000000000";
    let top =
        dir.perfsieve("top -d 0.1 -F 499 --call-graph auto --short-names -- unshare -m sh -c");
    let mut top = top.arg(hidden).spawn();
    top.wait_for_stdout("[.] main");
    top.wait_for_stdout("[.] __libc_start_main");
    top.stop_by(libc::SIGINT).ok();
}
