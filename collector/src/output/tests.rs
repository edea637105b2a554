//! Each output fed with numbered samples, and read back by us and by stock perf.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use bytes::BytesMut;
use tempfile::TempDir;

use super::*;
use crate::perfdata::attr::kind;
use crate::perfdata::testing::*;
use crate::perfdata::{Reader, Record, Tasks, encode, wire};

fn options(dir: &TempDir) -> OutputOptions {
    OutputOptions {
        path: dir.path().join("perf.data"),
        ..OutputOptions::default()
    }
}

fn start(options: &OutputOptions) -> Box<dyn Output> {
    open(options, description(vec![tracepoint(1)]), Arc::default()).unwrap()
}

fn listing(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn tick_until(output: &mut dyn Output, done: impl Fn(&OutputMonitor) -> bool) {
    for _ in 0..1000 {
        output.tick();
        if done(&output.monitor()) {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("the output's fault is {:?}", output.monitor().fault());
}

/// The sampled task forks, and then execs `app`. Another ring delivers the exec first.
fn introduce(output: &mut dyn Output) {
    let (mut records, kernel) = (BytesMut::new(), b"[kernel.kallsyms]_text");
    encode::kernel_mmap(&mut records, kernel, 1 << 63, 9, 1 << 63, at(0));
    encode::comm(&mut records, &exec(PID, "app", 2));
    encode::mmap2(&mut records, &mmap(PID, 0, 1 << 30, "/app", 3));
    output.write(&records.split()).unwrap();
    output.end_round();
    encode::fork(&mut records, &child(PID, 1));
    output.write(&records).unwrap();
}

fn assert_stands_alone(path: &Path) {
    let (mut reader, mut tasks) = (Reader::open(path).unwrap(), Tasks::default());
    while let Some(record) = reader.next_record().unwrap() {
        tasks.observe(&record);
        if let Record::Sample(sample) = record {
            assert_eq!(tasks.name(sample.tid), "app");
            let mapping = tasks.mapping(sample.pid, sample.ip).unwrap();
            assert_eq!(mapping.file.path, Path::new("/app"));
            assert!(tasks.kernel_mapping(1 << 63).is_some());
        }
    }
    assert_eq!(reader.warnings(), [""; 0]);
}

/// A thousand tasks with a mapping each come and go, and then the sampled one exits too.
fn bury(output: &mut dyn Output) {
    let mut records = BytesMut::new();
    for pid in (PID + 1..).take(1000).chain([PID]) {
        encode::mmap2(&mut records, &mmap(pid, 1 << 40, 1, "/library", 4));
        encode::exit(&mut records, &child(pid, 5));
    }
    output.write(&records).unwrap();
    for round in 10..13 {
        output.write(&hits(1, round..round + 1)).unwrap();
        output.end_round();
    }
}

#[test]
fn a_new_file_has_only_the_exited_tasks_that_its_samples_mention() {
    for window in [None, Some("64K".parse().unwrap())] {
        let dir = TempDir::new().unwrap();
        let mut output = start(&OutputOptions {
            window,
            ..options(&dir)
        });
        introduce(&mut *output);
        bury(&mut *output);
        if window.is_none() {
            output.rotate().unwrap();
        }
        output.write(&hits(1, 20..2000)).unwrap();
        let path = output.finish().unwrap().unwrap();
        assert_stands_alone(&path);
        assert_eq!(read_with_both(&path).last(), Some(&1999));
        let file = fs::read(&path).unwrap();
        assert_eq!(memchr::memmem::find_iter(&file, b"/library").count(), 1);
    }
}

#[test]
fn a_file_is_private_and_keeps_its_predecessor() {
    let dir = TempDir::new().unwrap();
    let options = options(&dir);
    fs::write(&options.path, "earlier").unwrap();
    let path = start(&options).finish().unwrap().unwrap();
    let old = dir.path().join("perf.data.old");
    assert_eq!(listing(dir.path()), [path.clone(), old.clone()]);
    assert_eq!(fs::read(old).unwrap(), b"earlier");
    assert_eq!(path.metadata().unwrap().permissions().mode(), 0o100600);
}

#[test]
fn a_recording_of_only_a_dummy_event_opens_and_can_gain_a_tracepoint() {
    let dir = TempDir::new().unwrap();
    let mut dummy = EventDesc::new("dummy:u", tracepoint(9).attr, vec![9]);
    dummy.attr.kind = kind::SOFTWARE;
    let options = options(&dir);
    let mut output = open(&options, description(vec![dummy]), Arc::default()).unwrap();
    assert_eq!(read_with_both(&options.path), [0; 0]);
    output.add_events(&[tracepoint(1)]).unwrap();
    output.write(&hits(1, 1..3)).unwrap();
    output.finish().unwrap();
    assert_eq!(read_with_both(&options.path), [1, 2]);
}

#[test]
fn our_own_link_is_followed_and_a_loop_is_refused() {
    let dir = TempDir::new().unwrap();
    let options = options(&dir);
    symlink("target", &options.path).unwrap();
    let target = dir.path().join("target");
    assert_eq!(start(&options).finish().unwrap().as_ref(), Some(&target));
    fs::remove_file(&target).unwrap();
    symlink("perf.data", &target).unwrap();
    let looped = SafePath::resolve(&options.path);
    assert!(looped.is_err_and(|error| error.to_string().contains("loop")));
}

#[test]
fn rotation_by_size_splits_batches_and_each_file_stands_alone() {
    for compression in [None, Some(1)] {
        let dir = TempDir::new().unwrap();
        let mut output = start(&OutputOptions {
            switch: "8K".parse().unwrap(),
            compression,
            ..options(&dir)
        });
        introduce(&mut *output);
        let last = compression.map_or(400, |_| 4000);
        for from in (10..last).step_by(130) {
            output.write(&hits(1, from..last.min(from + 130))).unwrap();
            output.end_round();
        }
        output.finish().unwrap();
        let files = listing(dir.path());
        assert!(files.len() >= 3, "{files:?}");
        files.iter().for_each(|path| assert_stands_alone(path));
        assert!(files.iter().flat_map(|f| read_with_both(f)).eq(10..last));
    }
}

#[test]
fn only_the_newest_files_are_kept_and_earlier_runs_count_only_if_adopted() {
    let dir = TempDir::new().unwrap();
    let run = |adopt_files| {
        let mut output = start(&OutputOptions {
            switch: "signal".parse().unwrap(),
            max_files: Some(2),
            adopt_files,
            ..options(&dir)
        });
        output.rotate().unwrap();
        [output.rotate().unwrap(), output.finish().unwrap().unwrap()]
    };
    let first = run(false);
    assert_eq!(listing(dir.path()), first);
    run(false);
    assert_eq!(listing(dir.path()).len(), 4);
    let last = run(true);
    assert_eq!(listing(dir.path()), last);
}

#[test]
fn max_size_ends_the_output_at_a_whole_record() {
    let dir = TempDir::new().unwrap();
    let mut output = start(&OutputOptions {
        max_size: Some(16_384),
        ..options(&dir)
    });
    let short = output.write(&hits(1, 1..1000)).unwrap_err();
    assert_eq!(output.monitor().ended(), Some(OutputEnd::MaxSize));
    let path = output.finish().unwrap().unwrap();
    assert_eq!(read_with_both(&path).len() * HIT_LEN, short.written);
    assert!(path.metadata().unwrap().len().abs_diff(16_384) < 512);
}

#[test]
fn a_file_ends_with_the_losses_of_any_number_of_events() {
    let dir = TempDir::new().unwrap();
    let events = (2..20).map(tracepoint).collect();
    let mut output = open(&options(&dir), description(events), Arc::default()).unwrap();
    output.write(&hits(2, 1..3)).unwrap();
    output.end_with_losses((1..=20).map(|id| (id, 5)).collect());
    let path = output.finish().unwrap().unwrap();
    assert_eq!(read_with_both(&path), [1, 2]);
    let mut reader = Reader::open(&path).unwrap();
    numbers(&mut reader);
    assert_eq!(reader.losses().total(), 100);
}

#[test]
fn a_deleted_directory_is_a_fault_until_it_is_back() {
    let dir = TempDir::new().unwrap();
    let mut output = start(&options(&dir));
    introduce(&mut *output);
    output.write(&hits(1, 8..10)).unwrap();
    fs::remove_dir_all(dir.path()).unwrap();
    tick_until(&mut *output, |monitor| monitor.fault().is_some());
    assert_eq!(output.write(&hits(1, 10..20)).unwrap_err().written, 0);
    fs::create_dir(dir.path()).unwrap();
    tick_until(&mut *output, |monitor| monitor.fault().is_none());
    output.write(&hits(1, 20..22)).unwrap();
    let path = output.finish().unwrap().unwrap();
    assert_eq!(read_with_both(&path), [8, 9, 20, 21]);
    assert_stands_alone(&path);
}

#[test]
fn a_file_deleted_just_before_the_end_is_put_back_or_fails_the_recording() {
    let dir = TempDir::new().unwrap();
    let mut output = start(&options(&dir));
    output.write(&hits(1, 1..3)).unwrap();
    fs::remove_file(options(&dir).path).unwrap();
    assert_eq!(read_with_both(&output.finish().unwrap().unwrap()), [1, 2]);

    let mut output = start(&options(&dir));
    fs::remove_dir_all(dir.path()).unwrap();
    let error = output.finish().unwrap_err().to_string();
    assert!(error.contains("was deleted"), "{error}");
}

#[test]
fn a_truncated_file_gives_way_to_a_valid_one_and_fails_the_recording() {
    for (len, files) in [(0, 1), (1000, 2)] {
        let dir = TempDir::new().unwrap();
        let options = options(&dir);
        let mut output = start(&options);
        introduce(&mut *output);
        let file = fs::File::options().write(true).open(&options.path);
        file.unwrap().set_len(len).unwrap();
        output.write(&hits(1, 10..20)).unwrap();
        let before = output.monitor().bytes();
        tick_until(&mut *output, |monitor| monitor.bytes() > before);
        output.write(&hits(1, 20..22)).unwrap();
        let error = output.finish().unwrap_err().to_string();
        assert!(error.contains("was truncated"), "{error}");
        assert_eq!(read_with_both(&options.path), [20, 21]);
        assert_stands_alone(&options.path);
        assert_eq!(listing(dir.path()).len(), files);
    }
}

#[test]
fn a_snapshot_is_the_newest_window_with_the_names_that_left_it() {
    let dir = TempDir::new().unwrap();
    let mut output = start(&OutputOptions {
        window: Some("64K".parse().unwrap()),
        disk_budget: Some(150_000),
        cooldown: Duration::MAX,
        ..options(&dir)
    });
    introduce(&mut *output);
    output.write(&hits(1, 10..5000)).unwrap();
    output.trigger();
    output.end_round();
    output.end_round();
    output.write(&hits(1, 5000..9000)).unwrap();
    let snapshot = output.snapshot(SnapshotCause::Trigger).unwrap();
    let path = snapshot.write().unwrap();
    let numbers = read_with_both(&path);
    assert!((56 << 10..=64 << 10).contains(&(numbers.len() * HIT_LEN)));
    assert!(numbers.iter().copied().eq(numbers[0]..5000));
    assert_stands_alone(&path);

    output.trigger();
    assert!(output.snapshot(SnapshotCause::Trigger).is_err());
    let newer = [SnapshotCause::Request; 2].map(|cause| output.snapshot(cause).unwrap().write());
    assert_eq!(listing(dir.path()), newer.map(Result::unwrap));
}

#[test]
fn a_timed_window_drops_what_is_older() {
    let dir = TempDir::new().unwrap();
    let mut output = start(&OutputOptions {
        window: Some("20ms".parse().unwrap()),
        ..options(&dir)
    });
    output.write(&hits(1, 1..5)).unwrap();
    output.tick();
    std::thread::sleep(Duration::from_millis(30));
    output.tick();
    output.write(&hits(1, 5..7)).unwrap();
    assert_eq!(read_with_both(&output.finish().unwrap().unwrap()), [5, 6]);
}

#[test]
fn a_stop_gives_up_on_a_frozen_reader_and_says_what_got_out() {
    let (source, sink) = io::pipe().unwrap();
    let stop = Arc::new(AtomicBool::new(true));
    let mut output = open_growable(sink.into(), description(vec![tracepoint(1)]), stop).unwrap();
    let records = hits(1, 1..20_000);
    let short = output.write(&records).unwrap_err();
    assert_eq!(output.monitor().ended(), Some(OutputEnd::Failed));
    assert!(output.finish().is_err());
    let delivered = numbers(&mut Reader::from_stream(source).unwrap()).len();
    assert_eq!(delivered, wire::records(&records[..short.written]).count());
    assert!(delivered > 0);
}

#[test]
fn a_closed_pipe_is_noticed_while_idle_and_is_no_fault() {
    let (source, sink) = io::pipe().unwrap();
    let events = vec![tracepoint(1)];
    let mut output = open_growable(sink.into(), description(events), Arc::default()).unwrap();
    drop(source);
    tick_until(&mut *output, |m| m.ended() == Some(OutputEnd::Closed));
    assert_eq!(output.write(&hits(1, 1..2)).unwrap_err().written, 0);
    assert_eq!(output.finish().unwrap(), None);
}

#[test]
fn perf_reads_the_pipe_layout_with_more_names_than_a_record_holds() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("stream");
    let described = FileDescription {
        compression: Some(1),
        ..description((1..600).map(tracepoint).collect())
    };
    let (file, stop) = (fs::File::create(&path).unwrap().into(), Arc::default());
    let mut output = PipeOutput::new(file, &described, StreamReader::Anyone, None, stop).unwrap();
    assert!(output.add_events(&[tracepoint(600)]).is_err());
    output.write(&hits(599, 1..3000)).unwrap();
    output.end_round();
    output.finish().unwrap();
    assert!(read_with_both(&path).into_iter().eq(1..3000));
    assert_eq!(Reader::open(&path).unwrap().events(), described.events);
}
