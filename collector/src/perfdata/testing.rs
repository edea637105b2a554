//! Small recordings for the tests of writers and readers.

use std::path::Path;
use std::process::Command;

use bytes::{BufMut, BytesMut};

use super::attr::{kind, sample};
use super::encode::framed;
use super::wire::{self, misc};
use super::{
    Attr, AttrFlag, Comm, EventDesc, FileDescription, ForkExitRecord, FormatText, Metadata, Mmap,
    Reader, Record, SampleIdTrailer, TracingHeaders,
};

pub const PID: i32 = 7;
/// The size of what [`hit`] appends.
pub const HIT_LEN: usize = 72;

/// A fixed seed, and few enough cases to be quick.
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// The tracepoint `test:eID`, whose records carry `id` and whose format has that ID.
pub fn tracepoint(id: u64) -> EventDesc {
    let mut attr = Attr::new(kind::TRACEPOINT, id);
    attr.sample_type = sample::COMMON | sample::PERIOD | sample::RAW;
    attr.set(AttrFlag::SampleIdAll, true);
    let text = format!(
        "name: e{id}\nID: {id}\nformat:\n\
         \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\
         \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
         \tfield:unsigned int n;\toffset:8;\tsize:4;\tsigned:0;\n\n\
         print fmt: \"n=%u\", REC->n\n"
    );
    let system = "test".into();
    EventDesc {
        format: Some(FormatText { system, text }),
        ..EventDesc::new(format!("test:e{id}"), attr, vec![id])
    }
}

pub fn metadata() -> Metadata {
    let header_page = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n".into();
    Metadata {
        tracing: TracingHeaders {
            header_page,
            ..TracingHeaders::default()
        },
        ..Metadata::of_this_host()
    }
}

pub fn description(events: Vec<EventDesc>) -> FileDescription {
    FileDescription {
        metadata: metadata(),
        events,
        compression: None,
    }
}

/// Appends a sample of `tracepoint(id)` whose address and field are `n`.
pub fn hit(out: &mut BytesMut, id: u64, time: u64, n: u64) {
    framed(out, wire::kind::SAMPLE, misc::USER, |out| {
        let task = (PID as u64) << 32 | PID as u64;
        for word in [id, n, task, time, 0, 1] {
            out.put_u64_le(word);
        }
        for word in [12, id as u32, PID as u32, n as u32] {
            out.put_u32_le(word);
        }
    });
}

/// One sample for each number, which is its time too.
pub fn hits(id: u64, numbers: std::ops::Range<u64>) -> BytesMut {
    let mut out = BytesMut::new();
    numbers.for_each(|n| hit(&mut out, id, n, n));
    out
}

/// The trailer of a record of this time.
pub fn at(time: u64) -> SampleIdTrailer {
    SampleIdTrailer::new(0, 0, time)
}

pub fn exec(pid: i32, name: &str, time: u64) -> Comm<'_> {
    Comm {
        pid,
        tid: pid,
        name: name.as_bytes(),
        exec: true,
        origin: at(time),
    }
}

/// A mapping whose offset in the file is its address.
pub fn mmap(pid: i32, start: u64, len: u64, path: &str, time: u64) -> Mmap<'_> {
    Mmap {
        pid,
        tid: pid,
        start,
        len,
        pgoff: start,
        path: path.as_bytes(),
        origin: at(time),
        ..Mmap::default()
    }
}

/// The start or the end of a child of process 1.
pub fn child(pid: i32, time: u64) -> ForkExitRecord {
    ForkExitRecord {
        pid,
        tid: pid,
        ppid: 1,
        ptid: 1,
        synthesized: false,
        origin: at(time),
    }
}

/// The numbers of the samples that are left in `reader`.
pub fn numbers(reader: &mut Reader) -> Vec<u64> {
    let mut numbers = Vec::new();
    while let Some(record) = reader.next_record().unwrap() {
        if let Record::Sample(sample) = record {
            numbers.push(sample.ip);
        }
    }
    numbers
}

/// The numbers of the samples in a file, on which we and stock perf must agree.
pub fn read_with_both(path: &Path) -> Vec<u64> {
    let perf = Command::new("perf")
        .args(["script", "-F", "trace", "-i"])
        .arg(path)
        .output()
        .expect("perf is installed");
    let errors = String::from_utf8_lossy(&perf.stderr);
    assert!(perf.status.success(), "perf script: {errors}");
    let theirs: Vec<u64> = String::from_utf8_lossy(&perf.stdout)
        .lines()
        .map(|line| line.trim().trim_start_matches("n=").parse().expect(line))
        .collect();
    assert_eq!(numbers(&mut Reader::open(path).unwrap()), theirs);
    theirs
}
