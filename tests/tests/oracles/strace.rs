//! `syscalls -s` against `strace -c`.

use std::collections::BTreeMap;

use perfsieve_tests::Scratch;

#[test]
fn calls_and_errors_equal_those_of_strace() {
    let dir = Scratch::new();
    for work in [
        "workload open /no/such 500",
        "workload fork 20",
        "workload connect no.sock",
    ] {
        // A traced process gets even the signals that it ignores, and one can restart its `wait4`.
        dir.command(&format!(
            "env --block-signal=CHLD strace -f -c -U name,calls,errors -o counts {work}"
        ))
        .ok();
        let table = dir.read("counts");
        let mut theirs = BTreeMap::new();
        for line in table.lines() {
            let words = Vec::from_iter(line.split_whitespace());
            let number = |at: usize| words.get(at)?.parse::<u64>().ok();
            if let Some(calls) = number(1).filter(|_| words[0] != "total") {
                theirs.insert(words[0], (calls, number(2).unwrap_or(0)));
            }
        }
        // A launched command is in scope from the end of its execve.
        assert_eq!(theirs.remove("execve"), Some((1, 0)));

        let summary = dir
            .perfsieve(&format!("syscalls -s --json -- {work}"))
            .ok()
            .json();
        let rows = summary["calls"].as_array().expect("rows").iter();
        let ours = BTreeMap::from_iter(rows.map(|row| {
            let [calls, errors] = ["count", "errors"].map(|key| row[key].as_u64().unwrap());
            (row["call"].as_str().unwrap(), (calls, errors))
        }));
        assert_eq!(ours, theirs, "{work}");
    }
}
