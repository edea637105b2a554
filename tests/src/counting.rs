//! Counts by `stat`, ours or perf's, and the sysfs trees of other machines.

use std::fs;

use crate::{Output, Scratch, fixture};

impl Scratch {
    /// Writes the tree that `tests/fixtures/sysfs/NAME.txt` lists to the directory `name`.
    #[track_caller]
    pub fn sysfs(&self, name: &str) {
        let list = fs::read_to_string(fixture(&format!("sysfs/{name}.txt"))).expect("the fixture");
        let files = list.lines().filter(|line| !line.starts_with('#'));
        for (path, text) in files.filter_map(|line| line.split_once(' ')) {
            self.write(&format!("{name}/{path}"), format!("{text}\n"));
        }
    }

    /// The number of samples in a file. Unlike
    /// `script`, this does not expand a sample that read its group.
    #[track_caller]
    pub fn raw_samples(&self, file: &str) -> u64 {
        let stats = self.perf("report --stats -i").arg(file).ok();
        let count = stats
            .stdout
            .lines()
            .find_map(|line| line.trim().strip_prefix("SAMPLE events:"));
        count
            .and_then(|count| count.split_whitespace().next()?.parse().ok())
            .unwrap_or(0)
    }

    /// The period or frequency of each event, as `perf evlist -v` shows it.
    #[track_caller]
    pub fn periods(&self, file: &str) -> Vec<u64> {
        let period = |line: &str| {
            let (_, rest) = line.split_once("sample_freq }: ")?;
            rest.split(',').next()?.parse().ok()
        };
        let list = self.perf("evlist -v -i").arg(file).ok().stdout;
        let events = list.lines().filter(|line| !line.starts_with('#'));
        events.map(|line| period(line).unwrap_or(0)).collect()
    }
}

impl Output {
    /// The rows that `stat -x';'` wrote to standard error.
    pub fn rows(&self) -> Vec<Vec<&str>> {
        let rows = self
            .stderr
            .lines()
            .map(|line| line.split(';').map(str::trim).collect::<Vec<_>>());
        rows.filter(|row| row.len() >= 7).collect()
    }

    /// Each of those rows' event and whole count.
    #[track_caller]
    pub fn counts(&self) -> Vec<(&str, u64)> {
        let count = |text: &str| {
            text.parse()
                .unwrap_or_else(|_| panic!("{text:?} is no count in {self}"))
        };
        self.rows()
            .iter()
            .map(|row| (row[2], count(row[0])))
            .collect()
    }
}
