//! Sampled recordings by either recorder, and what `report` makes of them.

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
pub struct Profile(pub Output);

impl Scratch {
    /// Writes `perf.data` with one of the [`RECORDERS`].
    #[track_caller]
    pub fn record_with(&self, recorder: &str, args: &str) {
        let line = format!("{recorder} -o perf.data {args}");
        self.command(&line).with_tracefs().ok();
    }

    #[track_caller]
    pub fn profile(&self, args: &str) -> Profile {
        Profile(self.perfsieve(&format!("report --json {args}")).ok())
    }

    /// Requires that each row of `report ARGS` is one of perf's, to the printed digit.
    ///
    /// The rows of PLT stubs are the exception, since perf 6.1 gives many to `_init` or to a
    /// neighbour. So are BPF programs, which perf names after whatever is loaded when it reads.
    /// They must hold as many samples as the rows of perf's that are left over.
    #[track_caller]
    pub fn assert_report_equals_perfs(&self, args: &str) {
        let args = format!("report --stdio -n -g none {args}");
        let (ours, theirs) = (self.perfsieve(&args).ok(), self.perf(&args).ok());
        let mut unmatched = rows(&theirs);
        // perf's column can be too narrow for the name that its child has before the exec.
        let is_exception = |word: &&str| {
            word.ends_with("@plt") || word.starts_with("0xffff") || *word == "perf-exec"
        };
        let (stubs, named): (Vec<_>, Vec<_>) =
            (rows(&ours).into_iter()).partition(|row| row.iter().any(is_exception));
        assert!(!named.is_empty(), "no rows in {ours}");
        for row in named {
            let found = unmatched.iter().position(|theirs| *theirs == row);
            unmatched.remove(found.unwrap_or_else(|| panic!("{row:?} is not in {theirs}")));
        }
        let samples = |rows: &[Vec<&str>]| -> u64 {
            let counts = rows.iter().flatten();
            counts.filter_map(|word| word.parse::<u64>().ok()).sum()
        };
        assert_eq!(
            samples(&stubs),
            samples(&unmatched),
            "{stubs:?} {unmatched:?}"
        );
    }
}

fn rows(report: &Output) -> Vec<Vec<&str>> {
    let lines = report.stdout.lines();
    let rows = lines.filter(|line| !line.starts_with('#') && line.contains('%'));
    rows.map(|row| row.split_whitespace().collect()).collect()
}

impl Profile {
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
