//! The browser without a terminal, on samples in a made-up kernel.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;

use super::app::Browser;
use super::{ProfileSource, SharedSource, Viewer};
use crate::perfdata::attr::sample;
use crate::perfdata::testing::seeded;
use crate::perfdata::{Attr, Comm, CpuMode, EventDesc, Metadata, Record, Sample, UnalignedWords};
use crate::profile::RecordSink;
use crate::views::report::ReportOptions;

const KALLSYMS: &str =
    "1000 T _text\n1100 T main\n1200 T parse\n1300 T copy\n1400 T 宽\x1b[2J\n1500 T _etext\n";
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
/// The event, the task, the period, and the functions by their lines above, innermost first.
const SAMPLES: [(usize, i32, u64, &[u64]); 5] = [
    (0, 1, 50, &[3, 2, 1]),
    (0, 1, 20, &[3, 1]),
    (0, 1, 20, &[2, 2, 2, 1]),
    (0, 2, 10, &[4, 1]),
    (1, 2, 7, &[4, 1]),
];

fn browser(group: Option<bool>) -> Browser {
    let kallsyms = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kallsyms, KALLSYMS).unwrap();
    let mut options = ReportOptions {
        group,
        ..ReportOptions::default()
    };
    options.symbols.kallsyms = Some(kallsyms.path().into());
    let plain = EventDesc::new("plain", Attr::new(0, 0), Vec::new());
    let events = ["cycles", "misses"].map(|name| {
        let mut attr = Attr::new(0, 0);
        attr.sample_type = sample::CALLCHAIN;
        EventDesc::new(name, attr, Vec::new())
    });
    let source = ProfileSource::new(&Metadata::default(), &events, &options, Viewer::Browser);
    let mut source = SharedSource::new(source.unwrap().live(Duration::from_secs(3600), 1));
    for (tid, name) in [(1, &b"one"[..]), (2, b"two\x1b]0;\xff")] {
        let comm = Comm {
            pid: tid,
            tid,
            name,
            ..Comm::default()
        };
        source.side_band(&Record::Comm(comm)).unwrap();
    }
    for (event, tid, period, functions) in SAMPLES {
        let ips = Vec::from_iter(functions.iter().map(|line| 0x1008 + 0x100 * line));
        let chain = [CONTEXT_KERNEL].into_iter().chain(ips.clone());
        let chain = Vec::from_iter(chain.flat_map(u64::to_le_bytes));
        let mut sample = Sample::parse(&[0; 8], event, &plain).unwrap();
        (sample.pid, sample.tid, sample.period) = (tid, tid, period);
        (sample.desc, sample.mode, sample.ip) = (&events[event], CpuMode::Kernel, ips[0]);
        sample.callchain = UnalignedWords::new(&chain);
        source.sample(&sample).unwrap();
    }
    Browser::new("top", source)
}

fn screen(browser: &mut Browser, width: u16, height: u16) -> Vec<String> {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    browser.draw(&mut buffer);
    let text = |row: Rect| String::from_iter(row.positions().map(|at| buffer[at].symbol()));
    buffer.area.rows().map(text).collect()
}

/// The lines with figures after `keys`, with one space between their words.
fn after(browser: &mut Browser, keys: &str) -> Vec<String> {
    for key in keys.chars() {
        browser.press(match key {
            '↓' => KeyCode::Down,
            '↵' => KeyCode::Enter,
            '⎋' => KeyCode::Esc,
            '⇥' => KeyCode::Tab,
            key => KeyCode::Char(key),
        });
    }
    let lines = screen(browser, 90, 30).into_iter();
    let lines = lines.filter(|line| line.contains('%') || line.contains("call"));
    let short = |line: String| line.replace("[kernel.kallsyms]", "").replace("[k]", "");
    Vec::from_iter(lines.map(|it| Vec::from_iter(short(it).split_whitespace()).join(" ")))
}

#[test]
fn a_row_expands_to_its_callers_and_callees_and_recursion_counts_once() {
    assert_eq!(
        after(&mut browser(None), "/parse↵e")[1..],
        [
            "▾ 70.00% 20.00% one parse",
            "called by",
            "70.00% └─ main",
            "calls",
            "50.00% ├─ copy",
            "20.00% └▾ parse",
            "20.00% parse",
        ]
    );
    assert_eq!(
        after(&mut browser(None), "c+↓↓+")[..5],
        [
            "▾ 70.00% one copy",
            "called by",
            "50.00% ├▾ parse",
            "50.00% │ main",
            "20.00% └─ main",
        ]
    );
}

#[test]
fn a_zoom_outlasts_the_column_that_it_came_from() {
    let browser = &mut browser(None);
    let zoomed = after(browser, "cts");
    assert!(zoomed[0].starts_with("Only comm one 90.00% of the whole"));
    assert_eq!(zoomed[1..], ["▸ 70.00% copy", "▸ 20.00% parse"]);
    assert_eq!(after(browser, "⎋")[2], r"▸ 10.00% 宽 \x1b[2J");
    assert_eq!(after(browser, "s")[0], "▸ 70.00% 1:one copy");
}

#[test]
fn events_have_a_table_each_or_a_column_each() {
    let second = r"two\x1b]0;\xff 宽 \x1b[2J";
    assert_eq!(
        after(&mut browser(None), "c⇥"),
        [format!("▸ 100.00% {second}")]
    );
    let browser = &mut browser(Some(true));
    assert_eq!(after(browser, "c")[0], "▸ 70.00% 0.00% one copy");
    assert_eq!(after(browser, "1")[0], format!("▸ 10.00% 100.00% {second}"));
}

fn keys() -> Vec<KeyCode> {
    use KeyCode::*;
    let named = [
        Up, Down, Down, Down, Left, Right, Enter, Enter, Esc, Tab, BackTab,
    ];
    let others = [Home, End, PageUp, PageDown, Backspace];
    let letters = "+eECatdk/sc019<>fzl?qHn宽".chars().map(Char);
    named.into_iter().chain(others).chain(letters).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..seeded() })]

    #[test]
    fn no_key_at_any_size_panics_or_draws_a_control_character(
        group: bool,
        steps in vec((select(keys()), prop_oneof![0..6_u16, 0..130_u16], 0..9_u16), 0..60),
    ) {
        let mut browser = browser(Some(group));
        for (key, width, height) in steps {
            browser.press(key);
            prop_assert!(!screen(&mut browser, width, height).concat().contains(char::is_control));
        }
    }
}
