//! Small files that claim or imply a great deal, read under a cap on memory and time.

use perfsieve_tests::{CALL, Output, Scratch};

const CAPPED: &str = "prlimit --as=268435456 --cpu=30 perfsieve";
const READERS: [&str; 7] = [
    "evlist --trace-fields",
    "script",
    "report",
    "report --group --sort pid,trace",
    "annotate",
    "export --format flamegraph",
    "export --format timeline",
];

/// The kinds of record.
const MMAP: u32 = 1;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const AUXTRACE: u32 = 71;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;

/// A recording in the pipe layout. Its samples have an id, an address, a task, a stack and a record.
struct Pipe(Vec<u8>);

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(low: u64, high: u64) -> u64 {
    high << 32 | low
}

impl Pipe {
    /// With `count` events, numbered from 1, which are all the tracepoint 1.
    fn of_events(count: u64) -> Self {
        const FIELDS: u64 = 1 << 16 | 1 << 10 | 1 << 5 | 0b11;
        let mut pipe = Self([&b"PERFILE2"[..], &bytes(&[16])].concat());
        for id in 1..=count {
            pipe.add(ATTR, &[pair(2, 64), 1, 1, FIELDS, 0, 0, 0, 0, id]);
        }
        pipe
    }

    fn add_bytes(&mut self, kind: u32, body: &[u8]) {
        const USER: u64 = 2;
        let len = u16::try_from(8 + body.len()).unwrap();
        let header = pair(kind.into(), u64::from(len) << 16 | USER);
        self.0.extend(header.to_le_bytes().iter().chain(body));
    }

    fn add(&mut self, kind: u32, words: &[u64]) {
        self.add_bytes(kind, &bytes(words));
    }

    fn sample(&mut self, id: u64, pid: u64, stack: &[u64]) {
        let head = [id, 0x1000, pair(pid, pid), stack.len() as u64];
        self.add(SAMPLE, &[&head, stack, &[pair(4, 7)]].concat());
    }

    fn format(&mut self, print_fmt: &str) {
        let field = "\tfield:int n;\toffset:0;\tsize:4;\tsigned:1;";
        let text = format!("name: e\nID: 1\nformat:\n{field}\nprint fmt: {print_fmt}\n");
        let data = [
            &b"\x17\x08Dtracing0.6\0\0\x08\0\x10\0\0"[..],
            b"header_page\0\0\0\0\0\0\0\0\0header_event\0\0\0\0\0\0\0\0\0",
            // No ftrace formats, and one system with one format.
            b"\0\0\0\0\x01\0\0\0test\0\x01\0\0\0",
            &bytes(&[text.len() as u64]),
            text.as_bytes(),
            &[0; 8],
        ];
        let data = data.concat();
        self.add(TRACING_DATA, &[data.len() as u64]);
        self.0.extend(data);
    }
}

/// Requires that every reader ends by itself, well or with an error. Gives the output of `script`.
#[track_caller]
fn survive(recording: &[u8]) -> Output {
    let dir = Scratch::new();
    dir.write("perf.data", recording);
    let outputs = READERS.map(|reader| {
        let output = dir.command(&format!("{CAPPED} {reader}")).run();
        assert!(matches!(output.status.code(), Some(0 | 1)), "{output}");
        output
    });
    outputs.into_iter().nth(1).unwrap()
}

#[test]
fn no_size_in_a_files_header_is_believed() {
    let dir = Scratch::new();
    dir.perf(&format!(
        "record -q -B -N --no-bpf-event -e {CALL} -- workload calls 3"
    ))
    .ok();
    let file = std::fs::read(dir.path("perf.data")).unwrap();
    let word = |at: usize| u64::from_le_bytes(file[at..][..8].try_into().unwrap()) as usize;
    let (entry_len, attrs, table) = (word(16), word(24), word(40) + word(48));
    // The sizes of an attribute, the attributes, the data, the ids and the formats.
    for at in [16, 32, 48, attrs + entry_len - 8, table + 8] {
        for size in [1 << 31, u64::MAX] {
            let mut damaged = file.clone();
            damaged[at..][..8].copy_from_slice(&size.to_le_bytes());
            survive(&damaged).says("truncated");
        }
    }
}

#[test]
fn no_size_or_count_in_a_record_is_believed() {
    const CMDLINE: u64 = 11;
    let claims: [(u32, &[u64], &str); 4] = [
        (TRACING_DATA, &[u32::MAX.into()], "truncated"),
        (AUXTRACE, &[u64::MAX], "truncated"),
        (FEATURE, &[CMDLINE, u32::MAX.into()], "damaged"),
        (SAMPLE, &[1, 0, 0, 1 << 60], "malformed"),
    ];
    for (kind, words, warning) in claims {
        let mut pipe = Pipe::of_events(1);
        pipe.sample(1, 1, &[]);
        pipe.add(kind, words);
        survive(&pipe.0).ok().says(warning).prints("tracepoint:1");
    }
}

#[test]
fn compressed_data_is_unpacked_in_pieces_and_a_vast_window_is_refused() {
    // Each block repeats one byte 128 Ki times, which reads as records of an unknown kind.
    let blocks = b"\x02\x00\x10\x20".repeat(3000);
    for (window_bits, warning) in [(20u8, "truncated"), (31, "does not unpack")] {
        let frame = [0x28, 0xb5, 0x2f, 0xfd, 0, (window_bits - 10) << 3];
        let mut pipe = Pipe::of_events(1);
        pipe.sample(1, 1, &[]);
        pipe.add_bytes(COMPRESSED, &[&frame[..], &blocks].concat());
        survive(&pipe.0).ok().says(warning);
    }
}

#[test]
fn descriptions_before_the_first_sample_are_not_held_together() {
    const UNKNOWN_FEATURE: u64 = 200;
    const LEN: u32 = 32 << 10;
    // A raw block holds a record's head, and the next block repeats a zero for the rest of it.
    let head = bytes(&[pair(FEATURE.into(), u64::from(LEN) << 16), UNKNOWN_FEATURE]);
    let zeroes = ((LEN - 16) << 3 | 2).to_le_bytes();
    let record = [&[16 << 3, 0, 0][..], &head, &zeroes].concat();
    let mut pipe = Pipe::of_events(1);
    pipe.add_bytes(COMPRESSED, &[0x28, 0xb5, 0x2f, 0xfd, 0, 10 << 3]);
    (0..5).for_each(|_| pipe.add_bytes(COMPRESSED, &record.repeat(2000)));
    pipe.sample(1, 1, &[]);
    survive(&pipe.0).ok().prints("tracepoint:1");
}

#[test]
fn a_long_file_is_read_where_no_thread_can_be_started() {
    let (dir, mut pipe) = (Scratch::new(), Pipe::of_events(1));
    (0..40_000).for_each(|_| pipe.sample(1, 1, &[]));
    dir.write("perf.data", pipe.0);
    dir.sh("cp $(command -v perfsieve) . && chmod a+rx . perf.data")
        .ok();
    let alone = "setpriv --reuid 54321 --regid 54321 --clear-groups prlimit --nproc=1";
    let report = dir.command(&format!("{alone} ./perfsieve report")).ok();
    report.prints("(approx.): 40000");
}

#[test]
fn many_events_on_one_long_format_do_not_multiply_it() {
    let mut pipe = Pipe::of_events(2000);
    pipe.format(&format!("\"n=%d\",{}REC->n", " ".repeat(500_000)));
    pipe.sample(1, 1, &[]);
    let script = survive(&pipe.0).ok();
    script.prints("n=7").says("share a tracepoint");
}

#[test]
fn many_children_of_a_process_with_many_mappings_share_them() {
    let mut pipe = Pipe::of_events(1);
    let map = |pipe: &mut Pipe, pid, page: u64| {
        let name = u64::from_le_bytes(*b"[anon]\0\0");
        pipe.add(MMAP, &[pair(pid, pid), page << 12, 1 << 12, 0, name]);
    };
    (1..4000).for_each(|page| map(&mut pipe, 1, page));
    for child in 2..4000 {
        pipe.add(FORK, &[pair(child, 1), pair(child, 1), 0]);
        map(&mut pipe, child, child);
    }
    pipe.sample(1, 3999, &[]);
    survive(&pipe.0).ok().prints("3999");
}

#[test]
fn a_table_does_not_have_thousands_of_columns() {
    let mut pipe = Pipe::of_events(4000);
    (1..=4000).for_each(|id| pipe.sample(id, id, &[]));
    assert_eq!(
        survive(&pipe.0).ok().stdout.matches("tracepoint:1").count(),
        4000
    );
}

#[test]
fn deep_and_wide_formats_print_as_fields() {
    for print_fmt in [
        format!("\"%d\", {}1", "(".repeat(500_000)),
        format!("\"%d\", {}1", "REC->n+".repeat(100_000)),
        "\"%2000000000d\", 1".to_owned(),
    ] {
        let mut pipe = Pipe::of_events(1);
        pipe.format(&print_fmt);
        pipe.sample(1, 1, &[]);
        survive(&pipe.0).ok().prints("n=7");
    }
}

#[test]
fn the_deepest_stack_that_a_record_holds_is_cut() {
    let mut pipe = Pipe::of_events(1);
    pipe.sample(1, 1, &Vec::from_iter(1..8000));
    let script = survive(&pipe.0).ok();
    assert_eq!(script.stdout.matches("\n\t").count(), 1024, "{script}");
}

#[test]
fn memory_follows_the_distinct_stacks_and_not_the_samples() {
    let (dir, mut pipe) = (Scratch::new(), Pipe::of_events(1));
    (0..400_000).for_each(|n| pipe.sample(1, 1, &[1, n % 100]));
    dir.write("perf.data", pipe.0);
    // That is 21 bytes for each sample.
    let capped = |reader| dir.command(&format!("prlimit --data=8388608 perfsieve {reader}"));
    capped("report").ok().prints("(approx.): 400000");
    capped("export --format folded").ok().prints(" 400000");
    capped("annotate")
        .fails(1)
        .says("no sample is in a function");
}

#[test]
fn a_long_read_shows_its_progress_on_a_terminal_alone() {
    let (dir, mut pipe) = (Scratch::new(), Pipe::of_events(1));
    (0..40_000).for_each(|_| pipe.sample(1, 1, &[]));
    dir.write("perf.data", pipe.0);
    // The read takes long because its output is held up.
    let slow = "perfsieve export --format timeline | (head -c1; sleep 0.6; cat) > /dev/null";
    let terminal = dir.command("script -qec").args([slow, "/dev/null"]);
    terminal.env("TERM", "xterm").ok().prints("reading ");
    assert!(!dir.sh(slow).ok().stderr.contains("reading "));
}
