//! Round trips through the writers and the reader, whole and damaged.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::PathBuf;

use bytes::{BufMut, BytesMut};
use proptest::prelude::*;
use tempfile::TempDir;

use super::attr::{read, sample};
use super::encode::framed;
use super::testing::*;
use super::wire::kind;
use super::*;

fn create(description: FileDescription) -> (TempDir, PathBuf, FileWriter) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("perf.data");
    let writer = FileWriter::create(File::create_new(&path).unwrap(), description).unwrap();
    (dir, path, writer)
}

fn piped(events: Vec<EventDesc>, records: &[u8]) -> Reader {
    let mut bytes = stream::opening(&description(events));
    bytes.put_slice(records);
    Reader::from_stream(Cursor::new(bytes)).unwrap()
}

fn warns(reader: &Reader, text: &str) -> bool {
    reader.warnings().iter().any(|w| w.contains(text))
}

#[test]
fn both_layouts_keep_the_description() {
    let mut described = description(vec![tracepoint(1), tracepoint(2), tracepoint(3)]);
    described.events[1].name = "renamed".into();
    described.events[1].group = Some(GroupDesc {
        name: None,
        size: 2,
    });
    described.metadata.pmus = vec![(4, "cpu".into())];
    described.metadata.build_ids = vec![BuildIdEntry {
        path: "/bin/sh".into(),
        id: BuildId::new(&[0xab; 16]),
        kernel: false,
    }];
    let (_dir, path, mut writer) = create(description(described.events.clone()));
    writer.set_build_ids(described.metadata.build_ids.clone());
    writer.finish().unwrap();
    let file = Reader::open(&path).unwrap();
    assert_eq!(file.events(), described.events);
    assert_eq!(file.metadata(), &writer.description().metadata);
    assert_eq!(file.warnings(), [""; 0]);
    assert_eq!(read_with_both(&path), [0; 0]);
    let pipe = Reader::from_stream(Cursor::new(stream::opening(&described))).unwrap();
    assert_eq!(pipe.events(), described.events);
    assert_eq!(pipe.metadata(), &described.metadata);
}

#[test]
fn perf_is_told_of_branch_stacks_in_both_layouts() {
    let mut attr = Attr::new(attr::kind::HARDWARE, 0);
    attr.sample_type = sample::COMMON | sample::PERIOD | sample::BRANCH_STACK;
    attr.branch_sample_type = attr::branch::ANY;
    let described = description(vec![EventDesc::new("cycles", attr, vec![1])]);
    let (dir, path, mut writer) = create(described.clone());
    let mut records = BytesMut::new();
    framed(&mut records, kind::SAMPLE, wire::misc::USER, |out| {
        let words = [1, 0x20, 0, 1, 0, 1, 1, 0x10, 0x20, 2];
        words.into_iter().for_each(|word| out.put_u64_le(word));
    });
    writer.append(&records).unwrap();
    writer.finish().unwrap();
    let pipe = dir.path().join("pipe");
    fs::write(&pipe, [stream::opening(&described), records].concat()).unwrap();
    let perf = |args: &str, input: &PathBuf| {
        assert_eq!(Reader::open(input).unwrap().warnings(), [""; 0]);
        let mut perf = std::process::Command::new("perf");
        let output = perf.args(args.split(' ')).arg(input).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(perf("report --stdio -i", &path).contains("Source Symbol"));
    assert!(perf("script -F brstack -i", &pipe).contains("0x10/0x20/P/"));
}

#[test]
fn a_file_is_readable_between_checkpoints_while_it_gains_events() {
    let (_dir, path, mut writer) = create(description(vec![tracepoint(1)]));
    writer.append(&hits(1, 1..3)).unwrap();
    writer.checkpoint().unwrap();
    writer.append(&hits(1, 3..4)).unwrap();
    assert_eq!(read_with_both(&path), [1, 2]);
    assert!(warns(&Reader::open(&path).unwrap(), "unfinished"));

    writer.add_events(&[tracepoint(2)]).unwrap();
    writer.add_events(&[tracepoint(3)]).unwrap();
    // More than the gap, so that the data runs over where the late description was.
    writer.append(&hits(3, 4..70_000)).unwrap();
    assert_eq!(read_with_both(&path), [1, 2, 3]);

    writer.finish().unwrap();
    assert!(read_with_both(&path).into_iter().eq(1..70_000));
    assert!(fs::metadata(&path).unwrap().len() < 70_000 * HIT_LEN as u64 + 16_384);
    assert_eq!(Reader::open(&path).unwrap().warnings(), [""; 0]);
}

#[test]
fn idle_checkpoints_write_nothing() {
    let (_dir, path, mut writer) = create(description(vec![tracepoint(1)]));
    let before = fs::read(&path).unwrap();
    (0..10).for_each(|_| writer.checkpoint().unwrap());
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[test]
fn a_file_cut_at_any_byte_gives_every_whole_record_and_a_warning() {
    let (_dir, path, mut writer) = create(description(vec![tracepoint(1)]));
    let data_start = writer.size();
    let mut ends = Vec::new();
    for n in 1..=4u64 {
        if n == 3 {
            writer.add_events(&[tracepoint(2)]).unwrap();
        }
        writer.append(&hits(n.div_ceil(2), n..n + 1)).unwrap();
        ends.push(writer.size());
        writer.checkpoint().unwrap();
    }
    writer.finish().unwrap();
    for len in (0..fs::metadata(&path).unwrap().len()).rev() {
        writer.file().set_len(len).unwrap();
        let Ok(mut reader) = Reader::open(&path) else {
            assert!(len < data_start, "refused at {len}");
            continue;
        };
        let whole = ends.iter().filter(|&&end| end <= len).count();
        assert_eq!(numbers(&mut reader), [1, 2, 3, 4][..whole], "at {len}");
        assert!(warns(&reader, "truncated"), "at {len}");
        assert!(
            reader
                .events()
                .starts_with(&[1, 2].map(tracepoint)[..whole.div_ceil(2)])
        );
    }
}

#[test]
fn a_pipe_cut_at_any_byte_gives_every_whole_record() {
    let opening = stream::opening(&description(vec![tracepoint(1)]));
    let bytes = [&opening[..], &hits(1, 1..4)].concat();
    for len in 0..=bytes.len() {
        let reader = Reader::from_stream(Cursor::new(bytes[..len].to_vec()));
        let Some(data) = len.checked_sub(opening.len()) else {
            assert_eq!(reader.map_or(0, |mut r| numbers(&mut r).len()), 0);
            continue;
        };
        let mut reader = reader.unwrap();
        assert_eq!(numbers(&mut reader).len(), data / HIT_LEN);
        assert_eq!(warns(&reader, "truncated"), data % HIT_LEN != 0);
    }
}

#[test]
fn a_live_pipe_delivers_before_it_waits_and_can_gain_events() {
    let (source, mut sink) = std::io::pipe().unwrap();
    let opening = stream::opening(&description(vec![tracepoint(1)]));
    let late = stream::late_events(&[tracepoint(2)]);
    for part in [
        &opening[..],
        &late,
        &hits(2, 5..6),
        &wire::ROUND,
        &wire::ROUND,
    ] {
        sink.write_all(part).unwrap();
    }
    let mut reader = Reader::from_stream(source).unwrap();
    let first = reader.next_or_flush(|| panic!("it waits with a record in hand"));
    assert!(matches!(first, Ok(Some(Record::Sample(s))) if *s.desc == tracepoint(2)));
    // Only the flush closes the pipe, so without it this would never return.
    let mut sink = Some(sink);
    let end = reader.next_or_flush(|| {
        sink = None;
        Ok(())
    });
    assert!(end.unwrap().is_none());
}

#[test]
fn records_may_straddle_compressed_records_of_either_kind() {
    let packed = zstd::encode_all(&hits(1, 1..10_000)[..], 1).unwrap();
    let mut records = BytesMut::new();
    for (index, piece) in packed.chunks(1001).enumerate() {
        if index % 2 == 0 {
            records.put_slice(&wire::header(kind::COMPRESSED, 0, 8 + piece.len() as u16));
            records.put_slice(piece);
        } else {
            framed(&mut records, kind::COMPRESSED2, 0, |out| {
                out.put_u64_le(piece.len() as u64);
                out.put_slice(piece);
            });
        }
        records.put_slice(&wire::ROUND);
    }
    let mut reader = piped(vec![tracepoint(1)], &records);
    assert!(numbers(&mut reader).into_iter().eq(1..10_000));
    assert_eq!(reader.warnings(), [""; 0]);
}

#[test]
fn what_a_newer_perf_adds_is_skipped_and_what_is_unsupported_is_named() {
    let mut records = BytesMut::new();
    framed(&mut records, kind::ATTR, 0, |out| {
        let attr = Attr {
            size: 144,
            ..tracepoint(2).attr
        };
        out.put_slice(zerocopy::IntoBytes::as_bytes(&attr));
        out.put_bytes(0xff, 16);
        out.put_u64_le(2);
    });
    framed(&mut records, 200, 0, |out| out.put_u64_le(1));
    framed(&mut records, kind::FEATURE, 0, |out| out.put_u64_le(99));
    framed(&mut records, kind::AUXTRACE, 0, |out| out.put_u64_le(24));
    records.put_bytes(0xff, 24);
    hit(&mut records, 2, 1, 1);
    let mut reader = piped(vec![tracepoint(1)], &records);
    assert_eq!(numbers(&mut reader), [1]);
    assert_eq!(reader.events()[1].ids, [2]);
    assert!(warns(&reader, "AUX") && reader.warnings().len() == 1);

    let big_endian = Reader::from_stream(&b"2ELIFREP\0\0\0\0\0\0\0\x10"[..]);
    assert!(big_endian.is_err_and(|error| error.to_string().contains("big-endian")));
}

#[test]
fn a_group_read_becomes_a_sample_for_each_counter_that_changed() {
    let mut events = vec![tracepoint(1), tracepoint(2)];
    for event in &mut events {
        event.attr.sample_type = sample::IDENTIFIER | sample::READ;
        event.attr.read_format = read::GROUP | read::ID | read::TOTAL_TIME_ENABLED | read::LOST;
    }
    let mut records = BytesMut::new();
    for (leader, member) in [(10, 3), (25, 3), (30, 9)] {
        framed(&mut records, kind::SAMPLE, 0, |out| {
            let words = [1, 2, 999, leader, 1, 0, member, 2, 0];
            words.into_iter().for_each(|word| out.put_u64_le(word));
        });
    }
    let (mut reader, mut shares) = (piped(events, &records), Vec::new());
    while let Some(Record::Sample(sample)) = reader.next_record().unwrap() {
        shares.push((sample.event, sample.period));
    }
    assert_eq!(shares, [(0, 10), (1, 3), (0, 15), (0, 5), (1, 6)]);
}

#[test]
fn a_loss_that_perf_repeats_in_its_summary_counts_once() {
    let at = |time| SampleIdTrailer { id: 1, ..at(time) };
    let mut records = BytesMut::new();
    encode::lost(&mut records, 5, at(1));
    encode::lost_samples(&mut records, 2, at(2));
    encode::lost_samples(&mut records, 5, at(0));
    let mut reader = piped(vec![tracepoint(1)], &records);
    numbers(&mut reader);
    assert_eq!(reader.losses().total(), 7);
}

fn mapped(start: u64, len: u64, path: &str) -> Record<'_> {
    Record::Mmap(mmap(1, start, len, path, 0))
}

#[test]
fn a_child_inherits_a_copy_and_is_forgotten_long_after_its_exit() {
    let mut tasks = Tasks::default();
    tasks.observe(&Record::Comm(exec(1, "sh", 0)));
    tasks.observe(&mapped(10, 10, "/bin/sh"));
    tasks.observe(&Record::Fork(child(2, 0)));
    tasks.observe(&mapped(30, 10, "/later"));
    tasks.observe(&Record::Exit(child(2, 0)));
    assert_eq!(tasks.name(2), "sh");
    assert!(tasks.mapping(2, 15).is_some() && tasks.mapping(2, 35).is_none());
    for pid in 3..5000 {
        tasks.observe(&Record::Fork(child(pid, 0)));
        tasks.observe(&Record::Exit(child(pid, 0)));
    }
    assert_eq!(tasks.name(2), ":2");
    assert!(tasks.mapping(2, 15).is_none() && tasks.mapping(1, 15).is_some());
}

/// A file and a pipe with a little of everything.
fn varied_recordings() -> [Vec<u8>; 2] {
    let mut records = hits(1, 1..4);
    encode::fork(&mut records, &child(2, 0));
    encode::comm(&mut records, &Comm::default());
    encode::kernel_mmap(&mut records, b"[kernel]", 1, 2, 3, at(0));
    records.put_slice(RecordCompressor::new(1).unwrap().pack(&hits(1, 4..9)));
    let (_dir, path, mut writer) = create(description(vec![tracepoint(1)]));
    writer.append(&records).unwrap();
    writer.add_events(&[tracepoint(2)]).unwrap();
    writer.finish().unwrap();
    let opening = stream::opening(writer.description());
    [fs::read(path).unwrap(), [&opening[..], &records].concat()]
}

proptest! {
    #![proptest_config(seeded())]

    /// In each round a ring's records are newer than all of the round before last.
    #[test]
    fn rounds_come_out_as_a_stable_sort(rounds in prop::collection::vec(prop::collection::vec(0..20u64, 0..12), 0..8)) {
        let (mut records, mut expected) = (BytesMut::new(), Vec::new());
        for (round, times) in (0..).zip(rounds) {
            for time in times {
                let (time, n) = (1 + round * 10 + time, expected.len() as u64);
                hit(&mut records, 1, time, n);
                expected.push((time, n));
            }
            records.put_slice(&wire::ROUND);
        }
        expected.sort_unstable();
        let expected: Vec<u64> = expected.into_iter().map(|(_, n)| n).collect();
        prop_assert_eq!(&numbers(&mut piped(vec![tracepoint(1)], &records)), &expected);

        // A file is sorted on another thread, which must also end if its reader leaves early.
        let (_dir, path, mut writer) = create(description(vec![tracepoint(1)]));
        writer.append(&records).unwrap();
        writer.finish().unwrap();
        Reader::open(&path).unwrap().next_record().unwrap();
        prop_assert_eq!(numbers(&mut Reader::open(&path).unwrap()), expected);
    }

    #[test]
    fn an_address_belongs_to_the_last_mapping_over_it(spans in prop::collection::vec((0..40u64, 0..20u64), 0..12)) {
        let mut tasks = Tasks::default();
        for (index, &(start, len)) in spans.iter().enumerate() {
            tasks.observe(&mapped( start, len, &index.to_string()));
        }
        for address in 0..60 {
            let last = spans.iter().rposition(|&(start, len)| (start..start + len).contains(&address));
            let found = tasks.mapping(1, address);
            prop_assert_eq!(found.map(|m| m.file.path.clone()), last.map(|i| i.to_string().into()));
            prop_assert!(found.is_none_or(|m| m.pgoff == m.start));
        }
    }

    #[test]
    fn corruption_neither_panics_nor_loops(damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![Just(0), Just(0xff), any::<u8>()]), 1..24)) {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("damaged");
        for mut bytes in varied_recordings() {
            for (at, byte) in &damage {
                *at.get_mut(&mut bytes) = *byte;
            }
            fs::write(&path, &bytes).unwrap();
            let Ok(mut reader) = Reader::open(&path) else { continue };
            let (mut tasks, mut count) = (Tasks::default(), 0);
            while let Some(record) = reader.next_record().unwrap() {
                tasks.observe(&record);
                count += 1;
            }
            prop_assert!(count <= bytes.len() / wire::HEADER_LEN);
        }
    }
}

#[test]
fn a_deferred_call_chain_is_named_as_unsupported_and_its_cookie_is_no_frame() {
    let mut event = tracepoint(1);
    event.attr.sample_type = sample::IDENTIFIER | sample::CALLCHAIN;
    let (mut records, cookie) = (BytesMut::new(), 99);
    for (kind, words) in [
        (kind::SAMPLE, &[1, 4, -128, 5, -640, cookie][..]),
        (kind::CALLCHAIN_DEFERRED, &[cookie, 1, 6, 1]),
    ] {
        framed(&mut records, kind, 0, |out| {
            words.iter().for_each(|&word| out.put_i64_le(word))
        });
    }
    let mut reader = piped(vec![event], &records);
    let Some(Record::Sample(sample)) = reader.next_record().unwrap() else {
        panic!("no sample");
    };
    assert!(sample.frames().eq([(CpuMode::Kernel, 5)]));
    numbers(&mut reader);
    assert!(warns(&reader, "deferred call chains"));
}

#[test]
fn a_checkpoint_is_valid_whether_or_not_the_file_can_be_mapped() {
    let dir = TempDir::new().unwrap();
    // A descriptor that cannot read cannot be mapped.
    for (name, read) in [("mapped", true), ("written", false)] {
        let path = dir.path().join(name);
        let file = File::options()
            .read(read)
            .write(true)
            .create_new(true)
            .open(&path);
        let mut writer =
            FileWriter::create(file.unwrap(), description(vec![tracepoint(1)])).unwrap();
        for n in 1..4 {
            writer.append(&hits(1, n..n + 1)).unwrap();
            writer.checkpoint().unwrap();
            let bytes = fs::read(&path).unwrap();
            let word = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize;
            let table = (word(40) + word(48)..).step_by(16);
            let mut table = table.take(word(72).count_ones() as usize);
            assert!(table.all(|entry| word(entry) + word(entry + 8) <= bytes.len()));
        }
        assert_eq!(read_with_both(&path), [1, 2, 3]);
    }
}

#[test]
fn a_reader_that_a_checkpoint_overtakes_reads_the_one_before() {
    for format in [tracepoint(1).format, None] {
        let event = EventDesc {
            format,
            ..tracepoint(1)
        };
        let (_dir, path, mut writer) = create(description(vec![event.clone()]));
        writer.append(&hits(1, 1..3)).unwrap();
        writer.checkpoint().unwrap();
        let old_header = fs::read(&path).unwrap()[..104].to_vec();
        writer.append(&hits(1, 3..4)).unwrap();
        writer.checkpoint().unwrap();
        std::os::unix::fs::FileExt::write_all_at(writer.file(), &old_header, 0).unwrap();
        let mut reader = Reader::open(&path).unwrap();
        assert_eq!(numbers(&mut reader), [1, 2]);
        assert!(warns(&reader, "unfinished") && reader.warnings().len() == 1);
        if event.format.is_some() {
            assert_eq!(read_with_both(&path), [1, 2]);
        }
    }
}
