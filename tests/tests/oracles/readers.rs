//! The other readers, each of which must find the samples that we find.

use perfsieve_tests::{Cmd, Scratch, tool};
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Reader {
    Perf,
    Samply,
    /// The reader inside AutoFDO and pprof's `perf_to_profile`.
    Quipper,
}

pub fn newest_perf(dir: &Scratch, args: &str) -> Cmd {
    let perf = dir.program(tool("sid").join("run/perf"));
    perf.args(args.split(' ')).with_tracefs()
}

#[track_caller]
pub fn check(dir: &Scratch, file: &str, readers: &[Reader]) {
    let events = dir.events(file);
    let evlist = dir.perfsieve("evlist -i").arg(file).ok().stdout;
    let first_event = evlist.lines().next().expect("an event");
    let of_first_event = events.iter().filter(|e| e.name == first_event).count();
    assert!(of_first_event > 0, "{file} has no {first_event}");
    // The members of a group that is read have no records of their own.
    let is_group = dir
        .perfsieve("evlist -g -i")
        .arg(file)
        .ok()
        .stdout
        .contains('{');
    let records = if is_group {
        of_first_event
    } else {
        events.len()
    };
    for reader in readers {
        match reader {
            Reader::Perf => perf_agrees(dir, file),
            Reader::Samply => assert_eq!(samply_samples(dir, file), of_first_event),
            Reader::Quipper => assert_eq!(quipper_samples(dir, file), records),
        }
    }
}

/// Also requires the order that Perfetto's importer needs, as it reads a file once from the front:
/// the data, the table, the features, and nothing more.
#[track_caller]
pub fn check_finished(dir: &Scratch, file: &str, readers: &[Reader]) {
    check(dir, file, readers);
    let bytes = std::fs::read(dir.path(file)).unwrap();
    let word = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize;
    let (table, features) = (word(40) + word(48), word(72).count_ones() as usize);
    let mut end = table + 16 * features;
    for entry in (table..end).step_by(16) {
        assert!(word(entry) >= end, "a feature of {file} is out of order");
        end = word(entry) + word(entry + 8);
    }
    assert_eq!(end, bytes.len());
}

#[track_caller]
fn perf_agrees(dir: &Scratch, file: &str) {
    const SCRIPT: &str = "script -G -F comm,tid,time,period,event --ns -i";
    let ours = dir.perfsieve(SCRIPT).arg(file).ok();
    let theirs = newest_perf(dir, SCRIPT).arg(file).ok();
    let same = ours
        .stdout
        .split_whitespace()
        .eq(theirs.stdout.split_whitespace());
    assert!(same && theirs.stderr.is_empty(), "{ours}\n{theirs}");
    newest_perf(dir, "report --stdio --no-inline -g none -s comm -i")
        .arg(file)
        .ok()
        .prints("# Samples: ");
}

/// samply makes samples of the first event, and markers of the others.
#[track_caller]
fn samply_samples(dir: &Scratch, file: &str) -> usize {
    let samply = dir.program(tool("sid").join("run/samply"));
    let import = samply
        .args(["import", "--save-only", "-o", "profile.json", file])
        .ok();
    assert!(!import.stderr.contains("bad timestamp"), "{import}");
    let profile: Value = serde_json::from_str(&dir.read("profile.json")).unwrap();
    let threads = profile["threads"].as_array().expect("threads").iter();
    threads
        .map(|thread| thread["samples"]["length"].as_u64().expect("a length") as usize)
        .sum()
}

/// AutoFDO goes on to look for one program's samples. Only what quipper logs before that matters.
#[track_caller]
fn quipper_samples(dir: &Scratch, file: &str) -> usize {
    let merger =
        "usr/bin/sample_merger --logtostderr --binary /bin/true --output_file merged --profile";
    let log = dir.unpacked("autofdo", merger).arg(file).run();
    // It skips the features that it does not know, and also any padding, which it warns of.
    let count = |text| log.stderr.matches(text).count();
    assert!(count("Skipping") <= count("Unsupported metadata"), "{log}");
    let before = log
        .stderr
        .split_once(" SAMPLE events")
        .map(|(before, _)| before);
    let count = before.and_then(|text| text.rsplit(' ').next()?.parse().ok());
    count.unwrap_or_else(|| panic!("no count of samples from {log}"))
}
