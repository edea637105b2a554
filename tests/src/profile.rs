//! Sampled recordings by perfsieve or perf, and the output of `report` on them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use crate::{Output, Scratch};

/// The start of a command line that records, for perfsieve and for perf.
pub const RECORDERS: [&str; 2] = ["perfsieve record", "perf record --no-bpf-event"];

/// Runs `check` on a recording by each recorder.
pub fn for_each_recording(args: &str, check: impl Fn(&Scratch)) {
    for recorder in RECORDERS {
        let dir = Scratch::new();
        dir.record_with(recorder, args);
        check(&dir);
    }
}

/// The rows of the first table of `report --json`.
pub struct ReportRows(pub Output);

impl Scratch {
    /// Writes `perf.data` with one of the [`RECORDERS`].
    #[track_caller]
    pub fn record_with(&self, recorder: &str, args: &str) {
        let line = format!("{recorder} -o perf.data {args}");
        self.command(&line).with_tracefs().ok();
    }

    #[track_caller]
    pub fn profile(&self, args: &str) -> ReportRows {
        ReportRows(self.perfsieve(&format!("report --json {args}")).ok())
    }

    /// Requires that each row of `report ARGS` is one of perf's, to the printed digit.
    ///
    /// The exceptions are the rows that a sample of [`Self::disputed_names`] is in. They must hold
    /// as many samples as the rows of perf's that are left over.
    #[track_caller]
    pub fn assert_report_equals_perfs(&self, args: &str) {
        let args = format!("report --stdio -n -g none {args}");
        let (ours, theirs) = (self.perfsieve(&args).ok(), self.perf(&args).ok());
        let disputed = self.disputed_names();
        let is_exception = |word: &&str| {
            disputed.contains(if word.starts_with("0x") { UNKNOWN } else { word })
                // perf's column can be too narrow for the name that its child has before the exec.
                || *word == "perf-exec"
        };
        let (mut unmatched, mut left_over) = (Vec::new(), rows(&theirs));
        let all = rows(&ours);
        for row in &all {
            match left_over.iter().position(|theirs| theirs == row) {
                Some(found) => drop(left_over.remove(found)),
                None if row.iter().any(is_exception) => unmatched.push(row.clone()),
                None => panic!("{row:?} is not in {theirs}"),
            }
        }
        assert!(all.len() > unmatched.len(), "no row to compare in {ours}");
        let samples = |rows: &[Vec<&str>]| -> u64 {
            let counts = rows.iter().flatten();
            counts.filter_map(|word| word.parse::<u64>().ok()).sum()
        };
        assert_eq!(
            samples(&unmatched),
            samples(&left_over),
            "{unmatched:?} {left_over:?}"
        );
    }

    /// Both tools' names for the samples of one program that they name differently. Requires that
    /// each of those is where perf 6.1 is known to be wrong:
    /// - In a PLT, whose stubs it gives to `_init` or to a neighbour. The PLT's header, which lazy
    ///   binding runs, has no name.
    /// - Outside the kernel's own text, as in a BPF program, which it names after whatever is
    ///   loaded when it reads.
    #[track_caller]
    fn disputed_names(&self) -> BTreeSet<String> {
        let script = "script -G -F ip,sym";
        let (ours, theirs) = (self.perfsieve(script).ok(), self.perf(script).ok());
        let (ours, theirs) = (names(&ours), names(&theirs));
        assert!(ours.keys().eq(theirs.keys()), "{ours:x?} {theirs:x?}");
        let (mut disputed, mut text) = (BTreeSet::new(), None);
        for (ip, &ours) in &ours {
            let theirs = theirs[ip];
            let is_kernels = ip >> 63 == 1;
            let may_differ = if is_kernels {
                !text.get_or_insert_with(kernel_text).contains(ip)
            } else {
                ours.ends_with("@plt")
                    || ours == UNKNOWN && (theirs == "_init" || theirs.ends_with("@plt"))
            };
            assert!(
                may_differ || ours == theirs,
                "{ip:#x} is in {ours}, and for perf in {theirs}"
            );
            if may_differ {
                disputed.extend([ours, theirs].map(String::from));
            }
        }
        disputed
    }
}

const UNKNOWN: &str = "[unknown]";

/// The name of each address in the output of `script -F ip,sym`.
fn names(script: &Output) -> BTreeMap<u64, &str> {
    let samples = script
        .stdout
        .lines()
        .filter_map(|line| line.trim().split_once(' '));
    samples.map(|(ip, name)| (address(ip), name)).collect()
}

fn address(hex: &str) -> u64 {
    u64::from_str_radix(hex, 16).expect("an address")
}

fn kernel_text() -> Range<u64> {
    let symbols = std::fs::read_to_string("/proc/kallsyms").expect("the kernel's symbols");
    let find = |name| {
        let line = symbols.lines().find(|line| line.ends_with(name));
        address(&line.expect("a bound of the kernel's text")[..16])
    };
    find(" _stext")..find(" _etext")
}

fn rows(report: &Output) -> Vec<Vec<&str>> {
    let lines = report.stdout.lines();
    let rows = lines.filter(|line| !line.starts_with('#') && line.contains('%'));
    rows.map(|row| row.split_whitespace().collect()).collect()
}

impl ReportRows {
    pub fn rows(&self) -> Vec<Value> {
        let rows = self.0.json()["tables"][0]["rows"].as_array().cloned();
        rows.unwrap_or_default()
    }

    /// The percentage of the first event's own samples in the rows whose `key` is `value`.
    pub fn share(&self, key: &str, value: &str) -> f64 {
        let rows = self.rows().into_iter().filter(|row| row[key] == value);
        rows.filter_map(|row| row["percent"][0].as_f64()).sum()
    }

    /// Requires that most samples in user space are in `symbol`. An emulated `exec` takes many more.
    #[track_caller]
    pub fn is_mostly(self, symbol: &str) -> Self {
        let share = self.share("symbol", symbol);
        let user = 100.0 - self.share("dso", "[kernel.kallsyms]");
        assert!(share > user / 2.0, "{symbol} has {share}% in {}", self.0);
        self
    }

    /// Requires a stack with these frames in a row, joined by `;`.
    #[track_caller]
    pub fn has_stack(self, frames: &str) -> Self {
        let rows = self.rows();
        let mut stacks = rows
            .iter()
            .filter_map(|row| row["stacks"].as_array())
            .flatten();
        let wanted: Vec<&str> = frames.split(';').collect();
        let found = stacks.any(|stack| {
            let stack = stack["frames"].as_array().expect("a list of frames");
            stack.windows(wanted.len()).any(|run| run == wanted)
        });
        assert!(found, "no stack has {frames} in {}", self.0);
        self
    }
}
