//! `go tool pprof`, which reads our profiles.

use std::collections::BTreeMap;

use crate::{Cmd, Scratch, tool};

impl Scratch {
    /// `go tool pprof ARGS`. It shows the profile's own names, and looks for no others.
    #[track_caller]
    pub fn pprof(&self, args: &str) -> Cmd {
        let root = tool("golang-1.19-go").join("usr/lib/go-1.19");
        (self.program(root.join("bin/go")).env("GOROOT", &root))
            .args(["tool", "pprof", "-symbolize=none"])
            .args(crate::scratch::words(args))
    }

    /// The flat and the cumulative figure of every row of `-top ARGS`. Times are in nanoseconds.
    #[track_caller]
    pub fn pprof_top(&self, args: &str) -> BTreeMap<String, (u64, u64)> {
        let all = "-top -unit=ns -nodefraction=0 -nodecount=100000";
        let top = self.pprof(&format!("{all} {args}")).ok();
        let lines = top.stdout.lines();
        let rows = lines.skip_while(|line| !line.contains("flat%")).skip(1);
        let row = |line: &str| {
            let words: Vec<&str> = line.split_whitespace().collect();
            let figure = |word: &str| {
                let figure = word.trim_end_matches(char::is_alphabetic).parse();
                figure.unwrap_or_else(|_| panic!("{word} is no figure in {top}"))
            };
            (words[5..].join(" "), (figure(words[0]), figure(words[3])))
        };
        rows.map(row).collect()
    }
}
