//! Small recordings with a little of everything, in which every name is hostile.

use bytes::{BufMut, BytesMut};
use perfsieve::perfdata::attr::{branch, kind, read, sample};
use perfsieve::perfdata::wire::{self, misc};
use perfsieve::perfdata::{
    Attr, AttrFlag, BuildId, BuildIdEntry, ClockData, Comm, EventDesc, FileDescription, FileWriter,
    ForkExitRecord, FormatText, GroupDesc, Metadata, Mmap, RecordCompressor, SampleIdTrailer,
    TracingHeaders, encode, stream,
};

use super::Memory;
use crate::format;

const NAME: &str = "<b>\"'\n\x1b[2J\u{9b}\x7f;";
const BYTES: &[u8] = b"<b>\"\\\n\x1b[2J\xff\xc2\x9b";
const TASK: u64 = 7 << 32 | 7;
const KERNEL_FRAMES: u64 = -128i64 as u64;
const USER_FRAMES: u64 = -512i64 as u64;

/// Each set of events as a pipe, and as a file. The last file is compressed.
pub fn recordings() -> Vec<Vec<u8>> {
    let (traced, sampled) = (traced(), sampled());
    let packed = RecordCompressor::new(1)
        .expect("zstd")
        .pack(&sampled.1)
        .into();
    vec![
        [&stream::opening(&traced.0)[..], &traced.1].concat(),
        [&stream::opening(&sampled.0)[..], &sampled.1].concat(),
        file(traced),
        file(sampled.clone()),
        file((sampled.0, packed)),
    ]
}

fn file((description, records): (FileDescription, BytesMut)) -> Vec<u8> {
    let memory = Memory::holding(&[]);
    let file = memory.0.try_clone().expect("a descriptor");
    let mut writer = FileWriter::create(file, description).expect("room for a header");
    assert!(writer.append(&records).is_ok() && writer.finish().is_ok());
    memory.bytes()
}

fn describe(events: Vec<EventDesc>) -> FileDescription {
    let metadata = Metadata {
        code_names: Default::default(),
        hostname: NAME.into(),
        os_release: NAME.into(),
        version: NAME.into(),
        arch: "x86_64".into(),
        cpus_online: 2,
        cpus_available: 2,
        cpu_description: NAME.into(),
        cpuid: NAME.into(),
        cmdline: vec!["record".into(), "--".into(), NAME.into()],
        pmus: vec![(4, NAME.into())],
        tracing: TracingHeaders {
            printk_formats: "0x1010 : \"St\x1bart\"\n".into(),
            ..TracingHeaders::default()
        },
        clock: Some(ClockData {
            clockid: 1,
            wall: 1 << 60,
            time: 1,
        }),
        build_ids: vec![BuildIdEntry {
            path: NAME.into(),
            id: BuildId::new(&[0xab; 20]),
            kernel: false,
        }],
    };
    FileDescription {
        metadata,
        events,
        compression: None,
    }
}

fn event(name: &str, kind: u32, id: u64, fields: u64) -> EventDesc {
    let mut attr = Attr::new(kind, id);
    attr.sample_type = sample::COMMON | sample::PERIOD | fields;
    attr.set(AttrFlag::SampleIdAll, true);
    EventDesc::new(name, attr, vec![id])
}

fn at(time: u64) -> SampleIdTrailer {
    SampleIdTrailer {
        pid: 7,
        tid: 7,
        time,
        cpu: 0,
        id: 1,
    }
}

/// Appends a sample whose `words` and `raw` record follow the common fields.
fn hit(out: &mut BytesMut, id: u64, time: u64, words: &[u64], raw: &[u8]) {
    let common = [id, 0x40_0010, TASK, time, 0, 3];
    let mut body = Vec::new();
    let words = common.iter().chain(words);
    words.for_each(|word| body.put_u64_le(*word));
    if !raw.is_empty() {
        body.put_u32_le(raw.len() as u32);
        body.put_slice(raw);
        body.resize(body.len().next_multiple_of(8), 0);
    }
    let len = (wire::HEADER_LEN + body.len()) as u16;
    out.put_slice(&wire::header(wire::kind::SAMPLE, misc::USER, len));
    out.put_slice(&body);
}

/// The life of a task, around `samples`.
fn life(samples: &[u8]) -> BytesMut {
    let mut out = BytesMut::new();
    let (image, module) = (b"[kernel.kallsyms]_text", b"/nf-nat.ko");
    encode::kernel_mmap(&mut out, image, 0x1000, 0x1000, 0x1000, at(0));
    encode::kernel_mmap(&mut out, module, 0x9000, 0x1000, 0, at(0));
    let comm = Comm {
        pid: 7,
        tid: 7,
        name: BYTES,
        exec: true,
        origin: at(1),
    };
    encode::comm(&mut out, &comm);
    for (start, path) in [(0x40_0000, BYTES), (0x50_0000, b"//anon")] {
        let mmap = Mmap {
            pid: 7,
            tid: 7,
            start,
            len: 0x1000,
            prot: 5,
            path,
            origin: at(2),
            ..Mmap::default()
        };
        encode::mmap2(&mut out, &mmap);
    }
    let child = |time| ForkExitRecord {
        pid: 8,
        tid: 8,
        ppid: 7,
        ptid: 7,
        synthesized: false,
        origin: at(time),
    };
    encode::fork(&mut out, &child(3));
    out.put_slice(samples);
    out.put_slice(&wire::ROUND);
    encode::lost(&mut out, 5, at(90));
    encode::lost_samples(&mut out, 2, at(91));
    encode::exit(&mut out, &child(92));
    out
}

/// A format whose fields have eight bytes each.
fn plain_format(name: &str, id: u64, fields: &str) -> String {
    let field = |(index, field): (usize, &str)| {
        let offset = 8 * index;
        format!("\tfield:{field};\toffset:{offset};\tsize:8;\tsigned:1;\n")
    };
    let fields: String = fields.split(',').enumerate().map(field).collect();
    format!("name: {name}\nID: {id}\nformat:\n{fields}")
}

fn traced() -> (FileDescription, BytesMut) {
    let tracepoint = |system: &str, name: &str, id, text| EventDesc {
        format: Some(FormatText {
            system: system.into(),
            text,
        }),
        ..event(
            &format!("{system}:{name}"),
            kind::TRACEPOINT,
            id,
            sample::RAW,
        )
    };
    let print_format = "\"%s %s %pS\", __get_str(name), REC->at, REC->at + 256";
    let demo = format!("{}{print_format}\n", format::FIELDS);
    let mut events = vec![tracepoint("demo", NAME, 1, demo)];
    let switch = "char prev_comm[8],long prev_pid,long prev_state,char next_comm[8],long next_pid";
    let plain = [
        ("sched", "sched_switch", switch),
        ("raw_syscalls", "sys_enter", "long id,long args[1]"),
        ("raw_syscalls", "sys_exit", "long id,long ret"),
    ];
    for (id, (system, name, fields)) in (2..).zip(plain) {
        events.push(tracepoint(system, name, id, plain_format(name, id, fields)));
    }
    let mut samples = BytesMut::new();
    hit(&mut samples, 1, 10, &[], &format::record(BYTES));
    let name = u64::from_le_bytes(*b"\x1b[2J\n\xff\0\0");
    let records: [(u64, &[u64]); 4] = [
        (2, &[name, 8, 1, name, 7]),
        (3, &[1, 2]),
        (4, &[1, 9]),
        (2, &[name, 7, 2, name, 8]),
    ];
    for (time, (id, fields)) in (11..).zip(records) {
        let raw: Vec<u8> = fields.iter().flat_map(|word| word.to_le_bytes()).collect();
        hit(&mut samples, id, time, &[], &raw);
    }
    (describe(events), life(&samples))
}

fn sampled() -> (FileDescription, BytesMut) {
    let grouped = sample::READ | sample::CALLCHAIN;
    let copied = sample::CALLCHAIN | sample::REGS_USER | sample::STACK_USER;
    let detailed =
        sample::CALLCHAIN | sample::BRANCH_STACK | sample::WEIGHT_STRUCT | sample::DATA_SRC;
    let mut events = vec![
        event(NAME, kind::SOFTWARE, 1, grouped),
        event("page-faults", kind::SOFTWARE, 2, grouped),
        event("cycles", kind::HARDWARE, 3, copied),
        event("loads", kind::RAW, 4, detailed),
    ];
    events[0].group = Some(GroupDesc {
        name: Some(NAME.into()),
        size: 2,
    });
    events[0].attr.read_format = read::GROUP | read::ID;
    events[1].attr.read_format = read::GROUP | read::ID;
    // The frame pointer, the stack pointer and the program counter.
    events[2].attr.sample_regs_user = 0b111 << 6;
    events[3].attr.branch_sample_type = branch::CALL_STACK | branch::HW_INDEX;
    let mut samples = BytesMut::new();
    let chain = [6, KERNEL_FRAMES, 0x1104, 0x9004, USER_FRAMES, 0x40_0020];
    for total in [10, 25] {
        let words = [&[2, total, 1, total / 3, 2][..], &chain, &[0x50_0010]].concat();
        hit(&mut samples, 1, total, &words, &[]);
    }
    let registers = [0, 2, 0x7000, 0x7000, 0x40_0010];
    let stack = [32, 0x7010, 0x40_0030, 0, 0x50_0010, 32];
    hit(&mut samples, 3, 30, &[&registers[..], &stack].concat(), &[]);
    let branches = [2, 0, 0x40_0020, 0x50_0010, 0x91, 0x1104, 0x9004, 2];
    let words = [
        &[2, USER_FRAMES, 0x40_0010][..],
        &branches,
        &[70, 0x102_6810_0142],
    ]
    .concat();
    hit(&mut samples, 4, 31, &words, &[]);
    (describe(events), life(&samples))
}
