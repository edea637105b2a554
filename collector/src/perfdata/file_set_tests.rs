use std::fs::File;
use std::path::{Path, PathBuf};

use bytes::{BufMut, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;

use super::attr::{read, sample};
use super::testing::{at, description, hit, hits, numbers, seeded, tracepoint};
use super::{
    ClockData, FileDescription, FileSet, FileWriter, Reader, Record, SampleIdTrailer, encode, wire,
};

const SECOND: u64 = 1_000_000_000;
/// 2026-12-25 00:00:00 UTC.
const MIDNIGHT: u64 = 1_798_156_800 * SECOND;

/// Of a machine that booted at `booted`.
fn described(ids: &[u64], booted: u64) -> FileDescription {
    let mut described = description(ids.iter().copied().map(tracepoint).collect());
    described.metadata.clock = Some(ClockData {
        wall: booted,
        time: 0,
        ..ClockData::now()
    });
    described
}

fn write(path: &Path, described: FileDescription, records: &[u8]) {
    let mut writer = FileWriter::create(File::create_new(path).unwrap(), described).unwrap();
    assert!(writer.append(records).is_ok());
    writer.finish().unwrap();
}

fn open(path: &Path) -> Reader {
    let mut files = FileSet::list(&[PathBuf::from(path)]).unwrap();
    files.survey(0..=u64::MAX).unwrap();
    files.open(|_| true).unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    /// Each file is a stretch of what was drained, in which times are only nearly in order.
    #[test]
    fn any_stretches_of_a_recording_give_each_of_their_samples_once_and_in_order(
        lags in vec(0..8u64, 40),
        stretches in vec((0..40usize, 0..20usize), 1..6),
    ) {
        let dir = tempfile::tempdir().unwrap();
        let time = |n: usize| 100 + n as u64 / 2 - lags[n];
        let mut expected = Vec::new();
        for (index, &(start, len)) in stretches.iter().enumerate() {
            let mut records = BytesMut::new();
            for n in start..(start + len).min(lags.len()) {
                hit(&mut records, 1, time(n), n as u64);
                records.put_slice(if n % 16 == 15 { &wire::ROUND } else { &[] });
                expected.push(n as u64);
            }
            write(&dir.path().join(index.to_string()), described(&[1], MIDNIGHT), &records);
        }
        let mut found = numbers(&mut open(dir.path()));
        prop_assert!(found.is_sorted_by_key(|&n| time(n as usize)));
        found.sort_unstable();
        expected.sort_unstable();
        expected.dedup();
        prop_assert_eq!(found, expected);
    }
}

#[test]
fn a_record_that_one_file_has_twice_counts_twice_and_a_shared_loss_once() {
    let dir = tempfile::tempdir().unwrap();
    let mut records = hits(1, 5..6);
    hit(&mut records, 1, 5, 5);
    encode::lost(&mut records, 3, SampleIdTrailer { id: 1, ..at(6) });
    for name in ["a", "b"] {
        write(&dir.path().join(name), described(&[1], MIDNIGHT), &records);
    }
    let mut reader = open(dir.path());
    assert_eq!(numbers(&mut reader), [5, 5]);
    assert_eq!(reader.losses().total(), 3);
}

#[test]
fn a_later_boot_follows_on_the_first_clock_with_its_own_events() {
    let dir = tempfile::tempdir().unwrap();
    let (first, second) = (
        described(&[1], MIDNIGHT),
        described(&[2, 1], MIDNIGHT + 900),
    );
    write(&dir.path().join("z"), first, &hits(1, 500..501));
    let records = [hits(1, 10..11), hits(2, 11..12)].concat();
    write(&dir.path().join("a"), second, &records);
    let (mut reader, mut found) = (open(dir.path()), Vec::new());
    assert_eq!(reader.events().len(), 2);
    while let Some(record) = reader.next_record().unwrap() {
        found.push(match record {
            Record::Sample(sample) => format!("{} {}", sample.desc.name, sample.time),
            Record::NextFile(file) => format!("new boot: {}", file.new_boot),
            _ => unreachable!(),
        });
    }
    let (same, new) = ("new boot: false", "new boot: true");
    assert_eq!(
        found,
        [same, "test:e1 500", new, "test:e1 910", "test:e2 911"]
    );
}

#[test]
fn names_spare_the_opening_of_files_outside_the_wanted_times() {
    let dir = tempfile::tempdir().unwrap();
    for minute in 0..9 {
        let path = dir.path().join(format!("x.20261225000{}0000", minute + 1));
        let time = (60 * minute + 30) * SECOND;
        match minute {
            0 | 4 | 5 => write(&path, described(&[1], MIDNIGHT), &hits(1, time..time + 1)),
            _ => std::fs::write(path, "damaged").unwrap(),
        }
    }
    let mut files = FileSet::list(&[dir.path().into()]).unwrap();
    let (from, to) = (250 * SECOND, 280 * SECOND);
    files.survey(MIDNIGHT + from..=MIDNIGHT + to).unwrap();
    assert_eq!(files.time_at(MIDNIGHT + from), Some(from));
    let reader = files.open(|times| *times.start() <= to && from <= *times.end());
    let mut reader = reader.unwrap();
    assert_eq!(numbers(&mut reader), [270 * SECOND]);
    assert_eq!(reader.warnings(), [""; 0]);

    let mut reader = open(dir.path());
    assert_eq!(numbers(&mut reader).len(), 3);
    assert_eq!(reader.warnings().len(), 6);
}

#[test]
fn files_that_are_deleted_after_the_survey_are_skipped() {
    let dir = tempfile::tempdir().unwrap();
    let path = |time: u64| dir.path().join(time.to_string());
    for time in 1..5 {
        write(
            &path(time),
            described(&[1], MIDNIGHT),
            &hits(1, time..time + 1),
        );
    }
    let mut files = FileSet::list(&[dir.path().into()]).unwrap();
    files.survey(0..=u64::MAX).unwrap();
    for time in [1, 3] {
        std::fs::remove_file(path(time)).unwrap();
    }
    let mut reader = files.open(|_| true).unwrap();
    assert_eq!(numbers(&mut reader), [2, 4]);
    assert_eq!(reader.warnings().len(), 2);
}

#[test]
fn a_time_before_a_files_first_sample_is_read_by_that_files_clock() {
    let dir = tempfile::tempdir().unwrap();
    // The wall clock was set ahead by 10 s in between.
    for (name, began, wall) in [("a", 0, 0), ("b", 100, 110)] {
        let mut described = described(&[1], MIDNIGHT + wall * SECOND);
        described.metadata.clock.as_mut().unwrap().time = began * SECOND;
        let time = (began + 30) * SECOND;
        write(&dir.path().join(name), described, &hits(1, time..time + 1));
    }
    let mut files = FileSet::list(&[dir.path().into()]).unwrap();
    files.survey(0..=u64::MAX).unwrap();
    assert_eq!(files.time_at(MIDNIGHT + 50 * SECOND), Some(50 * SECOND));
    assert_eq!(files.time_at(MIDNIGHT + 135 * SECOND), Some(125 * SECOND));
}

#[test]
fn a_counter_that_is_read_with_its_samples_counts_on_from_the_file_before() {
    let dir = tempfile::tempdir().unwrap();
    for (name, totals) in [("a", [10, 25]), ("b", [45, 50])] {
        let mut described = described(&[1], MIDNIGHT);
        let attr = &mut described.events[0].attr;
        (attr.sample_type, attr.read_format) = (sample::COMMON | sample::READ, read::ID);
        let mut records = BytesMut::new();
        for total in totals {
            encode::framed(&mut records, wire::kind::SAMPLE, 0, |out| {
                let words = [1, 0, 0, total, 0, total, 1];
                words.into_iter().for_each(|word| out.put_u64_le(word));
            });
        }
        write(&dir.path().join(name), described, &records);
    }
    let (mut reader, mut periods) = (open(dir.path()), Vec::new());
    while let Some(record) = reader.next_record().unwrap() {
        if let Record::Sample(sample) = record {
            periods.push(sample.period);
        }
    }
    assert_eq!(periods, [10, 15, 20, 5]);
}
