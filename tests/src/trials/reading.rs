//! What it costs to read a file, and one that is ten times larger.

use std::fs;
use std::process::Stdio;

use super::status;
use crate::{CALL, Scratch, wait_until};

/// What a reader may hold beyond its need for the small file, in KiB: two passes over a ring.
const MEMORY_SLACK: u64 = 2048;
/// A reader holds two rounds, of 10 ms each. This pace keeps those small on any CPU.
const WORK: &str = "workload bursts 1000000000 300 call";

/// Reads files of `mebibytes` and of ten times that. Panics unless the memory is about the same.
/// Returns the greatest ratio of the CPU times.
pub fn reading(mebibytes: u64) -> f64 {
    let dir = Scratch::new();
    for (file, size) in [("small", mebibytes), ("large", 10 * mebibytes)] {
        let work = dir.command(WORK).spawn();
        let flags = format!("-m 256K --max-size {size}M -o {file}");
        dir.perfsieve(&format!("record {flags} -e {CALL} -p {}", work.pid()))
            .ok();
    }
    let ratios = ["script", "report --stdio"].map(|reader| {
        let read = |file| cost(&dir, &format!("{reader} -i {file}"));
        let [(mut small, short), (large, long)] = ["small", "large"].map(read);
        // The small file can be read between two looks, and then its peak goes unseen.
        let what = format!("{reader} to need nearly {large} KiB for the small file too");
        wait_until(&what, || {
            small = small.max(read("small").0);
            large <= small + MEMORY_SLACK
        });
        println!("{reader}: {small} KiB and {short} ms, then {large} KiB and {long} ms");
        long as f64 / short.max(1) as f64
    });
    ratios.into_iter().fold(0.0, f64::max)
}

/// The most memory of its own that a command was seen with, and its CPU time in milliseconds.
fn cost(dir: &Scratch, args: &str) -> (u64, u64) {
    let reader = dir.perfsieve(args).stdout(Stdio::null()).spawn();
    let (mut memory, mut ticks) = (0, 0);
    wait_until("the reader to end", || {
        memory = memory.max(status(reader.pid(), "RssAnon").unwrap_or(0));
        let stat = fs::read_to_string(format!("/proc/{}/stat", reader.pid())).expect("our child");
        let fields: Vec<&str> = stat.split(' ').collect();
        let time = |field: &&str| field.parse::<u64>().expect("a time");
        ticks = fields[13..15].iter().map(time).sum();
        fields[2] == "Z"
    });
    reader.wait().ok();
    (memory, ticks * 10)
}
